//! What an ephemeral job costs in requests, from its arrival until the pool is back at its resting size.

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::{try_join, try_join_all};
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::{JobSpec, Route};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::burst;
use crate::Effort;
use crate::figure::Figure;
use crate::ledger::Ledger;
use crate::load::{self, Kind, POOL};
use crate::site::Site;

pub const JOBS: usize = 1000;
const JOBS_PER_SECOND: f64 = 25.0;
const JOB_TIME: Duration = Duration::from_secs(5);
/// A pool that cannot see the queue is sized for the load, which keeps 125 runners busy.
const MAX_JIT_RUNNERS: usize = 200;
/// Writes that are held back, such as the last status, fall within this.
const AFTERMATH: Duration = Duration::from_secs(5);

/// For each job.
pub struct Cost {
    writes: f64,
    calls: f64,
}

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    // Counts depend on the load, so jobs flow in one run at a time. The minutes until the surplus goes overlap.
    let stage = Mutex::new(());
    let run = async |kind, jobs| {
        let turn = stage.lock().await;
        let site = Site::new(plane).await?;
        let most = if kind == Kind::Jit { MAX_JIT_RUNNERS } else { burst::PODS };
        let (_kubelet, _operator) = (site.kubelet(), site.operate(kind, most).await?);
        site.idle(resting_size(kind)).await?;
        let work = Work::run(&site, site.ledger()?, jobs).await?;
        drop(turn);
        work.cost(kind).await
    };
    let of_kind = async |kind| {
        let runs = |jobs| try_join_all((0..effort.runs).map(|_| run(kind, jobs)).collect::<Vec<_>>());
        let (streams, lone) = try_join(runs(effort.size(JOBS)), runs(1)).await?;
        anyhow::Ok(figures(kind, &lone, &streams, effort))
    };
    Ok(try_join_all([Kind::ScaleSet, Kind::Jit].map(of_kind)).await?.into_iter().flatten().collect())
}

fn resting_size(kind: Kind) -> usize {
    usize::from(kind != Kind::ScaleSet)
}

/// Jobs that have all succeeded.
pub struct Work<'a> {
    site: &'a Site,
    ledger: Ledger,
    began: Timestamp,
    jobs: usize,
}

impl<'a> Work<'a> {
    pub async fn run(site: &'a Site, ledger: Ledger, jobs: usize) -> Result<Self> {
        let began = Timestamp::now();
        let job = JobSpec::on(&[POOL]).lasting(JOB_TIME);
        site.succeeded(&load::arrive(&site.github, JOBS_PER_SECOND, repeat_n(job, jobs)).await).await?;
        Ok(Self { site, ledger, began, jobs })
    }

    /// Waits until the operator has cleared up after them.
    pub async fn cost(mut self, kind: Kind) -> Result<Cost> {
        self.site.swept(resting_size(kind)).await?;
        sleep(AFTERMATH).await;
        let writes = self.ledger.writes()?.count();
        let calls = self.site.github_calls(self.began).iter().filter(|call| call.route != Route::Poll).count();
        Ok(Cost { writes: writes as f64 / self.jobs as f64, calls: calls as f64 / self.jobs as f64 })
    }
}

pub fn figures(kind: Kind, lone: &[Cost], streams: &[Cost], effort: Effort) -> Vec<Figure> {
    let figure = |title: &str, costs: &[Cost], value: fn(&Cost) -> f64| Figure::new(title, costs.iter().map(value));
    let over = format!("over {} jobs, {kind}", effort.size(JOBS));
    vec![
        figure(&format!("Kubernetes writes per job {over}"), streams, |cost| cost.writes).at_most(6.0),
        figure("  for a lone job", lone, |cost| cost.writes),
        figure(&format!("GitHub calls per job {over}"), streams, |cost| cost.calls).at_most(2.0),
        figure("  for a lone job", lone, |cost| cost.calls),
    ]
}
