//! What becomes of a pool's jobs: a record of each, the re-run of those that the cluster lost, and a warning before
//! GitHub stops giving any to its runners' version.
//!
//! It follows what the reconcile core has observed, and changes no plan. It does no I/O: it names the calls that it
//! wants, and is given their answers.

mod decision;
mod ending;
mod failures;
mod ledger;
mod record;
mod reruns;
mod setback;
#[cfg(test)]
mod tests;
mod version;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::record::JobRecord;
pub(crate) use self::{
    ending::may_have_lost_job,
    reruns::{may_rerun_for, run_of},
};
use self::{
    ledger::Ledger,
    reruns::{Books, Reruns},
    version::VersionWatch,
};
use crate::{
    crd::{FailedJob, JobCause, PoolStatus, RerunState},
    github::{
        Error, Listing, RunnerVersion,
        scale_set::{JobEvent, JobResult},
        workflows::{RerunAnswer, RerunOf, RunReading, RunRef},
    },
    observe::{Clock, Snapshot},
    pod::PodFacts,
    pool::Pool,
    problem::Problem,
    state::PoolEvent,
};

const MAX_FAILED_JOBS: usize = 20;
/// Of these, the status has room for so many.
const MAX_OWED_JOBS: usize = 300;

/// One reconcile's view.
pub struct Observation<'a> {
    pub pool: &'a Pool,
    pub snapshot: &'a Snapshot,
    pub events: &'a [PoolEvent],
    pub job_events: &'a [JobEvent],
    /// Of the pool's own scope.
    pub listing: Option<&'a Listing>,
    /// Pods as they last were, which the watch has shown to go since the last reconcile or before this leader's first.
    pub deleted_pods: &'a [Arc<PodFacts>],
    /// Whether the pool's credential may be used.
    pub may_call: bool,
    /// The runners of a run whose re-run other pools owe, and allow.
    pub lost_elsewhere: &'a dyn Fn(&RunRef) -> Vec<String>,
    /// What went wrong with the pod that the container hooks made for a runner's job. It is told once.
    pub take_job_pod_cause: &'a dyn Fn(&str) -> Option<JobCause>,
}

#[derive(Clone, Debug)]
pub enum Call {
    ReadRun { run: RunRef, etag: Option<String> },
    Rerun { run: RunRef, what: RerunOf },
    ReadVersionExpiry(RunnerVersion),
}

pub enum Answer {
    Run(RunRef, Result<RunReading, Error>),
    Rerun(RunRef, RerunOf, Result<RerunAnswer, Error>),
    VersionExpiry(RunnerVersion, Result<Option<Timestamp>, Error>),
}

#[derive(Default)]
pub struct News {
    pub ended: Vec<JobRecord>,
    pub failed: Vec<FailedJob>,
    /// Failed jobs whose re-run has been made or decided against.
    pub settled: Vec<FailedJob>,
    /// Each must be answered.
    pub calls: Vec<Call>,
    /// When time alone will bring more.
    pub wake_at: Option<Timestamp>,
}

/// For one pool, from the status that an earlier leader left on it.
pub struct Jobs {
    ledger: Ledger,
    /// Oldest first.
    failed: Vec<FailedJob>,
    reruns: Reruns,
    version: VersionWatch,
    problems: Vec<Problem>,
}

