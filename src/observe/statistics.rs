//! Holds a scale set's statistics against its messages and its runners.

use super::{Clock, Inputs, Queue, RunnerPod, WhichSet, patience, stalls::is_job_untaken};
use crate::{
    github::scale_set::{Demand, JobEvent},
    pool::Pool,
    state::{Lasting, Mismatch, StatisticsRecord},
};

/// While a mismatch lasts, each new session is opened after twice the wait, up to 16 times the first.
const MAX_DOUBLINGS: u32 = 4;

pub(super) struct Verdict {
    pub queue: Queue,
    /// If it has lasted for `startupTimeout`.
    pub mismatch: Option<Mismatch>,
    pub needs_new_session: bool,
}

/// `assigned_by_messages` jobs were assigned to the set by a message, and no later one has started or ended them.
pub(super) fn check(
    pool: &Pool,
    inputs: &Inputs,
    (statistics, assigned_by_messages): (Demand, usize),
    members: &[RunnerPod],
    record: &mut StatisticsRecord,
    clock: &Clock,
) -> Verdict {
    let in_set = members.iter().filter(|member| member.set == Some(WhichSet::Current));
    // A job that runs needs no new pod, whether the statistics or the pool saw it first.
    let seen_running = in_set.filter(|member| member.is_busy() && !member.job_is_over).count();
    let running = statistics.running as usize;
    let unplaced = running.saturating_sub(seen_running);
    let counted = (statistics.assigned as usize).saturating_sub(running.max(seen_running));
    // A job whose start no message told of is still assigned by the messages.
    let told = assigned_by_messages.saturating_sub(unplaced);

    let too_few = Lasting::follow(&mut record.too_few_waiting, (told > counted).then_some(()), clock.now);
    let waiting =
        if too_few.is_some_and(|it| clock.has_reached(it.since + patience(pool) / 4)) { told } else { counted };
    let queue = Queue::Known { waiting, unplaced };
    Lasting::follow(&mut record.all_placed, (unplaced == 0).then_some(()), clock.now);
    let has_job_started = inputs.job_events.iter().any(|event| matches!(event, JobEvent::Started { .. }));
    if has_job_started || waiting == 0 {
        record.replacements = 0;
    }

    let mismatch = if told > counted {
        Some(Mismatch::TooFewWaiting)
    } else if running < seen_running {
        Some(Mismatch::TooFewRunning)
    } else if unplaced > 0 {
        Some(Mismatch::TooManyRunning)
    } else {
        let is_untaken = record.replacements > 0 || (is_job_untaken(members, queue) && !has_job_started);
        is_untaken.then_some(Mismatch::TooManyWaiting)
    };
    let lasting = Lasting::follow(&mut record.mismatch, mismatch, clock.now);
    let Some(lasting) = lasting.filter(|it| clock.has_reached(it.since + pool.startup_timeout)) else {
        record.resynchronisations = 0;
        return Verdict { queue, mismatch: None, needs_new_session: false };
    };
    let waits: i32 = (0..=record.resynchronisations).map(|earlier| 1 << earlier.min(MAX_DOUBLINGS)).sum();
    let needs_new_session = clock.has_reached(lasting.since + pool.startup_timeout * waits);
    record.resynchronisations += u32::from(needs_new_session);
    Verdict { queue, mismatch: Some(lasting.what), needs_new_session }
}
