//! Exponential back-off.

use jiff::SignedDuration;

/// The wait after `failures` failures in a row: a second, doubled each time, up to `ceiling`.
pub fn backoff(failures: u32, ceiling: SignedDuration) -> SignedDuration {
    SignedDuration::from_secs(1 << failures.saturating_sub(1).min(20)).min(ceiling)
}

#[test]
fn the_wait_doubles_up_to_its_ceiling() {
    let waits = [1, 2, 3, 7, u32::MAX].map(|failures| backoff(failures, SignedDuration::from_mins(1)).as_secs());
    assert_eq!(waits, [1, 2, 4, 60, 60]);
}
