//! `drop`: removes one runner now, with the care that the operator would take.

use std::time::Duration;

use clap::Args;
use jiff::SignedDuration;
use kube::api::{DeleteParams, Preconditions};
use tokio::time::{Instant, sleep_until};

use super::{
    Result,
    github_access::GitHubOptions,
    inspection::{Inspector, View},
    output,
    selection::Selection,
    session::Target,
};
use crate::{
    cluster::Cluster,
    crd::GoDuration,
    github::{Client, Deregistration, RunnerScope},
    pod::{ContainerState, PodFacts, WatchedPod},
    reconcile::{RunnerPod, Stray},
    text::printable,
};

const LOOK_EVERY: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(super) struct DropRunner {
    /// The runner's name, as `status` shows it, or pod/NAME.
    #[arg(value_parser = runner_name)]
    runner: String,
    /// How long an online persistent runner with no pod must stay idle first. GitHub's busy flag can be late.
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = |text: &str| GoDuration(text.into()).parse())]
    idle_for: SignedDuration,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    github: GitHubOptions,
}

/// A runner has the name of its pod.
fn runner_name(text: &str) -> std::result::Result<String, &'static str> {
    match text.split_once('/') {
        None => Ok(text.into()),
        Some((resource, name)) if ["po", "pod", "pods"].contains(&&*resource.to_lowercase()) => Ok(name.into()),
        Some(_) => Err("write a runner's NAME or pod/NAME"),
    }
}

impl DropRunner {
    pub async fn run(self) -> Result {
        let mut inspector = Inspector::new(&self.target, &self.github).await?;
        let inspections = inspector.inspect(&Selection::default()).await?;
        let cluster = &inspector.session.cluster;
        let name = self.runner.as_str();
        let mut is_listed = false;
        for (inspection, view) in
            inspections.iter().filter_map(|inspection| Some((inspection, inspection.view.as_ref().ok()?)))
        {
            let client = |scope: &RunnerScope| {
                let client = view.connection.as_ref().ok().and_then(|connection| connection.clients.get(scope));
                client.ok_or_else(|| format!("{name} may be busy. Not seen: {}", inspection.gaps().join("; ")))
            };
            let snapshot = view.snapshot();
            if let Some(runner_pod) = snapshot.runners.iter().find(|runner_pod| &*runner_pod.pod.name == name) {
                // Only the operator sees a hook fail, and its status then counts more pods as unguarded.
                let hook_may_be_broken =
                    inspection.stored.status.unguarded > Some(snapshot.count(|runner_pod| !runner_pod.guarded));
                let runner_pod = RunnerPod { guarded: runner_pod.guarded && !hook_may_be_broken, ..runner_pod.clone() };
                return drop_pod(cluster, view, client(&runner_pod.scope)?, &runner_pod).await;
            }
            if let Some(stray) = snapshot.strays.iter().find(|stray| &*stray.runner.name == name) {
                return drop_stray(cluster, view, client(&stray.scope)?, stray, self.idle_for).await;
            }
            let mut listings = view.observed.scopes.values().filter_map(|view| view.reading.listing.as_ref());
            is_listed |= listings.any(|listing| listing.get(name).is_some());
        }
        for inspection in &inspections {
            inspection.gaps().iter().for_each(|gap| eprintln!("Not seen of {}: {}", inspection.name(), printable(gap)));
        }
        let namespace = &inspector.session.namespace;
        Err(if is_listed {
            format!("{name} is foreign: no pool of namespace {namespace} can claim it, so it is left alone")
        } else {
            format!("no pool of namespace {namespace} has a runner {name}")
        }
        .into())
    }
}

async fn drop_pod(cluster: &Cluster, view: &View, github: &Client, runner_pod: &RunnerPod) -> Result {
    let pod = &runner_pod.pod;
    let name = &*runner_pod.pod.name;
    let runner = github.look_up(name, runner_pod.runner_id()).await?;
    if runner_pod.is_busy() || runner.as_ref().is_some_and(|runner| runner.busy) {
        return Err(busy(name));
    }
    // GitHub's word on a persistent runner can lag, so there the guard decides and the operator deregisters.
    let is_ephemeral = runner_pod.registration.is_ephemeral();
    let may_be_running = pod.container == ContainerState::Running || (runner.is_some() && !pod.container.is_over());
    if !is_ephemeral && !runner_pod.guarded && may_be_running {
        let pool = &view.pool.key.name;
        return Err(format!(
            "{name} has no job guard, and one look cannot rule out a job. `restart {pool}` replaces it safely"
        )
        .into());
    }
    if is_ephemeral && let Some(runner) = runner {
        deregister(github, name, runner.id).await?;
    }
    let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let pods = cluster.api::<WatchedPod>(&view.pool.key.namespace);
    let params = DeleteParams::default();
    match cluster.write("delete pod", name, pods.delete(name, &params.preconditions(same_pod))).await {
        // Once its runner is deregistered, the pod may already have ended and been removed.
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(output::print(&format!("runner {name} dropped with its pod\n"))?),
    }
}

async fn drop_stray(
    cluster: &Cluster,
    view: &View,
    github: &Client,
    stray: &Stray,
    idle_for: SignedDuration,
) -> Result {
    let name = &*stray.runner.name;
    // Listed rather than read: a runner's name need not be one that fits in a URL.
    let selector = format!("metadata.name={}", name.replace(['\\', ',', '='], "_"));
    let pods = cluster.api::<WatchedPod>(&view.pool.key.namespace);
    let params = kube::api::ListParams::default();
    let namesakes = cluster.read("look for pod", name, pods.list(&params.fields(&selector))).await?;
    if namesakes.iter().any(|pod| !PodFacts::from(pod).container.is_over()) {
        return Err(format!("{name} has a live pod that the pool does not own, so it is left alone").into());
    }
    let may_hide_a_job = stray.runner.online && !stray.runner.ephemeral;
    let deadline = Instant::now() + if may_hide_a_job { idle_for.unsigned_abs() } else { Duration::ZERO };
    if may_hide_a_job {
        eprintln!("{name} is online, and may be in a job that GitHub does not show yet. Watching it for {idle_for:#}.");
    }
    while let Some(runner) = github.look_up(name, Some(stray.runner.id)).await? {
        if runner.busy {
            return Err(busy(name));
        }
        if Instant::now() >= deadline {
            deregister(github, name, runner.id).await?;
            break;
        }
        sleep_until(deadline.min(Instant::now() + LOOK_EVERY)).await;
    }
    Ok(output::print(&format!("runner {name} dropped\n"))?)
}

async fn deregister(github: &Client, name: &str, id: u64) -> Result {
    match github.deregister(id).await? {
        Deregistration::Done => Ok(()),
        Deregistration::RefusedBusy => Err(busy(name)),
    }
}

fn busy(name: &str) -> Box<dyn std::error::Error> {
    format!("{name} is busy. Wait for its job, or cancel the job at GitHub").into()
}
