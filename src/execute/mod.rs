//! Execute: carries out a plan's actions, concurrently and bounded, and decides nothing.
//!
//! Every action is safe to stop after any step: what it leaves is a pod or a runner with this
//! namespace's tag, which a later reconcile finds.

mod create;
mod steps;
mod world;

use std::sync::Arc;

use futures::{
    StreamExt,
    future::{OptionFuture, join},
    stream,
};

pub(crate) use create::manifest;
pub use world::World;

use crate::{
    plan::{Action, PlannedPod},
    pool::Pool,
    state,
};

deprecated_paths!(execute);

/// Together they are fewer than a GitHub client allows, so that one pool leaves room for the others.
const MAX_CREATIONS_IN_FLIGHT: usize = 72;
const MAX_OTHERS_IN_FLIGHT: usize = 16;

/// One failed action does not stop the others.
pub async fn execute(pool: &Pool, actions: &[Action], world: &impl World) -> Vec<state::Outcome> {
    let mut creation = None;
    let mut others = Vec::new();
    for action in actions {
        match action {
            Action::CreatePods { pods, ramp } => creation = Some(create::many(pool, pods.clone(), *ramp, world)),
            Action::Create { count, ramp } => {
                let template = Arc::new(pool.pod_template());
                let pods =
                    (0..*count).map(|_| PlannedPod { name: world.new_pod_name().into(), template: template.clone() });
                creation = Some(create::many(pool, pods.collect(), *ramp, world));
            }
            other => others.push(in_turn(world, move || steps::perform(pool, other, world))),
        }
    }
    let others = stream::iter(others).buffer_unordered(MAX_OTHERS_IN_FLIGHT).collect::<Vec<_>>();
    let (created, others) = join(OptionFuture::from(creation), others).await;
    created.into_iter().flatten().chain(others).collect()
}

/// An action takes up its memory only once it has its turn, since thousands may be waiting for one.
async fn in_turn<F: Future>(world: &impl World, action: impl FnOnce() -> F) -> F::Output {
    let _turn = world.turn().await;
    Box::pin(action()).await
}
