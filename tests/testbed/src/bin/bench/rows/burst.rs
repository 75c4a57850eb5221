//! From no pods to a thousand. No kubelet runs, since its writes would pad both sides of the ratio.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::try_join;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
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
const CONCURRENCIES: [usize; 3] = [16, 64, 192];
/// A new API server builds its type information during its first requests.
const WARM_UP_PODS: usize = 100;

pub async fn measure(effort: Effort) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for kind in Kind::ALL {
        let burst = Burst { kind, pods: effort.size(PODS) };
        let (_, pod) = Burst { pods: 1, ..burst }.by_operator(&site::plane().await).await?;
        let at_once = best_concurrency(async |plane, at_once| burst.by_floor(plane, at_once).await).await?;
        let copies_at_once =
            best_concurrency(async |plane, at_once| burst.by_copying(plane, at_once, &pod).await).await?;
        let (mut floors, mut runs, mut bounds) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..effort.runs {
            floors.push(burst.by_floor(&warm_plane().await?, at_once).await?);
            runs.push(burst.by_operator(&warm_plane().await?).await?.0);
            bounds.push(burst.by_copying(&warm_plane().await?, copies_at_once, &pod).await?);
        }
        let bound =
            times(format!("  the bound: with the operator's pods and watch, {copies_at_once} at once (s)"), &bounds);
        let ratios = [
            bound.over(&times("", &floors), "    over the floor"),
            times("", &runs).over(&bound, "    the operator over it"),
        ];
        figures.extend(burst.figures(&runs, &floors, at_once).into_iter().chain([bound]).chain(ratios));
        figures.push(cpu_times("    the API server's CPU time (s)", &bounds));
    }
    Ok(figures)
}

/// For an operator that stays at one site. `empty` takes its pool back to zero, which is not measured.
pub async fn against_floor(site: &Site, effort: Effort, empty: impl AsyncFn() -> Result<()>) -> Result<Vec<Figure>> {
    let plane = &site.plane;
    let burst = Burst { kind: Kind::ScaleSet, pods: effort.size(PODS) };
    let at_once = best_concurrency(async |plane, at_once| burst.by_floor(plane, at_once).await).await?;
    warm_up(plane).await?;
    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..effort.runs {
        empty().await?;
        floors.push(burst.by_floor(plane, at_once).await?);
        runs.push(Run::of(plane, of_jobs(site, burst.pods)).await?);
    }
    Ok(burst.figures(&runs, &floors, at_once).into())
}

/// The same, with nothing else in the cluster.
pub async fn without_floor(site: &Site, effort: Effort, empty: impl AsyncFn() -> Result<()>) -> Result<Vec<Figure>> {
    let burst = Burst { kind: Kind::ScaleSet, pods: effort.size(PODS) };
    let mut runs = Vec::new();
    for _ in 0..effort.runs {
        empty().await?;
        runs.push(Run::of(&site.plane, of_jobs(site, burst.pods)).await?);
    }
    Ok(burst.own_figures(&runs).into())
}

/// Tries each concurrency, and the two fastest again.
async fn best_concurrency(run: impl AsyncFn(&Arc<ControlPlane>, usize) -> Result<Run>) -> Result<usize> {
    let mut trials = CONCURRENCIES.map(|at_once| (at_once, 0.0));
    for contenders in [CONCURRENCIES.len(), 2] {
        for (at_once, took) in &mut trials[..contenders] {
            *took += run(&warm_plane().await?, *at_once).await?.took;
        }
        trials[..contenders].sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    Ok(trials[0].0)
}

/// Each burst has one of its own. Among the pods of earlier bursts, one garbage collection more or less in the
/// API server doubles or halves a ratio.
async fn warm_plane() -> Result<Arc<ControlPlane>> {
    let plane = site::plane().await;
    warm_up(&plane).await?;
    Ok(plane)
}

async fn warm_up(plane: &Arc<ControlPlane>) -> Result<()> {
    Burst { kind: Kind::Jit, pods: WARM_UP_PODS }.by_floor(plane, WARM_UP_PODS).await.map(drop)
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

fn times(title: impl Into<String>, runs: &[Run]) -> Figure {
    Figure::new(title, runs.iter().map(|run| run.took))
}

fn cpu_times(title: &str, runs: &[Run]) -> Figure {
    Figure::new(title, runs.iter().map(|run| run.api_server_cpu))
}

#[derive(Clone, Copy)]
struct Burst {
    kind: Kind,
    pods: usize,
}

impl Burst {
    fn own_figures(self, runs: &[Run]) -> [Figure; 2] {
        let took = times(format!("0 to {} pods, {} (s)", self.pods, self.kind), runs);
        [took, cpu_times("  the API server's CPU time (s)", runs)]
    }

    fn figures(self, runs: &[Run], floors: &[Run], at_once: usize) -> [Figure; 5] {
        let [own, own_cpu] = self.own_figures(runs);
        let floor = times(format!("  the floor, {at_once} at once (s)"), floors);
        let ratio = own.over(&floor, "  ratio").at_most(1.25);
        [own, floor, ratio, own_cpu, cpu_times("    for the floor (s)", floors)]
    }

    /// With one of the pods that it made.
    async fn by_operator(self, plane: &Arc<ControlPlane>) -> Result<(Run, Pod)> {
        let Self { kind, pods } = self;
        let site = Site::new(plane).await?;
        let _operator = site.operate(kind, if kind == Kind::ScaleSet { pods } else { 0 }).await?;
        let run = match kind {
            Kind::ScaleSet => Run::of(plane, of_jobs(&site, pods)).await?,
            _ => Run::of(plane, timed(&site, kind, pods, site.apply([kind.pool(POOL, pods, pods)]))).await?,
        };
        Ok((run, site.pods().list(&ListParams::default().limit(1)).await?.items.pop().context("a pod")?))
    }

    async fn by_floor(self, plane: &Arc<ControlPlane>, at_once: usize) -> Result<Run> {
        let site = Site::new(plane).await?;
        Run::of(plane, self.by_bare_client(&site, &Floor::new(&site)?, at_once)).await
    }

    async fn by_copying(self, plane: &Arc<ControlPlane>, at_once: usize, pod: &Pod) -> Result<Run> {
        let site = Site::new(plane).await?;
        site.apply([self.kind.pool(POOL, 0, 0)]).await?;
        let client = Floor::new(&site)?.copying(pod, &site.pools().get(POOL).await?.uid().unwrap_or_default())?;
        tokio::select! {
            run = Run::of(plane, self.by_bare_client(&site, &client, at_once)) => run,
            Err(error) = client.watch_pods() => Err(error),
        }
    }

    async fn by_bare_client(self, site: &Site, client: &Floor<'_>, at_once: usize) -> Result<f64> {
        let Self { kind, pods } = self;
        let create = async |name: &str| match kind {
            Kind::Token => client.create_pod(name).await,
            _ => client.create_jit_runner(name).await,
        };
        match kind {
            Kind::ScaleSet => Ok(try_join!(of_jobs(site, pods), client.serve_scale_set(pods, at_once))?.0),
            _ => timed(site, kind, pods, for_each_name(pods, at_once, create)).await,
        }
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
