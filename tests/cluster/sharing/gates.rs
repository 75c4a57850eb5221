//! Pods that a scheduling gate holds back, as Kueue's does.

use std::time::Duration;

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    github::{JobSpec, JobState},
    kubelet::Play,
    kueue::Kueue,
};

use super::{jobs_are, waits};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::test]
async fn gated_pods_keep_their_places_and_their_startup_timeout_begins_at_admission() {
    let env = TestEnv::new().await;
    let kueue = Kueue::install(&env).await;
    // Long enough to be seen starting when older than the timeout.
    env.kubelet.play(Play::SlowStart(Duration::from_secs(1)));
    let operator = env.operator().start().await;
    let timeout = json!({"startupTimeout": format!("{STARTUP_TIMEOUT:?}"), "scaleDownDelay": "1s"});
    env.apply(&Pool::scale_set("set").with(timeout.clone())).await;
    env.apply(&Pool::jit("jit").with(timeout).with(json!({"minRunners": 3}))).await;
    env.github.queue_jobs(3, JobSpec::on(&["set"]));
    for name in ["set", "jit"] {
        env.wait_for(name, "three pods", |pool| pool.pods.len() == 3).await;
        let pool = waits(&env, name, "WaitingForAdmission").await;
        assert!(pool.message("WaitingForAdmission").contains("kueue.x-k8s.io/admission"));
    }
    let created = || ["set", "jit"].map(|name| env.kubelet.pod_counts(name).created);
    env.holds("the pods stay, and the pools are well", STARTUP_TIMEOUT, async || {
        let pools = [env.pool("set").await, env.pool("jit").await];
        pools.iter().all(|pool| pool.pod_names().len() == 3 && pool.online() == 0 && !pool.is("Degraded"))
    })
    .await;

    kueue.admit_up_to(6);
    jobs_are(&env, JobState::Running, 3).await;
    for name in ["set", "jit"] {
        env.wait_for(name, "three runners", |pool| pool.has_settled_at(3) && !pool.is("WaitingForAdmission")).await;
    }
    assert_eq!(created(), [3, 3]);

    // These jobs' pods are admitted as the others end, and the finalizer holds nothing up.
    env.github.queue_jobs(5, JobSpec::on(&["set"]));
    env.github.finish_jobs();
    jobs_are(&env, JobState::Succeeded, 8).await;
    env.is_well("set", 0).await;
    assert_eq!(operator.complaints(), [""; 0]);
}
