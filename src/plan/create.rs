//! Which pods to create now, and how many at once.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Action, ActionQueue, Lender, PlannedPod, Ramp};
use crate::{
    observe::{RunnerPod, Snapshot, patience},
    pool::{Placement, Pool},
    problem::Reason,
    state::{FAILURES_TO_PROBE, RetryKey},
};

/// In flight, or waiting for their turn.
const MAX_CREATIONS: usize = 1024;
const CREATIONS_AT_ONCE: usize = 16;
/// One creation becomes 64 in three round trips.
const FAST_GROWTH: usize = 3;
/// A new leader has more urgent calls to make for this long.
const START_UP: SignedDuration = SignedDuration::from_secs(30);

/// When the back-offs after failed starts and after failed calls have both ended.
pub(super) fn resumes_at(snapshot: &Snapshot) -> Option<Timestamp> {
    let retry = snapshot.retries.get(&RetryKey::creation_in(snapshot.placement()));
    snapshot.starts.resumes_at().max(retry.map(|retry| retry.at))
}

/// Returns whether the pool would create pods now, if no quota were in the way.
pub(super) fn add(
    pool: &Pool,
    shortfall: usize,
    lender: &mut Lender,
    random: &mut fastrand::Rng,
    queue: &mut ActionQueue,
) -> bool {
    let (snapshot, clock) = (queue.snapshot, queue.clock);
    let mut probes = usize::from(snapshot.may_probe);
    let mut count =
        allowed(pool, shortfall - probes, queue).min(MAX_CREATIONS.saturating_sub(snapshot.creations_in_flight));
    if count > 0 && resumes_at(snapshot).is_some_and(|at| !clock.has_reached(at)) {
        count = 0;
    }
    if count + probes == 0 {
        return false;
    }
    if !snapshot.cache_is_trusted {
        queue.add(Action::FindInheritedPods);
        return false;
    }
    if let Some(turn) = snapshot.quota_turn {
        let awaits_batch = turn.batch.is_some() && snapshot.creations_in_flight > 0;
        let batch = if !awaits_batch && clock.has_reached(turn.at) { turn.batch.unwrap_or(usize::MAX) } else { 0 };
        probes = probes.min(batch);
        count = count.min(batch - probes);
    }
    let with_volumes = lender.allowed(probes + count);
    probes = probes.min(with_volumes);
    count = with_volumes - probes;
    for (placement, count) in [(Placement::Primary, probes), (snapshot.placement(), count)] {
        if count > 0 {
            queue.add(creation(pool, placement, count, snapshot, lender, random));
        }
    }
    true
}

fn creation(
    pool: &Pool,
    placement: Placement,
    count: usize,
    snapshot: &Snapshot,
    lender: &mut Lender,
    random: &mut fastrand::Rng,
) -> Action {
    let template = Arc::new(pool.template_of(placement));
    let last_fault = snapshot.retries.get(&RetryKey::creation_in(placement)).and_then(|retry| retry.fault.as_ref());
    let may_be_refused = snapshot.quota_turn.is_some_and(|turn| turn.batch.is_some())
        || last_fault.is_some_and(|fault| fault.problem.reason == Reason::PodRefused);
    // The last is begun first.
    let pod = |number| {
        let name = pool.names.new_pod(random);
        PlannedPod {
            claim: lender.lend(pool, &name, snapshot.wall_time),
            name: name.into(),
            template: template.clone(),
            keeps_its_place: number == count && snapshot.creations_in_flight == 0,
            needs_dry_run: may_be_refused && pool.registration.is_ephemeral(),
        }
    };
    let ramp = Ramp {
        at_first: if snapshot.creation_works { CREATIONS_AT_ONCE } else { 1 },
        // Each creation under way that is refused costs a registration at GitHub and its removal.
        more_per_success: if snapshot.retries.contains_key(&RetryKey::creation_in(placement)) {
            1
        } else {
            FAST_GROWTH
        },
    };
    Action::CreatePods { pods: (1..=count).map(pod).collect(), ramp }
}

/// A pool that needs no pod looks for inherited ones too, since no watch shows those that lack their label.
pub(super) fn find_inherited(queue: &mut ActionQueue) {
    let is_planned = queue.actions.iter().any(|action| matches!(action, Action::FindInheritedPods));
    if !queue.snapshot.cache_is_trusted && !is_planned {
        queue.add_at(queue.snapshot.first_observed + START_UP, Action::FindInheritedPods);
    }
}

/// How much of the shortfall the template's failed starts allow.
fn allowed(pool: &Pool, shortfall: usize, ActionQueue { snapshot, clock, .. }: &ActionQueue) -> usize {
    let Some(failure) = &snapshot.starts.last else { return shortfall };
    // A pod that is stuck, or a listing that is slow, holds up the next pod only for so long.
    let max_wait = snapshot.starts.patience(patience(pool));
    let is_awaited = snapshot.last_created_at.is_some_and(|at| !clock.has_reached(at + max_wait));
    // Only a listing can settle these, so they hold nothing up while there is none.
    let (unproven, undecided) =
        if is_awaited && snapshot.github_is_readable { (snapshot.unproven, snapshot.awaiting_verdict) } else { (0, 0) };
    if snapshot.starts.failures < FAILURES_TO_PROBE {
        // Otherwise pods that end at once would come and go until the next listing.
        return shortfall.saturating_sub(undecided);
    }
    let is_probe = |member: &RunnerPod| {
        let is_since_failure = member.placement == snapshot.placement() && member.created_at >= failure.at;
        // The outcome of its removal is about to say that it failed.
        is_since_failure && (member.is_being_removed || (is_awaited && member.is_starting() && !member.never_matches()))
    };
    shortfall.min(usize::from(snapshot.count(is_probe) + snapshot.unseen.len() + unproven + undecided == 0))
}
