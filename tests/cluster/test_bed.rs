//! The test bed's own behaviour, on which every other test rests.

use std::time::Duration;

use kube::api::{DeleteParams, Patch};
use serde_json::{Value, json};
use testbed::TestEnv;
use testbed::control_plane::{ControlPlane, Options};
use testbed::github::{JobState, Kill, ORGANIZATION};
use testbed::kubelet::{Mishap, POOL_LABEL, Play};

#[tokio::test]
async fn a_control_plane_survives_a_restart_and_leaves_nothing_behind() -> anyhow::Result<()> {
    let plane = ControlPlane::start(Options::default(), &[]).await?;
    plane.create_namespace("kept").await?;
    let kubectl = plane.kubectl();
    let may = async |verb| kubectl.run(&["auth", "can-i", verb, "secrets", "--as=gar-operator"]).await;
    assert!(may("get").await.is_ok());
    assert!(may("watch").await.is_err());

    plane.stop_api_server();
    assert!(kubectl.run(&["get", "namespace", "kept"]).await.is_err());
    plane.start_api_server().await?;
    kubectl.run(&["get", "namespace", "kept"]).await?;

    let (dir, etcd) = (plane.dir().to_owned(), plane.etcd_url().replace("http://", ""));
    drop(plane);
    assert!(!dir.exists());
    assert!(std::net::TcpStream::connect(etcd).is_err());
    Ok(())
}

/// Creates a runner pod with no operator. `extra` is the rest of its container.
async fn create_pod(env: &TestEnv, name: &str, restart_policy: &str, mut extra: Value) {
    extra["name"] = "runner".into();
    extra["image"] = name.into();
    extra["envFrom"] = json!([{"secretRef": {"name": "regtoken"}}]);
    let pod = json!({
        "metadata": {"name": name, "labels": {POOL_LABEL: "pool"}},
        "spec": {
            "restartPolicy": restart_policy,
            "initContainers": [{"name": "init", "image": "init"}],
            "containers": [extra],
        },
    });
    let pod = serde_json::from_value(pod).unwrap();
    env.pods().create(&Default::default(), &pod).await.unwrap();
}

async fn put_registration_token(env: &TestEnv) {
    let token = env.github.registration_token(ORGANIZATION);
    env.put_secret("regtoken", &[("RUNNER_TOKEN", &token)]).await;
}

async fn shows(env: &TestEnv, pod: &str, pointer: &str, value: &str) {
    env.eventually(&format!("{pod} has {value} at {pointer}"), async || {
        json!(env.pods().get(pod).await.unwrap().status).pointer(pointer) == Some(&json!(value))
    })
    .await;
}

#[tokio::test]
async fn the_kubelet_lets_only_a_guarded_pod_finish_its_job() {
    let env = TestEnv::new().await;
    let hook = json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", "", "job-guard"]}}});
    create_pod(&env, "guarded", "Always", json!({"lifecycle": hook})).await;
    let reason = "/containerStatuses/0/state/waiting/reason";
    shows(&env, "guarded", reason, "CreateContainerConfigError").await;
    put_registration_token(&env).await;
    let kept = env.run_jobs(1, "self-hosted").await[0];
    create_pod(&env, "bare", "Always", json!({})).await;
    let lost = env.run_jobs(1, "self-hosted").await[0];

    env.pods().delete_collection(&DeleteParams::default(), &Default::default()).await.unwrap();
    env.wait_for("pool", "the bare pod gone", |pool| !pool.has_pod("bare")).await;
    assert_eq!(env.github.job(lost).state, JobState::Killed(Kill::ConnectionLost));
    assert!(env.pool("pool").await.has_pod("guarded"));

    env.github.finish_job(kept);
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    assert_eq!(env.github.job(kept).state, JobState::Succeeded);
    assert_eq!(env.kubelet.pod_counts("pool").peak, 2);
}

