//! Workflow runs of one job each, and what the operator may do about those that the cluster lost.

use std::collections::BTreeSet;

use gar_operator::{
    crd::Registration,
    github::{
        Failure,
        scale_set::{self, JobResult},
        workflows::{CheckRun, Conclusion, EndedRun, JobId, NewerRun, RerunAnswer, RunJob, RunReading},
    },
    reconcile::JobReport,
};

use crate::{
    faults::Fault,
    github::Job,
    invariants::{Breach, Check, Limit},
    model::{MINUTE, Model, Name, SECOND, SiteId},
    spec::{Kind, Reruns},
};

/// The manual's default for `rerunLostJobs.maxReruns`.
const MAX_RERUNS: usize = 2;
/// With any of these, a loss can happen where no operator sees it or knows the pod to have a job.
const BLINDING: [Fault; 16] = [
    Fault::Crash,
    Fault::CrashAfterWrite,
    Fault::PoolDeleted,
    Fault::PoolRecreated,
    Fault::OversizedSpec,
    Fault::SpecEdit,
    Fault::MisspeltScope,
    Fault::MissedEvents,
    Fault::ApiServerOutage,
    Fault::LabelStripped,
    Fault::WebhookReplacesLabels,
    Fault::FalseCompletion,
    Fault::LostJobMessages,
    Fault::GitHubOutage,
    Fault::RateLimit,
    Fault::FirstScopeForbidden,
];

/// Its place in [`Runs::all`], plus one.
pub type RunId = i64;

#[derive(Default)]
pub struct Runs {
    pub all: Vec<Run>,
    pub check_runs: Vec<(RunId, CheckRun)>,
    /// The pods whose loss the operator has recorded, each with the process that did and the UID of the pool.
    pub recorded: BTreeSet<(Name, u64, String)>,
}

pub struct Run {
    pub site: SiteId,
    pub repository: String,
    pub event: &'static str,
    pub is_superseded: bool,
    /// An attempt that no runner has taken yet is not among them.
    pub attempts: Vec<Attempt>,
    pub is_open: bool,
}

pub struct Attempt {
    pub runner: Name,
    /// `None` while its job runs.
    pub fate: Option<Fate>,
    /// Whether the cluster has taken its pod away, in the job or after it.
    pub is_pod_lost: bool,
    /// Whether its pod was deleted, and the operator's wall clock was far enough ahead to shorten the grace period.
    pub seemed_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Passed,
    Failed,
    Killed,
}

impl Runs {
    pub fn get(&mut self, id: RunId) -> &mut Run {
        &mut self.all[id as usize - 1]
    }

    fn last_attempt_on(&mut self, runner: &Name) -> Option<&mut Attempt> {
        self.all.iter_mut().filter_map(|run| run.attempts.last_mut()).rfind(|attempt| attempt.runner == *runner)
    }
}

impl Model {
    /// Only a scale set says which run a job is of, so other runners' jobs have none.
    pub fn begin_attempt(&mut self, name: &Name, rerun_of: Option<RunId>) -> Option<RunId> {
        let pod = &self.pods[name];
        if pod.shape.kind != Kind::ScaleSet && rerun_of.is_none() {
            return None;
        }
        let id = rerun_of.unwrap_or(self.runs.all.len() as RunId + 1);
        if rerun_of.is_none() {
            let repository = format!("{}/app", pod.shape.organization);
            let is_superseded = self.random.u32(..5) == 0;
            let attempts = Vec::new();
            self.runs.all.push(Run {
                site: pod.site,
                repository,
                event: pod.event,
                is_superseded,
                attempts,
                is_open: true,
            });
        }
        let run = self.runs.get(id);
        run.attempts.push(Attempt { runner: name.clone(), fate: None, is_pod_lost: false, seemed_overdue: false });
        Some(id)
    }

