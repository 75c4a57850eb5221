//! Keeps the caches of pools and pods current. Standbys do too, so that they can take over at once.

use std::{collections::BTreeMap, sync::Arc};

use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    follow::{News, follow},
    pods::{PodCache, Relist},
    pools::PoolCache,
};
use crate::{
    cluster::{Cluster, Listed, Selector},
    crd::{StoredPool, keys},
    pod::WatchedPod,
    problem::Problem,
};

/// One namespace, or with `None` all of them.
pub(super) type Territory = Option<String>;

pub(super) fn covers(territory: &Territory, namespace: &str) -> bool {
    territory.as_ref().is_none_or(|only| only == namespace)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

impl Progress {
    fn problem(&self) -> Option<Problem> {
        match self {
            Self::Listing => None,
            Self::Failing(problem) => Some(problem.clone()),
            Self::Synced { broken } => broken.clone(),
        }
    }
}

pub(super) struct Watches {
    pub pools: PoolCache,
    pub pods: PodCache,
    territories: Vec<Territory>,
    progress: Mutex<BTreeMap<(Kind, Territory), Progress>>,
}

impl Watches {
    pub fn new(namespaces: &[String]) -> Arc<Self> {
        let territories =
            if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let each = territories
            .iter()
            .flat_map(|territory| [Kind::Pools, Kind::Pods].map(|kind| ((kind, territory.clone()), Progress::Listing)));
        let progress = Mutex::new(each.collect());
        Arc::new(Self { pools: PoolCache::new(), pods: PodCache::default(), territories, progress })
    }

    /// Each namespace has watches of its own, so one that is forbidden holds up no other.
    pub fn start(self: &Arc<Self>, cluster: &Cluster) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for territory in self.territories.iter().cloned() {
            let mut listed = Default::default();
            let on_pool =
                move |watches: &Self, territory: &Territory, event| watches.pools.apply(territory, event, &mut listed);
            tasks.spawn(self.clone().keep_current::<StoredPool>(
                cluster.clone(),
                Kind::Pools,
                territory.clone(),
                on_pool,
            ));

            let mut relist = Relist::default();
            let on_pod = move |watches: &Self, territory: &Territory, event| {
                if let Some((namespace, label)) = watches.pods.apply(territory, event, &mut relist) {
                    watches.pools.wake_by_label(namespace, label);
                }
            };
            tasks.spawn(self.clone().keep_current::<WatchedPod>(cluster.clone(), Kind::Pods, territory, on_pod));
        }
        tasks
    }

    async fn keep_current<K: Listed>(
        self: Arc<Self>,
        cluster: Cluster,
        kind: Kind,
        territory: Territory,
        mut apply: impl FnMut(&Self, &Territory, Event<K>),
    ) {
        let selector = Selector { namespace: territory.as_deref(), labels: (kind == Kind::Pods).then_some(keys::POOL) };
        let apply = |event| apply(&self, &territory, event);
        follow(&cluster, selector, apply, |news| self.advance(kind, &territory, news)).await;
    }

    fn advance(&self, kind: Kind, territory: &Territory, news: News) {
        let mut progress = self.progress.lock();
        let Some(current) = progress.get_mut(&(kind, territory.clone())) else { return };
        *current = match (&*current, news) {
            (Progress::Synced { broken: None }, News::Watching) => return,
            (_, News::Watching) => Progress::Synced { broken: None },
            // A list may be allowed where a watch is not.
            (_, News::Listed) => Progress::Synced { broken: current.problem() },
            (Progress::Synced { .. }, News::Broken(problem)) => Progress::Synced { broken: Some(problem) },
            (_, News::Broken(problem)) => Progress::Failing(problem),
        };
        drop(progress);
        self.pools.wake_all(territory);
    }

    pub fn is_synced(&self) -> bool {
        self.progress.lock().values().all(|progress| matches!(progress, Progress::Synced { .. }))
    }

    pub fn pod_progress(&self, namespace: &str) -> Progress {
        self.progress_of(Kind::Pods, namespace)
    }

    /// Why what is cached of a namespace may be stale.
    pub fn problem(&self, namespace: &str) -> Option<Problem> {
        [Kind::Pods, Kind::Pools].into_iter().find_map(|kind| self.progress_of(kind, namespace).problem())
    }

    fn progress_of(&self, kind: Kind, namespace: &str) -> Progress {
        let progress = self.progress.lock();
        let of = |territory| progress.get(&(kind, territory));
        of(None).or(of(Some(namespace.to_owned()))).cloned().unwrap_or(Progress::Listing)
    }
}
