//! The back-off of actions that failed.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Effect, Outcome, ScaleSetId};
use crate::{
    backoff::backoff,
    fault::{Fault, FaultKind},
    pool::Pool,
};

/// An action that has not been planned this long after its retry was due is no longer wanted.
const MAX_OVERDUE: SignedDuration = SignedDuration::from_secs(30);

/// What an action is about. Each key backs off by itself, so one failure delays nothing else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryKey {
    Creation,
    Token,
    Template,
    Marks(Arc<str>),
    Pod(Arc<str>),
    Runner(Arc<str>),
    ScaleSet(ScaleSetId),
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

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.0.retain(|_, retry| now < retry.at + MAX_OVERDUE);
    }

    /// Actions with one key, as creations have, count as one failure if any of them failed.
    pub fn record(&mut self, pool: &Pool, outcomes: &[Outcome], now: Timestamp) {
        let was_spared = |outcome: &Outcome| outcome.effects.iter().any(|it| matches!(it, Effect::Spared { .. }));
        let failed = outcomes.iter().filter(|outcome| outcome.fault.is_some() || was_spared(outcome));
        let failed: BTreeMap<_, _> = failed.map(|outcome| (&outcome.subject, &outcome.fault)).collect();
        for outcome in outcomes.iter().filter(|outcome| !failed.contains_key(&outcome.subject)) {
            self.0.remove(&outcome.subject);
        }
        for (key, fault) in failed {
            let failures = self.0.get(key).map_or(1, |retry| retry.failures.saturating_add(1));
            let at = match fault.as_ref().map(|fault| fault.kind) {
                Some(FaultKind::Throttled { until }) => until,
                _ => now + backoff(failures, max_backoff(pool, key)),
            };
            self.0.insert(key.clone(), Retry { failures, at, fault: fault.clone() });
        }
    }
}

fn max_backoff(pool: &Pool, key: &RetryKey) -> SignedDuration {
    let usual = pool.period.clamp(SignedDuration::from_secs(5), SignedDuration::from_mins(1));
    // A runner with no pod holds nothing back, so it can wait longer.
    if matches!(key, RetryKey::Runner(_)) { usual * 5 } else { usual }
}
