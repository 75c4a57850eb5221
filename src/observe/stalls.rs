//! Holds each source's word on a pod against the others', so that none is believed for ever.
//!
//! One source makes a pod stalled, which the pool says. It takes two to make it failed.

use jiff::{SignedDuration, Timestamp};

use super::{Clock, Queue, RunnerPod, Sight, State, WhichSet, patience};
use crate::{
    pool::Pool,
    state::{Lasting, PodFailure, PodRecord, PoolState, Stall},
};

/// Each replacement that takes no job either is given twice as long, up to 32 times the usual.
const MAX_DOUBLINGS: u32 = 5;

pub(super) fn observe(pool: &Pool, members: &mut [RunnerPod], queue: Queue, state: &mut PoolState, clock: &Clock) {
    let is_job_untaken = is_job_untaken(members, queue);
    let statistics = &mut state.statistics;
    let time_to_take_job = patience(pool) * (1 << statistics.replacements.min(MAX_DOUBLINGS));
    let mut is_replacing = false;
    for member in members {
        let Some(record) = state.pods.get_mut(&member.pod.name) else { continue };
        record.takes_no_job &= member.is_idle();
        // Measured between readings, so that no time passes while GitHub cannot be read.
        let read_at = match member.sight {
            Sight::Current(read_at) => read_at,
            _ if member.is_leaving() => clock.now,
            _ => Timestamp::MIN,
        };
        let suspected = suspect(member, record, is_job_untaken);
        let Some(Lasting { what: stall, since }) = Lasting::follow(&mut record.stall, suspected, clock.now) else {
            continue;
        };
        let has_lasted = |wait: SignedDuration| read_at >= since + wait;
        if stall == Stall::TakesNoJob {
            let is_news = !record.takes_no_job && has_lasted(time_to_take_job);
            record.takes_no_job |= is_news;
            is_replacing |= is_news;
            member.stall = record.takes_no_job.then_some(stall);
            continue;
        }
        member.stall = has_lasted(patience(pool)).then_some(stall);
        let has_second_source = match stall {
            Stall::NodeLost => !record.runner.is_connected(),
            // Its hook has the last word, and waits if a job does run.
            Stall::BusyAfterJob => {
                let counts_no_job =
                    statistics.all_placed.is_some_and(|placed| read_at >= placed.since + patience(pool));
                member.guarded && (!member.job_is_over || (counts_no_job && member.set == Some(WhichSet::Current)))
            }
            Stall::OfflineInJob | Stall::TakesNoJob | Stall::NotCollected => false,
        };
        if has_second_source && has_lasted(pool.startup_timeout) {
            member.state = State::Failed(PodFailure::Stalled(stall));
        }
    }
    statistics.replacements += u32::from(is_replacing);
}

/// Whether a job waits although a runner is free. One that seems idle may have a job that no message has told of.
pub(super) fn is_job_untaken(members: &[RunnerPod], queue: Queue) -> bool {
    let Queue::Known { waiting: 1.., unplaced } = queue else { return false };
    members.iter().filter(|member| member.is_idle() && member.set == Some(WhichSet::Current)).count() > unplaced
}

fn suspect(member: &RunnerPod, record: &PodRecord, is_job_untaken: bool) -> Option<Stall> {
    let runner = &record.runner;
    match member.state {
        State::Leaving { stopped: false, .. } => Some(Stall::NotCollected),
        State::Leaving { .. } | State::Finished | State::Failed(_) => None,
        // One that was never matched may be working under another name.
        _ if member.pod.is_unreachable && runner.was_matched() && (member.is_idle() || !runner.is_connected()) => {
            Some(Stall::NodeLost)
        }
        State::Busy | State::Idle { .. } if runner.is_busy_after_job() => Some(Stall::BusyAfterJob),
        State::Busy if !runner.is_connected() && !runner.is_absent() => Some(Stall::OfflineInJob),
        State::Idle { .. } if record.takes_no_job || (is_job_untaken && member.set == Some(WhichSet::Current)) => {
            Some(Stall::TakesNoJob)
        }
        _ => None,
    }
}
