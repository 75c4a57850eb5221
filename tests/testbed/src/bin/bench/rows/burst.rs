//! From no pods to a thousand. No kubelet runs, since its writes would pad both sides of the ratio.

use std::sync::Arc;

use anyhow::Result;
use futures::try_join;
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::JobSpec;

use super::latency::{created, waits};
use super::seconds;
use crate::Effort;
use crate::figure::{Figure, quantile};
use crate::floor::{Floor, for_each_name};
use crate::load::{Kind, POOL};
use crate::site::{self, Site, quiet};

pub const PODS: usize = 1000;
/// The floor tries each of these twice, since the first tries warm the API server up, and runs with the fastest.
const CONCURRENCIES: [usize; 3] = [16, 64, 192];

pub async fn measure(effort: Effort) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for kind in Kind::ALL {
        // The pods of earlier runs stay, and the API server's garbage collection slows down with them.
        let plane = &site::plane().await;
        figures.extend(against_floor(plane, kind, effort, async |pods| operator(plane, kind, pods).await).await?);
    }
    Ok(figures)
}

/// `run` gives the seconds that so many pods took.
pub async fn against_floor(
    plane: &Arc<ControlPlane>,
    kind: Kind,
    effort: Effort,
    run: impl AsyncFn(usize) -> Result<f64>,
) -> Result<Vec<Figure>> {
    let pods = effort.size(PODS);
    let (mut at_once, mut fastest) = (0, f64::INFINITY);
    for candidate in CONCURRENCIES.repeat(2) {
        let took = floor(plane, kind, pods, candidate).await?;
        if took < fastest {
            (at_once, fastest) = (candidate, took);
        }
    }
    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..effort.runs {
        floors.push(Run::of(plane, floor(plane, kind, pods, at_once)).await?);
        runs.push(Run::of(plane, run(pods)).await?);
    }
    let own = Figure::new(format!("0 to {pods} pods, {kind} (s)"), runs.iter().map(|run| run.took));
    let floor = Figure::new(format!("  the floor, {at_once} at once (s)"), floors.iter().map(|run| run.took));
    let ratio = own.over(&floor, "  ratio").at_most(1.25);
    let cpu = |title, runs: &[Run]| Figure::new(title, runs.iter().map(|run| run.api_server_cpu));
    Ok(vec![own, floor, ratio, cpu("  the API server's CPU time (s)", &runs), cpu("    for the floor (s)", &floors)])
}

/// In seconds.
struct Run {
    took: f64,
    api_server_cpu: f64,
}

impl Run {
    async fn of(plane: &ControlPlane, burst: impl Future<Output = Result<f64>>) -> Result<Self> {
        quiet(plane).await?;
        let before = plane.api_server_cpu_time()?;
        Ok(Self { took: burst.await?, api_server_cpu: (plane.api_server_cpu_time()? - before).as_secs_f64() })
    }
}

async fn operator(plane: &Arc<ControlPlane>, kind: Kind, pods: usize) -> Result<f64> {
    let site = Site::new(plane).await?;
    let _operator = site.operate(kind, if kind == Kind::ScaleSet { pods } else { 0 }).await?;
    match kind {
        Kind::ScaleSet => of_jobs(&site, pods).await,
        _ => timed(&site, kind, pods, site.apply([kind.pool(POOL, pods, pods)])).await,
    }
}

async fn floor(plane: &Arc<ControlPlane>, kind: Kind, pods: usize, at_once: usize) -> Result<f64> {
    let site = Site::new(plane).await?;
    let floor = Floor::new(&site)?;
    let create = async |name: &str| match kind {
        Kind::Token => floor.create_pod(name).await,
        _ => floor.create_jit_runner(name).await,
    };
    match kind {
        Kind::ScaleSet => Ok(try_join!(of_jobs(&site, pods), floor.serve_scale_set(pods, at_once))?.0),
        _ => timed(&site, kind, pods, for_each_name(pods, at_once, create)).await,
    }
}

/// Seconds from the start of `cause` to the last pod.
async fn timed(site: &Site, kind: Kind, pods: usize, cause: impl Future<Output = Result<()>>) -> Result<f64> {
    let (mut ledger, began) = (site.ledger()?, Timestamp::now());
    let ((), created) = try_join!(cause, created(&mut ledger, kind, pods))?;
    Ok(seconds(began, created[pods - 1]))
}

/// Seconds from the arrival of so many jobs, all at once, to the last pod.
pub async fn of_jobs(site: &Site, pods: usize) -> Result<f64> {
    site.polled(1).await?;
    let mut ledger = site.ledger()?;
    let jobs = site.github.queue_jobs(pods, JobSpec::on(&[POOL]));
    let created = created(&mut ledger, Kind::ScaleSet, pods).await?;
    Ok(quantile(&waits(site, &jobs, &created)?.since_queued, 1.0) / 1000.0)
}
