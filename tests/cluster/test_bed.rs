//! The test bed's own behaviour, on which every other test rests.

use std::time::Duration;

use kube::api::DeleteParams;
use serde_json::{Value, json};
use testbed::Bed;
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
    assert!(may("list").await.is_err());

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
async fn create_pod(bed: &Bed, name: &str, restart_policy: &str, mut extra: Value) {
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
    bed.pods().create(&Default::default(), &pod).await.unwrap();
}

async fn put_registration_token(bed: &Bed) {
    let token = bed.github.registration_token(ORGANIZATION);
    bed.put_secret("regtoken", &[("RUNNER_TOKEN", &token)]).await;
}

async fn shows(bed: &Bed, pod: &str, pointer: &str, value: &str) {
    bed.eventually(&format!("{pod} has {value} at {pointer}"), async || {
        json!(bed.pods().get(pod).await.unwrap().status).pointer(pointer) == Some(&json!(value))
    })
    .await;
}

#[tokio::test]
async fn the_kubelet_lets_only_a_guarded_pod_finish_its_job() {
    let bed = Bed::new().await;
    let hook = json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", "", "job-guard"]}}});
    create_pod(&bed, "guarded", "Always", json!({"lifecycle": hook})).await;
    let reason = "/containerStatuses/0/state/waiting/reason";
    shows(&bed, "guarded", reason, "CreateContainerConfigError").await;
    put_registration_token(&bed).await;
    let kept = bed.run_jobs(1, "self-hosted").await[0];
    create_pod(&bed, "bare", "Always", json!({})).await;
    let lost = bed.run_jobs(1, "self-hosted").await[0];

    bed.pods().delete_collection(&DeleteParams::default(), &Default::default()).await.unwrap();
    bed.wait_for("pool", "the bare pod gone", |pool| !pool.has_pod("bare")).await;
    assert_eq!(bed.github.job(lost).state, JobState::Killed(Kill::ConnectionLost));
    assert!(bed.pool("pool").await.has_pod("guarded"));

    bed.github.finish_job(kept);
    bed.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    assert_eq!(bed.github.job(kept).state, JobState::Succeeded);
    assert_eq!(bed.kubelet.census("pool").peak, 2);
}

#[tokio::test]
async fn the_kubelet_reports_each_failure_as_a_real_one_does() {
    let bed = Bed::new().await;
    put_registration_token(&bed).await;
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
        bed.kubelet.play_image(name, play);
        create_pod(&bed, name, restart_policy, json!({})).await;
        shows(&bed, name, pointer, value).await;
    }
    for (name, mishap, pointer, value) in [
        ("evicted", Mishap::Eviction, "/reason", "Evicted"),
        ("greedy", Mishap::OutOfMemory, ended, "OOMKilled"),
        ("stranded", Mishap::NodeLoss, "/conditions/3/status", "False"),
    ] {
        create_pod(&bed, name, "Never", json!({})).await;
        let job = bed.run_jobs(1, "self-hosted").await[0];
        bed.kubelet.strike(name, mishap);
        shows(&bed, name, pointer, value).await;
        assert!(bed.github.job(job).is_killed());
    }

    bed.pods().delete_collection(&DeleteParams::default(), &Default::default()).await.unwrap();
    bed.wait_for("pool", "only the lost node's pod", |pool| pool.pods.len() == 1 && pool.has_pod("stranded")).await;
}
