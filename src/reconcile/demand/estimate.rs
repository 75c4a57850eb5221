//! A pool that sees no queue probes for it, as TCP's slow start does for bandwidth.

use crate::{
    pool::{Bounds, Pool},
    reconcile::runners::{PodState, RunnerPod, Visibility, stayed_idle},
};

#[derive(Debug, Default)]
pub(super) struct Estimate {
    queued: usize,
    /// New runners that got a job as soon as they were online, and are not yet counted in `queued`.
    pub taken_at_once: usize,
}

impl Estimate {
    /// The estimate grows while no runner is idle, and is reset by the first runner that stays idle.
    pub fn update(&mut self, pool: &Pool, bounds: Bounds, runners: &[RunnerPod]) -> usize {
        let stays_idle = |runner: &RunnerPod| match (&runner.state, runner.visibility) {
            (PodState::Idle { since, .. }, Visibility::Current(read_at)) => stayed_idle(pool, *since, read_at),
            _ => false,
        };
        if runners.iter().any(stays_idle) {
            *self = Self::default();
        } else if !runners.iter().any(RunnerPod::is_idle) {
            // Each runner that was taken at once is replaced and adds one more, so the pool's growth doubles with
            // every start-up time. No more can have been taken than were on offer.
            let spares = bounds.spare.beside(runners.len()).max(bounds.min).max(1);
            self.queued += std::mem::take(&mut self.taken_at_once).min(self.queued + spares);
        }
        self.queued = self.queued.min(bounds.max);
        self.queued
    }
}
