//! `registration: JIT`: one clean pod for each job.

use std::{collections::BTreeSet, time::Duration};

use kube::api::DeleteParams;
use serde_json::json;
use testbed::{
    Pool, TestEnv,
    github::{Effect, Fault, JobState, ORGANIZATION, Route},
    kubelet::{Mishap, Play},
};

use super::{all_succeed, busy_pod, nothing_leaked, short_job};

#[tokio::test]
async fn every_job_gets_a_pod_of_its_own_and_nothing_is_left() {
    let (env, operator, _) = TestEnv::running(Pool::jit("pool").with(json!({"scaleDownDelay": "1s"})), 1).await;
    env.github.queue_jobs(6, short_job("pool"));
    env.github.queue_jobs(6, short_job("self-hosted"));
    all_succeed(&env).await;
    let runners: BTreeSet<_> = env.github.jobs().into_iter().map(|job| job.runner_name).collect();
    assert_eq!(runners.len(), 12);
    nothing_leaked(&env, 1).await;
    assert!(env.kubelet.pod_counts("pool").peak <= 5);
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn an_unknown_runner_group_lists_those_that_exist() {
    let env = TestEnv::new().await;
    env.github.add_group(ORGANIZATION, "Linux builders");
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"runnerGroup": "gpu"}))).await;
    env.apply(&Pool::scale_set("set").with(json!({"runnerGroup": "gpu", "minRunners": 1}))).await;
    for name in ["pool", "set"] {
        let pool = env.reports(name, "RunnerGroupNotFound").await;
        assert!(pool.message("Ready").contains("Default, Linux builders"), "{}", pool.message("Ready"));
    }
    let group = env.github.add_group(ORGANIZATION, "GPU");
    for name in ["pool", "set"] {
        assert_eq!(env.settled(name, 1).await.runners[0].group, group);
    }
}

#[tokio::test]
async fn a_pod_lost_in_mid_job_is_replaced_under_a_new_name_and_config() {
    let (env, _operator, _) = TestEnv::running(Pool::jit("pool").with(json!({"maxRunners": 1})), 1).await;
    let (_, pod) = busy_pod(&env, "pool").await;
    let lost = pod.metadata.name.unwrap();
    env.kubelet.strike(&lost, Mishap::NodeLoss);
    env.pods().delete(&lost, &DeleteParams::default().grace_period(0)).await.unwrap();
    env.wait_for("pool", "a new runner", |pool| !pool.has_pod(&lost) && pool.has_settled_at(1)).await;
    assert!(env.github.runners().iter().all(|runner| runner.connections == 1));
}

#[tokio::test]
async fn a_lost_reply_leaks_no_registration() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::new(Effect::LoseReply).on(Route::JitConfig).times(2));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool")).await;
    nothing_leaked(&env, 1).await;
    assert_eq!(env.github.requests_to(Route::JitConfig).len(), 3);
}

#[tokio::test]
async fn a_refused_pod_or_secret_leaks_nothing() {
    for (limit, reason) in [("pods=0", "PodRefused"), ("secrets=1", "KubernetesRefused")] {
        let env = TestEnv::new().await;
        env.create_quota("tight", limit).await;
        let _operator = env.operator().start().await;
        env.apply(&Pool::jit("pool")).await;
        let pool = env.reports("pool", reason).await;
        assert!(pool.message(reason).contains("exceeded quota"), "{}", pool.message(reason));
        env.readings(2).await;
        assert!(env.pool("pool").await.is(reason), "the cause must stay on the pool");
        env.kubectl().run(&["delete", "quota", "tight"]).await.unwrap();
        nothing_leaked(&env, 1).await;
    }
}

#[tokio::test]
async fn a_crash_after_registering_leaks_nothing() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::new(Effect::DelayReply(Duration::from_secs(10))).on(Route::JitConfig).times(1));
    let mut operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"orphanGracePeriod": "1s"}))).await;
    env.eventually("a runner is registered", async || env.github.runners().len() == 1).await;
    operator.kill().await;
    assert!(env.pool("pool").await.pods.is_empty());
    let _operator = env.operator().start().await;
    nothing_leaked(&env, 1).await;
}

#[tokio::test]
async fn a_crash_between_the_pod_and_its_secret_leaks_nothing() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::SlowStart(Duration::from_secs(5)));
    let mut operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"maxRunners": 1}))).await;
    let pod = env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await.pod_names().remove(0);
    // No signal can be timed to fall between two calls, so the second is undone instead.
    env.eventually("its Secret is deleted", async || env.secrets().delete(&pod, &Default::default()).await.is_ok())
        .await;
    operator.kill().await;
    env.kubelet.play(Play::Normal);
    let _operator = env.operator().start().await;
    nothing_leaked(&env, 1).await;
    assert!(!env.pool("pool").await.has_pod(&pod));
}

#[tokio::test]
async fn running_out_of_memory_is_named_on_the_pool() {
    let (env, operator, _) = TestEnv::running(Pool::jit("pool").with(json!({"maxRunners": 1})), 1).await;
    let pod = busy_pod(&env, "pool").await.1.metadata.name.unwrap();
    env.kubelet.strike(&pod, Mishap::OutOfMemory);
    let pool = env.wait_for("pool", "a replacement", |pool| !pool.has_pod(&pod) && pool.has_settled_at(1)).await;
    assert!(pool.message("OutOfMemory").contains("OOMKilled, exit code 137"), "{}", pool.status());
    env.event("pool", "by OutOfMemory").await;
    let warnings = env.events("pool").await.into_iter().filter(|event| event.type_.as_deref() == Some("Warning"));
    assert_eq!(warnings.filter_map(|event| event.reason).collect::<Vec<_>>(), ["JobFailed"]);
    assert_eq!(operator.metric("gar_removals_total", &[("reason", "out_of_memory")]).await, Some(1.0));
}

#[tokio::test]
async fn docker_is_a_native_sidecar_that_the_api_server_accepts() {
    let docker = json!({"image": "docker:27-dind", "args": ["--mtu=1400"], "resources": {"limits": {"memory": "1Gi"}}});
    let (env, _operator, pool) = TestEnv::running(Pool::jit("pool").with(json!({"docker": docker})), 1).await;
    let daemon = &json!(pool.pods[0])["spec"]["initContainers"][1];
    assert_eq!((&daemon["restartPolicy"], &daemon["image"]), (&json!("Always"), &docker["image"]));
    assert_eq!(daemon["resources"]["limits"], docker["resources"]["limits"]);
    assert!(!pool.is("UnknownTemplateField"));
    let job = env.github.queue_job(short_job("pool"));
    env.wait_for("pool", "the pod is replaced", |now| !now.has_pod(&pool.pod_names()[0])).await;
    assert_eq!(env.github.job(job).state, JobState::Succeeded);
}
