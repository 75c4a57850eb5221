//! Removes what the container hooks made for runners of ours that have gone. The hooks give it no owner, and clean up
//! only if their runner lives to see the job end.
//!
//! This goes by namespace and not by pool, since a pool that is deleted leaves the most behind.

mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::SignedDuration;

pub use self::sweep::{HookApi, HookError, HookKind, HookObject, HookPage, sweep};
use crate::{
    clock::Instant,
    crd::StoredPool,
    pod::HOOKS_VARIABLE,
    problem::{Problem, Reason},
};

/// A Secret can outlast the job's pod, which is all that a watch shows. So a namespace whose pools use the hooks is
/// also swept this often.
const SWEEP_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// A pod that a sweep has left is another's, or cannot be deleted.
const RETRY: SignedDuration = SignedDuration::from_mins(1);

/// A namespace, and the name of a runner's pod in it.
pub type RunnerKey = (Arc<str>, Arc<str>);

/// When each namespace is swept, and why its last sweep was refused.
#[derive(Debug, Default)]
pub struct HookCleanup {
    /// Each namespace has its own time, so one that the operator may not watch holds up no other.
    swept_at: BTreeMap<String, Instant>,
    tried_at: BTreeMap<RunnerKey, Instant>,
    failed_at: BTreeMap<String, Instant>,
    refusals: BTreeMap<String, Problem>,
}

impl HookCleanup {
    /// Returns the namespaces to [`sweep`] now. `abandoned` has the runners whose job's pod is cached, and whose own
    /// pod is not cached as live.
    pub fn step(
        &mut self,
        pools: &[Arc<StoredPool>],
        abandoned: BTreeSet<RunnerKey>,
        now: Instant,
    ) -> BTreeSet<String> {
        let retries = self.failed_at.extract_if(.., |_, at| now >= *at + RETRY);
        let mut due: BTreeSet<_> = retries.map(|(namespace, _)| namespace).collect();
        self.swept_at.retain(|_, at| now < *at + SWEEP_INTERVAL);
        for pool in pools {
            if let Some(namespace) = &pool.metadata.namespace
                && !self.swept_at.contains_key(namespace)
                && uses_hooks(pool)
            {
                self.swept_at.insert(namespace.clone(), now);
                due.insert(namespace.clone());
            }
        }
        self.tried_at.retain(|runner, at| abandoned.contains(runner) && now < *at + RETRY);
        for runner in abandoned {
            self.tried_at.entry(runner).or_insert_with_key(|(namespace, _)| {
                due.insert(namespace.to_string());
                now
            });
        }
        due
    }

    /// Takes in the errors of a sweep. Returns whether the namespace's pools have something new to say.
    pub fn take_in(&mut self, namespace: &str, errors: &[HookError], now: Instant) -> bool {
        if errors.iter().any(|error| !error.is_forbidden) {
            self.failed_at.insert(namespace.into(), now);
        }
        let refusal = errors.iter().find(|error| error.is_forbidden).map(|HookError { message, .. }| {
            Reason::HookCleanupRefused.because(format!(
                "What the container hooks leave of a killed runner is not all removed: {message}. The operator needs \
                 list and delete on secrets and on jobs.batch here."
            ))
        });
        let has_changed = self.refusals.remove(namespace) != refusal;
        self.refusals.extend(refusal.map(|problem| (namespace.into(), problem)));
        has_changed
    }

    pub(crate) fn problem(&self, pool: &StoredPool) -> Option<Problem> {
        self.refusals.get(pool.metadata.namespace.as_deref()?).filter(|_| uses_hooks(pool)).cloned()
    }
}

/// An image can also set the variable itself. The pods that its hooks leave are found all the same.
fn uses_hooks(pool: &StoredPool) -> bool {
    pool.spec.contains("\"containerJobs\"") || pool.spec.contains(HOOKS_VARIABLE)
}
