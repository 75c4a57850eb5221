//! Compares a scale set's statistics with its messages and its runners.

use jiff::SignedDuration;

use super::{JobDemand, Queue};
use crate::{
    backoff::Backoff,
    github::scale_set::{Demand, JobEvent},
    problem::{Problem, Reason},
    reconcile::{
        advice::Advice,
        context::Context,
        lasting::Lasting,
        runners::{RunnerPod, WhichSet, patience},
    },
};

/// While a mismatch lasts, each new session is opened after twice the wait, up to this many times the first.
const MAX_WAIT_FACTOR: i32 = 16;

/// How a scale set's statistics differ from its messages and runners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mismatch {
    WaitingTooLow,
    WaitingTooHigh,
    RunningTooLow,
    RunningTooHigh,
}

impl Mismatch {
    fn problem(self) -> Problem {
        let what = match self {
            Self::WaitingTooLow => "lack jobs that its messages have assigned",
            Self::WaitingTooHigh => "count a waiting job that no runner takes",
            Self::RunningTooLow => "count fewer running jobs than the pool has busy runners",
            Self::RunningTooHigh => "count running jobs that none of the pool's runners is known to have",
        };
        Reason::StatisticsMismatch.because(format!(
            "The scale set's statistics {what}. The pool serves the higher count, and opens a new session to get fresh \
             ones. If this lasts and jobs wait, choose a new scaleSetName."
        ))
    }
}

/// What is remembered of a scale set's statistics. It starts afresh whenever there are none.
#[derive(Debug, Default)]
pub(super) struct StatisticsRecord {
    /// The messages tell of more waiting jobs than the statistics count.
    too_few_waiting: Option<Lasting<()>>,
    /// Every running job that the statistics count is on a runner that is known to have one.
    pub all_placed: Option<Lasting<()>>,
    mismatch: Option<Lasting<Mismatch>>,
    /// New sessions that were opened for this mismatch.
    resynchronisations: u32,
    /// How often runners were replaced for taking no job, since one last did or none waited.
    pub replacements: u32,
}

impl StatisticsRecord {
    pub fn check(
        &mut self,
        context: Context,
        statistics: Demand,
        runners: &[RunnerPod],
        advice: &mut Advice,
    ) -> JobDemand {
        let Context { pool, clock, observed, .. } = context;
        let assigned_by_messages = observed.listener.as_ref().map_or(0, |listener| listener.assigned_by_messages);
        let in_set = runners.iter().filter(|runner| runner.set == Some(WhichSet::Current));
        // A job that runs needs no new pod, whether the statistics or the pool saw it first.
        let seen_running = in_set.filter(|runner| runner.is_busy() && !runner.job_is_over).count();
        let running = statistics.running as usize;
        let unplaced = running.saturating_sub(seen_running);
        let counted = (statistics.assigned as usize).saturating_sub(running.max(seen_running));
        // A job whose start no message told of is still assigned by the messages.
        let told = assigned_by_messages.saturating_sub(unplaced);

        let too_few = Lasting::follow(&mut self.too_few_waiting, (told > counted).then_some(()), clock.now);
        let trust_messages_at = too_few.map(|it| it.since + patience(pool) / 4);
        trust_messages_at.inspect(|at| clock.requeue_at(*at));
        let waiting = if trust_messages_at.is_some_and(|at| clock.now >= at) { told } else { counted };
        let queue = Queue::Known { waiting, unplaced };
        Lasting::follow(&mut self.all_placed, (unplaced == 0).then_some(()), clock.now);
        let has_job_started = observed.job_events.iter().any(|event| matches!(event, JobEvent::Started { .. }));
        if has_job_started || waiting == 0 {
            self.replacements = 0;
        }

        let mismatch = if told > counted {
            Some(Mismatch::WaitingTooLow)
        } else if running < seen_running {
            Some(Mismatch::RunningTooLow)
        } else if unplaced > 0 {
            Some(Mismatch::RunningTooHigh)
        } else {
            let is_untaken = self.replacements > 0 || (super::is_job_untaken(runners, queue) && !has_job_started);
            is_untaken.then_some(Mismatch::WaitingTooHigh)
        };
        let lasting = Lasting::follow(&mut self.mismatch, mismatch, clock.now);
        lasting.inspect(|it| clock.requeue_at(it.since + pool.startup_timeout));
        let Some(lasting) = lasting.filter(|it| clock.now >= it.since + pool.startup_timeout) else {
            self.resynchronisations = 0;
            return JobDemand { queue, has_mismatch: false, needs_new_session: false };
        };
        advice.show([lasting.what.problem()]);
        advice.passing_problems.push(lasting.what.problem());

        let backoff = Backoff::new(pool.startup_timeout, pool.startup_timeout * MAX_WAIT_FACTOR);
        let waited: SignedDuration = (0..=self.resynchronisations).map(|earlier| backoff.after(earlier + 1)).sum();
        let reopen_at = lasting.since + waited;
        clock.requeue_at(reopen_at);
        let needs_new_session = clock.now >= reopen_at;
        self.resynchronisations += u32::from(needs_new_session);
        JobDemand { queue, has_mismatch: true, needs_new_session }
    }
}
