//! A pool that sees no queue probes for it, as TCP's slow start does for bandwidth.

#[derive(Debug, Default)]
pub(crate) struct Estimate {
    queued: usize,
    /// New runners that got a job as soon as they were online, and are not yet counted in `queued`.
    pub taken_at_once: usize,
}

impl Estimate {
    /// Each runner taken at once is replaced and adds one more, so the pool's growth doubles with every start-up
    /// time. No more can have been taken than were on offer: the estimate so far, and `spares`.
    pub fn grow(&mut self, spares: usize) {
        self.queued += std::mem::take(&mut self.taken_at_once).min(self.queued + spares);
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Caps the estimate, and returns it.
    pub fn limit_to(&mut self, max: usize) -> usize {
        self.queued = self.queued.min(max);
        self.queued
    }
}
