//! The status that a pool should have. Pure: the same pool gives the same status, to the second.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::problems::{distinct, undeletable_runners, worst};
use crate::{
    crd::{CacheStatus, DEGRADED, PlacementCounts, PoolStatus, READY, RECONCILING, STALLED},
    observe::{CacheView, Queue, RunnerPod, Snapshot, State},
    plan::Plan,
    pool::{Mode, Placement, Pool},
    problem::{Problem, Reason, Severity, excerpt},
    state::{RetryKey, StrayKind, TemplateCheck, Volume},
};

/// garo's condition, which its users' scripts wait for.
const RECONCILE_SUCCESS: &str = "ReconcileSuccess";
const MAX_NAMES: usize = 20;
/// Helm and Flux give up at the first `Stalled`, and a Secret or service account of the same release may still come.
const WAIT_FOR_OTHER_OBJECTS: SignedDuration = SignedDuration::from_mins(1);

pub fn status(
    pool: &Pool,
    snapshot: &Snapshot,
    plan: &Plan,
    problems: Vec<Problem>,
    previous: &PoolStatus,
    now: Timestamp,
) -> PoolStatus {
    let (idle, busy) = (snapshot.count(RunnerPod::is_idle), snapshot.count(RunnerPod::is_busy));
    let unclaimed = snapshot.strays.iter().filter(|stray| stray.kind == StrayKind::Unclaimed).count();
    let is_live = |member: &RunnerPod| member.is_starting() || member.is_idle() || member.state == State::Busy;
    let undeletable: Vec<_> =
        undeletable_runners(snapshot).take(MAX_NAMES).map(|(name, _)| excerpt(name, 100)).collect();
    let capacity = match snapshot.online() {
        1.. => Capacity::Online,
        0 if pool.mode == Mode::Paused || problems.iter().any(|problem| problem.reason == Reason::StandingBy) => {
            Capacity::NotWanted
        }
        0 if problems.iter().any(|problem| problem.reason.is_lack_of_room()) => Capacity::Rationed,
        0 if plan.target > 0 || snapshot.queue == Queue::Unknown => Capacity::Missing,
        0 if previous.holds(READY) != Some(true) && awaits_first_checks(snapshot) => Capacity::Missing,
        0 => Capacity::NotWanted,
    };
    let is_new = previous.observed_generation != Some(pool.generation) || previous.holds(RECONCILING) == Some(true);
    let is_untried = is_new && awaits_dry_run(snapshot);
    PoolStatus {
        current_size: snapshot.size(),
        observed_generation: Some(pool.generation),
        last_handled_refresh: previous.last_handled_refresh.clone(),
        scope: Some(pool.scope.to_string()),
        registration: Some(pool.registration.to_string()),
        max_runners: Some(snapshot.bounds.max),
        placements: pool.fallback.as_ref().map(|_| placements(snapshot)),
        cache: snapshot.cache.as_ref().and_then(|view| cache(pool, view)),
        target: Some(plan.target),
        queued: Some(snapshot.queue.waiting()),
        starting: Some(snapshot.count(RunnerPod::is_starting) + snapshot.unseen.len()),
        idle: Some(idle),
        busy: Some(busy),
        leaving: Some(snapshot.count(RunnerPod::is_leaving)),
        failed: Some(snapshot.count(|member| matches!(member.state, State::Failed(_)))),
        outdated: Some(snapshot.count(|member| is_live(member) && member.outdated.is_some())),
        unguarded: Some(snapshot.count(|member| is_live(member) && !member.guarded)),
        orphans: Some(snapshot.strays.len() - unclaimed),
        unclaimed: Some(unclaimed),
        undeletable_runners: (!undeletable.is_empty()).then_some(undeletable),
        active_schedule: pool.size.active_schedule(now).map(String::from),
        next_schedule_change: pool.size.next_change(now).map(|change| change.to_string()),
        failed_jobs: previous.failed_jobs.clone(),
        runner_version: previous.runner_version.clone(),
        conditions: conditions(problems, capacity, is_untried, pool.generation, previous, now),
    }
}

/// A pool that needs no runner is not ready before its credential and its pod have been tried.
fn awaits_first_checks(snapshot: &Snapshot) -> bool {
    awaits_dry_run(snapshot) || !snapshot.github_is_readable
}

fn awaits_dry_run(snapshot: &Snapshot) -> bool {
    snapshot.template_check == TemplateCheck::Due && !snapshot.retries.contains_key(&RetryKey::Template)
}

/// Pods that the watch has yet to show count with the placement of new ones.
fn placements(snapshot: &Snapshot) -> PlacementCounts {
    let count = |placement| {
        let unseen = if snapshot.placement() == placement { snapshot.unseen.len() } else { 0 };
        unseen + snapshot.count(|it| it.placement == placement && (it.is_starting() || it.is_idle() || it.is_busy()))
    };
    PlacementCounts { primary: count(Placement::Primary), fallback: count(Placement::Fallback) }
}

