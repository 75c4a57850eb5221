//! `refresh`, `restart`, `pause` and `resume`: each is one patch, which kubectl or GitOps could make too.

use clap::Args;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{
    Result, output,
    session::{Selection, Target},
};
use crate::crd::{HOW_TO_INSTALL, StoredPool, keys};

#[derive(Args)]
pub(super) struct Pools {
    /// The pools.
    #[arg(value_name = "POOL", required_unless_present = "all")]
    names: Vec<String>,
    /// Every pool of the namespace.
    #[arg(long, conflicts_with = "names")]
    all: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Refresh,
    Restart,
    Pause,
    Resume,
}

impl Pools {
    pub async fn ask(mut self, request: Request) -> Result {
        let session = self.target.connect().await?;
        if self.all {
            self.names.extend(Selection::default().list(&session).await?.iter().map(ResourceExt::name_any));
        }
        let annotation = |key: &str| json!({ "metadata": { "annotations": { key: Timestamp::now() } } });
        let (patch, done) = match request {
            Request::Refresh => (annotation(keys::REFRESH), "refreshed"),
            Request::Restart => (annotation(keys::RESTART), "restarted: its runners are replaced as they become idle"),
            Request::Pause => (json!({ "spec": { "paused": true } }), "paused"),
            Request::Resume => (json!({ "spec": { "paused": null } }), "resumed"),
        };
        let (pools, params) = (session.cluster.api::<StoredPool>(&session.namespace), PatchParams::default());
        for name in &self.names {
            let pool =
                session.cluster.write("patch pool", name, pools.patch(name, &params, &Patch::Merge(&patch))).await?;
            if request == Request::Pause && serde_json::from_str::<Value>(&pool.spec)?["paused"] != true {
                return Err(format!(
                    "pool {name} is not paused: the installed CRD has no such field. {HOW_TO_INSTALL}"
                )
                .into());
            }
            output::print(&format!("pool {name} {done}\n"))?;
        }
        Ok(())
    }
}
