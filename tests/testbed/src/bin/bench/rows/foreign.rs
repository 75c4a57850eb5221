//! Pools that must keep growing in an organization whose every page of runners keeps changing.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::{GitHub, Job, JobSpec, Limits, LoggedRequest, ORGANIZATION, Route, Runner};
use tokio::time::sleep;

use super::{listing_starts, rate, seconds, spends_quota};
use crate::Effort;
use crate::figure::{Figure, quantile};
use crate::load::Kind;
use crate::site::Site;

const FOREIGN: usize = 10_000;
const REPLACED_PER_SECOND: usize = 20;
/// Each pool gets a job this often, and no job ends.
const JOB_INTERVAL: Duration = Duration::from_secs(20);
const MAX_RUNNERS: usize = 1000;
const HOUR: Duration = Duration::from_hours(1);

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let (foreign, watch) = (effort.size(FOREIGN), effort.foreign_watch());
    let runs = try_join_all((0..effort.runs).map(|_| run(plane, foreign, watch))).await?;
    let how = if watch < HOUR { ", projected" } else { "" };
    let title = format!("quota spent in the first hour among {foreign} foreign runners{how}");
    let mut figures = vec![Figure::new(title, runs.iter().map(|run| run.quota)).at_most(2500.0)];
    for kind in Kind::ALL {
        let backlog = runs.iter().map(|run| run.backlog(kind) as f64);
        figures
            .push(Figure::new(format!("  jobs of the watch's first half that never started, {kind}"), backlog).never());
        figures.push(Figure::new("    longest wait for a runner (s)", runs.iter().map(|run| run.longest_wait(kind))));
    }
    Ok(figures)
}

struct Run {
    quota: f64,
    jobs: Vec<Job>,
    half_time: Timestamp,
    ended: Timestamp,
}

impl Run {
    fn jobs(&self, kind: Kind) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| job.spec.labels == [pool_of(kind)])
    }

    fn backlog(&self, kind: Kind) -> usize {
        self.jobs(kind).filter(|job| job.queued_at < self.half_time && job.acquired_at.is_none()).count()
    }

    /// A job that is still queued counts with its wait so far.
    fn longest_wait(&self, kind: Kind) -> f64 {
        let waits = self.jobs(kind).map(|job| seconds(job.queued_at, job.acquired_at.unwrap_or(self.ended)));
        quantile(&waits.collect::<Vec<_>>(), 1.0)
    }
}

fn pool_of(kind: Kind) -> String {
    kind.to_string().to_lowercase()
}

async fn run(plane: &Arc<ControlPlane>, foreign: usize, watch: Duration) -> Result<Run> {
    let site = Site::new(plane).await?;
    site.github.configure(|settings| settings.limits = Limits::default());
    let strangers = (0..foreign).map(|_| add_stranger(&site.github)).collect();
    let (_kubelet, mut operator) = (site.kubelet(), site.operator()?.start().await);
    let began = Timestamp::now();
    site.apply(Kind::ALL.map(|kind| kind.pool(&pool_of(kind), 0, MAX_RUNNERS))).await?;
    tokio::select! {
        () = sleep(watch) => {}
        never = replace_forever(&site.github, strangers) => match never {},
        never = queue_forever(&site.github) => match never {},
    }
    let ended = Timestamp::now();
    ensure!(operator.is_running(), "the operator has exited");
    let quota = first_hour(&site.github.requests(), began, ended)?;
    Ok(Run { quota, jobs: site.github.jobs(), half_time: began + watch / 2, ended })
}

/// What was spent, and for any rest of the hour the rate between the last two listings.
fn first_hour(calls: &[LoggedRequest], began: Timestamp, ended: Timestamp) -> Result<f64> {
    let spending = || calls.iter().filter(|call| spends_quota(call));
    let spent_by = |time: Timestamp| spending().filter(|call| call.at < time).count() as f64;
    if ended >= began + HOUR {
        return Ok(spent_by(began + HOUR));
    }
    let [.., previous, last] = listing_starts(calls, Route::ListRunners)[..] else {
        bail!("fewer than two listings to project from")
    };
    // A listing is paid for as it starts, so a cycle that the hour's end cuts short counts whole.
    let cycle = seconds(previous, last);
    let cycles_left = (seconds(last, began + HOUR) / cycle).ceil();
    Ok(spent_by(last) + cycles_left * cycle * rate(spending(), previous, last))
}

/// Listings go by name, so a random one shifts every page after it.
fn add_stranger(github: &GitHub) -> String {
    let name = format!("{:016x}-runner", fastrand::u64(..));
    github.add_runner(Runner::new(ORGANIZATION, &name).labelled(["elsewhere"]).busy());
    name
}

async fn replace_forever(github: &GitHub, mut strangers: VecDeque<String>) -> Infallible {
    loop {
        sleep(Duration::from_secs(1)).await;
        for _ in 0..REPLACED_PER_SECOND {
            strangers.push_back(add_stranger(github));
            strangers.pop_front().inspect(|oldest| github.remove_runner(oldest));
        }
    }
}

async fn queue_forever(github: &GitHub) -> Infallible {
    loop {
        sleep(JOB_INTERVAL).await;
        for kind in Kind::ALL {
            github.queue_job(JobSpec::on(&[&pool_of(kind)]));
        }
    }
}
