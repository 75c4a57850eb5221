//! For how long a deleted pool goes on removing its runners.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    context::Context,
    runners::{Runners, StrayKind},
    scale_sets::ScaleSets,
    snapshot::Snapshot,
};
use crate::{clock::Instant, pool::Mode};

/// A deleted pool that is made anew within this time keeps its scale set.
const MIN_CLEANUP_TIME: SignedDuration = SignedDuration::from_secs(10);
/// The clean-up is given up this long after `drainTimeout`.
const MAX_CLEANUP_TIME: SignedDuration = SignedDuration::from_mins(15);

#[derive(Debug, PartialEq)]
pub enum CleanupResult {
    NeverServed,
    CleanedUp,
    /// With the runners that may still be registered.
    TimedOut(Vec<String>),
}

#[derive(Default)]
pub(crate) struct Cleanup {
    since: Option<Instant>,
}

impl Cleanup {
    /// A deleted pool waits for its runners to go, then deletes its scale sets, and then is forgotten.
    pub fn follow(
        &mut self,
        context: Context,
        snapshot: &Snapshot,
        runners: &Runners,
        sets: &mut ScaleSets,
    ) -> Option<CleanupResult> {
        let Context { pool, clock, observed, .. } = context;
        if pool.mode != Mode::Deleted {
            return None;
        }
        let since = *self.since.get_or_insert(clock.now);
        let strays = snapshot.strays.iter().filter(|stray| stray.kind != StrayKind::Unclaimed);
        let pods = snapshot.runners.iter().map(|runner| &*runner.pod.name);
        let left: BTreeSet<_> =
            strays.map(|it| &*it.runner.name).chain(pods).chain(runners.awaited_runners()).collect();
        let is_shut_out = observed.scopes.values().all(|view| view.reading.is_refused());
        let max_time = if is_shut_out { MIN_CLEANUP_TIME } else { pool.drain_timeout + MAX_CLEANUP_TIME };
        let is_done = left.is_empty() && clock.now >= since + MIN_CLEANUP_TIME;
        if is_done && sets.reclaim() {
            clock.requeue_now();
        } else if is_done && !sets.has_retired() {
            return Some(CleanupResult::CleanedUp);
        } else if clock.now >= since + max_time {
            return Some(CleanupResult::TimedOut(left.into_iter().map(String::from).collect()));
        }
        clock.requeue_at(clock.now + MIN_CLEANUP_TIME);
        None
    }
}
