//! Whether the pool's pods find room, and how many jobs its scale set should take while they do not.

use jiff::{SignedDuration, Timestamp};

use super::{Clock, Queue, RunnerPod, Sight, State, patience};
use crate::{
    pool::{Bounds, Mode, Placement, Pool},
    state::{ReducedCapacity, Room, Unplaced},
};

/// Kueue gates every pod for a moment.
pub const ORDINARY_ADMISSION: SignedDuration = SignedDuration::from_secs(3);
/// No sooner than this is a second pod replaced for finding no node.
const MIN_TIME_BETWEEN_REPLACEMENTS: SignedDuration = SignedDuration::from_mins(5);
/// Pods that are created within this time are scheduled in any order.
const ONE_BURST: SignedDuration = SignedDuration::from_secs(30);
/// A full pool is short of a pod whenever a job has just ended.
const AT_MAX_MEMORY: SignedDuration = SignedDuration::from_secs(30);

/// The fallback sees to such a pod.
fn is_for_the_fallback(pool: &Pool, member: &RunnerPod) -> bool {
    pool.fallback.is_some()
        && member.placement == Placement::Primary
        && member.unplaced == Some(Unplaced::Unschedulable)
}

/// Pods that find no node stay, for a node autoscaler to see. One now and then is replaced, in case something of its
/// own, such as its volume's zone, keeps it off every node.
pub(super) fn replace_unschedulable(pool: &Pool, members: &mut [RunnerPod], room: &mut Room, clock: &Clock) {
    let interval = pool.startup_timeout.max(MIN_TIME_BETWEEN_REPLACEMENTS);
    let is_overdue = |member: &RunnerPod| {
        member.unplaced == Some(Unplaced::Unschedulable)
            && !is_for_the_fallback(pool, member)
            && matches!((member.sight, member.unplaced_since()), (Sight::Current(read_at), Some(since)) if read_at >= since + pool.startup_timeout)
    };
    let may_be_replaced = |member: &RunnerPod| {
        room.replaced.as_ref().is_none_or(|(name, at)| *name == member.pod.name || clock.has_reached(*at + interval))
    };
    let overdue = members.iter_mut().filter(|member| is_overdue(member) && may_be_replaced(member));
    let Some(oldest) = overdue.min_by_key(|member| member.unplaced_since()) else { return };
    if room.replaced.as_ref().is_none_or(|(name, _)| *name != oldest.pod.name) {
        room.replaced = Some((oldest.pod.name.clone(), clock.now));
    }
    give_up_on(oldest);
}

pub(super) fn give_up_on(member: &mut RunnerPod) {
    if let State::Starting { trouble: Some(trouble), .. } = &member.state {
        member.state = State::Failed(trouble.clone());
    }
}

/// Once pods have long found no room, the set takes one job beyond the pods that have some. That job's pod is the
/// probe, and the margin doubles with each pod that gets a node.
pub(super) fn follow_capacity(pool: &Pool, bounds: Bounds, members: &[RunnerPod], room: &mut Room, clock: &Clock) {
    let newly_placed = std::mem::take(&mut room.newly_placed);
    if pool.scale_set().is_none() {
        room.reduced = None;
        return;
    }
    // A pod that a younger one has passed is stuck for a reason of its own.
    let last_placed = members.iter().filter(|member| member.pod.has_node()).map(|member| member.created_at).max();
    let lacks_room = |member: &&RunnerPod| {
        !is_for_the_fallback(pool, member) && last_placed.is_none_or(|last| member.created_at + ONE_BURST >= last)
    };
    let waits = members.iter().filter(lacks_room).filter_map(RunnerPod::unplaced_since);
    let waiting_since = waits.chain(room.quota_wait.as_ref().map(|(since, _)| *since)).min();
    let has_room =
        |member: &&RunnerPod| member.is_idle() || member.is_busy() || (member.is_starting() && member.pod.has_node());
    let placed = members.iter().filter(has_room).count();
    let next = match room.reduced {
        _ if waiting_since.is_some_and(|since| clock.has_reached(since + patience(pool))) => Some((1, clock.now)),
        Some(ReducedCapacity { extra, last_waited, .. }) => {
            let last_waited = if waiting_since.is_some() || newly_placed > 0 { clock.now } else { last_waited };
            // With no job to probe for, the cluster gets the benefit of the doubt.
            let is_stale = waiting_since.is_none() && clock.has_reached(last_waited + pool.startup_timeout);
            (!is_stale).then_some((extra.saturating_mul(2_usize.saturating_pow(newly_placed)), last_waited))
        }
        None => None,
    };
    let reduced = next.map(|(extra, last_waited)| ReducedCapacity { extra, placed, last_waited });
    room.reduced = reduced.filter(|it| it.placed.saturating_add(it.extra) < bounds.max);
}

/// GitHub hides the jobs above a scale set's capacity, and the other kinds see no queue, so this is all that shows.
pub(super) fn is_at_max(
    pool: &Pool,
    max: usize,
    members: &[RunnerPod],
    queue: Queue,
    room: &mut Room,
    clock: &Clock,
) -> bool {
    let count = |matches: fn(&RunnerPod) -> bool| members.iter().filter(|member| matches(member)).count();
    let (busy, starting) = (count(RunnerPod::is_busy), count(|member| member.is_starting() && member.pod.has_node()));
    let has_no_jobs = busy == 0 && matches!(queue, Queue::Known { waiting: 0, unplaced: 0 });
    if pool.mode != Mode::Active || max == 0 || has_no_jobs {
        room.at_max_until = None;
    } else if busy > 0 && busy + queue.waiting().min(starting) >= max {
        (room.at_max_until, room.max_reached) = (Some(Timestamp::MAX), max);
    } else if max > room.max_reached {
        room.at_max_until = None;
    } else if room.at_max_until == Some(Timestamp::MAX) {
        room.at_max_until = Some(clock.now + AT_MAX_MEMORY);
    }
    room.at_max_until.is_some_and(|until| !clock.has_reached(until))
}
