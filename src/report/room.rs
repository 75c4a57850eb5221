//! What a pool says of the room that it has.

use jiff::Timestamp;

use crate::{
    observe::{ORDINARY_ADMISSION, RunnerPod, Snapshot},
    pod::Life,
    pool::{Pool, PoolKey},
    problem::{Problem, Reason},
    state::{FallbackCause, PodFailure, Unplaced},
};

pub(super) fn problems(snapshot: &Snapshot, now: Timestamp) -> impl Iterator<Item = Problem> {
    let at_max = snapshot.is_at_max.then(|| {
        Reason::AtMaxRunners.because(format!(
            "Jobs take up all of maxRunners ({}). Any further ones wait at GitHub, where the pool cannot count them. If \
             this lasts, raise maxRunners.",
            snapshot.bounds.max
        ))
    });
    let reduced = snapshot.has_reduced_capacity.then(|| {
        Reason::CapacityReduced.because(
            "The pool's pods have found no room, so its scale set takes few more jobs than it has room for, and leaves \
             the rest to other pools. It takes more as pods get nodes.",
        )
    });
    let gated = snapshot.members.iter().find_map(|member| gated(member, now));
    [gated, at_max, reduced, snapshot.falling_back.as_ref().map(falling_back)].into_iter().flatten()
}

fn gated(member: &RunnerPod, now: Timestamp) -> Option<Problem> {
    let since = member.unplaced_since().filter(|_| member.unplaced == Some(Unplaced::Gated))?;
    let Life::Pending(gates) = &member.pod.life else { return None };
    (now >= since + ORDINARY_ADMISSION).then(|| PodFailure::NotStarting(gates.clone()).problem(&member.pod.name))
}

fn falling_back(cause: &FallbackCause) -> Problem {
    let why = match cause {
        FallbackCause::NoNode => "pods with the template's own found no node.".into(),
        FallbackCause::LostJobs => "the cluster has lost several jobs with the template's own.".into(),
        FallbackCause::Inherited => "some had it when this operator took over.".into(),
        FallbackCause::FailedStarts(last) => format!("pods with the template's own keep failing. {last}"),
    };
    Reason::FallingBack
        .because(format!("New pods get the fallback's placement, since {why} The pool probes, and returns by itself."))
}

pub fn scale_set_taken(pool: &Pool, holder: &PoolKey) -> Problem {
    Reason::ScaleSetTaken.because(format!(
        "Pool {holder} already serves scale set {}, so the jobs that are meant for this pool run there. Give one of the \
         two another scaleSetName.",
        pool.scale_set_name
    ))
}
