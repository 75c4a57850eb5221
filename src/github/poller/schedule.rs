//! When a scope's runners are listed next. This is a decision of the reconcile core, but many pools share one schedule,
//! so the poller holds it. It does no I/O and reads no clock.

use std::sync::Arc;

use jiff::SignedDuration;

use super::Reading;
use crate::{
    backoff::Backoff,
    clock::Instant,
    github::{Error, Listing},
};

#[derive(Debug, Default)]
pub struct ListingSchedule {
    reading: Reading,
    /// When the last attempt ended. `None` asks for one at once.
    last_attempt: Option<Instant>,
}

impl ListingSchedule {
    /// A pool that joins must not start from a listing that is a whole period old.
    pub const MAX_AGE_ON_JOINING: SignedDuration = SignedDuration::from_secs(1);

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// `max_age` is the shortest that any of the pools asks for. A failed attempt is repeated sooner, and none comes
    /// before the rate budget allows it.
    pub fn due(&self, max_age: SignedDuration) -> Instant {
        let wait =
            if self.reading.failures == 0 { max_age } else { Backoff::up_to(max_age).after(self.reading.failures) };
        let wanted = self.last_attempt.map_or(Instant::EPOCH, |at| at + wait);
        self.reading.next_allowed.map_or(wanted, |allowed| allowed.max(wanted))
    }

    pub fn list_now(&mut self) {
        self.last_attempt = None;
    }

    /// Takes in an attempt that has just ended. A listing comes with the time at which the next is allowed.
    pub fn record(&mut self, result: Result<(Listing, Instant), Error>, now: Instant) {
        self.last_attempt = Some(now);
        match result {
            Ok((listing, next_allowed)) => {
                self.reading = Reading {
                    listing: Some(Arc::new(listing)),
                    listed_at: Some(now),
                    next_allowed: Some(next_allowed),
                    ..Reading::default()
                };
            }
            Err(error) => {
                self.reading.failures = self.reading.failures.saturating_add(1);
                self.reading.next_allowed = error.retry_at();
                self.reading.error = Some(error);
            }
        }
    }
}
