//! From a job's assignment to its pod and Secret, while other calls of the same operator take 10 s.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use testbed::control_plane::ControlPlane;
use testbed::github::{Effect, Fault, JobSpec, JobState, Route, Runner};
use testbed::webhook::Webhook;

use super::latency::{created, of_stream};
use crate::Effort;
use crate::figure::{Figure, quantile};
use crate::load::{Kind, POOL, pool_name};
use crate::site::{Site, quiet, wait};

const SLOW: Duration = Duration::from_secs(10);
/// Their stream outlasts a slow call by half.
const JOBS: usize = 150;
const ORPHANS: usize = 64;
const BURSTING_POOLS: usize = 4;
const PODS_IN_A_BURST: usize = 100;

#[derive(Clone, Copy)]
enum Trouble {
    None,
    Orphans,
    Webhook,
}

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let mut medians = [Trouble::None, Trouble::Orphans, Trouble::Webhook].map(|trouble| (trouble, Vec::new()));
    for _ in 0..effort.runs {
        for (trouble, runs) in &mut medians {
            runs.push(median_wait(plane, *trouble, effort.size(JOBS)).await?);
        }
    }
    let [calm, orphans, webhook] = medians.map(|(_, runs)| runs);
    let calm = Figure::new("job assigned to pod and Secret, median, all quiet (ms)", calm);
    let orphans = Figure::new(format!("  with {ORPHANS} orphans whose DELETE fails after 10 s (ms)"), orphans);
    let webhook = Figure::new("  with a 10 s webhook where four other pools burst (ms)", webhook);
    let [of_orphans, of_webhook] = [&orphans, &webhook].map(|figure| figure.over(&calm, "    ratio").at_most(1.5));
    Ok(vec![calm, orphans, of_orphans, webhook, of_webhook])
}

/// All is the same in each case but the trouble.
async fn median_wait(plane: &Arc<ControlPlane>, trouble: Trouble, jobs: usize) -> Result<f64> {
    // The pools of both namespaces use the first one's GitHub.
    let (site, other) = (Site::new(plane).await?, Site::new(plane).await?);
    let (_kubelet, webhook) = (site.kubelet(), Webhook::install(plane, &other.namespace).await?);
    let namespaces = format!("{},{}", site.namespace, other.namespace);
    let _operator = site.operator()?.env("WATCH_NAMESPACE", namespaces).start().await;
    let brisk = json!({"reconciliationPeriod": "2s", "orphanGracePeriod": "1s"});
    site.apply([Kind::ScaleSet.pool(POOL, 0, jobs + 1).with(brisk)]).await?;

    // A pool that has made a pod makes many at once.
    let neighbours = |pods| (0..BURSTING_POOLS).map(move |number| Kind::Jit.pool(&pool_name(number), pods, pods));
    let mut ledger = other.ledger()?;
    other.apply(neighbours(1)).await?;
    created(&mut ledger, Kind::Jit, BURSTING_POOLS).await?;
    let runner = first_runner(&site).await?;
    quiet(plane).await?;

    match trouble {
        Trouble::None => {}
        Trouble::Orphans => {
            site.github.inject(Fault::new(Effect::Delay(SLOW)).on(Route::DeleteAgent));
            site.github.add_orphans(&runner.undeletable(), ORPHANS);
            wait("pruning has begun", async || Ok(!site.github.requests_to(Route::DeleteAgent).is_empty())).await?;
        }
        Trouble::Webhook => {
            webhook.delay(SLOW);
            other.apply(neighbours(PODS_IN_A_BURST)).await?;
            wait("creations wait", async || Ok(webhook.reviews().delayed >= BURSTING_POOLS)).await?;
        }
    }
    Ok(quantile(&of_stream(&site, jobs).await?.since_assigned, 0.5))
}

/// Starts a job that never ends, and returns its runner.
async fn first_runner(site: &Site) -> Result<Runner> {
    let job = site.github.queue_job(JobSpec::on(&[POOL]));
    wait("the first job runs", async || Ok(site.github.job(job).state == JobState::Running)).await?;
    site.github.runners().into_iter().find(|runner| runner.job == Some(job)).context("the first job's runner")
}
