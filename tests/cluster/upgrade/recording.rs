//! What a release had stored when it was stopped, as kept in `releases/<commit>`.
//!
//! Nothing here may use the operator's code: a change to a stored format would change both sides.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use testbed::env::{Parts, private_plane};
use testbed::{TestEnv, repository};

pub const CRD_FILE: &str = "crd.yaml";
const POOLS_FILE: &str = "pools.json";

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

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object has a name")
}

pub fn releases() -> PathBuf {
    repository::path("tests/cluster/upgrade/releases")
}

/// An environment with this release's CRD.
pub async fn env(release: &Path) -> TestEnv {
    let plane = private_plane(&release.join(CRD_FILE)).await;
    TestEnv::from(Parts { plane: Some(plane), namespace: Some("runners".into()), github: None }).await
}

pub async fn write(env: &TestEnv, release: &Path, pools: &[RecordedPool]) -> Result<()> {
    let mut text = serde_json::to_string_pretty(pools)?;
    for (placeholder, value) in placeholders(env).await? {
        text = text.replace(&value, placeholder);
    }
    Ok(std::fs::write(release.join(POOLS_FILE), text + "\n")?)
}

pub async fn read(env: &TestEnv, release: &Path) -> Result<Vec<RecordedPool>> {
    let mut text = std::fs::read_to_string(release.join(POOLS_FILE))?;
    for (placeholder, value) in placeholders(env).await? {
        text = text.replace(placeholder, &value);
    }
    Ok(serde_json::from_str(&text)?)
}

/// The text that differs from one environment to the next.
async fn placeholders(env: &TestEnv) -> Result<[(&'static str, String); 2]> {
    let namespace = Api::<Namespace>::all(env.client.clone()).get(&env.namespace).await?;
    let uid = namespace.uid().context("a namespace has a UID")?;
    Ok([("<tag>", namespace_tag(&uid)), ("<github>", env.github.url())])
}

/// The part of a pod's name that stands for its namespace, as released.
fn namespace_tag(uid: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let sum = digest(&SHA256, uid.as_bytes());
    sum.as_ref()[..8].iter().map(|&byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()])).collect()
}
