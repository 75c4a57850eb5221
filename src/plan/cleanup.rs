//! For how long a deleted pool goes on removing its runners.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::{
    observe::{Inputs, Snapshot},
    pool::Pool,
    state::{PoolState, StrayKind},
};

/// A deleted pool that is made anew within this time keeps its scale set.
pub const MIN_CLEANUP_TIME: SignedDuration = SignedDuration::from_secs(10);
/// Beyond `drainTimeout`.
const MAX_CLEANUP_TIME: SignedDuration = SignedDuration::from_mins(15);

pub struct Cleanup<'a> {
    /// The runners that are, or may be, still registered.
    pub left: BTreeSet<&'a str>,
    pub is_done: bool,
    /// Whether to give up on whatever is left.
    pub is_overdue: bool,
}

impl<'a> Cleanup<'a> {
    pub fn of(
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &'a Snapshot,
        state: &'a PoolState,
        deleted_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let strays = snapshot.strays.iter().filter(|stray| stray.kind != StrayKind::Unclaimed);
        let pods = snapshot.members.iter().map(|member| &*member.pod.name);
        let left: BTreeSet<_> =
            strays.map(|stray| &*stray.runner.name).chain(pods).chain(state.awaited_runners()).collect();
        let patience = if inputs.registries.values().all(|view| view.reading.is_refused()) {
            MIN_CLEANUP_TIME
        } else {
            pool.drain_timeout + MAX_CLEANUP_TIME
        };
        let is_done = left.is_empty() && now >= deleted_at + MIN_CLEANUP_TIME;
        Self { left, is_done, is_overdue: now >= deleted_at + patience }
    }
}
