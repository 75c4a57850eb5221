//! How to remove a pod without killing a job.

use jiff::SignedDuration;

use super::{Removal, SpareIf};
use crate::{
    observe::{Clock, Outdated, RunnerPod, Sight, Snapshot, State},
    pod::{Life, Obstacle},
    pool::Pool,
    state::{Alteration, Cause, PodEnd, PodFailure, Retry, RetryKey, Stall, StartResult},
};

/// Enough for a runner to say goodbye, where there can be no job to wait for.
const SHORT_GRACE: SignedDuration = SignedDuration::from_secs(15);
/// Idle readings in a row that stand in for the guard, since the busy flag can be wrong in one.
const READINGS_WITHOUT_GUARD: u32 = 3;
/// After this many failures to deregister, a pod that is guarded or restarting goes anyway and its runner is pruned later.
const DEREGISTRATION_ATTEMPTS: u32 = 3;

/// Deletes the pod without a question, and leaves it its own grace period.
fn plain(member: &RunnerPod, cause: Cause) -> Removal {
    Removal {
        pod: member.pod.clone(),
        registry: member.registry.clone(),
        runner_id: member.runner_id(),
        cause,
        spare_if: None,
        deregister: false,
        grace: None,
        if_unchanged: false,
        failed_start: None,
    }
}

/// Only for a pod whose runner container has ended for good, or whose runner GitHub says is gone.
fn short_grace(member: &RunnerPod) -> Option<SignedDuration> {
    Some(SHORT_GRACE.min(member.pod.grace_period))
}

fn deregister_first(member: &RunnerPod, removal: Removal) -> Removal {
    Removal { deregister: true, grace: short_grace(member), ..removal }
}

/// Whether to deregister before deleting the pod: GitHub's refusal is the freshest word on a one-job runner.
fn relies_on_refusal(snapshot: &Snapshot, member: &RunnerPod) -> bool {
    let has_given_up = member.guarded && exhausted_retry(snapshot, member).is_some();
    member.registration.is_ephemeral() && !has_given_up && !is_restored(member)
}

/// Its runner may be that of the original pod, in another cluster, and so is not deregistered.
fn is_restored(member: &RunnerPod) -> bool {
    member.alteration == Some(Alteration::Restored)
}

fn exhausted_retry<'a>(snapshot: &'a Snapshot, member: &RunnerPod) -> Option<&'a Retry> {
    let retry = snapshot.retries.get(&RetryKey::Pod(member.pod.name.clone()));
    retry.filter(|retry| retry.failures >= DEREGISTRATION_ATTEMPTS)
}

/// The removal of a pod that is finished or has failed, if it is one.
pub(super) fn of_dead(pool: &Pool, snapshot: &Snapshot, member: &RunnerPod) -> Option<Removal> {
    let ended = |cause| Removal { grace: short_grace(member), ..plain(member, cause) };
    let failure = match &member.state {
        State::Finished => return Some(ended(Cause::Finished)),
        State::Failed(_) if is_kept_for_inspection(pool, member) => return None,
        State::Failed(failure) => failure,
        _ => return None,
    };
    let life = &member.pod.life;
    let removal = match failure {
        PodFailure::Crashed(exit) if life.is_over() && exit.out_of_memory => ended(Cause::OutOfMemory),
        _ if life.is_over() => ended(Cause::Failed),
        PodFailure::ConfigLost | PodFailure::ConfigThrottled => of_offline(snapshot, member, Cause::Failed),
        PodFailure::RegistrationGone => Removal {
            spare_if: Some(SpareIf::Registered),
            // A job may be in its last steps, unless a message has said too that it is over.
            grace: if member.marking.busy && !member.job_is_over { None } else { short_grace(member) },
            ..plain(member, Cause::RegistrationGone)
        },
        // Each keeps its grace period, in case a job does run. GitHub would refuse to deregister it.
        PodFailure::Stalled(Stall::NodeLost) => {
            Removal { spare_if: Some(SpareIf::Online), if_unchanged: true, ..plain(member, Cause::NodeLost) }
        }
        PodFailure::Stalled(_) => plain(member, Cause::Stalled),
        PodFailure::NotStarting(Obstacle::Unschedulable(_)) => of_offline(snapshot, member, Cause::Unschedulable),
        PodFailure::VolumeUnusable => of_offline(snapshot, member, Cause::VolumeUnusable),
        _ => of_offline(snapshot, member, Cause::StartupTimeout),
    };
    if member.outdated == Some(Outdated::Revision) {
        return Some(removal);
    }
    Some(Removal { failed_start: StartResult::of(PodEnd::Removed { failure, life }).failure(), ..removal })
}

