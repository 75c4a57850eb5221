//! Which failed pods stay for `kubectl logs`.

use std::cmp::Reverse;

use jiff::SignedDuration;

use super::{Action, ActionQueue};
use crate::{
    observe::{RunnerPod, State},
    pool::Pool,
};

const MAX_KEPT_PODS: usize = 10;
/// A pod whose sidecars have not stopped by then is deleted after all.
const MAX_TIME_TO_STOP: SignedDuration = SignedDuration::from_mins(2);

/// Returns the pods that stay, which are the last to have failed.
pub(super) fn add<'a>(pool: &Pool, queue: &mut ActionQueue<'a>) -> Vec<&'a RunnerPod> {
    let (snapshot, clock) = (queue.snapshot, queue.clock);
    let since = |member: &RunnerPod| member.kept_since.unwrap_or(snapshot.wall_time);
    let has_time_left = |member: &RunnerPod| {
        let time =
            if member.pod.has_ended { pool.keep_failed_pods } else { pool.keep_failed_pods.min(MAX_TIME_TO_STOP) };
        let so_far = snapshot.wall_time.duration_since(since(member)).abs();
        !clock.has_reached(clock.now + (time - so_far))
    };
    // One that is being removed would count as the newest, and displace one that is kept.
    let has_failed = |member: &RunnerPod| {
        matches!(member.state, State::Failed(_)) && member.pod.life.is_over() && !member.is_being_removed
    };
    let mut kept: Vec<_> =
        snapshot.members.iter().filter(|member| has_failed(member) && has_time_left(member)).collect();
    kept.sort_by_key(|member| Reverse((since(member), member.created_at)));
    kept.truncate(MAX_KEPT_PODS);
    for member in kept.iter().filter(|member| member.kept_since.is_none()) {
        queue.add(Action::Keep { pod: member.pod.clone(), since: snapshot.wall_time });
    }
    kept
}
