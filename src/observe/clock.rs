//! The time of one reconcile, which notes the first deadline that it has not reached.

use std::cell::Cell;

use jiff::Timestamp;

/// Asking whether a deadline is reached also schedules a reconcile for that deadline.
#[derive(Clone, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// The same moment by the wall clock, which can be set. Only schedules and what people read go by it.
    pub wall_time: Timestamp,
    next_deadline: Cell<Timestamp>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self::with_wall_time(now, now)
    }

    pub fn with_wall_time(now: Timestamp, wall_time: Timestamp) -> Self {
        Self { now, wall_time, next_deadline: Cell::new(Timestamp::MAX) }
    }

    pub fn has_reached(&self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.wake_at(deadline);
        }
        self.now >= deadline
    }

    pub fn wake_at(&self, time: Timestamp) {
        self.next_deadline.set(self.next_deadline.get().min(time));
    }

    pub fn next_deadline(&self) -> Timestamp {
        self.next_deadline.get()
    }
}
