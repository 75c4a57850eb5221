//! Pods that end, fail, never start or never register.

use std::time::Duration;

use kube::api::Patch;
use serde_json::json;
use testbed::kubelet::{Mishap, Play};
use testbed::{Bed, Pool};

use super::*;

async fn replaced(bed: &Bed, pod: &str, size: usize) -> PoolView {
    let what = format!("{size} runners, and {pod} gone");
    bed.wait_for("pool", &what, |pool| pool.has_settled_at(size) && !pool.has_pod(pod)).await
}

#[tokio::test]
async fn an_evicted_pod_is_replaced_and_the_reason_recorded() {
    let (bed, _operator, pool) = running_pool(1, json!({"maxRunners": 1})).await;
    let evicted = pool.pod_names();
    bed.kubelet.strike(&evicted[0], Mishap::Eviction);
    replaced(&bed, &evicted[0], 1).await;
    bed.event("pool", "Evicted").await;
    deregistered(&bed, &evicted).await;
}

#[tokio::test]
async fn an_evicted_pod_can_be_kept_for_inspection_and_holds_no_slot() {
    let bed = Bed::new().await;
    let _operator = bed.operator().env("GARO_DELETE_EVICED_PODS", "false").start().await;
    bed.apply(&Pool::token("pool").with(json!({"maxRunners": 1}))).await;
    let evicted = bed.settled("pool", 1).await.pod_names().remove(0);
    bed.kubelet.strike(&evicted, Mishap::Eviction);
    bed.wait_for("pool", "a second pod online", |pool| pool.pods.len() == 2 && pool.online() == 1).await;
    bed.readings(3).await;
    assert!(bed.pool("pool").await.pod_names().contains(&evicted));
}

#[tokio::test]
async fn a_pod_that_has_finished_is_replaced() {
    let bed = Bed::new().await;
    let _operator = bed.operator().start().await;
    let pool = Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(json!({"restartPolicy": "Never"}));
    bed.apply(&pool.container(json!({"env": [{"name": "ACTIONS_RUNNER_INPUT_EPHEMERAL", "value": "true"}]}))).await;
    for _ in 0..3 {
        let job = bed.run_jobs(1, ANY).await[0];
        bed.github.finish_job(job);
        let pool = replaced(&bed, &bed.github.job(job).runner_name.unwrap(), 1).await;
        assert!(!pool.is("Degraded"));
    }
}

/// Pods that fail in this way are named on the pool, slow it down, and are forgotten once one works.
async fn backs_off_and_recovers(play: Play, cause: &str) {
    let bed = Bed::new().await;
    bed.kubelet.play(play);
    let _operator = bed.operator().start().await;
    bed.apply(&Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(json!({"restartPolicy": "Never"}))).await;
    bed.eventually("a third try", async || bed.kubelet.census("pool").created >= 3).await;
    let failing = bed.reports("pool", "PodsFailing").await;
    let message = failing.message("PodsFailing");
    assert!(message.contains(cause), "{message}");

    let calls = bed.audit().into_iter();
    let tries: Vec<_> = calls.filter(|call| call.verb == "create" && call.object.resource == "pods").collect();
    // One of the first is the dry run that checks the template.
    let [.., previous, last] = &tries[..] else { panic!("{tries:?}") };
    let pause = previous.at.duration_until(last.at);
    assert!(pause.as_secs() >= 1, "the last try came after {pause:#}");

    bed.kubelet.play(Play::Normal);
    bed.run_jobs(1, ANY).await;
    bed.is_well("pool", 1).await;
    assert_eq!(bed.kubelet.census("pool").peak, 1);
}

#[tokio::test]
async fn pods_that_the_kubelet_rejects_are_replaced_with_a_back_off() {
    backs_off_and_recovers(Play::Rejected, "OutOfcpu").await;
}

