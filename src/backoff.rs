//! Exponential back-off.

use jiff::SignedDuration;

/// A wait that doubles with each failure in a row, up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: SignedDuration,
    max: SignedDuration,
}

impl Backoff {
    pub const fn new(first: SignedDuration, max: SignedDuration) -> Self {
        Self { first, max }
    }

    /// A back-off whose first wait is one second.
    pub const fn up_to(max: SignedDuration) -> Self {
        Self::new(SignedDuration::from_secs(1), max)
    }

    /// The wait after this number of failures in a row.
    pub fn after(self, failures: u32) -> SignedDuration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(self.max)
    }
}

#[test]
fn the_wait_doubles_up_to_its_maximum() {
    let backoff = Backoff::up_to(SignedDuration::from_mins(1));
    assert_eq!([1, 2, 3, 7, u32::MAX].map(|failures| backoff.after(failures).as_secs()), [1, 2, 4, 60, 60]);
}
