//! Timing a condition that comes and goes.

use crate::clock::Instant;

/// Something that has held without a break.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lasting<T> {
    pub what: T,
    pub since: Instant,
}

impl<T: Copy + PartialEq> Lasting<T> {
    /// Brings `held` up to date with what holds `now`.
    pub fn follow(held: &mut Option<Self>, what: Option<T>, now: Instant) -> Option<Self> {
        *held = what.map(|what| held.filter(|held| held.what == what).unwrap_or(Self { what, since: now }));
        *held
    }
}
