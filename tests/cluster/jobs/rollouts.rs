//! Replacing runners when the spec changes, without a gap in capacity.

use serde_json::{Value, json};
use testbed::{
    Pool, PoolView, TestEnv,
    github::{Fault, ORGANIZATION, Route},
    kubelet::Play,
};

use super::{all_succeed, busy_pod};

fn image(name: &str) -> Value {
    json!({"podTemplateSpec": {"spec": {"containers": [{"name": "runner", "image": name}]}}})
}

/// Waits until no pod of `old` is left, and checks that `floor` runners are online all the while.
async fn replaced(env: &TestEnv, old: &PoolView, size: usize, floor: usize) -> PoolView {
    env.wait_for("pool", "every pod is new", |pool| {
        let online = env.github.runners().iter().filter(|runner| runner.online).count();
        assert!(online >= floor, "only {online} runners are online");
        pool.has_settled_at(size) && old.pod_names().iter().all(|name| !pool.has_pod(name))
    })
    .await
}

#[tokio::test]
async fn a_new_template_replaces_idle_runners_gradually_and_lets_busy_ones_finish() {
    let (env, _operator, old) =
        TestEnv::running(Pool::jit("pool").with(json!({"minRunners": 4, "maxRunners": 9})), 4).await;
    let (job, _) = busy_pod(&env, "pool").await;
    env.edit("pool", image("runner:2")).await;
    env.wait_for("pool", "only the busy pod is old", |pool| {
        assert!(env.github.runners().iter().filter(|runner| runner.online).count() >= 4);
        pool.has_settled_at(4) && pool.count("outdated") == 1
    })
    .await;
    assert_eq!(env.kubelet.pod_counts("pool").peak, 5);
    env.github.finish_job(job);
    all_succeed(&env).await;
    replaced(&env, &old, 4, 3).await;
}

#[tokio::test]
async fn labels_group_scope_and_registration_each_cause_a_rollout() {
    let (env, _operator, mut pool) = TestEnv::running(Pool::token("pool"), 1).await;
    let group = env.github.add_group(ORGANIZATION, "builders");
    let changes = [
        json!({"labels": ["gpu"]}),
        json!({"registration": "JIT"}),
        json!({"runnerGroup": "builders"}),
        json!({"registration": "ScaleSet"}),
        json!({"repository": "widgets", "runnerGroup": null}),
        json!({"registration": "Token"}),
    ];
    for change in changes {
        env.edit("pool", change.clone()).await;
        pool = replaced(&env, &pool, 1, 1).await;
        assert_eq!(pool.runners[0].group == group, pool.object["spec"]["runnerGroup"].is_string(), "{change}");
        env.eventually("the old registration goes", async || env.github.runners().len() == 1).await;
    }
    assert_eq!(pool.runners[0].scope.to_string(), "acme/widgets");
    env.eventually("both scale sets go", async || env.github.scale_sets().is_empty()).await;
}

#[tokio::test]
async fn a_broken_image_never_empties_a_pool_even_at_its_maximum() {
    for (max, online) in [(5, 3), (3, 2)] {
        let spec = json!({"minRunners": 3, "maxRunners": max, "startupTimeout": "3s"});
        let (env, _operator, old) = TestEnv::running(Pool::jit("pool").with(spec), 3).await;
        env.kubelet.play_image("broken", Play::UnpullableImage);
        let created = env.kubelet.pod_counts("pool").created;
        env.edit("pool", image("broken")).await;
        env.eventually("a second pod is tried", async || env.kubelet.pod_counts("pool").created >= created + 2).await;
        let pool = env.reports("pool", "ImagePullFailed").await;
        assert!(pool.is("Ready") && pool.online() == online, "{} online", pool.online());
        env.edit("pool", image("mended")).await;
        replaced(&env, &old, 3, online).await;
        assert!(env.kubelet.pod_counts("pool").peak <= max);
    }
}

#[tokio::test]
async fn a_rollout_resumes_after_an_outage_and_a_restart() {
    let (env, mut operator, old) = TestEnv::running(Pool::jit("pool").with(json!({"minRunners": 2})), 2).await;
    env.github.inject(Fault::status(503));
    env.edit("pool", image("runner:2")).await;
    let pool =
        env.wait_for("pool", "GitHubUnavailable", |pool| pool.is_observed() && pool.is("GitHubUnavailable")).await;
    assert_eq!(pool.pod_names(), old.pod_names());
    operator.kill().await;
    env.github.heal();
    let _operator = env.operator().start().await;
    replaced(&env, &old, 2, 2).await;
}

#[tokio::test]
async fn a_new_operator_process_and_unrelated_edits_replace_nothing() {
    let (env, mut operator, before) = TestEnv::running(Pool::jit("pool").with(json!({"minRunners": 2})), 2).await;
    operator.terminate().await;
    let _operator = env.operator().start().await;
    env.edit("pool", json!({"maxRunners": 9, "minTtl": "1h", "drainTimeout": "30m"})).await;
    env.readings(4).await;
    assert_eq!(env.settled("pool", 2).await.pod_names(), before.pod_names());
    assert_eq!(env.github.requests_to(Route::JitConfig).len(), 2);
}

#[tokio::test]
async fn idle_runners_are_recycled_at_their_maximum_age() {
    let (env, operator, old) = TestEnv::running(Pool::token("pool"), 1).await;
    env.edit("pool", json!({"maxRunnerAge": "5s"})).await;
    replaced(&env, &old, 1, 1).await;
    assert!(operator.metric("gar_removals_total", &[("reason", "too_old")]).await >= Some(1.0));
}

#[tokio::test]
async fn a_paused_pool_keeps_its_pods_and_says_so() {
    let (env, _operator, old) = TestEnv::running(Pool::jit("pool"), 1).await;
    env.edit("pool", json!({"paused": true, "minRunners": 3, "labels": ["new"]})).await;
    env.reports("pool", "Paused").await;
    env.readings(3).await;
    assert_eq!(env.pool("pool").await.pod_names(), old.pod_names());
    env.edit("pool", json!({"paused": false})).await;
    assert!(!replaced(&env, &old, 3, 1).await.is("Paused"));
}
