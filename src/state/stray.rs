//! What is remembered of runners that have no live pod.

use jiff::{SignedDuration, Timestamp};

use super::Pickup;
use crate::{crd::Registration, github::RunnerScope, pool::Pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayKind {
    /// The operator saw its pod end.
    Departed,
    Orphan,
    /// Perhaps a ghost, perhaps another cluster's.
    Unclaimed,
}

impl StrayKind {
    /// For how long such a runner must be seen before it is pruned. `None` if it is kept.
    pub fn grace(self, pool: &Pool) -> Option<SignedDuration> {
        match self {
            Self::Departed => Some(SignedDuration::ZERO),
            Self::Orphan => Some(pool.orphan_grace_period),
            Self::Unclaimed => pool.prune_unclaimed.then_some(pool.orphan_grace_period),
        }
    }
}

/// A pod that ended or was never made. Its runner goes as soon as it is not busy.
#[derive(Debug)]
pub(crate) struct Departure {
    pub scope: RunnerScope,
    /// Listings older than this say nothing of it.
    pub since: Timestamp,
    /// Whether the pool is waiting for a listing to show what became of the runner.
    pub needs_listing: bool,
    /// Whether the last listing lacked its runner, and another has to confirm that.
    pub is_missed: bool,
    pub undecided_start: Option<UndecidedStart>,
}

impl Departure {
    pub fn new(scope: RunnerScope, since: Timestamp) -> Self {
        Self { scope, since, needs_listing: true, is_missed: false, undecided_start: None }
    }
}

/// A runner that exited with code 0 and was never seen busy. Only a listing can say whether it had a job.
#[derive(Debug)]
pub(crate) struct UndecidedStart {
    pub created_at: Timestamp,
    pub revision: String,
    pub registration: Registration,
    pub pickup: Pickup,
}
