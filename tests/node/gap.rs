//! Measures how long a job is unprotected between being acquired and being seen by the guard.
//!
//! A runner with jobs waiting is stopped again and again, each time a little later in its way from
//! listening to working. Each lost job stands for one step of that sweep.

use std::time::Duration;

use serde_json::json;
use testbed::github::{JobSpec, JobState};

use crate::hook::{RUNNER_SCRIPT, RunnerPod};
use crate::stage::Stage;

const ROUND_TRIP_MS: usize = 100;
const STEP_MS: usize = 10;
/// The worker starts five round trips after the listener does.
const SPAN_MS: usize = 6 * ROUND_TRIP_MS;
const STOPS: usize = SPAN_MS / STEP_MS;
/// On a busy machine the hook can be too slow to get in between two jobs, and then waits for the queue to run out.
const QUEUE: usize = 30;

/// How many jobs a sweep loses, given how early the listener's log shows them.
async fn lost_jobs(log: &str) -> usize {
    let stage = Stage::new(&format!("gap-{log}")).await;
    let config = stage.register("runner");
    let fill_queue = || {
        let queued = stage.github.count_jobs(JobState::Queued);
        stage.github.queue_jobs(QUEUE.saturating_sub(queued), JobSpec::on(&["runner"]).lasting(Duration::ZERO));
        queued
    };
    fill_queue();
    let container = json!({
        "name": "runner",
        "image": "localhost/runner:busybox",
        "command": ["bash", "-c", include_str!("gap.sh"), "gap.sh", STEP_MS.to_string(), SPAN_MS.to_string()],
        "env": [
            {"name": "SCRIPT", "value": RUNNER_SCRIPT},
            {"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "value": config},
            {"name": "STAND_IN_ROUND_TRIP_MS", "value": ROUND_TRIP_MS.to_string()},
            {"name": "STAND_IN_LOG", "value": log},
        ],
    });
    stage.create_pod("runner", json!({"restartPolicy": "Never", "containers": [container]})).await;
    let mut dry_stops = 0;
    for stop in 0..STOPS {
        stage.await_log("runner", &format!("stopped at {} ms", stop * STEP_MS)).await;
        dry_stops += usize::from(fill_queue() == 0);
    }
    assert!(dry_stops < STOPS / 10, "{dry_stops} stops may have had no job to lose");

    let lost = stage.github.killed_jobs().len();
    let finished = stage.github.count_jobs(JobState::Succeeded);
    println!("log shows {log}: {STOPS} stops, {finished} jobs finished, {lost} lost; a gap of {} ms", lost * STEP_MS);
    assert!(finished > 0, "the sweep never reached a worker");
    lost
}

#[tokio::test]
async fn the_listeners_log_closes_the_gap() {
    let (acknowledged, unacknowledged, without_log) =
        tokio::join!(lost_jobs("acknowledgements"), lost_jobs("credentials"), lost_jobs("nothing"));

    assert_eq!((acknowledged, unacknowledged), (0, 0));
    assert!(without_log > 0, "the sweep never stopped a runner in the gap");
}

#[tokio::test]
async fn a_job_whose_acquisition_is_slow_is_awaited_without_an_acknowledgement() {
    let stage = Stage::new("gap-slow-acquisition").await;
    let pod = RunnerPod::new(&stage, "runner", "dash").env("STAND_IN_LOG", "credentials");
    pod.env("STAND_IN_FAULT", "slow-acquisition").start().await;
    let job = stage.github.queue_job(JobSpec::on(&["runner"]).lasting(Duration::ZERO));
    stage.await_job(job, JobState::Acquired).await;

    stage.delete_pod("runner").await;
    stage.await_hook("runner").await;
    let log = stage.pods.logs("runner", &Default::default()).await.unwrap();
    assert!(!log.contains("JobState"), "the hook came late");

    stage.await_job(job, JobState::Succeeded).await;
    stage.assert_go_promptly(&["runner"]).await;
}

#[tokio::test]
async fn credentials_that_are_loaded_for_a_failing_poll_or_session_hold_no_pod() {
    let stage = Stage::new("gap-no-offer").await;
    let faults = ["polls-fail", "sessions-fail"];
    for (fault, shell) in faults.into_iter().zip(["dash", "busybox"]) {
        RunnerPod::new(&stage, fault, shell).deaf().env("STAND_IN_FAULT", fault).create().await;
    }
    for fault in faults {
        stage.await_log(fault, "before retrying").await;
        stage.delete_pod(fault).await;
    }
    stage.assert_go_promptly(&faults).await;
}
