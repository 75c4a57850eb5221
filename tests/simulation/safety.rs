//! The promises that hold at every step, judged as each write lands.

use gar_operator::{
    github::{Api, Runner, RunnerScope, poller::Reading},
    pod::{ContainerState, Owner, PodFacts},
    reconcile::{Action, ActionKey, Outcome, RunnerAction, ScaleSetId, ScalingAction, TokenAction},
};

use crate::{
    api_server::StoredSpec,
    driver::Brief,
    github::Maker,
    invariants::{Check, Limit},
    kubelet::{Pod, Program},
    model::{MINUTE, Millis, Model, Name, SiteId},
    process::Reconcile,
    spec::{DRAIN_TIMEOUT, Spec},
};

const MAX_RECONCILES_A_MINUTE: u32 = 600;
const MAX_CALLS_A_MINUTE: u32 = 600;

/// How hard the operator works a site.
#[derive(Default)]
pub struct Pace {
    pub edits: u32,
    pub listings: u32,
    /// Except for attempts on a runner that GitHub will never delete.
    pub writes: u32,
    minute: Millis,
    reconciles_this_minute: u32,
    calls_this_minute: u32,
    /// Pods made since there was last a reason to think that one would work, and when that was.
    pub futile: (usize, Millis),
    /// When the pool was last at its target, or said why not.
    pub explained_at: Millis,
}

impl Model {
    pub fn meet(&mut self, limit: Limit) {
        self.note(format_args!("LIMIT {limit:?}"));
        *self.tally.limits.entry(limit).or_default() += 1;
    }

    pub fn share_namespace(&self, one: SiteId, other: SiteId) -> bool {
        self.sites[one].namespace_uid == self.sites[other].namespace_uid
    }

    fn told_spec(&self, site: SiteId) -> Spec {
        self.sites[site].reconcile.told.as_ref().unwrap().spec
    }

    /// A pod's runner in the last whole listing that the reconcile was given.
    fn as_listed(&self, pod: &Pod) -> Option<&Runner> {
        let scope = &self.runners.get(&pod.facts.name)?.scope;
        let reading = self.sites[pod.site].reconcile.readings.get(scope)?;
        reading.listing.as_ref()?.get(&pod.facts.name).map(|runner| &**runner)
    }

    pub fn record_answer(&mut self, site: SiteId, name: &Name, busy: bool) {
        self.sites[site].reconcile.answers.insert(name.clone(), (busy, self.now));
    }

    pub fn record_sightings(&mut self, site: SiteId) {
        let here = &mut self.sites[site];
        for pod in here.reconcile.pods.iter() {
            if let Some(runner) = self.runners.get_mut(&pod.name) {
                runner.witness = Some(here.process.id);
            }
            let mut listings = here.reconcile.readings.values().filter_map(|reading| reading.listing.as_ref());
            if pod.owner != Owner::Other && listings.any(|listing| listing.get(&pod.name).is_some()) {
                // Until it is seen to be adopted, a pod of garo's counts as made from the present template.
                let shape = match pod.stamp {
                    Some(_) => self.pods.get(&pod.name).map(|pod| pod.counts_as),
                    None => here.reconcile.told.as_ref().map(|told| told.spec.shape),
                };
                let process = &mut here.process;
                process.has_matched = true;
                process.matched_shapes.extend(shape.filter(|shape| !process.matched_shapes.contains(shape)));
            }
        }
    }

    fn judge_pod_ownership(&mut self, site: SiteId, name: &Name) {
        if self.pods.get(name).is_some_and(|pod| pod.site != site || pod.facts.owner == Owner::Other) {
            self.fail(Check::OnlyItsOwnIsTouched, format!("site {site} writes to pod {name}"));
        }
    }

