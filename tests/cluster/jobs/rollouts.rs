//! Replacing runners when the spec changes, without a gap in capacity.

use serde_json::json;
use testbed::{
    Pool, PoolView, TestEnv,
    github::{ORGANIZATION, Route},
};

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
async fn a_new_operator_process_and_unrelated_edits_replace_nothing() {
    let (env, mut operator, before) = TestEnv::running(Pool::jit("pool").with(json!({"minRunners": 2})), 2).await;
    operator.terminate().await;
    let _operator = env.operator().start().await;
    env.edit("pool", json!({"maxRunners": 9, "minTtl": "1h", "drainTimeout": "30m"})).await;
    env.readings(4).await;
    assert_eq!(env.settled("pool", 2).await.pod_names(), before.pod_names());
    assert_eq!(env.github.requests_to(Route::JitConfig).len(), 2);
}
