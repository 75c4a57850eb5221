//! The pools of `plan -f`, as the API server would store them. It is only asked in a dry run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{
    Result,
    rights::{self, Right},
    selection::{self, Listed, Role},
    session::Session,
};
use crate::{
    cluster::Cluster,
    crd::{GithubActionRunner, StoredPool},
    pool::PoolKey,
    problem::excerpt,
};

pub(super) struct PoolFiles {
    /// The files' pools, among the stored ones of their namespaces.
    pub pools: Vec<Listed>,
    /// Why a pool had no dry run, by its namespace and name.
    pub unchecked: BTreeMap<String, String>,
}

impl PoolFiles {
    pub async fn read(files: &[PathBuf], session: &Session) -> Result<Self> {
        let mut manifests = BTreeMap::new();
        for file in files {
            let unreadable = |why| excerpt(&format!("cannot read {}: {why}", file.display()), usize::MAX);
            for manifest in pools_in(file).map_err(unreadable)? {
                let key = key_of(&manifest, session).map_err(unreadable)?;
                if manifests.insert(key.clone(), manifest).is_some() {
                    return Err(format!("the input has pool {key} twice").into());
                }
            }
        }
        if manifests.is_empty() {
            return Err("the input has no GithubActionRunner. `convert` makes them of ARC's files".into());
        }

        let mut pools = BTreeMap::new();
        for namespace in manifests.keys().map(|key| key.namespace.as_str()).collect::<BTreeSet<_>>() {
            for stored in selection::list(&session.cluster, Some(namespace), None).await? {
                pools.insert(PoolKey::of(&stored.metadata), Listed { stored, role: Role::Neighbour });
            }
        }
        let mut unchecked = BTreeMap::new();
        for (key, mut manifest) in manifests {
            // A file that was exported has a UID and a resource version, which would be preconditions.
            let labels = &manifest["metadata"]["labels"];
            let annotations = &manifest["metadata"]["annotations"];
            manifest["metadata"] =
                json!({ "namespace": key.namespace, "name": key.name, "labels": labels, "annotations": annotations });
            let before = pools.remove(&key).map(|listed| listed.stored);
            let mut written: StoredPool = serde_json::from_value(manifest.clone())
                .map_err(|why| excerpt(&format!("cannot read pool {key}: {why}"), usize::MAX))?;
            match dry_run(&session.cluster, &key, &manifest, before.is_some()).await? {
                Ok(accepted) => written.spec = accepted.spec,
                // A quota or an admission policy refuses with the same code.
                Err(error)
                    if error.code() == Some(403) && !may_apply(&session.cluster, &key, before.is_some()).await? =>
                {
                    unchecked.insert(key.to_string(), error.to_string());
                }
                Err(error) => return Err(refusal(&key, &error.to_string()).into()),
            }
            pools.insert(key, applied(written, before));
        }
        Ok(Self { pools: pools.into_values().collect(), unchecked })
    }
}

fn pools_in(file: &Path) -> std::result::Result<Vec<Value>, String> {
    let mut documents = super::convert::read(file)?;
    documents.retain(|document| document["kind"] == *GithubActionRunner::kind(&()));
    Ok(documents)
}

fn key_of(manifest: &Value, session: &Session) -> std::result::Result<PoolKey, String> {
    let field = |name: &str| manifest["metadata"][name].as_str().filter(|text| !text.is_empty());
    let name = field("name").ok_or("a pool has no metadata.name")?;
    let namespace = field("namespace").unwrap_or(&session.namespace);
    // Both become part of a URL.
    if let Some(wrong) = [name, namespace].into_iter().find(|text| !selection::is_name(text)) {
        return Err(format!("{wrong:?} is no valid name"));
    }
    if session.is_namespace_given && namespace != session.namespace {
        return Err(format!("pool {name} is of namespace {namespace}, and --namespace says {}", session.namespace));
    }
    let api_version = GithubActionRunner::api_version(&());
    if manifest["apiVersion"] != *api_version {
        return Err(format!("the apiVersion of pool {name} must be {api_version}"));
    }
    Ok(PoolKey { namespace: namespace.into(), name: name.into() })
}

async fn may_apply(cluster: &Cluster, key: &PoolKey, exists: bool) -> Result<bool> {
    let group = GithubActionRunner::group(&());
    let resource = GithubActionRunner::plural(&());
    let right =
        |verb| Right { group: &group, resource: &resource, verb, namespace: &key.namespace, name: Some(&key.name) };
    let needed = ["patch"].into_iter().chain((!exists).then_some("create"));
    Ok(rights::user_lacks(cluster, needed.map(right).collect()).await?.is_empty())
}

/// Server-side apply would keep the fields that the file has dropped, since they have another manager.
async fn dry_run(
    cluster: &Cluster,
    key: &PoolKey,
    manifest: &Value,
    exists: bool,
) -> Result<std::result::Result<StoredPool, crate::cluster::Error>> {
    let patch = if exists {
        Patch::Json(serde_json::from_value(json!([{ "op": "add", "path": "/spec", "value": manifest["spec"] }]))?)
    } else {
        Patch::Apply(manifest)
    };
    let params = PatchParams::apply(env!("CARGO_PKG_NAME")).dry_run().validation_strict();
    let api = cluster.api::<StoredPool>(&key.namespace);
    Ok(cluster.read("apply, in a dry run, pool", &key.to_string(), api.patch(&key.name, &params, &patch)).await)
}

/// Before it names a patch's unknown fields, the API server quotes the whole object.
fn refusal(key: &PoolKey, message: &str) -> String {
    match message.rsplit_once("strict decoding error: ") {
        Some((_, fields)) => excerpt(&format!("the API server refuses pool {key}: {fields}"), usize::MAX),
        None => excerpt(message, usize::MAX),
    }
}

/// The stored pool with the spec and the annotations of `written`.
fn applied(written: StoredPool, before: Option<StoredPool>) -> Listed {
    let spec = |pool: &StoredPool| serde_json::from_str::<Value>(&pool.spec).unwrap_or_default();
    let new = spec(&written);
    let old = before.as_ref().map(spec).unwrap_or_default();
    let role = if new["githubUrl"] == old["githubUrl"] { Role::Selected } else { Role::WithNewGitHub };
    let mut stored = before.unwrap_or_else(|| StoredPool { status: Default::default(), ..written.clone() });
    if new != old {
        stored.status.conditions.clear();
    }
    stored.annotations_mut().extend(written.annotations().clone());
    stored.spec = written.spec;
    Listed { stored, role }
}