    /// As a scale set's message names it.
    pub fn describe_job(&mut self, name: &Name) -> scale_set::Job {
        let pod = &self.pods[name];
        let event = pod.event.into();
        let Some(id) = pod.job.and_then(|job| job.run) else { return scale_set::Job { event, ..Default::default() } };
        let repository = self.runs.get(id).repository.clone();
        scale_set::Job { repository, workflow: "ci.yaml".into(), name: "test".into(), run: id.to_string(), event }
    }

    /// GitHub ends the run a while later, and much later if the runner has gone without a word.
    pub fn end_attempt(&mut self, job: Job, fate: Fate) -> JobResult {
        if let Some(id) = job.run {
            self.runs.get(id).attempts.last_mut().unwrap().fate = Some(fate);
            let longest = if fate == Fate::Killed { 8 * MINUTE } else { 5 * SECOND };
            self.after(SECOND..=longest, move |model| model.runs.get(id).is_open = false);
        }
        if fate == Fate::Passed { JobResult::Succeeded } else { JobResult::Failed }
    }

    pub fn note_lost_pod(&mut self, name: &Name) {
        if let Some(attempt) = self.runs.last_attempt_on(name) {
            attempt.is_pod_lost = true;
        }
    }

    /// The grace period has run out, or the pod has no guard to use it.
    pub fn note_kill(&mut self, name: &Name) {
        if let Some(attempt) = self.runs.last_attempt_on(name).filter(|attempt| attempt.fate == Some(Fate::Failed)) {
            attempt.is_pod_lost = true;
        }
    }

    pub fn note_drain(&mut self, name: &Name) {
        let lead = self.sites[self.pods[name].site].wall_clock_skew - self.weather.api_server_skew;
        let is_skewed = lead > 0 || self.weather.has_seen(Fault::ClockStep);
        let is_draining = self.pods[name].facts.terminating;
        if let Some(attempt) = self.runs.last_attempt_on(name) {
            attempt.seemed_overdue |= is_skewed && is_draining;
        }
    }

    pub fn read_run(&mut self, id: RunId) -> Result<RunReading, Failure> {
        let run = self.runs.get(id);
        if run.is_open {
            return Ok(RunReading::Open { etag: None });
        }
        let job = |(attempt, run_attempt): (&Attempt, usize)| RunJob {
            id: JobId(run_attempt as u64),
            run_attempt,
            name: "test".into(),
            conclusion: Some(if attempt.fate == Some(Fate::Passed) {
                Conclusion::Success
            } else {
                Conclusion::Failure
            }),
            runner_name: Some(attempt.runner.to_string()),
            created_at: None,
            started_at: None,
            completed_at: None,
            has_steps: true,
            labels: Vec::new(),
        };
        let jobs: Vec<_> = run.attempts.iter().zip(1..).map(job).collect();
        Ok(RunReading::Ended(EndedRun {
            attempt: jobs.len(),
            conclusion: jobs.last().unwrap().conclusion,
            event: run.event.into(),
            workflow_file: "ci.yaml".into(),
            newer_run: if run.is_superseded { NewerRun::Found(2) } else { NewerRun::None },
            jobs,
        }))
    }

    /// GitHub runs again whatever it is asked to, so every check is the operator's.
    pub fn rerun(&mut self, site: SiteId, id: RunId) -> RerunAnswer {
        if self.runs.get(id).is_open {
            return RerunAnswer::AlreadyRunning;
        }
        self.note(format_args!("site {site} runs run {id} again"));
        self.judge_rerun(site, id);
        self.tally.reruns += 1;
        let run = self.runs.get(id);
        run.is_open = true;
        let site = run.site;
        self.sites[site].queue.push(Job { length: Some(20 * SECOND), started_at: 0, run: Some(id) });
        self.poll_soon(site);
        self.dispatch_soon(site);
        RerunAnswer::Begun
    }

    pub fn was_blind(&self) -> bool {
        BLINDING.iter().any(|fault| self.weather.has_seen(*fault))
    }

