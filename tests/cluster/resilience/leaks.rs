//! Registrations are the whole organization's to run out of.

use serde_json::json;
use testbed::github::{Limits, ORGANIZATION, Route, Runner};
use testbed::{Pool, TestEnv};

#[tokio::test]
async fn a_pool_finds_its_own_among_ten_thousand_foreign_runners() {
    let env = TestEnv::new().await;
    // With limits, a listing of a hundred pages would be paced to one in thirteen seconds.
    env.github.configure(|github| github.limits = Limits::off());
    for number in 0..10_000 {
        env.github.add_runner(Runner::new(ORGANIZATION, &format!("pool-large-{number}")));
    }
    let ghost = "pool-pod-x7k2p";
    env.github.add_runner(Runner::new(ORGANIZATION, ghost));
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 2, "orphanGracePeriod": "1s"}))).await;

    env.is_well("pool", 2).await;
    env.eventually("the ghost is pruned", async || env.github.runner(ghost).is_none()).await;
    assert_eq!(env.github.runners().len(), 10_002);
    assert_eq!(env.github.requests_to(Route::DeleteRunner).len(), 1);
    assert_eq!(env.kubelet.pod_counts("pool").created, 2);
}
