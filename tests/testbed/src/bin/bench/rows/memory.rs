//! Peak memory with one pool, in an empty cluster and in a crowded one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use testbed::control_plane::ControlPlane;
use testbed::github::JobSpec;

use super::mebibytes;
use crate::Effort;
use crate::figure::Figure;
use crate::floor::{Floor, for_each_name};
use crate::load::{Kind, POOL};
use crate::site::Site;

const RUNNERS: usize = 20;
const JOBS: usize = 100;
const UNRELATED: usize = 10_000;

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let site = Site::new(plane).await?;
    let _kubelet = site.kubelet();
    site.apply([Kind::ScaleSet.pool(POOL, 0, RUNNERS)]).await?;
    let alone = Figure::new("peak memory with one pool (MiB)", peaks(&site, effort).await?).at_most(20.0);

    let (elsewhere, unrelated) = (Site::new(plane).await?, effort.size(UNRELATED));
    let (client, data) = (Floor::new(&elsewhere)?, "x".repeat(4096));
    for_each_name(unrelated, 2, async |name| {
        client.create_pod(name).await?;
        client.create_secret(name, &data).await
    })
    .await?;
    let title = format!("  among {unrelated} unrelated pods and Secrets (MiB)");
    let crowded = Figure::new(title, peaks(&site, effort).await?);
    // Two runs of the same work differ by a few per cent.
    let ratio = crowded.over(&alone, "  ratio").at_most(1.05);
    Ok(vec![alone, crowded, ratio])
}

/// Each run is a new process that watches all namespaces.
async fn peaks(site: &Site, effort: Effort) -> Result<Vec<f64>> {
    let mut peaks = Vec::new();
    for _ in 0..effort.runs {
        let mut operator = site.operator()?.env("WATCH_NAMESPACE", "").start().await;
        let job = JobSpec::on(&[POOL]).lasting(Duration::from_secs(1));
        site.succeeded(&site.github.queue_jobs(effort.size(JOBS), job)).await?;
        site.swept(RUNNERS).await?;
        peaks.push(mebibytes(operator.peak_memory()));
        operator.terminate().await;
    }
    Ok(peaks)
}
