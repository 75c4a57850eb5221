//! Three pools with more jobs than their namespace's ResourceQuota has room for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use testbed::control_plane::ControlPlane;
use testbed::github::{JobSpec, JobState, Route};
use tokio::time::{Instant, sleep};

use crate::Effort;
use crate::figure::Figure;
use crate::load::{self, Kind};
use crate::site::{Site, wait};

const POOLS: usize = 3;
const QUOTA: usize = 10;
const JOB_SECONDS: usize = 5;
/// Past the two minutes after which the pools offer GitHub less.
const WATCH_SECONDS: usize = 180;
const SAMPLE: Duration = Duration::from_millis(20);

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let mut runs = Vec::new();
    for _ in 0..effort.runs {
        runs.push(run(plane, effort.size(WATCH_SECONDS).max(2 * JOB_SECONDS)).await?);
    }
    let figure = |title: &str, value: fn(&Run) -> f64| Figure::new(title, runs.iter().map(value));
    Ok(vec![
        figure("three pools' use of a quota of ten pods (%)", |run| 100.0 * run.used).at_least(85.0),
        figure("  by pods that run a job (%)", |run| 100.0 * run.working),
        figure("  the least that a pool got of its share (%)", |run| 100.0 * run.least_share).at_least(50.0),
        figure("  registrations for each pod", |run| run.registrations_per_pod),
    ])
}

struct Run {
    used: f64,
    working: f64,
    least_share: f64,
    registrations_per_pod: f64,
}

async fn run(plane: &Arc<ControlPlane>, seconds: usize) -> Result<Run> {
    let site = Site::new(plane).await?;
    let kubectl = plane.kubectl().in_namespace(&site.namespace);
    kubectl.run(&["create", "quota", "team", &format!("--hard=pods={QUOTA}")]).await?;
    let used = async || kubectl.run(&["get", "quota", "team", "-o=jsonpath={.status.used}"]).await;
    wait("the quota is in force", async || Ok(!used().await?.trim().is_empty())).await?;
    let (kubelet, _operator) = (site.kubelet(), site.operator()?.start().await);
    let names: Vec<_> = (0..POOLS).map(load::pool_name).collect();
    site.apply(names.iter().map(|name| Kind::ScaleSet.pool(name, 0, QUOTA))).await?;
    site.polled(POOLS).await?;

    // Each pool alone could fill the quota throughout.
    for name in &names {
        let job = JobSpec::on(&[name]).lasting(Duration::from_secs(JOB_SECONDS as u64));
        site.github.queue_jobs(QUOTA * (seconds / JOB_SECONDS + 2), job);
    }
    wait("a job runs", async || Ok(site.github.count_jobs(JobState::Running) > 0)).await?;
    let end = Instant::now() + Duration::from_secs(seconds as u64);
    let (mut room, mut working, mut held) = (0, 0, [0; POOLS]);
    while Instant::now() < end {
        room += QUOTA;
        working += site.github.count_jobs(JobState::Running);
        held.iter_mut().zip(&names).for_each(|(held, name)| *held += kubelet.pod_counts(name).live);
        sleep(SAMPLE).await;
    }
    ensure!(site.github.killed_jobs().is_empty(), "a job was killed");

    let pods: usize = names.iter().map(|name| kubelet.pod_counts(name).created).sum();
    let share = |pods: usize| pods as f64 / room as f64;
    Ok(Run {
        used: share(held.iter().sum()),
        working: share(working),
        least_share: share(POOLS * held.into_iter().min().unwrap_or(0)),
        registrations_per_pod: site.github.requests_to(Route::SetJitConfig).len() as f64 / pods as f64,
    })
}
