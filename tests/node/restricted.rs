//! The examples for the `restricted` Pod Security level, and why they need what they have.

use serde_json::{Value, json};
use testbed::repository;

use crate::operator::Release;
use crate::stage::{tolerations, until};

/// Applies an example after `change` to its pod spec, in a namespace that enforces the level.
async fn start(namespace: &str, example: &str, change: impl Fn(&mut Value)) -> Release {
    let release = Release::namespaced(namespace).await;
    release.kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")).await;
    let yaml = std::fs::read_to_string(repository::path(format!("examples/{example}.yaml"))).unwrap();
    let yaml = yaml.replace("ghcr.io/actions/actions-runner:latest", "localhost/runner:busybox");
    let mut pool: Value = serde_saphyr::from_str(&yaml).unwrap();
    let spec = &mut pool["spec"];
    spec.as_object_mut().unwrap().remove("tokenRef");
    spec["reconciliationPeriod"] = "2s".into();
    spec["maxRunners"] = 1.into();
    spec["podTemplateSpec"]["spec"]["tolerations"] = tolerations();
    change(&mut spec["podTemplateSpec"]["spec"]);
    release.apply(&pool).await;
    release
}

async fn runs_a_guarded_job(example: &str) {
    let release = start(example, example, |_| {}).await;
    let job = release.start_job(example).await;

    release.delete_pod(&job.pod).await;

    let hook_runs = format!("exec {} --container runner -- ps", job.pod);
    until("the hook waits", async || release.kubectl(&hook_runs).await.contains("/proc/self/mountinfo")).await;
    release.finish(&job).await;
    release.assert_go_promptly(&[&job.pod]).await;
}

#[tokio::test]
async fn the_restricted_example_runs_a_guarded_job() {
    runs_a_guarded_job("restricted").await;
}

#[tokio::test]
async fn the_read_only_example_runs_a_guarded_job() {
    runs_a_guarded_job("read-only-root").await;
}

#[tokio::test]
async fn without_a_numeric_user_the_pod_does_not_start() {
    let release = start("named-user", "restricted", |pod| pod["securityContext"]["runAsUser"] = json!(null)).await;
    release.await_pool_says("non-numeric user").await;
}

#[tokio::test]
async fn with_a_read_only_root_and_no_copy_the_runner_fails() {
    let read_only = |pod: &mut Value| pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"] = true.into();
    start("no-copy", "restricted", read_only).await.await_pool_says("exit code 127").await;
}