impl Jobs {
    pub fn new(status: &PoolStatus, wall_time: Timestamp) -> Self {
        let mut version = VersionWatch::default();
        version.status.clone_from(&status.runner_version);
        let (failed, problems) =
            (status.failed_jobs.clone().unwrap_or_default(), Vec::from_iter(version.problem(wall_time)));
        Self { ledger: Ledger::default(), failed, reruns: Reruns::default(), version, problems }
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    pub fn write_to(&self, status: &mut PoolStatus) {
        status.failed_jobs = (!self.failed.is_empty()).then(|| self.failed.clone());
        status.runner_version.clone_from(&self.version.status);
    }

    /// The watch has shown a pod to go with no harm to its job.
    pub fn follow_ordinary_deletion(&mut self, pod: &str, now: Timestamp) {
        self.ledger.follow_ordinary_deletion(pod, now);
    }

    /// Returns the jobs whose re-run was owed, for a pool that another of its name has replaced.
    pub fn abandon(mut self) -> Vec<FailedJob> {
        let mut news = News::default();
        for job in self.failed.iter_mut().filter(|job| job.is_owed()) {
            reruns::settle(job, RerunState::Skipped, reruns::POOL_DELETED, &mut news);
        }
        news.settled
    }

    pub fn follow(&mut self, seen: &Observation, answers: Vec<Answer>) -> News {
        let (clock, mut news) =
            (Clock::with_wall_time(seen.snapshot.taken_at, seen.snapshot.wall_time), News::default());
        let records = self.ledger.follow(seen, self.memory_begins(), &clock);
        for mut record in records.ended {
            let of_job_pod = (seen.take_job_pod_cause)(&record.pod).filter(|_| record.result != JobResult::Succeeded);
            record.cause = record.cause.or(of_job_pod);
            if self.add(seen.pool, &record, &mut news) {
                news.ended.push(record);
            }
        }
        records.corrected.iter().for_each(|record| _ = self.add(seen.pool, record, &mut news));
        let mut books = Books { seen, clock: &clock, ledger: &self.ledger, failed: &mut self.failed, news: &mut news };
        for answer in answers {
            match answer {
                Answer::Run(run, result) => self.reruns.take_reading(&run, result, &mut books),
                Answer::Rerun(run, what, result) => self.reruns.take_answer(&run, what, result, &mut books),
                Answer::VersionExpiry(version, result) => self.version.take_answer(version, result),
            }
        }
        self.reruns.plan(&mut books);
        self.forget_old(&mut news);
        news.calls.extend(self.version.follow(seen, &clock));

        let problems: Vec<_> = self.reruns.problem().into_iter().chain(self.version.problem(clock.wall_time)).collect();
        if problems != self.problems {
            // The conditions of this reconcile lack them.
            clock.wake_at(clock.now);
            self.problems = problems;
        }
        News { wake_at: Some(clock.next_deadline()).filter(|at| *at < Timestamp::MAX), ..news }
    }

    /// False if an earlier leader has recorded it.
    fn add(&mut self, pool: &Pool, record: &JobRecord, news: &mut News) -> bool {
        if self.failed.iter().any(|known| *known.pod == *record.pod) && pool.registration.is_ephemeral() {
            return false;
        }
        if let Some(mut job) = record.as_failed(pool) {
            job.rerun = reruns::owed_for(pool, &job);
            news.failed.push(job.clone());
            self.failed.push(job);
        }
        true
    }

    fn forget_old(&mut self, news: &mut News) {
        let owed = self.failed.iter().filter(|job| job.is_owed()).count();
        for job in self.failed.iter_mut().filter(|job| job.is_owed()).take(owed.saturating_sub(MAX_OWED_JOBS)) {
            reruns::settle(job, RerunState::Skipped, "Too many later re-runs are owed.", news);
        }
        let old = self.failed.len().saturating_sub(MAX_FAILED_JOBS);
        self.failed.extract_if(..old, |job| !job.is_owed()).for_each(drop);
    }

    /// Whether an earlier leader must have dealt with a pod that went at this time, and its entry has since been dropped.
    pub fn is_before_memory(&self, wall_time: Timestamp) -> bool {
        wall_time < self.memory_begins()
    }

    /// Every job that has been recorded as failed since this time still has its entry.
    fn memory_begins(&self) -> Timestamp {
        let first_of_last = self.failed.len().checked_sub(MAX_FAILED_JOBS).and_then(|index| self.failed.get(index));
        first_of_last.map_or(Timestamp::MIN, |job| {
            job.ended_at.saturating_add(jiff::SignedDuration::from_secs(1)).unwrap_or(job.ended_at)
        })
    }
}
