//! A pod that the container hooks have made for a job.

use super::{ContainerState, Obstacle, PodFacts, WatchedPod};
use crate::{
    crd::JobCause,
    problem::{Problem, Reason},
};

/// The hooks wait ten minutes for such a pod, or for ever, and then say only that it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobPodTrouble {
    Unschedulable(String),
    ImagePull(String),
    OutOfMemory,
}

impl JobPodTrouble {
    pub fn of(pod: &WatchedPod) -> Option<Self> {
        let exits = pod.status.all_containers().filter_map(|container| container.state.terminated.as_ref());
        if exits.map(super::Exit::of).any(|exit| exit.out_of_memory) {
            return Some(Self::OutOfMemory);
        }
        match (PodFacts::from(pod).container, super::container::obstacle(pod)) {
            // With a shared volume the hooks bypass the scheduler, so it is the kubelet that rejects the pod.
            (ContainerState::Failed { why, .. }, _) if why.starts_with("OutOf") => Some(Self::Unschedulable(why)),
            (_, Obstacle::Unschedulable(why)) => Some(Self::Unschedulable(why)),
            (_, Obstacle::ImagePull(why)) => Some(Self::ImagePull(why)),
            _ => None,
        }
    }

    pub fn cause(&self) -> JobCause {
        match self {
            Self::Unschedulable(_) => JobCause::JobPodUnschedulable,
            Self::ImagePull(_) => JobCause::JobImagePullFailed,
            Self::OutOfMemory => JobCause::OutOfMemory,
        }
    }

    pub fn problem(&self, runner: &str) -> Problem {
        let what = match self {
            Self::Unschedulable(why) => {
                format!("fits on no node ({why}). Add nodes, or lower its requests in containerJobs.podTemplate")
            }
            Self::ImagePull(why) => {
                format!("cannot pull an image ({why}). Correct the workflow's image or credentials")
            }
            Self::OutOfMemory => "has run out of memory. Raise the limit of `$job` in containerJobs.podTemplate".into(),
        };
        Reason::JobPodFailing.because(format!("The pod of the container job on runner {runner} {what}."))
    }
}
