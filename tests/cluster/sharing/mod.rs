//! Pools on a cluster that is full: quotas, scheduling gates, scarce nodes, and what a pool says of its limits.

mod capacity;
mod fallback;
mod gates;
mod limits;
mod quota;
mod refusals;
mod spares;

use serde_json::json;
use testbed::{
    Pool, PoolView, TestEnv,
    github::{JobId, JobState},
};

const SPOT: &str = "spot";

fn on_spot(pool: Pool) -> Pool {
    pool.pod_spec(json!({"nodeSelector": {"capacity": SPOT}}))
}

/// Waits for a condition that is no fault, and fails if the pool takes it for one.
async fn waits(env: &TestEnv, pool: &str, reason: &str) -> PoolView {
    let view = env.reports(pool, reason).await;
    assert!(view.is("Ready") && !view.is("Degraded"), "{}", view.status());
    assert_eq!(view.condition("Degraded").unwrap()["reason"], reason);
    view
}

async fn jobs_are(env: &TestEnv, state: JobState, count: usize) {
    env.eventually(&format!("{count} jobs are {state:?}"), async || env.github.count_jobs(state) == count).await;
}

fn pod_of(env: &TestEnv, job: JobId) -> String {
    env.github.job(job).runner_name.expect("a job that has a runner")
}
