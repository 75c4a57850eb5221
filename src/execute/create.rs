//! Creating pods.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{MAX_CREATIONS_IN_FLIGHT, World, in_turn};
use crate::{
    fault::{Fault, FaultKind},
    plan::{PlannedClaim, PlannedPod, Ramp},
    pod::{self, cache},
    pool::{PodTemplateVersion, Pool},
    problem::Reason,
    state::{Effect, Outcome, RetryKey},
};

/// After the first failure no more are started, so a refusal costs a few calls and not one for each pod.
pub(super) async fn many(
    pool: &Pool,
    mut pods: Vec<PlannedPod>,
    ramp: Ramp,
    world: &impl World,
    report: impl Fn(Outcome),
) {
    let has_failed = AtomicBool::new(false);
    let must_stop = || has_failed.load(Ordering::Relaxed) || world.is_overdue();
    let (mut running, mut at_once) = (FuturesUnordered::new(), ramp.at_first);
    loop {
        while running.len() < at_once
            && let Some(pod) = pods.pop()
        {
            running.push(in_turn(world, || async {
                if must_stop() && !pod.keeps_its_place { called_off([pod]) } else { one(pool, pod, world).await }
            }));
        }
        let Some(outcome) = running.next().await else { return };
        at_once = (at_once + ramp.more_per_success).min(MAX_CREATIONS_IN_FLIGHT);
        has_failed.fetch_or(outcome.fault.is_some(), Ordering::Relaxed);
        report(outcome);
        if must_stop() && !pods.is_empty() {
            report(called_off(pods.drain(..)));
        }
    }
}

fn called_off(pods: impl IntoIterator<Item = PlannedPod>) -> Outcome {
    let effects = pods.into_iter().map(|pod| Effect::NotStarted(pod.name)).collect();
    Outcome { subject: RetryKey::Creation, effects, fault: None }
}

async fn one(pool: &Pool, pod: PlannedPod, world: &impl World) -> Outcome {
    let (name, subject) = (pod.name.clone(), RetryKey::creation_in(pod.template.placement));
    let mut of_claim = Vec::new();
    let (effect, fault) = match steps(pool, &pod, world, &mut of_claim).await {
        Ok(()) => (Effect::Created(name), None),
        Err((Left::Nothing, fault)) => (Effect::NotStarted(name), Some(fault)),
        Err((Left::Runner, fault)) => (Effect::NotCreated(name), Some(fault)),
        Err((Left::Pod, fault)) => (Effect::PerhapsCreated(name), Some(fault)),
    };
    Outcome { subject, effects: [effect].into_iter().chain(of_claim).collect(), fault }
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
    pod: &PlannedPod,
    world: &impl World,
    effects: &mut Vec<Effect>,
) -> Result<(), (Left, Fault)> {
    let PlannedPod { name, template, .. } = pod;
    if pod.needs_dry_run {
        let dry_run = async { world.check_pod(manifest(pool, template, name, None)?).await };
        dry_run.await.map_err(|fault| (Left::Nothing, fault))?;
    }
    let failed = |if_unsure, otherwise, fault: Fault| {
        (if fault.kind == FaultKind::Unsure { if_unsure } else { otherwise }, fault)
    };
    let runner = if pool.registration.is_ephemeral() {
        Some(world.register(name).await.map_err(|fault| failed(Left::Runner, Left::Nothing, fault))?)
    } else {
        None
    };
    let so_far = || if runner.is_some() { Left::Runner } else { Left::Nothing };
    let mut manifest =
        manifest(pool, template, name, runner.as_ref().map(|runner| runner.id)).map_err(|fault| (so_far(), fault))?;
    let mut is_warm = false;
    if let Some(claim) = &pod.claim {
        // A job never waits for a cache, so the pod is made whatever comes of this.
        match lend(pool, claim, name, world).await {
            Ok(()) => {
                cache::use_claim(&mut manifest, claim.name());
                is_warm = matches!(claim, PlannedClaim::Used { is_warm: true, .. });
                effects.push(Effect::ClaimLent(claim.name().clone()));
            }
            Err(fault) => effects.push(Effect::ClaimInDoubt { claim: claim.name().clone(), fault }),
        }
    }
    let uid = world.create_pod(manifest).await.map_err(|fault| failed(Left::Pod, so_far(), fault))?;
    effects.extend(pool.cache.is_some().then_some(Effect::CacheStart { is_warm }));
    if let Some(runner) = &runner {
        let secret = pod::secrets::jit_config(pool, name, &uid, &runner.config);
        world.write_secret(&secret).await.map_err(|fault| (Left::Pod, fault))?;
    }
    Ok(())
}

/// The claim names the pod before the pod exists.
async fn lend(pool: &Pool, claim: &PlannedClaim, pod: &str, world: &impl World) -> Result<(), Fault> {
    match (claim, &pool.cache) {
        (PlannedClaim::New(new), Some(settings)) => {
            world.create_claim(cache::new_claim(pool, settings, &new.name, pod)).await
        }
        _ => world.patch_claim(claim.name(), cache::handover_patch("", pod, None)).await,
    }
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
