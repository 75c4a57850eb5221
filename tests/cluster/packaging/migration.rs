//! Runs the commands of `docs/migration.md`, with busy pods. They start from garo's real CRD if that
//! is supplied, and otherwise from ours cut down to its fields.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use testbed::control_plane::{ControlPlane, Options};
use testbed::env::{LEASE, Parts};
use testbed::github::{JobSpec, JobState};
use testbed::{Pool, TestEnv, repository};

use super::manifests::read;
use super::tools::{CRD, OPERATOR_CHART, Tool, deployed, output};
use crate::garo_objects;

const GAROS_PODS: [&str; 2] = ["pool-pod-b2c4d", "pool-pod-x7z9q"];

/// Runs the shell blocks under one heading, after the page's own variables.
async fn follow(shell: &Tool, heading: &str) -> Result<String> {
    let page = read("docs/migration.md")?;
    let mut sections = page.split("\n## ");
    let preamble = sections.next().context("an empty page")?;
    let section = sections.find(|section| section.starts_with(heading)).context("no such heading")?;
    let blocks = [preamble, section].into_iter().flat_map(|text| text.split("```sh\n").skip(1));
    let script: String = blocks.filter_map(|block| block.split("```").next()).collect();

    let mut bash = shell.command("bash")?;
    bash.current_dir(shell.home.path()).env("POOL", "pool").env("POOL_NAMESPACE", "garo");
    output(bash.args(["-euc", &script])).await
}

/// garo as its chart installs it: the CRD from `crds/`, and a Deployment. That runs nothing here.
async fn install_garo(helm: &Tool, env: &TestEnv) -> Result<()> {
    let chart = helm.home.path().join("garo");
    for folder in ["crds", "templates"] {
        std::fs::create_dir_all(chart.join(folder))?;
    }
    helm.file("garo/Chart.yaml", json!({"apiVersion": "v2", "name": "garo", "version": "2.8.1"}))?;
    let crd = match repository::supplied("garo-crd.yaml") {
        Some(real) => std::fs::read_to_string(real)?,
        None => garo_objects::cut_down_crd().to_string(),
    };
    helm.file("garo/crds/crd.yaml", crd)?;
    let labels = json!({"app.kubernetes.io/instance": "garo"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "garo", "image": "garo"}]}});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "garo", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    });
    helm.file("garo/templates/deployment.yaml", deployment)?;
    let values = json!({
        "image": {"repository": "quay.io/evryfs/github-actions-runner-operator", "tag": "v0.11.1"},
        "fullnameOverride": "garo",
        "serviceAccount": {"create": true, "name": "garo"},
        "github": {"apiEndpoint": env.github.api_url()},
        "githubapp": {"enabled": false, "integrationId": "", "privateKey": null},
    });
    helm.with_values(&["install", "garo", &chart.display().to_string(), "-n", "garo"], &values).await?;
    Ok(())
}

/// A pool with the pods and the Secret that garo makes, each pod running a job.
async fn start_garos_pool(env: &TestEnv) {
    let pool = Pool::token("pool").with(json!({"maxRunners": 3}));
    env.eventually("garo's CRD is served", async || env.try_apply(&pool).await.is_ok()).await;
    let owner = env.pool("pool").await.object;
    garo_objects::create_secret(env, &owner).await;
    for name in GAROS_PODS {
        garo_objects::create_pod(env, name, &owner).await;
    }
    env.github.queue_jobs(2, JobSpec::on(&["self-hosted"]));
    env.eventually("both jobs run", async || env.github.count_jobs(JobState::Running) == 2).await;
}

async fn renew_garos_lease(env: &TestEnv, seconds: u32) {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let spec = json!({"holderIdentity": "garo", "leaseDurationSeconds": seconds, "renewTime": now});
    let lease = Patch::Apply(
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": spec}),
    );
    let leases = Api::<Lease>::namespaced(env.client.clone(), &env.namespace);
    leases.patch(LEASE, &PatchParams::apply("garo"), &lease).await.expect("the Lease is still garo's");
}

