//! Keeps the caches of pools and pods current. Standbys do too, so that they can take over at once.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::{
    pods::{PodCache, Relist},
    pools::PoolCache,
};
use crate::{
    cluster::Cluster,
    crd::{StoredPool, keys},
    pod::WatchedPod,
    problem::{Problem, Reason},
};

/// One namespace, or with `None` all of them.
pub(super) type Reach = Option<String>;

pub(super) fn covers(reach: &Reach, namespace: &str) -> bool {
    reach.as_ref().is_none_or(|only| only == namespace)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    Pools,
    Pods,
}

#[derive(Clone)]
pub(super) enum Progress {
    Listing,
    /// The first list has not succeeded.
    Failing(Problem),
    Synced,
}

pub(super) struct Watches {
    pub pools: PoolCache,
    pub pods: PodCache,
    progress: Mutex<BTreeMap<(Kind, Reach), Progress>>,
}

impl Watches {
    /// Each namespace has watches of its own, so one that is forbidden holds up no other.
    pub fn start(cluster: &Cluster, namespaces: &[String]) -> (Arc<Self>, JoinSet<()>) {
        let reaches = if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let each = reaches
            .iter()
            .flat_map(|reach| [Kind::Pools, Kind::Pods].map(|kind| ((kind, reach.clone()), Progress::Listing)));
        let watches =
            Arc::new(Self { pools: PoolCache::new(), pods: PodCache::default(), progress: Mutex::new(each.collect()) });
        let mut tasks = JoinSet::new();
        for reach in reaches {
            let mut listed = Default::default();
            let on_pool = move |watches: &Self, reach: &Reach, event| watches.pools.apply(reach, event, &mut listed);
            tasks.spawn(watches.clone().follow::<StoredPool>(cluster.clone(), Kind::Pools, reach.clone(), on_pool));

            let mut relist = Relist::default();
            let on_pod = move |watches: &Self, reach: &Reach, event| {
                if let Some((namespace, label)) = watches.pods.apply(reach, event, &mut relist) {
                    watches.pools.wake_by_label(namespace, label);
                }
            };
            tasks.spawn(watches.clone().follow::<WatchedPod>(cluster.clone(), Kind::Pods, reach, on_pod));
        }
        (watches, tasks)
    }

    async fn follow<K>(
        self: Arc<Self>,
        cluster: Cluster,
        kind: Kind,
        reach: Reach,
        mut apply: impl FnMut(&Self, &Reach, watcher::Event<K>),
    ) where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + DeserializeOwned
            + Debug
            + Send
            + 'static,
    {
        let api = reach.as_ref().map_or_else(|| Api::all(cluster.client.clone()), |namespace| cluster.api(namespace));
        let config = match kind {
            Kind::Pools => watcher::Config::default().page_size(100),
            Kind::Pods => watcher::Config::default().labels(keys::POOL),
        };
        let mut events = watcher(api, config).default_backoff().boxed();
        let mut last_error = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let is_synced = matches!(event, watcher::Event::InitDone);
                    // A list that is about to fail begins with `Init` too.
                    last_error = last_error.filter(|_| matches!(event, watcher::Event::Init));
                    apply(&self, &reach, event);
                    if is_synced {
                        self.advance(kind, &reach, Progress::Synced);
                    }
                }
                // An expired watch is routine, and is followed by a list.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    let problem = cannot_watch(kind, &reach, &error);
                    if last_error.replace(problem.clone()).as_ref() != Some(&problem) {
                        tracing::warn!("{problem}");
                        self.advance(kind, &reach, Progress::Failing(problem));
                    }
                }
            }
        }
    }

    fn advance(&self, kind: Kind, reach: &Reach, progress: Progress) {
        let key = (kind, reach.clone());
        if let Some(current) = self.progress.lock().get_mut(&key).filter(|current| !matches!(current, Progress::Synced))
        {
            *current = progress;
        }
        self.pools.wake_all(reach);
    }

    pub fn is_synced(&self) -> bool {
        self.progress.lock().values().all(|progress| matches!(progress, Progress::Synced))
    }

    pub fn pod_progress(&self, namespace: &str) -> Progress {
        let progress = self.progress.lock();
        let of = |reach| progress.get(&(Kind::Pods, reach));
        of(None).or(of(Some(namespace.to_owned()))).cloned().unwrap_or(Progress::Listing)
    }
}

fn cannot_watch(kind: Kind, reach: &Reach, error: &watcher::Error) -> Problem {
    let place = reach.as_ref().map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
    let (cause, cure) = match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => (
            status.message.clone(),
            if status.code == 404 {
                "Install the CRD: `gar-operator crd | kubectl apply -f -`."
            } else {
                "Check the operator's RBAC."
            },
        ),
        other => (other.to_string(), "The operator keeps trying."),
    };
    Reason::KubernetesRefused.because(format!("cannot watch {kind} in {place}: {}. {cure}", cause.trim()))
}
