//! Execute: carries out actions, and decides nothing.
//!
//! Every action is safe to stop after any step: what it leaves is a pod or a runner with this
//! namespace's tag, which a later reconcile finds.

mod create;
mod disruption_budget;
mod steps;
mod world;

use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;

pub(crate) use create::manifest;
pub use world::World;

use crate::{
    plan::{Action, PlannedPod},
    pool::Pool,
    state,
};

deprecated_paths!(execute);

/// Fewer than a credential allows, so that one pool leaves room for the others.
const MAX_CREATIONS_IN_FLIGHT: usize = 72;
const MAX_ACTIONS_IN_FLIGHT: usize = 16;

/// Carries out one action, and reports its outcome. A creation reports each pod's as soon as it is known.
#[doc(hidden)]
pub async fn perform(pool: &Pool, action: Action, world: &impl World, report: impl Fn(state::Outcome)) {
    match action {
        Action::CreatePods { pods, ramp } => create::many(pool, pods, ramp, world, report).await,
        Action::Create { count, ramp } => {
            let template = Arc::new(pool.pod_template());
            let pod = |_| PlannedPod {
                name: world.new_pod_name().into(),
                template: template.clone(),
                keeps_its_place: false,
                needs_dry_run: false,
                claim: None,
            };
            create::many(pool, (0..count).map(pod).collect(), ramp, world, report).await;
        }
        other => report(in_turn(world, || steps::perform(pool, &other, world)).await),
    }
}

/// Carries out all of `actions`, and waits for them. One that fails does not stop the others.
pub async fn execute(pool: &Pool, actions: &[Action], world: &impl World) -> Vec<state::Outcome> {
    let outcomes = Mutex::new(Vec::new());
    let each = |action| perform(pool, action, world, |outcome| outcomes.lock().push(outcome));
    stream::iter(actions.to_vec()).for_each_concurrent(MAX_ACTIONS_IN_FLIGHT, each).await;
    outcomes.into_inner()
}

/// An action takes up its memory only once it has its turn, since thousands may be waiting for one.
async fn in_turn<F: Future>(world: &impl World, action: impl FnOnce() -> F) -> F::Output {
    let _turn = world.turn().await;
    Box::pin(action()).await
}
