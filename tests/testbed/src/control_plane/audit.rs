//! The API server's own record of what the operator asked of it.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::User;

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "users": [User::Operator.name()]}, {"level": "None"}],
    })
}

/// One finished request of the operator's user.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub verb: String,
    #[serde(default, rename = "requestURI")]
    pub uri: String,
    #[serde(default, rename = "objectRef")]
    pub object: AuditedObject,
    #[serde(default, rename = "responseStatus")]
    pub response: AuditedResponse,
    #[serde(rename = "stageTimestamp")]
    pub at: jiff::Timestamp,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AuditedObject {
    pub resource: String,
    pub subresource: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AuditedResponse {
    pub code: u16,
}

impl AuditEntry {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn is_dry_run(&self) -> bool {
        self.uri.contains("dryRun=")
    }
}

/// The entries whose line holds `wanted`.
pub(super) fn read(log: &Path, wanted: &str) -> Result<Vec<AuditEntry>> {
    let text = std::fs::read_to_string(log).context("this control plane keeps no audit log")?;
    text.split_inclusive('\n')
        // The API server may be in the middle of the last line.
        .filter(|line| line.ends_with('\n') && line.contains(wanted))
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}
