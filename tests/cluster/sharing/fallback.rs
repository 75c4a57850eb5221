//! Falling back from spot nodes, and returning to them.

use std::time::Duration;

use serde_json::json;
use testbed::{
    Operator, Pool, TestEnv,
    env::BUSY_LABEL,
    github::{JobId, JobState},
};

use super::{SPOT, jobs_are, on_spot, pod_of};

const ON_DEMAND: &str = "on-demand";

fn with_fallback(pool: Pool) -> Pool {
    on_spot(pool).with(json!({"fallback": {"after": "2s", "nodeSelector": {"capacity": ON_DEMAND}}}))
}

async fn runs_on(env: &TestEnv, job: JobId) -> String {
    let pod = env.pods().get(&pod_of(env, job)).await.unwrap();
    pod.spec.unwrap().node_selector.unwrap().remove("capacity").unwrap()
}

/// Waits until both the status and the metrics say so.
async fn placed(env: &TestEnv, operator: &Operator, primary: u32, fallback: u32) {
    env.eventually(&format!("{primary} primary pods and {fallback} of the fallback"), async || {
        let metric = async |placement| operator.metric("gar_placement_runners", &[("placement", placement)]).await;
        env.pool("pool").await.status()["placements"] == json!({"primary": primary, "fallback": fallback})
            && [metric("primary").await, metric("fallback").await] == [primary, fallback].map(|it| Some(it.into()))
    })
    .await;
}

#[tokio::test]
async fn a_pool_falls_back_within_its_maximum_and_returns_around_a_running_job() {
    let env = TestEnv::new().await;
    env.kubelet.fill_nodes(SPOT);
    let operator = env.operator().start().await;
    env.apply(&with_fallback(Pool::scale_set("pool")).with(json!({"maxRunners": 3}))).await;
    let jobs = env.run_jobs(3, "pool").await;
    placed(&env, &operator, 0, 3).await;
    assert_eq!(runs_on(&env, jobs[0]).await, ON_DEMAND);
    let pool = env.says("pool", "FallingBack", "found no node").await;
    assert!(pool.is("Ready") && !pool.is("Degraded"), "{}", pool.status());
    assert_eq!(operator.metric("gar_removals_total", &[("reason", "unschedulable")]).await, Some(3.0));

    env.kubelet.free_nodes(SPOT);
    jobs[1..].iter().for_each(|&job| env.github.finish_job(job));
    env.eventually("a job runs on a spot node", async || {
        let job = env.run_jobs(1, "pool").await[0];
        let is_back = runs_on(&env, job).await == SPOT;
        if !is_back {
            env.github.finish_job(job);
        }
        is_back
    })
    .await;
    placed(&env, &operator, 1, 1).await;
    env.wait_for("pool", "no more falling back", |pool| !pool.is("FallingBack")).await;
    assert_eq!(env.github.job(jobs[0]).state, JobState::Running);
    assert_eq!(env.kubelet.pod_counts("pool").peak, 3);
}

#[tokio::test]
async fn a_pool_at_rest_returns_by_itself() {
    let env = TestEnv::new().await;
    env.kubelet.fill_nodes(SPOT);
    let operator = env.operator().start().await;
    env.apply(&with_fallback(Pool::jit("pool")).with(json!({"minRunners": 2, "maxRunners": 3}))).await;
    env.is_well("pool", 2).await;
    placed(&env, &operator, 0, 2).await;

    env.kubelet.free_nodes(SPOT);
    placed(&env, &operator, 2, 0).await;
    assert!(!env.is_well("pool", 2).await.is("FallingBack"));
    env.eventually("no registration is left over", async || env.github.runners().len() == 2).await;
    assert!(env.kubelet.pod_counts("pool").peak <= 3);
}

#[tokio::test]
async fn after_three_lost_jobs_new_pods_go_straight_to_the_fallback() {
    let env = TestEnv::new().await;
    let operator = env.operator().start().await;
    env.apply(&with_fallback(Pool::scale_set("pool")).with(json!({"scaleDownDelay": "1s"}))).await;
    for lost in 1..=3 {
        let job = env.run_jobs(1, "pool").await[0];
        assert_eq!(runs_on(&env, job).await, SPOT);
        let pod = pod_of(&env, job);
        env.eventually("the pod is marked busy", async || {
            env.pods().get(&pod).await.unwrap().metadata.labels.unwrap().contains_key(BUSY_LABEL)
        })
        .await;
        env.remove_node_of(&pod).await;
        env.wait_for("pool", "the loss is on record", |pool| pool.failed_jobs().len() == lost).await;
    }
    env.says("pool", "FallingBack", "lost several jobs").await;
    env.github.configure(|github| {
        (github.quirks.lost_job_silence, github.quirks.dead_runner_stays_busy) = (Duration::ZERO, Duration::ZERO);
    });
    env.settled("pool", 0).await;

    env.run_jobs(2, "pool").await;
    placed(&env, &operator, 0, 2).await;
    env.github.finish_jobs();
    jobs_are(&env, JobState::Succeeded, 2).await;
}
