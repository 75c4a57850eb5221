//! Puts a recorded pool back in the cluster and at GitHub, with its job running and no operator.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};
use testbed::TestEnv;
use testbed::github::{JobId, JobSpec, JobState, ORGANIZATION, Runner};

use super::recording::{RUNNER_ID, RecordedPod, RecordedPool, TOKEN_EXPIRY, name};

/// So little that the new operator has to renew the release's Secret.
const TOKEN_LIFE_LEFT: SignedDuration = SignedDuration::from_mins(2);

/// The name of a runner that the release registered, and whose pod is gone.
pub fn orphan(pool: &RecordedPool) -> String {
    let (prefix, random) = name(&pool.idle.object).rsplit_once('-').expect("a generated name");
    format!("{prefix}-{}", "b".repeat(random.len()))
}

/// Returns the job that runs in the busy pod.
pub async fn pool(env: &TestEnv, pool: &RecordedPool) -> Result<JobId> {
    let uid = pool_object(env, &pool.object).await?;

    if let Some(secret) = &pool.token_secret {
        let mut secret = secret.clone();
        fill_annotation(&mut secret, TOKEN_EXPIRY, (Timestamp::now() + TOKEN_LIFE_LEFT).as_second());
        create_secret(env, secret, &uid, env.github.registration_token(ORGANIZATION)).await?;
    }
    let scale_set = pool.scale_set.as_ref().map(|set| env.github.add_scale_set(ORGANIZATION, set));
    env.github.add_runner(runner(&orphan(pool), &pool.idle, scale_set));

    // The idle pod comes last, so that the job goes to the pod that is marked busy.
    pod(env, &pool.busy, &uid, scale_set).await?;
    let spec = JobSpec::on(&[&pool.runs_on]);
    let job = match scale_set {
        Some(set) => env.github.add_assigned_job(spec, set),
        None => env.github.queue_job(spec),
    };
    env.eventually("the job runs", async || env.github.job(job).state == JobState::Running).await;
    if let Some(set) = &pool.scale_set {
        // The release has read that the job started, so its successor is not told.
        env.github.lose_next_message(set);
    }
    pod(env, &pool.idle, &uid, scale_set).await?;
    Ok(job)
}

/// Creates the pool with its status, and returns its UID.
pub async fn pool_object(env: &TestEnv, object: &Value) -> Result<String> {
    let created = env.pools().create(&Default::default(), &serde_json::from_value(object.clone())?).await?;
    let status = Patch::Merge(json!({"status": object["status"]}));
    env.pools().patch_status(name(object), &Default::default(), &status).await?;
    Ok(created.uid().unwrap_or_default())
}

async fn pod(env: &TestEnv, pod: &RecordedPod, pool_uid: &str, scale_set: Option<u64>) -> Result<()> {
    let name = name(&pod.object);
    let mut object = owned(pod.object.clone(), pool_uid);
    // A pod with no JIT config registers by itself.
    if pod.jit_secret.is_some() {
        fill_annotation(&mut object, RUNNER_ID, env.github.add_runner(runner(name, pod, scale_set)));
    }
    let created = env.pods().create(&Default::default(), &serde_json::from_value(object)?).await?;
    if let Some(secret) = &pod.jit_secret {
        create_secret(env, secret.clone(), &created.uid().unwrap_or_default(), env.github.jit_config(name)).await?;
    }
    let is_online = async || env.github.runner(name).is_some_and(|runner| runner.online);
    env.eventually(&format!("{name} is online"), is_online).await;
    Ok(())
}

fn runner(name: &str, like: &RecordedPod, scale_set: Option<u64>) -> Runner {
    let mut runner = Runner::new(ORGANIZATION, name);
    runner.labels.clone_from(&like.runner_labels);
    runner.jit = like.jit_secret.is_some();
    runner.ephemeral = runner.jit;
    runner.scale_set = scale_set;
    runner
}

/// Both of the operator's Secrets have one key.
async fn create_secret(env: &TestEnv, secret: Value, owner_uid: &str, value: String) -> Result<()> {
    let mut secret = owned(secret, owner_uid);
    for slot in secret["data"].as_object_mut().into_iter().flat_map(|data| data.values_mut()) {
        *slot = json!(ByteString(value.clone().into()));
    }
    env.secrets().create(&Default::default(), &serde_json::from_value(secret)?).await?;
    Ok(())
}

pub fn owned(mut object: Value, owner_uid: &str) -> Value {
    object["metadata"]["ownerReferences"][0]["uid"] = owner_uid.into();
    object
}

/// Only if the release wrote that annotation.
pub fn fill_annotation(object: &mut Value, key: &str, value: impl ToString) {
    if let Some(slot) = object["metadata"]["annotations"].get_mut(key) {
        *slot = value.to_string().into();
    }
}
