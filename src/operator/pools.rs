//! The controller's store of pools, and the way to ask for a pass.
//!
//! A deleted pool stays in the store, marked as deleted, until its passes have removed its runners
//! from GitHub. That takes the place of a finalizer, and blocks nothing.

use std::collections::{HashMap, HashSet};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use parking_lot::Mutex;

use super::watch::{Territory, covers};
use crate::{
    crd::{StoredPool, keys},
    pool::{PoolKey, names},
};

pub(super) struct PoolCache {
    store: Store<StoredPool>,
    writer: Mutex<Writer<StoredPool>>,
    /// The names of pools that are too long for a label, by namespace and label.
    long_names: Mutex<HashMap<(String, String), String>>,
    /// `None` on a standby.
    wakeups: Mutex<Option<UnboundedSender<ObjectRef<StoredPool>>>>,
}

impl PoolCache {
    pub fn new() -> Self {
        // Several watches feed this store, so it is ready from the start and changes one pool at a time.
        let mut writer = Writer::default();
        writer.apply_watcher_event(&Event::Init);
        writer.apply_watcher_event(&Event::InitDone);
        Self {
            store: writer.as_reader(),
            writer: Mutex::new(writer),
            long_names: Mutex::default(),
            wakeups: Mutex::default(),
        }
    }

    pub fn store(&self) -> Store<StoredPool> {
        self.store.clone()
    }

    /// `listed` is the watch's own record of a list in progress.
    pub fn apply(&self, territory: &Territory, event: Event<StoredPool>, listed: &mut HashSet<PoolKey>) {
        match event {
            Event::Apply(pool) => self.put(pool),
            Event::Delete(pool) => self.bury(pool),
            Event::Init => listed.clear(),
            Event::InitApply(pool) => {
                listed.insert(PoolKey::of(&pool.metadata));
                self.put(pool);
            }
            Event::InitDone => {
                let listed = std::mem::take(listed);
                let is_missing = |key: PoolKey| covers(territory, &key.namespace) && !listed.contains(&key);
                for pool in self.store.state().into_iter().filter(|pool| is_missing(PoolKey::of(&pool.metadata))) {
                    self.bury(StoredPool::clone(&pool));
                }
            }
        }
    }

    fn put(&self, pool: StoredPool) {
        self.put_if(pool, |_, _| true);
    }

    fn put_if(&self, mut pool: StoredPool, replaces: impl Fn(Option<&StoredPool>, &StoredPool) -> bool) {
        // Other annotations can hold a whole copy of the object.
        pool.annotations_mut().retain(|key, _| [keys::REFRESH, keys::RESTART].contains(&key.as_str()));
        let key = PoolKey::of(&pool.metadata);
        let label = names::label_value(&key.name);
        if label != key.name {
            self.long_names.lock().insert((key.namespace.clone(), label), key.name.clone());
        }
        let mut writer = self.writer.lock();
        if replaces(self.store.get(&ObjectRef::from_obj(&pool)).as_deref(), &pool) {
            writer.apply_watcher_event(&Event::Apply(pool));
        }
        self.wake(&key);
    }

    /// Replaces the cached copy of the same generation.
    pub fn correct(&self, pool: StoredPool) {
        let version =
            |pool: &StoredPool| (pool.uid(), pool.metadata.generation, pool.metadata.deletion_timestamp.clone());
        self.put_if(pool, |cached, pool| cached.is_some_and(|cached| version(cached) == version(pool)));
    }

    fn bury(&self, mut pool: StoredPool) {
        pool.metadata.deletion_timestamp.get_or_insert_with(|| Time(Timestamp::now()));
        let is_leading = self.wakeups.lock().is_some();
        if is_leading { self.put(pool) } else { self.forget(&pool) }
    }

    /// Drops a deleted pool, unless a successor has taken its name.
    pub fn forget(&self, pool: &StoredPool) {
        let mut writer = self.writer.lock();
        if self.store.get(&ObjectRef::from_obj(pool)).is_some_and(|stored| stored.uid() == pool.uid()) {
            writer.apply_watcher_event(&Event::Delete(pool.clone()));
            let key = PoolKey::of(&pool.metadata);
            self.long_names.lock().remove(&(key.namespace, names::label_value(&key.name)));
        }
    }

    /// Begins with every pool.
    pub fn start_waking(&self) -> UnboundedReceiver<ObjectRef<StoredPool>> {
        let (sender, receiver) = unbounded();
        *self.wakeups.lock() = Some(sender);
        self.wake_all(&None);
        receiver
    }

    pub fn stop_waking(&self) {
        *self.wakeups.lock() = None;
    }

    pub fn wake(&self, pool: &PoolKey) {
        if let Some(wakeups) = &*self.wakeups.lock() {
            wakeups.unbounded_send(ObjectRef::new(&pool.name).within(&pool.namespace)).ok();
        }
    }

    pub fn wake_by_label(&self, namespace: String, label: String) {
        let key = (namespace, label);
        let long_name = self.long_names.lock().get(&key).cloned();
        self.wake(&PoolKey { namespace: key.0, name: long_name.unwrap_or(key.1) });
    }

    pub fn wake_all(&self, territory: &Territory) {
        let pools = self.store.state().into_iter().map(|pool| PoolKey::of(&pool.metadata));
        pools.filter(|pool| covers(territory, &pool.namespace)).for_each(|pool| self.wake(&pool));
    }
}
