//! Which cluster and namespace a command is about, chosen as with kubectl.

use std::path::PathBuf;

use clap::Args;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::Result;
use crate::cluster::Cluster;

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
        Ok(Session { cluster: Cluster::connect(config)?, namespace, is_namespace_given: self.namespace.is_some() })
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
    /// Whether the namespace was named by the flag, and not by the kubeconfig context.
    pub is_namespace_given: bool,
}

impl Session {
    pub async fn kubernetes_version(&self) -> Result<String> {
        let asked = self.cluster.client.apiserver_version();
        Ok(self.cluster.read("read", "the version of Kubernetes", asked).await?.git_version)
    }
}
