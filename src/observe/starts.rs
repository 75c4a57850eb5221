//! How new pods have fared: the back-off after failed starts, and the estimate of the queue.

use jiff::{SignedDuration, Timestamp};

use super::{Member, State, Trouble};
use crate::{backoff::backoff, problem::Problem};

const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);
/// A runner that is idle in this many readings in a row has found no job waiting.
pub const READINGS_TO_STAY_IDLE: u32 = 2;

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
    /// New runners that got a job as soon as they were online, since the last update.
    pub taken_at_once: usize,
}

impl Estimate {
    /// Each runner taken at once is replaced and adds one more, so the pool's growth doubles with
    /// every start-up time. The first runner that stays idle ends it.
    pub fn update(&mut self, members: &[Member], max: usize) -> usize {
        let taken = std::mem::take(&mut self.taken_at_once);
        let idle_readings = members.iter().filter_map(|member| match member.state {
            State::Idle { readings, .. } => Some(readings),
            _ => None,
        });
        self.queued = match idle_readings.max() {
            None => self.queued + taken,
            Some(READINGS_TO_STAY_IDLE..) => 0,
            Some(_) => self.queued,
        }
        .min(max);
        self.queued
    }
}