    pub fn judge_ownership(&mut self, site: SiteId, name: &Name) {
        let runner = &self.runners[name];
        let takes_unclaimed = self.told_spec(site).prune_unclaimed;
        let is_namesake = self.sites[site].name == self.sites[0].name;
        let was_adopted = self.pods.get(name).is_some_and(|pod| pod.site == site) || runner.witness.is_some();
        let is_allowed = match runner.maker {
            Maker::Pool(maker) => self.share_namespace(maker, site),
            Maker::Garo => is_namesake && (was_adopted || takes_unclaimed || !runner.looks_online(self.now)),
            Maker::Lookalike => is_namesake && takes_unclaimed,
            Maker::Backup => site == 0 && !runner.looks_online(self.now),
            Maker::Stranger => false,
        };
        if !is_allowed {
            self.fail(
                Check::OnlyItsOwnIsTouched,
                format!("site {site} deregisters {name}, made by {:?}", runner.maker),
            );
        }
    }

    pub fn judge_deregistration(&mut self, site: SiteId, name: &Name) {
        let Some(pod) = self.pods.get(name) else { return };
        let is_guarded = pod.has_working_hook() && self.told_spec(site).guard;
        let is_listed_busy = self.as_listed(pod).is_some_and(|runner| runner.busy);
        let has_job = pod.job.is_some();
        let is_live = pod.is_live();
        if is_live {
            self.sites[site].reconcile.stripped.push(name.clone());
        }
        match (has_job, is_guarded) {
            (true, true) => self.fail(Check::GuardedJobSurvives, format!("{name} is deregistered in a job")),
            (true, false) if is_listed_busy => {
                self.fail(Check::BusyRunnerIsNotStopped, format!("{name} is deregistered though listed as busy"));
            }
            (true, false) => self.meet(Limit::LaggingFlagWithoutGuard),
            (false, _) => {}
        }
    }

    pub fn judge_deletion(&mut self, site: SiteId, name: &Name) {
        self.judge_pod_ownership(site, name);
        let pod = &self.pods[name];
        let reconcile = &self.sites[site].reconcile;
        let (Some(runner), Program::Listening) = (self.runners.get(name), pod.program) else { return };
        let answer = reconcile.answers.get(name);
        let is_forbidden = |reading: &Reading| reading.error.as_ref().is_some_and(|error| error.is_lasting());
        let has_left_scope = runner.scope != self.told_spec(site).shape.runner_scope()
            && reconcile.readings.get(&runner.scope).is_some_and(is_forbidden);
        // A new leader takes a pod that has lost its annotations to be in the scope that the spec then names.
        let is_presumed_there = pod.facts.stamp.as_ref().is_none_or(|stamp| stamp.scope != runner.scope)
            && reconcile.readings.values().any(is_forbidden);
        if has_left_scope || is_presumed_there {
            return self.meet(Limit::ScopeOutOfSight);
        }
        // A pod that may run what the pool refuses is left to its guard.
        let rules = self.told_rules(site);
        if pod.has_hook && rules.is_some() && pod.facts.allow_jobs.as_deref() != rules {
            return;
        }
        let was_cleared = |started_at| answer.map_or(started_at >= reconcile.began, |(busy, _)| !busy);
        if pod.job.is_some_and(|job| !was_cleared(job.started_at)) {
            self.fail(Check::BusyRunnerIsNotStopped, format!("{name} is deleted in a job; GitHub said {answer:?}"));
        } else if !pod.has_hook
            && !pod.facts.terminating
            && !pod.is_restored
            && runner.since < answer.map_or(reconcile.began, |(_, at)| *at)
        {
            self.fail(Check::UnguardedRunnerIsDeregisteredFirst, format!("{name} is deleted while it can take jobs"));
        } else if !pod.has_hook && pod.job.is_some() {
            self.meet(Limit::AcquisitionWindow);
        }
    }

    /// A deleted pod's container is about to be ended.
    pub fn judge_stop(&mut self, name: &Name) {
        let pod = &self.pods[name];
        if let Some(stop) = pod.stop.filter(|stop| stop.was_guarded && stop.grace < DRAIN_TIMEOUT && pod.job.is_some())
        {
            self.fail(Check::GuardedJobSurvives, format!("{name} is killed in a job after {} ms", stop.grace));
        }
    }

