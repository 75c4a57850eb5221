//! The manual's steps under Argo CD's real controllers, with jobs running.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::{Value, json};
use testbed::env::{APP_ID, APP_KEY, Parts};
use testbed::github::{Access, App, JobId, JobState, ORGANIZATION};
use testbed::network_namespace::isolate;
use testbed::{Operator, Pool, PoolView, TestEnv, repository};

use super::controllers::{ArgoCd, TOOLS};
use crate::packaging::manifests::{items, object, read};
use crate::packaging::tools::{CRD, deployed};

// The names that the examples give.
const OPERATOR: &str = "gar-operator";
const APPLICATION_SET: &str = "runners";
const POOL_APPLICATION: &str = "runners-in-cluster";
const POOL: &str = "small";
const LABEL: &str = "small";

const RENAMED_POOL: &str = "renamed";

#[tokio::test]
async fn jobs_survive_self_heal_prune_and_a_cascading_delete() -> Result<()> {
    let test = "packaging::argo::syncing::jobs_survive_self_heal_prune_and_a_cascading_delete";
    isolate(test, &TOOLS, async {
        let argo = ArgoCd::start().await?;
        let parts = |namespace: &str| Parts {
            plane: Some(argo.plane.clone()),
            namespace: Some(namespace.into()),
            github: None,
        };
        let home = TestEnv::from(parts(OPERATOR)).await;
        let env = TestEnv::from(Parts { github: Some(home.github.clone()), ..parts("runners") }).await;

        let _operator = sync_operator(&argo, &home).await?;
        sync_pool(&argo, &env).await?;
        self_heal(&argo, &env).await?;
        prune(&argo, &env).await?;
        cascade(&argo, &env).await?;
        delete_operator(&argo, &home, &env).await
    })
    .await
}

/// An example, with the test's repository in place of the reader's.
fn example(argo: &ArgoCd, file: &str) -> Result<String> {
    let text = read(&format!("examples/argo-cd/{file}"))?;
    Ok(text.replace("https://git.example.com/platform/gar-operator.git", &argo.repository_url()))
}

async fn sync_operator(argo: &ArgoCd, home: &TestEnv) -> Result<Operator> {
    let health = format!("--patch-file={}", repository::path("examples/argo-cd/health.yaml").display());
    argo.kubectl.run(&["patch", "configmap", "argocd-cm", "--type=merge", &health]).await?;
    let mut application = object(&example(argo, "application.yaml")?, "Application")?;
    application["spec"]["source"]["helm"]["valuesObject"]["github"] = json!({"apiEndpoint": home.github.api_url()});
    argo.kubectl.apply(&application.to_string()).await?;
    home.eventually("the operator's chart is synced", async || {
        argo.get("application", OPERATOR).await["status"]["operationState"]["phase"] == "Succeeded"
    })
    .await;

    // No node mounts the App's Secret or runs the Deployment, so the test does, and writes its status.
    let app = App::generate(123_456);
    home.github.install_app(&app, ORGANIZATION, Access::Write);
    home.scratch.write(APP_ID, app.id.to_string())?;
    home.scratch.write(APP_KEY, app.pkcs1_pem())?;
    let operator = deployed(home, OPERATOR).await?.env("GAR_CREDENTIAL_DIR", home.scratch.path()).start().await;
    let kubectl = home.kubectl();
    let deployment: Value = serde_json::from_str(&kubectl.run(&["get", "deployment", OPERATOR, "-o=json"]).await?)?;
    let mut status = json!({"observedGeneration": deployment["metadata"]["generation"]});
    for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
        status[count] = deployment["spec"]["replicas"].clone();
    }
    let patch = format!("--patch={}", json!({"status": status}));
    kubectl.run(&["patch", "deployment", OPERATOR, "--subresource=status", "--type=merge", &patch]).await?;
    argo.is_synced_and_healthy(OPERATOR).await;
    Ok(operator)
}

async fn sync_pool(argo: &ArgoCd, env: &TestEnv) -> Result<()> {
    argo.kubectl.apply(&example(argo, "applicationset.yaml")?).await?;
    env.eventually("the ApplicationSet reports no error", async || {
        let set = argo.get("applicationset", APPLICATION_SET).await;
        items(&set["status"]["conditions"]).any(|it| it["type"] == "ErrorOccurred" && it["status"] == "False")
    })
    .await;
    assert!(argo.get("application", POOL_APPLICATION).await.is_null(), "no cluster has the label yet");

    argo.kubectl.apply(&example(argo, "cluster.yaml")?).await?;
    env.settled(POOL, 1).await;
    argo.is_synced_and_healthy(POOL_APPLICATION).await;
    let application = argo.get("application", POOL_APPLICATION).await;
    // Only health.yaml gives a pool a health.
    assert_eq!(application["status"]["resources"][0]["health"]["status"], "Healthy", "{application:#}");
    Ok(())
}

