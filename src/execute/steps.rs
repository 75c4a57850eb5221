//! The steps of every action but creation.

use super::{World, create, disruption_budget};
use crate::{
    fault::{Fault, FaultKind},
    github::{Deregistration, Runner, RunnerScope},
    plan::{Action, Removal},
    pod::{self, PodFacts, marks::Marking, secrets::TokenSecret},
    pool::{Placement, Pool},
    problem::{Problem, Reason, Severity},
    state::{Cause, Effect, Outcome, TemplateCheck},
};

pub(super) async fn perform(pool: &Pool, action: &Action, world: &impl World) -> Outcome {
    let mut effects = Vec::new();
    let fault = steps(pool, action, world, &mut effects).await.err();
    Outcome { subject: action.subject(), effects, fault }
}

async fn steps(pool: &Pool, action: &Action, world: &impl World, effects: &mut Vec<Effect>) -> Result<(), Fault> {
    let last = match action {
        Action::CreatePods { .. } | Action::Create { .. } => return Ok(()),
        Action::FindInheritedPods => Effect::Inherited(world.inherited_pods().await?),
        Action::Verify(name) => match world.get_pod(name).await? {
            Some(pod) => found(pod, effects),
            None => Effect::NotCreated(name.clone()),
        },
        Action::Adopt { pod, busy } => {
            world.patch_pod(&pod.name, &pod::adoption_patch(pool, pod, *busy)).await?;
            let marking = busy.map(|busy| Marking { busy, ..pod.marks.marking() });
            effects.extend(marking.map(|marking| Effect::Marked { pod: pod.name.clone(), marking }));
            Effect::Adopted(pod.name.clone())
        }
        Action::NoteMatch(pod) => {
            world.patch_pod(&pod.name, &pod::matched_patch(pod)).await?;
            Effect::MatchNoted(pod.name.clone())
        }
        Action::Mark { pod, busy, job } => {
            world.patch_pod(&pod.name, &pod::marks::patch(pod, *busy, job.as_ref())).await?;
            Effect::Marked { pod: pod.name.clone(), marking: Marking { busy: *busy, names_job: job.is_some() } }
        }
        Action::Keep { pod, since } => {
            world.patch_pod(&pod.name, &pod::marks::keeping_patch(pod, *since)).await?;
            Effect::Kept { pod: pod.name.clone(), since: *since }
        }
        // Its pod or the spec may have changed while it waited for its turn.
        Action::Remove(_) if world.is_overdue() => return Ok(()),
        Action::Remove(removal) => remove(removal, world, effects).await?,
        Action::Prune { runner, registry, cause } => prune(runner, registry, *cause, world, effects).await?,
        Action::ReadToken => {
            Effect::TokenRead(TokenSecret::read(pool, world.get_secret(&pool.names.token_secret).await?.as_ref()))
        }
        Action::RenewToken => renew_token(pool, world).await?,
        Action::CheckTemplate => Effect::TemplateChecked(check_templates(pool, world).await?),
        Action::EnsureDisruptionBudget(pods) => {
            Effect::DisruptionBudget(disruption_budget::ensure(pool, pods, world).await?)
        }
        Action::DeleteDisruptionBudget => Effect::DisruptionBudget(disruption_budget::delete(pool, world).await?),
        Action::ListClaims => Effect::ClaimsListed(world.list_claims().await?),
        Action::ReturnClaim { claim, pod, used_at } => match world
            .patch_claim(claim, pod::cache::handover_patch(pod, "", *used_at))
            .await
        {
            Ok(()) => Effect::ClaimReturned { claim: claim.clone(), used_at: *used_at },
            Err(fault) if fault.kind == FaultKind::Overtaken => Effect::ClaimInDoubt { claim: claim.clone(), fault },
            Err(fault) => return Err(fault),
        },
        Action::DeleteClaim(claim) => {
            world.delete_claim(claim).await?;
            Effect::ClaimDeleted(claim.clone())
        }
        Action::DeleteScaleSet(id) => {
            world.delete_scale_set(id).await?;
            Effect::ScaleSetDeleted(id.clone())
        }
    };
    effects.push(last);
    Ok(())
}

async fn remove(removal: &Removal, world: &impl World, effects: &mut Vec<Effect>) -> Result<Effect, Fault> {
    let (name, scope) = (&removal.pod.name, &removal.registry);
    let (mut runner_id, mut was_found) = (removal.runner_id, false);
    if let Some(spare_if) = removal.spare_if {
        let runner = world.look_up(scope, name, runner_id).await?;
        if runner.as_ref().is_some_and(|runner| spare_if.applies_to(runner)) {
            return Ok(Effect::Spared { pod: name.clone(), runner });
        }
        was_found = runner.is_some();
        runner_id = runner.map(|runner| runner.id);
    }
    if removal.deregister
        && let Some(id) = runner_id
    {
        match world.deregister(scope, id).await? {
            Deregistration::Done => effects.push(Effect::Deregistered(name.clone())),
            Deregistration::RefusedBusy => return Ok(Effect::Spared { pod: name.clone(), runner: None }),
        }
        // The deletion alone proves nothing: it succeeds too for a runner that GitHub has dropped after its job.
        effects.extend(was_found.then(|| Effect::WasIdle(name.clone())));
    }
    world.delete_pod(&removal.pod, removal.grace, removal.if_unchanged).await?;
    Ok(Effect::Stopped { pod: name.clone(), cause: removal.cause, failed_start: removal.failed_start.clone() })
}

fn found(pod: PodFacts, effects: &mut Vec<Effect>) -> Effect {
    effects.push(Effect::PodExists(pod.name.clone()));
    Effect::PodRead(pod.into())
}

async fn prune(
    runner: &Runner,
    scope: &RunnerScope,
    cause: Cause,
    world: &impl World,
    effects: &mut Vec<Effect>,
) -> Result<Effect, Fault> {
    if let Some(pod) = world.get_pod(&runner.name).await?.filter(|pod| !pod.life.is_over()) {
        return Ok(found(pod, effects));
    }
    Ok(match world.prune(scope, runner.id).await? {
        Deregistration::Done => Effect::Pruned { runner: runner.name.clone(), cause },
        Deregistration::RefusedBusy => Effect::StillBusy(runner.name.clone()),
    })
}

async fn check_templates(pool: &Pool, world: &impl World) -> Result<TemplateCheck, Fault> {
    let mut check = TemplateCheck::Passed;
    for (placement, _) in pool.revisions() {
        let manifest = create::manifest(pool, &pool.template_of(placement), &world.new_pod_name(), None)?;
        match world.check_pod(manifest).await {
            Ok(unknown @ TemplateCheck::UnknownFields(_)) => check = unknown,
            Err(fault) if placement == Placement::Fallback && fault.problem.reason == Reason::PodRefused => {
                let problem = Reason::PodRefused.because(format!("The fallback cannot be used. {}", fault.problem));
                return Err(Fault { problem: Problem { severity: Severity::Degrading, ..problem }, ..fault });
            }
            Err(fault) if !fault.is_full_quota() => return Err(fault),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(check)
}

async fn renew_token(pool: &Pool, world: &impl World) -> Result<Effect, Fault> {
    let existing = world.get_secret(&pool.names.token_secret).await?;
    if TokenSecret::read(pool, existing.as_ref()) == TokenSecret::Taken {
        return Ok(Effect::TokenRead(TokenSecret::Taken));
    }
    let secret = pod::secrets::registration_token(pool, &world.registration_token().await?, existing);
    world.write_secret(&secret).await?;
    Ok(Effect::TokenRenewed(TokenSecret::read(pool, Some(&secret))))
}
