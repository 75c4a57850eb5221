//! The one way in which a subject affects scaling and the pool's conditions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::SignedDuration;

use super::{
    capacity::QuotaTurn,
    context::Context,
    runners::{Cause, Outdated, PodFailure, PodState, RunnerPod},
};
use crate::{
    clock::Instant,
    pool::{Bounds, PodTemplate, Pool},
    problem::Problem,
};

#[derive(Default)]
pub(crate) struct Advice {
    replacements: BTreeMap<Arc<str>, Replacement>,
    /// These pods are removed as soon as they have no job, without waiting for a replacement, even in a paused pool.
    pub unsafe_pods: BTreeSet<Arc<str>>,
    /// The pods that may be waiting for their cache volume, and so show no lack of nodes.
    pub awaits_volume: BTreeSet<Arc<str>>,
    /// Whether the last failed starts may be those of cache volumes, and not of the template or its nodes.
    pub doubts_failed_starts: bool,
    /// This pod goes if it has no job, since the quota has no room for its job's pod.
    pub crowding_pod: Option<Arc<str>>,
    /// The pods that try a template which new pods do not get.
    pub probes: BTreeSet<Arc<str>>,
    /// Whether finished pods are to stay for now.
    pub keep_finished_pods: bool,
    /// These pods have ended, and stay until the stored status says what ended their job. They hold no slot.
    pub held_pods: BTreeSet<Arc<str>>,
    /// The kept pod that is to go, because a quota has no room for a new one.
    pub gives_way: Option<Arc<str>>,
    /// Whether an idle runner is to be looked up before its removal, so that it is known to have had no job.
    pub confirm_idle: bool,
    /// A surplus pod that has no node stays until it is this old.
    pub min_age_unplaced: Option<SignedDuration>,

    /// What new pods are made from, if not the primary template.
    pub template: Option<Arc<PodTemplate>>,
    pub probe: Option<Probe>,
    /// Set while a canary is to try the spec's template.
    pub canary: Option<Canary>,
    /// Whether the spec's template has yet to show that it works.
    pub is_rolling_out: bool,
    /// Whether the next canary waits for a listing to show a runner that stays idle.
    pub awaits_listing: bool,
    pub forbid_creation: bool,
    /// When pods may be created while a quota is full.
    pub turn: Option<QuotaTurn>,
    /// How many pods may be created, where a quota must keep room for the pods of container jobs.
    pub room: Option<usize>,
    /// Since when the cluster has had no capacity for the pods that the pool wants.
    pub held_since: Option<Instant>,
    /// Given how many pods are wanted, it says how many to create now.
    pub creation_limit: Option<Box<dyn Fn(usize) -> usize>>,

    /// The most pods that the pool may have, if that is less than its spec says.
    pub max_runners: Option<usize>,
    /// The most jobs that GitHub may assign to the pool's scale set, if that is less than its spec says.
    max_jobs: Option<usize>,

    pub problems: Vec<Problem>,
    /// These problems are mended too soon for anyone to see them, so they are shown for a while afterwards.
    pub passing_problems: Vec<Problem>,
}

pub(crate) enum Replacement {
    /// The pod has failed, and goes at once.
    Now(PodFailure),
    /// The pod works, and goes when it is idle and the pool can spare it.
    WhenIdle(Cause),
    /// The pod is outdated, and counts as current for now.
    NotYet,
}

/// A canary is a pod on top of the target, and no job counts on it.
pub(crate) struct Canary {
    /// Set if one is to be created.
    pub template: Option<Arc<PodTemplate>>,
    /// Whether the pool's other pods come first at a full quota. It may be larger than the room that they need.
    pub has_had_turn: bool,
    /// After a failure it gets no cache volume, so that a bad one cannot halt a good template.
    pub takes_volume: bool,
    /// Since when a quota or a gate has held it back.
    pub held_since: Option<Instant>,
}

/// One new pod is to try another template than the rest.
pub(crate) struct Probe {
    pub template: Arc<PodTemplate>,
    /// The starting pods that may make way for it in a full pool, and from when.
    pub may_replace: BTreeMap<Arc<str>, Instant>,
}

impl Advice {
    pub fn replace(&mut self, runner: &RunnerPod, replacement: Replacement) {
        self.replacements.insert(runner.pod.name.clone(), replacement);
    }

    /// Gives up on a pod that has trouble starting.
    pub fn give_up_on(&mut self, runner: &RunnerPod) {
        if let PodState::Starting { trouble: Some(trouble), .. } = &runner.state {
            self.replace(runner, Replacement::Now(trouble.clone()));
        }
    }

    /// Whether an earlier subject has found the pod to have failed.
    pub fn has_failed(&self, runner: &RunnerPod) -> bool {
        self.failure_of(runner).is_some()
    }

    pub fn failure_of(&self, runner: &RunnerPod) -> Option<&PodFailure> {
        if let Replacement::Now(failure) = self.replacements.get(&runner.pod.name)? { Some(failure) } else { None }
    }

    /// What a canary is to be made from now, if one is.
    pub fn new_canary(&self) -> Option<&Arc<PodTemplate>> {
        self.canary.as_ref()?.template.as_ref()
    }

    /// Whether the pod's wait is another subject's to deal with.
    pub fn has_explained(&self, runner: &RunnerPod) -> bool {
        runner.is_canary || self.has_failed(runner) || self.awaits_volume.contains(&runner.pod.name)
    }

    pub fn limit_jobs(&mut self, max: usize) {
        self.max_jobs = Some(self.max_jobs.map_or(max, |earlier| earlier.min(max)));
    }

    pub fn max_jobs(&self) -> usize {
        self.max_jobs.unwrap_or(usize::MAX)
    }

    pub fn show(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.problems.extend(problems);
    }

    pub fn bounds(&self, Context { pool, clock, .. }: Context) -> Bounds {
        let bounds = pool.size.at(clock.wall_time);
        let max = self.max_runners.map_or(bounds.max, |max| max.min(bounds.max));
        Bounds { min: bounds.min.min(max), max, ..bounds }
    }

    pub fn template(&self, pool: &Pool) -> Arc<PodTemplate> {
        self.template.as_ref().unwrap_or(pool.primary_template()).clone()
    }

    /// The runners as scaling and the status see them.
    pub fn applied_to(&mut self, runners: Vec<RunnerPod>) -> Vec<RunnerPod> {
        let apply = |runner: RunnerPod| {
            let runner = RunnerPod { is_probe: self.probes.contains(&runner.pod.name), ..runner };
            match self.replacements.remove(&runner.pod.name) {
                None => runner,
                Some(Replacement::Now(failure)) => RunnerPod { state: PodState::Failed(failure), ..runner },
                Some(Replacement::WhenIdle(cause)) => RunnerPod { outdated: Some(Outdated::Advised(cause)), ..runner },
                Some(Replacement::NotYet) => RunnerPod { outdated: None, ..runner },
            }
        };
        runners.into_iter().map(apply).collect()
    }
}
