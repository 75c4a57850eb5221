//! Everything that holds a pool back, gathered from one snapshot and its plan.

use jiff::{SignedDuration, Timestamp};

use crate::{
    fault::FaultKind,
    github::scale_set::ListenerState,
    observe::{Inputs, RunnerPod, Snapshot, State, patience},
    plan::Plan,
    pod::{Obstacle, secrets::TokenSecret},
    pool::{Mode, Placement, Pool},
    problem::{Problem, Reason, Severity, some_of},
    state::{Mismatch, PodFailure, RetryKey, StrayKind, TemplateCheck, cache_unavailable},
};

/// How long failed starts stay on a pool that no longer lacks runners.
const FAILURE_MEMORY: SignedDuration = SignedDuration::from_mins(1);
const OUT_OF_MEMORY_MEMORY: SignedDuration = SignedDuration::from_hours(1);
/// Pods that are merely stopping hold creation back for less than this.
const ORDINARY_STOP: SignedDuration = SignedDuration::from_secs(40);

/// A listing of a thousand runners takes a few seconds.
pub const ORDINARY_LISTING: SignedDuration = SignedDuration::from_secs(10);
/// One that takes longer is slow, however long the period.
const MAX_LISTING: SignedDuration = SignedDuration::from_mins(1);

/// Messages hold no clock or count that moves by itself, so a pool at rest writes no status.
pub fn problems(pool: &Pool, inputs: &Inputs, snapshot: &Snapshot, plan: &Plan, now: Timestamp) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(listing(pool, inputs, now));
    problems.extend(listener(pool, inputs));
    problems.extend(failed_actions(snapshot, plan));
    problems.extend(snapshot.members.iter().filter_map(|member| of_pod(pool, member, now)));
    problems.extend(super::room::problems(snapshot, now));
    problems.extend(snapshot.cache.as_ref().and_then(|cache| cache.failure.clone()));
    problems.extend(failed_starts(snapshot, plan, now));
    problems.extend(snapshot.members.iter().find_map(|member| Some(member.stall?.problem(&member.pod.name))));
    problems.extend(snapshot.mismatch.map(Mismatch::problem));
    let mut altered = snapshot.members.iter().filter(|member| member.stays_altered && !member.is_leaving());
    problems.extend(altered.find_map(|member| Some(member.alteration?.problem(&member.pod.name))));
    problems.extend(snapshot.recent_problems.iter().cloned());
    problems.extend(strays(pool, snapshot));
    problems.extend(undeletable_scale_sets(snapshot));

    if snapshot.token.is_some_and(|token| token.secret == TokenSecret::Taken) {
        problems.push(Reason::TokenSecretTaken.because(format!(
            "Secret {} exists and is not this pool's, so it is left alone. Delete it, or rename the pool.",
            pool.names.token_secret
        )));
    }
    if let TemplateCheck::UnknownFields(fields) = &snapshot.template_check {
        problems.push(unknown_fields(fields));
    }
    let is_slow_to_stop =
        |member: &RunnerPod| matches!(member.state, State::Leaving { since, .. } if now >= since + ORDINARY_STOP);
    if plan.held_by_terminating_pods && snapshot.members.iter().any(is_slow_to_stop) {
        problems.push(Reason::PodsTerminating.because(
            "As many pods as maxRunners are terminating and still Ready, so none is created. They go by drainTimeout \
             at the latest; `kubectl describe pod` shows whether their preStop hook failed.",
        ));
    }
    if let Some((pod, exit, _)) =
        snapshot.last_out_of_memory.as_ref().filter(|(.., at)| now < *at + OUT_OF_MEMORY_MEMORY)
    {
        let message = format!("The runner in pod {pod} ran out of memory ({exit}). Raise its memory limit.");
        problems.push(Reason::OutOfMemory.because(message));
    }
    if snapshot.members.iter().any(|member| member.reuses_disk) {
        problems.push(Reason::EphemeralRestartsInPlace.because(
            "The runners are ephemeral, but their pods restart in place, so each job inherits the last one's volumes. \
             Use `registration: JIT`, or set `restartPolicy: Never` in podTemplateSpec.",
        ));
    }
    if pool.mode == Mode::Paused {
        problems.push(Reason::Paused.because("No pod is created or removed. Set `paused: false` to resume."));
    }
    problems
}

pub fn unknown_fields(fields: &str) -> Problem {
    Reason::UnknownTemplateField.because(format!(
        "podTemplateSpec has what this cluster does not know, and drops: {fields}. Correct the spelling or indentation."
    ))
}

