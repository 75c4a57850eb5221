//! The operator as its Deployment describes it: its settings, and its credential if the user may read it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use clap::{Args, FromArgMatches};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, PodSpec, Secret},
};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Result, operate, session::Session};
use crate::{
    access::{self, AccessError},
    cluster::{self, Cluster},
    controller::{LeaseName, Settings},
    github::Credential,
};

/// The labels that this project's chart and garo's give the Deployment.
const SELECTOR: &str = "app.kubernetes.io/name in (gar-operator,github-actions-runner-operator)";
pub(super) const USUAL_NAMESPACE: &str = "gar-operator";

pub(super) struct Installation {
    pub namespace: String,
    pub name: String,
    pub replicas: i32,
    pub ready_replicas: i32,
    pod: PodSpec,
    container: Container,
    /// The settings, or why they cannot be known. They are never guessed: the default GitHub may be the wrong one.
    pub settings: std::result::Result<Settings, String>,
}

impl Installation {
    /// The Deployment that the user `named`, or else each one that the user can see.
    pub async fn find(session: &Session, named: Option<&str>) -> Result<Vec<Self>> {
        let cluster = &session.cluster;
        let deployments = match named {
            None => search(session).await,
            Some(named) => {
                let (namespace, name) = named.split_once('/').unwrap_or((&session.namespace, named));
                vec![cluster.read("read Deployment", named, cluster.api(namespace).get(name)).await?]
            }
        };
        Ok(futures::future::join_all(deployments.into_iter().map(|found| Self::read(cluster, found))).await)
    }

    /// All installations in the cluster, or why the user cannot list them.
    pub async fn everywhere(cluster: &Cluster) -> Read<Vec<Self>> {
        let deployments = labelled(cluster, Api::all(cluster.client.clone())).await?;
        Ok(futures::future::join_all(deployments.into_iter().map(|found| Self::read(cluster, found))).await)
    }

    async fn read(cluster: &Cluster, deployment: Deployment) -> Self {
        let namespace = deployment.namespace().unwrap_or_default();
        let name = deployment.name_any();
        let replicas = deployment.spec.replicas.unwrap_or(1);
        let pod = deployment.spec.template.spec.unwrap_or_default();
        let is_operator = |container: &&Container| container.image.iter().any(|image| image.contains("-operator"));
        let container = pod.containers.iter().find(is_operator).or(pod.containers.first()).cloned().unwrap_or_default();
        let ready_replicas = deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        let mut found =
            Self { namespace, name, replicas, ready_replicas, pod, container, settings: Err(String::new()) };
        found.settings = found.parse_settings(cluster).await.map_err(|error| error.to_string());
        found
    }

    /// Gives the operator's own parser the container's flags and variables, and none of this shell's.
    async fn parse_settings(&self, cluster: &Cluster) -> Result<Settings> {
        let grammar = operate::Options::augment_args(clap::Command::new("operator").no_binary_name(true));
        let written: Vec<_> = self.container.command.iter().chain(&self.container.args).flatten().collect();
        let mut line = Vec::new();
        for option in grammar.get_arguments() {
            let flag = format!("--{}", option.get_long().unwrap_or_default());
            let position = written.iter().position(|word| word.split('=').next() == Some(flag.as_str()));
            if let Some(position) = position {
                let has_value = written[position].contains('=') || option.is_require_equals_set();
                line.extend(
                    written[position..].iter().take(if has_value { 1 } else { 2 }).map(|word| word.to_string()),
                );
            } else if let Some(variable) = option.get_env()
                && let Some(value) = self.variable(cluster, &variable.to_string_lossy()).await?
            {
                line.push(format!("{flag}={}", String::from_utf8_lossy(&value)));
            }
        }
        // clap's own message would quote the value, which may come from a Secret.
        let parsed = grammar.mut_args(|option| option.env(None::<&str>)).try_get_matches_from(line);
        let options = parsed.and_then(|matches| operate::Options::from_arg_matches(&matches));
        Ok(options.map_err(|_| "the operator would refuse one of its flags or variables")?.settings())
    }

    pub fn serves(&self, namespace: &str) -> bool {
        let watched = self.settings.as_ref().map_or(&[][..], |settings| &settings.namespaces);
        watched.is_empty() || watched.iter().any(|watched| watched == namespace)
    }

    pub fn image(&self) -> &str {
        self.container.image.as_deref().unwrap_or_default()
    }

    /// This goes by the image, since a release that took over garo's values may have garo's labels.
    pub fn is_garo(&self) -> bool {
        self.image().rsplit('/').next().is_some_and(|name| name.starts_with("github-actions-runner-operator"))
    }

    /// The namespace and name of the Lease through which it leads.
    pub fn lease(&self) -> Option<(&String, &String)> {
        let LeaseName { name, namespace } = self.settings.as_ref().ok()?.lease.as_ref()?;
        Some((namespace.as_ref().unwrap_or(&self.namespace), name))
    }

    pub fn service_account(&self) -> &str {
        self.pod.service_account_name.as_deref().unwrap_or("default")
    }

