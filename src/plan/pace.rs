//! How fresh the pool needs its view of GitHub: the period at rest, and less while it is in motion.

use jiff::{SignedDuration, Timestamp};

use super::Scale;
use crate::{
    observe::{Queue, RunnerPod, Sight, Snapshot, State, Stray, lingers_at, patience},
    pod::Life,
    pool::{Mode, Pool},
};

const SOON: SignedDuration = SignedDuration::from_secs(1);
const BRISK: SignedDuration = SignedDuration::from_secs(5);
/// With the listing itself, under 10 s.
const WATCHFUL: SignedDuration = SignedDuration::from_secs(8);

pub(super) fn look_within(pool: &Pool, snapshot: &Snapshot, scale: &Scale, now: Timestamp) -> SignedDuration {
    if !snapshot.github_is_readable {
        return pool.period;
    }
    // Three listings during a wait, so that its end is noticed soon.
    let during = |wait: SignedDuration| wait / 3;
    let awaits_pruning =
        |stray: &Stray| !stray.was_refused && stray.seen_for.is_some() && stray.seen_for < stray.kind.grace(pool);
    let grows_by_spares = matches!(snapshot.queue, Queue::Estimated(_)) && scale.can_grow();
    let max_ages = [
        snapshot.unchecked_departures.then_some(SOON),
        (snapshot.starts.failures > 0 && snapshot.unproven + snapshot.awaiting_verdict > 0).then_some(BRISK),
        (matches!(snapshot.queue, Queue::Estimated(1..)) && scale.can_grow()).then_some(BRISK),
        (matches!(snapshot.queue, Queue::Known { unplaced: 1.., .. }) && snapshot.mismatch.is_none()).then_some(BRISK),
        (snapshot.listing_is_cheap && grows_by_spares && snapshot.members.iter().any(RunnerPod::is_idle))
            .then_some(WATCHFUL),
        scale.has_excess().then(|| during(pool.scale_down_delay)),
        snapshot.strays.iter().any(awaits_pruning).then(|| during(pool.orphan_grace_period)),
    ];
    let for_members = snapshot.members.iter().map(|member| for_member(pool, member, now));
    let least = if is_told_by_messages(pool, snapshot) { BRISK.min(pool.period) } else { SOON };
    max_ages.into_iter().chain(for_members).flatten().fold(pool.period, SignedDuration::min).max(least).max(SOON)
}

/// While a scale set's jobs run well, its messages say what a listing would, and sooner.
fn is_told_by_messages(pool: &Pool, snapshot: &Snapshot) -> bool {
    matches!(snapshot.queue, Queue::Known { .. })
        && snapshot.members.iter().any(RunnerPod::is_busy)
        && snapshot.starts.failures == 0
        && pool.mode != Mode::Deleted
}

fn for_member(pool: &Pool, member: &RunnerPod, now: Timestamp) -> Option<SignedDuration> {
    let is_running = member.pod.life == Life::Running;
    match member.state {
        // Whether it is about to be taken decides how the pool grows, unless the queue is known.
        State::Idle { since, .. } if !member.is_established && member.set.is_none() => {
            Some((now.duration_since(since) / 2).min(BRISK))
        }
        State::Idle { .. } | State::Busy if member.sight == Sight::Doubtful => Some(BRISK),
        // The longer a runner has failed to appear, the less likely the next second brings it.
        State::Starting { since, .. } if is_running => Some(now.duration_since(since) / 8),
        State::Starting { .. } if member.unplaced.is_some() => None,
        State::Starting { .. } => Some(patience(pool) / 2),
        State::Leaving { busy: false, since, .. } if is_running && now < lingers_at(pool, since) + BRISK * 2 => {
            Some(BRISK)
        }
        _ => None,
    }
}
