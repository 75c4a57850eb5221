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

const JOBS: usize = 200;
const JOBS_PER_SECOND: f64 = 10.0;

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    against_floor(plane, effort, async |jobs| {
        let site = Site::new(plane).await?;
        let (_kubelet, _operator) = (site.kubelet(), site.operate(Kind::ScaleSet, jobs).await?);
        of_stream(&site, jobs).await
    })
    .await
}

/// `run` gives the milliseconds that each of so many jobs waited.
pub async fn against_floor(
    plane: &Arc<ControlPlane>,
    effort: Effort,
    run: impl AsyncFn(usize) -> Result<Vec<f64>>,
) -> Result<Vec<Figure>> {
    let jobs = effort.size(JOBS);
    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..effort.runs {
        floors.push(floor(plane, jobs).await?);
        runs.push(run(jobs).await?);
    }
    let figures = [("median", 0.5, 1.2), ("p99", 0.99, 2.0)].into_iter().flat_map(|(name, share, target)| {
        let figure = |title, runs: &[Vec<f64>]| Figure::new(title, runs.iter().map(|waits| quantile(waits, share)));
        let own = figure(format!("job assigned to pod and Secret, {name} (ms)"), &runs);
        let floor = figure("  the floor (ms)".into(), &floors);
        let ratio = own.over(&floor, "  ratio").at_most(target);
        [own, floor, ratio]
    });
    Ok(figures.collect())
}

async fn floor(plane: &Arc<ControlPlane>, jobs: usize) -> Result<Vec<f64>> {
    let site = Site::new(plane).await?;
    let (_kubelet, floor) = (site.kubelet(), Floor::new(&site)?);
    Ok(try_join!(of_stream(&site, jobs), floor.serve_scale_set(jobs, jobs))?.0)
}

pub async fn of_stream(site: &Site, jobs: usize) -> Result<Vec<f64>> {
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

/// In milliseconds. No job ends, so the nth job needs the nth pod, whichever runner then takes it.
pub fn waits(site: &Site, jobs: &[JobId], created: &[Timestamp]) -> Result<Vec<f64>> {
    let wait = |(&job, &created)| {
        Ok(1000.0 * seconds(site.github.job(job).assigned_at.context("a pod came before its job")?, created))
    };
    jobs.iter().zip(created).map(wait).collect()
}
