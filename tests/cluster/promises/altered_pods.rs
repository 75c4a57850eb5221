//! A webhook or a person changes a pod's name, labels, annotations or owner.

use std::time::Duration;

use kube::ResourceExt;
use testbed::github::{JobSpec, Route};
use testbed::kubelet::POOL_LABEL;
use testbed::webhook::{Change, INJECTED, Webhook, Writes};
use testbed::{Operator, PoolView};

use super::*;

const REVISION: &str = "garo.tietoevry.com/revision";

/// A `JIT` pool of two, whose first pods already pass the webhook.
async fn pool_behind(change: Change, writes: Writes) -> (TestEnv, Webhook, Operator) {
    let env = TestEnv::new().await;
    let webhook = env.webhook().await;
    webhook.change(change, writes);
    let operator = env.operator().start().await;
    env.apply(&sized(Pool::jit("pool"), 2, 2)).await;
    (env, webhook, operator)
}

/// Waits until the pool is as wanted, and fails as soon as it has had more than two live pods.
async fn within_bounds(env: &TestEnv, what: &str, wanted: impl Fn(&PoolView) -> bool) -> PoolView {
    env.wait_for("pool", what, |pool| {
        let counts = env.kubelet.pod_counts("pool");
        assert!(counts.peak <= 2, "{counts:?}");
        wanted(pool)
    })
    .await
}

fn is_whole(pod: &Pod) -> bool {
    pod.labels().contains_key(POOL_LABEL)
        && pod.annotations().contains_key(REVISION)
        && pod.owner_references().len() == 1
}

async fn has_two_whole_pods(env: &TestEnv) -> PoolView {
    within_bounds(env, "two runners whose pods lack nothing, and not Degraded", |pool| {
        pool.has_settled_at(2) && pool.pods.iter().all(is_whole) && !pool.is("Degraded")
    })
    .await
}

/// How many pods and registrations the pool has ever made.
fn made(env: &TestEnv) -> (usize, usize) {
    (env.kubelet.pod_counts("pool").created, env.github.requests_to(Route::JitConfig).len())
}

async fn is_put_back(change: Change) -> (TestEnv, PoolView) {
    let (env, _webhook, _operator) = pool_behind(change, Writes::Creations).await;
    within_bounds(&env, "PodAltered", |pool| {
        assert!(made(&env).0 <= 2, "altered pods are replaced");
        pool.is("PodAltered")
    })
    .await;
    let pool = has_two_whole_pods(&env).await;
    env.readings(3).await;
    assert_eq!(made(&env), (2, 2));

    let (job, pod) = start_job(&env, "pool").await;
    succeeds(&env, job).await;
    is_gone(&env, &pod).await;
    has_two_whole_pods(&env).await;
    assert_eq!(made(&env), (3, 3));
    (env, pool)
}

#[tokio::test]
async fn annotations_that_a_webhook_replaced_are_put_back_beside_its_own() {
    let (_env, pool) = is_put_back(Change::ReplaceAnnotations).await;
    assert!(pool.pods.iter().all(|pod| pod.annotations().contains_key(INJECTED)));
}

#[tokio::test]
async fn labels_that_a_webhook_replaced_are_put_back_beside_its_own() {
    let (_env, pool) = is_put_back(Change::ReplaceLabels).await;
    assert!(pool.pods.iter().all(|pod| pod.labels().contains_key(INJECTED)));
}

#[tokio::test]
async fn an_owner_that_a_webhook_dropped_is_put_back_so_the_pods_go_with_the_pool() {
    let (env, _) = is_put_back(Change::DropOwners).await;
    env.delete("pool").await;
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
}