fn listing(pool: &Pool, inputs: &Inputs, now: Timestamp) -> Option<Problem> {
    let reading = &inputs.registries.get(&pool.runner_scope())?.reading;
    if let Some(error) = reading.error.as_ref().filter(|_| reading.keeps_failing()) {
        return Some(error.problem());
    }
    let (listed_at, max_time) = (reading.listed_at?, pool.period.clamp(ORDINARY_LISTING, MAX_LISTING));
    let wait = reading.next_allowed.map_or(SignedDuration::ZERO, |allowed| allowed.duration_since(listed_at));
    let next_has_taken = now.duration_since(listed_at) - wait.max(pool.period);
    if listed_at.duration_since(reading.listing.as_ref()?.taken_at).max(next_has_taken) > max_time {
        return Some(slow_listing());
    }
    (wait > pool.period).then(|| {
        Reason::PollingStretched.because(
            "Runners are listed less often than reconciliationPeriod, to stay within GitHub's rate limit, so the pool \
             reacts late. Use a narrower scope, or a credential with a higher limit.",
        )
    })
}

pub fn slow_listing() -> Problem {
    Reason::ListingSlow.because(
        "GitHub is slow to list the scope's runners, so the counts of idle and busy runners lag, and a Token or JIT pool \
         grows late. Remove runners that are no longer used, or give the pool a narrower scope.",
    )
}

fn listener(pool: &Pool, inputs: &Inputs) -> Option<Problem> {
    let set = &pool.scale_set_name;
    match &inputs.feed.as_ref()?.state {
        ListenerState::Connecting | ListenerState::Live(_) => None,
        ListenerState::StandingBy => Some(Reason::StandingBy.because(format!(
            "Another operator holds the session of scale set {set}, or one that died has not yet timed out. This pool \
             takes over when it frees. To run beside it instead, set another scaleSetName."
        ))),
        ListenerState::Down(error) if error.is_lasting() => Some(error.problem()),
        ListenerState::Down(error) => Some(Reason::JobFeedDown.because(format!(
            "The job queue cannot be read: {error}. The pool keeps its runners and reconnects by itself. If GitHub is \
             up, check that the proxy lets a request stay open for two minutes."
        ))),
    }
}

/// How the labels of the pool's scale set differ from the pool's.
pub fn wrong_labels(pool: &Pool, missing: &[String], surplus: &[String]) -> Option<Problem> {
    let mut faults = Vec::new();
    if !missing.is_empty() {
        faults.push(format!("does not have the labels {}, so no job that asks for them comes here", some_of(missing)));
    }
    if !surplus.is_empty() {
        faults.push(format!("has the surplus labels {}, so jobs that ask for them come here", some_of(surplus)));
    }
    (!faults.is_empty()).then(|| {
        Reason::LabelsDropped.because(format!(
            "Scale set {} {}. Enterprise Server needs 3.21, or 3.18 with custom labels enabled; otherwise choose a new \
             scaleSetName.",
            pool.scale_set_name,
            faults.join(". It ")
        ))
    })
}

fn failed_actions(snapshot: &Snapshot, plan: &Plan) -> impl Iterator<Item = Problem> {
    snapshot.retries.iter().filter_map(|(subject, retry)| {
        let fault = retry.fault.as_ref()?;
        let is_worth_saying = match (subject, fault.kind) {
            // A pod that was created overrules a dry run, unless that was of the fallback.
            (RetryKey::Template, FaultKind::Refused) if fault.problem.reason == Reason::PodRefused => {
                !snapshot.creation_works || fault.problem.severity != Severity::Blocking
            }
            (RetryKey::Runner(_) | RetryKey::ScaleSet(_) | RetryKey::Template, _)
            | (_, FaultKind::Overtaken | FaultKind::FullQuota(_)) => false,
            // A pod whose Secret was refused leaves no shortfall, but will never be a runner.
            (RetryKey::Creation | RetryKey::FallbackCreation, _)
                if plan.shortfall == 0 && !lacks_runners(snapshot, plan) =>
            {
                false
            }
            (_, FaultKind::Unsure) => retry.failures > 1,
            (_, FaultKind::Refused | FaultKind::Throttled { .. }) => true,
        };
        is_worth_saying.then(|| match subject {
            RetryKey::Claims | RetryKey::Claim(_) => cache_unavailable(&fault.problem.message),
            RetryKey::DisruptionBudget => Reason::DisruptionBudgetRefused.because(format!(
                "A drain would evict the pods of container jobs at once, since the pool cannot keep its \
                 PodDisruptionBudget: {} The operator needs get, create, patch and delete on poddisruptionbudgets.",
                fault.problem
            )),
            _ => fault.problem.clone(),
        })
    })
}

