//! The pods that the container hooks have made for the jobs of runners that may be ours.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::SignedDuration;
use kube::{ResourceExt, runtime::watcher::Event};
use parking_lot::Mutex;

use super::watches::WatchScope;
use crate::{
    clock::{self, Instant},
    crd::keys,
    pod::{JobPodTrouble, WatchedPod},
    pool::names,
};

/// The hooks delete a pod that has failed before its job ends, and the job's record must still find the cause.
const TROUBLE_MEMORY: SignedDuration = SignedDuration::from_mins(10);
/// Anyone who may create pods can give them the label.
const MAX_PODS: usize = 20_000;

/// A namespace, a runner's pod, and a pod made for its job.
pub(super) type Key = (Arc<str>, Arc<str>, Arc<str>);

#[derive(Default)]
pub(super) struct JobPods(Mutex<BTreeMap<Key, JobPod>>);

struct JobPod {
    trouble: Option<JobPodTrouble>,
    /// When it was first seen to be deleted.
    deleted_at: Option<Instant>,
}

impl JobPods {
    /// `listed` is the watcher's own record of a list in progress. Returns the namespace and runner of a pod whose
    /// trouble has changed.
    pub fn apply(
        &self,
        scope: &WatchScope,
        event: &Event<WatchedPod>,
        listed: &mut BTreeSet<Key>,
    ) -> Option<(Arc<str>, Arc<str>)> {
        let mut pods = self.0.lock();
        let now = clock::now();
        let (pod, is_gone) = match event {
            Event::Apply(pod) | Event::InitApply(pod) => (pod, false),
            Event::Delete(pod) => (pod, true),
            Event::Init => {
                listed.clear();
                return None;
            }
            Event::InitDone => {
                let listed = std::mem::take(listed);
                pods.retain(|key, _| !scope.covers(&key.0) || listed.contains(key));
                return None;
            }
        };
        let runner = pod.labels().get(keys::RUNNER_POD).filter(|runner| names::may_be_a_pools(runner))?;
        let key: Key = (pod.namespace()?.into(), runner.as_str().into(), pod.name_any().into());
        let before = pods.remove(&key);
        let deleted_at = (is_gone || pod.metadata.deletion_timestamp.is_some()).then_some(now);
        let last_trouble = before.and_then(|before| before.trouble);
        // A pod's status says other things once it is being deleted.
        let trouble = if deleted_at.is_some() { last_trouble.clone() } else { JobPodTrouble::of(pod) };
        let changed =
            (trouble != last_trouble || (is_gone && trouble.is_some())).then(|| (key.0.clone(), key.1.clone()));
        if pods.len() < MAX_PODS && (deleted_at.is_none() || trouble.is_some()) {
            if matches!(event, Event::InitApply(_)) {
                listed.insert(key.clone());
            }
            pods.insert(key, JobPod { trouble, deleted_at });
        }
        changed
    }

    /// The namespace and runner of each pod that is not being deleted. It also forgets old troubles.
    pub fn runners(&self) -> BTreeSet<(Arc<str>, Arc<str>)> {
        let mut pods = self.0.lock();
        let now = clock::now();
        pods.retain(|_, pod| pod.deleted_at.is_none_or(|at| now < at + TROUBLE_MEMORY));
        pods.iter().filter(|(_, pod)| pod.deleted_at.is_none()).map(|(key, _)| (key.0.clone(), key.1.clone())).collect()
    }

    /// The first runner of the namespace that `is_wanted`, and whose job's pod has trouble now.
    pub fn first_trouble(
        &self,
        namespace: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Option<(Arc<str>, JobPodTrouble)> {
        let pods = self.0.lock();
        let of_namespace =
            pods.range((namespace.into(), "".into(), "".into())..).take_while(|(key, _)| &*key.0 == namespace);
        let mut live = of_namespace.filter(|(_, pod)| pod.deleted_at.is_none());
        live.find_map(|(key, pod)| Some((key.1.clone(), pod.trouble.clone().filter(|_| is_wanted(&key.1))?)))
    }

    /// For a job that has ended. A persistent runner's next job must not find it.
    pub fn take_trouble(&self, namespace: &str, runner: &str) -> Option<JobPodTrouble> {
        let mut pods = self.0.lock();
        let of_runner = pods.range_mut((namespace.into(), runner.into(), "".into())..);
        of_runner
            .take_while(|(key, _)| &*key.0 == namespace && &*key.1 == runner)
            .filter_map(|(_, pod)| pod.trouble.take())
            .last()
    }
}
