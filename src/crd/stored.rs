//! A pool as the API server holds it, valid or not.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{GithubActionRunner, PoolStatus};

/// Decoding this never fails on the spec or status: one object that did would stop the list for
/// every pool.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = GithubActionRunner)]
pub struct StoredPool {
    pub metadata: ObjectMeta,
    /// JSON text, which is far smaller than its tree.
    #[serde(default, deserialize_with = "as_text")]
    pub spec: Arc<str>,
    #[serde(default, deserialize_with = "or_empty")]
    pub status: PoolStatus,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Ok(Value::deserialize(deserializer)?.to_string().into())
}

fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PoolStatus, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}
