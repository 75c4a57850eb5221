//! The pods that carry a pool label, reduced to their facts and indexed by pool.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use jiff::Timestamp;
use kube::{ResourceExt, runtime::watcher::Event};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::watches::WatchScope;
use crate::{
    pod::{PodFacts, WatchedPod},
    reconcile::{DeletedPod, Neighbours},
};

const MAX_DELETED_PODS: usize = 2000;

/// A namespace, and a value of the pool label.
type Group = (String, String);
type Index = HashMap<Group, BTreeMap<Arc<str>, Arc<PodFacts>>>;

#[derive(Default)]
pub(super) struct PodCache {
    index: Arc<Mutex<Index>>,
    /// Pods that have gone. A standby keeps them for the time that it leads.
    deleted: Mutex<VecDeque<(Group, DeletedPod)>>,
    pub saw_garo_finalizer: Notify,
}

/// A list in progress. It replaces the cached pods only when it is whole.
#[derive(Default)]
pub(super) struct Relist(Index);

impl PodCache {
    pub fn of_pool(&self, namespace: &str, label: &str) -> Vec<Arc<PodFacts>> {
        let index = self.index.lock();
        index
            .get(&(namespace.to_owned(), label.to_owned()))
            .map(|pods| pods.values().cloned().collect())
            .unwrap_or_default()
    }

    pub fn take_deleted(&self, namespace: &str, label: &str) -> Vec<DeletedPod> {
        let mut taken = Vec::new();
        self.deleted.lock().retain(|(group, pod)| {
            let is_wanted = group.0 == namespace && group.1 == label;
            taken.extend((is_wanted && pod.is_recent(Timestamp::now())).then(|| pod.clone()));
            !is_wanted
        });
        taken
    }

    /// Drops what a leader that lived until `last_alive` has dealt with.
    pub fn forget_recorded(&self, last_alive: Timestamp) {
        self.deleted.lock().retain(|(_, pod)| !pod.was_recorded(last_alive));
    }

    /// The watch event is the last word on a pod, and a reconcile may never see the states before it.
    fn note_deleted(&self, pod: &WatchedPod) {
        let facts = {
            let index = self.index.lock();
            facts_of(pod, &index, &index, &group_of(pod))
        };
        let Some(gone) = DeletedPod::of(facts, Timestamp::now()) else { return };
        let mut deleted = self.deleted.lock();
        while deleted.front().is_some_and(|(_, oldest)| !oldest.is_recent(gone.gone_at)) {
            deleted.pop_front();
        }
        if deleted.len() >= MAX_DELETED_PODS {
            let least_needed = deleted.iter().position(|(_, pod)| pod.suspect.is_none()).unwrap_or(0);
            deleted.remove(least_needed);
        }
        deleted.push_back((group_of(pod), gone));
    }

    /// In any of the namespace's pools.
    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<PodFacts>> {
        self.index.lock().iter().filter(|(group, _)| group.0 == namespace).find_map(|(_, pods)| pods.get(name).cloned())
    }

    pub fn contains(&self, namespace: &str, label: &str, name: &str) -> bool {
        self.index.lock().get(&(namespace.to_owned(), label.to_owned())).is_some_and(|pods| pods.contains_key(name))
    }

    /// The namespace's pods that have another pool's label.
    pub fn beside_pool(&self, namespace: &str, label: &str) -> Neighbours {
        let index = self.index.clone();
        let own = (namespace.to_owned(), label.to_owned());
        Neighbours(Box::new(move |name| {
            index.lock().iter().any(|(group, pods)| group.0 == own.0 && group.1 != own.1 && pods.contains_key(name))
        }))
    }

    /// The names that begin with `prefix`, of the namespace's pods that have another pool's label.
    pub fn named_beside_pool(&self, namespace: &str, label: &str, prefix: &str) -> Vec<Arc<str>> {
        let index = self.index.lock();
        let others = index.iter().filter(|(group, _)| group.0 == namespace && group.1 != label);
        let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
        let named = others
            .flat_map(|(_, pods)| pods.range::<str, _>(from_prefix).take_while(|(name, _)| name.starts_with(prefix)));
        named.map(|(name, _)| name.clone()).collect()
    }