    pub fn judge_patch(&mut self, site: SiteId, name: &Name, busy: Option<bool>) {
        self.note(format_args!("pod {name} is patched, busy={busy:?}"));
        self.judge_pod_ownership(site, name);
        let Some(pod) = self.pods.get(name).filter(|pod| pod.facts.marks.busy && busy == Some(false)) else { return };
        let works = pod.job.is_some_and(|job| job.started_at < self.sites[site].reconcile.began);
        let shown_running =
            |seen: &std::sync::Arc<PodFacts>| seen.name == *name && seen.container == pod.facts.container;
        // Where there is no flag, nothing says that the job of an online runner has ended.
        let has_no_flag = self.runners.get(name).is_some_and(|runner| runner.scope.api == Api::ScaleSet);
        if works
            && self.as_listed(pod).is_some_and(|runner| runner.busy || (has_no_flag && runner.online))
            && self.sites[site].reconcile.pods.iter().any(shown_running)
        {
            if matches!(pod.facts.container, ContainerState::Restarting(_)) {
                return self.meet(Limit::RestartNotReported);
            }
            if self.is_misled_twice(site, name) {
                return self.meet(Limit::FalseCompletionUnchecked);
            }
            self.fail(Check::BusyPodKeepsItsMark, format!("{name} is marked idle, though not listed as idle"));
        }
    }

    /// `generation` is that of the spec that the pod was planned for. A request can land after that has changed.
    pub fn judge_creation(&mut self, site: SiteId, generation: i64) {
        let since = self.sites[site].versions.range(generation..).filter(|(_, version)| !version.spec.is_invalid);
        let max = since.map(|(_, version)| version.spec.max).max().unwrap();
        let is_in_sight = |pod: &Pod| self.sites[site].reconcile.pods.iter().any(|seen| seen.name == pod.facts.name);
        let is_shown_restarting = |pod: &Pod| {
            let mut seen = self.sites[site].reconcile.pods.iter();
            seen.any(|seen| seen.name == pod.facts.name && matches!(seen.container, ContainerState::Restarting(_)))
        };
        let is_known_to_work = |pod: &Pod| {
            pod.job.is_some()
                && is_in_sight(pod)
                && !is_shown_restarting(pod)
                && self.as_listed(pod).is_some_and(|runner| runner.online && runner.busy)
        };
        let size = self.pods_of(site).filter(|pod| pod.is_live() || is_known_to_work(pod)).count();
        if size > max {
            self.fail(Check::MaxRunnersHolds, format!("site {site} has {size} pods, and maxRunners is {max}"));
        }

        // A few whole batches, then single pods at doubling intervals, then one every five minutes.
        // Each placement has a back-off of its own, and in a rollout so has each of the two templates.
        let placements = 1 + usize::from(self.sites[site].versions.values().any(|it| it.spec.fallback_after.is_some()));
        let templates = 1 + usize::from(self.is_rolling_out(site));
        let (count, since) = &mut self.sites[site].pace.futile;
        *count += 1;
        let count = *count;
        let minutes = ((self.now - *since) / MINUTE) as usize;
        if count > templates * placements * (4 * max + 8 + minutes / 2) {
            self.fail(Check::FailedStartsBackOff, format!("{count} pods in {minutes} minutes, and none has worked"));
        }
    }

    pub fn forgive_failed_starts(&mut self, site: SiteId) {
        self.sites[site].pace.futile = (0, self.now);
    }

    pub fn count_call(&mut self, site: SiteId, is_write: bool) {
        let pace = &mut self.sites[site].pace;
        pace.writes += u32::from(is_write);
        pace.calls_this_minute += 1;
    }