fn is_kept_for_inspection(pool: &Pool, member: &RunnerPod) -> bool {
    pool.keep_evicted_pods && matches!(member.state, State::Failed(PodFailure::PodFailed { evicted: true, .. }))
}

/// The removal of a pod whose runner has not been seen online. GitHub is asked whatever the pod's status says,
/// because that can still be Pending while the runner works.
fn of_offline(snapshot: &Snapshot, member: &RunnerPod, cause: Cause) -> Removal {
    // A pod with no node has no runner, and in an abandoned scope there is nobody to ask.
    if member.unplaced.is_some() || matches!(member.sight, Sight::Abandoned { .. }) {
        return Removal { if_unchanged: true, ..plain(member, cause) };
    }
    if matches!(member.pod.life, Life::Restarting(_)) {
        // The busy flag can outlive a dead container by hours, and GitHub refuses to deregister meanwhile.
        let is_flagged = member.runner.as_ref().is_some_and(|runner| runner.busy);
        let keeps_failing = exhausted_retry(snapshot, member).is_some_and(|retry| retry.fault.is_some());
        let deregister = !member.relies_on_hook && !is_flagged && !keeps_failing && !is_restored(member);
        let removal = plain(member, cause);
        return Removal { spare_if: Some(SpareIf::Online), deregister, if_unchanged: !deregister, ..removal };
    }
    let looked_up = Removal { spare_if: Some(SpareIf::OnlineOrBusy), ..plain(member, cause) };
    if relies_on_refusal(snapshot, member) {
        deregister_first(member, looked_up)
    } else {
        // It can register and take a job between the look-up and the delete, so it keeps its grace period.
        Removal { deregister: !member.relies_on_hook && !is_restored(member), ..looked_up }
    }
}

/// The removal of a pod that is not wanted before it has come online, if that is safe now.
pub(super) fn of_starting(snapshot: &Snapshot, member: &RunnerPod, cause: Cause) -> Option<Removal> {
    // Under another name it may be in a job that only the guard can see.
    let is_visible = matches!(member.sight, Sight::Current(_)) && (member.name_is_trusted || member.guarded);
    (is_visible || member.pod.life != Life::Running).then(|| {
        let removal = of_offline(snapshot, member, cause);
        Removal { if_unchanged: removal.if_unchanged || !is_visible, ..removal }
    })
}

/// The removal of an idle runner's pod, if that is safe now and it has been idle for `delay`.
pub(super) fn of_idle(
    pool: &Pool,
    snapshot: &Snapshot,
    member: &RunnerPod,
    cause: Cause,
    delay: SignedDuration,
) -> Option<Removal> {
    let (State::Idle { since, readings }, Sight::Current(read_at)) = (&member.state, member.sight) else { return None };
    let idle_for = read_at.duration_since(*since);
    if idle_for < delay {
        return None;
    }
    if relies_on_refusal(snapshot, member) {
        // Its volume is kept only if it is seen to have had no job.
        let spare_if = pool.cache.as_ref().map(|_| SpareIf::Busy);
        return Some(deregister_first(member, Removal { spare_if, ..plain(member, cause) }));
    }
    let is_settled = *readings >= READINGS_WITHOUT_GUARD && idle_for >= pool.scale_down_delay;
    if !member.guarded && !is_settled {
        return None;
    }
    let looked_up = Removal { spare_if: Some(SpareIf::Busy), ..plain(member, cause) };
    // DELETE can succeed while the busy flag lags, so a hook decides if there is one, and the runner goes after.
    Some(if member.relies_on_hook || is_restored(member) { looked_up } else { deregister_first(member, looked_up) })
}

/// The removal of a pod whose runner the pool can no longer see, once any job has had time to end.
pub(super) fn of_abandoned(pool: &Pool, member: &RunnerPod, clock: &Clock) -> Option<Removal> {
    let Sight::Abandoned { since } = member.sight else { return None };
    let for_job = if member.guarded && !member.is_busy() { SignedDuration::ZERO } else { pool.drain_timeout };
    clock.has_reached(since + pool.startup_timeout + for_job).then(|| plain(member, Cause::Outdated))
}
