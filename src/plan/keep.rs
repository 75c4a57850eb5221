//! Which failed pods stay for `kubectl logs`.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{Action, ActionQueue};
use crate::{
    observe::{Clock, RunnerPod, State},
    pool::Pool,
};

const MAX_KEPT_PODS: usize = 10;
/// A pod whose sidecars have not stopped by then is deleted after all.
const MAX_TIME_TO_STOP: SignedDuration = SignedDuration::from_mins(2);

/// Returns the pods that stay, which are the last to have failed.
pub(super) fn add<'a>(pool: &Pool, queue: &mut ActionQueue<'a>) -> Vec<&'a RunnerPod> {
    let (snapshot, clock) = (queue.snapshot, queue.clock);
    let since = |member: &RunnerPod| member.kept_since.unwrap_or(snapshot.wall_time);
    let may_stay = |member: &RunnerPod| {
        let time =
            if member.pod.has_ended { pool.keep_failed_pods } else { pool.keep_failed_pods.min(MAX_TIME_TO_STOP) };
        has_time_left(since(member), time, snapshot.wall_time, clock)
    };
    // One that is being removed would count as the newest, and displace one that is kept.
    let has_failed = |member: &RunnerPod| {
        matches!(member.state, State::Failed(_)) && member.pod.life.is_over() && !member.is_being_removed
    };
    let mut kept: Vec<_> = snapshot.members.iter().filter(|member| has_failed(member) && may_stay(member)).collect();
    kept.sort_by_key(|member| Reverse((since(member), member.created_at)));
    kept.truncate(MAX_KEPT_PODS);
    for member in kept.iter().filter(|member| member.kept_since.is_none()) {
        queue.add(Action::Keep { pod: member.pod.clone(), since: snapshot.wall_time });
    }
    kept
}

/// `since` comes from an annotation, and can be so far off that a sum with it overflows.
fn has_time_left(since: Timestamp, time: SignedDuration, wall_time: Timestamp, clock: &Clock) -> bool {
    let so_far = wall_time.duration_since(since).abs();
    so_far < time && !clock.has_reached(clock.now + (time - so_far))
}

#[test]
fn a_pod_kept_since_the_ends_of_time_goes() {
    let now: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
    let stays = |since| has_time_left(since, SignedDuration::from_hours(1), now, &Clock::new(Timestamp::UNIX_EPOCH));
    assert_eq!([Timestamp::MIN, now, Timestamp::MAX].map(stays), [false, true, false]);
}
