//! What a new leader's pod cache lacks: the last pods that the leader before it made.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::watches::Watches;
use crate::{
    cluster::{Cluster, Error, Selector, SharedReads},
    crd::keys,
    pod::WatchedPod,
};

/// When this process began to lead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TermStart {
    /// Before its watches began, so their first list has every earlier leader's pods.
    AtStartUp,
    FromStandby,
}

/// The names of pods, by the value of their pool label.
type Uncached = Arc<HashMap<String, Vec<String>>>;

/// One list of each namespace in each term. Whatever its selector, a list past the cache can make the API
/// server read every pod of the namespace from etcd, and one for each of 500 pools exhausts its memory.
pub(super) struct TakeoverSync {
    watches: Arc<Watches>,
    /// By namespace. `None` in a term that began at start-up, which needs none.
    taken: Mutex<Option<HashMap<String, Uncached>>>,
    reads: SharedReads<String, Result<Uncached, Error>>,
}

impl TakeoverSync {
    pub fn new(watches: Arc<Watches>) -> Self {
        Self { watches, taken: Mutex::default(), reads: SharedReads::default() }
    }

    pub fn begin_term(&self, start: TermStart) {
        *self.taken.lock() = (start == TermStart::FromStandby).then(HashMap::new);
    }

    /// The pods with this pool label that the cache lacked when the namespace was listed, and that still exist.
    pub async fn uncached(&self, cluster: &Cluster, namespace: &str, label: &str) -> Result<Vec<Arc<str>>, Error> {
        let listed = self.reads.get(namespace.to_owned(), || self.of_namespace(cluster, namespace)).await?;
        let (api, mut existing) = (cluster.api::<WatchedPod>(namespace), Vec::new());
        // The list can be hours old, and a pod that has lost its label since would never show in the watch.
        for name in listed.get(label).into_iter().flatten() {
            let is_ours = |pod: WatchedPod| pod.pool_label() == label && pod.metadata.deletion_timestamp.is_none();
            if self.watches.pods.contains(namespace, label, name)
                || cluster.read("read pod", name, api.get_opt(name)).await?.is_some_and(is_ours)
            {
                existing.push(name.as_str().into());
            }
        }
        Ok(existing)
    }

    async fn of_namespace(&self, cluster: &Cluster, namespace: &str) -> Result<Uncached, Error> {
        match self.taken.lock().as_ref().map(|taken| taken.get(namespace)) {
            None => return Ok(Uncached::default()),
            Some(Some(uncached)) => return Ok(uncached.clone()),
            Some(None) => {}
        }
        let mut uncached = HashMap::<_, Vec<_>>::new();
        let note = |pod: WatchedPod| {
            let (label, name) = (pod.pool_label(), pod.name_any());
            if !self.watches.pods.contains(namespace, label, &name) {
                uncached.entry(label.to_owned()).or_default().push(name);
            }
        };
        cluster.list(Selector { namespace: Some(namespace), labels: Some(keys::POOL) }, note).await?;
        let uncached = Arc::new(uncached);
        if let Some(taken) = &mut *self.taken.lock() {
            taken.insert(namespace.to_owned(), uncached.clone());
        }
        Ok(uncached)
    }
}
