//! Collects the actions that are due.

use jiff::Timestamp;

use super::Action;
use crate::observe::{Clock, Snapshot};

/// A reconcile should end soon, so that the next starts from a fresh snapshot.
const MAX_ACTIONS: usize = 256;

/// The clock notes the time of the first action that is not yet due.
pub(super) struct ActionQueue<'a> {
    pub snapshot: &'a Snapshot,
    pub clock: &'a Clock,
    pub actions: Vec<Action>,
}

impl ActionQueue<'_> {
    pub fn add(&mut self, action: Action) {
        self.add_at(self.clock.now, action);
    }

    /// An action is due at `at`, or when its back-off ends if that is later.
    pub fn add_at(&mut self, at: Timestamp, action: Action) {
        let at = self.snapshot.retries.get(&action.subject()).map_or(at, |retry| retry.at.max(at));
        if at <= self.clock.now && self.actions.len() < MAX_ACTIONS {
            self.actions.push(action);
        } else {
            self.clock.wake_at(at.max(self.clock.now));
        }
    }
}
