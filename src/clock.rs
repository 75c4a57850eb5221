//! The clock that times every wait. Only schedules and what people read go by the wall clock.

use std::{
    ops::{Add, Sub},
    sync::LazyLock,
    time,
};

use jiff::{SignedDuration, Timestamp};

/// A reading of a clock that cannot be set. Unlike [`std::time::Instant`], a simulation can make one up.
///
/// The clock starts from the wall clock's time, so the two agree until the wall clock is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Timestamp);

pub fn now() -> Instant {
    static START: LazyLock<(Timestamp, time::Instant)> = LazyLock::new(|| (Timestamp::now(), time::Instant::now()));
    Instant(START.0 + START.1.elapsed())
}

impl Instant {
    pub const MIN: Self = Self(Timestamp::MIN);
    /// Before every reading, but far enough from [`Self::MIN`] to subtract from.
    pub const EPOCH: Self = Self(Timestamp::UNIX_EPOCH);
    pub const MAX: Self = Self(Timestamp::MAX);

    /// Takes another clock's time for a reading of this one. The caller must allow for the two to differ.
    pub const fn presume(time: Timestamp) -> Self {
        Self(time)
    }

    /// What the wall clock would show, had it not been set since the process began.
    pub fn as_wall_time(self) -> Timestamp {
        self.0
    }

    pub fn duration_since(self, earlier: Self) -> SignedDuration {
        self.0.duration_since(earlier.0)
    }
}

/// The sum saturates, since a duration can come from outside.
impl Add<SignedDuration> for Instant {
    type Output = Self;

    fn add(self, duration: SignedDuration) -> Self {
        let limit = if duration.is_negative() { Self::MIN } else { Self::MAX };
        self.0.checked_add(duration).map_or(limit, Self)
    }
}

impl Sub<SignedDuration> for Instant {
    type Output = Self;

    fn sub(self, duration: SignedDuration) -> Self {
        self.add(SignedDuration::ZERO.saturating_sub(duration))
    }
}
