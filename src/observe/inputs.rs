//! What the watches, the runner pollers and the scale-set listeners hold at the start of a reconcile.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    github::{
        Listing, RunnerScope,
        poller::Reading,
        scale_set::{JobEvent, ListenerStatus},
    },
    pod::PodFacts,
    pool::Siblings,
};

#[derive(Default)]
pub struct Inputs {
    /// The namespace's pods that carry the pool's label.
    pub pods: Vec<Arc<PodFacts>>,
    pub neighbours: Neighbours,
    /// Each scope that the pool can read.
    pub registries: BTreeMap<RunnerScope, ScopeView>,
    /// The listener of the pool's present scale set.
    pub feed: Option<ListenerStatus>,
    pub job_events: Vec<JobEvent>,
    /// Whether the pool's credential is gone or not allowed. The last good one serves to clean up only.
    pub barred: bool,
    /// Whether its jobs could read a GitHub credential. It then has no room for any pod.
    pub exposes_credential: bool,
}

/// Whether a pod of another of the namespace's pools has this name. There may be too many to copy.
pub struct Neighbours(pub Box<dyn Fn(&str) -> bool + Send + Sync>);

impl Default for Neighbours {
    fn default() -> Self {
        Self(Box::new(|_| false))
    }
}

impl FromIterator<Arc<str>> for Neighbours {
    fn from_iter<I: IntoIterator<Item = Arc<str>>>(names: I) -> Self {
        let names = BTreeSet::from_iter(names);
        Self(Box::new(move |name| names.contains(name)))
    }
}

#[derive(Default)]
pub struct ScopeView {
    pub reading: Reading,
    /// The namespace's pools in this scope, this one included.
    pub stems: Siblings,
}

impl Inputs {
    pub(crate) fn reading(&self, scope: &RunnerScope) -> Option<&Reading> {
        self.registries.get(scope).map(|view| &view.reading)
    }

    pub(super) fn listing(&self, scope: &RunnerScope) -> Option<&Listing> {
        self.reading(scope)?.listing.as_deref()
    }

    pub(super) fn keeps_failing(&self, scope: &RunnerScope) -> bool {
        self.reading(scope).is_some_and(Reading::keeps_failing)
    }

    /// The listing, unless the last attempt failed. Only such a listing can be a reason to remove anything.
    pub(super) fn current_listing(&self, scope: &RunnerScope) -> Option<&Listing> {
        self.reading(scope).filter(|reading| reading.error.is_none())?.listing.as_deref()
    }
}
