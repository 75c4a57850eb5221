//! Measures how long a job is unprotected between being acquired and being seen by the guard.
//!
//! A runner with jobs waiting is stopped again and again, each time a little later in its way from
//! listening to working. Each lost job stands for one step of that sweep.

use std::time::Duration;

use serde_json::json;
use testbed::github::{JobSpec, JobState};

use crate::hook::RUNNER_SCRIPT;
use crate::stage::Stage;

const ROUND_TRIP_MS: usize = 100;
const STEP_MS: usize = 10;
/// The worker starts five round trips after the listener does.
const SPAN_MS: usize = 6 * ROUND_TRIP_MS;
const STOPS: usize = SPAN_MS / STEP_MS;

/// How many jobs a sweep loses, given how early the listener's log shows them.
async fn lost_jobs(log: &str) -> usize {
    let stage = Stage::new(&format!("gap-{log}")).await;
    let config = stage.register("runner");
    stage.github.queue_jobs(20 * STOPS, JobSpec::on(&["runner"]).lasting(Duration::ZERO));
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
    stage.await_log("runner", "sweep complete").await;

    let lost = stage.github.killed_jobs().len();
    let finished = stage.github.count_jobs(JobState::Succeeded);
    println!("log shows {log}: {STOPS} stops, {finished} jobs finished, {lost} lost; a gap of {} ms", lost * STEP_MS);
    assert!(finished > 0, "the sweep never reached a worker");
    lost
}

#[tokio::test]
async fn the_listeners_log_closes_the_gap() {
    let (acknowledgements, dispatch, nothing) =
        tokio::join!(lost_jobs("acknowledgements"), lost_jobs("dispatch"), lost_jobs("nothing"));

    assert_eq!(acknowledgements, 0);
    assert!(dispatch < nothing, "{dispatch} lost with the log, {nothing} without");
}
