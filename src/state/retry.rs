//! The back-off of actions that failed.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Effect, InFlight, Outcome, ScaleSetId};
use crate::{
    backoff::backoff,
    fault::{Fault, FaultKind},
    pool::{Placement, Pool},
};

/// An action that has not been planned this long after its retry was due is no longer wanted.
const MAX_OVERDUE: SignedDuration = SignedDuration::from_secs(30);
/// Between two retries of any of a pool's prunes, on average, until each waits its longest.
const PRUNE_RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(2);

/// What an action is about. Each key backs off by itself, so one failure delays no other action's first attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryKey {
    Creation,
    FallbackCreation,
    Token,
    Template,
    Marks(Arc<str>),
    Pod(Arc<str>),
    Runner(Arc<str>),
    ScaleSet(ScaleSetId),
    Verification(Arc<str>),
    Claims,
    Claim(Arc<str>),
    DisruptionBudget,
}

impl RetryKey {
    pub fn creation_in(placement: Placement) -> Self {
        match placement {
            Placement::Primary => Self::Creation,
            Placement::Fallback => Self::FallbackCreation,
        }
    }

    /// `None` unless it is about creating pods.
    pub fn placement(&self) -> Option<Placement> {
        match self {
            Self::Creation => Some(Placement::Primary),
            Self::FallbackCreation => Some(Placement::Fallback),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Retry {
    pub failures: u32,
    pub at: Timestamp,
    /// `None` when nothing went wrong, but a closer look spoke against the action.
    pub fault: Option<Fault>,
}

#[derive(Debug, Default)]
pub(crate) struct Retries(BTreeMap<RetryKey, Retry>);

impl Retries {
    pub fn to_map(&self) -> BTreeMap<RetryKey, Retry> {
        self.0.clone()
    }

    pub fn get(&self, key: &RetryKey) -> Option<&Retry> {
        self.0.get(key)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// `held_up` is an action that is still wanted, though it cannot be planned.
    pub fn expire(&mut self, in_flight: &InFlight, held_up: Option<&RetryKey>, now: Timestamp) {
        let is_running = |key: &RetryKey| {
            in_flight.actions.contains(key) || (key.placement().is_some() && !in_flight.creations.is_empty())
        };
        self.0.retain(|key, retry| now < retry.at + MAX_OVERDUE || is_running(key) || held_up == Some(key));
    }

    /// Creations that run together end together, so those that end during a back-off change nothing.
    pub fn is_settled(&self, key: &RetryKey, now: Timestamp) -> bool {
        key.placement().is_some() && self.0.get(key).is_some_and(|retry| now < retry.at)
    }

    pub fn record(&mut self, pool: &Pool, Outcome { subject, effects, fault }: &Outcome, now: Timestamp) {
        // The namespace's quota queue says when to try again after a full quota.
        if fault.as_ref().is_none_or(Fault::is_full_quota)
            && !effects.iter().any(|effect| matches!(effect, Effect::Spared { .. } | Effect::StillBusy(_)))
        {
            self.0.remove(subject);
            return;
        }
        let failures = self.0.get(subject).map_or(1, |retry| retry.failures.saturating_add(1));
        let at = match fault.as_ref().map(|fault| fault.kind) {
            Some(FaultKind::Throttled { until }) => until,
            _ => {
                let max = max_backoff(pool, subject);
                now + backoff(failures, max).max(self.min_backoff(subject)).min(max)
            }
        };
        self.0.insert(subject.clone(), Retry { failures, at, fault: fault.clone() });
    }

    /// `maxRunners` does not bound how many runners have no pod, so each waits longer the more of them GitHub will not delete.
    fn min_backoff(&self, subject: &RetryKey) -> SignedDuration {
        let is_prune = |key: &&RetryKey| matches!(key, RetryKey::Runner(_));
        let waiting = if is_prune(&subject) { self.0.keys().filter(is_prune).count() } else { 0 };
        PRUNE_RETRY_INTERVAL.saturating_mul(waiting.try_into().unwrap_or(i32::MAX))
    }
}

fn max_backoff(pool: &Pool, key: &RetryKey) -> SignedDuration {
    match key {
        // A runner with no pod holds nothing back, so it can wait longer.
        RetryKey::Runner(_) | RetryKey::Claims => SignedDuration::from_mins(5),
        _ => pool.period.clamp(SignedDuration::from_secs(5), SignedDuration::from_mins(1)),
    }
}
