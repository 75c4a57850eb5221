//! Collects the actions that are due.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
};

use jiff::Timestamp;

use super::Action;
use crate::{
    observe::{Clock, Snapshot},
    state::RetryKey,
};

/// Of each kind, so that none crowds another out. More would wait for their turn, and go stale.
const MAX_IN_FLIGHT: usize = 256;
const MAX_PRUNES_IN_FLIGHT: usize = 32;

/// The clock notes the time of the first action that is not yet due.
pub(super) struct ActionQueue<'a> {
    pub snapshot: &'a Snapshot,
    pub clock: &'a Clock,
    pub actions: Vec<Action>,
    /// Those in flight and those planned, by their kind of subject.
    counts: HashMap<Discriminant<RetryKey>, usize>,
}

impl<'a> ActionQueue<'a> {
    pub fn new(snapshot: &'a Snapshot, clock: &'a Clock) -> Self {
        let mut counts = HashMap::new();
        snapshot.in_flight.iter().for_each(|subject| *counts.entry(discriminant(subject)).or_default() += 1);
        Self { snapshot, clock, actions: Vec::new(), counts }
    }

    pub fn add(&mut self, action: Action) {
        self.add_at(self.clock.now, action);
    }

    /// An action is due at `at`, or when its back-off ends if that is later. One that waits for another to end needs
    /// no deadline, since every outcome is followed by a reconcile.
    pub fn add_at(&mut self, at: Timestamp, action: Action) {
        let subject = action.subject();
        let max = if matches!(subject, RetryKey::Runner(_)) { MAX_PRUNES_IN_FLIGHT } else { MAX_IN_FLIGHT };
        let count = self.counts.entry(discriminant(&subject)).or_default();
        let at = self.snapshot.retries.get(&subject).map_or(at, |retry| retry.at.max(at));
        if *count < max && !self.snapshot.in_flight.contains(&subject) && self.clock.has_reached(at) {
            *count += 1;
            self.actions.push(action);
        }
    }
}
