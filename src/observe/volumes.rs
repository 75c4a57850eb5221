//! Follows each cache volume's pod, and says what becomes of the volume when that pod has gone.

use jiff::SignedDuration;

use super::{Clock, RunnerPod, State, patience};
use crate::{
    pod::{Life, Obstacle},
    pool::{Cache, Pool},
    state::{PodFailure, PodRecord, PoolState, Usage, VolumeState},
};

/// A job does not wait long for room beside a warm volume. A new one may take a while to be made.
const MAX_UNSCHEDULABLE_WARM: SignedDuration = SignedDuration::from_secs(15);

/// What the end of this pod would mean for its volume.
fn usage_by(cache: &Cache, record: &PodRecord) -> Usage {
    let (pod, runner) = (&record.facts, &record.runner);
    // GitHub refuses to deregister a runner that has a job, and has dropped one that had.
    let was_unused = record.was_stopped_unused || (runner.is_deregistered() && !runner.was_busy());
    let event = runner.job().or(pod.job.as_deref()).map(|job| &*job.event);
    let has_ended_well = if runner.registration.is_ephemeral() || !record.was_stopped_idle {
        matches!(pod.life, Life::Exited(exit) if exit.is_clean()) && !record.was_deleted_in_run
    } else {
        !runner.is_busy() && !record.has_crashed
    };
    if was_unused || (has_ended_well && cache.is_kept_after(event)) {
        Usage::Keep { was_used: !was_unused }
    } else {
        Usage::Discard
    }
}

/// `gone` are the records of the pods that have gone since the last snapshot.
pub(super) fn observe(
    pool: &Pool,
    members: &mut [RunnerPod],
    gone: &[PodRecord],
    state: &mut PoolState,
    clock: &Clock,
) {
    let PoolState { volumes, pods, expectations, .. } = state;
    volumes.failure.take_if(|(until, _)| clock.has_reached(*until));
    let (mut new_owed, mut stuck_when_new) = (0, None);
    for volume in volumes.by_claim.values_mut() {
        let is_warm = volume.is_warm();
        let VolumeState::Lent { pod, usage } = &mut volume.state else { continue };
        if let Some(record) =
            pods.get(pod).map(Box::as_ref).or_else(|| gone.iter().find(|record| record.facts.name == *pod))
        {
            if *usage != Usage::Unusable {
                *usage = pool.cache.as_ref().map_or(Usage::Discard, |cache| usage_by(cache, record));
            }
            if record.facts.life.is_over() || (record.termination.is_requested() && !record.runner.is_busy()) {
                volume.pod_done_at = volume.pod_done_at.or(Some(clock.now));
            }
        }
        if let Some(member) =
            members.iter_mut().find(|member| member.pod.name == *pod && is_stuck(pool, member, is_warm, clock))
        {
            member.state = State::Failed(PodFailure::VolumeUnusable);
            volume.pod_done_at = volume.pod_done_at.or(Some(clock.now));
            if std::mem::replace(usage, Usage::Unusable) != Usage::Unusable {
                new_owed += usize::from(is_warm);
                stuck_when_new = stuck_when_new.or((!is_warm).then(|| pod.clone()));
            }
        }
        // The pods of an earlier leader are not all known until they have been asked for.
        if !pods.contains_key(pod) && !expectations.contains(pod) && expectations.include_inherited {
            volume.state = match *usage {
                Usage::Keep { was_used } => VolumeState::ToReturn { pod: pod.clone(), was_used },
                Usage::Discard | Usage::Unusable => VolumeState::ToDiscard,
            };
        }
    }
    volumes.new_owed += new_owed;
    if let Some(pod) = stuck_when_new {
        volumes.fail(&format!("pod {pod} could not be placed or started with a new one."), clock.now);
    }
}

fn is_stuck(pool: &Pool, member: &RunnerPod, is_warm: bool, clock: &Clock) -> bool {
    let (State::Starting { since, .. }, Life::Pending(obstacle)) = (&member.state, &member.pod.life) else {
        return false;
    };
    let max_wait = match obstacle {
        // The scheduler speaks of volumes only for a node that has room, so a full cluster costs no volume.
        Obstacle::Unschedulable(why) if why.to_lowercase().contains("volume") || why.contains("storage") => {
            if is_warm {
                MAX_UNSCHEDULABLE_WARM.min(patience(pool))
            } else {
                patience(pool)
            }
        }
        Obstacle::None if !member.pod.has_mounted_volumes => patience(pool),
        _ => return false,
    };
    clock.has_reached(*since + max_wait)
}
