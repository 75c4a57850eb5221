//! `spec.containerJobs`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::values::any_object;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerJobs {
    /// The spec of a PersistentVolumeClaim. With it, the runner and the job's pod share their work directory, and a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub work_volume: Option<Value>,
    /// The container hooks' template for the job's pod. The container named `$job` changes the job's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub pod_template: Option<Value>,
    /// Refuse a job without `container:`, whose steps would run beside the hooks' token and could read every Secret of the namespace. Default true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub require_job_container: Option<bool>,
}
