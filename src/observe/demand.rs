//! How many jobs wait for a runner.

use jiff::{SignedDuration, Timestamp};

use super::{Queue, RunnerPod, Sight, State, WhichSet};
use crate::{
    github::scale_set::{Demand, ListenerState, ListenerStatus},
    pool::Pool,
    state::Estimate,
};

/// A new runner takes a while to pick up a waiting job, and the busy flag a while to show it.
const MAX_PICKUP: SignedDuration = SignedDuration::from_mins(1);

/// Where a pool's demand comes from. The steps go by this, and not by how the pool's runners register.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DemandSource {
    /// No queue can be seen, so it is estimated from how new runners fare.
    Estimate,
    /// A scale set's listener. There are no statistics while it is down or standing by.
    Listener { statistics: Option<Demand>, has_session: bool },
    /// What a running operator has reported, for a look from outside it.
    Reported(Queue),
}

impl DemandSource {
    /// A pool with a scale set goes by that set's listener, even before it has one.
    pub fn of(pool: &Pool, listener: Option<&ListenerStatus>) -> Self {
        if pool.scale_set().is_none() {
            return Self::Estimate;
        }
        let statistics = match listener {
            Some(ListenerStatus { state: ListenerState::Live(statistics), .. }) => Some(*statistics),
            _ => None,
        };
        Self::Listener { statistics, has_session: listener.is_some_and(|listener| listener.set.is_some()) }
    }

    pub(super) fn statistics(self) -> Option<Demand> {
        if let Self::Listener { statistics, .. } = self { statistics } else { None }
    }

    /// Only the holder of a scale set's session adds runners to it.
    pub(super) fn allows_registration(self) -> bool {
        !matches!(self, Self::Listener { has_session: false, .. })
    }

    pub(super) fn queue(self, pool: &Pool, members: &[RunnerPod], estimate: &mut Estimate, now: Timestamp) -> Queue {
        match self {
            Self::Estimate => Queue::Estimated(update_estimate(pool, members, estimate, now)),
            Self::Listener { statistics: Some(statistics), .. } => read_statistics(statistics, members),
            Self::Listener { statistics: None, .. } => Queue::Unknown,
            Self::Reported(queue) => queue,
        }
    }
}

/// Whether a runner that has been idle from `since` to `read_at` has found no job waiting.
pub(super) fn stayed_idle(pool: &Pool, since: Timestamp, read_at: Timestamp) -> bool {
    read_at >= since + pool.period.min(MAX_PICKUP)
}

/// The estimate grows while no runner is idle, and ends with the first that stays so.
fn update_estimate(pool: &Pool, members: &[RunnerPod], estimate: &mut Estimate, now: Timestamp) -> usize {
    let bounds = pool.size.at(now);
    let stays_idle = |member: &RunnerPod| match (&member.state, member.sight) {
        (State::Idle { since, .. }, Sight::Current(read_at)) => stayed_idle(pool, *since, read_at),
        _ => false,
    };
    if members.iter().any(stays_idle) {
        estimate.reset();
    } else if !members.iter().any(RunnerPod::is_idle) {
        estimate.grow(bounds.spare.beside(members.len()).max(bounds.min).max(1));
    }
    estimate.limit_to(bounds.max)
}

/// A job that runs needs no new pod, whether the statistics or the pool saw it first.
fn read_statistics(statistics: Demand, members: &[RunnerPod]) -> Queue {
    let in_a_job =
        |member: &&RunnerPod| member.is_busy() && member.set == Some(WhichSet::Current) && !member.job_is_over;
    let seen_running = members.iter().filter(in_a_job).count();
    let running = statistics.running as usize;
    Queue::Known {
        waiting: (statistics.assigned as usize).saturating_sub(running.max(seen_running)),
        unplaced: running.saturating_sub(seen_running),
    }
}