    /// With their namespaces.
    pub fn with_garo_finalizer(&self) -> Vec<(String, Arc<PodFacts>)> {
        let index = self.index.lock();
        let all = index.iter().flat_map(|((namespace, _), pods)| pods.values().map(move |pod| (namespace, pod)));
        all.filter(|(_, pod)| pod.has_garo_finalizer).map(|(namespace, pod)| (namespace.clone(), pod.clone())).collect()
    }

    pub fn apply(&self, scope: &WatchScope, event: &Event<WatchedPod>, relist: &mut Relist) {
        match event {
            Event::Apply(pod) => {
                let group = group_of(pod);
                let mut index = self.index.lock();
                let facts = facts_of(pod, &index, &index, &group);
                let is_new_here =
                    index.entry(group.clone()).or_default().insert(facts.name.clone(), facts.clone()).is_none();
                // Someone may have changed its label, which the watch shows as an ordinary update.
                if is_new_here {
                    let others = index.iter_mut().filter(|(other, _)| other.0 == group.0 && other.1 != group.1);
                    others.for_each(|(_, pods)| drop(pods.remove(&facts.name)));
                }
                if facts.has_garo_finalizer {
                    self.saw_garo_finalizer.notify_one();
                }
            }
            Event::Delete(pod) => {
                self.note_deleted(pod);
                let group = group_of(pod);
                let mut index = self.index.lock();
                let Some(pods) = index.get_mut(&group) else { return };
                pods.remove(pod.name_any().as_str());
                if pods.is_empty() {
                    index.remove(&group);
                }
            }
            Event::Init => relist.0.clear(),
            Event::InitApply(pod) => {
                let group = group_of(pod);
                let facts = facts_of(pod, &self.index.lock(), &relist.0, &group);
                relist.0.entry(group).or_default().insert(facts.name.clone(), facts);
            }
            Event::InitDone => {
                let mut index = self.index.lock();
                index.retain(|(namespace, _), _| !scope.covers(namespace));
                index.extend(std::mem::take(&mut relist.0));
                self.saw_garo_finalizer.notify_one();
            }
        }
    }
}

fn facts_of(pod: &WatchedPod, cached: &Index, siblings: &Index, group: &Group) -> Arc<PodFacts> {
    let mut facts = PodFacts::from(pod);
    if let Some(earlier) = cached.get(group).and_then(|pods| pods.get(&facts.name)) {
        facts.remember(earlier);
    }
    if let Some(sibling) = siblings.get(group).and_then(|pods| pods.values().next()) {
        facts.share_text_with(sibling);
    }
    facts.into()
}

fn group_of(pod: &WatchedPod) -> Group {
    (pod.namespace().unwrap_or_default(), pod.pool_label().to_owned())
}

#[test]
fn a_new_leader_replays_only_the_deletions_that_the_last_may_have_missed() {
    use jiff::SignedDuration;

    use crate::{crd::keys, fixtures};

    let pool = fixtures::pool(serde_json::json!({ "registration": "JIT" }));
    let replayed = |seconds_led_since| {
        let cache = PodCache::default();
        for (name, code, is_busy) in [("busy", 137, true), ("unmarked", 137, false), ("saved", 143, true)] {
            let mut pod = fixtures::TestPod::of(&pool, name);
            pod.set_runner(serde_json::json!({ "terminated": { "exitCode": code } }));
            pod.0["spec"]["nodeName"] = "node".into();
            pod.0["metadata"]["namespace"] = "ci".into();
            pod.0["metadata"]["deletionTimestamp"] = Timestamp::now().to_string().into();
            if is_busy {
                pod.0["metadata"]["labels"][keys::BUSY] = "true".into();
            }
            cache.note_deleted(&WatchedPod::of_manifest(pod.0).unwrap());
        }
        cache.forget_recorded(Timestamp::now() + SignedDuration::from_secs(seconds_led_since));
        let pods = cache.take_deleted("ci", &pool.names.label);
        pods.iter().map(|pod| format!("{} {}", pod.name, pod.suspect.is_some())).collect::<Vec<_>>()
    };
    assert_eq!(replayed(0), ["busy true", "unmarked true", "saved false"]);
    assert_eq!(replayed(60), ["unmarked true"]);
}
