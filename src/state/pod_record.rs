//! What has been seen of one pod over time.

use jiff::Timestamp;

use super::{
    Lineage, RunnerRecord,
    progress::{Container, Pickup, Startup, Termination},
};
use crate::{
    crd::Registration,
    github::RunnerScope,
    pod::{PodFacts, marks::Marking},
    pool::{Pool, names::Origin},
};

#[derive(Debug)]
pub(crate) struct PodRecord {
    pub scope: RunnerScope,
    pub lineage: Lineage,
    pub creator: Creator,
    /// By the operator's clock. No time-out trusts the API server's.
    pub first_seen: Timestamp,

    pub runner: RunnerRecord,
    pub startup: Startup,
    pub pickup: Pickup,
    pub container: Container,
    pub termination: Termination,

    /// Since when its runner has been in a scope that the pool has left and cannot read.
    pub unreadable_since: Option<Timestamp>,
    /// The container's restart count when it last ran out of memory.
    pub last_out_of_memory: Option<u32>,
    /// The marks last written, and when. The watch may not show them yet.
    pub marked: Option<(Marking, Timestamp)>,
    pub adopted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Creator {
    /// It created the pod, and the pod's Secret if it needs one.
    ThisProcess,
    /// This process created the pod, and the API server then throttled its Secret for too long.
    Throttled,
    Unknown,
}

impl PodRecord {
    pub fn new(pool: &Pool, pod: &PodFacts, creator: Creator, first_seen: Timestamp) -> Self {
        let (scope, registration) = match &pod.stamp {
            Some(stamp) => (stamp.registry.clone(), stamp.registration),
            None => (RunnerScope::new(pool.endpoint.scope_url(&pool.scope), Registration::Token), Registration::Token),
        };
        let lineage = match &pod.stamp {
            Some(stamp) if pool.names.origin(&pod.name) != Origin::Garo => Lineage::Revision(stamp.revision.clone()),
            _ => Lineage::Garo,
        };
        let mut runner = RunnerRecord::new(registration, first_seen);
        if pod.noted_as_matched {
            runner.note_match();
        }
        // An earlier process has reported what a live pod suffered before this one began.
        let is_reported = creator == Creator::Unknown && !pod.life.is_over();
        Self {
            scope,
            lineage,
            creator,
            first_seen,
            runner,
            startup: Startup::Launched,
            pickup: Pickup::Undecided,
            container: Container::Waiting,
            termination: Termination::NotRequested,
            unreadable_since: None,
            last_out_of_memory: if is_reported { pod.out_of_memory.map(|(restarts, _)| restarts) } else { None },
            marked: None,
            adopted_at: None,
        }
    }
}
