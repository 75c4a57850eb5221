//! Keeps the caches of pools and pods current. Standbys do too, so that they can take over at once.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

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
    cluster::{Cluster, PODS_PER_PAGE},
    crd::{HOW_TO_INSTALL, StoredPool, keys},
    pod::WatchedPod,
    problem::{Problem, Reason},
};

const AFTER_REFUSAL: Duration = Duration::from_secs(3);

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
    /// `broken` is set while the watch cannot go on, and the cache grows stale.
    Synced {
        broken: Option<Problem>,
    },
}

pub(super) struct Watches {
    pub pools: PoolCache,
    pub pods: PodCache,
    reaches: Vec<Reach>,
    progress: Mutex<BTreeMap<(Kind, Reach), Progress>>,
}

impl Watches {
    pub fn new(namespaces: &[String]) -> Arc<Self> {
        let reaches = if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let each = reaches
            .iter()
            .flat_map(|reach| [Kind::Pools, Kind::Pods].map(|kind| ((kind, reach.clone()), Progress::Listing)));
        let progress = Mutex::new(each.collect());
        Arc::new(Self { pools: PoolCache::new(), pods: PodCache::default(), reaches, progress })
    }

    /// Each namespace has watches of its own, so one that is forbidden holds up no other.
    pub fn start(self: &Arc<Self>, cluster: &Cluster) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for reach in self.reaches.iter().cloned() {
            let mut listed = Default::default();
            let on_pool = move |watches: &Self, reach: &Reach, event| watches.pools.apply(reach, event, &mut listed);
            tasks.spawn(self.clone().follow::<StoredPool>(cluster.clone(), Kind::Pools, reach.clone(), on_pool));

            let mut relist = Relist::default();
            let on_pod = move |watches: &Self, reach: &Reach, event| {
                if let Some((namespace, label)) = watches.pods.apply(reach, event, &mut relist) {
                    watches.pools.wake_by_label(namespace, label);
                }
            };
            tasks.spawn(self.clone().follow::<WatchedPod>(cluster.clone(), Kind::Pods, reach, on_pod));
        }
        tasks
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
            Kind::Pods => watcher::Config::default().page_size(PODS_PER_PAGE).labels(keys::POOL),
        };
        let start = || watcher(api.clone(), config.clone()).default_backoff().boxed();
        let mut events = start();
        let mut last_error = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // A list that is about to fail begins with `Init` too.
                    let is_synced = match event {
                        watcher::Event::Init | watcher::Event::InitApply(_) => false,
                        watcher::Event::InitDone => true,
                        _ => last_error.is_some(),
                    };
                    apply(&self, &reach, event);
                    if is_synced {
                        last_error = None;
                        self.advance(kind, &reach, None);
                    }
                }
                // An expired watch is routine, and is followed by a list.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    let problem = cannot_watch(kind, &reach, &error);
                    if last_error.replace(problem.clone()).as_ref() != Some(&problem) {
                        tracing::warn!("{problem}");
                    }
                    // A watch that resumes says nothing until a pod changes, so only a new list can show that a
                    // refusal is over. Any other failure passes by itself, and says nothing on the pool.
                    if is_refusal(&error) {
                        self.advance(kind, &reach, last_error.clone());
                        tokio::time::sleep(AFTER_REFUSAL).await;
                        events = start();
                    }
                }
            }
        }
    }

    fn advance(&self, kind: Kind, reach: &Reach, problem: Option<Problem>) {
        let key = (kind, reach.clone());
        if let Some(current) = self.progress.lock().get_mut(&key) {
            *current = match (&*current, problem) {
                (Progress::Listing | Progress::Failing(_), Some(problem)) => Progress::Failing(problem),
                (_, broken) => Progress::Synced { broken },
            };
        }
        self.pools.wake_all(reach);
    }

    pub fn is_synced(&self) -> bool {
        self.progress.lock().values().all(|progress| matches!(progress, Progress::Synced { .. }))
    }

    pub fn pod_progress(&self, namespace: &str) -> Progress {
        let progress = self.progress.lock();
        let of = |reach| progress.get(&(Kind::Pods, reach));
        of(None).or(of(Some(namespace.to_owned()))).cloned().unwrap_or(Progress::Listing)
    }
}

fn is_refusal(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => matches!(status.code, 401 | 403),
        _ => false,
    }
}

fn cannot_watch(kind: Kind, reach: &Reach, error: &watcher::Error) -> Problem {
    let place = reach.as_ref().map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
    let (cause, cure) = match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => {
            (status.message.clone(), if status.code == 404 { HOW_TO_INSTALL } else { "Check the operator's RBAC." })
        }
        other => (other.to_string(), "The operator keeps trying."),
    };
    Reason::KubernetesRefused.because(format!("cannot watch {kind} in {place}: {}. {cure}", cause.trim()))
}
