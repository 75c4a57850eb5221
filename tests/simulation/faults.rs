//! Everything that goes wrong, and everything that people do to a pool.

use gar_operator::{
    github::{Api, RunnerScope, scale_set::JobResult},
    reconcile::{Action, RunnerAction},
};
use strum::EnumCount;

use crate::{
    admission::replace_labels,
    github::Job,
    kubelet::Program,
    listener::Miscount,
    model::{MINUTE, Millis, Model, Name, SECOND, SiteId},
    spec::{MISSPELT, ORGANIZATIONS, Shape, Spec},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, strum::EnumCount)]
pub enum Fault {
    // These happen at one moment.
    SpecEdit,
    /// Of the image alone, with jobs to follow.
    TemplateEdit,
    /// Of `allowJobs`, or of `cache.branches`.
    RulesEdit,
    OversizedSpec,
    /// With a period of a second.
    MisspeltScope,
    PoolDeleted,
    PoolRecreated,
    Crash,
    ClockStep,
    StaleWatch,
    MissedEvents,
    TokenSecretDeleted,
    ClaimDeleted,
    /// Most of those that exist get a defect.
    BadVolumes,
    BudgetDeleted,
    PodDeleted,
    PodForceDeleted,
    PodEvicted,
    ContainerKilled,
    /// The listener or the worker, and not the wrapper of the job hooks.
    RunnerProgramKilled,
    /// One of a job's processes, for memory. The job may pass all the same.
    ChildKilled,
    DaemonKilled,
    NodeLost,
    RegistrationDropped,
    LooksOffline,
    LooksIdle,
    LabelStripped,
    /// These are there from the start.
    RestoredPods,
    /// Nothing deletes the pod, and its runner's busy flag never clears.
    NodeLostForGood,
    /// The runner is online, and takes no job.
    DeafRunner,
    /// A message says that a job is complete while it runs.
    FalseCompletion,
    /// Until the next session.
    WrongStatistics,
    // These last for a while, and are asked about where they bite.
    CrashAfterWrite,
    LostReplies,
    LateCreations,
    SlowCalls,
    ApiServerOutage,
    RefusedPods,
    RefusedSecrets,
    CredentialRemoved,
    NoNodes,
    HangingStarts,
    /// The runner works while its pod still says that it does not, as when a sidecar's image is being pulled.
    LaggingPodStatus,
    GitHubOutage,
    RateLimit,
    FirstScopeForbidden,
    FailingListings,
    FailingDeletes,
    ShiftingPages,
    LaggingBusyFlag,
    JobQueueOutage,
    LostJobMessages,
    /// A job reaches a runner just as the operator decides to remove it.
    JobsAtTheWorstMoment,
    WebhookReplacesLabels,
    WebhookReplacesAnnotations,
    WebhookDropsOwner,
    /// GitHub completes the job and drops the runner, and the container does not end.
    HangingWorkers,
    /// A scale set's job completes, and its runner stays busy.
    StickyBusyFlag,
    EarlyEvictions,
    HangingDeletes,
    SlowAdmission,
    SlowListings,
    /// Other pools' actions hold the permits, so that this pool's can become overdue.
    SlowPermits,
    FullQuota,
    SchedulingGates,
    /// These spare the fallback's pods.
    NoSpotNodes,
    BrokenSpotNodes,
    SpotReclaims,
    RefusedClaims,
    UnreachableVolumes,
    /// In half of the histories this one outlasts the storm.
    BadNewVolumes,
    /// Their admission takes longer than the operator waits, and the write may still land.
    HangingClaims,
    /// It takes the session of a deleted pool as soon as that is free.
    StandbyCluster,
    CredentialInNamespace,
    /// The cluster takes pods away in the middle of their jobs.
    LostJobs,
    /// It does so to the pods that the container hooks have made for them.
    LostJobPods,
    /// A job says that it is of another run, and has passed.
    ForgedReports,
}

