//! Pods that the watch does not show because they lack the pool label. Each is read by name instead.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{clock::Instant, pod::PodFacts};

const READ_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub(crate) struct UnwatchedPod {
    pub facts: Arc<PodFacts>,
    pub verify_at: Instant,
}

impl UnwatchedPod {
    pub fn read(facts: Arc<PodFacts>, now: Instant) -> Self {
        Self { facts, verify_at: now + READ_INTERVAL }
    }

    /// To a watch, a pod that loses its label looks like one that is deleted.
    pub fn vanished(last: Arc<PodFacts>, now: Instant) -> Self {
        Self { facts: last, verify_at: now }
    }
}