/// It outlasts `spec.cache` for as long as volumes may be left.
fn cache(pool: &Pool, view: &CacheView) -> Option<CacheStatus> {
    let lent = view.volumes.iter().filter_map(Volume::holder).count();
    let is_known = view.next_listing.is_some();
    let counts = if is_known { CacheStatus { volumes: view.volumes.len(), lent, ..view.starts } } else { view.starts };
    (pool.cache.is_some() || counts.volumes > 0).then_some(counts)
}

/// The status of a pool that cannot even be observed. Its `pods` stay as they are.
pub fn blocked_status(
    generation: i64,
    pods: usize,
    problems: Vec<Problem>,
    previous: &PoolStatus,
    now: Timestamp,
) -> PoolStatus {
    PoolStatus {
        current_size: pods,
        observed_generation: Some(generation),
        cache: previous.cache,
        failed_jobs: previous.failed_jobs.clone(),
        runner_version: previous.runner_version.clone(),
        conditions: conditions(problems, Capacity::Missing, false, generation, previous, now),
        ..PoolStatus::default()
    }
}

#[derive(PartialEq)]
enum Capacity {
    Online,
    NotWanted,
    /// It waits for a quota or for admission, as it is meant to.
    Rationed,
    Missing,
}

/// `is_untried` says that the API server has yet to judge the pod of a new spec.
fn conditions(
    problems: Vec<Problem>,
    capacity: Capacity,
    is_untried: bool,
    generation: i64,
    previous: &PoolStatus,
    now: Timestamp,
) -> Vec<Condition> {
    let problems = distinct(problems);
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.condition(kind).filter(|before| before.status == status);
        // The API server stores whole seconds.
        let changed = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: unchanged.map_or(changed, |before| before.last_transition_time.clone()),
            observed_generation: Some(generation),
        }
    };
    let because =
        |kind: &str, holds, problem: &Problem| condition(kind, holds, problem.reason.into(), &problem.message);

    let worst = worst(&problems);
    let why_unready = worst.filter(|problem| {
        problem.severity == Severity::Blocking || matches!(capacity, Capacity::Missing | Capacity::Rationed)
    });
    // Once ready, a pool stays so while runners come and go, or Argo CD's health would flap.
    let was_ready = previous.holds(READY) == Some(true);
    let ready = match why_unready {
        Some(problem) => because(READY, false, problem),
        None if was_ready || capacity != Capacity::Missing => condition(READY, true, "Serving", "The pool is serving."),
        None => condition(READY, false, "Starting", "The pool is waiting for its first runner."),
    };
    let degraded = match (worst, problems.iter().find(|problem| problem.reason.is_lack_of_room())) {
        (Some(problem), _) => because(DEGRADED, true, problem),
        (None, Some(lack_of_room)) => because(DEGRADED, false, lack_of_room),
        (None, None) => condition(DEGRADED, false, "None", "Nothing holds the pool back."),
    };
    let reconciled = match worst.filter(|problem| problem.reason.fails_reconcile()) {
        Some(problem) => because(RECONCILE_SUCCESS, false, problem),
        None => condition(RECONCILE_SUCCESS, true, "Reconciled", "The last pass succeeded."),
    };
    let progress = match why_unready {
        Some(problem) if is_stalled_by(problem, previous, now) => Some(because(STALLED, true, problem)),
        _ if ready.status == "False" => Some(condition(RECONCILING, true, &ready.reason, &ready.message)),
        _ => is_untried.then(|| condition(RECONCILING, true, "CheckingPod", "The new spec's pod is in a dry run.")),
    };
    let each = problems.iter().map(|problem| because(problem.reason.into(), true, problem));
    [ready, degraded, reconciled].into_iter().chain(progress).chain(each).collect()
}

fn is_stalled_by(problem: &Problem, previous: &PoolStatus, now: Timestamp) -> bool {
    // The wall clock may have been set back.
    let has_lasted = |it: &Condition| now.duration_since(it.last_transition_time.0).abs() >= WAIT_FOR_OTHER_OBJECTS;
    match problem.reason {
        _ if problem.severity != Severity::Blocking => false,
        Reason::SecretMissing | Reason::PodRefused | Reason::KubernetesRefused => {
            previous.condition(problem.reason.into()).is_some_and(has_lasted)
        }
        _ => true,
    }
}

#[test]
fn a_missing_secret_stalls_a_pool_only_after_a_minute_and_a_rejected_credential_at_once() {
    let after = |reason: Reason, seconds| {
        let status = |previous, second| {
            blocked_status(1, 0, vec![reason.because("")], previous, Timestamp::from_second(second).unwrap())
        };
        let (unseen, kinds) = (PoolStatus::default(), [RECONCILING, STALLED]);
        let first = status(&unseen, 0);
        let later = status(&first, seconds);
        kinds.into_iter().filter(|kind| later.holds(kind) == Some(true)).collect::<Vec<_>>()
    };
    assert_eq!(after(Reason::SecretMissing, 59), [RECONCILING]);
    assert_eq!(after(Reason::SecretMissing, 60), [STALLED]);
    assert_eq!(after(Reason::CredentialRejected, 0), [STALLED]);
}
