//! What the cluster has done to a pod, by the pod's own status.

use jiff::Timestamp;

use super::WatchedPod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// The kubelet evicted the pod for exceeding its own limit on storage.
    OverStorageLimit,
    /// The kubelet evicted the pod for the node's sake.
    NodePressure,
    NodeLost,
    Preempted,
}

impl Disruption {
    /// A drain is no disruption here: it only deletes the pod, whose job may yet finish.
    pub(super) fn of(pod: &WatchedPod) -> Option<Self> {
        let status = &pod.status;
        let is_over_limit =
            ["exceeds the total limit", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume"];
        let target = status.condition("DisruptionTarget", "True").map_or("", |condition| &condition.reason);
        match (status.reason.as_str(), target) {
            // Kueue marks the pods that it preempts.
            _ if status.condition("TerminationTarget", "True").is_some() => Some(Self::Preempted),
            ("Evicted", _) if is_over_limit.iter().any(|words| status.message.contains(words)) => {
                Some(Self::OverStorageLimit)
            }
            // The first two reasons mean a graceful shutdown of the node, as before a spot node is reclaimed.
            ("Terminated" | "NodeShutdown" | "NodeLost", _) | (_, "DeletionByTaintManager" | "DeletionByPodGC") => {
                Some(Self::NodeLost)
            }
            ("Preempting", _) | (_, "PreemptionByScheduler") => Some(Self::Preempted),
            ("Evicted", _) | (_, "TerminationByKubelet") => Some(Self::NodePressure),
            _ => None,
        }
    }
}

/// A pod's deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The kubelet kills the pod at this time, by the API server's clock.
    Graceful { deadline: Timestamp },
    /// A deletion with no grace period. The kubelet ends every deletion in this way, once the containers have stopped.
    Immediate { at: Timestamp },
}

impl Deletion {
    pub(super) fn of(pod: &WatchedPod) -> Option<Self> {
        let time = pod.metadata.deletion_timestamp.as_ref()?.0;
        Some(match pod.metadata.deletion_grace_period_seconds {
            Some(0) => Self::Immediate { at: time },
            _ => Self::Graceful { deadline: time },
        })
    }
}