    pub fn judge_plan(&mut self, site: SiteId, seen: &StoredSpec, was_unprompted: bool, actions: &[Action]) {
        if actions.iter().any(|action| matches!(action, Action::Scaling(ScalingAction::Create(_)))) {
            // A quota is the namespace's, so a neighbour's watch counts too.
            let sharing = (0..self.sites.len()).filter(|other| self.share_namespace(*other, site));
            let freed = sharing.map(|other| self.sites[other].hooks.watch.freed_unseen()).sum();
            self.sites[site].hooks.watch.was_freed_unseen = freed;
        }
        self.tally.reconciles += 1;
        let pace = &mut self.sites[site].pace;
        if std::mem::replace(&mut pace.minute, self.now / MINUTE) != pace.minute {
            pace.reconciles_this_minute = 0;
            pace.calls_this_minute = 0;
        }
        pace.reconciles_this_minute += 1;
        let reconciles = pace.reconciles_this_minute;
        let calls = pace.calls_this_minute;
        if reconciles > MAX_RECONCILES_A_MINUTE || calls > MAX_CALLS_A_MINUTE {
            self.fail(Check::NoHotLoop, format!("{reconciles} reconciles and {calls} calls in a minute"));
        }
        if was_unprompted && let Some(action) = actions.first() {
            self.fail(Check::NoMissedWakeUp, format!("no reconcile was due for {}", Brief(action)));
        }
        let process = &self.sites[site].process;
        let told = self.sites[site].reconcile.told.as_ref().unwrap();
        let is_served = |id: &ScaleSetId| *id.scope_url == *told.pool.runner_scope().scope_url;
        let has_session = process.listeners.iter().any(|(id, listener)| is_served(id) && listener.status.set.is_some());
        let may_register = !process.lacks_credential && (has_session || told.pool.scale_set().is_none());
        for action in actions {
            self.judge_exposure(site, action);
            if let Action::Runners(RunnerAction::Remove(removal)) = action {
                self.judge_removal(removal);
            }
            let changes_pods =
                matches!(action, Action::Scaling(ScalingAction::Create(_)) | Action::Runners(RunnerAction::Remove(_)));
            if seen.spec.is_invalid
                && changes_pods
                && !self.removes_exposing_pod(site, action)
                && !self.removes_pod_with_other_rules(site, action)
            {
                self.fail(Check::InvalidSpecChangesNoPod, Brief(action).to_string());
            }
            if !may_register
                && matches!(action, Action::Scaling(ScalingAction::Create(_)) | Action::Token(TokenAction::Renew))
            {
                self.fail(Check::RegistersOnlyWhenAllowed, Brief(action).to_string());
            }
        }
    }

    /// The operator can know of the pods that it has in sight, and of those that it registered.
    pub fn judge_set_deletion(&mut self, site: SiteId, scope: &RunnerScope) {
        if self.sites[site].scale_sets.get(&scope.scope_url).is_some_and(|set| set.is_taken) {
            return self.fail(Check::ScaleSetInUseIsKept, "another cluster has taken it".into());
        }
        let here = &self.sites[site];
        let is_in_set = |pod: &&Pod| {
            let runner = self.runners.get(&pod.facts.name).filter(|runner| runner.scope == *scope);
            runner.is_some_and(|runner| runner.holds_job || (pod.is_live() && runner.witness == Some(here.process.id)))
        };
        let in_set = self.pods_of(site).find(is_in_set).map(|pod| pod.facts.name.clone());
        if let Some(name) = in_set {
            self.fail(Check::ScaleSetInUseIsKept, format!("{name} is still in it"));
        }
    }

    pub fn judge_outcome(&mut self, reconcile: &Reconcile, outcome: &Outcome) {
        if let Some(name) = reconcile.stripped.iter().find(|name| outcome.key != ActionKey::Removal(Name::clone(name)))
        {
            self.fail(Check::LivePodKeepsItsRunner, format!("{name} has lost its runner"));
        }
    }
}
