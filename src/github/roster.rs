//! One runner listing for all pools that share a scope and a credential, kept fresh outside their passes.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::{Arc, Weak},
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use super::{Account, Api, Client, Endpoint, Error, Listing, Scope, account::AccountKey};
use crate::{
    backoff::backoff,
    pool::{PoolKey, Stems},
};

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
}

type RosterKey = (AccountKey, Scope, Api);
/// A scope, and the namespace of the pools that register runners there.
type Neighbourhood = (Endpoint, Scope, String);

#[derive(Default)]
pub struct Rosters {
    live: Mutex<HashMap<RosterKey, Weak<Polled>>>,
    stems: Arc<Mutex<HashMap<Neighbourhood, Stems>>>,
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
    interests: Mutex<BTreeMap<PoolKey, Interest>>,
    interests_changed: Notify,
}

struct Interest {
    max_age: SignedDuration,
    wake: Wake,
}

impl Rosters {
    /// Subscribes `pool`, whose pods' names begin with `stem`. It is woken after every attempt to list.
    pub fn subscribe(&self, client: Client, pool: &PoolKey, stem: &str, wake: Wake) -> Subscription {
        let key = (client.account.key.clone(), client.scope.clone(), client.api);
        let neighbourhood = (client.account.endpoint().clone(), client.scope.clone(), pool.namespace.clone());
        self.stems.lock().entry(neighbourhood.clone()).or_default().add(stem);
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
        polled.roster.interests.lock().insert(pool.clone(), interest);
        let subscription = Subscription {
            polled,
            pool: pool.clone(),
            stem: stem.to_owned(),
            neighbourhood,
            stems: self.stems.clone(),
        };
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

/// A pool holds at most one for each roster.
pub struct Subscription {
    polled: Arc<Polled>,
    pool: PoolKey,
    stem: String,
    neighbourhood: Neighbourhood,
    stems: Arc<Mutex<HashMap<Neighbourhood, Stems>>>,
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
        if let Some(interest) = roster.interests.lock().get_mut(&self.pool)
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

    /// The stems of this namespace's pools in the same scope, this one's included. Those with another
    /// credential or API have a roster of their own, but their runners are in this listing too.
    pub fn stems_in_namespace(&self) -> Stems {
        self.stems.lock().get(&self.neighbourhood).cloned().unwrap_or_default()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.polled.roster.interests.lock().remove(&self.pool);
        if let Entry::Occupied(mut stems) = self.stems.lock().entry(self.neighbourhood.clone()) {
            stems.get_mut().remove(&self.stem);
            if stems.get().is_empty() {
                stems.remove();
            }
        }
    }
}
