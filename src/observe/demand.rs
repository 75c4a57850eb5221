//! How many jobs wait for a runner.

use jiff::{SignedDuration, Timestamp};

use super::{
    Clock, Inputs, Queue, RunnerPod, Sight, State,
    statistics::{self, Verdict},
};
use crate::{
    github::scale_set::{Demand, ListenerState, ListenerStatus},
    pool::{Bounds, Pool},
    state::{Estimate, PoolState, StatisticsRecord},
};

/// A new runner takes a while to pick up a waiting job, and the busy flag a while to show it.
const MAX_PICKUP: SignedDuration = SignedDuration::from_mins(1);

/// Where a pool's demand comes from. The steps go by this, and not by how the pool's runners register.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DemandSource {
    /// No queue can be seen, so it is estimated from how new runners fare.
    Estimate,
    /// A scale set's listener. There are no statistics while it is down or standing by.
    Listener { statistics: Option<Demand>, has_session: bool, assigned_by_messages: usize },
    /// What a running operator has reported, for a look from outside it.
    Reported(Queue),
}

impl DemandSource {
    /// A pool with a scale set goes by that set's listener, even before it has one.
    pub fn of(pool: &Pool, listener: Option<&ListenerStatus>, assigned_by_messages: usize) -> Self {
        if pool.scale_set().is_none() {
            return Self::Estimate;
        }
        let statistics = match listener {
            Some(ListenerStatus { state: ListenerState::Live(statistics), .. }) => Some(*statistics),
            _ => None,
        };
        let has_session = listener.is_some_and(|listener| listener.set.is_some());
        Self::Listener { statistics, has_session, assigned_by_messages }
    }

    pub(super) fn statistics(self) -> Option<Demand> {
        if let Self::Listener { statistics, .. } = self { statistics } else { None }
    }

    /// Only the holder of a scale set's session adds runners to it.
    pub(super) fn allows_registration(self) -> bool {
        !matches!(self, Self::Listener { has_session: false, .. })
    }

    pub(super) fn read(
        self,
        pool: &Pool,
        inputs: &Inputs,
        bounds: Bounds,
        members: &[RunnerPod],
        state: &mut PoolState,
        clock: &Clock,
    ) -> Verdict {
        let queue = match self {
            Self::Listener { statistics: Some(statistics), assigned_by_messages, .. } => {
                let counts = (statistics, assigned_by_messages);
                return statistics::check(pool, inputs, counts, members, &mut state.statistics, clock);
            }
            Self::Listener { statistics: None, .. } => Queue::Unknown,
            Self::Estimate => Queue::Estimated(update_estimate(pool, bounds, members, &mut state.estimate)),
            Self::Reported(queue) => queue,
        };
        state.statistics = StatisticsRecord::default();
        Verdict { queue, mismatch: None, needs_new_session: false }
    }
}

/// Whether a runner that has been idle from `since` to `read_at` has found no job waiting.
pub(super) fn stayed_idle(pool: &Pool, since: Timestamp, read_at: Timestamp) -> bool {
    read_at >= since + pool.period.min(MAX_PICKUP)
}

/// The estimate grows while no runner is idle, and ends with the first that stays so.
fn update_estimate(pool: &Pool, bounds: Bounds, members: &[RunnerPod], estimate: &mut Estimate) -> usize {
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
