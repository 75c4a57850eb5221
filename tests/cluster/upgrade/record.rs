//! Adds a release: runs its binary with a job in every pool, and writes down what it stored.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use testbed::env::{BUSY_LABEL, operator_binary};
use testbed::{Pool, TestEnv};

use super::past_jobs;
use super::recording::{self, CRD_FILE, POOLS_FILE, RUNNER_ID, RecordedPod, RecordedPool, TOKEN_EXPIRY};

/// Each kind of pool, and each way in which a name is fitted into a pod's or a label's length.
fn pools() -> Vec<Pool> {
    let long = |start: &str, length: usize| format!("{start:x<length$}");
    let pools = [
        Pool::token("token"),
        Pool::jit("jit"),
        Pool::scale_set("scale-set"),
        Pool::scale_set("docker").with(json!({"docker": {}})),
        Pool::scale_set("container-jobs").with(json!({"containerJobs": {}})),
        Pool::jit(&long("jit-of-46-characters-", 46)),
        Pool::scale_set(&long("scale-set-of-52-characters-", 52)),
        Pool::token(&long("token.of-70-characters-", 70)),
    ];
    let sized = |pool: Pool| {
        let labels = json!([pool.name()]);
        pool.with(json!({"labels": labels, "minRunners": 2, "maxRunners": 2, "orphanGracePeriod": "2s"}))
    };
    pools.map(sized).into()
}

#[tokio::test]
#[ignore = "writes a release's files: see docs/contributing.md"]
async fn a_release() -> Result<()> {
    let commit = std::env::var("GAR_RELEASE").context("set GAR_RELEASE to the release's commit")?;
    ensure!(std::env::var_os("GAR_OPERATOR_BIN").is_some(), "set GAR_OPERATOR_BIN to the release's binary");
    let release = recording::releases().join(commit);
    let crd = std::process::Command::new(operator_binary()).arg("crd").output()?;
    ensure!(crd.status.success(), "the release did not print its CRD");
    std::fs::create_dir_all(&release)?;
    std::fs::write(release.join(CRD_FILE), crd.stdout)?;

    let env = recording::env(&release).await;
    let mut operator = env.operator().start().await;
    let pools = pools();
    for pool in &pools {
        env.apply(pool).await;
    }
    for pool in &pools {
        env.settled(pool.name(), 2).await;
        env.run_jobs(1, pool.name()).await;
    }
    for pool in &pools {
        env.wait_for(pool.name(), "one pod marked busy", |pool| {
            pool.has_settled_at(2) && pool.count("busy") == 1 && pool.pods.iter().any(is_busy)
        })
        .await;
    }
    operator.terminate().await;

    let mut recorded = Vec::new();
    for pool in &pools {
        let view = env.pool(pool.name()).await;
        let busy = view.pods.iter().find(|pod| is_busy(pod)).context("a busy pod")?;
        let idle = view.pods.iter().find(|pod| !is_busy(pod)).context("an idle pod")?;
        recorded.push(RecordedPool {
            object: portable(view.object.clone()),
            runs_on: pool.name().into(),
            scale_set: env.github.scale_set(pool.name()).map(|set| set.name),
            token_secret: secret(&env, &format!("{}-regtoken", pool.name())).await?,
            busy: pod(&env, busy).await?,
            idle: pod(&env, idle).await?,
        });
    }
    recording::write(&env, &release.join(POOLS_FILE), &recorded).await?;
    past_jobs::record(&release).await
}

fn is_busy(pod: &Pod) -> bool {
    pod.labels().contains_key(BUSY_LABEL)
}

async fn pod(env: &TestEnv, pod: &Pod) -> Result<RecordedPod> {
    let name = pod.name_any();
    let mut object = portable(json!(pod));
    // The scheduler and the kubelet write these again.
    remove(&mut object, &["status"]);
    remove(&mut object["spec"], &["nodeName"]);
    let runner = env.github.runner(&name).context("a pod's runner")?;
    Ok(RecordedPod { object, runner_labels: runner.labels, jit_secret: secret(env, &name).await? })
}

async fn secret(env: &TestEnv, name: &str) -> Result<Option<Value>> {
    let Some(mut secret) = env.secrets().get_opt(name).await? else { return Ok(None) };
    for value in secret.data.iter_mut().flat_map(|data| data.values_mut()) {
        value.0.clear();
    }
    Ok(Some(portable(json!(secret))))
}

/// Without what belongs to one cluster or one moment.
pub fn portable(mut object: Value) -> Value {
    let metadata = &mut object["metadata"];
    remove(metadata, &["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"]);
    if let Some(owner) = metadata.pointer_mut("/ownerReferences/0") {
        remove(owner, &["uid"]);
    }
    for key in [RUNNER_ID, TOKEN_EXPIRY] {
        if let Some(value) = metadata.get_mut("annotations").and_then(|annotations| annotations.get_mut(key)) {
            *value = "".into();
        }
    }
    object
}

pub fn remove(object: &mut Value, fields: &[&str]) {
    object.as_object_mut().expect("an object").retain(|field, _| !fields.contains(&field.as_str()));
}