impl Fault {
    fn lasts(self) -> bool {
        self >= Self::CrashAfterWrite
    }
}

pub struct Weather {
    ends: [Millis; Fault::COUNT],
    pub api_server_skew: Millis,
    pub webhook_sees_patches: bool,
    /// The pods that a namespace may have while its quota is in force.
    pub quota: usize,
    pub quota_since: Millis,
    pub freed_at: Millis,
    /// Whether the faults have stopped for good.
    pub is_calm: bool,
}

impl Default for Weather {
    fn default() -> Self {
        Self {
            ends: [Millis::MIN; Fault::COUNT],
            api_server_skew: 0,
            webhook_sees_patches: false,
            quota: 0,
            quota_since: Millis::MIN,
            freed_at: Millis::MIN,
            is_calm: false,
        }
    }
}

impl Weather {
    pub fn end_of(&self, fault: Fault) -> Millis {
        self.ends[fault as usize]
    }

    pub fn extend(&mut self, fault: Fault, until: Millis) {
        self.ends[fault as usize] = self.end_of(fault).max(until);
    }

    pub fn end(&mut self, fault: Fault) {
        self.ends[fault as usize] = 0;
    }

    pub fn has_seen(&self, fault: Fault) -> bool {
        self.end_of(fault) >= 0
    }
}

impl Model {
    pub fn lasts(&self, fault: Fault) -> bool {
        self.now < self.weather.end_of(fault)
    }

    pub fn is_forbidden(&self, scope: &RunnerScope) -> bool {
        self.lasts(Fault::FirstScopeForbidden) && scope.scope_url.ends_with(ORGANIZATIONS[0])
    }