#[tokio::test]
async fn a_pod_whose_init_container_fails_is_replaced_and_the_container_named() {
    let bed = Bed::new().await;
    bed.kubelet.play(Play::InitFails);
    let _operator = bed.operator().start().await;
    let spec = json!({"restartPolicy": "Never", "initContainers": [{"name": "warm-cache", "image": "busybox"}]});
    bed.apply(&Pool::token("pool").with(json!({"maxRunners": 1})).pod_spec(spec)).await;
    bed.event("pool", "warm-cache").await;
    bed.kubelet.play(Play::Normal);
    bed.settled("pool", 1).await;
}

#[tokio::test]
async fn pods_that_crash_at_once_are_replaced_with_a_back_off() {
    backs_off_and_recovers(Play::Exits(42), "42").await;
}

#[tokio::test]
async fn a_version_refused_with_exit_code_0_is_named_and_slows_every_kind_of_pool_down() {
    let bed = Bed::new().await;
    bed.kubelet.play(Play::OutdatedAtSession);
    let _operator = bed.operator().start().await;
    let token = Pool::token("token").pod_spec(json!({"restartPolicy": "Never"}));
    let pools = [token, Pool::jit("jit"), Pool::scale_set("set")];
    for pool in &pools {
        bed.apply(&pool.clone().with(json!({"minRunners": 1, "maxRunners": 1}))).await;
    }
    for pool in &pools {
        bed.says(pool.name(), "RunnerExitedEarly", "outdated runner version").await;
        bed.reports(pool.name(), "Degraded").await;
    }

    // The waits are 2 s, 4 s and 8 s by now. Unchecked, these pods come and go several times a second.
    let created = || pools.each_ref().map(|pool| bed.kubelet.census(pool.name()).created);
    let before = created();
    let are_few = async || created().into_iter().zip(before).all(|(now, before)| now <= before + 4);
    bed.holds("new pods are few", Duration::from_secs(8), are_few).await;
}

