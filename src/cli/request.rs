//! `refresh`, `restart`, `pause` and `resume`: each is one patch, which kubectl or GitOps could make too.

use clap::{ArgGroup, Args};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    Result, output,
    selection::Selection,
    session::{Session, Target},
};
use crate::{
    cluster::Cluster,
    crd::{HOW_TO_INSTALL, StoredPool, keys},
    pool::PoolKey,
    problem::excerpt,
};

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["names", "selector", "all"]).required(true))]
pub(super) struct Pools {
    #[command(flatten)]
    selection: Selection,
    /// Every pool of the namespace, or with -A of the cluster.
    #[arg(long)]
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
    pub async fn ask(self, request: Request) -> Result {
        self.ask_and(request, async |_, _| Ok(request.done().into())).await
    }

    /// Patches each pool, and prints what `outcome` then makes of it. One that fails does not hold back the others.
    pub async fn ask_and(
        self,
        request: Request,
        outcome: impl AsyncFn(&Session, &PoolKey) -> Result<String>,
    ) -> Result {
        let session = self.target.connect().await?;
        let pools = self.selection.keys(&session).await?;
        if pools.is_empty() {
            self.selection.say_none_found(&session);
        }
        let mut sent = Vec::new();
        for pool in &pools {
            sent.push(request.send(&session.cluster, pool, &self.selection.name_of(pool)).await);
        }
        let outcomes = pools.iter().zip(sent).map(async |(pool, sent)| {
            sent?;
            let name = self.selection.name_of(pool);
            match outcome(&session, pool).await {
                Ok(words) => Result::Ok(format!("pool {name} {words}")),
                Err(why) => Err(format!("pool {name}: {why}").into()),
            }
        });
        let mut failures = 0;
        for outcome in futures::future::join_all(outcomes).await {
            match outcome {
                Ok(line) => output::print(&(excerpt(&line, usize::MAX) + "\n"))?,
                Err(why) if pools.len() == 1 => return Err(excerpt(&why.to_string(), usize::MAX).into()),
                Err(why) => {
                    eprintln!("error: {}", excerpt(&why.to_string(), usize::MAX));
                    failures += 1;
                }
            }
        }
        if failures > 0 { Err(format!("{failures} of {} pools failed", pools.len()).into()) } else { Ok(()) }
    }
}

impl Request {
    async fn send(self, cluster: &Cluster, pool: &PoolKey, name: &str) -> Result {
        let annotation = |key: &str| json!({ "metadata": { "annotations": { key: Timestamp::now() } } });
        let patch = match self {
            Self::Refresh => annotation(keys::REFRESH),
            Self::Restart => annotation(keys::RESTART),
            Self::Pause => json!({ "spec": { "paused": true } }),
            Self::Resume => json!({ "spec": { "paused": null } }),
        };
        let pools = cluster.api::<StoredPool>(&pool.namespace);
        let params = PatchParams::default();
        let stored = cluster.write("patch pool", name, pools.patch(&pool.name, &params, &Patch::Merge(&patch))).await?;
        if self == Self::Pause && serde_json::from_str::<Value>(&stored.spec)?["paused"] != true {
            return Err(
                format!("pool {name} is not paused: the installed CRD has no such field. {HOW_TO_INSTALL}").into()
            );
        }
        Ok(())
    }

    fn done(self) -> &'static str {
        match self {
            Self::Refresh => "refreshed",
            Self::Restart => "restarted: its runners are replaced as they become idle",
            Self::Pause => "paused",
            Self::Resume => "resumed",
        }
    }
}