    /// Nothing that it begins lasts beyond `calm_at`.
    pub fn inject(&mut self, fault: Fault, calm_at: Millis) {
        let site = self.random.usize(..self.sites.len());
        let longest = self.pick(&[20 * SECOND, 2 * MINUTE, 12 * MINUTE]);
        let until = calm_at.min(self.now + self.random.i64(longest / 4..=longest));
        self.note(format_args!("FAULT {fault:?} at site {site}, for {} s if it lasts", (until - self.now) / SECOND));
        if fault == Fault::FullQuota && !self.lasts(fault) {
            self.weather.quota_since = self.now;
        }
        self.weather.extend(fault, until);
        match fault {
            Fault::SpecEdit => {
                let spec = self.any_edit(self.sites[site].stored.spec);
                self.store_spec(site, spec);
            }
            Fault::TemplateEdit => self.edit_template(site),
            Fault::RulesEdit => {
                let mut spec = self.sites[site].stored.spec;
                if spec.shape.kind.uses_token() || self.sites[site].stored.is_deleted() {
                    return;
                }
                if spec.shape.has_cache && self.random.bool() {
                    spec.shape.trusts_only_main = !spec.shape.trusts_only_main;
                } else {
                    spec.shape.allowed_event = self.pick(&[None, Some("push"), Some("pull_request")]);
                }
                self.store_spec(site, spec);
            }
            Fault::OversizedSpec => {
                self.store_spec(site, Spec { is_invalid: true, is_oversized: true, ..self.sites[site].stored.spec });
            }
            Fault::MisspeltScope if self.has_unstamped_pods() => return,
            Fault::MisspeltScope => {
                let spec = self.sites[site].stored.spec;
                self.store_spec(
                    site,
                    Spec { shape: Shape { organization: MISSPELT, ..spec.shape }, period: SECOND, ..spec },
                );
            }
            Fault::PoolDeleted => self.delete_pool(site),
            Fault::PoolRecreated => self.recreate_pool(site, until),
            Fault::Crash => self.crash(site),
            Fault::ClockStep => self.sites[site].wall_clock_skew = self.random.i64(-70 * MINUTE..=70 * MINUTE),
            Fault::RestoredPods => return,
            // The pool that brings the credential, and later takes it away, wakes its neighbours.
            Fault::CredentialInNamespace => {
                let wake_all = |model: &mut Self| (0..model.sites.len()).for_each(|site| model.wake(site));
                wake_all(self);
                self.at(until, wake_all);
            }
            Fault::LostJobs | Fault::LostJobPods | Fault::ForgedReports => self.queue_jobs(site, 2, false),
            Fault::WrongStatistics => {
                let error = self.pick(&[Miscount::OneMoreWaiting, Miscount::OneMoreRunning, Miscount::NoneWaiting]);
                self.sites[site].process.listeners.values_mut().for_each(|listener| listener.miscount = Some(error));
                self.poll_soon(site);
            }
            Fault::StaleWatch | Fault::MissedEvents => self.stall_watch(site, until, fault == Fault::MissedEvents),
            Fault::ApiServerOutage => (0..self.sites.len()).for_each(|site| self.stall_watch(site, until, true)),
            Fault::ClaimDeleted => {
                let Some(name) = self.random.choice(self.claims.keys()).cloned() else { return };
                self.delete_claim(&name);
            }
            Fault::BadVolumes => {
                let defect = self.any_defect();
                let struck = self.claims.values_mut().filter(|_| self.random.u8(..4) > 0);
                struck.for_each(|stored| stored.defect = Some(defect));
                // A long queue would outlast the history, in a pool whose pods restart after each job.
                self.queue_jobs(site, 3_usize.saturating_sub(self.sites[site].queue.len()), false);
            }
            Fault::BadNewVolumes => {
                self.defects.of_new_volumes = Some(self.any_defect());
                if self.random.bool() {
                    self.weather.extend(fault, Millis::MAX);
                }
                self.queue_jobs(site, 3_usize.saturating_sub(self.sites[site].queue.len()), false);
            }
            Fault::BudgetDeleted => {
                let Some(_) = self.sites[site].disruption_budget.take() else { return };
            }
            Fault::TokenSecretDeleted => {
                let here = &mut self.sites[site];
                here.secrets.remove(&here.names.token_secret);
            }
            // Few pods are open to these at any one moment, so they wait for one.
            Fault::RunnerProgramKilled | Fault::ChildKilled => {
                self.queue_jobs(site, 2, false);
                return self.after(0..=until - self.now, move |model| {
                    let in_job = model.pods_of(site).find(|pod| pod.job.is_some()).map(|pod| pod.facts.name.clone());
                    if in_job.is_some_and(|name| model.strike(fault, &name, until)) {
                        *model.tally.faults.entry(fault).or_default() += 1;
                    }
                });
            }
            _ => {
                let running = self.pods_of(site).filter(|pod| pod.is_running()).map(|pod| pod.facts.name.clone());
                let victim = self.random.choice(running.collect::<Vec<_>>());
                if !victim.is_some_and(|name| self.strike(fault, &name, until)) && !fault.lasts() {
                    return;
                }
            }
        }
        *self.tally.faults.entry(fault).or_default() += 1;
    }

    fn recreate_pool(&mut self, site: SiteId, at_the_latest: Millis) {
        if self.one_in(3) {
            self.disown_pods(site);
        }
        self.delete_pool(site);
        let spec =
            if self.one_in(3) { self.any_edit(self.sites[site].stored.spec) } else { self.sites[site].stored.spec };
        self.after(0..=at_the_latest - self.now, move |model| model.store_spec(site, spec));
    }

    /// A pod has begun to listen for jobs.
    pub fn reclaim_soon(&mut self, name: &Name) {
        self.in_pod(name, 35 * SECOND..=MINUTE, |model, name| {
            if model.lasts(Fault::SpotReclaims) && model.is_on_spot(name) {
                model.strike(Fault::PodForceDeleted, name, model.now);
            }
        });
    }

