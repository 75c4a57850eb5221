//! Whose runner is whose, and what becomes of those without a pod.

use serde_json::json;
use testbed::bed::{Parts, TOKEN_KEY, crd, private_plane};
use testbed::github::{Grant, ORGANIZATION, Route, Runner};
use testbed::{Bed, Pool};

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
fn haunt(bed: &Bed, pods: &[String]) {
    let runner = |name: &str| Runner::new(ORGANIZATION, name);
    let own = [runner(&pods[0]).idle(), runner(&pods[1]), runner(&pods[2]).busy(), runner(&pods[3]).undeletable()];
    for ghost in own.into_iter().chain([runner(GAROS_OFFLINE), runner(GAROS_IDLE).idle()]) {
        if bed.github.runner(&ghost.name).is_some() {
            bed.github.remove_runner(&ghost.name);
        }
        bed.github.add_runner(ghost);
    }
    for name in STRANGERS {
        bed.github.add_runner(runner(name));
    }
}

async fn assert_ghosts_are_laid(bed: &Bed, old: &[String]) {
    let [idle, offline, busy, undeletable] = old else { panic!("four runners") };
    let refilled = bed.settled("pool", 4).await;
    assert!(old.iter().all(|name| !refilled.has_pod(name)));

    deregistered(bed, &[idle.clone(), offline.clone(), GAROS_OFFLINE.into()]).await;
    assert!(bed.reports("pool", "OrphanUndeletable").await.message("OrphanUndeletable").contains(undeletable));
    let reported = bed.reports("pool", "UnclaimedRunners").await;
    let unclaimed = reported.message("UnclaimedRunners");
    assert!(unclaimed.contains(GAROS_IDLE) && unclaimed.contains("pruneUnclaimed"), "{unclaimed}");

    let deletions = |name: &str| {
        let path = format!("/runners/{}", bed.github.runner(name).expect("it is still registered").id);
        bed.github.requests_to(Route::DeleteRunner).iter().filter(|call| call.uri.ends_with(&path)).count()
    };
    bed.eventually("the deletion is retried", async || deletions(undeletable) >= 2).await;
    assert_eq!((deletions(busy), deletions(GAROS_IDLE)), (0, 0));

    bed.github.alter_runner(busy, |runner| runner.busy = false);
    bed.github.alter_runner(undeletable, |runner| runner.undeletable = false);
    bed.edit("pool", json!({"pruneUnclaimed": true})).await;
    deregistered(bed, &[busy.clone(), undeletable.clone(), GAROS_IDLE.into()]).await;
    let healed = bed
        .wait_for("pool", "nothing left to report", |pool| {
            pool.count("orphans") + pool.count("unclaimed") == 0 && !pool.is("OrphanUndeletable")
        })
        .await;
    assert_eq!(healed.pod_names(), refilled.pod_names());
    assert_eq!(STRANGERS.map(deletions), [0; 3]);
}

#[tokio::test]
async fn a_pool_with_no_pods_and_dangling_runners_refills_and_prunes_them() {
    let bed = Bed::new().await;
    let mut operator = bed.operator().start().await;
    bed.apply(&pool_of_four()).await;
    let old = bed.settled("pool", 4).await.pod_names();

    operator.kill().await;
    for pod in &old {
        force_delete(&bed, pod).await;
    }
    haunt(&bed, &old);
    let _operator = bed.operator().start().await;
    assert_ghosts_are_laid(&bed, &old).await;
}

#[tokio::test]
async fn a_recreated_pool_prunes_its_predecessors_runners_with_no_restart() {
    let bed = Bed::new().await;
    let _operator = bed.operator().start().await;
    bed.apply(&pool_of_four()).await;
    let old = bed.settled("pool", 4).await.pod_names();

    for name in &old {
        bed.github.alter_runner(name, |runner| runner.undeletable = true);
    }
    bed.delete("pool").await;
    bed.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    haunt(&bed, &old);
    bed.apply(&pool_of_four()).await;
    assert_ghosts_are_laid(&bed, &old).await;
}

#[tokio::test]
async fn dangling_runners_cost_no_capacity_while_their_grace_period_runs() {
    let (bed, _operator, pool) = running_pool(2, json!({"maxRunners": 2})).await;
    let old = pool.pod_names();
    for name in &old {
        bed.github.alter_runner(name, |runner| runner.undeletable = true);
        force_delete(&bed, name).await;
    }
    let unseen = format!("{}-zzzzzz", old[0].rsplit_once('-').unwrap().0);
    bed.github.add_runner(Runner::new(ORGANIZATION, &unseen));

    bed.wait_for("pool", "two new runners and three orphans", |pool| {
        pool.has_settled_at(2) && pool.count("orphans") == 3
    })
    .await;
    bed.readings(3).await;
    assert!(bed.github.runner(&unseen).is_some(), "the default grace period is five minutes");
}

/// Settings under which a pool that mistook a runner for its own would soon delete it.
fn eager(name: &str, size: usize) -> Pool {
    let spec = json!({"minRunners": size, "labels": ["shared"], "orphanGracePeriod": "1s", "pruneUnclaimed": true});
    Pool::token(name).with(spec)
}

#[tokio::test]
async fn two_clusters_with_one_pool_name_leave_each_others_runners_alone() {
    let east = Bed::new().await;
    let plane = Some(private_plane(&crd()).await);
    let west =
        Bed::from(Parts { plane, namespace: Some(east.namespace.clone()), github: Some(east.github.clone()) }).await;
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
    let bed = Bed::new().await;
    let _operator = bed.operator().start().await;
    bed.apply(&eager("pool", 1)).await;
    bed.apply(&eager("pool-large", 3)).await;
    bed.settled("pool", 1).await;
    let large = bed.settled("pool-large", 3).await.pod_names();

    bed.readings(4).await;
    assert_eq!(bed.github.requests_to(Route::DeleteRunner).len(), 0);
    bed.delete("pool").await;
    bed.eventually("the small pool's runner goes", async || bed.github.runners().len() == 3).await;
    bed.readings(3).await;
    assert_eq!(bed.settled("pool-large", 3).await.pod_names(), large);
}

#[tokio::test]
async fn the_runners_of_a_neighbour_with_another_credential_or_registration_are_no_orphans() {
    let (bed, _operator, _) = running_pool(2, json!({})).await;
    bed.github.add_token("another", Grant::default());
    bed.put_secret("another", &[(TOKEN_KEY, "another")]).await;
    bed.apply(&Pool::token("second").with(json!({"tokenRef": {"name": "another"}}))).await;
    bed.apply(&Pool::scale_set("third").with(json!({"minRunners": 1}))).await;
    bed.settled("second", 1).await;
    bed.settled("third", 1).await;

    let rosters = ["pool", "second", "third"];
    bed.readings(3 * rosters.len()).await;
    for name in rosters {
        assert_eq!(bed.pool(name).await.count("orphans"), 0, "{name}");
    }
}
