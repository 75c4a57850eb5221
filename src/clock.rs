//! The clock that times every wait. Only schedules and what people read go by the wall clock.

use std::{sync::LazyLock, time::Instant};

use jiff::Timestamp;

/// The wall clock's time when the process began, plus the time since. Setting the wall clock does not move it.
pub fn now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (Timestamp::now(), Instant::now()));
    START.0 + START.1.elapsed()
}
