//! One volume of a cache, and who holds it.

use std::sync::Arc;

use super::claim::Claim;
use crate::{clock::Instant, github::scale_set::JobResult};

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub claim: Claim,
    pub state: VolumeState,
    /// When its pod was first seen to have ended or to be on its way out, until it is free again.
    pub pod_done_at: Option<Instant>,
    /// Whether the watch last showed its pod's runner container to have exited, and not to have been killed.
    pub has_seen_exit: bool,
    /// What GitHub has said of its pod's job.
    pub job_result: Option<JobResult>,
    /// The last pod that did not start with the volume, until one runs a job with it.
    pub stuck_pod: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum VolumeState {
    Free,
    /// A pod is planned with the volume, and the claim does not say so yet.
    Reserved {
        pod: Arc<str>,
        is_new: bool,
    },
    Lent {
        pod: Arc<str>,
        usage: Usage,
    },
    /// The volume's pod has gone, and the claim still names that pod.
    ToReturn {
        pod: Arc<str>,
        was_used: bool,
    },
    ToDiscard,
}

/// What will become of a volume if its pod goes now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Usage {
    /// A job may be running, or was killed, not observed or not trusted.
    Discard,
    /// The pod cannot start with the volume.
    Unusable,
    Keep {
        was_used: bool,
    },
}

impl Volume {
    pub fn new(claim: Claim, state: VolumeState) -> Self {
        Self { claim, state, pod_done_at: None, has_seen_exit: false, job_result: None, stuck_pod: None }
    }

    pub fn is_made_for(&self, pod: &str) -> bool {
        self.claim.name == Claim::name_for(pod)
    }

    pub fn holder(&self) -> Option<&Arc<str>> {
        if let VolumeState::Reserved { pod, .. } | VolumeState::Lent { pod, .. } = &self.state {
            Some(pod)
        } else {
            None
        }
    }

    pub fn is_warm(&self) -> bool {
        self.claim.last_used.is_some()
    }
}