#[tokio::test]
async fn exit_code_143_after_the_hook_is_no_failure() {
    let bed = Bed::new().await;
    let operator = bed.operator().start().await;
    for pool in [Pool::token("token"), Pool::jit("jit"), Pool::scale_set("set")] {
        let name = pool.name();
        bed.apply(&pool.clone().with(json!({"minRunners": 1, "maxRunners": 1}))).await;
        let pod = bed.settled(name, 1).await.pod_names().remove(0);
        // The finalizer keeps the ended pod in the operator's sight.
        let hold = |list| Patch::Merge(json!({"metadata": {"finalizers": list}}));
        bed.pods().patch(&pod, &Default::default(), &hold(json!(["example.com/hold"]))).await.unwrap();

        bed.pods().delete(&pod, &Default::default()).await.unwrap();

        let state =
            async || json!(bed.pods().get(&pod).await.unwrap())["status"]["containerStatuses"][0]["state"].take();
        bed.eventually("the runner ends with 143", async || state().await["terminated"]["exitCode"] == 143).await;
        let seen = bed.wait_for(name, "a replacement", |pool| pool.pods.len() == 2 && pool.count("idle") == 1).await;
        assert!(!seen.is("PodsFailing"), "{}", seen.status());
        bed.pods().patch(&pod, &Default::default(), &hold(json!(null))).await.unwrap();
        bed.is_well(name, 1).await;
        assert!(bed.events(name).await.iter().all(|event| event.type_.as_deref() == Some("Normal")));
    }
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn a_runner_that_retries_for_minutes_is_replaced_after_the_startup_timeout() {
    let bed = Bed::new().await;
    bed.kubelet.play(Play::SlowStart(Duration::from_secs(5)));
    let _operator = bed.operator().start().await;
    bed.apply(&Pool::jit("pool").with(json!({"maxRunners": 1}))).await;
    let pod = bed.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await.pod_names().remove(0);
    bed.kubelet.play(Play::Normal);
    bed.eventually("its Secret is there", async || bed.secrets().get(&pod).await.is_ok()).await;
    let config = bed.secrets().get(&pod).await.unwrap().data.unwrap().into_values().next().unwrap();

    // The pod's runner finds its config in use, and from then on only pauses and tries again.
    let other = bed.github.connect(str::from_utf8(&config.0).unwrap()).unwrap();
    bed.wait_for("pool", "the pod runs", |pool| json!(pool.pods[0])["status"]["phase"] == "Running").await;
    bed.readings(2).await;
    drop(other);
    bed.edit("pool", json!({"startupTimeout": "3s"})).await;

    bed.event("pool", "its runner is not online").await;
    replaced(&bed, &pod, 1).await;
    deregistered(&bed, &[pod]).await;
}

#[tokio::test]
async fn correcting_the_image_replaces_pods_that_cannot_pull_at_once() {
    let bed = Bed::new().await;
    bed.kubelet.play_image("runner:no-such-tag", Play::UnpullableImage);
    let _operator = bed.operator().start().await;
    let pool = Pool::token("pool").with(json!({"minRunners": 2, "maxRunners": 2}));
    bed.apply(&pool.clone().image("runner:no-such-tag")).await;
    assert!(bed.reports("pool", "ImagePullFailed").await.message("ImagePullFailed").contains("runner:no-such-tag"));

    // Far sooner than the ten minutes of `startupTimeout`.
    bed.apply(&pool).await;
    bed.wait_for("pool", "health", |pool| pool.has_settled_at(2) && !pool.is("ImagePullFailed")).await;
    assert_eq!(bed.kubelet.census("pool").peak, 2);
}

#[tokio::test]
async fn a_pod_that_cannot_be_scheduled_is_named_and_stops_no_scaling() {
    let (bed, _operator, _) = running_pool(1, json!({})).await;
    bed.kubelet.play(Play::Unschedulable);
    bed.edit("pool", json!({"minRunners": 2})).await;
    assert!(bed.reports("pool", "Unschedulable").await.message("Unschedulable").contains("Insufficient cpu"));

    bed.kubelet.play(Play::Normal);
    bed.edit("pool", json!({"minRunners": 4})).await;
    bed.wait_for("pool", "three online", |pool| pool.online() == 3).await;
}

/// A pool that has worked replaces a pod that is stuck in this way, after `startupTimeout`.
async fn replaces_after_the_deadline(play: Play, reason: &str) {
    let (bed, _operator, first) = running_pool(1, json!({"maxRunners": 2})).await;
    bed.kubelet.play(play);
    bed.edit("pool", json!({"minRunners": 2})).await;
    let mut pods = bed.wait_for("pool", "a second pod", |pool| pool.count("starting") == 1).await.pod_names();
    pods.retain(|pod| !first.has_pod(pod));
    bed.readings(3).await;
    assert_eq!(bed.kubelet.census("pool").created, 2);

    bed.edit("pool", json!({"startupTimeout": "3s"})).await;
    bed.reports("pool", reason).await;
    bed.kubelet.play(Play::Normal);
    assert!(replaced(&bed, &pods[0], 2).await.has_pod(&first.pod_names()[0]));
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
    let bed = Bed::new().await;
    bed.create_quota("no-pods", "pods=0").await;
    let _operator = bed.operator().start().await;
    bed.apply(&Pool::token("pool").with(json!({"minRunners": 30, "maxRunners": 30}))).await;

    assert!(bed.reports("pool", "PodRefused").await.message("PodRefused").contains("exceeded quota: no-pods"));
    bed.event("pool", "exceeded quota: no-pods").await;
    let refusals = bed.audit().iter().filter(|call| call.response.code == 403).count();
    assert!((1..30).contains(&refusals), "creation goes on after a refusal: {refusals} calls");

    bed.kubectl().run(&["delete", "quota", "no-pods"]).await.unwrap();
    assert!(!bed.settled("pool", 30).await.is("PodRefused"));
}

#[tokio::test]
async fn a_template_that_the_api_server_refuses_is_shown_on_the_pool() {
    let bed = Bed::new().await;
    let _operator = bed.operator().start().await;
    bed.apply(&Pool::token("pool").container(json!({"resources": {"limits": {"memmory": "1Gi"}}}))).await;
    assert!(bed.reports("pool", "PodRefused").await.message("PodRefused").contains("memmory"));
    bed.apply(&Pool::token("pool")).await;
    bed.settled("pool", 1).await;
}
