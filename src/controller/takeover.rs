//! What a new leader's pod cache lacks: the last pods that the leader before it made, and pods without the pool label.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;

use super::watches::Watches;
use crate::{
    cluster::{Cluster, Error, Selector, SharedReads},
    crd::keys,
    pod::WatchedPod,
    pool::{Pool, names::Origin},
};

/// When this process began to lead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TermStart {
    /// Before its watches began, so their first list has every labelled pod of earlier leaders.
    AtStartUp,
    FromStandby,
}

/// The names of a namespace's pods that have its tag.
type Uncached = Arc<[Arc<str>]>;

/// One list of each namespace in each term. Whatever its selector, a list past the cache can make the API
/// server read every pod of the namespace from etcd, and one for each of 500 pools exhausts its memory.
pub(super) struct TakeoverSync {
    watches: Arc<Watches>,
    term: Mutex<Term>,
    reads: SharedReads<String, Result<Uncached, Error>>,
}

struct Term {
    start: TermStart,
    by_namespace: HashMap<String, Uncached>,
}

impl TakeoverSync {
    pub fn new(watches: Arc<Watches>) -> Self {
        let term = Mutex::new(Term { start: TermStart::AtStartUp, by_namespace: HashMap::new() });
        Self { watches, term, reads: SharedReads::default() }
    }

    pub fn begin_term(&self, start: TermStart) {
        *self.term.lock() = Term { start, by_namespace: HashMap::new() };
    }

    /// The pool's pods that its part of the cache lacked when the namespace was listed, and that still exist.
    pub async fn uncached(&self, cluster: &Cluster, pool: &Pool) -> Result<Vec<Arc<str>>, Error> {
        let namespace = &pool.key.namespace;
        let label = &pool.names.label;
        let cache = &self.watches.pods;
        let listed = self.reads.get(namespace.clone(), || self.of_namespace(cluster, pool)).await?;
        let [prefix, _] = pool.names.prefixes();
        let mislabelled = cache.named_beside_pool(namespace, label, &prefix);
        let api = cluster.api::<WatchedPod>(namespace);
        let mut existing = Vec::new();
        // The list can be hours old.
        for name in listed.iter().chain(&mislabelled).filter(|name| pool.names.is_own(name)) {
            let is_live = |pod: WatchedPod| pod.metadata.deletion_timestamp.is_none();
            if cache.contains(namespace, label, name)
                || cluster.read("read pod", name, api.get_opt(name)).await?.is_some_and(is_live)
            {
                existing.push(name.clone());
            }
        }
        Ok(existing)
    }

    async fn of_namespace(&self, cluster: &Cluster, pool: &Pool) -> Result<Uncached, Error> {
        let namespace = &pool.key.namespace;
        let labels = {
            let term = self.term.lock();
            if let Some(uncached) = term.by_namespace.get(namespace) {
                return Ok(uncached.clone());
            }
            (term.start == TermStart::AtStartUp).then(|| format!("!{}", keys::POOL))
        };
        let mut uncached = Vec::new();
        let note = |pod: WatchedPod| {
            let name = pod.name_any();
            let has_tag = matches!(pool.names.origin(&name), Origin::ThisNamespace { .. });
            if has_tag && !self.watches.pods.contains(namespace, pod.pool_label(), &name) {
                uncached.push(name.into());
            }
        };
        cluster.list(Selector { namespace: Some(namespace), labels: labels.as_deref() }, note).await?;
        let uncached = Uncached::from(uncached);
        self.term.lock().by_namespace.insert(namespace.clone(), uncached.clone());
        Ok(uncached)
    }
}
