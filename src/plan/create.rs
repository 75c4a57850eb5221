//! Which pods to create now, and how many at once.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Action, ActionQueue, PlannedPod, Ramp};
use crate::{
    observe::{RunnerPod, Snapshot},
    pool::Pool,
    state::RetryKey,
};

const MAX_CREATIONS: usize = 1024;
const CREATIONS_AT_ONCE: usize = 16;
/// One creation becomes 64 in three round trips.
const FAST_GROWTH: usize = 3;
/// After this many failed starts in a row, one pod at a time finds out whether they have stopped.
const FAILURES_TO_PROBE: u32 = 3;

/// When the back-offs after failed starts and after failed calls have both ended.
pub(super) fn resumes_at(snapshot: &Snapshot) -> Option<Timestamp> {
    snapshot.starts.resumes_at().max(snapshot.retries.get(&RetryKey::Creation).map(|retry| retry.at))
}

pub(super) fn add(pool: &Pool, shortfall: usize, random: &mut fastrand::Rng, queue: &mut ActionQueue) {
    let snapshot = queue.snapshot;
    let count = allowed(snapshot, shortfall).min(MAX_CREATIONS);
    if count == 0 || resumes_at(snapshot).is_some_and(|at| !queue.clock.has_reached(at)) {
        return;
    }
    if !snapshot.cache_is_trusted {
        return queue.add(Action::FindInheritedPods);
    }
    let template = Arc::new(pool.pod_template());
    let pod = || PlannedPod { name: pool.names.new_pod(random).into(), template: template.clone() };
    let ramp = Ramp {
        at_first: if snapshot.creation_works { CREATIONS_AT_ONCE } else { 1 },
        // At a quota, each creation under way costs a registration at GitHub and its removal.
        more_per_success: if snapshot.retries.contains_key(&RetryKey::Creation) { 1 } else { FAST_GROWTH },
    };
    queue.add(Action::CreatePods { pods: std::iter::repeat_with(pod).take(count).collect(), ramp });
}

/// How much of the shortfall the template's failed starts allow.
fn allowed(snapshot: &Snapshot, shortfall: usize) -> usize {
    // Only a listing can settle these, so they hold nothing up while there is none.
    let (unproven, undecided) =
        if snapshot.github_is_readable { (snapshot.unproven, snapshot.awaiting_verdict) } else { (0, 0) };
    let may_come_online = |member: &RunnerPod| member.is_starting() && !member.never_matches();
    let probes = snapshot.count(may_come_online) + snapshot.unseen.len() + unproven + undecided;
    match snapshot.starts.failures {
        0 => shortfall,
        // Otherwise pods that end at once would come and go until the next listing.
        1..FAILURES_TO_PROBE => shortfall.saturating_sub(undecided),
        FAILURES_TO_PROBE.. => usize::from(probes == 0),
    }
}
