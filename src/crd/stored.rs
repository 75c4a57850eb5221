//! A pool as the API server holds it, valid or not.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::lean_metadata;
use super::{GithubActionRunner, Oversize, PoolStatus};

/// The operator never writes so large a status. A larger one is someone else's, and is overwritten.
const MAX_STATUS_BYTES: usize = 384 << 10;

/// Decoding this never fails on the spec or status: one object that did would stop the list for
/// every pool.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = GithubActionRunner)]
pub struct StoredPool {
    #[serde(deserialize_with = "lean_metadata::deserialize")]
    pub metadata: ObjectMeta,
    /// JSON text, which is far smaller than its tree and can be of any depth. A spec that is over the limits
    /// is replaced by a note of that.
    #[serde(default, deserialize_with = "as_text")]
    pub spec: Arc<str>,
    #[serde(default, deserialize_with = "or_empty")]
    pub status: PoolStatus,
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    let spec = Box::<RawValue>::deserialize(deserializer)?;
    Ok(Oversize::stand_in(spec.get()).map_or_else(|| spec.get().into(), Arc::from))
}

fn or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PoolStatus, D::Error> {
    let status = Some(Box::<RawValue>::deserialize(deserializer)?).filter(|text| text.get().len() <= MAX_STATUS_BYTES);
    Ok(status.and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default())
}

#[test]
fn an_oversized_status_is_not_held() {
    let held = |bytes| {
        let pool = serde_json::json!({ "metadata": {}, "status": { "activeSchedule": "x".repeat(bytes) } });
        serde_json::from_value::<StoredPool>(pool).unwrap().status.active_schedule.is_some()
    };
    assert_eq!([390_000, 400_000].map(held), [true, false]);
}
