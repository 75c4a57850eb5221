//! What an ephemeral job costs in requests, from its arrival until all is quiet again.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::{JobSpec, Route};
use tokio::time::sleep;

use crate::Effort;
use crate::figure::Figure;
use crate::ledger::Ledger;
use crate::load::{self, Kind, POOL};
use crate::site::Site;

const JOBS: usize = 1000;
const JOBS_PER_SECOND: f64 = 25.0;
const JOB_TIME: Duration = Duration::from_secs(5);
const MOST_RUNNERS: usize = 200;
/// Writes that are held back, such as the last status, fall within this.
const AFTERMATH: Duration = Duration::from_secs(5);

pub struct Run {
    lone: Cost,
    stream: Cost,
}

/// For each job.
struct Cost {
    writes: f64,
    calls: f64,
}

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let mut all = Vec::new();
    for kind in [Kind::ScaleSet, Kind::Jit] {
        let mut runs = Vec::new();
        for _ in 0..effort.runs {
            let site = Site::new(plane).await?;
            let (_kubelet, _operator) = (site.kubelet(), site.operate(kind, MOST_RUNNERS).await?);
            site.idle(usize::from(kind == Kind::Jit)).await?;
            runs.push(run(&site, site.ledger()?, effort).await?);
        }
        all.extend(figures(kind, &runs, effort));
    }
    Ok(all)
}

pub async fn run(site: &Site, mut ledger: Ledger, effort: Effort) -> Result<Run> {
    Ok(Run { lone: cost(site, &mut ledger, 1).await?, stream: cost(site, &mut ledger, effort.size(JOBS)).await? })
}

async fn cost(site: &Site, ledger: &mut Ledger, jobs: usize) -> Result<Cost> {
    let began = Timestamp::now();
    let job = JobSpec::on(&[POOL]).lasting(JOB_TIME);
    site.succeeded(&load::arrive(&site.github, JOBS_PER_SECOND, repeat_n(job, jobs)).await).await?;
    site.swept().await?;
    sleep(AFTERMATH).await;
    let writes = ledger.writes()?.filter(|write| write.at >= began).count();
    let calls = site.github_calls(began).iter().filter(|call| call.route != Route::Poll).count();
    Ok(Cost { writes: writes as f64 / jobs as f64, calls: calls as f64 / jobs as f64 })
}

pub fn figures(kind: Kind, runs: &[Run], effort: Effort) -> Vec<Figure> {
    let figure = |title: &str, value: fn(&Run) -> f64| Figure::new(title, runs.iter().map(value));
    let over = format!("over {} jobs, {kind}", effort.size(JOBS));
    vec![
        figure(&format!("Kubernetes writes per job {over}"), |run| run.stream.writes).at_most(6.0),
        figure("  for a lone job", |run| run.lone.writes),
        figure(&format!("GitHub calls per job {over}"), |run| run.stream.calls).at_most(2.0),
        figure("  for a lone job", |run| run.lone.calls),
    ]
}