async fn migrate_and_go_back(helm_version: &str) -> Result<()> {
    let plane = ControlPlane::start(Options::default(), &[]).await?.into();
    let env = TestEnv::from(Parts { plane: Some(plane), namespace: Some("garo".into()), github: None }).await;
    let (helm, kubectl) = (Tool::new(helm_version, "helm")?.on(&env.plane), env.kubectl());
    std::os::unix::fs::symlink(repository::path("charts"), helm.home.path().join("charts"))?;
    install_garo(&helm, &env).await?;
    start_garos_pool(&env).await;
    let get = async |kind, name, path| kubectl.run(&["get", kind, name, &format!("-o=jsonpath={{{path}}}")]).await;
    let argo_keeps_the_crd = async || {
        let options = get("crd", CRD, r".metadata.annotations.argocd\.argoproj\.io/sync-options").await?;
        anyhow::Ok(options == "Delete=false,Prune=false")
    };

    assert!(!argo_keeps_the_crd().await?);
    follow(&helm, "1.").await?;
    assert!(argo_keeps_the_crd().await?);

    follow(&helm, "2.").await?;
    assert_eq!(get("deployment", "garo", ".spec.replicas").await?, "0");

    let refusal = helm.run(&["install", "gar-operator", OPERATOR_CHART, "-n", "garo"]).await.unwrap_err();
    assert!(refusal.to_string().contains("invalid ownership metadata"), "{refusal}");
    follow(&helm, "3.").await?;
    assert!(argo_keeps_the_crd().await?);
    assert!(get("crd", CRD, "..properties.spec.properties.paused.type").await? == "boolean", "the CRD is still garo's");
    assert!(get("deployment", "gar-operator", "..image").await?.starts_with("registry.example.com/gar-operator:"));

    assert_eq!(get("deployment", "gar-operator", "..serviceAccountName").await?, "gar-operator");

    // A garo that is slow to stop keeps the new operator waiting, but only in its own namespace.
    renew_garos_lease(&env, 600).await;
    let elsewhere = env.operator().env("WATCH_NAMESPACE", "default").elected();
    let elsewhere = elsewhere.arg("--leader-election-namespace=default").start().await;
    env.eventually("one elsewhere leads", async || elsewhere.leads().await).await;
    let mut operator = deployed(&env, "gar-operator").await?.start().await;
    env.eventually("it has seen the pool", async || operator.probe("/readyz").await == Some(200)).await;
    env.holds("the new operator waits for garo", Duration::from_secs(3), async || {
        env.pool("pool").await.status()["observedGeneration"] == -1
    })
    .await;
    renew_garos_lease(&env, 1).await;

    follow(&helm, "4.").await?;
    let adopted = env.settled("pool", 3).await;
    assert!(GAROS_PODS.iter().all(|name| adopted.has_pod(name)));
    assert_eq!(adopted.count("unguarded"), 2);
    env.wait_for("pool", "no finalizers", |pool| pool.pods.iter().all(|pod| pod.finalizers().is_empty())).await;
    assert_eq!(env.github.count_jobs(JobState::Running), 2);

    env.edit("pool", json!({"scaleDownDelay": "1s"})).await;
    let way_back = follow(&helm, "The way back: drain");
    let jobs_end = async {
        env.wait_for("pool", "only the busy pods", |pool| pool.is_observed() && pool.pods.len() == 2).await;
        env.github.finish_jobs();
    };
    tokio::join!(way_back, jobs_end).0?;
    assert_eq!(env.github.count_jobs(JobState::Succeeded), 2);
    env.eventually("no runner is left to stop garo", async || env.github.runners().is_empty()).await;
    // No kubelet runs it, so `helm uninstall` would not stop it.
    operator.terminate().await;
    assert!(env.pool("pool").await.is("Ready"));
    follow(&helm, "The way back: start garo").await?;
    assert_eq!(*env.pool("pool").await.status(), json!({"currentSize": 0, "conditions": []}));
    assert_eq!(get("gar", "pool", ".spec.maxRunners").await?, "3");
    assert_eq!(get("deployment", "garo", ".spec.replicas").await?, "1");

    // What the first step guards against.
    kubectl.run(&["delete", "crd", CRD]).await?;
    assert!(env.pool("pool").await.object.is_null());
    Ok(())
}

#[tokio::test]
async fn the_manuals_steps_lose_no_job_with_helm_3() -> Result<()> {
    migrate_and_go_back("helm3").await
}

#[tokio::test]
async fn the_manuals_steps_lose_no_job_with_helm_4() -> Result<()> {
    migrate_and_go_back("helm4").await
}
