//! What a new leader's pod cache lacks: the last pods that the leader before it made.

use std::{collections::HashMap, sync::Arc};

use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;

use super::watch::{PODS_PER_PAGE, Watches};
use crate::{
    cluster::{Cluster, Error, SharedReads},
    crd::keys,
    pod::WatchedPod,
};

/// The names of pods, by the value of their pool label.
type Uncached = Arc<HashMap<String, Vec<Arc<str>>>>;

/// One list of each namespace in each term. Whatever its selector, a list past the cache can make the API
/// server read every pod of the namespace from etcd, and one for each of 500 pools exhausts its memory.
pub(super) struct Census {
    watches: Arc<Watches>,
    taken: Mutex<HashMap<String, Uncached>>,
    reads: SharedReads<String, Result<Uncached, Error>>,
}

impl Census {
    pub fn new(watches: Arc<Watches>) -> Self {
        Self { watches, taken: Mutex::default(), reads: SharedReads::default() }
    }

    pub fn begin_term(&self) {
        self.taken.lock().clear();
    }

    /// The pods with this pool label that existed, and were not in the cache, when the namespace was listed.
    pub async fn uncached(&self, cluster: &Cluster, namespace: &str, label: &str) -> Result<Vec<Arc<str>>, Error> {
        let once = async || {
            if let Some(taken) = self.taken.lock().get(namespace) {
                return Ok(taken.clone());
            }
            let uncached = self.take(cluster, namespace).await?;
            self.taken.lock().insert(namespace.to_owned(), uncached.clone());
            Ok(uncached)
        };
        Ok(self.reads.get(namespace.to_owned(), once).await?.get(label).cloned().unwrap_or_default())
    }

    async fn take(&self, cluster: &Cluster, namespace: &str) -> Result<Uncached, Error> {
        let api = cluster.api::<WatchedPod>(namespace);
        let mut params = ListParams::default().labels(keys::POOL).limit(PODS_PER_PAGE);
        let mut uncached = HashMap::<_, Vec<_>>::new();
        loop {
            let page = cluster.read("list the pods of namespace", namespace, api.list(&params)).await?;
            for pod in page.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
                let (label, name) = (pod.pool_label(), pod.name_any());
                if !self.watches.pods.contains(namespace, label, &name) {
                    uncached.entry(label.to_owned()).or_default().push(name.into());
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(uncached.into());
            }
        }
    }
}
