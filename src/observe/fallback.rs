//! When new pods go to the fallback, and when they return to the primary placement.

use jiff::{SignedDuration, Timestamp};

use super::{Clock, Outdated, RunnerPod, room::give_up_on};
use crate::{
    fault::FaultKind,
    pool::{Fallback, Placement, Pool},
    state::{
        FAILURES_TO_PROBE, FallbackCause, FallbackState, FallingBack, PoolState, Retry, RetryKey, Starts, Unplaced,
    },
};

/// So many jobs lost within this time take the primary placement out of use.
const MAX_LOSSES: usize = 3;
const LOSS_WINDOW: SignedDuration = SignedDuration::from_mins(15);
/// The longest wait for a probe. After lost jobs it is the first, since no probe shows that nodes will last.
const MAX_PROBE_WAIT: SignedDuration = SignedDuration::from_mins(30);
/// It may hold the pool's only slot, and a failing fallback is tried this often at least.
const MAX_EARLY_PROBE_STAY: SignedDuration = SignedDuration::from_mins(5);

/// Returns whether a probe is due.
pub(super) fn observe(pool: &Pool, members: &mut [RunnerPod], state: &mut PoolState, clock: &Clock) -> bool {
    let Some(fallback) = &pool.fallback else {
        state.fallback = FallbackState::default();
        return false;
    };
    let starts_in =
        |placement| state.templates.get(pool.revision_of(placement)).map(|it| it.starts.clone()).unwrap_or_default();
    let (primary, of_fallback) = (starts_in(Placement::Primary), starts_in(Placement::Fallback));
    let is_current = |member: &RunnerPod| member.outdated != Some(Outdated::Revision) && !member.is_leaving();
    let mut members: Vec<_> =
        members.iter_mut().filter(|member| is_current(member) && !member.pod.life.is_over()).collect();
    let in_fallback = |member: &RunnerPod| member.placement == Placement::Fallback;
    if state.first_observed.is_none() && members.iter().any(|member| in_fallback(member)) {
        state.fallback.current =
            Some(FallingBack { cause: FallbackCause::Inherited, since: clock.now, probe_at: clock.now });
    }
    if let Some(cause) = failure(fallback, &mut members, &primary, &mut state.fallback, clock) {
        fall_back(fallback, cause, &mut state.fallback, clock.now);
    }
    let is_probe =
        |member: &RunnerPod, current: &FallingBack| !in_fallback(member) && member.created_at >= current.since;
    state.fallback.current.take_if(|current| match current.cause {
        FallbackCause::FailedStarts(_) => primary.last.is_none(),
        _ => {
            primary.failures < FAILURES_TO_PROBE
                && members.iter().any(|member| is_probe(member, current) && member.pod.has_node())
        }
    });

    let can_return = |member: &&mut &mut RunnerPod| in_fallback(member) && member.is_idle() && member.is_established;
    let Some(current) = &state.fallback.current else {
        members.iter_mut().filter(can_return).for_each(|member| member.outdated = Some(Outdated::Placement));
        for member in members.iter_mut().filter(|member| is_stuck_in_fallback(pool, member, clock)) {
            give_up_on(member);
        }
        return false;
    };
    members.iter_mut().for_each(|member| member.is_probe = is_probe(member, current));
    let has_probe = members.iter().any(|member| member.is_probe) || state.expectations.count_in(Placement::Primary) > 0;
    // The probe comes early while a failing fallback backs off, but leaves it its turn to try again.
    let is_lasting = |retry: &&Retry| {
        retry.failures >= FAILURES_TO_PROBE || retry.fault.as_ref().is_some_and(|it| it.kind == FaultKind::Refused)
    };
    let retry_at = state.retries.get(&RetryKey::FallbackCreation).filter(is_lasting).map(|retry| retry.at);
    let resumes_at = of_fallback.resumes_at().filter(|_| of_fallback.failures >= FAILURES_TO_PROBE);
    let is_early = resumes_at.max(retry_at).is_some_and(|at| !clock.has_reached(at));
    let backs_off_until = primary.resumes_at().max(state.retries.get(&RetryKey::Creation).map(|retry| retry.at));
    let probe_at = backs_off_until.max((!is_early).then_some(current.probe_at));
    let may_probe = !has_probe && probe_at.is_none_or(|at| clock.has_reached(at));
    // A pool at rest needs no new pod, so the probe is to replace one.
    if let Some(member) = members.iter_mut().find(can_return).filter(|_| may_probe) {
        member.outdated = Some(Outdated::Placement);
    }
    may_probe
}

