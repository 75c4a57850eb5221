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

/// For how long every listing has shown a runner with no pod, and not busy.
#[derive(Debug)]
pub(crate) struct OrphanTimer {
    state: TimerState,
    /// Listings older than this are overtaken by what the operator did or saw.
    valid_after: Timestamp,
    /// Whether GitHub has refused to prune it, though no listing showed it busy.
    pub was_refused: bool,
}

#[derive(Debug, PartialEq)]
enum TimerState {
    Stopped,
    Running { since: Timestamp, kind: StrayKind },
    Pruned,
}

impl OrphanTimer {
    pub fn new() -> Self {
        Self { state: TimerState::Stopped, valid_after: Timestamp::MIN, was_refused: false }
    }

    pub fn pruned(at: Timestamp) -> Self {
        Self { state: TimerState::Pruned, valid_after: at, was_refused: false }
    }

    /// The runner turned out to have a pod, or by GitHub's refusal, a job.
    pub fn reset(&mut self, was_refused: bool, at: Timestamp) {
        *self = Self { state: TimerState::Stopped, valid_after: at, was_refused };
    }

    /// Takes in a listing of `listed_at` that shows the runner as of this kind.
    pub fn read(&mut self, kind: StrayKind, is_busy: bool, listed_at: Timestamp, now: Timestamp) {
        if listed_at <= self.valid_after {
            return;
        }
        self.state = match self.state {
            _ if is_busy => TimerState::Stopped,
            // An unclaimed runner that goes offline is an orphan only from then on.
            TimerState::Running { kind: before, .. } if before == kind => return,
            // Not from the listing's time: an old one may show a runner whose pod was just made.
            _ => TimerState::Running { since: now, kind },
        };
    }

    pub fn is_pruned(&self) -> bool {
        self.state == TimerState::Pruned
    }

    pub fn running_since(&self) -> Option<Timestamp> {
        if let TimerState::Running { since, .. } = self.state { Some(since) } else { None }
    }
}
