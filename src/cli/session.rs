//! Which cluster, namespace and pools a command is about, chosen as with kubectl.

use std::path::PathBuf;

use clap::Args;
use kube::{
    Api, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::Result;
use crate::{
    cluster::Cluster,
    crd::{HOW_TO_INSTALL, StoredPool},
};

#[derive(Args)]
#[command(next_help_heading = "Cluster options")]
pub(super) struct Target {
    /// The namespace [default: the context's].
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context [default: the current one].
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config].
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Target {
    pub async fn connect(&self) -> Result<Session> {
        // A YAML error goes on to quote the file, which holds credentials.
        let headline = |error: Box<dyn std::error::Error>| {
            format!("cannot read the kubeconfig: {}", error.to_string().lines().next().unwrap_or_default())
        };
        let config = self.config().await.map_err(headline)?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Session { cluster: Cluster::connect(config)?, namespace })
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => match Config::from_kubeconfig(&options).await {
                // A broken kubeconfig must not turn a command on the cluster that this pod runs in.
                Err(why) if is_absent(&why) => Config::incluster().or(Err(why))?,
                other => other?,
            },
        })
    }
}

fn is_absent(error: &KubeconfigError) -> bool {
    let is_default_file = std::env::var_os("KUBECONFIG").is_none_or(|paths| paths.is_empty());
    match error {
        KubeconfigError::ReadConfig(cause, _) => is_default_file && cause.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

pub(super) struct Session {
    pub cluster: Cluster,
    pub namespace: String,
}

#[derive(Args, Default)]
pub(super) struct Selection {
    /// The pool [default: all of the namespace].
    pool: Option<String>,
    /// The pools of every namespace.
    #[arg(short = 'A', long, conflicts_with = "pool")]
    all_namespaces: bool,
}

impl Selection {
    /// The selected pools and their neighbours, which decide whose an orphan is.
    pub async fn list(&self, session: &Session) -> Result<Vec<StoredPool>> {
        let cluster = &session.cluster;
        let api = if self.all_namespaces { Api::all(cluster.client.clone()) } else { cluster.api(&session.namespace) };
        let pools =
            match cluster.read("list the pools of", &self.place(session), api.list(&ListParams::default())).await {
                Err(error) if error.is_not_found() => {
                    return Err(format!("the cluster has no GithubActionRunner CRD. {HOW_TO_INSTALL}").into());
                }
                listed => listed?.items,
            };
        match &self.pool {
            Some(name) if !pools.iter().any(|pool| self.includes(pool)) => {
                Err(format!("there is no pool {name} in {}", self.place(session)).into())
            }
            _ => Ok(pools),
        }
    }

    pub fn includes(&self, pool: &StoredPool) -> bool {
        self.pool.as_ref().is_none_or(|name| *name == pool.name_any())
    }

    pub fn place(&self, session: &Session) -> String {
        if self.all_namespaces { "any namespace".into() } else { format!("namespace {}", session.namespace) }
    }
}
