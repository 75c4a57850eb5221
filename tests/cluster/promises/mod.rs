//! The promises hold when the cluster or GitHub misbehaves: pods differ from what was sent, waits would have no
//! end, and calls are slow.

mod altered_pods;
mod clock;
mod failed_starts;
mod invalid_spec;
mod restored_pods;
mod slow_calls;
mod stalled_runners;
mod statistics;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};
use testbed::github::{JobId, JobState};
use testbed::{Pool, TestEnv};

fn sized(pool: Pool, min: usize, max: usize) -> Pool {
    pool.with(json!({"minRunners": min, "maxRunners": max}))
}

/// Short, yet more than a pod needs to start on a loaded machine. A stall is named after half of it.
fn impatient(pool: Pool) -> Pool {
    pool.with(json!({"startupTimeout": "12s"}))
}

/// Starts one job, and returns it with the name of its pod.
async fn start_job(env: &TestEnv, label: &str) -> (JobId, String) {
    let job = env.run_jobs(1, label).await[0];
    (job, env.github.job(job).runner_name.unwrap())
}

async fn succeeds(env: &TestEnv, job: JobId) {
    env.github.finish_job(job);
    env.eventually("the job ends", async || env.github.job(job).ended_at.is_some()).await;
    assert_eq!(env.github.job(job).state, JobState::Succeeded);
}

async fn pod_becomes(env: &TestEnv, name: &str, what: &str, wanted: impl Fn(&Pod) -> bool) -> Pod {
    let pod = async || env.pods().get(name).await.unwrap();
    env.eventually(&format!("{name} is {what}"), async || wanted(&pod().await)).await;
    pod().await
}

/// Waits until the pod is deleted, and returns the seconds that it was given.
async fn grace_of(env: &TestEnv, name: &str) -> i64 {
    let pod = pod_becomes(env, name, "deleted", |pod| pod.metadata.deletion_timestamp.is_some()).await;
    pod.metadata.deletion_grace_period_seconds.unwrap()
}

async fn is_gone(env: &TestEnv, name: &str) {
    env.eventually(&format!("{name} is gone"), async || env.pods().get_opt(name).await.unwrap().is_none()).await;
}

fn metadata_patch(metadata: Value) -> Patch<Value> {
    Patch::Merge(json!({"metadata": metadata}))
}

/// The seconds from each creation of a pod to the next, by the API server's audit log.
fn pauses_between_pods(env: &TestEnv) -> Vec<f64> {
    let creations = env.audit().into_iter().filter(|call| call.object.resource == "pods" && call.response.code == 201);
    let times: Vec<_> = creations.filter(|call| !call.is_dry_run()).map(|call| call.at).collect();
    times.windows(2).map(|pair| pair[1].duration_since(pair[0]).as_secs_f64()).collect()
}
