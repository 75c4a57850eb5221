//! The operator's side of keeping jobs alive: marks, and the order of a scale-down. The hook itself
//! runs in `tests/node`.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use testbed::{
    Pool, TestEnv,
    env::BUSY_LABEL,
    github::{Effect, Fault, Quirks, Route},
    kubelet::Play,
};

use super::{all_succeed, busy_pod};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

#[tokio::test]
async fn a_busy_pod_pins_its_node_and_an_idle_one_releases_it() {
    let (env, _operator, _) = TestEnv::running(Pool::token("pool").with(json!({"maxRunners": 1})), 1).await;
    let (job, pod) = busy_pod(&env, "self-hosted").await;
    assert_eq!((&*pod.annotations()[SAFE_TO_EVICT], &*pod.annotations()[DO_NOT_DISRUPT]), ("false", "true"));
    env.github.finish_job(job);
    let pool = env.wait_for("pool", "the label goes", |pool| !pool.pods[0].labels().contains_key(BUSY_LABEL)).await;
    assert_eq!(pool.pods[0].annotations()[SAFE_TO_EVICT], "true");
    assert!(!pool.pods[0].annotations().contains_key(DO_NOT_DISRUPT));
}

/// A job arrives while the operator's call on `route`, the first step of a removal, is under way.
async fn a_job_wins_the_race_with_a_scale_down(pool: Pool, route: Route, quirks: Quirks) {
    let (env, operator, before) = TestEnv::running(pool.with(json!({"scaleDownDelay": "0s"})), 1).await;
    env.github.configure(|settings| settings.quirks = quirks);
    env.github.inject(Fault::new(Effect::Delay(Duration::from_secs(3))).on(route));
    env.edit("pool", json!({"maxRunners": 0})).await;
    env.eventually("the removal has begun", async || !env.github.requests_to(route).is_empty()).await;
    let (job, pod) = busy_pod(&env, "self-hosted").await;
    assert_eq!((pod.name_any(), pod.metadata.deletion_timestamp), (before.pod_names().remove(0), None));
    env.github.heal();
    env.github.finish_job(job);
    all_succeed(&env).await;
    env.settled("pool", 0).await;
    assert_eq!(operator.metric("gar_reconcile_errors_total", &[]).await, None);
}

#[tokio::test]
async fn githubs_refusal_to_deregister_keeps_an_ephemeral_pod() {
    for old_busy_message in [false, true] {
        let quirks = Quirks { old_busy_message, ..Quirks::default() };
        a_job_wins_the_race_with_a_scale_down(Pool::jit("pool"), Route::DeleteRunner, quirks).await;
    }
}

#[tokio::test]
async fn a_fresh_look_up_keeps_a_persistent_pod_that_just_took_a_job() {
    a_job_wins_the_race_with_a_scale_down(Pool::token("pool"), Route::GetRunner, Quirks::default()).await;
}

#[tokio::test]
async fn a_guarded_pod_is_stopped_first_so_a_wrong_busy_flag_kills_no_job() {
    let (env, _operator, pool) = TestEnv::running(Pool::token("pool"), 1).await;
    env.github.alter_runner(&pool.pod_names()[0], |runner| runner.shown_idle = true);
    let job = env.run_jobs(1, "self-hosted").await[0];
    env.edit("pool", json!({"maxRunners": 0})).await;
    let pool = env.wait_for("pool", "the pod is stopped", |pool| pool.pod_names().is_empty()).await;
    assert_eq!(pool.pods[0].metadata.deletion_grace_period_seconds, Some(3600));
    env.readings(3).await;
    assert!(env.github.requests_to(Route::DeleteRunner).is_empty());
    env.github.finish_job(job);
    all_succeed(&env).await;
    env.eventually("the runner is deregistered", async || env.github.runners().is_empty()).await;
}

#[tokio::test]
async fn a_rollout_spares_the_job_of_a_pod_that_still_says_pending() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::StaysPending);
    // At this period no listing shows the job before the rollout begins.
    let pool = Pool::jit("pool").with(json!({"maxRunners": 1, "reconciliationPeriod": "1m"}));
    let operator = env.operator().start().await;
    env.apply(&pool).await;
    let job = env.run_jobs(1, "pool").await[0];
    env.apply(&pool.image("runner:next")).await;

    env.eventually("the pod is spared", async || operator.log().contains("kept a pod after a second look")).await;
    let pod = env.wait_for("pool", "the job is seen", |pool| pool.count("busy") == 1).await.pods.remove(0);
    assert_eq!((pod.status.unwrap().phase.as_deref(), pod.metadata.deletion_timestamp), (Some("Pending"), None));
    env.github.finish_job(job);
    all_succeed(&env).await;
}
