//! How to remove a pod without killing a job.

use jiff::SignedDuration;

use super::{Cause, Removal, SpareIf};
use crate::{
    observe::{Clock, Member, Sight, Snapshot, State, Subject, Trouble},
    pod::Life,
    pool::Pool,
};

/// Enough for a runner to say goodbye, where there can be no job to wait for.
const SHORT_GRACE: SignedDuration = SignedDuration::from_secs(15);
/// Idle readings in a row that stand in for the guard, since the busy flag can be wrong in one.
const READINGS_WITHOUT_GUARD: u32 = 3;
/// After this many failures to deregister, a guarded pod goes anyway and its runner is pruned later.
const DEREGISTRATION_ATTEMPTS: u32 = 3;

/// Deletes at once, with a short grace period.
fn plain(member: &Member, cause: Cause) -> Removal {
    Removal {
        pod: member.pod.clone(),
        registry: member.registry.clone(),
        runner_id: member.runner_id(),
        cause,
        spare_if: None,
        deregister: false,
        grace: Some(SHORT_GRACE.min(member.pod.grace_period)),
        if_unchanged: !member.pod.life.is_over() && member.pod.life != Life::Running,
        failed_start: None,
    }
}

/// The removal of a pod that is finished or has failed, if it is one.
pub(super) fn of_dead(pool: &Pool, member: &Member) -> Option<Removal> {
    let trouble = match &member.state {
        State::Finished => return Some(plain(member, Cause::Finished)),
        State::Failed(_) if is_kept_for_inspection(pool, member) => return None,
        State::Failed(trouble) => trouble,
        _ => return None,
    };
    let life = &member.pod.life;
    let failed_start = member.outdated.is_none().then(|| trouble.clone());
    Some(match trouble {
        Trouble::Crashed(exit) if life.is_over() && exit.out_of_memory => plain(member, Cause::OutOfMemory),
        _ if life.is_over() => plain(member, Cause::Failed),
        Trouble::ConfigLost => Removal { failed_start, ..plain(member, Cause::Failed) },
        Trouble::RegistrationGone => Removal {
            spare_if: Some(SpareIf::Registered),
            // A job may be in its last steps. One that GitHub dropped after it ran is ordinary churn.
            grace: plain(member, Cause::Failed).grace.filter(|_| !member.marking.busy),
            failed_start: failed_start.filter(|_| *life != Life::Running),
            ..plain(member, Cause::RegistrationGone)
        },
        _ if *life == Life::Running => {
            Removal { failed_start, ..of_running_but_offline(member, Cause::StartupTimeout) }
        }
        _ => Removal { failed_start, ..plain(member, Cause::StartupTimeout) },
    })
}

fn is_kept_for_inspection(pool: &Pool, member: &Member) -> bool {
    pool.keep_evicted_pods && matches!(member.state, State::Failed(Trouble::PodFailed { evicted: true, .. }))
}

/// It could come online and take a job between the look and the delete, so the guard keeps its time.
fn of_running_but_offline(member: &Member, cause: Cause) -> Removal {
    let removal = Removal { spare_if: Some(SpareIf::OnlineOrBusy), ..plain(member, cause) };
    match member.guarded {
        true => Removal { grace: None, ..removal },
        false => Removal { deregister: true, ..removal },
    }
}

/// The removal of a pod that is not wanted before it has come online, if that is safe now.
pub(super) fn of_starting(member: &Member, cause: Cause) -> Option<Removal> {
    if member.pod.life != Life::Running {
        return Some(plain(member, cause));
    }
    // Under another name it may be in a job that only the guard can see.
    let is_safe = matches!(member.sight, Sight::Current(_)) && (member.name_is_trusted || member.guarded);
    is_safe.then(|| of_running_but_offline(member, cause))
}

/// The removal of an idle runner's pod, if that is safe now and it has been idle for `delay`.
pub(super) fn of_idle(
    pool: &Pool,
    snapshot: &Snapshot,
    member: &Member,
    cause: Cause,
    delay: SignedDuration,
) -> Option<Removal> {
    let (State::Idle { since, readings }, Sight::Current(read_at)) = (&member.state, member.sight) else { return None };
    let idle_for = read_at.duration_since(*since);
    if idle_for < delay {
        return None;
    }
    let removal = Removal { if_unchanged: false, ..plain(member, cause) };
    let failures = snapshot.retries.get(&Subject::Pod(member.pod.name.clone())).map_or(0, |retry| retry.failures);
    if member.registration.is_ephemeral() && !(member.guarded && failures >= DEREGISTRATION_ATTEMPTS) {
        // GitHub's refusal is the freshest word on a job.
        Some(Removal { deregister: true, ..removal })
    } else if member.guarded {
        // DELETE can succeed while the busy flag lags, so the hook decides and the runner goes after.
        Some(Removal { spare_if: Some(SpareIf::Busy), grace: None, ..removal })
    } else {
        let is_settled = *readings >= READINGS_WITHOUT_GUARD && idle_for >= pool.scale_down_delay;
        is_settled.then_some(Removal { spare_if: Some(SpareIf::Busy), deregister: true, ..removal })
    }
}

/// The removal of a pod whose runner the pool can no longer see, once any job has had time to end.
pub(super) fn of_abandoned(pool: &Pool, member: &Member, clock: &Clock) -> Option<Removal> {
    let Sight::Abandoned { since } = member.sight else { return None };
    let for_job = if member.guarded && !member.is_busy() { SignedDuration::ZERO } else { pool.drain_timeout };
    clock
        .has_reached(since + pool.startup_timeout + for_job)
        .then(|| Removal { grace: None, ..plain(member, Cause::Outdated) })
}
