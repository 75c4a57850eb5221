//! Deleting pools, credentials, namespaces, nodes and the operator, in any order.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use testbed::env::TOKEN_SECRET;
use testbed::github::{Effect, Fault, JobState, Route};
use testbed::kubelet::Mishap;
use testbed::{Pool, TestEnv};

use super::*;
use crate::garo_objects;

#[tokio::test]
async fn a_pool_that_vanishes_in_the_middle_of_a_pass_causes_no_error_loop() {
    let (env, operator, neighbour) = running_pool(1, json!({})).await;
    let slow = Fault::new(Effect::Delay(Duration::from_secs(3)));
    env.github.inject(slow.on(Route::RegistrationToken).times(1));
    env.apply(&Pool::token("doomed").with(json!({"repository": "widgets", "minRunners": 3}))).await;
    let minting = || env.github.requests_to(Route::RegistrationToken).last().unwrap().status.is_none();
    env.eventually("the reconcile waits for GitHub", async || minting()).await;
    env.delete("doomed").await;

    env.readings(8).await;
    env.eventually("nothing of the pool is left", async || {
        let secret = env.secrets().get_opt("doomed-regtoken").await.unwrap();
        secret.is_none() && env.pool("doomed").await.pods.is_empty() && env.github.runners().len() == 1
    })
    .await;
    env.readings(2).await;
    let before = env.writes();
    env.readings(4).await;
    assert_eq!(env.writes(), before);
    assert_eq!(operator.complaints(), [""; 0]);
    assert_eq!(env.settled("pool", 1).await.pod_names(), neighbour.pod_names());
}

#[tokio::test]
async fn replacing_the_operator_loses_no_job_and_deletes_nothing() {
    let (env, mut first, _) = running_pool(3, json!({})).await;
    env.run_jobs(2, ANY).await;
    let before = env.wait_for("pool", "two busy", |pool| pool.count("busy") == 2).await;

    assert!(first.terminate().await.success());
    let mut second = env.operator().start().await;
    env.readings(2).await;
    second.kill().await;
    let third = env.operator().start().await;
    env.readings(3).await;

    let after = env.settled("pool", 3).await;
    assert_eq!(after.pod_names(), before.pod_names());
    for field in ["/metadata/uid", "/metadata/generation", "/metadata/finalizers"] {
        assert_eq!(after.object.pointer(field), before.object.pointer(field));
    }
    assert!(env.audit().iter().all(|call| !call.verb.starts_with("delete")));
    assert_eq!(third.complaints(), [""; 0]);
    env.github.finish_jobs();
    env.eventually("both jobs succeed", async || env.github.count_jobs(JobState::Succeeded) == 2).await;
}

#[tokio::test]
async fn deleting_a_pool_removes_its_pods_its_secret_and_its_registrations() {
    let (env, _operator, pool) = running_pool(2, json!({})).await;
    env.kubectl().run(&["delete", "gar", "pool", "--timeout=60s"]).await.unwrap();
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    deregistered(&env, &pool.pod_names()).await;
    env.eventually("the Secret goes", async || env.secrets().get_opt("pool-regtoken").await.unwrap().is_none()).await;
}

#[tokio::test]
async fn garos_finalizer_is_lifted_from_a_pod_whose_pool_is_gone() {
    let env = TestEnv::new().await;
    garo_objects::create_secret(&env, &Value::Null).await;
    garo_objects::create_pod(&env, "pool-pod-x7k2p", &Value::Null).await;
    env.wait_for("pool", "the runner online", |pool| pool.online() == 1).await;
    env.pods().delete("pool-pod-x7k2p", &DeleteParams::default()).await.unwrap();
    let stuck = env.wait_for("pool", "the runner offline", |pool| pool.online() == 0).await;
    assert_eq!(stuck.pods[0].finalizers(), [garo_objects::FINALIZER]);

    let _operator = env.operator().start().await;
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
}

#[tokio::test]
async fn a_pool_deleted_after_its_secret_goes_at_once_and_is_still_cleaned_up() {
    let (env, _operator, pool) = running_pool(2, json!({})).await;
    env.secrets().delete(TOKEN_SECRET, &DeleteParams::default()).await.unwrap();
    env.edit("pool", json!({"maxRunners": 6})).await;
    env.wait_for("pool", "the edit observed", PoolView::is_observed).await;

    env.delete("pool").await;
    assert!(env.pools().get_opt("pool").await.unwrap().is_none());
    deregistered(&env, &pool.pod_names()).await;
}

#[tokio::test]
async fn a_namespace_goes_with_no_operator_running() {
    let (env, mut operator, _) = running_pool(2, json!({})).await;
    operator.kill().await;
    let namespaces = Api::<Namespace>::all(env.client.clone());
    namespaces.delete(&env.namespace, &DeleteParams::default()).await.unwrap();
    env.eventually("the namespace goes", async || namespaces.get_opt(&env.namespace).await.unwrap().is_none()).await;
}

#[tokio::test]
async fn a_runner_that_died_busy_with_its_node_holds_no_slot() {
    let (env, _operator, pool) = running_pool(1, json!({"maxRunners": 1, "orphanGracePeriod": "1s"})).await;
    let dead = pool.pod_names();
    env.run_jobs(1, ANY).await;
    env.wait_for("pool", "one busy", |pool| pool.count("busy") == 1).await;
    env.kubelet.strike(&dead[0], Mishap::NodeLoss);
    env.eventually("the job dies", async || env.github.killed_jobs().len() == 1).await;
    // The node controller evicts the pod, which then stays Terminating.
    env.pods().delete(&dead[0], &DeleteParams::default()).await.unwrap();

    env.run_jobs(1, ANY).await;
    assert!(env.github.runner(&dead[0]).is_some_and(|runner| runner.busy));

    force_delete(&env, &dead[0]).await;
    env.github.configure(|settings| settings.quirks.dead_runner_stays_busy = Duration::ZERO);
    deregistered(&env, &dead).await;
    assert_eq!(env.github.killed_jobs().len(), 1);
}
