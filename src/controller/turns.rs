//! Bounds the work in flight, so that slow work of one pool or namespace leaves room for the others'.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{plan::Action, pool::PoolKey};

/// Each kind of work has turns of its own, and so waits for no other kind.
pub(super) struct AllTurns {
    creations: Turns,
    /// Actions that call a GitHub which has not answered, and so may well hang.
    doubtful_calls: Turns,
    /// A creation that waits for GitHub costs the API server nothing, so fewer write than are in flight. That keeps
    /// the API server busy, and its queue short.
    pub creation_writes: Turns,
    removals: Turns,
    prunes: Turns,
    other_actions: Turns,
    pub job_calls: Turns,
    pub statuses: Turns,
    pub events: Turns,
}

impl AllTurns {
    pub fn new() -> Self {
        let turns =
            |per_pool, shared, per_namespace, total| Turns::new(Limits { per_pool, shared, per_namespace, total });
        Self {
            creations: turns(8, 64, 128, 384),
            doubtful_calls: turns(8, 64, 128, 256),
            creation_writes: turns(2, 14, 32, 96),
            removals: turns(2, 14, 24, 48),
            prunes: turns(1, 11, 16, 24),
            other_actions: turns(2, 14, 24, 48),
            job_calls: turns(1, 7, 8, 16),
            statuses: turns(1, 0, 8, 24),
            events: turns(1, 0, 4, 12),
        }
    }

    pub fn of(&self, action: &Action) -> ActionTurns<'_> {
        let (usual, calls_github) = match action {
            Action::CreatePods { .. } => (&self.creations, true),
            Action::Create { .. } | Action::FindInheritedPods => (&self.creations, false),
            Action::Remove(removal) => (&self.removals, removal.deregister || removal.spare_if.is_some()),
            Action::RenewToken => (&self.other_actions, true),
            // Nothing waits for these, so they may as well wait for each other.
            Action::Prune { .. } | Action::DeleteScaleSet(_) => {
                return ActionTurns { usual: &self.prunes, doubtful: None };
            }
            _ => (&self.other_actions, false),
        };
        ActionTurns { usual, doubtful: calls_github.then_some(&self.doubtful_calls) }
    }
}

/// The turns that one action may take.
pub(super) struct ActionTurns<'a> {
    usual: &'a Turns,
    doubtful: Option<&'a Turns>,
}

impl ActionTurns<'_> {
    /// The action leaves the queue of doubtful calls as soon as its GitHub answers.
    pub async fn take(&self, pool: &PoolKey, github_answers: impl Future) -> Turn {
        if let Some(doubtful) = self.doubtful {
            tokio::select! {
                biased;
                _ = github_answers => {}
                turn = doubtful.take(pool) => return turn,
            }
        }
        self.usual.take(pool).await
    }
}

#[derive(Clone, Copy)]
struct Limits {
    /// A pool has these turns to itself.
    per_pool: usize,
    /// All pools together may take so many more.
    shared: usize,
    per_namespace: usize,
    total: usize,
}

pub(super) struct Turns {
    limits: Limits,
    of_pools: Semaphores<PoolKey>,
    shared: Arc<Semaphore>,
    of_namespaces: Semaphores<String>,
    total: Arc<Semaphore>,
}

/// Dropping it ends the turn.
pub(super) type Turn = [Option<OwnedSemaphorePermit>; 3];

impl Turns {
    fn new(limits: Limits) -> Self {
        let (shared, total) = (Semaphore::new(limits.shared).into(), Semaphore::new(limits.total).into());
        Self { limits, of_pools: Semaphores::new(), shared, of_namespaces: Semaphores::new(), total }
    }

    pub async fn take(&self, pool: &PoolKey) -> Turn {
        let first = tokio::select! {
            biased;
            own = self.of_pools.get(pool, self.limits.per_pool).acquire_owned() => own,
            shared = self.shared.clone().acquire_owned() => shared,
        };
        let in_namespace = self.of_namespaces.get(&pool.namespace, self.limits.per_namespace).acquire_owned().await;
        [first.ok(), in_namespace.ok(), self.total.clone().acquire_owned().await.ok()]
    }
}

/// One for each key, for as long as it is in use.
struct Semaphores<K>(Mutex<HashMap<K, Weak<Semaphore>>>);

impl<K: Clone + Eq + Hash> Semaphores<K> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &K, permits: usize) -> Arc<Semaphore> {
        let mut all = self.0.lock();
        all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(permits));
            all.retain(|_, semaphore| semaphore.strong_count() > 0);
            all.insert(key.clone(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[tokio::test]
async fn pools_and_namespaces_that_keep_their_turns_leave_some_for_the_others() {
    use futures::FutureExt;

    let turns = Turns::new(Limits { per_pool: 2, shared: 5, per_namespace: 10, total: 13 });
    let take_all = |(namespace, name): (&str, &str)| -> Vec<Turn> {
        let pool = PoolKey { namespace: namespace.into(), name: name.into() };
        (0..20).filter_map(|_| tokio::task::unconstrained(turns.take(&pool)).now_or_never()).collect()
    };
    let held = [("a", "1"), ("a", "2"), ("a", "3"), ("a", "4"), ("b", "1"), ("b", "2"), ("c", "1")].map(take_all);
    assert_eq!(held.each_ref().map(Vec::len), [7, 2, 1, 0, 2, 1, 0]);
    drop(held);
    assert_eq!(take_all(("c", "1")).len(), 7);
}

#[tokio::test]
async fn renewals_at_a_github_that_hangs_hold_up_no_pool_whose_github_answers() {
    use futures::{FutureExt, future};
    use tokio::{sync::oneshot, task::unconstrained};

    let turns = AllTurns::new();
    let (renewals, reads) = (turns.of(&Action::RenewToken), turns.of(&Action::ReadToken));
    let pool = |number: usize| PoolKey { namespace: (number % 10).to_string(), name: number.to_string() };
    let hang = |number| unconstrained(renewals.take(&pool(number), future::pending::<()>())).now_or_never();
    let _hanging: Vec<_> = (0..1100).map(hang).collect();

    let (new_pool, (answer, github_answers)) = (pool(2000), oneshot::channel());
    assert!(reads.take(&new_pool, future::pending::<()>()).now_or_never().is_some());
    let mut renewal = Box::pin(renewals.take(&new_pool, github_answers));
    assert!(renewal.as_mut().now_or_never().is_none());
    answer.send(()).unwrap();
    assert!(renewal.now_or_never().is_some());
}