#[tokio::test]
async fn patches_that_a_webhook_undoes_back_off_and_degrade_the_pool() {
    let (env, webhook, _operator) = pool_behind(Change::ReplaceAnnotations, Writes::CreationsAndUpdates).await;
    within_bounds(&env, "PodAltered and Degraded", |pool| {
        assert!(made(&env).0 <= 2, "altered pods are replaced");
        pool.is("PodAltered") && pool.is("Degraded")
    })
    .await;
    env.readings(3).await;
    let before = env.calls_on_pods("patch");
    env.readings(6).await;
    let patches = env.calls_on_pods("patch") - before;
    assert!(patches <= 6, "{patches} patches of two pods in six periods");

    webhook.mend();
    has_two_whole_pods(&env).await;
    assert_eq!(made(&env), (2, 2));
}

#[tokio::test]
async fn pods_without_the_label_run_jobs_and_are_removed_and_the_pool_heals_with_the_webhook() {
    let (env, webhook, _operator) = pool_behind(Change::ReplaceLabels, Writes::CreationsAndUpdates).await;
    let (job, pod) = start_job(&env, "pool").await;
    succeeds(&env, job).await;
    is_gone(&env, &pod).await;
    within_bounds(&env, "PodAltered and Degraded", |pool| pool.is("PodAltered") && pool.is("Degraded")).await;

    let last = env.run_jobs(2, "pool").await;
    webhook.mend();
    for job in last {
        succeeds(&env, job).await;
    }
    within_bounds(&env, "new pods", |_| made(&env).0 >= 5).await;
    has_two_whole_pods(&env).await;
    assert_eq!(made(&env), (5, 5));
}

#[tokio::test]
async fn a_new_operator_counts_the_pods_that_lack_the_label() {
    let (env, _webhook, mut first) = pool_behind(Change::ReplaceLabels, Writes::CreationsAndUpdates).await;
    let jobs = env.run_jobs(2, "pool").await;
    first.kill().await;
    let _second = env.operator().start().await;
    env.readings(5).await;
    within_bounds(&env, "two busy, and PodAltered", |pool| pool.count("busy") == 2 && pool.is("PodAltered")).await;
    assert_eq!(made(&env), (2, 2));
    for job in jobs {
        succeeds(&env, job).await;
    }
}

#[tokio::test]
async fn a_renamed_pod_is_deleted_and_creation_backs_off() {
    let (env, webhook, _operator) = pool_behind(Change::Rename, Writes::Creations).await;
    within_bounds(&env, "PodAltered", |pool| pool.is("PodAltered")).await;
    within_bounds(&env, "a pause of 3 s between pods", |_| {
        assert!(made(&env).0 <= 10, "creation does not back off: {:?}", pauses_between_pods(&env));
        pauses_between_pods(&env).iter().any(|&pause| pause >= 3.0)
    })
    .await;

    webhook.mend();
    let pool = has_two_whole_pods(&env).await;
    assert!(pool.pod_names().iter().all(|name| name.starts_with("pool-")));
    env.eventually("no other registration is left", async || env.github.runners().len() == 2).await;
}

#[tokio::test]
async fn a_busy_pod_that_is_stripped_of_its_label_keeps_its_slot_and_its_job() {
    let (env, _operator, _) = TestEnv::running(sized(Pool::jit("pool"), 4, 4), 4).await;
    let jobs = env.run_jobs(4, "pool").await;
    let pod = env.wait_for("pool", "four busy", |pool| pool.count("busy") == 4).await.pod_names().remove(0);
    let waiting = env.github.queue_job(JobSpec::on(&["pool"]).lasting(Duration::ZERO));

    env.pods().patch(&pod, &Default::default(), &metadata_patch(json!({"labels": {POOL_LABEL: null}}))).await.unwrap();
    env.wait_for("pool", "PodAltered", |pool| {
        assert_eq!(env.kubelet.pod_counts("pool").peak, 4);
        pool.message("PodAltered").contains(&pod)
    })
    .await;
    pod_becomes(&env, &pod, "labelled again", is_whole).await;
    env.readings(3).await;
    assert_eq!((made(&env), env.github.job(waiting).state), ((4, 4), JobState::Queued));

    for job in jobs.into_iter().chain([waiting]) {
        succeeds(&env, job).await;
    }
    assert_eq!(env.kubelet.pod_counts("pool").peak, 4);
}
