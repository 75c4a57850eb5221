//! Creating pods.

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{MAX_CREATIONS_IN_FLIGHT, World, in_turn};
use crate::{
    fault::{Fault, FaultKind},
    plan::{PlannedPod, Ramp},
    pod,
    pool::{PodTemplateVersion, Pool},
    problem::Reason,
    state::{Effect, Outcome, RetryKey},
};

/// After the first failure no more are started, so a refusal costs a few calls and not one for each pod.
pub(super) async fn many(pool: &Pool, mut pods: Vec<PlannedPod>, ramp: Ramp, world: &impl World) -> Vec<Outcome> {
    let (mut running, mut outcomes) = (FuturesUnordered::new(), Vec::new());
    let mut at_once = ramp.at_first;
    loop {
        while running.len() < at_once
            && let Some(pod) = pods.pop()
        {
            running.push(in_turn(world, || one(pool, pod, world)));
        }
        let Some(outcome) = running.next().await else { return outcomes };
        at_once = (at_once + ramp.more_per_success).min(MAX_CREATIONS_IN_FLIGHT);
        if outcome.fault.is_some() || world.is_overdue() {
            pods.clear();
        }
        outcomes.push(outcome);
    }
}

async fn one(pool: &Pool, PlannedPod { name, template }: PlannedPod, world: &impl World) -> Outcome {
    let (effect, fault) = match steps(pool, &name, &template, world).await {
        Ok(()) => (Some(Effect::Created(name)), None),
        Err((Left::Nothing, fault)) => (None, Some(fault)),
        Err((Left::Runner, fault)) => (Some(Effect::NotCreated(name)), Some(fault)),
        Err((Left::Pod, fault)) => (Some(Effect::PerhapsCreated(name)), Some(fault)),
    };
    Outcome { subject: RetryKey::Creation, effects: effect.into_iter().collect(), fault }
}

/// The most that a failed creation may have left.
enum Left {
    Nothing,
    Runner,
    Pod,
}

/// The Secret comes last because the pod owns it: at no step is there a Secret that nothing removes.
async fn steps(
    pool: &Pool,
    name: &str,
    template: &PodTemplateVersion,
    world: &impl World,
) -> Result<(), (Left, Fault)> {
    let failed = |if_unsure, otherwise, fault: Fault| {
        (if fault.kind == FaultKind::Unsure { if_unsure } else { otherwise }, fault)
    };
    let runner = if pool.registration.is_ephemeral() {
        Some(world.register(name).await.map_err(|fault| failed(Left::Runner, Left::Nothing, fault))?)
    } else {
        None
    };
    let so_far = || if runner.is_some() { Left::Runner } else { Left::Nothing };
    let manifest =
        manifest(pool, template, name, runner.as_ref().map(|runner| runner.id)).map_err(|fault| (so_far(), fault))?;
    let uid = world.create_pod(manifest).await.map_err(|fault| failed(Left::Pod, so_far(), fault))?;
    if let Some(runner) = &runner {
        let secret = pod::secrets::jit_config(pool, name, &uid, &runner.config);
        world.write_secret(&secret).await.map_err(|fault| (Left::Pod, fault))?;
    }
    Ok(())
}

pub fn manifest(
    pool: &Pool,
    template: &PodTemplateVersion,
    name: &str,
    runner_id: Option<u64>,
) -> Result<Value, Fault> {
    pod::manifest_from(pool, template, name, runner_id).map_err(|error| Fault {
        kind: FaultKind::Refused,
        problem: Reason::InvalidSpec.because(format!("spec.podTemplateSpec: {error}")),
    })
}
