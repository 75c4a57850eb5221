//! How many jobs wait for a runner.

mod estimate;
mod statistics;

use self::{estimate::Estimate, statistics::StatisticsRecord};
use crate::{
    crd::Registration,
    github::scale_set::{Demand, ListenerState},
    reconcile::{
        advice::Advice,
        context::Context,
        observed::Observed,
        runners::{QueueEvidence, RunnerEvent, RunnerPod, RunningJobs, WhichSet},
    },
};

/// Jobs that wait for a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Estimated(usize),
    /// `unplaced` jobs run, by GitHub's count, on runners that the pool does not know to be busy.
    Known {
        waiting: usize,
        unplaced: usize,
    },
    /// The listener is down, or someone else holds its session.
    Unknown,
}

impl Queue {
    pub fn waiting(self) -> usize {
        match self {
            Self::Estimated(waiting) | Self::Known { waiting, .. } => waiting,
            Self::Unknown => 0,
        }
    }
}

pub(crate) struct JobDemand {
    pub queue: Queue,
    /// Whether the scale set's statistics have long differed from its messages and runners.
    pub has_mismatch: bool,
    pub needs_new_session: bool,
}

#[derive(Debug, Default)]
pub(crate) struct DemandState {
    estimate: Estimate,
    statistics: StatisticsRecord,
    /// What a running operator has reported, for a look from outside it.
    pub reported: Option<Queue>,
}

impl DemandState {
    /// What the statistics say of running jobs, before this step's runners are known.
    pub fn running_jobs(&self, observed: &Observed) -> RunningJobs {
        RunningJobs {
            are_none: statistics_of(observed).is_some_and(|statistics| statistics.running == 0),
            may_be_unplaced: self.statistics.all_placed.is_none(),
        }
    }

    pub fn observe(
        &mut self,
        context: Context,
        runners: &[RunnerPod],
        events: &[RunnerEvent],
        advice: &mut Advice,
    ) -> JobDemand {
        for event in events {
            match event {
                RunnerEvent::TookWaitingJob => self.estimate.taken_at_once += 1,
                RunnerEvent::TookNoJob => self.statistics.replacements += 1,
                _ => {}
            }
        }
        let Context { pool, observed, .. } = context;
        let queue = match (self.reported, pool.registration) {
            (Some(queue), _) => queue,
            (None, Registration::Token | Registration::Jit) => {
                Queue::Estimated(self.estimate.update(pool, advice.bounds(context), runners))
            }
            (None, Registration::ScaleSet) => {
                // Only the holder of a scale set's session adds runners to it.
                advice.forbid_creation |= observed.listener.as_ref().is_none_or(|it| it.status.set.is_none());
                match statistics_of(observed) {
                    Some(statistics) => return self.statistics.check(context, statistics, runners, advice),
                    None => Queue::Unknown,
                }
            }
        };
        self.statistics = StatisticsRecord::default();
        JobDemand { queue, has_mismatch: false, needs_new_session: false }
    }

    /// The evidence from the queue that runners which seem to work do not.
    pub fn evidence(&self, runners: &[RunnerPod], queue: Queue) -> QueueEvidence {
        QueueEvidence {
            is_job_untaken: is_job_untaken(runners, queue),
            all_placed_since: self.statistics.all_placed.map(|placed| placed.since),
            replacements: self.statistics.replacements,
        }
    }
}

/// There are no statistics while the listener is down or standing by.
fn statistics_of(observed: &Observed) -> Option<Demand> {
    if let ListenerState::Live(statistics) = observed.listener.as_ref()?.status.state { Some(statistics) } else { None }
}

/// Whether a job waits although a runner is free. One that seems idle may have a job that no message has told of.
fn is_job_untaken(runners: &[RunnerPod], queue: Queue) -> bool {
    let Queue::Known { waiting: 1.., unplaced } = queue else { return false };
    runners.iter().filter(|runner| runner.is_idle() && runner.set == Some(WhichSet::Current)).count() > unplaced
}
