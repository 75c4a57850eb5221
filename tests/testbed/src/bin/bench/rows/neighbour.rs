//! A small pool's jobs, while a pool with the same operator and credential bursts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use testbed::control_plane::ControlPlane;
use testbed::github::JobSpec;
use tokio::time::sleep;

use super::burst::{self, PODS};
use super::latency::{created, waits};
use crate::Effort;
use crate::figure::{Figure, quantile};
use crate::load::{Kind, POOL};
use crate::site::Site;

const SMALL: &str = "small";
const JOB_INTERVAL: Duration = Duration::from_millis(100);

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let pods = effort.size(PODS);
    let mut runs = Vec::new();
    for _ in 0..effort.runs {
        runs.push(run(plane, pods).await?);
    }
    let wait = Figure::new("a small pool's job to pod and Secret, p99 (s)", runs.iter().map(|run| run.wait));
    let burst = Figure::new(format!("  the other pool's burst to {pods} (s)"), runs.iter().map(|run| run.burst));
    let ratio = wait.over(&burst, "  ratio").at_most(0.1);
    Ok(vec![wait, burst, ratio])
}

struct Run {
    wait: f64,
    burst: f64,
}

async fn run(plane: &Arc<ControlPlane>, pods: usize) -> Result<Run> {
    // A namespace for each pool tells their requests apart. Both use the big one's GitHub.
    let (big, small) = (Site::new(plane).await?, Site::new(plane).await?);
    let namespaces = format!("{},{}", big.namespace, small.namespace);
    let _operator = big.operator()?.env("WATCH_NAMESPACE", namespaces).start().await;
    big.apply([Kind::ScaleSet.pool(POOL, 0, pods)]).await?;
    small.apply([Kind::ScaleSet.pool(SMALL, 0, PODS)]).await?;
    big.polled(2).await?;

    let (mut ledger, mut jobs) = (small.ledger()?, Vec::new());
    let trickle = async {
        loop {
            sleep(JOB_INTERVAL).await;
            jobs.push(big.github.queue_job(JobSpec::on(&[SMALL])));
        }
    };
    let burst = tokio::select! {
        seconds = burst::of_jobs(&big, pods) => seconds?,
        never = trickle => never,
    };
    let created = created(&mut ledger, Kind::ScaleSet, jobs.len()).await?;
    Ok(Run { wait: quantile(&waits(&big, &jobs, &created)?.since_assigned, 0.99) / 1000.0, burst })
}
