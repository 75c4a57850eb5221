//! Keeping and deleting a pool's PodDisruptionBudget.

use serde_json::{Value, json};

use super::World;
use crate::{
    fault::{Fault, FaultKind},
    pod,
    pool::Pool,
    problem::Reason,
    state::BudgetFinding,
};

pub(super) async fn ensure(pool: &Pool, world: &impl World) -> Result<BudgetFinding, Fault> {
    let wanted = pod::disruption_budget(pool);
    let Some(found) = world.get_disruption_budget().await? else {
        world.create_disruption_budget(wanted).await?;
        return Ok(BudgetFinding::Written);
    };
    if !is_owned(&found, &wanted) {
        let message = format!("{} exists and is not this pool's. Delete it.", pool.names.disruption_budget);
        return Err(Fault { kind: FaultKind::Refused, problem: Reason::DisruptionBudgetRefused.because(message) });
    }
    let owners = &wanted["metadata"]["ownerReferences"];
    if found["spec"] == wanted["spec"] && found["metadata"]["ownerReferences"][0]["uid"] == owners[0]["uid"] {
        return Ok(BudgetFinding::Found);
    }
    let patch = json!([
        { "op": "test", "path": "/metadata/uid", "value": found["metadata"]["uid"] },
        { "op": "replace", "path": "/metadata/ownerReferences", "value": owners },
        { "op": "replace", "path": "/spec", "value": wanted["spec"] },
    ]);
    world.patch_disruption_budget(patch).await?;
    Ok(BudgetFinding::Written)
}

pub(super) async fn delete(pool: &Pool, world: &impl World) -> Result<BudgetFinding, Fault> {
    let found = world.get_disruption_budget().await?;
    if found.is_some_and(|found| is_owned(&found, &pod::disruption_budget(pool))) {
        world.delete_disruption_budget().await?;
    }
    Ok(BudgetFinding::Absent)
}

/// That of an earlier pool of this name counts too.
fn is_owned(found: &Value, wanted: &Value) -> bool {
    let [found, wanted] = [found, wanted].map(|budget| &budget["metadata"]["ownerReferences"][0]);
    found["kind"] == wanted["kind"] && found["name"] == wanted["name"]
}
