//! Creating pods.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{Effect, Fault, FaultKind, MOST_CREATIONS_IN_FLIGHT, Outcome, World, in_turn};
use crate::{observe::Subject, plan::Ramp, pod, pool::Pool, problem::Reason};

/// The first failure starts no more, so a refusal costs a few calls for each success, and not `count`.
pub(super) async fn many(pool: &Pool, count: usize, ramp: Ramp, world: &impl World) -> Vec<Outcome> {
    let (mut left, mut running, mut outcomes) = (count, FuturesUnordered::new(), Vec::new());
    let mut at_once = ramp.at_first;
    loop {
        while left > 0 && running.len() < at_once {
            left -= 1;
            running.push(in_turn(world, || one(pool, world)));
        }
        let Some(outcome) = running.next().await else { return outcomes };
        at_once = (at_once + ramp.more_per_success).min(MOST_CREATIONS_IN_FLIGHT);
        if outcome.fault.is_some() || world.is_overdue() {
            left = 0;
        }
        outcomes.push(outcome);
    }
}

async fn one(pool: &Pool, world: &impl World) -> Outcome {
    let name: Arc<str> = world.new_pod_name().into();
    let (effect, fault) = match steps(pool, &name, world).await {
        Ok(()) => (Some(Effect::Created(name)), None),
        Err((Left::Nothing, fault)) => (None, Some(fault)),
        Err((Left::Runner, fault)) => (Some(Effect::NotCreated(name)), Some(fault)),
        Err((Left::Pod, fault)) => (Some(Effect::PerhapsCreated(name)), Some(fault)),
    };
    Outcome { subject: Subject::Creation, effects: effect.into_iter().collect(), fault }
}

/// The most that a failed creation may have left.
enum Left {
    Nothing,
    Runner,
    Pod,
}

/// The Secret comes last because the pod owns it: at no step is there a Secret that nothing removes.
async fn steps(pool: &Pool, name: &str, world: &impl World) -> Result<(), (Left, Fault)> {
    let failed = |if_unsure, otherwise, fault: Fault| {
        (if fault.kind == FaultKind::Unsure { if_unsure } else { otherwise }, fault)
    };
    let runner = match pool.registration.is_ephemeral() {
        true => Some(world.register(name).await.map_err(|fault| failed(Left::Runner, Left::Nothing, fault))?),
        false => None,
    };
    let so_far = || if runner.is_some() { Left::Runner } else { Left::Nothing };
    let manifest = manifest(pool, name, runner.as_ref().map(|runner| runner.id)).map_err(|fault| (so_far(), fault))?;
    let uid = world.create_pod(manifest).await.map_err(|fault| failed(Left::Pod, so_far(), fault))?;
    if let Some(runner) = &runner {
        let secret = pod::secrets::jit_config(pool, name, &uid, &runner.config);
        world.write_secret(&secret).await.map_err(|fault| (Left::Pod, fault))?;
    }
    Ok(())
}

pub fn manifest(pool: &Pool, name: &str, runner_id: Option<u64>) -> Result<Value, Fault> {
    pod::manifest(pool, name, runner_id).map_err(|error| Fault {
        kind: FaultKind::Refused,
        problem: Reason::InvalidSpec.because(format!("spec.podTemplateSpec: {error}")),
    })
}
