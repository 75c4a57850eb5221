//! The volumes of a pool's cache, and who holds each.
//!
//! The claims have the last word: each handover fails unless the claim names the holder that is expected. What is lost
//! with this state costs a volume, and never lends one twice.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use crate::{
    crd::CacheStatus,
    fault::{Fault, FaultKind},
    github::scale_set::JobResult,
    pod::cache::Claim,
    problem::{Problem, Reason},
};

/// Finds what someone else has deleted, and what a request that got no answer has made.
const LIST_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// After new volumes have failed, pods go without for so long.
const PAUSE_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct Volumes {
    pub by_claim: BTreeMap<Arc<str>, Volume>,
    /// When this process first saw the pool to have a cache.
    pub first_wanted: Option<Timestamp>,
    /// `None` until the claims have been listed.
    pub next_listing: Option<Timestamp>,
    /// Until when no volume is made, and why.
    pub failure: Option<(Timestamp, Problem)>,
    /// Pods that are to get a new volume, in place of pods that could not start with a used one.
    pub new_owed: usize,
    pub status: Option<CacheStatus>,
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub claim: Claim,
    pub state: VolumeState,
    /// When its pod was first seen to have ended or to be on its way out, until it is free again.
    pub pod_done_at: Option<Timestamp>,
    /// What GitHub has said of its pod's job.
    pub job_result: Option<JobResult>,
    /// The last pod that did not start with it, until one runs a job with it.
    pub stuck_pod: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VolumeState {
    Free,
    /// A pod is planned with it, and the claim does not say so yet.
    Reserved {
        pod: Arc<str>,
        is_new: bool,
    },
    Lent {
        pod: Arc<str>,
        usage: Usage,
    },
    /// Its pod has gone, and the claim still names it.
    ToReturn {
        pod: Arc<str>,
        was_used: bool,
    },
    ToDiscard,
}

/// What will become of a volume if its pod goes now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    /// A job may be running, or was killed, not observed or not trusted.
    Discard,
    /// The pod cannot start with it.
    Unusable,
    Keep {
        was_used: bool,
    },
}

impl Volume {
    fn new(claim: Claim, state: VolumeState) -> Self {
        Self { claim, state, pod_done_at: None, job_result: None, stuck_pod: None }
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

impl Volumes {
    /// A listing may be older than what has been done since, so it changes no volume that is in use.
    pub fn read_listing(&mut self, claims: &[Claim], now: Timestamp) {
        let mut listed: BTreeMap<_, _> = claims.iter().map(|claim| (&claim.name, claim)).collect();
        self.by_claim.retain(|name, volume| listed.remove(name).is_some() || volume.state != VolumeState::Free);
        for claim in listed.into_values().cloned() {
            let state =
                claim.lent_to.clone().map_or(VolumeState::Free, |pod| VolumeState::Lent { pod, usage: Usage::Discard });
            self.by_claim.insert(claim.name.clone(), Volume::new(claim, state));
        }
        self.next_listing = Some(now + LIST_INTERVAL);
    }

    /// `new` is the claim if it has yet to be made.
    pub fn reserve(&mut self, name: &Arc<str>, new: Option<Claim>, pod: &Arc<str>) {
        let state = VolumeState::Reserved { pod: pod.clone(), is_new: new.is_some() };
        if let Some(claim) = new {
            self.by_claim.insert(name.clone(), Volume::new(claim, state));
        } else if let Some(volume) = self.by_claim.get_mut(name) {
            volume.state = state;
        }
    }

    pub fn lend(&mut self, claim: &str) {
        if let Some(volume) = self.by_claim.get_mut(claim)
            && let VolumeState::Reserved { pod, .. } = &volume.state
        {
            volume.state = VolumeState::Lent { pod: pod.clone(), usage: Usage::Discard };
        }
    }

    /// The pod is certain never to exist.
    pub fn release(&mut self, pod: &Arc<str>) {
        self.by_claim.retain(|_, volume| {
            if volume.holder() == Some(pod) {
                volume.state = match volume.state {
                    VolumeState::Reserved { is_new: true, .. } => return false,
                    VolumeState::Reserved { .. } => VolumeState::Free,
                    _ => VolumeState::ToReturn { pod: pod.clone(), was_used: false },
                };
            }
            true
        });
    }

    pub fn take_back(&mut self, claim: &str, used_at: Option<Timestamp>) {
        if let Some(volume) = self.by_claim.get_mut(claim) {
            (volume.state, volume.pod_done_at, volume.job_result) = (VolumeState::Free, None, None);
            volume.stuck_pod.take_if(|_| used_at.is_some());
            volume.claim.last_used = used_at.or(volume.claim.last_used);
        }
    }

    /// Only a listing can say how the claim now stands.
    pub fn lose_track(&mut self, claim: &str, fault: &Fault, now: Timestamp) {
        self.by_claim.remove(claim);
        self.next_listing = Some(now);
        if fault.kind == FaultKind::Refused {
            self.fail(&fault.problem.message, now);
        }
    }

    pub fn fail(&mut self, why: &str, now: Timestamp) {
        self.failure = Some((now + PAUSE_AFTER_FAILURE, unavailable(why)));
    }

    pub fn count_start(&mut self, is_warm: bool) {
        let status = self.status.get_or_insert_default();
        let count = if is_warm { &mut status.warm_starts } else { &mut status.cold_starts };
        *count = count.saturating_add(1);
    }
}

pub(crate) fn unavailable(why: &str) -> Problem {
    Reason::CacheUnavailable.because(format!(
        "Pods start without a cache volume: {why} The operator needs list, create, patch and delete on \
         persistentvolumeclaims, and cache.storageClassName must be able to provide cache.size."
    ))
}