    /// A pod has taken a job.
    pub fn lose_job_soon(&mut self, name: &Name) {
        if self.lasts(Fault::ForgedReports) && self.one_in(3) {
            self.in_pod(name, 100..=20 * SECOND, |model, name| {
                let fault = model.pick(&[Fault::PodDeleted, Fault::ContainerKilled]);
                if model.lasts(Fault::ForgedReports) {
                    model.strike(fault, name, model.now);
                }
            });
        }
        if self.lasts(Fault::LostJobs) {
            self.in_pod(name, 100..=20 * SECOND, |model, name| {
                let fault = model.pick(&[Fault::PodForceDeleted, Fault::PodEvicted, Fault::NodeLost]);
                if model.lasts(Fault::LostJobs) {
                    model.strike(fault, name, model.now);
                }
            });
        }
    }

    /// Returns whether it did anything to the pod or its runner.
    fn strike(&mut self, fault: Fault, name: &Name, until: Millis) -> bool {
        let is_own = self.is_made_by_its_pool(name);
        let is_listening = self.pods[name].program == Program::Listening;
        let is_in_hooked_job = self.pods[name].facts.has_job_hooks && self.pods[name].job.is_some();
        let has_daemon = self.pods[name].shape.has_docker;
        if matches!(fault, Fault::PodForceDeleted | Fault::NodeLost) {
            self.note_lost_pod(name);
        } else if fault == Fault::PodDeleted && !self.pods[name].facts.has_guard_hook {
            self.note_kill(name);
        }
        match (fault, self.runners.get_mut(name)) {
            (Fault::PodDeleted, _) => self.terminate(name, None),
            (Fault::PodForceDeleted, _) => self.vanish(name),
            (Fault::PodEvicted, _) => self.evict(name),
            (Fault::ContainerKilled, _) => self.exit(name, 137),
            (Fault::RunnerProgramKilled, _) if is_in_hooked_job => self.exit(name, 1),
            (Fault::ChildKilled, _) if is_in_hooked_job => self.pod(name).inside.had_oom_kill = true,
            (Fault::DaemonKilled, _) if has_daemon => self.kill_daemon(name),
            (Fault::NodeLost, _) => self.lose_node(name),
            (Fault::NodeLostForGood, Some(runner)) if is_listening => {
                runner.sticks_busy = runner.holds_job;
                self.silence_node(name);
            }
            (Fault::LabelStripped, _) if is_own => self.edit_pod(name, replace_labels),
            (Fault::DeafRunner, Some(runner)) if runner.scope.api == Api::ScaleSet => self.pod(name).is_deaf = true,
            (Fault::FalseCompletion, Some(runner)) if runner.holds_job => {
                self.post_job_end(self.pods[name].site, name, JobResult::Succeeded);
            }
            (Fault::RegistrationDropped, Some(runner)) if !runner.holds_job => self.drop_registration(name),
            (Fault::LooksOffline, Some(runner)) => runner.looks_offline_until = until,
            (Fault::LooksIdle, Some(runner)) => runner.looks_idle_until = until.min(self.now + 90 * SECOND),
            _ => return false,
        }
        self.note(format_args!("it strikes {name}"));
        self.forgive_failed_starts(self.sites.len() - 1);
        self.forgive_failed_starts(0);
        true
    }

    pub fn race_removals(&mut self, actions: &[Action]) {
        for action in actions {
            if let Action::Runners(RunnerAction::Remove(removal)) = action
                && self.lasts(Fault::JobsAtTheWorstMoment)
            {
                self.offer_job_soon(&removal.pod.name);
            }
        }
    }

    /// Races the operator's calls about a pod.
    fn offer_job_soon(&mut self, name: &Name) {
        if self.pods.get(name).is_some_and(|pod| pod.program == Program::Listening) && self.random.bool() {
            self.in_pod(name, 0..=4 * self.latency().end(), |model, name| {
                if model.can_take_job(name) {
                    model.start_job(name, Job { length: Some(MINUTE), started_at: 0, run: None });
                }
            });
        }
    }
}
