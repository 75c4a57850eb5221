//! Collects the actions that are due.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
};

use super::{Action, ActionKey};
use crate::{clock::Instant, reconcile::context::Context};

/// Each kind of action has this limit to itself, so that none crowds another out. More would only wait and go stale.
const MAX_IN_FLIGHT: usize = 256;
const MAX_PRUNES_IN_FLIGHT: usize = 32;
const MAX_RUN_CALLS_IN_FLIGHT: usize = 4;

pub(crate) struct ActionQueue<'a> {
    context: Context<'a>,
    pub planned: Vec<Action>,
    /// While the credential is awaited, the pool's clients are missing or may hold one that has been replaced.
    pub awaits_credential: bool,
    /// The actions in flight and those planned, by their kind of key.
    counts: HashMap<Discriminant<ActionKey>, usize>,
}

impl<'a> ActionQueue<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let mut counts = HashMap::new();
        context.actions.in_flight().iter().for_each(|key| *counts.entry(discriminant(key)).or_default() += 1);
        Self { context, planned: Vec::new(), awaits_credential: false, counts }
    }

    /// Returns whether the action will begin.
    pub fn add(&mut self, action: impl Into<Action>) -> bool {
        self.add_at(self.context.clock.now, action)
    }

    /// The action begins at `at`, or when its back-off ends if that is later, and until then a step is requeued for
    /// that time. One that waits for another to end needs no deadline, since every outcome is followed by a step.
    pub fn add_at(&mut self, at: Instant, action: impl Into<Action>) -> bool {
        let Context { pool, clock, actions, .. } = self.context;
        let action = action.into();
        let key = action.key(pool);
        if self.awaits_credential && key.needs_credential() {
            return false;
        }
        let max = match key {
            ActionKey::Prune(_) => MAX_PRUNES_IN_FLIGHT,
            ActionKey::Run(_) => MAX_RUN_CALLS_IN_FLIGHT,
            _ => MAX_IN_FLIGHT,
        };
        let count = self.counts.entry(discriminant(&key)).or_default();
        if *count >= max || actions.in_flight().contains(&key) {
            return false;
        }
        let due = actions.retry(&key).map_or(at, |retry| retry.at.max(at));
        if clock.now < due {
            clock.requeue_at(due);
            return false;
        }
        *count += 1;
        self.planned.push(action);
        true
    }
}
