//! `spec.cache` and `status.cache`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GoDuration;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheSpec {
    /// Of each volume, such as 50Gi.
    pub size: String,
    /// Default: the cluster's.
    pub storage_class_name: Option<String>,
    /// Directories of the runner that live on the volume, such as ~/.npm or /home/runner/_work/_tool.
    #[schemars(length(max = 32))]
    pub paths: Option<Vec<String>>,
    /// Whether Docker's store lives on the volume. It needs `docker`. Default false.
    pub docker: Option<bool>,
    /// A volume is lent again only after a job of one of these events. `*` is any, and the only choice unless the pool is a ScaleSet. Default: push, schedule, workflow_dispatch and merge_group.
    #[schemars(length(max = 64))]
    pub keep_after: Option<Vec<String>>,
    /// Must be true in a pool that serves more than one repository, whose jobs can then read each other's caches. Default false.
    pub share_across_repositories: Option<bool>,
    /// When an unused volume is deleted. Default 72h.
    pub max_idle: Option<GoDuration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheStatus {
    /// All that the pool has.
    pub volumes: usize,
    /// Those that a pod holds.
    pub lent: usize,
    /// Pods that were given a volume which a job had used.
    pub warm_starts: i64,
    /// Pods that were given an empty volume, or none.
    pub cold_starts: i64,
}
