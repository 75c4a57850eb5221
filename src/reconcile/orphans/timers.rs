//! The runners with no pod that a pool is timing, in order to prune them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;

use crate::{clock::Instant, reconcile::runners::StrayKind};

/// Timers are limited, since every pool of a scope can take the same runners for its own, and each failed prune is
/// remembered with its message.
const MAX_TIMERS: usize = 1000;
/// A runner that has given up its timer waits this long before it may take another's.
const SET_ASIDE_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Default)]
pub(super) struct Timers {
    pub running: BTreeMap<Arc<str>, OrphanTimer>,
    /// The runners that could not be pruned and have given up their timers to others, and when they did.
    pub set_aside: BTreeMap<Arc<str>, Instant>,
}

impl Timers {
    pub fn note_pruned(&mut self, runner: &Arc<str>, at: Instant) {
        self.running.insert(runner.clone(), OrphanTimer::pruned(at));
    }

    /// Restarts the timer, because the runner turned out to have a pod, or GitHub's refusal showed that it has a job.
    pub fn reset(&mut self, runner: &str, was_refused: bool, at: Instant) {
        if let Some(timer) = self.running.get_mut(runner) {
            timer.reset(was_refused, at);
        }
    }

    /// Chooses which of the `waiting` runners get a timer. If there are too few timers, the runners that are `stuck`
    /// give up theirs, so that no number of them keeps another runner from being pruned.
    pub fn admit<'a>(
        &mut self,
        waiting: impl Iterator<Item = &'a Arc<str>>,
        stuck: impl Iterator<Item = &'a Arc<str>>,
        now: Instant,
    ) -> Vec<Arc<str>> {
        let mut waiting: Vec<_> = waiting.map(|name| (self.set_aside.get(name).copied(), name)).collect();
        waiting.sort_unstable();
        let due = waiting.partition_point(|(set_aside_at, _)| set_aside_at.is_none_or(|at| now >= at + SET_ASIDE_FOR));
        for name in stuck.take(due.saturating_sub(self.free_timers())) {
            self.running.remove(name);
            self.set_aside.insert(name.clone(), now);
        }
        waiting.into_iter().take(self.free_timers()).map(|(_, name)| name.clone()).collect()
    }

    fn free_timers(&self) -> usize {
        MAX_TIMERS.saturating_sub(self.running.len())
    }
}

/// For how long every listing has shown a runner with no pod, and not busy.
#[derive(Debug)]
pub(super) struct OrphanTimer {
    state: TimerState,
    /// Listings older than this are overtaken by what the operator did or saw.
    valid_after: Instant,
    /// Whether GitHub has refused to prune it, though no listing showed it busy.
    pub was_refused: bool,
}

#[derive(Debug, PartialEq)]
enum TimerState {
    Stopped,
    Running { since: Instant, kind: StrayKind },
    Pruned,
}

impl OrphanTimer {
    pub fn new() -> Self {
        Self { state: TimerState::Stopped, valid_after: Instant::MIN, was_refused: false }
    }

    fn pruned(at: Instant) -> Self {
        Self { state: TimerState::Pruned, valid_after: at, was_refused: false }
    }

    /// Restarts the timer, because the runner turned out to have a pod, or GitHub's refusal showed that it has a job.
    fn reset(&mut self, was_refused: bool, at: Instant) {
        *self = Self { state: TimerState::Stopped, valid_after: at, was_refused };
    }

    /// Takes in a listing of `listed_at` that shows the runner as of this kind.
    pub fn read(&mut self, kind: StrayKind, is_busy: bool, listed_at: Instant, now: Instant) {
        if listed_at <= self.valid_after {
            return;
        }
        self.state = match self.state {
            _ if is_busy => TimerState::Stopped,
            // An unclaimed runner that goes offline is an orphan only from then on.
            TimerState::Running { kind: before, .. } if before == kind => return,
            // The timer starts now and not at the listing's time, since an old listing may show a runner whose pod was
            // just made.
            _ => TimerState::Running { since: now, kind },
        };
    }

    pub fn is_pruned(&self) -> bool {
        self.state == TimerState::Pruned
    }

    pub fn running_since(&self) -> Option<Instant> {
        if let TimerState::Running { since, .. } = self.state { Some(since) } else { None }
    }
}
