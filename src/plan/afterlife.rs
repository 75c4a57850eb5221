//! For how long a deleted pool goes on removing its runners.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::{
    observe::{Inputs, Memory, Snapshot, StrayKind},
    pool::Pool,
};

/// A deleted pool that is made anew within this time keeps its scale set.
pub const SHORTEST_AFTERLIFE: SignedDuration = SignedDuration::from_secs(10);
/// Beyond `drainTimeout`.
const LONGEST_AFTERLIFE: SignedDuration = SignedDuration::from_mins(15);

pub struct Afterlife<'a> {
    /// The runners that are, or may be, still registered.
    pub left: BTreeSet<&'a str>,
    pub is_done: bool,
    /// Whether to give up on whatever is left.
    pub is_overdue: bool,
}

impl<'a> Afterlife<'a> {
    pub fn of(
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &'a Snapshot,
        memory: &'a Memory,
        deleted_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let strays = snapshot.strays.iter().filter(|stray| stray.kind != StrayKind::Unclaimed);
        let pods = snapshot.members.iter().map(|member| &*member.pod.name);
        let left: BTreeSet<_> =
            strays.map(|stray| &*stray.runner.name).chain(pods).chain(memory.awaited_runners()).collect();
        let patience = match inputs.registries.values().all(|view| view.reading.is_refused()) {
            true => SHORTEST_AFTERLIFE,
            false => pool.drain_timeout + LONGEST_AFTERLIFE,
        };
        let is_done = left.is_empty() && now >= deleted_at + SHORTEST_AFTERLIFE;
        Self { left, is_done, is_overdue: now >= deleted_at + patience }
    }
}
