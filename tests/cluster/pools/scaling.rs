//! Growing and shrinking.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use testbed::github::{JobState, Limits};
use testbed::kubelet::Play;
use testbed::{Pool, TestEnv};

use super::*;

#[tokio::test]
async fn three_spare_runners_and_one_job_make_four() {
    let (env, _operator, _) = running_pool(3, json!({"minRunners": 1, "minIdle": 3})).await;
    env.run_jobs(1, ANY).await;
    let pool = env.settled("pool", 4).await;
    assert_eq!(["busy", "idle", "target", "currentSize"].map(|field| pool.count(field)), [1, 3, 4, 4]);
    env.readings(3).await;
    assert_eq!(env.kubelet.pod_counts("pool").created, 4);
}

#[tokio::test]
async fn spare_runners_can_be_a_share_of_the_busy_ones() {
    let (env, _operator, _) = running_pool(5, json!({"maxRunners": 10, "minIdle": "50%"})).await;
    env.run_jobs(4, ANY).await;
    assert_eq!(env.settled("pool", 6).await.count("idle"), 2);
}

#[tokio::test]
async fn a_minimum_of_zero_keeps_one_runner_as_in_garo() {
    let (env, _operator, _) = running_pool(1, json!({"minRunners": 0, "scaleDownDelay": "0s"})).await;
    env.readings(3).await;
    assert_eq!(env.kubelet.pod_counts("pool").created, 1);
    env.settled("pool", 1).await;
}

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
async fn fifty_waiting_jobs_take_a_few_start_ups() {
    let (env, _operator, _) = running_pool(1, json!({"maxRunners": 50})).await;
    env.kubelet.play(Play::SlowStart(Duration::from_secs(2)));
    env.run_jobs(50, ANY).await;

    // The longest chain of pods in which each was created only after the one before took its job.
    let audit = env.audit();
    let created = |pod: &str| {
        let creation = |call: &&testbed::control_plane::AuditEntry| call.verb == "create" && call.object.name == pod;
        audit.iter().find(creation).unwrap().at
    };
    let mut jobs = env.github.jobs();
    jobs.sort_by_key(|job| job.acquired_at);
    let (mut start_ups, mut last_taken) = (0, Timestamp::MIN);
    for job in jobs {
        if created(&job.runner_name.unwrap()) > last_taken {
            start_ups = start_ups + 1;
            last_taken = job.acquired_at.unwrap();
        }
    }
    assert!(start_ups <= 10, "{start_ups} start-ups, one after another");
    assert_eq!(env.kubelet.pod_counts("pool").peak, 50);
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
async fn scale_down_waits_for_both_min_ttl_and_the_delay() {
    let (env, _operator, _) = running_pool(3, json!({})).await;
    for (ttl, delay) in [("1h30m", "0s"), ("0s", "1.5h")] {
        env.edit("pool", json!({"minRunners": 1, "minTtl": ttl, "scaleDownDelay": delay})).await;
        env.wait_for("pool", "a target of one", |pool| pool.is_observed() && pool.count("target") == 1).await;
        env.readings(4).await;
        assert_eq!(env.kubelet.pod_counts("pool").live, 3);
    }
    env.edit("pool", json!({"minTtl": "500ms", "scaleDownDelay": "1s"})).await;
    env.settled("pool", 1).await;
}

/// Whether the first of two pods survives a scale-down to one.
async fn the_older_pod_survives(order: &str) -> bool {
    let (env, _operator, pool) = running_pool(1, json!({"deletionOrder": order})).await;
    let born = pool.pods[0].creation_timestamp().unwrap().0;
    env.eventually("a later second", async || Timestamp::now().as_second() > born.as_second()).await;
    env.edit("pool", json!({"minRunners": 2})).await;
    env.settled("pool", 2).await;
    env.readings(3).await;
    env.edit("pool", json!({"minRunners": 1, "scaleDownDelay": "0s"})).await;
    env.settled("pool", 1).await.has_pod(&pool.pod_names()[0])
}

#[tokio::test]
async fn the_deletion_order_decides_which_idle_pod_goes() {
    let survives = tokio::join!(the_older_pod_survives("LeastRecent"), the_older_pod_survives("MostRecent"));
    assert_eq!(survives, (false, true));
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