/// Argo CD undoes an edit that would drain the pool, and then a deletion.
async fn self_heal(argo: &ArgoCd, env: &TestEnv) -> Result<()> {
    let (jobs, before) = busy(env, POOL).await;
    env.edit(POOL, json!({"maxRunners": 0})).await;
    let healed = env.wait_for(POOL, "its spec from git", |pool| pool.object["spec"] == before.object["spec"]).await;
    assert!(pods_of(env, &jobs).iter().all(|pod| healed.pod_names().contains(pod)));
    argo.is_synced_and_healthy(POOL_APPLICATION).await;

    env.delete(POOL).await;
    let uid = |pool: &PoolView| pool.object["metadata"]["uid"].clone();
    env.wait_for(POOL, "made again", |pool| pool.is("Ready") && uid(pool) != uid(&before)).await;
    outlive_their_pool(env, &jobs).await;
    argo.is_synced_and_healthy(POOL_APPLICATION).await;
    Ok(())
}

/// A commit renames the pool, which leaves the old one to be pruned.
async fn prune(argo: &ArgoCd, env: &TestEnv) -> Result<()> {
    let (jobs, _) = busy(env, POOL).await;
    let rename = |values: String| values.replace(r#"nameOverride: """#, &format!("nameOverride: {RENAMED_POOL}"));
    argo.commit("charts/gar-pool/values.yaml", rename).await?;
    let refresh = ["annotate", "application", POOL_APPLICATION, "argocd.argoproj.io/refresh=normal"];
    argo.kubectl.run(&refresh).await?;

    env.wait_for(POOL, "pruned", |pool| pool.object.is_null()).await;
    outlive_their_pool(env, &jobs).await;
    leaves_nothing(env, POOL).await;
    argo.is_synced_and_healthy(POOL_APPLICATION).await;
    Ok(())
}

async fn cascade(argo: &ArgoCd, env: &TestEnv) -> Result<()> {
    let (jobs, _) = busy(env, RENAMED_POOL).await;
    argo.kubectl.run(&["delete", "applicationset", APPLICATION_SET, "--wait=false"]).await?;
    // The deletion does not wait for the jobs.
    env.eventually("the application is gone", async || argo.get("application", POOL_APPLICATION).await.is_null()).await;
    assert!(env.pool(RENAMED_POOL).await.object.is_null());
    outlive_their_pool(env, &jobs).await;
    leaves_nothing(env, RENAMED_POOL).await;
    Ok(())
}

/// The example's finalizer removes the operator. The CRD stays, and so do a pool and its job.
async fn delete_operator(argo: &ArgoCd, home: &TestEnv, env: &TestEnv) -> Result<()> {
    env.apply(&Pool::jit(POOL)).await;
    let (jobs, _) = busy(env, POOL).await;
    argo.kubectl.run(&["delete", "application", OPERATOR, "--timeout=90s"]).await?;

    assert_eq!(home.kubectl().run(&["get", "deployments", "-o=name"]).await?, "");
    let crd = argo.get("crd", CRD).await;
    assert!(crd.is_object() && crd["metadata"]["deletionTimestamp"].is_null());
    let kept = env.pool(POOL).await;
    assert!(kept.object.is_object() && pods_of(env, &jobs).iter().all(|pod| kept.pod_names().contains(pod)));
    succeed(env, &jobs).await;
    Ok(())
}

async fn busy(env: &TestEnv, pool: &str) -> (Vec<JobId>, PoolView) {
    let jobs = env.run_jobs(2, LABEL).await;
    let pods = pods_of(env, &jobs);
    let runs_both = |pool: &PoolView| pool.count("busy") == 2 && pods.iter().all(|pod| pool.has_pod(pod));
    (jobs, env.wait_for(pool, "two busy runners", runs_both).await)
}

fn pods_of(env: &TestEnv, jobs: &[JobId]) -> Vec<String> {
    jobs.iter().map(|&job| env.github.job(job).runner_name.expect("a job on a runner")).collect()
}

/// The jobs end only once their pods are being deleted, and the pods and runners then go.
async fn outlive_their_pool(env: &TestEnv, jobs: &[JobId]) {
    let pods = pods_of(env, jobs);
    for name in &pods {
        let is_deleted =
            async || env.pods().get(name).await.expect("a job's pod").metadata.deletion_timestamp.is_some();
        env.eventually(&format!("{name} is being deleted"), is_deleted).await;
    }
    succeed(env, jobs).await;
    env.eventually("the jobs' pods and runners are gone", async || {
        let left = env.pods().list(&Default::default()).await.expect("listing pods");
        left.iter().all(|pod| !pods.contains(&pod.name_any()))
            && pods.iter().all(|name| env.github.runner(name).is_none())
    })
    .await;
}

async fn succeed(env: &TestEnv, jobs: &[JobId]) {
    let all_are = |state| jobs.iter().all(|&job| env.github.job(job).state == state);
    assert!(all_are(JobState::Running), "a job was lost");
    env.github.finish_jobs();
    env.eventually("the jobs succeed", async || all_are(JobState::Succeeded)).await;
}

async fn leaves_nothing(env: &TestEnv, pool: &str) {
    env.wait_for(pool, "no pods", |pool| pool.pods.is_empty()).await;
    let has_runners = || env.github.runners().iter().any(|runner| runner.name.starts_with(pool));
    env.eventually(&format!("{pool} has no runner left"), async || !has_runners()).await;
}
