//! Takes the outcomes of actions into a pool's state.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Attempt, BudgetFinding, BudgetState, Cause, Creator, Departure, Effect, Outcome, PodFailure, PodRecord, PoolState,
    RetryKey, SentPatch, SpecChange, Startup, TokenKnowledge, UnwatchedPod,
};
use crate::{
    fault::{Fault, FaultKind},
    pool::Pool,
};

impl PoolState {
    /// Takes in what a reconcile of `pool` did. `now` is when it ended.
    pub fn record(&mut self, pool: &Pool, outcomes: &[Outcome], now: Timestamp) {
        self.follow_spec(pool);
        outcomes.iter().for_each(|outcome| self.take_in(pool, outcome, now));
    }

    /// `pool` is the spec that the action was planned for, which may have changed since.
    pub(crate) fn take_in(&mut self, pool: &Pool, outcome: &Outcome, now: Timestamp) {
        let Outcome { subject, effects, fault } = outcome;
        self.in_flight.actions.remove(subject);
        let change = SpecChange::between(self.spec.as_ref(), pool);
        if *subject == RetryKey::Token && change.starts_afresh() {
            return;
        }
        // What became of a pod's claim came before what became of the pod, which is told first.
        let (of_claims, others): (Vec<_>, Vec<_>) =
            effects.iter().partition(|it| matches!(it, Effect::ClaimLent(_) | Effect::ClaimInDoubt { .. }));
        of_claims.into_iter().chain(others).for_each(|effect| self.apply(pool, effect, outcome, now));

        let was_called_off = fault.is_none() && matches!(effects.first(), Some(Effect::NotStarted(_)));
        if was_called_off || change != SpecChange::None || self.retries.is_settled(subject, now) {
            return;
        }
        let is_first_refusal =
            fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Refused) && self.retries.get(subject).is_none();
        if *subject == RetryKey::Template && is_first_refusal {
            pool.revisions().for_each(|(_, revision)| self.templates.update(revision, |it| it.creation_works = false));
        }
        self.retries.record(pool, outcome, now);
        if let Some(placement) = subject.placement().filter(|_| !matches!(effects.first(), Some(Effect::Inherited(_))))
        {
            self.templates.update(pool.revision_of(placement), |template| template.creation_works = fault.is_none());
        }
    }

    fn apply(&mut self, pool: &Pool, effect: &Effect, outcome: &Outcome, now: Timestamp) {
        match effect {
            Effect::Inherited(names) => {
                let unknown = names.iter().filter(|name| !self.pods.contains_key(*name));
                self.expectations.inherit(pool, unknown, now);
            }
            Effect::Created(name) => self.end_creation(pool, name, Creator::ThisProcess, now),
            Effect::PerhapsCreated(name) => {
                let was_throttled = matches!(outcome.fault, Some(Fault { kind: FaultKind::Throttled { .. }, .. }));
                self.end_creation(
                    pool,
                    name,
                    if was_throttled { Creator::Throttled } else { Creator::Unconfirmed },
                    now,
                );
            }
            Effect::NotStarted(name) => {
                self.in_flight.creations.remove(name);
                self.expectations.remove(name);
                self.volumes.release(name);
            }
            Effect::NotCreated(name) => {
                let was_refused = outcome.subject.placement().is_some() && self.in_flight.creations.remove(name);
                if was_refused {
                    self.volumes.release(name);
                }
                self.note_absence(pool, name, was_refused, now);
            }
            Effect::PodExists(name) => {
                self.expectations.confirm(name, now);
                self.departures.remove(name);
                self.orphans.reset(name, false, now);
            }
            Effect::PodRead(pod) => {
                if *pod.pool_label != pool.names.label || self.unwatched.contains_key(&pod.name) {
                    self.unwatched.insert(pod.name.clone(), UnwatchedPod::read(pod.clone(), now));
                }
            }
            Effect::Adopted(name) => {
                self.update_pod(name, |record| record.adopted = Some(SentPatch::after(record.adopted, now)));
            }
            Effect::MatchNoted(name) => self.update_pod(name, |record| record.runner.note_match()),
            Effect::Marked { pod, marking } => self.update_pod(pod, |record| {
                let same = record.marked.filter(|(last, _)| last == marking).map(|(_, patch)| patch);
                record.marked = Some((*marking, SentPatch::after(same, now)));
            }),
            Effect::Kept { pod, since } => self.update_pod(pod, |record| record.kept_since = Some(*since)),
            Effect::Spared { pod, runner } => self.update_pod(pod, |record| match runner {
                Some(runner) => record.runner.read(Some(runner), now),
                None => record.runner.read_refusal(now),
            }),
            Effect::Deregistered(name) => self.update_pod(name, |record| record.runner.deregister()),
            // GitHub refuses to deregister a one-job runner that has a job, and has dropped one that had.
            Effect::WasIdle(name) => self.update_pod(name, |record| {
                record.ran_no_job |= record.runner.is_deregistered() && !record.runner.was_busy();
            }),
            Effect::Stopped { pod, cause, failed_start } => {
                let Some(record) = self.pods.get_mut(pod) else { return };
                record.termination.begin(now);
                record.ran_no_job |= record.facts.node.is_none() && record.unplaced.is_some();
                record.was_stopped_idle |=
                    matches!(cause, Cause::Surplus | Cause::Outdated | Cause::TooOld | Cause::LeftFallback);
                record.has_no_job = *cause == Cause::Stalled && record.runner.is_busy_after_job();
                if let Some(failure) = failed_start {
                    let attempt = record.attempt(pool.revision_of(record.placement(pool)));
                    self.fail_start(&attempt, failure.clone(), now);
                }
            }
            Effect::Pruned { runner, .. } => {
                self.departures.remove(runner);
                self.orphans.note_pruned(runner, now);
            }
            Effect::StillBusy(runner) => {
                self.departures.entry(runner.clone()).and_modify(|departure| departure.since = now);
                self.orphans.reset(runner, true, now);
            }
            Effect::TokenRead(secret) => {
                let renewed_at = self.token.filter(|known| known.secret == *secret).and_then(|known| known.renewed_at);
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at });
            }
            Effect::TokenRenewed(secret) => {
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at: Some(now) });
            }
            Effect::TemplateChecked(check) => self.templates.set_check(pool, check),
            Effect::ScaleSetDeleted(id) => self.scale_sets.forget(id),
            Effect::DisruptionBudget(finding) => {
                self.disruption_budget = match finding {
                    BudgetFinding::Found => BudgetState::Found(now),
                    BudgetFinding::Written => BudgetState::Written(now),
                    BudgetFinding::Absent => BudgetState::Absent,
                };
            }
            Effect::ClaimsListed(claims) => self.volumes.read_listing(claims, now),
            Effect::ClaimLent(claim) => self.volumes.lend(claim),
            Effect::CacheStart { is_warm } => self.volumes.count_start(*is_warm),
            Effect::ClaimReturned { claim, used_at } => self.volumes.take_back(claim, *used_at),
            Effect::ClaimDeleted(claim) => drop(self.volumes.by_claim.remove(claim)),
            Effect::ClaimInDoubt { claim, fault } => self.volumes.lose_track(claim, fault, now),
        }
    }

    /// The watch may have shown the pod already, and even its end.
    fn end_creation(&mut self, pool: &Pool, name: &Arc<str>, creator: Creator, now: Timestamp) {
        if !self.in_flight.creations.remove(name) {
            self.expectations.expect(pool, name, None, now);
        }
        self.expectations.await_pod(name, creator, now);
        self.update_pod(name, |record| record.creator = creator);
    }

    /// The API server has no pod of this name.
    fn note_absence(&mut self, pool: &Pool, name: &Arc<str>, was_refused: bool, now: Timestamp) {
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
