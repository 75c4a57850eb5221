//! Takes the effects of actions into what is known of a pool's pods.

use std::sync::Arc;

use super::{
    Runners,
    action::RunnerEffect,
    alteration::SentPatch,
    departures::Departure,
    failure::{Cause, PodFailure},
    pod_record::{Creator, PodRecord},
    progress::Startup,
    start::Attempt,
    unwatched::UnwatchedPod,
};
use crate::{
    clock::Instant,
    fault::{Fault, FaultKind},
    pool::Pool,
    reconcile::actions::{ActionKey, Outcome},
};

impl Runners {
    /// `pool` is the spec that the action was planned for, which may have changed since.
    pub fn take_in(&mut self, pool: &Pool, outcome: &Outcome, now: Instant) {
        outcome.runner_effects().for_each(|effect| self.apply(pool, effect, outcome, now));
    }

    fn apply(&mut self, pool: &Pool, effect: &RunnerEffect, outcome: &Outcome, now: Instant) {
        match effect {
            RunnerEffect::Inherited(names) => {
                let unknown = names.iter().filter(|name| !self.pods.contains_key(*name));
                self.expectations.inherit(pool, unknown, now);
            }
            RunnerEffect::Created(name) => self.end_creation(pool, name, Creator::ThisProcess, now),
            RunnerEffect::PerhapsCreated(name) => {
                let was_throttled = matches!(outcome.fault(), Some(Fault { kind: FaultKind::Throttled { .. }, .. }));
                self.end_creation(
                    pool,
                    name,
                    if was_throttled { Creator::Throttled } else { Creator::Unconfirmed },
                    now,
                );
            }
            RunnerEffect::NotStarted(name) => {
                self.creations.remove(name);
                self.expectations.remove(name);
            }
            RunnerEffect::NotCreated(name) => {
                let was_refused = matches!(outcome.key, ActionKey::Creation(_)) && self.creations.remove(name);
                self.note_absence(pool, name, was_refused, now);
            }
            RunnerEffect::PodExists(name) => {
                self.expectations.confirm(name, now);
                self.departures.remove(name);
            }
            RunnerEffect::PodRead(pod) => {
                if *pod.pool_label != pool.names.label || self.unwatched.contains_key(&pod.name) {
                    self.unwatched.insert(pod.name.clone(), UnwatchedPod::read(pod.clone(), now));
                }
            }
            RunnerEffect::Adopted(name) => {
                self.update_pod(name, |record| record.adopted = Some(SentPatch::after(record.adopted, now)));
            }
            RunnerEffect::MatchNoted(name) => self.update_pod(name, |record| record.runner.note_match()),
            RunnerEffect::Marked { pod, marking } => self.update_pod(pod, |record| {
                let same = record.marked.filter(|(last, _)| last == marking).map(|(_, patch)| patch);
                record.marked = Some((*marking, SentPatch::after(same, now)));
            }),
            RunnerEffect::Kept { pod, since } => self.update_pod(pod, |record| record.kept_since = Some(*since)),
            RunnerEffect::Spared { pod, runner } => self.update_pod(pod, |record| match runner {
                Some(runner) => record.runner.read(Some(runner), now),
                None => record.runner.read_refusal(now),
            }),
            RunnerEffect::Deregistered(name) => self.update_pod(name, |record| record.runner.deregister()),
            // GitHub refuses to deregister a one-job runner that has a job, and has dropped one that had.
            RunnerEffect::WasIdle(name) => self.update_pod(name, |record| {
                record.ran_no_job |= record.runner.is_deregistered() && !record.runner.was_busy();
            }),
            RunnerEffect::Stopped { pod, cause, failed_start } => {
                let Some(record) = self.pods.get_mut(pod) else { return };
                record.termination.begin(now);
                record.ran_no_job |= record.facts.node.is_none() && record.unplaced.is_some();
                record.has_no_job = *cause == Cause::Stalled && record.runner.is_busy_after_job();
                // A watch that lags can show the pod as pending after its only job.
                let has_had_job = record.runner.registration.is_ephemeral() && record.runner.was_busy();
                if let Some(failure) = failed_start.as_ref().filter(|_| !has_had_job) {
                    let own = record.facts.stamp.as_ref().and_then(|stamp| pool.template_of(&stamp.revision));
                    let attempt = record.attempt(&own.unwrap_or(pool.template_for(record.facts.placement)).revision);
                    self.fail_start(&attempt, failure.clone(), now);
                }
            }
            RunnerEffect::Pruned { runner, .. } => {
                self.departures.remove(runner);
            }
            RunnerEffect::StillBusy(runner) => {
                self.departures.entry(runner.clone()).and_modify(|departure| departure.since = now);
            }
        }
    }

    /// The watch may have shown the pod already, and even its end.
    fn end_creation(&mut self, pool: &Pool, name: &Arc<str>, creator: Creator, now: Instant) {
        if !self.creations.remove(name) {
            self.expectations.expect(pool, name, None, now);
        }
        self.expectations.await_pod(name, creator, now);
        self.update_pod(name, |record| record.creator = creator);
    }

    /// The API server has no pod of this name.
    fn note_absence(&mut self, pool: &Pool, name: &Arc<str>, was_refused: bool, now: Instant) {
        let was_unwatched = self.unwatched.remove(name).is_some();
        if let Some(record) = self.pods.get_mut(name) {
            record.is_gone |= was_unwatched;
            return;
        }
        let expected = self.expectations.remove(name);
        if let Some(pod) = expected.as_ref().filter(|pod| pod.creator == Creator::ThisProcess && !was_refused)
            && let Some(stamp) = pod.sent.as_ref().and_then(|sent| sent.stamp.as_ref())
        {
            let attempt = Attempt {
                pod: name.clone(),
                revision: &stamp.revision,
                created_at: pod.since,
                reached: Startup::Launched,
            };
            self.fail_start(&attempt, PodFailure::DeletedEarly, now);
        }
        let scope = expected.map_or_else(|| pool.runner_scope(), |pod| pod.scope);
        self.departures.entry(name.clone()).or_insert(Departure::new(scope, now));
    }

    fn update_pod(&mut self, pod: &str, change: impl FnOnce(&mut PodRecord)) {
        if let Some(record) = self.pods.get_mut(pod) {
            change(record);
        }
    }
}
