//! Which pods to create now, and how many at once.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Action, ActionQueue, PlannedPod, Ramp};
use crate::{
    observe::{RunnerPod, Snapshot, patience},
    pool::Pool,
    state::RetryKey,
};

/// In flight, or waiting for their turn.
const MAX_CREATIONS: usize = 1024;
const CREATIONS_AT_ONCE: usize = 16;
/// One creation becomes 64 in three round trips.
const FAST_GROWTH: usize = 3;
/// After this many failed starts in a row, one pod at a time finds out whether they have stopped.
const FAILURES_TO_PROBE: u32 = 3;
/// A new leader has more urgent calls to make for this long.
const START_UP: SignedDuration = SignedDuration::from_secs(30);

/// When the back-offs after failed starts and after failed calls have both ended.
pub(super) fn resumes_at(snapshot: &Snapshot) -> Option<Timestamp> {
    snapshot.starts.resumes_at().max(snapshot.retries.get(&RetryKey::Creation).map(|retry| retry.at))
}

pub(super) fn add(pool: &Pool, shortfall: usize, random: &mut fastrand::Rng, queue: &mut ActionQueue) {
    let snapshot = queue.snapshot;
    let count = allowed(pool, shortfall, queue).min(MAX_CREATIONS.saturating_sub(snapshot.creations_in_flight));
    if count == 0 || resumes_at(snapshot).is_some_and(|at| !queue.clock.has_reached(at)) {
        return;
    }
    if !snapshot.cache_is_trusted {
        return queue.add(Action::FindInheritedPods);
    }
    let template = Arc::new(pool.pod_template());
    // The last is begun first.
    let pod = |number| PlannedPod {
        name: pool.names.new_pod(random).into(),
        template: template.clone(),
        keeps_its_place: number == count && snapshot.creations_in_flight == 0,
    };
    let ramp = Ramp {
        at_first: if snapshot.creation_works { CREATIONS_AT_ONCE } else { 1 },
        // At a quota, each creation under way costs a registration at GitHub and its removal.
        more_per_success: if snapshot.retries.contains_key(&RetryKey::Creation) { 1 } else { FAST_GROWTH },
    };
    queue.add(Action::CreatePods { pods: (1..=count).map(pod).collect(), ramp });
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
    let max_wait = snapshot.starts.patience(patience(pool), FAILURES_TO_PROBE);
    let is_awaited = snapshot.last_created_at.is_some_and(|at| !clock.has_reached(at + max_wait));
    // Only a listing can settle these, so they hold nothing up while there is none.
    let (unproven, undecided) =
        if is_awaited && snapshot.github_is_readable { (snapshot.unproven, snapshot.awaiting_verdict) } else { (0, 0) };
    if snapshot.starts.failures < FAILURES_TO_PROBE {
        // Otherwise pods that end at once would come and go until the next listing.
        return shortfall.saturating_sub(undecided);
    }
    let is_probe = |member: &RunnerPod| {
        is_awaited && member.is_starting() && member.created_at >= failure.at && !member.never_matches()
    };
    usize::from(snapshot.count(is_probe) + snapshot.unseen.len() + unproven + undecided == 0)
}
