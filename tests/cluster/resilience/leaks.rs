//! Registrations are the whole organization's to run out of.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::json;
use testbed::github::{Limits, ORGANIZATION, Route, Runner};
use testbed::kubelet::Play;
use testbed::{Pool, TestEnv};

#[tokio::test]
async fn runners_that_register_and_crash_are_slowed_down_and_leave_no_registrations() {
    let env = TestEnv::new().await;
    env.kubelet.play_image("crashes", Play::Exits(1));
    env.kubelet.play_image("gives-up", Play::ExitsIdle);
    let pools = [
        Pool::jit("jit").image("crashes"),
        Pool::scale_set("set").image("crashes"),
        Pool::token("token").image("gives-up").pod_spec(json!({"restartPolicy": "Never"})),
    ]
    .map(|pool| pool.with(json!({"minRunners": 2, "maxRunners": 2})));
    let _operator = env.operator().start().await;
    let began = Instant::now();
    for pool in &pools {
        env.apply(pool).await;
    }

    // Three rounds of two pods, then one at a time, after waits of 1, 2, 4 and 8 seconds.
    let most_registered = Cell::new(0);
    let created = || pools.each_ref().map(|pool| env.kubelet.pod_counts(pool.name()).created);
    env.eventually("every pool has tried seven pods", async || {
        most_registered.set(most_registered.get().max(env.github.runners().len()));
        let too_soon = began.elapsed() < Duration::from_secs(15) && created().iter().any(|&pods| pods > 10);
        assert!(!too_soon, "{:?} pods in {:?}", created(), began.elapsed());
        created().iter().all(|&pods| pods >= 7)
    })
    .await;
    assert!(most_registered.get() <= 15, "{} registrations at once", most_registered.get());
    for pool in &pools {
        env.reports(pool.name(), "Degraded").await;
    }

    for pool in &pools {
        env.apply(&pool.clone().image("mended")).await;
    }
    for pool in &pools {
        env.settled(pool.name(), 2).await;
    }
    env.eventually("only the six live runners are registered", async || env.github.runners().len() == 6).await;
}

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
