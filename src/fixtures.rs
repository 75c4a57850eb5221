//! Pools and pods for unit tests, made by the production code from JSON.

use serde_json::{Value, json};

use crate::{
    crd::StoredPool,
    github::Endpoint,
    pod::{self, PodFacts, WatchedPod},
    pool::{Defaults, Pool, SpecError},
};

/// The smallest valid pool, with the fields of `overrides` on top.
pub fn stored_pool(overrides: Value) -> StoredPool {
    let mut spec = json!({
        "organization": "acme",
        "maxRunners": 10,
        "podTemplateSpec": { "spec": { "containers": [{ "name": "runner", "image": "runner:1" }] } },
    });
    spec.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    let stored =
        json!({ "metadata": { "name": "pool", "namespace": "ci", "uid": "pool-uid", "generation": 1 }, "spec": spec });
    serde_json::from_value(stored).unwrap()
}

pub fn defaults() -> Defaults {
    Defaults { endpoint: Endpoint::from_web_url("https://github.test").unwrap(), keep_evicted_pods: false }
}

pub fn try_pool(overrides: Value) -> Result<Pool, SpecError> {
    Pool::parse(&stored_pool(overrides), "namespace-uid", &defaults())
}

pub fn pool(overrides: Value) -> Pool {
    try_pool(overrides).unwrap()
}

#[derive(Clone)]
pub struct TestPod(pub Value);

impl TestPod {
    /// A running pod of `pool`.
    pub fn of(pool: &Pool, name: &str) -> Self {
        let mut pod = Self(pod::manifest(pool, pool.primary_template(), name, None).unwrap());
        pod.0["metadata"]["uid"] = name.into();
        pod.set_runner(json!({ "running": {} }));
        pod
    }

    /// Sets the state of the runner container.
    pub fn set_runner(&mut self, state: Value) {
        self.0["status"] = json!({
            "phase": "Running",
            "conditions": [{ "type": "Ready", "status": if state["running"].is_object() { "True" } else { "False" } }],
            "containerStatuses": [{ "name": "runner", "state": state }],
        });
    }

    pub fn facts(&self) -> PodFacts {
        PodFacts::from(&WatchedPod::of_manifest(self.0.clone()).unwrap())
    }
}

/// The pod of a pool with this spec.
pub fn manifest(spec: Value, name: &str, runner_id: Option<u64>) -> Value {
    let pool = pool(spec);
    pod::manifest(&pool, pool.primary_template(), name, runner_id).unwrap()
}
