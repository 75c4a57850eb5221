//! Growing and shrinking.

use std::time::Duration;

use serde_json::json;
use testbed::github::{JobState, Limits};
use testbed::kubelet::Play;
use testbed::{Pool, TestEnv};

use super::*;

#[tokio::test]
async fn a_pool_reaches_its_target_without_waiting_for_any_pod() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 20, "maxRunners": 30, "reconciliationPeriod": "1h"})))
        .await;
    let pool = env.wait_for("pool", "20 starting", |pool| pool.count("starting") == 20).await;
    assert_eq!(pool.condition("Ready").unwrap()["reason"], "Starting");
    assert_eq!(env.kubelet.pod_counts("pool").created, 20);
}

#[tokio::test]
async fn a_pool_stops_at_its_maximum_and_shrinks_back_around_a_busy_runner() {
    let (env, _operator, _) = running_pool(1, json!({"maxRunners": 4, "scaleDownDelay": "1s"})).await;
    let jobs = env.run_jobs(4, ANY).await;
    env.wait_for("pool", "four busy", |pool| pool.count("busy") == 4).await;
    env.readings(2).await;

    // The oldest pod, which would otherwise go first, keeps its job.
    let kept = env.github.job(jobs[0]).runner_name.unwrap();
    jobs[1..].iter().for_each(|&job| env.github.finish_job(job));
    assert!(env.settled("pool", 2).await.has_pod(&kept));
    env.github.finish_jobs();
    env.settled("pool", 1).await;
    env.eventually("one registration is left", async || env.github.runners().len() == 1).await;
    assert_eq!(env.github.count_jobs(JobState::Succeeded), 4);
    assert_eq!(env.kubelet.pod_counts("pool").peak, 4);
}

#[tokio::test]
async fn pausing_a_pool_stops_a_slow_burst() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    env.github.configure(|github| (github.latency, github.limits) = (Duration::from_secs(1), Limits::off()));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"minRunners": 1000, "maxRunners": 1000}))).await;
    env.eventually("the burst has begun", async || env.kubelet.pod_counts("pool").created > 0).await;
    env.edit("pool", json!({"paused": true})).await;
    let pool = env.reports("pool", "Paused").await;
    assert!(pool.pods.len() < 500, "{}", pool.pods.len());
}
