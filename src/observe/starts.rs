//! How new pods have fared: the back-off after failed starts, and the estimate of the queue.

use jiff::{SignedDuration, Timestamp};

use super::{Member, Sight, State, Trouble};
use crate::{
    backoff::backoff,
    pool::{Bounds, Pool},
    problem::Problem,
};

const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);
/// A new runner takes a while to pick up a waiting job, and the busy flag a while to show it.
const LONGEST_PICKUP: SignedDuration = SignedDuration::from_mins(1);

/// Whether a runner that has been idle from `since` to `read_at` has found no job waiting.
pub(super) fn stayed_idle(pool: &Pool, since: Timestamp, read_at: Timestamp) -> bool {
    read_at >= since + pool.period.min(LONGEST_PICKUP)
}

/// Failed starts since the last good one.
#[derive(Clone, Debug, Default)]
pub struct Starts {
    pub failures: u32,
    pub last: Option<FailedStart>,
}

#[derive(Clone, Debug)]
pub struct FailedStart {
    pub at: Timestamp,
    pub problem: Problem,
    /// An outdated runner comes online before it gives up, so coming online disproves nothing.
    after_coming_online: bool,
}

impl Starts {
    /// Pods that were started together fail together, and count as one failure.
    pub(super) fn fail(&mut self, pod: &str, created_at: Timestamp, trouble: &Trouble, now: Timestamp) {
        if self.last.as_ref().is_none_or(|last| created_at >= last.at) {
            self.failures = self.failures.saturating_add(1);
            let after_coming_online =
                matches!(trouble, Trouble::EndedWithoutJob | Trouble::EndedUnseen | Trouble::Crashed(_))
                    || self.last.as_ref().is_some_and(|last| last.after_coming_online);
            self.last = Some(FailedStart { at: now, problem: trouble.problem(pod), after_coming_online });
        }
    }

    pub(super) fn came_online(&mut self) {
        if self.last.as_ref().is_some_and(|last| !last.after_coming_online) {
            self.succeed();
        }
    }

    pub(super) fn succeed(&mut self) {
        *self = Self::default();
    }

    pub fn resumes_at(&self) -> Option<Timestamp> {
        Some(self.last.as_ref()?.at + backoff(self.failures, LONGEST_BACKOFF))
    }
}

/// A pool that sees no queue probes for it, as TCP's slow start does for bandwidth.
#[derive(Debug, Default)]
pub(super) struct Estimate {
    queued: usize,
    /// New runners that got a job as soon as they were online, and are not yet counted in `queued`.
    pub taken_at_once: usize,
}

impl Estimate {
    /// Each runner taken at once is replaced and adds one more, so the pool's growth doubles with
    /// every start-up time. The first runner that stays idle ends it.
    pub fn update(&mut self, pool: &Pool, members: &[Member], bounds: Bounds) -> usize {
        let stays_idle = |member: &Member| match (&member.state, member.sight) {
            (State::Idle { since, .. }, Sight::Current(read_at)) => stayed_idle(pool, *since, read_at),
            _ => false,
        };
        if members.iter().any(stays_idle) {
            *self = Self::default();
        } else if !members.iter().any(Member::is_idle) {
            // However long they have been adding up, no more can have been taken than were on offer.
            let on_offer = self.queued + bounds.spare.beside(members.len()).max(bounds.min).max(1);
            self.queued += std::mem::take(&mut self.taken_at_once).min(on_offer);
        }
        self.queued = self.queued.min(bounds.max);
        self.queued
    }
}