    fn judge_rerun(&mut self, site: SiteId, id: RunId) {
        let policy = self.sites[site].reconcile.told.as_ref().unwrap().spec.reruns;
        let was_blind =
            self.was_blind() || [Fault::StaleWatch, Fault::JobQueueOutage].iter().any(|it| self.weather.has_seen(*it));
        let run = self.runs.get(id);
        let last = run.attempts.last().unwrap();
        let is_allowed = match policy {
            Reruns::Off => false,
            Reruns::Default => run.event == "pull_request",
            Reruns::AllWorkflows => true,
        };
        let detail = format!("run {id} of {}, whose attempt {} has {:?}", run.event, run.attempts.len(), last.fate);
        if !is_allowed || run.is_superseded || run.attempts.len() > MAX_RERUNS || run.site != site {
            self.fail(Check::NothingUnsafeIsRerun, detail);
        } else if last.fate == Some(Fate::Failed) && last.is_pod_lost {
            self.meet(Limit::PodLostAfterFailure);
        } else if last.fate == Some(Fate::Failed) && last.seemed_overdue {
            self.meet(Limit::SkewedDrainDeadline);
        } else if last.fate == Some(Fate::Failed) && was_blind {
            self.meet(Limit::FailureUnseen);
        } else if last.fate != Some(Fate::Killed) {
            let check = if run.attempts.len() > 1 { Check::LossIsRerunOnce } else { Check::NothingUnsafeIsRerun };
            self.fail(check, detail);
        }
    }

    pub fn judge_records(&mut self, site: SiteId, report: &JobReport) {
        let here = &self.sites[site];
        let process = here.process.id;
        let pool = here.reconcile.told.as_ref().unwrap().pool.uid.clone();
        // A persistent runner can lose one job after another.
        if here.versions.values().any(|version| version.pool.registration == Registration::Token) {
            self.runs.recorded.extend(report.failed.iter().map(|job| (job.pod.as_str().into(), process, pool.clone())));
            return;
        }
        let in_status: Vec<_> = here.status.failed_jobs.iter().flatten().map(|job| job.pod.clone()).collect();
        for job in &report.failed {
            if !self.runs.recorded.insert((job.pod.as_str().into(), process, pool.clone()))
                || in_status.contains(&job.pod)
            {
                self.fail(Check::LossIsRecordedOnce, format!("{} is recorded again", job.pod));
            }
        }
    }

    pub fn has_dealt_with_losses(&self, site: SiteId) -> Result<(), Breach> {
        let here = &self.sites[site];
        let has_ended = |id: RunId| !self.runs.all[id as usize - 1].is_open;
        let mut owed = here.status.failed_jobs.iter().flatten().filter(|job| job.is_owed());
        if let Some(job) = owed.find(|job| !here.stored.is_deleted() && job.run.is_none_or(has_ended)) {
            return Err(Breach {
                check: Check::LossIsRerunOnce,
                detail: format!("{}'s re-run is still owed", job.pod),
            });
        }
        if self.was_blind() {
            return Ok(());
        }
        let attempts = self.runs.all.iter().filter(|run| run.site == site).flat_map(|run| &run.attempts);
        for attempt in attempts.filter(|attempt| attempt.fate == Some(Fate::Killed) && attempt.is_pod_lost) {
            if !self.runs.recorded.iter().any(|(pod, ..)| *pod == attempt.runner) {
                let detail = format!("{} has no record", attempt.runner);
                return Err(Breach { check: Check::LossIsRecordedOnce, detail });
            }
            if here.status.failed_jobs.iter().flatten().any(|job| job.pod == *attempt.runner && job.run.is_none()) {
                let detail = format!("{}'s entry names no run", attempt.runner);
                return Err(Breach { check: Check::LossIsRecordedOnce, detail });
            }
        }
        Ok(())
    }
}
