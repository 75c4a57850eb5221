//! A `JIT` burst that is larger than GitHub lets through.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use testbed::control_plane::ControlPlane;
use testbed::github::{Limits, Route};
use tokio::time::sleep;

use super::rate;
use crate::Effort;
use crate::figure::Figure;
use crate::load::{Kind, POOL};
use crate::site::{Site, wait};

const PODS: usize = 1000;
const WRITES_PER_MINUTE: f64 = 180.0;
/// Whole minutes, since GitHub grants each minute's writes at once.
const WATCH: Duration = Duration::from_mins(3);

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let runs = try_join_all((0..effort.runs).map(|_| run(plane))).await?;
    let shares = runs.iter().map(|run| 100.0 * run.per_minute / WRITES_PER_MINUTE);
    Ok(vec![
        Figure::new("a JIT burst's share of 180 writes a minute (%)", shares).at_least(90.0),
        Figure::new("  refusals", runs.iter().map(|run| run.refusals as f64)).never(),
    ])
}

struct Run {
    per_minute: f64,
    refusals: usize,
}

async fn run(plane: &Arc<ControlPlane>) -> Result<Run> {
    let site = Site::new(plane).await?;
    site.github.configure(|settings| settings.limits = Limits::default());
    let (_kubelet, _operator) = (site.kubelet(), site.operator()?.start().await);
    site.apply([Kind::Jit.pool(POOL, PODS, PODS)]).await?;
    let registrations = || site.github.requests_to(Route::JitConfig);
    wait("a runner is registered", async || Ok(!registrations().is_empty())).await?;
    sleep(WATCH).await;

    let registrations = registrations();
    let began = registrations.first().context("a registration")?.at;
    let granted = registrations.iter().filter(|call| call.status == Some(201));
    Ok(Run {
        per_minute: 60.0 * rate(granted, began, began + WATCH),
        refusals: site.github.requests().iter().filter(|call| matches!(call.status, Some(403 | 429))).count(),
    })
}
