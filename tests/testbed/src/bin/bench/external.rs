//! The same jobs, kubelet and floors, for an operator that someone else starts.
//!
//! Nothing here knows its resources. It must serve one scale set, name each Secret after its pod, and
//! give the runner its config in [`JIT_CONFIG`].

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use testbed::control_plane::{ControlPlane, Options, User};
use testbed::env::{TOKEN_KEY, TOKEN_SECRET};
use testbed::github::{ORGANIZATION, TOKEN};

use crate::Effort;
use crate::figure::{Figure, Table};
use crate::ledger::Ledger;
use crate::load::{self, JIT_CONFIG, Kind, POOL};
use crate::rows::{Row, burst, jobs, latency};
use crate::site::Site;

/// The others need pools of several kinds, or the operator's process.
const ROWS: [Row; 3] = [Row::Latency, Row::Burst, Row::Jobs];

pub async fn measure(chosen: &[Row], effort: Effort, crds: &[PathBuf], table: &Mutex<Table>) -> Result<()> {
    ensure!(chosen.iter().all(|row| ROWS.contains(row)), "--external can measure latency, burst and jobs");
    let own = [testbed::env::crd()];
    let crds: Vec<_> = (if crds.is_empty() { &own } else { crds }).iter().map(PathBuf::as_path).collect();
    let plane = Arc::new(ControlPlane::start(Options { audit: true, ..Options::default() }, &crds).await?);
    let user = format!("--user={}", User::Operator.name());
    plane.kubectl().run(&["create", "clusterrolebinding", "external", "--clusterrole=cluster-admin", &user]).await?;
    let site = Site::named(&plane, POOL).await?;
    invite(&site, effort.size(burst::PODS))?;
    site.polled(1).await?;

    for row in Row::among(chosen).filter(|row| ROWS.contains(row)) {
        let figures = match row {
            Row::Latency => latency(&site, effort).await?,
            Row::Burst => burst(&site, effort).await?,
            _ => jobs(&site, effort).await?,
        };
        table.lock().add(row, figures);
    }
    Ok(())
}

fn invite(site: &Site, most: usize) -> Result<()> {
    let (plane, github) = (&site.plane, &site.github);
    let mut pool = Kind::ScaleSet.pool(POOL, 0, most).0;
    pool["metadata"]["namespace"] = POOL.into();
    let [pool_file, template_file] = ["pool.json", "template.json"].map(|name| plane.dir().join(name));
    std::fs::write(&pool_file, pool.to_string())?;
    std::fs::write(&template_file, load::ephemeral_template().to_string())?;
    eprintln!(
        "Within ten minutes, have your operator serve the scale set `{POOL}` with 0 to {most} pods in namespace `{POOL}`.

  kubeconfig, audited  {}
  kubeconfig, for you  {}
  organization         {}/{ORGANIZATION}
  GitHub API           {}
  token                {TOKEN} (also in Secret `{TOKEN_SECRET}`, as {TOKEN_KEY})
  pod template         {} (the runner needs {JIT_CONFIG})
  gar-operator's pool  {}
",
        plane.kubeconfig(User::Operator).display(),
        plane.kubeconfig(User::Admin).display(),
        github.url(),
        github.api_url(),
        template_file.display(),
        pool_file.display(),
    );
    Ok(())
}

async fn latency(site: &Site, effort: Effort) -> Result<Vec<Figure>> {
    let _kubelet = site.kubelet();
    latency::against_floor(&site.plane, effort, async |jobs| {
        let waits = latency::of_stream(site, jobs).await?;
        empty(site).await?;
        Ok(waits)
    })
    .await
}

async fn burst(site: &Site, effort: Effort) -> Result<Vec<Figure>> {
    burst::against_floor(site, effort, async || {
        let _kubelet = site.kubelet();
        empty(site).await
    })
    .await
}

async fn jobs(site: &Site, effort: Effort) -> Result<Vec<Figure>> {
    let _kubelet = site.kubelet();
    let mut figures = Vec::new();
    for rate in jobs::Rate::of(Kind::ScaleSet, effort) {
        let mut costs = Vec::new();
        for _ in 0..effort.runs {
            // Its own namespace may be another, so writes count wherever they go.
            let work = jobs::Work::run(site, Ledger::open(&site.plane, None)?, rate, effort).await?;
            costs.push(work.cost(Kind::ScaleSet).await?);
        }
        figures.extend(jobs::figures(Kind::ScaleSet, rate, &costs, effort));
    }
    Ok(figures)
}

/// Every run has the same scale set, and must find it at zero.
async fn empty(site: &Site) -> Result<()> {
    site.github.finish_jobs();
    site.succeeded(&site.github.jobs().iter().map(|job| job.id).collect::<Vec<_>>()).await?;
    site.swept(0).await?;
    site.polled(1).await
}
