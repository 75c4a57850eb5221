//! Execute: carries out a plan's actions, concurrently and bounded, and decides nothing.
//!
//! Every action is safe to stop after any step: what it leaves is a pod or a runner with this
//! namespace's tag, which a later pass finds.

mod create;
mod outcome;
mod steps;
mod world;

use futures::{
    StreamExt,
    future::{OptionFuture, join},
    stream,
};

pub(crate) use create::manifest;
pub use outcome::{Effect, Outcome};
pub use world::{Fault, FaultKind, World};

use crate::{plan::Action, pool::Pool};

/// Together they are under a GitHub client's turns, so that one pool leaves some for the others.
const MOST_CREATIONS_IN_FLIGHT: usize = 72;
const MOST_OTHERS_IN_FLIGHT: usize = 16;

/// One failed action does not stop the others.
pub async fn execute(pool: &Pool, actions: &[Action], world: &impl World) -> Vec<Outcome> {
    let mut creation = None;
    let mut others = Vec::new();
    for action in actions {
        match action {
            Action::Create { count, ramp } => creation = Some(create::many(pool, *count, *ramp, world)),
            other => others.push(in_turn(world, move || steps::perform(pool, other, world))),
        }
    }
    let others = stream::iter(others).buffer_unordered(MOST_OTHERS_IN_FLIGHT).collect::<Vec<_>>();
    let (created, others) = join(OptionFuture::from(creation), others).await;
    created.into_iter().flatten().chain(others).collect()
}

/// An action takes up its memory only once it has its turn, since thousands may be waiting for one.
async fn in_turn<F: Future>(world: &impl World, action: impl FnOnce() -> F) -> F::Output {
    let _turn = world.turn().await;
    Box::pin(action()).await
}
