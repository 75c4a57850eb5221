//! A pool as the API server holds it, valid or not.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{GithubActionRunner, PoolStatus};
use crate::lean_metadata;

/// Decoding this never fails on the spec or status: one object that did would stop the list for
/// every pool.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = GithubActionRunner)]
pub struct StoredPool {
    #[serde(deserialize_with = "lean_metadata::deserialize")]
    pub metadata: ObjectMeta,
    /// JSON text, which is far smaller than its tree and can be of any depth.
    #[serde(default, deserialize_with = "as_text")]
    pub spec: Arc<str>,
    #[serde(default, deserialize_with = "or_empty")]
    pub status: PoolStatus,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Ok(Box::<RawValue>::deserialize(deserializer)?.get().into())
}

fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PoolStatus, D::Error> {
    Ok(serde_json::from_str(&as_text(deserializer)?).unwrap_or_default())
}