    /// `None` if it is in a volume that only the operator's pod can read.
    pub async fn credential(&self, cluster: &Cluster) -> Option<std::result::Result<Credential, AccessError>> {
        let directory = self.settings.as_ref().ok()?.access.directory.as_ref();
        let secret = match directory {
            None => None,
            Some(directory) => {
                let mut mounts = self.container.volume_mounts.iter().flatten();
                let mount = mounts.find(|mount| directory == Path::new(&mount.mount_path))?;
                let volume = self.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
                Some(volume.secret.as_ref().filter(|secret| secret.items.is_none())?.secret_name.as_ref()?)
            }
        };
        let read = async {
            let files = match secret {
                Some(name) => self.secret(cluster, name, Some(true)).await?,
                None => Data::new(),
            };
            let mut variables = Data::new();
            for key in access::KEYS.into_iter().filter(|key| !files.contains_key(*key)) {
                variables.extend(self.variable(cluster, key).await?.map(|value| (key.to_owned(), value)));
            }
            Ok((files, variables))
        };
        let read = read.await.map_err(AccessError::Unreadable);
        Some(read.and_then(|(files, variables)| Ok(access::operator_credential(&files, &variables)?)))
    }

    /// The Secrets of its namespace that it may take its credential from. None of them is read.
    pub fn credential_secrets(&self) -> Vec<String> {
        let directory = self.settings.as_ref().map(|settings| settings.access.directory.as_deref());
        // Where its settings are not known, any volume may be the one.
        let may_hold_it = |path: &Path| match directory {
            Ok(directory) => directory.is_some_and(|it| it.starts_with(path) || path.starts_with(it)),
            Err(_) => true,
        };
        let mut names = Vec::new();
        for mount in self.container.volume_mounts.iter().flatten().filter(|it| may_hold_it(it.mount_path.as_ref())) {
            for volume in self.pod.volumes.iter().flatten().filter(|volume| volume.name == mount.name) {
                names.extend(volume.secret.as_ref().and_then(|secret| secret.secret_name.clone()));
                let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
                names.extend(sources.filter_map(|source| Some(source.secret.as_ref()?.name.clone())));
            }
        }
        let variables = self.container.env.iter().flatten().filter(|it| access::KEYS.contains(&it.name.as_str()));
        names.extend(variables.filter_map(|it| Some(it.value_from.as_ref()?.secret_key_ref.as_ref()?.name.clone())));
        names.extend(
            self.container.env_from.iter().flatten().filter_map(|it| Some(it.secret_ref.as_ref()?.name.clone())),
        );
        names
    }

    /// By the kubelet's rules: `env` beats `envFrom`, and in each the last one wins.
    async fn variable(&self, cluster: &Cluster, name: &str) -> Read<Option<Vec<u8>>> {
        if let Some(variable) = self.container.env.iter().flatten().rfind(|variable| variable.name == name) {
            let source = variable.value_from.clone().unwrap_or_default();
            return Ok(match (source.secret_key_ref, source.config_map_key_ref, source.field_ref) {
                (Some(from), ..) => self.secret(cluster, &from.name, from.optional).await?.remove(&from.key),
                (_, Some(from), _) => self.config_map(cluster, &from.name, from.optional).await?.remove(&from.key),
                (.., Some(from)) if from.field_path == "metadata.namespace" => Some(self.namespace.clone().into()),
                _ => variable.value.clone().map(Into::into),
            });
        }
        for source in self.container.env_from.iter().flatten().rev() {
            let Some(key) = name.strip_prefix(source.prefix.as_deref().unwrap_or_default()) else { continue };
            let mut data = match (&source.secret_ref, &source.config_map_ref) {
                (Some(from), _) => self.secret(cluster, &from.name, from.optional).await?,
                (_, Some(from)) => self.config_map(cluster, &from.name, from.optional).await?,
                _ => continue,
            };
            if let Some(value) = data.remove(key) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    async fn secret(&self, cluster: &Cluster, name: &str, optional: Option<bool>) -> Read<Data> {
        let secret = if_present(
            cluster.read("read Secret", name, cluster.api::<Secret>(&self.namespace).get(name)).await,
            optional,
        )?;
        Ok(secret.and_then(|secret| secret.data).into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
    }

    async fn config_map(&self, cluster: &Cluster, name: &str, optional: Option<bool>) -> Read<Data> {
        let map = if_present(
            cluster.read("read ConfigMap", name, cluster.api::<ConfigMap>(&self.namespace).get(name)).await,
            optional,
        )?;
        Ok(map.and_then(|map| map.data).into_iter().flatten().map(|(key, value)| (key, value.into())).collect())
    }
}

type Data = BTreeMap<String, Vec<u8>>;
type Read<T> = std::result::Result<T, cluster::Error>;

/// A running pod keeps what it read from a source that has gone since, so that is not the same as empty.
fn if_present<T>(read: Read<T>, optional: Option<bool>) -> Read<Option<T>> {
    match read {
        Err(error) if error.is_not_found() && optional == Some(true) => Ok(None),
        other => other.map(Some),
    }
}

impl std::fmt::Display for Installation {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Deployment {}/{}", self.namespace, self.name)
    }
}

/// A user who may not look everywhere may still see the likely places.
async fn search(session: &Session) -> Vec<Deployment> {
    let cluster = &session.cluster;
    if let Ok(everywhere) = labelled(cluster, Api::all(cluster.client.clone())).await {
        return everywhere;
    }
    let mut found = Vec::new();
    for namespace in BTreeSet::from([session.namespace.as_str(), USUAL_NAMESPACE]) {
        found.extend(labelled(cluster, cluster.api(namespace)).await.into_iter().flatten());
    }
    found
}

async fn labelled(cluster: &Cluster, api: Api<Deployment>) -> Read<Vec<Deployment>> {
    let params = ListParams::default().labels(SELECTOR);
    Ok(cluster.read("list", "the operator's Deployments", api.list(&params)).await?.items)
}