#[tokio::test]
async fn a_slow_exit_shows_only_after_github_has_ended_the_job() {
    const DELAY: Duration = Duration::from_secs(3);
    let env = TestEnv::new().await;
    put_registration_token(&env).await;
    env.kubelet.play(Play::SlowExit(DELAY));
    let one_job = json!({"env": [{"name": "ACTIONS_RUNNER_INPUT_EPHEMERAL", "value": "true"}]});
    create_pod(&env, "slow", "Never", one_job).await;
    let job = env.run_jobs(1, "self-hosted").await[0];

    env.github.finish_job(job);
    shows(&env, "slow", "/phase", "Succeeded").await;
    // `JobCompleted` is queued as the job is concluded.
    let concluded = env.github.job(job).concluded_at.unwrap();
    assert!(concluded + DELAY <= jiff::Timestamp::now(), "the job ended only at {concluded}");
    assert_eq!(env.github.job(job).state, JobState::Succeeded);
}

#[tokio::test]
async fn the_kubelet_reports_each_failure_as_a_real_one_does() {
    let env = TestEnv::new().await;
    put_registration_token(&env).await;
    let waiting = "/containerStatuses/0/state/waiting/reason";
    let ended = "/containerStatuses/0/state/terminated/reason";
    for (name, play, restart_policy, pointer, value) in [
        ("unschedulable", Play::Unschedulable, "Never", "/conditions/0/reason", "Unschedulable"),
        ("unpullable", Play::UnpullableImage, "Never", waiting, "ImagePullBackOff"),
        ("slow", Play::SlowStart(Duration::from_hours(1)), "Never", waiting, "ContainerCreating"),
        ("rejected", Play::Rejected, "Always", "/reason", "OutOfcpu"),
        ("bad-init", Play::InitFails, "Never", "/phase", "Failed"),
        ("looping", Play::Exits(1), "Always", waiting, "CrashLoopBackOff"),
        ("idle", Play::ExitsIdle, "Never", "/phase", "Succeeded"),
    ] {
        env.kubelet.play_image(name, play);
        create_pod(&env, name, restart_policy, json!({})).await;
        shows(&env, name, pointer, value).await;
    }
    for (name, mishap, pointer, value) in [
        ("evicted", Mishap::Eviction, "/reason", "Evicted"),
        ("squeezed", Mishap::Eviction, "/conditions/4/reason", "TerminationByKubelet"),
        ("hoarder", Mishap::StorageEviction, "/reason", "Evicted"),
        ("crashed", Mishap::Crash, ended, "Error"),
        ("greedy", Mishap::OutOfMemory, ended, "OOMKilled"),
        ("stranded", Mishap::NodeLoss, "/conditions/3/status", "False"),
    ] {
        create_pod(&env, name, "Never", json!({})).await;
        let job = env.run_jobs(1, "self-hosted").await[0];
        env.kubelet.strike(name, mishap);
        shows(&env, name, pointer, value).await;
        assert!(env.github.job(job).is_killed());
    }

    env.pods().delete_collection(&DeleteParams::default(), &Default::default()).await.unwrap();
    env.wait_for("pool", "only the lost node's pod", |pool| pool.pods.len() == 1 && pool.has_pod("stranded")).await;
}

#[tokio::test]
async fn a_force_delete_and_a_deadline_each_kill_a_guarded_job() {
    let env = TestEnv::new().await;
    put_registration_token(&env).await;
    let hook = json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", "", "job-guard"]}}});
    for name in ["forced", "late"] {
        create_pod(&env, name, "Never", json!({"lifecycle": hook})).await;
    }
    env.run_jobs(2, "self-hosted").await;

    env.force_delete("forced").await;
    let deadline = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": 1}}));
    env.pods().patch("late", &Default::default(), &deadline).await.unwrap();

    shows(&env, "late", "/reason", "DeadlineExceeded").await;
    shows(&env, "late", "/phase", "Failed").await;
    env.eventually("both jobs are dead", async || env.github.killed_jobs().len() == 2).await;
}
