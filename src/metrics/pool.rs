//! What is counted and measured of one pool.

use std::{collections::BTreeMap, time::Duration};

use super::chargeback::Chargeback;
use crate::{
    clock::Instant,
    crd::{JobCause, PoolStatus, READY, RerunState},
    fault::FaultKind,
    github::{Quota, scale_set::JobResult},
    problem::Reason,
    reconcile::{CacheEffect, Cause, Effect, JobReport, Outcome, RunnerEffect, RunnerEvent, Snapshot},
};

const WAIT_BUCKETS: &[f64] = &[1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0];
const JOB_BUCKETS: &[f64] = &[10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 21600.0];
const RECONCILE_BUCKETS: &[f64] = &[0.001, 0.01, 0.1, 1.0, 10.0];

#[derive(Default)]
pub(super) struct PoolMetrics {
    /// The status without its failed jobs, and without its conditions, which `ready` and `problems` stand for.
    pub status: PoolStatus,
    pub ready: Option<bool>,
    pub problems: Vec<Reason>,
    pub quota: Option<Quota>,
    pub listed_at: Option<Instant>,
    pub polled_at: Option<Instant>,
    pub queue_wait: Histogram,
    pub startup: Histogram,
    pub job_duration: Histogram,
    pub reconcile_duration: Histogram,
    pub jobs: BTreeMap<JobResult, u64>,
    pub failed_jobs: BTreeMap<JobCause, u64>,
    pub reruns: u64,
    pub warm_starts: u64,
    pub cold_starts: u64,
    pub chargeback: Chargeback,
    pub orphans_found: u64,
    pub orphans_pruned: u64,
    pub removals: BTreeMap<Cause, u64>,
    pub errors: BTreeMap<Reason, u64>,
}

impl PoolMetrics {
    pub fn set_status(&mut self, status: &PoolStatus) {
        self.ready = status.holds(READY);
        self.problems = status.problems().map(|(reason, _)| reason).collect();
        self.status = PoolStatus { conditions: Vec::new(), failed_jobs: None, ..status.clone() };
    }

    pub fn count_jobs(&mut self, snapshot: &Snapshot, report: &JobReport, max_repositories: usize) {
        report.failed.iter().for_each(|job| *self.failed_jobs.entry(job.cause).or_default() += 1);
        let reruns = report.settled.iter().filter_map(|job| job.rerun.as_ref());
        self.reruns += reruns.filter(|rerun| rerun.state == RerunState::Done).count() as u64;
        if max_repositories > 0 {
            // A scale set's message may yet name the job.
            let busy = snapshot
                .runners
                .iter()
                .filter(|runner_pod| runner_pod.is_busy() && (runner_pod.job.is_some() || runner_pod.set.is_none()));
            busy.for_each(|runner_pod| _ = self.chargeback.begin(runner_pod.job.as_ref(), max_repositories));
            report.ended.iter().for_each(|record| self.chargeback.charge(record, max_repositories));
        }
    }

    pub fn count_reconcile(&mut self, events: &[RunnerEvent], outcomes: &[Outcome], took: Duration) {
        self.reconcile_duration.observe(RECONCILE_BUCKETS, took.as_secs_f64());
        for event in events {
            match *event {
                RunnerEvent::CameOnline { took } => self.startup.observe(WAIT_BUCKETS, took.as_secs_f64()),
                RunnerEvent::JobStarted { waited } => self.queue_wait.observe(WAIT_BUCKETS, waited.as_secs_f64()),
                RunnerEvent::JobEnded { took, result } => {
                    *self.jobs.entry(result).or_default() += 1;
                    if let Some(took) = took {
                        self.job_duration.observe(JOB_BUCKETS, took.as_secs_f64());
                    }
                }
                _ => {}
            }
        }
        for effect in outcomes.iter().flat_map(|outcome| &outcome.effects) {
            match *effect {
                Effect::Cache(CacheEffect::Started { is_warm: true }) => self.warm_starts += 1,
                Effect::Cache(CacheEffect::Started { is_warm: false }) => self.cold_starts += 1,
                Effect::Runners(RunnerEffect::Pruned { cause, .. }) if cause.is_of_a_stray() => {
                    self.orphans_pruned += 1;
                }
                Effect::Runners(RunnerEffect::Pruned { cause, .. } | RunnerEffect::Stopped { cause, .. }) => {
                    *self.removals.entry(cause).or_default() += 1;
                }
                _ => {}
            }
        }
        let faults = outcomes.iter().filter_map(|outcome| outcome.fault());
        for fault in faults.filter(|fault| fault.kind != FaultKind::Overtaken && !fault.is_full_quota()) {
            *self.errors.entry(fault.problem.reason).or_default() += 1;
        }
    }
}

#[derive(Default)]
pub(super) struct Histogram {
    /// Each upper bound, and how many values were within it. Empty until the first value.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl Histogram {
    fn observe(&mut self, bounds: &[f64], value: f64) {
        if self.buckets.is_empty() {
            self.buckets = bounds.iter().map(|&bound| (bound, 0)).collect();
        }
        self.buckets.iter_mut().for_each(|(bound, within)| *within += u64::from(value <= *bound));
        self.count += 1;
        self.sum += value;
    }
}
