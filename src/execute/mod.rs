//! Execute: carries out a plan's actions, concurrently and bounded, and decides nothing.
//!
//! Every action is safe to stop after any step: what it leaves is a pod or a runner with this
//! namespace's tag, which a later pass finds.

mod create;
mod outcome;
mod steps;
mod world;

use futures::{StreamExt, future::join, stream};

pub use outcome::{Effect, Outcome};
pub use world::{Fault, FaultKind, World};

use crate::{plan::Action, pool::Pool};

/// For creations and for the rest, so that one pool leaves turns for the others.
const MOST_IN_FLIGHT: usize = 80;

/// One failed action does not stop the others.
pub async fn execute(pool: &Pool, actions: &[Action], world: &impl World) -> Vec<Outcome> {
    let mut creation = (0, 0);
    let mut others = Vec::new();
    for action in actions {
        match action {
            Action::Create { count, at_once } => creation = (*count, *at_once),
            other => others.push(in_turn(world, move || steps::perform(pool, other, world))),
        }
    }
    let others = stream::iter(others).buffer_unordered(MOST_IN_FLIGHT).collect::<Vec<_>>();
    let (mut outcomes, others) = join(create::many(pool, creation.0, creation.1, world), others).await;
    outcomes.extend(others);
    outcomes
}

/// An action takes up its memory only once it has its turn, since thousands may be waiting for one.
async fn in_turn<F: Future>(world: &impl World, action: impl FnOnce() -> F) -> F::Output {
    let _turn = world.turn().await;
    Box::pin(action()).await
}
