//! Whose runner is whose, and what becomes of those without a pod.

use serde_json::json;
use testbed::env::{Parts, TOKEN_KEY, crd, private_plane};
use testbed::github::{Grant, ORGANIZATION, Route, Runner};
use testbed::{Pool, TestEnv};

use super::*;

/// Only the clock is shortened: every other setting is the default.
fn pool_of_four() -> Pool {
    Pool::token("pool").with(json!({"minRunners": 4, "maxRunners": 4, "orphanGracePeriod": "2s"}))
}

const GAROS_OFFLINE: &str = "pool-pod-x7k2p";
const GAROS_IDLE: &str = "pool-pod-b4n9z";
const STRANGERS: [&str; 3] = ["laptop", "pool-1", "pool-large-pod-x7k2p"];

/// Leaves the four runners of `pods`, which are gone, idle, offline, busy and undeletable. Adds two
/// of garo's and some strangers.
fn haunt(env: &TestEnv, pods: &[String]) {
    let runner = |name: &str| Runner::new(ORGANIZATION, name);
    let own = [runner(&pods[0]).idle(), runner(&pods[1]), runner(&pods[2]).busy(), runner(&pods[3]).undeletable()];
    for ghost in own.into_iter().chain([runner(GAROS_OFFLINE), runner(GAROS_IDLE).idle()]) {
        if env.github.runner(&ghost.name).is_some() {
            env.github.remove_runner(&ghost.name);
        }
        env.github.add_runner(ghost);
    }
    for name in STRANGERS {
        env.github.add_runner(runner(name));
    }
}

async fn assert_ghosts_are_laid(env: &TestEnv, old: &[String]) {
    let [idle, offline, busy, undeletable] = old else { panic!("four runners") };
    let refilled = env.settled("pool", 4).await;
    assert!(old.iter().all(|name| !refilled.has_pod(name)));

    deregistered(env, &[idle.clone(), offline.clone(), GAROS_OFFLINE.into()]).await;
    assert!(env.reports("pool", "OrphanUndeletable").await.message("OrphanUndeletable").contains(undeletable));
    let reported = env.reports("pool", "UnclaimedRunners").await;
    let unclaimed = reported.message("UnclaimedRunners");
    assert!(unclaimed.contains(GAROS_IDLE) && unclaimed.contains("pruneUnclaimed"), "{unclaimed}");

    let deletions = |name: &str| {
        let path = format!("/runners/{}", env.github.runner(name).expect("it is still registered").id);
        env.github.requests_to(Route::DeleteRunner).iter().filter(|call| call.uri.ends_with(&path)).count()
    };
    env.eventually("the deletion is retried", async || deletions(undeletable) >= 2).await;
    assert_eq!((deletions(busy), deletions(GAROS_IDLE)), (0, 0));

    env.github.alter_runner(busy, |runner| runner.busy = false);
    env.github.alter_runner(undeletable, |runner| runner.undeletable = false);
    env.edit("pool", json!({"pruneUnclaimed": true})).await;
    deregistered(env, &[busy.clone(), undeletable.clone(), GAROS_IDLE.into()]).await;
    let healed = env
        .wait_for("pool", "nothing left to report", |pool| {
            pool.count("orphans") + pool.count("unclaimed") == 0 && !pool.is("OrphanUndeletable")
        })
        .await;
    assert_eq!(healed.pod_names(), refilled.pod_names());
    assert_eq!(STRANGERS.map(deletions), [0; 3]);
}

#[tokio::test]
async fn a_pool_with_no_pods_and_dangling_runners_refills_and_prunes_them() {
    let env = TestEnv::new().await;
    let mut operator = env.operator().start().await;
    env.apply(&pool_of_four()).await;
    let old = env.settled("pool", 4).await.pod_names();

    operator.kill().await;
    for pod in &old {
        force_delete(&env, pod).await;
    }
    haunt(&env, &old);
    let _operator = env.operator().start().await;
    assert_ghosts_are_laid(&env, &old).await;
}

#[tokio::test]
async fn a_recreated_pool_prunes_its_predecessors_runners_with_no_restart() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&pool_of_four()).await;
    let old = env.settled("pool", 4).await.pod_names();

    for name in &old {
        env.github.alter_runner(name, |runner| runner.undeletable = true);
    }
    env.delete("pool").await;
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    haunt(&env, &old);
    env.apply(&pool_of_four()).await;
    assert_ghosts_are_laid(&env, &old).await;
}

/// Settings under which a pool that mistook a runner for its own would soon delete it.
fn eager(name: &str, size: usize) -> Pool {
    let spec = json!({"minRunners": size, "labels": ["shared"], "orphanGracePeriod": "1s", "pruneUnclaimed": true});
    Pool::token(name).with(spec)
}

#[tokio::test]
async fn two_clusters_with_one_pool_name_leave_each_others_runners_alone() {
    let east = TestEnv::new().await;
    let plane = Some(private_plane(&crd()).await);
    let west =
        TestEnv::from(Parts { plane, namespace: Some(east.namespace.clone()), github: Some(east.github.clone()) })
            .await;
    let operators = [east.operator().start().await, west.operator().start().await];
    east.apply(&eager("pool", 2)).await;
    west.apply(&eager("pool", 3)).await;
    east.settled("pool", 2).await;
    let western = west.settled("pool", 3).await.pod_names();

    // An offline runner is the most tempting of all.
    east.github.alter_runner(&western[0], |runner| runner.shown_offline = true);
    east.readings(10).await;
    assert_eq!(east.github.requests_to(Route::DeleteRunner).len(), 0);
    assert_eq!(east.github.runners().len(), 5);
    let pool = east.settled("pool", 2).await;
    assert_eq!([pool.count("currentSize"), pool.count("orphans"), pool.count("unclaimed")], [2, 0, 0]);
    assert_eq!(operators.map(|operator| operator.complaints()).concat(), [""; 0]);
}

#[tokio::test]
async fn pools_whose_names_share_a_prefix_leave_each_other_alone() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&eager("pool", 1)).await;
    env.apply(&eager("pool-large", 3)).await;
    env.settled("pool", 1).await;
    let large = env.settled("pool-large", 3).await.pod_names();

    env.readings(4).await;
    assert_eq!(env.github.requests_to(Route::DeleteRunner).len(), 0);
    env.delete("pool").await;
    env.eventually("the small pool's runner goes", async || env.github.runners().len() == 3).await;
    env.readings(3).await;
    assert_eq!(env.settled("pool-large", 3).await.pod_names(), large);
}

#[tokio::test]
async fn the_runners_of_a_neighbour_with_another_credential_or_registration_are_no_orphans() {
    let (env, _operator, _) = running_pool(2, json!({})).await;
    env.github.add_token("another", Grant::default());
    env.put_secret("another", &[(TOKEN_KEY, "another")]).await;
    env.apply(&Pool::token("second").with(json!({"tokenRef": {"name": "another"}}))).await;
    env.apply(&Pool::scale_set("third").with(json!({"minRunners": 1}))).await;
    env.settled("second", 1).await;
    env.settled("third", 1).await;

    let pools = ["pool", "second", "third"];
    env.readings(3 * pools.len()).await;
    for name in pools {
        assert_eq!(env.pool(name).await.count("orphans"), 0, "{name}");
    }
}
