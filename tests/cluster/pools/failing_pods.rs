//! Pods that end, fail, never start or never register.

use std::time::Duration;

use kube::api::Patch;
use serde_json::json;
use testbed::kubelet::{Mishap, Play};
use testbed::{Pool, TestEnv};

use super::*;

async fn replaced(env: &TestEnv, pod: &str, size: usize) -> PoolView {
    let what = format!("{size} runners, and {pod} gone");
    env.wait_for("pool", &what, |pool| pool.has_settled_at(size) && !pool.has_pod(pod)).await
}

#[tokio::test]
async fn an_evicted_pod_is_replaced_and_the_reason_recorded() {
    let (env, _operator, pool) = running_pool(1, json!({"maxRunners": 1})).await;
    let evicted = pool.pod_names();
    env.kubelet.strike(&evicted[0], Mishap::Eviction);
    replaced(&env, &evicted[0], 1).await;
    env.event("pool", "Evicted").await;
    deregistered(&env, &evicted).await;
}

#[tokio::test]
async fn an_evicted_pod_can_be_kept_for_inspection_and_holds_no_slot() {
    let env = TestEnv::new().await;
    let _operator = env.operator().env("GARO_DELETE_EVICED_PODS", "false").start().await;
    env.apply(&Pool::token("pool").with(json!({"maxRunners": 1}))).await;
    let evicted = env.settled("pool", 1).await.pod_names().remove(0);
    env.kubelet.strike(&evicted, Mishap::Eviction);
    env.wait_for("pool", "a second pod online", |pool| pool.pods.len() == 2 && pool.online() == 1).await;
    env.readings(3).await;
    assert!(env.pool("pool").await.pod_names().contains(&evicted));
}

#[tokio::test]
async fn a_pod_whose_init_container_fails_is_replaced_and_the_container_named() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::InitFails);
    let _operator = env.operator().start().await;
    let spec = json!({"restartPolicy": "Never", "initContainers": [{"name": "warm-cache", "image": "busybox"}]});
    env.apply(&Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(spec)).await;
    env.event("pool", "warm-cache").await;
    env.kubelet.play(Play::Normal);
    env.settled("pool", 1).await;
}

#[tokio::test]
async fn exit_code_143_after_the_hook_is_no_failure() {
    let env = TestEnv::new().await;
    let operator = env.operator().start().await;
    for pool in [Pool::token("token"), Pool::jit("jit"), Pool::scale_set("set")] {
        let name = pool.name();
        env.apply(&pool.clone().with(json!({"minRunners": 1, "maxRunners": 1}))).await;
        let pod = env.settled(name, 1).await.pod_names().remove(0);
        // The finalizer keeps the ended pod in the operator's sight.
        let hold = |list| Patch::Merge(json!({"metadata": {"finalizers": list}}));
        env.pods().patch(&pod, &Default::default(), &hold(json!(["example.com/hold"]))).await.unwrap();

        env.pods().delete(&pod, &Default::default()).await.unwrap();

        let state =
            async || json!(env.pods().get(&pod).await.unwrap())["status"]["containerStatuses"][0]["state"].take();
        env.eventually("the runner ends with 143", async || state().await["terminated"]["exitCode"] == 143).await;
        let seen = env.wait_for(name, "a replacement", |pool| pool.pods.len() == 2 && pool.count("idle") == 1).await;
        assert!(!seen.is("PodsFailing"), "{}", seen.status());
        env.pods().patch(&pod, &Default::default(), &hold(json!(null))).await.unwrap();
        env.is_well(name, 1).await;
        assert!(env.events(name).await.iter().all(|event| event.type_.as_deref() == Some("Normal")));
    }
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn a_runner_that_retries_for_minutes_is_replaced_after_the_startup_timeout() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::SlowStart(Duration::from_secs(5)));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"maxRunners": 1}))).await;
    let pod = env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await.pod_names().remove(0);
    env.kubelet.play(Play::Normal);
    env.eventually("its Secret is there", async || env.secrets().get(&pod).await.is_ok()).await;
    let config = env.secrets().get(&pod).await.unwrap().data.unwrap().into_values().next().unwrap();

    // The pod's runner finds its config in use, and from then on only pauses and tries again.
    let other = env.github.connect(str::from_utf8(&config.0).unwrap()).unwrap();
    env.wait_for("pool", "the pod runs", |pool| json!(pool.pods[0])["status"]["phase"] == "Running").await;
    env.readings(2).await;
    drop(other);
    env.edit("pool", json!({"startupTimeout": "3s"})).await;

    env.event("pool", "its runner is not online").await;
    replaced(&env, &pod, 1).await;
    deregistered(&env, &[pod]).await;
}

#[tokio::test]
async fn an_admission_refusal_is_shown_on_the_pool_which_recovers_unaided() {
    let env = TestEnv::new().await;
    env.create_quota("no-pods", "pods=0").await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 30, "maxRunners": 30}))).await;

    assert!(env.reports("pool", "PodRefused").await.message("PodRefused").contains("exceeded quota: no-pods"));
    env.event("pool", "exceeded quota: no-pods").await;
    let refusals = env.audit().iter().filter(|call| call.response.code == 403).count();
    assert!((1..30).contains(&refusals), "creation goes on after a refusal: {refusals} calls");

    env.kubectl().run(&["delete", "quota", "no-pods"]).await.unwrap();
    assert!(!env.settled("pool", 30).await.is("PodRefused"));
}

#[tokio::test]
async fn a_template_that_the_api_server_refuses_is_shown_on_the_pool() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").container(json!({"resources": {"limits": {"memmory": "1Gi"}}}))).await;
    assert!(env.reports("pool", "PodRefused").await.message("PodRefused").contains("memmory"));
    env.apply(&Pool::token("pool")).await;
    env.settled("pool", 1).await;
}