fn lacks_runners(snapshot: &Snapshot, plan: &Plan) -> bool {
    snapshot.online() < plan.target
}

fn of_pod(pool: &Pool, member: &RunnerPod, now: Timestamp) -> Option<Problem> {
    let State::Starting { since, trouble: Some(trouble) } = &member.state else { return None };
    let problem = trouble.problem(&member.pod.name);
    if member.is_probe {
        return None;
    }
    if pool.fallback.is_some() && member.placement == Placement::Primary && member.unplaced.is_some() {
        return Some(problem.as_notice());
    }
    // Waiting a while for a node is how a cluster scales up, and some images download the runner or restart to update it.
    let may_pass = matches!(
        trouble,
        PodFailure::NotStarting(Obstacle::Unschedulable(_))
            | PodFailure::EndedWithoutJob
            | PodFailure::NotOnline
            | PodFailure::NeverMatched
    );
    Some(if may_pass && now < *since + patience(pool) { problem.as_notice() } else { problem })
}

fn failed_starts(snapshot: &Snapshot, plan: &Plan, now: Timestamp) -> Option<Problem> {
    let (starts, last) = (&snapshot.starts, snapshot.starts.last.as_ref().filter(|last| !last.is_routine)?);
    if !lacks_runners(snapshot, plan) && now > starts.resumes_at()? + FAILURE_MEMORY {
        return None;
    }
    let problem =
        last.problem.reason.because(format!("{} New pods are started ever more slowly until one works.", last.problem));
    // One eviction or crash is part of life in a cluster.
    let may_be_chance =
        starts.failures == 1 && matches!(problem.reason, Reason::PodsFailing | Reason::RunnerExitedEarly);
    Some(if may_be_chance { problem.as_notice() } else { problem })
}

/// The runners with no pod whose deletion has failed, and why.
pub(super) fn undeletable_runners(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &Problem)> {
    snapshot.strays.iter().filter_map(|stray| {
        let name = &stray.runner.name;
        let fault = snapshot.retries.get(&RetryKey::Runner(name.clone()))?.fault.as_ref()?;
        (!matches!(fault.kind, FaultKind::Throttled { .. })).then_some((&**name, &fault.problem))
    })
}

fn undeletable_scale_sets(snapshot: &Snapshot) -> impl Iterator<Item = Problem> {
    snapshot.retired_scale_sets.iter().filter(|set| set.empty_since.is_some()).filter_map(|set| {
        let cause = match &set.listener.state {
            ListenerState::Down(error) => error.problem(),
            _ => snapshot.retries.get(&RetryKey::ScaleSet(set.id.clone()))?.fault.as_ref()?.problem.clone(),
        };
        Some(Reason::ScaleSetUndeletable.because(format!(
            "The pool has left scale set {}, and cannot delete it. The set takes no jobs. It is retried for an hour, \
             and GitHub deletes an unused one after seven days. The last attempt: {cause}",
            set.id.key
        )))
    })
}

fn strays(pool: &Pool, snapshot: &Snapshot) -> Vec<Problem> {
    let undeletable = undeletable_runners(snapshot).next().map(|(_, cause)| {
        Reason::OrphanUndeletable.because(format!(
            "Runners with no pod cannot be deleted: {}. They cost no capacity and are retried. Remove them in GitHub's \
             runner settings, or wait: GitHub expires offline runners within 14 days. The last attempt: {cause}",
            some_of(undeletable_runners(snapshot).map(|(name, _)| name))
        ))
    });
    let unclaimed: Vec<_> = snapshot.strays.iter().filter(|stray| stray.kind == StrayKind::Unclaimed).collect();
    let unclaimed = (!unclaimed.is_empty() && !pool.prune_unclaimed).then(|| {
        Reason::UnclaimedRunners.because(format!(
            "Runners that look like this pool's have no pod here: {}. They may be another cluster's, so they are kept. \
             If they are ghosts, set `pruneUnclaimed: true`, or run `gar-operator drop <runner>`.",
            some_of(unclaimed.iter().map(|stray| &stray.runner.name))
        ))
    });
    undeletable.into_iter().chain(unclaimed).collect()
}

/// The worst problem of each reason, worst first. Among equals the first one given wins.
pub fn distinct(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.sort_by_key(|problem| (problem.reason, problem.severity));
    problems.dedup_by_key(|problem| problem.reason);
    problems.sort_by_key(|problem| problem.severity);
    problems
}

pub(super) fn worst(problems: &[Problem]) -> Option<&Problem> {
    problems.first().filter(|problem| problem.severity != Severity::Notice)
}
