//! From a job's assignment until its pod and Secret both exist.

use std::iter::repeat_n;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::try_join;
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::{JobId, JobSpec};

use super::seconds;
use crate::Effort;
use crate::figure::{Figure, quantile};
use crate::floor::Floor;
use crate::ledger::Ledger;
use crate::load::{self, Kind, POOL};
use crate::site::{Site, wait};

pub const JOBS: usize = 200;
const JOBS_PER_SECOND: f64 = 10.0;

struct Statistic {
    title: &'static str,
    value: fn(&Waits) -> f64,
    /// Over the floor.
    target: f64,
}

const STATISTICS: [Statistic; 3] = [
    Statistic {
        title: "job assigned to pod and Secret, median (ms)",
        value: |waits| quantile(&waits.since_assigned, 0.5),
        target: 1.2,
    },
    Statistic {
        title: "job assigned to pod and Secret, p99 (ms)",
        value: |waits| quantile(&waits.since_assigned, 0.99),
        target: 2.0,
    },
    Statistic {
        title: "job queued to pod and Secret, median (ms)",
        value: |waits| quantile(&waits.since_queued, 0.5),
        target: 1.2,
    },
];

/// For each job, the milliseconds until its pod and Secret existed.
#[derive(Default)]
pub struct Waits {
    pub since_assigned: Vec<f64>,
    /// GitHub assigns a job only to a set that is polling, so only this shows an operator that is slow to poll.
    pub since_queued: Vec<f64>,
}

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    against_floor(plane, effort, async |jobs| {
        let site = Site::new(plane).await?;
        let (_kubelet, _operator) = (site.kubelet(), site.operate(Kind::ScaleSet, jobs).await?);
        of_stream(&site, jobs).await
    })
    .await
}

/// `run` gives the waits of so many jobs.
pub async fn against_floor(
    plane: &Arc<ControlPlane>,
    effort: Effort,
    run: impl AsyncFn(usize) -> Result<Waits>,
) -> Result<Vec<Figure>> {
    let jobs = effort.size(JOBS);
    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..effort.runs {
        floors.push(floor(plane, jobs).await?);
        runs.push(run(jobs).await?);
    }
    let compare = |Statistic { title, value, target }| {
        let own = Figure::new(title, runs.iter().map(value));
        let floor = Figure::new("  the floor (ms)", floors.iter().map(value));
        let ratio = own.over(&floor, "  ratio").at_most(target);
        [own, floor, ratio]
    };
    Ok(STATISTICS.into_iter().flat_map(compare).collect())
}

pub fn without_floor(runs: &[Waits]) -> Vec<Figure> {
    STATISTICS.map(|Statistic { title, value, .. }| Figure::new(title, runs.iter().map(value))).into()
}

async fn floor(plane: &Arc<ControlPlane>, jobs: usize) -> Result<Waits> {
    let site = Site::new(plane).await?;
    let (_kubelet, floor) = (site.kubelet(), Floor::new(&site)?);
    Ok(try_join!(of_stream(&site, jobs), floor.serve_scale_set(jobs, jobs))?.0)
}

pub async fn of_stream(site: &Site, jobs: usize) -> Result<Waits> {
    site.polled(1).await?;
    let mut ledger = site.ledger()?;
    let jobs = load::arrive(&site.github, JOBS_PER_SECOND, repeat_n(JobSpec::on(&[POOL]), jobs)).await;
    waits(site, &jobs, &created(&mut ledger, Kind::ScaleSet, jobs.len()).await?)
}

/// Waits for so many runners' resources, and says when each runner's were complete.
pub async fn created(ledger: &mut Ledger, kind: Kind, count: usize) -> Result<Vec<Timestamp>> {
    wait("every pod is created", async || Ok(ledger.creations(kind.resources())?.len() >= count)).await?;
    ledger.creations(kind.resources())
}

/// No job ends, so the nth job needs the nth pod, whichever runner then takes it.
pub fn waits(site: &Site, jobs: &[JobId], created: &[Timestamp]) -> Result<Waits> {
    let mut waits = Waits::default();
    for (&job, &created) in jobs.iter().zip(created) {
        let job = site.github.job(job);
        waits.since_assigned.push(1000.0 * seconds(job.assigned_at.context("a pod came before its job")?, created));
        waits.since_queued.push(1000.0 * seconds(job.queued_at, created));
    }
    Ok(waits)
}