/// Whether the fallback has had no node for it either, for as long as the primary placement is given.
pub(crate) fn is_stuck_in_fallback(pool: &Pool, member: &RunnerPod, clock: &Clock) -> bool {
    let (Some(fallback), Some(since)) = (&pool.fallback, member.unplaced_since()) else { return false };
    member.placement == Placement::Fallback
        && member.unplaced == Some(Unplaced::Unschedulable)
        && clock.has_reached(since + fallback.after)
}

/// Gives up on the primary pods that have long found no node, and says what is new against that placement.
fn failure(
    fallback: &Fallback,
    members: &mut [&mut RunnerPod],
    primary: &Starts,
    state: &mut FallbackState,
    clock: &Clock,
) -> Option<FallbackCause> {
    let is_news = |at: Timestamp| state.current.as_ref().is_none_or(|current| at > current.since);
    let mut cause = None;
    for member in members
        .iter_mut()
        .filter(|it| it.placement == Placement::Primary && it.unplaced == Some(Unplaced::Unschedulable))
    {
        let Some(since) = member.unplaced_since() else { continue };
        let probed = state.current.as_ref().filter(|current| member.created_at >= current.since);
        // A probe that came early stays until it was due, or the next would follow it with no back-off.
        let due_at = probed.map_or(since, |current| current.probe_at.min(since + MAX_EARLY_PROBE_STAY));
        if clock.has_reached(due_at.max(since + fallback.after)) {
            give_up_on(member);
            // Pods that were made together fail together, and count once.
            if state.current.is_none() || probed.is_some() {
                cause = Some(FallbackCause::NoNode);
            }
        }
    }
    if let Some(last) = primary.last.as_ref().filter(|last| primary.failures >= FAILURES_TO_PROBE && is_news(last.at)) {
        cause = Some(FallbackCause::FailedStarts(last.problem.clone()));
    }
    state.losses.retain(|at| clock.now < *at + LOSS_WINDOW);
    if state.losses.len() >= MAX_LOSSES {
        state.losses.clear();
        cause = Some(FallbackCause::LostJobs);
    }
    cause
}

/// The wait for a probe begins at `after`, and doubles with each failure.
fn fall_back(fallback: &Fallback, cause: FallbackCause, state: &mut FallbackState, now: Timestamp) {
    let is_recurring = state.current.is_some() || state.failed_at.is_some_and(|at| now < at + MAX_PROBE_WAIT * 2);
    state.failures = if is_recurring { state.failures.saturating_add(1) } else { 1 };
    let doubled = fallback.after.saturating_mul(2_i32.saturating_pow(state.failures - 1));
    let wait = if cause == FallbackCause::LostJobs { MAX_PROBE_WAIT } else { doubled.min(MAX_PROBE_WAIT) };
    let probe_at = state.current.as_ref().map_or(now + wait, |current| current.probe_at.max(now + wait));
    // Young pods that are lost are failed starts too, and a start that works does not show that nodes last.
    let after_losses = state.current.as_ref().filter(|it| it.cause == FallbackCause::LostJobs && now < it.probe_at);
    let cause = after_losses.map_or(cause, |_| FallbackCause::LostJobs);
    (state.current, state.failed_at) = (Some(FallingBack { cause, since: now, probe_at }), Some(now));
}
