//! Keeping and deleting a pool's PodDisruptionBudget.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    crd::keys,
    fault::{Fault, FaultKind},
    pod::{self, PodFacts},
    pool::Pool,
    problem::Reason,
};

#[derive(Clone, Debug)]
pub enum BudgetAction {
    /// Keeps the budget in place. The pool owns it, or once the pool is deleted, these pods do.
    Ensure(Vec<Arc<PodFacts>>),
    Delete,
}

/// How an action has left the budget.
#[derive(Clone, Copy, Debug)]
pub enum BudgetEffect {
    Found,
    Written,
    Absent,
}

pub trait BudgetApi {
    /// The PodDisruptionBudget that has the name of the pool's.
    async fn get_disruption_budget(&self) -> Result<Option<Value>, Fault>;
    async fn create_disruption_budget(&self, manifest: Value) -> Result<(), Fault>;
    /// Applies a JSON patch to the budget.
    async fn patch_disruption_budget(&self, patch: Value) -> Result<(), Fault>;
    /// Succeeds if the budget is already gone.
    async fn delete_disruption_budget(&self) -> Result<(), Fault>;
}

impl BudgetAction {
    pub(crate) async fn perform(&self, pool: &Pool, world: &impl BudgetApi) -> Result<BudgetEffect, Fault> {
        match self {
            Self::Ensure(pods) => ensure(pool, pods, world).await,
            Self::Delete => delete(pool, world).await,
        }
    }
}

async fn ensure(pool: &Pool, pods: &[Arc<PodFacts>], world: &impl BudgetApi) -> Result<BudgetEffect, Fault> {
    let mut wanted = pod::disruption_budget(pool);
    if !pods.is_empty() {
        let owner =
            |pod: &Arc<PodFacts>| json!({ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid });
        wanted["metadata"]["ownerReferences"] = pods.iter().map(owner).collect();
    }
    let Some(found) = world.get_disruption_budget().await? else {
        world.create_disruption_budget(wanted).await?;
        return Ok(BudgetEffect::Written);
    };
    if !is_owned(&found, &wanted) {
        let message = format!("{} exists and is not this pool's. Delete it.", pool.names.disruption_budget);
        return Err(Fault { kind: FaultKind::Refused, problem: Reason::DisruptionBudgetRefused.because(message) });
    }
    let owners = &wanted["metadata"]["ownerReferences"];
    if found["spec"] == wanted["spec"] && found["metadata"]["ownerReferences"] == *owners {
        return Ok(BudgetEffect::Found);
    }
    let patch = json!([
        { "op": "test", "path": "/metadata/uid", "value": found["metadata"]["uid"] },
        { "op": "add", "path": "/metadata/ownerReferences", "value": owners },
        { "op": "replace", "path": "/spec", "value": wanted["spec"] },
    ]);
    world.patch_disruption_budget(patch).await?;
    Ok(BudgetEffect::Written)
}

async fn delete(pool: &Pool, world: &impl BudgetApi) -> Result<BudgetEffect, Fault> {
    let found = world.get_disruption_budget().await?;
    if found.is_some_and(|found| is_owned(&found, &pod::disruption_budget(pool))) {
        world.delete_disruption_budget().await?;
    }
    Ok(BudgetEffect::Absent)
}

/// The budget of an earlier pool of this name counts too, whatever has become of its owner.
fn is_owned(found: &Value, wanted: &Value) -> bool {
    found["metadata"]["labels"][keys::POOL] == wanted["metadata"]["labels"][keys::POOL]
}
