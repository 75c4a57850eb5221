//! Everything that an action can do to Kubernetes or GitHub, on behalf of one pool.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::{
    fault::Fault,
    github::{Deregistration, JitRunner, Runner, RunnerScope, Token},
    pod::{PodFacts, cache::Claim},
    state::{ScaleSetId, TemplateCheck},
};

/// The controller implements it with real clients, and the simulation with a model.
#[expect(async_fn_in_trait, reason = "callers name a concrete world, so they see whether its futures are Send")]
pub trait World {
    /// For a pod that the plan does not name, such as that of a dry run.
    fn new_pod_name(&self) -> String;

    /// Whether the plan is so old that further creations and removals should be left to a new one.
    fn is_overdue(&self) -> bool {
        false
    }

    /// Waits until an action may begin, if the world bounds them across pools. Dropping the result ends the turn.
    async fn turn(&self) -> impl Sized {}

    /// Pods of the pool that are not terminating: at least those that an earlier leader made and the watch has not
    /// shown, with the pool's label or without.
    async fn inherited_pods(&self) -> Result<Vec<Arc<str>>, Fault>;
    /// Any pod of the namespace, read past any cache.
    async fn get_pod(&self, name: &str) -> Result<Option<PodFacts>, Fault>;
    /// Returns the pod's UID.
    async fn create_pod(&self, manifest: Value) -> Result<String, Fault>;
    /// A dry run of its creation.
    async fn check_pod(&self, manifest: Value) -> Result<TemplateCheck, Fault>;
    /// A strategic merge patch.
    async fn patch_pod(&self, name: &str, patch: &Value) -> Result<(), Fault>;
    /// Succeeds if the pod is already gone.
    async fn delete_pod(&self, pod: &PodFacts, grace: Option<SignedDuration>, if_unchanged: bool) -> Result<(), Fault>;

    async fn get_secret(&self, name: &str) -> Result<Option<Secret>, Fault>;
    /// Replaces the Secret if it has a resource version, and creates it otherwise.
    async fn write_secret(&self, secret: &Secret) -> Result<(), Fault>;

    async fn registration_token(&self) -> Result<Token, Fault>;
    async fn register(&self, name: &str) -> Result<JitRunner, Fault>;
    async fn look_up(&self, scope: &RunnerScope, name: &str, id: Option<u64>) -> Result<Option<Arc<Runner>>, Fault>;
    async fn deregister(&self, scope: &RunnerScope, id: u64) -> Result<Deregistration, Fault>;
    /// Deregisters a runner that has no pod. No slot waits for that, so a world may hold back a repeat for long.
    async fn prune(&self, scope: &RunnerScope, id: u64) -> Result<Deregistration, Fault> {
        self.deregister(scope, id).await
    }

    /// The claims of the pool's cache.
    async fn list_claims(&self) -> Result<Vec<Claim>, Fault>;
    async fn create_claim(&self, manifest: Value) -> Result<(), Fault>;
    /// A JSON patch. One whose test fails is overtaken.
    async fn patch_claim(&self, name: &str, patch: Value) -> Result<(), Fault>;
    /// Succeeds if the claim is already gone.
    async fn delete_claim(&self, name: &str) -> Result<(), Fault>;

    /// The PodDisruptionBudget that has the name of the pool's.
    async fn get_disruption_budget(&self) -> Result<Option<Value>, Fault>;
    async fn create_disruption_budget(&self, manifest: Value) -> Result<(), Fault>;
    /// A JSON patch.
    async fn patch_disruption_budget(&self, patch: Value) -> Result<(), Fault>;
    /// Succeeds if it is already gone.
    async fn delete_disruption_budget(&self) -> Result<(), Fault>;

    /// Deletes the set and stops its listener.
    async fn delete_scale_set(&self, id: &ScaleSetId) -> Result<(), Fault>;
}
