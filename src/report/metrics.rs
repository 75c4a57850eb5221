//! Prometheus metrics. Every label is a pool's name or comes from a fixed set.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
    core::{Collector, MetricVec, MetricVecBuilder},
};
use strum::IntoEnumIterator;

use super::status::READY;
use crate::{
    crd::PoolStatus,
    execute::{Effect, FaultKind, Outcome},
    github::{Quota, scale_set::JobResult},
    observe::Happening,
    plan::Cause,
    pool::PoolKey,
    problem::Reason,
};

const WAIT_BUCKETS: &[f64] = &[1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0];
const JOB_BUCKETS: &[f64] = &[10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 21600.0];
const PASS_BUCKETS: &[f64] = &[0.001, 0.01, 0.1, 1.0, 10.0];

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub github_requests: IntCounterVec,
    runners: GaugeVec,
    target: GaugeVec,
    queued: GaugeVec,
    ready: GaugeVec,
    problem: GaugeVec,
    rate_limit_remaining: GaugeVec,
    listing_age: GaugeVec,
    feed_age: GaugeVec,
    queue_wait: HistogramVec,
    startup: HistogramVec,
    job_duration: HistogramVec,
    pass_duration: HistogramVec,
    jobs: IntCounterVec,
    orphans_found: IntCounterVec,
    orphans_pruned: IntCounterVec,
    removals: IntCounterVec,
    errors: IntCounterVec,
    /// The last good listing and poll. Their ages grow between passes, so they are set at each scrape.
    last_seen: Mutex<HashMap<PoolKey, [Option<Timestamp>; 2]>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<T: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<T>,
        ) -> prometheus::Result<T> {
            metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let registry = Registry::new_custom(Some("gar".into()), None)?;
        let labels = |more: &[&'static str]| [&["namespace", "pool"], more].concat();
        let gauge = |name: &str, help: &str, more| add(&registry, GaugeVec::new(Opts::new(name, help), &labels(more)));
        let counter =
            |name: &str, help: &str, more| add(&registry, IntCounterVec::new(Opts::new(name, help), &labels(more)));
        let histogram = |name: &str, help: &str, buckets: &[f64]| {
            add(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), &labels(&[])))
        };
        let requests = Opts::new("github_requests_total", "Requests to GitHub.");
        Ok(Self {
            leader: add(&registry, IntGauge::new("leader", "Whether this replica acts on pools."))?,
            github_requests: add(&registry, IntCounterVec::new(requests, &["operation", "outcome"]))?,
            runners: gauge("runners", "Pods and runners by state.", &["state"])?,
            target: gauge("target_runners", "The size that the pool is moving to.", &[])?,
            queued: gauge("queued_jobs", "Jobs waiting for a runner; an estimate unless the pool is a ScaleSet.", &[])?,
            ready: gauge("pool_ready", "Whether the pool's Ready condition is True.", &[])?,
            problem: gauge("pool_problem", "1 for each problem that the pool has now.", &["reason"])?,
            rate_limit_remaining: gauge(
                "github_rate_limit_remaining",
                "Requests left this hour for the pool's credential.",
                &[],
            )?,
            listing_age: gauge("listing_age_seconds", "Age of the last whole listing of the pool's runners.", &[])?,
            feed_age: gauge("job_feed_age_seconds", "Time since a ScaleSet pool's job feed last answered.", &[])?,
            queue_wait: histogram(
                "job_queue_wait_seconds",
                "From a job being queued to its runner, in ScaleSet pools.",
                WAIT_BUCKETS,
            )?,
            startup: histogram(
                "runner_startup_seconds",
                "From creating a pod to seeing its runner online.",
                WAIT_BUCKETS,
            )?,
            job_duration: histogram("job_duration_seconds", "How long jobs ran.", JOB_BUCKETS)?,
            pass_duration: histogram("reconcile_duration_seconds", "How long passes took.", PASS_BUCKETS)?,
            jobs: counter("jobs_total", "Jobs that ended. Only ScaleSet pools learn the outcome.", &["outcome"])?,
            orphans_found: counter("orphans_found_total", "Runners of the pool found with no pod.", &[])?,
            orphans_pruned: counter("orphans_pruned_total", "Orphaned and unclaimed runners deregistered.", &[])?,
            removals: counter(
                "removals_total",
                "Pods removed, and runners deregistered after their pod.",
                &["reason"],
            )?,
            errors: counter("reconcile_errors_total", "Actions that failed.", &["reason"])?,
            last_seen: Mutex::default(),
            registry,
        })
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let now = Timestamp::now();
        for (pool, times) in self.last_seen.lock().iter() {
            for (gauge, time) in [&self.listing_age, &self.feed_age].into_iter().zip(times) {
                set(gauge, &of(pool), time.map(|time| now.duration_since(time).as_secs_f64()));
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn set_status(&self, pool: &PoolKey, status: &PoolStatus) {
        let number = |count: Option<usize>| count.map(|count| count as f64);
        for (state, count) in by_state(status) {
            set(&self.runners, &with(pool, state), number(count));
        }
        set(&self.target, &of(pool), number(status.target));
        set(&self.queued, &of(pool), number(status.queued));
        set(&self.ready, &of(pool), status.condition(READY).map(|ready| f64::from(ready.status == "True")));
        for reason in Reason::iter().map(<&str>::from) {
            set(&self.problem, &with(pool, reason), status.condition(reason).map(|_| 1.0));
        }
    }

    pub fn set_github(
        &self,
        pool: &PoolKey,
        quota: Option<Quota>,
        listed_at: Option<Timestamp>,
        polled_at: Option<Timestamp>,
    ) {
        set(&self.rate_limit_remaining, &of(pool), quota.map(|quota| quota.remaining.into()));
        self.last_seen.lock().insert(pool.clone(), [listed_at, polled_at]);
    }

    pub fn count_pass(&self, pool: &PoolKey, happenings: &[Happening], outcomes: &[Outcome], took: Duration) {
        self.pass_duration.with_label_values(&of(pool)).observe(took.as_secs_f64());
        // Fetched even when unused: a counter that appears at 1 hides its first increase from `rate`.
        let (found, pruned) =
            (self.orphans_found.with_label_values(&of(pool)), self.orphans_pruned.with_label_values(&of(pool)));
        if !self.last_seen.lock().contains_key(pool) {
            Cause::iter().for_each(|cause| self.removals.with_label_values(&with(pool, cause.into())).inc_by(0));
            JobResult::iter().for_each(|result| self.jobs.with_label_values(&with(pool, result.into())).inc_by(0));
            self.last_seen.lock().insert(pool.clone(), [None; 2]);
        }
        for happening in happenings {
            let (histogram, span) = match *happening {
                Happening::CameOnline { took } => (&self.startup, Some(took)),
                Happening::JobStarted { waited } => (&self.queue_wait, Some(waited)),
                Happening::JobEnded { took, result } => {
                    self.jobs.with_label_values(&with(pool, result.into())).inc();
                    (&self.job_duration, took)
                }
                Happening::OrphanFound => {
                    found.inc();
                    continue;
                }
                _ => continue,
            };
            if let Some(span) = span {
                histogram.with_label_values(&of(pool)).observe(span.as_secs_f64());
            }
        }
        for effect in outcomes.iter().flat_map(|outcome| &outcome.effects) {
            match effect {
                Effect::Pruned { cause: Cause::Orphan | Cause::Unclaimed, .. } => pruned.inc(),
                Effect::Pruned { cause, .. } | Effect::Stopped { cause, .. } => {
                    self.removals.with_label_values(&with(pool, cause.into())).inc();
                }
                _ => {}
            }
        }
        for fault in outcomes
            .iter()
            .filter_map(|outcome| outcome.fault.as_ref())
            .filter(|fault| fault.kind != FaultKind::Overtaken)
        {
            self.errors.with_label_values(&with(pool, fault.problem.reason.into())).inc();
        }
    }

    pub fn forget(&self, pool: &PoolKey) {
        self.last_seen.lock().remove(pool);
        self.set_status(pool, &PoolStatus::default());
        for gauge in [&self.rate_limit_remaining, &self.listing_age, &self.feed_age] {
            remove(gauge, &of(pool));
        }
        for histogram in [&self.queue_wait, &self.startup, &self.job_duration, &self.pass_duration] {
            remove(histogram, &of(pool));
        }
        remove(&self.orphans_found, &of(pool));
        remove(&self.orphans_pruned, &of(pool));
        JobResult::iter().for_each(|result| remove(&self.jobs, &with(pool, result.into())));
        Cause::iter().for_each(|cause| remove(&self.removals, &with(pool, cause.into())));
        Reason::iter().for_each(|reason| remove(&self.errors, &with(pool, reason.into())));
    }
}

fn by_state(status: &PoolStatus) -> [(&'static str, Option<usize>); 7] {
    [
        ("starting", status.starting),
        ("idle", status.idle),
        ("busy", status.busy),
        ("leaving", status.leaving),
        ("failed", status.failed),
        ("orphan", status.orphans),
        ("unclaimed", status.unclaimed),
    ]
}

fn of(pool: &PoolKey) -> [&str; 2] {
    [&pool.namespace, &pool.name]
}

fn with<'a>(pool: &'a PoolKey, label: &'a str) -> [&'a str; 3] {
    [&pool.namespace, &pool.name, label]
}

/// What is not known has no series, rather than a zero.
fn set(gauge: &GaugeVec, labels: &[&str], value: Option<f64>) {
    match value {
        Some(value) => gauge.with_label_values(labels).set(value),
        None => remove(gauge, labels),
    }
}

fn remove<T: MetricVecBuilder>(metric: &MetricVec<T>, labels: &[&str]) {
    metric.remove_label_values(labels).ok();
}

#[test]
fn the_manual_lists_exactly_these_metrics_with_their_labels() {
    // The pattern has no `..`, so a new metric cannot be left out.
    macro_rules! described {
        ($($metric:ident)*) => {{
            let Metrics { $($metric,)* registry: _, last_seen: _ } = Metrics::new().unwrap();
            [$($metric.desc()[0].clone()),*]
        }};
    }
    let metrics = described!(
        leader github_requests runners target queued ready problem rate_limit_remaining listing_age feed_age queue_wait
        startup job_duration pass_duration jobs orphans_found orphans_pruned removals errors
    );
    let mut real = metrics.map(|metric| format!("gar_{} {}", metric.fq_name, metric.variable_labels.join(", ")));
    let manual = std::fs::read_to_string("docs/metrics.md").unwrap().replace('`', "");
    let rows = manual.lines().filter(|line| line.starts_with("| gar_"));
    let cells = rows.map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
    let mut listed: Vec<_> = cells.map(|cells| format!("{} {}", cells[1], cells[3])).collect();
    real.sort();
    listed.sort();
    assert_eq!(listed, real);
}
