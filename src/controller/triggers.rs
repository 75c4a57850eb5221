//! The streams that feed the `Controller`. The watchers outlive it: a standby runs them and has no `Controller`.

use std::sync::Arc;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;

use crate::{crd::StoredPool, pod::WatchedPod, pool::PoolKey};

/// `None` on a standby.
#[derive(Default)]
pub(super) struct Triggers(Mutex<Option<Senders>>);

struct Senders {
    pools: UnboundedSender<Arc<StoredPool>>,
    pods: UnboundedSender<WatchedPod>,
    wakeups: UnboundedSender<ObjectRef<StoredPool>>,
}

pub(super) struct TriggerStreams {
    /// Each pool that the watcher shows changed or deleted, once the store has it.
    pub pools: UnboundedReceiver<Arc<StoredPool>>,
    /// The same for pods and their cache.
    pub pods: UnboundedReceiver<WatchedPod>,
    /// Pools for which something else has changed: a listing, a job message, or the health of a watch.
    pub wakeups: UnboundedReceiver<ObjectRef<StoredPool>>,
}

impl Triggers {
    pub fn subscribe(&self) -> TriggerStreams {
        let pools = unbounded();
        let pods = unbounded();
        let wakeups = unbounded();
        *self.0.lock() = Some(Senders { pools: pools.0, pods: pods.0, wakeups: wakeups.0 });
        TriggerStreams { pools: pools.1, pods: pods.1, wakeups: wakeups.1 }
    }

    pub fn unsubscribe(&self) {
        *self.0.lock() = None;
    }

    pub fn has_subscriber(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn pool_changed(&self, pool: Arc<StoredPool>) {
        if let Some(senders) = &*self.0.lock() {
            senders.pools.unbounded_send(pool).ok();
        }
    }

    pub fn pod_changed(&self, pod: WatchedPod) {
        if let Some(senders) = &*self.0.lock() {
            senders.pods.unbounded_send(pod).ok();
        }
    }

    pub fn wake(&self, pool: &PoolKey) {
        if let Some(senders) = &*self.0.lock() {
            senders.wakeups.unbounded_send(ObjectRef::new(&pool.name).within(&pool.namespace)).ok();
        }
    }
}
