//! One runner listing for all pools that share a scope and a credential, kept fresh outside their passes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use super::{Account, Api, Client, Error, Listing, Scope, account::AccountKey};
use crate::backoff::backoff;

/// Asks for another pass over a pool.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// What is known of a scope's runners.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// The last whole listing, which outlives failed attempts.
    pub listing: Option<Arc<Listing>>,
    /// When that listing was complete.
    pub listed_at: Option<Timestamp>,
    /// Why the last attempt failed, if it did.
    pub error: Option<Error>,
    /// Failed attempts in a row.
    pub failures: u32,
    /// When the rate budget allows the next listing.
    pub next_allowed: Option<Timestamp>,
}

impl Reading {
    /// Of a listing that has just been completed.
    pub fn of(listing: Listing, next_allowed: Timestamp) -> Self {
        let (listing, listed_at) = (Some(Arc::new(listing)), Some(Timestamp::now()));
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

type RosterKey = (AccountKey, Scope, Api);

#[derive(Default)]
pub struct Rosters {
    live: Mutex<HashMap<RosterKey, Weak<Polled>>>,
    subscribed: AtomicU64,
}

/// A roster and its task, which ends when the last subscription goes.
struct Polled {
    roster: Arc<Roster>,
    _task: JoinSet<()>,
}

struct Roster {
    client: Arc<Client>,
    reading: Mutex<Reading>,
    last_attempt: Mutex<Option<Timestamp>>,
    /// By subscription, not by pool: one from a term that has ended can outlive the start of the next.
    interests: Mutex<BTreeMap<u64, Interest>>,
    interests_changed: Notify,
}

struct Interest {
    max_age: SignedDuration,
    wake: Wake,
}

impl Rosters {
    /// `wake` is called after every attempt to list.
    pub fn subscribe(&self, client: Client, wake: Wake) -> Subscription {
        let key = (client.account.key.clone(), client.scope.clone(), client.api);
        let mut live = self.live.lock();
        let polled = live.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let roster = Arc::new(Roster {
                client: Arc::new(client),
                reading: Mutex::default(),
                last_attempt: Mutex::default(),
                interests: Mutex::default(),
                interests_changed: Notify::new(),
            });
            Arc::new(Polled { _task: JoinSet::from_iter([roster.clone().poll()]), roster })
        });
        live.retain(|_, polled| polled.strong_count() > 0);
        live.insert(key, Arc::downgrade(&polled));
        let interest = Interest { max_age: SignedDuration::from_mins(1), wake };
        let id = self.subscribed.fetch_add(1, Ordering::Relaxed);
        polled.roster.interests.lock().insert(id, interest);
        let subscription = Subscription { polled, id };
        // A pool that joins must not start from a listing that is a whole period old.
        subscription.want_within(SignedDuration::from_secs(1));
        subscription
    }
}

impl Roster {
    async fn poll(self: Arc<Self>) {
        loop {
            let wait = self.due().map(|due| due.duration_since(Timestamp::now()));
            match wait {
                None => self.interests_changed.notified().await,
                Some(wait) if wait.is_positive() => {
                    tokio::time::timeout(wait.unsigned_abs(), self.interests_changed.notified()).await.ok();
                }
                Some(_) => {
                    self.read().await;
                    *self.last_attempt.lock() = Some(Timestamp::now());
                    self.interests.lock().values().for_each(|interest| (interest.wake)());
                }
            }
        }
    }

    fn due(&self) -> Option<Timestamp> {
        let max_age = self.interests.lock().values().map(|interest| interest.max_age).min()?;
        let reading = self.reading.lock();
        let wait = if reading.failures == 0 { max_age } else { backoff(reading.failures, max_age) };
        Some(self.last_attempt.lock().map_or(Timestamp::UNIX_EPOCH, |at| at + wait)).max(reading.next_allowed)
    }

    async fn read(&self) {
        let result = self.client.list().await;
        let mut reading = self.reading.lock();
        match result {
            Ok((listing, next_allowed)) => *reading = Reading::of(listing, next_allowed),
            Err(error) => {
                reading.failures = reading.failures.saturating_add(1);
                reading.next_allowed = error.retry_at();
                reading.error = Some(error);
            }
        }
    }
}

pub struct Subscription {
    polled: Arc<Polled>,
    id: u64,
}

impl Subscription {
    pub fn client(&self) -> &Arc<Client> {
        &self.polled.roster.client
    }

    pub fn uses(&self, account: &Arc<Account>) -> bool {
        Arc::ptr_eq(&self.client().account, account)
    }

    pub fn reading(&self) -> Reading {
        self.polled.roster.reading.lock().clone()
    }

    /// Says how old this pool lets the listing get. The shortest wish counts.
    pub fn want_within(&self, max_age: SignedDuration) {
        let roster = &self.polled.roster;
        if let Some(interest) = roster.interests.lock().get_mut(&self.id)
            && std::mem::replace(&mut interest.max_age, max_age) > max_age
        {
            roster.interests_changed.notify_one();
        }
    }

    /// Asks for a listing as soon as the rate budget allows.
    pub fn list_now(&self) {
        *self.polled.roster.last_attempt.lock() = None;
        self.polled.roster.interests_changed.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.polled.roster.interests.lock().remove(&self.id);
    }
}

#[tokio::test]
async fn a_subscription_that_ends_leaves_the_others_their_listings() {
    use super::{Accounts, Credential, Endpoint, Transport};

    let transport = Transport::new(None, crate::report::Metrics::new().unwrap().github_requests).unwrap();
    let (endpoint, scope) =
        (Endpoint::from_api_url("http://127.0.0.1:1").unwrap(), crate::fixtures::pool(serde_json::json!({})).scope);
    let account = Accounts::new(transport).get(&endpoint, &Credential::token(b"token").unwrap(), &scope);
    let (rosters, wake): (_, Wake) = (Rosters::default(), Arc::new(|| {}));
    let subscribe = || rosters.subscribe(Client::new(account.clone(), scope.clone(), Api::Rest), wake.clone());
    let (of_last_term, of_this_term) = (subscribe(), subscribe());
    assert!(Arc::ptr_eq(of_last_term.client(), of_this_term.client()));
    drop(of_last_term);
    assert!(of_this_term.polled.roster.due().is_some());
}
