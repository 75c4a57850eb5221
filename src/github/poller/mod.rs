//! One runner listing for all pools that share a scope and a credential, kept fresh outside their reconciles.

pub mod schedule;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use jiff::SignedDuration;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use self::schedule::ListingSchedule;
use super::{Account, Api, Client, Error, Listing, Scope, account::AccountKey};
use crate::clock::{self, Instant};

/// Asks for another reconcile of a pool.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// What is known of a scope's runners.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The last whole listing, which outlives failed attempts.
    pub listing: Option<Arc<Listing>>,
    /// When that listing was complete.
    pub listed_at: Option<Instant>,
    /// Why the last attempt failed, if it did.
    pub error: Option<Error>,
    /// Failed attempts in a row.
    pub failures: u32,
    /// When the rate budget allows the next listing.
    pub next_allowed: Option<Instant>,
}

impl Reading {
    /// The reading of a listing that has just been completed.
    pub fn of(listing: Listing, next_allowed: Instant) -> Self {
        let listing = Some(Arc::new(listing));
        let listed_at = Some(clock::now());
        Self { listing, listed_at, error: None, failures: 0, next_allowed: Some(next_allowed) }
    }

    /// A lone server error is routine, and the next attempt follows within a second.
    pub fn keeps_failing(&self) -> bool {
        self.error.as_ref().is_some_and(|error| self.failures > 1 || !error.is_transient())
    }

    /// Whether the last attempt failed in a way that waiting does not mend.
    pub fn is_refused(&self) -> bool {
        self.error.as_ref().is_some_and(Error::is_lasting)
    }
}

type PollerKey = (AccountKey, Scope, Api);

#[derive(Default)]
pub struct RunnerPollers {
    live: Mutex<HashMap<PollerKey, Weak<Polled>>>,
    subscribed: AtomicU64,
}

/// A poller and its task, which ends when the last subscription goes.
struct Polled {
    poller: Arc<RunnerPoller>,
    _task: JoinSet<()>,
}

struct RunnerPoller {
    client: Arc<Client>,
    schedule: Mutex<ListingSchedule>,
    /// These are kept by subscription and not by pool, since a subscription from an earlier term as leader can still
    /// exist in the next.
    interests: Mutex<BTreeMap<u64, Interest>>,
    interests_changed: Notify,
}

struct Interest {
    max_age: SignedDuration,
    wake: Wake,
}

impl RunnerPollers {
    /// `wake` is called after every attempt to list.
    pub fn subscribe(&self, client: Client, wake: Wake) -> Subscription {
        let key = (client.account.key.clone(), client.scope.clone(), client.api);
        let mut live = self.live.lock();
        let polled = live.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let poller = Arc::new(RunnerPoller {
                client: Arc::new(client),
                schedule: Mutex::default(),
                interests: Mutex::default(),
                interests_changed: Notify::new(),
            });
            Arc::new(Polled { _task: JoinSet::from_iter([poller.clone().poll()]), poller })
        });
        live.retain(|_, polled| polled.strong_count() > 0);
        live.insert(key, Arc::downgrade(&polled));
        let id = self.subscribed.fetch_add(1, Ordering::Relaxed);
        polled.poller.interests.lock().insert(id, Interest { max_age: ListingSchedule::MAX_AGE_ON_JOINING, wake });
        polled.poller.client.retry_now();
        polled.poller.interests_changed.notify_one();
        Subscription { polled, id }
    }
}

impl RunnerPoller {
    async fn poll(self: Arc<Self>) {
        loop {
            let wait = self.due().map(|due| due.duration_since(clock::now()));
            match wait {
                None => self.interests_changed.notified().await,
                Some(wait) if wait.is_positive() => {
                    tokio::time::timeout(wait.unsigned_abs(), self.interests_changed.notified()).await.ok();
                }
                Some(_) => {
                    let result = self.client.list().await;
                    self.schedule.lock().record(result, clock::now());
                    self.interests.lock().values().for_each(|interest| (interest.wake)());
                }
            }
        }
    }

    fn due(&self) -> Option<Instant> {
        let max_age = self.interests.lock().values().map(|interest| interest.max_age).min()?;
        Some(self.schedule.lock().due(max_age))
    }
}

pub struct Subscription {
    polled: Arc<Polled>,
    id: u64,
}

impl Subscription {
    pub fn client(&self) -> &Arc<Client> {
        &self.polled.poller.client
    }

    pub fn uses(&self, account: &Arc<Account>) -> bool {
        Arc::ptr_eq(&self.client().account, account)
    }

    pub fn reading(&self) -> Reading {
        self.polled.poller.schedule.lock().reading().clone()
    }

    /// Says how old this pool lets the listing get. The shortest of all pools counts.
    pub fn want_within(&self, max_age: SignedDuration) {
        let poller = &self.polled.poller;
        if let Some(interest) = poller.interests.lock().get_mut(&self.id)
            && std::mem::replace(&mut interest.max_age, max_age) > max_age
        {
            poller.interests_changed.notify_one();
        }
    }

    /// Asks for a listing as soon as the rate budget allows, and ends the waits of calls that keep failing.
    pub fn list_now(&self) {
        self.client().retry_now();
        self.polled.poller.schedule.lock().list_now();
        self.polled.poller.interests_changed.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.polled.poller.interests.lock().remove(&self.id);
    }
}

#[tokio::test]
async fn a_subscription_that_ends_leaves_the_others_their_listings() {
    use super::{Accounts, Credential, Endpoint, Transport};

    let requests = prometheus::IntCounterVec::new(prometheus::Opts::new("requests", "help"), &["operation", "outcome"]);
    let transport = Transport::new(None, requests.unwrap()).unwrap();
    let endpoint = Endpoint::from_api_url("http://127.0.0.1:1").unwrap();
    let scope = Scope::Organization("acme".into());
    let account = Accounts::new(transport).get(&endpoint, &Credential::token(b"token").unwrap(), &scope);
    let pollers = RunnerPollers::default();
    let wake: Wake = Arc::new(|| {});
    let subscribe = || pollers.subscribe(Client::new(account.clone(), scope.clone(), Api::Rest), wake.clone());
    let of_last_term = subscribe();
    let of_this_term = subscribe();
    assert!(Arc::ptr_eq(of_last_term.client(), of_this_term.client()));
    drop(of_last_term);
    assert!(of_this_term.polled.poller.due().is_some());
}
