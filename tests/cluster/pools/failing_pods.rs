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
async fn a_pod_that_has_finished_is_replaced() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let pool = Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(json!({"restartPolicy": "Never"}));
    env.apply(&pool.container(json!({"env": [{"name": "ACTIONS_RUNNER_INPUT_EPHEMERAL", "value": "true"}]}))).await;
    for _ in 0..3 {
        let job = env.run_jobs(1, ANY).await[0];
        env.github.finish_job(job);
        let pool = replaced(&env, &env.github.job(job).runner_name.unwrap(), 1).await;
        assert!(!pool.is("Degraded"));
    }
}

/// Pods that fail in this way are named on the pool, slow it down, and are forgotten once one works.
async fn backs_off_and_recovers(play: Play, cause: &str) {
    let env = TestEnv::new().await;
    env.kubelet.play(play);
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(json!({"restartPolicy": "Never"}))).await;
    env.eventually("a third try", async || env.kubelet.pod_counts("pool").created >= 3).await;
    let failing = env.reports("pool", "PodsFailing").await;
    let message = failing.message("PodsFailing");
    assert!(message.contains(cause), "{message}");

    let calls = env.audit().into_iter();
    let tries: Vec<_> = calls.filter(|call| call.verb == "create" && call.object.resource == "pods").collect();
    // One of the first is the dry run that checks the template.
    let [.., previous, last] = &tries[..] else { panic!("{tries:?}") };
    let pause = previous.at.duration_until(last.at);
    assert!(pause.as_secs() >= 1, "the last try came after {pause:#}");

    env.kubelet.play(Play::Normal);
    env.run_jobs(1, ANY).await;
    env.is_well("pool", 1).await;
    assert_eq!(env.kubelet.pod_counts("pool").peak, 1);
}

#[tokio::test]
async fn pods_that_the_kubelet_rejects_are_replaced_with_a_back_off() {
    backs_off_and_recovers(Play::Rejected, "OutOfcpu").await;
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
async fn pods_that_crash_at_once_are_replaced_with_a_back_off() {
    backs_off_and_recovers(Play::Exits(42), "42").await;
}

#[tokio::test]
async fn a_version_refused_with_exit_code_0_is_named_and_slows_every_kind_of_pool_down() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::OutdatedAtSession);
    let _operator = env.operator().start().await;
    let token = Pool::token("token").pod_spec(json!({"restartPolicy": "Never"}));
    let pools = [token, Pool::jit("jit"), Pool::scale_set("set")];
    for pool in &pools {
        env.apply(&pool.clone().with(json!({"minRunners": 1, "maxRunners": 1}))).await;
    }
    for pool in &pools {
        env.says(pool.name(), "RunnerExitedEarly", "outdated runner version").await;
        env.reports(pool.name(), "Degraded").await;
    }

    // The waits are 2 s, 4 s and 8 s by now. Unchecked, these pods come and go several times a second.
    let created = || pools.each_ref().map(|pool| env.kubelet.pod_counts(pool.name()).created);
    let before = created();
    let are_few = async || created().into_iter().zip(before).all(|(now, before)| now <= before + 4);
    env.holds("new pods are few", Duration::from_secs(8), are_few).await;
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
async fn correcting_the_image_replaces_pods_that_cannot_pull_at_once() {
    let env = TestEnv::new().await;
    env.kubelet.play_image("runner:no-such-tag", Play::UnpullableImage);
    let _operator = env.operator().start().await;
    let pool = Pool::token("pool").with(json!({"minRunners": 2, "maxRunners": 2}));
    env.apply(&pool.clone().image("runner:no-such-tag")).await;
    assert!(env.reports("pool", "ImagePullFailed").await.message("ImagePullFailed").contains("runner:no-such-tag"));

    // Far sooner than the ten minutes of `startupTimeout`.
    env.apply(&pool).await;
    env.wait_for("pool", "health", |pool| pool.has_settled_at(2) && !pool.is("ImagePullFailed")).await;
    assert_eq!(env.kubelet.pod_counts("pool").peak, 2);
}

#[tokio::test]
async fn a_pod_that_cannot_be_scheduled_is_named_and_stops_no_scaling() {
    let (env, _operator, _) = running_pool(1, json!({})).await;
    env.kubelet.play(Play::Unschedulable);
    env.edit("pool", json!({"minRunners": 2})).await;
    assert!(env.reports("pool", "Unschedulable").await.message("Unschedulable").contains("Insufficient cpu"));

    env.kubelet.play(Play::Normal);
    env.edit("pool", json!({"minRunners": 4})).await;
    env.wait_for("pool", "three online", |pool| pool.online() == 3).await;
}

/// A pool that has worked replaces a pod that is stuck in this way, after `startupTimeout`.
async fn replaces_after_the_deadline(play: Play, reason: &str) {
    let (env, _operator, first) = running_pool(1, json!({"maxRunners": 2})).await;
    env.kubelet.play(play);
    env.edit("pool", json!({"minRunners": 2})).await;
    let mut pods = env.wait_for("pool", "a second pod", |pool| pool.count("starting") == 1).await.pod_names();
    pods.retain(|pod| !first.has_pod(pod));
    env.readings(3).await;
    assert_eq!(env.kubelet.pod_counts("pool").created, 2);

    env.edit("pool", json!({"startupTimeout": "3s"})).await;
    env.reports("pool", reason).await;
    env.kubelet.play(Play::Normal);
    assert!(replaced(&env, &pods[0], 2).await.has_pod(&first.pod_names()[0]));
}

#[tokio::test]
async fn a_pod_stuck_creating_is_replaced_after_the_startup_timeout() {
    replaces_after_the_deadline(Play::SlowStart(Duration::from_hours(1)), "PodNotStarting").await;
}

#[tokio::test]
async fn a_pod_that_never_registers_is_replaced_after_the_startup_timeout() {
    replaces_after_the_deadline(Play::NeverRegisters, "RunnerNeverRegistered").await;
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
