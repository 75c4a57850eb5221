//! What a release had stored when it was stopped, as kept in `releases/<commit>`.
//!
//! Nothing here may use the operator's code: a change to a stored format would change both sides.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use testbed::env::{Parts, private_plane};
use testbed::{TestEnv, repository};

pub const CRD_FILE: &str = "crd.yaml";
pub const POOLS_FILE: &str = "pools.json";
pub const PAST_JOBS_FILE: &str = "past-jobs.json";

/// Stands for a time's date, hour, minute and second. What follows them stays as the release wrote it.
const NOW: &str = "<now>";
const NOW_FORMAT: &str = "%FT%T";

pub const RUNNER_ID: &str = "garo.tietoevry.com/runner-id";
pub const TOKEN_EXPIRY: &str = "garo.tietoevry.com/expiryTimestamp";

/// One pool. UIDs, credentials and the values of the two annotations above are left out.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPool {
    pub object: Value,
    /// The label that its jobs ask for.
    pub runs_on: String,
    pub scale_set: Option<String>,
    pub token_secret: Option<Value>,
    pub busy: RecordedPod,
    pub idle: RecordedPod,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPod {
    pub object: Value,
    pub runner_labels: Vec<String>,
    pub jit_secret: Option<Value>,
}

/// A pool that runs no job, with what its earlier jobs have left.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastJobs {
    pub pool: Value,
    /// A job has used it, and no pod holds it.
    pub claim: Value,
    /// With its status.
    pub kept_pod: Value,
    /// The name of the pod whose job is owed a re-run.
    pub lost_pod: String,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object has a name")
}

pub fn releases() -> PathBuf {
    repository::path("tests/cluster/upgrade/releases")
}

pub fn all_releases() -> Result<Vec<PathBuf>> {
    std::fs::read_dir(releases())?.map(|entry| Ok(entry?.path())).collect()
}

/// An environment with this release's CRD.
pub async fn env(release: &Path) -> TestEnv {
    let plane = private_plane(&release.join(CRD_FILE)).await;
    TestEnv::from(Parts { plane: Some(plane), namespace: Some("runners".into()), github: None }).await
}

pub async fn write(env: &TestEnv, file: &Path, recorded: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_string_pretty(recorded)?;
    for (placeholder, value) in placeholders(env).await? {
        text = text.replace(&value, placeholder);
    }
    Ok(std::fs::write(file, text + "\n")?)
}

pub async fn read<T: DeserializeOwned>(env: &TestEnv, file: &Path) -> Result<T> {
    let mut text = std::fs::read_to_string(file)?.replace(NOW, &Timestamp::now().strftime(NOW_FORMAT).to_string());
    for (placeholder, value) in placeholders(env).await? {
        text = text.replace(placeholder, &value);
    }
    Ok(serde_json::from_str(&text)?)
}

/// A volume, a kept pod and a re-run all expire, so their times must be recent whenever they are read.
pub fn make_times_relative(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_times_relative),
        Value::Object(fields) => fields.values_mut().for_each(make_times_relative),
        Value::String(text) => {
            if let Ok(time) = text.parse::<Timestamp>() {
                *text = text.replace(&time.strftime(NOW_FORMAT).to_string(), NOW);
            }
        }
        _ => {}
    }
}

/// The text that differs from one environment to the next.
async fn placeholders(env: &TestEnv) -> Result<[(&'static str, String); 2]> {
    let namespace = Api::<Namespace>::all(env.client.clone()).get(&env.namespace).await?;
    let uid = namespace.uid().context("a namespace has a UID")?;
    Ok([("<tag>", hash(&uid, 8)), ("<github>", env.github.url())])
}

/// As released. It makes a claim's revision, and the part of a pod's name that stands for its namespace.
pub fn hash(text: &str, length: usize) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let sum = digest(&SHA256, text.as_bytes());
    sum.as_ref()[..length].iter().map(|&byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()])).collect()
}
