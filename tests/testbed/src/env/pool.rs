//! Pools as tests write them, and as tests see them.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{TOKEN_KEY, TOKEN_SECRET};
use crate::github::{ORGANIZATION, Runner};

/// A `GithubActionRunner` manifest. It is raw JSON, so that tests can also write wrong ones.
///
/// Every kind of pool starts with the environment's organization and token, `maxRunners: 5` and
/// `reconciliationPeriod: 1s`. All else has the operator's defaults.
#[derive(Clone, Debug)]
pub struct Pool(pub Value);

impl Pool {
    /// A pool as garo's users write it.
    pub fn token(name: &str) -> Self {
        Self::new(name, "quay.io/evryfs/github-actions-runner:master")
            .with(json!({"minRunners": 1}))
            .container(json!({"envFrom": [{"secretRef": {"name": format!("{name}-regtoken")}}]}))
    }

    /// Its one label is its name.
    pub fn jit(name: &str) -> Self {
        Self::new(name, "ghcr.io/actions/actions-runner:latest").with(json!({"registration": "JIT", "labels": [name]}))
    }

    /// Scales from zero.
    pub fn scale_set(name: &str) -> Self {
        Self::new(name, "ghcr.io/actions/actions-runner:latest")
            .with(json!({"registration": "ScaleSet", "minRunners": 0}))
    }

    fn new(name: &str, image: &str) -> Self {
        Self(json!({
            "apiVersion": "garo.tietoevry.com/v1alpha1",
            "kind": "GithubActionRunner",
            "metadata": {"name": name},
            "spec": {
                "organization": ORGANIZATION,
                "tokenRef": {"name": TOKEN_SECRET, "key": TOKEN_KEY},
                "maxRunners": 5,
                "reconciliationPeriod": "1s",
                "podTemplateSpec": {"spec": {"containers": [{"name": "runner", "image": image}]}},
            },
        }))
    }

    /// Merges fields into `spec`. `null` removes one.
    pub fn with(self, fields: Value) -> Self {
        self.merged("/spec", fields)
    }

    /// Uses the App in this Secret in place of the environment's token.
    pub fn with_app(self, secret: &str) -> Self {
        self.with(json!({"tokenRef": null, "appRef": {"name": secret}}))
    }

    /// Names no credential, and so uses the operator's.
    pub fn with_operators_credential(self) -> Self {
        self.with(json!({"tokenRef": null}))
    }

    /// Merges fields into the template's pod spec.
    pub fn pod_spec(self, fields: Value) -> Self {
        self.merged("/spec/podTemplateSpec/spec", fields)
    }

    /// Merges fields into the template's first container.
    pub fn container(self, fields: Value) -> Self {
        self.merged("/spec/podTemplateSpec/spec/containers/0", fields)
    }

    pub fn image(self, image: &str) -> Self {
        self.container(json!({"image": image}))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().expect("a pool has a name")
    }

    fn merged(mut self, pointer: &str, fields: Value) -> Self {
        merge(self.0.pointer_mut(pointer).expect("a pool that has this part"), fields);
        self
    }
}

/// JSON merge patch.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// A pool, its pods and their runners at about one moment.
#[derive(Clone, Debug)]
pub struct PoolView {
    /// `null` if the pool does not exist.
    pub object: Value,
    /// Oldest first, those being deleted included.
    pub pods: Vec<Pod>,
    /// The registrations that are named after those pods, as they really are.
    pub runners: Vec<Runner>,
}

impl PoolView {
    pub fn status(&self) -> &Value {
        &self.object["status"]
    }

    /// A number in the status, such as `idle`. Zero if absent.
    pub fn count(&self, field: &str) -> u64 {
        self.status()[field].as_u64().unwrap_or(0)
    }

    /// The entries of `status.failedJobs`, oldest first.
    pub fn failed_jobs(&self) -> &[Value] {
        self.status()["failedJobs"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The entry of `status.failedJobs` about this pod. `null` if there is none.
    pub fn failed_job(&self, pod: &str) -> &Value {
        self.failed_jobs().iter().find(|job| job["pod"] == pod).unwrap_or(&Value::Null)
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.status()["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
    }

    /// Whether the condition is present and `True`.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition["status"] == "True")
    }

    /// The condition's message. Empty if absent.
    pub fn message(&self, kind: &str) -> &str {
        self.condition(kind).and_then(|condition| condition["message"].as_str()).unwrap_or_default()
    }

    /// Whether the status is about the present spec.
    pub fn is_observed(&self) -> bool {
        let generation = &self.object["metadata"]["generation"];
        generation.is_number() && self.status()["observedGeneration"] == *generation
    }

    /// The names of the pods that are not being deleted, oldest first.
    pub fn pod_names(&self) -> Vec<String> {
        let kept = self.pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        kept.map(ResourceExt::name_any).collect()
    }

    pub fn has_pod(&self, name: &str) -> bool {
        self.pods.iter().any(|pod| pod.name_any() == name)
    }

    pub fn online(&self) -> usize {
        self.runners.iter().filter(|runner| runner.online).count()
    }

    /// Whether the pool has just so many pods, each with its runner online, and its status agrees.
    pub fn has_settled_at(&self, runners: usize) -> bool {
        let reported = (self.count("idle") + self.count("busy")) as usize;
        let counts = [self.pods.len(), self.pod_names().len(), self.online(), reported];
        self.is_observed() && self.is("Ready") && counts == [runners; 4]
    }
}
