//! What one reconcile of a pool hands on to the next. Observe and the outcomes of actions change it, and the
//! planner reads it through a snapshot.
//!
//! All of it is in memory. Losing it restarts some waits, and never costs a pod, a runner or a job.

mod estimate;
mod event;
mod expectations;
mod failure;
mod outcome;
mod pod_record;
mod progress;
mod retry;
mod runner_record;
mod scale_sets;
mod spec_version;
mod start;
mod stray;
mod templates;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

pub(crate) use self::{
    estimate::Estimate,
    pod_record::{Creator, PodRecord},
    progress::{Pickup, Startup},
    runner_record::{Activity, RunnerRecord},
    spec_version::SpecChange,
    start::{PodEnd, StartResult},
    stray::{Departure, OrphanTimer, UndecidedStart},
    templates::Lineage,
};
pub use self::{
    event::PoolEvent,
    failure::PodFailure,
    outcome::{Cause, Effect, Outcome, TemplateCheck},
    retry::{Retry, RetryKey},
    scale_sets::{RetiredScaleSet, ScaleSetId},
    start::Starts,
    stray::StrayKind,
};
use self::{
    expectations::Expectations, retry::Retries, scale_sets::ScaleSets, spec_version::SpecVersion, templates::Templates,
};
use crate::{fault::Fault, github::RunnerScope, pod::secrets::TokenSecret, pool::Pool};

#[derive(Debug, Default)]
pub struct PoolState {
    spec: Option<SpecVersion>,
    /// Boxed, because half of a map's slots are empty.
    pub(crate) pods: BTreeMap<Arc<str>, Box<PodRecord>>,
    pub(crate) expectations: Expectations,
    pub(crate) departures: BTreeMap<Arc<str>, Departure>,
    pub(crate) orphan_timers: BTreeMap<Arc<str>, OrphanTimer>,
    pub(crate) templates: Templates,
    pub(crate) scale_sets: ScaleSets,
    pub(crate) retries: Retries,
    pub(crate) estimate: Estimate,
    pub(crate) token: Option<TokenKnowledge>,
    /// Those that the next snapshot will carry.
    pub(crate) events: Vec<PoolEvent>,
}

#[derive(Clone, Copy, Debug)]
pub struct TokenKnowledge {
    pub secret: TokenSecret,
    pub read_at: Timestamp,
    /// When this process last wrote it.
    pub renewed_at: Option<Timestamp>,
}

impl PoolState {
    /// Ends every wait, because what caused it may have changed.
    pub fn retry_now(&mut self) {
        self.retries.clear();
    }

    /// Spares the API server a dry run of a template that an earlier process has checked.
    pub fn trust_template(&mut self, pool: &Pool) {
        self.follow_spec(pool);
        self.templates.update(&pool.revision, |template| template.check = TemplateCheck::Passed);
    }

    /// Every scope in which the pool has, or may have left, a runner.
    pub fn runner_scopes(&self) -> BTreeSet<&RunnerScope> {
        let of_pods = self.pods.values().map(|record| &record.scope);
        let of_departed = self.departures.values().map(|departure| &departure.scope);
        of_pods.chain(self.expectations.scopes()).chain(of_departed).collect()
    }

    /// The names of runners whose pod has ended or not yet shown, and that may still be registered.
    pub fn awaited_runners(&self) -> impl Iterator<Item = &str> {
        self.departures.keys().chain(self.expectations.names()).map(|name| &**name)
    }

    /// Forgets what held only for the previous version of the spec, and says how this one differs.
    pub(crate) fn follow_spec(&mut self, pool: &Pool) -> SpecChange {
        let change = SpecChange::between(self.spec.as_ref(), pool);
        if change != SpecChange::None {
            self.spec = Some(SpecVersion::of(pool));
            self.retry_now();
        }
        if matches!(change, SpecChange::NewTemplate | SpecChange::Refreshed) {
            self.templates.restart(pool);
            self.token = None;
        }
        change
    }

    /// Takes in what a reconcile did. `now` is when it ended.
    pub fn record(&mut self, pool: &Pool, outcomes: &[Outcome], now: Timestamp) {
        self.follow_spec(pool);
        for Outcome { effects, fault, .. } in outcomes {
            effects.iter().for_each(|effect| self.apply(pool, effect, fault.as_ref(), now));
        }
        if outcomes.iter().any(|outcome| outcome.subject == RetryKey::Creation && outcome.fault.is_some()) {
            self.templates.update(&pool.revision, |template| template.creation_works = false);
        }
        self.retries.record(pool, outcomes, now);
    }

    fn apply(&mut self, pool: &Pool, effect: &Effect, fault: Option<&Fault>, now: Timestamp) {
        match effect {
            Effect::Inherited(names) => {
                let unknown = names.iter().filter(|name| !self.pods.contains_key(*name));
                self.expectations.inherit(pool, unknown, now);
            }
            Effect::Created(name) => {
                self.templates.update(&pool.revision, |template| template.creation_works = true);
                self.expectations.expect_created(pool, name, now);
            }
            Effect::PerhapsCreated(name) => self.expectations.expect_unfinished(pool, name, fault, now),
            Effect::NotCreated(name) => {
                let scope = self.expectations.remove(name).map_or_else(|| pool.runner_scope(), |pod| pod.scope);
                self.departures.insert(name.clone(), Departure::new(scope, now));
            }
            Effect::PodExists(name) => {
                self.expectations.confirm(name, now);
                self.departures.remove(name);
                self.orphan_timers.entry(name.clone()).and_modify(|timer| timer.reset(now));
            }
            Effect::Adopted(name) => self.update_pod(name, |record| record.adopted_at = Some(now)),
            Effect::MatchNoted(name) => self.update_pod(name, |record| record.runner.note_match()),
            Effect::Marked { pod, marking } => self.update_pod(pod, |record| record.marked = Some((*marking, now))),
            Effect::Spared { pod, runner } => self.update_pod(pod, |record| match runner {
                Some(runner) => record.runner.read(Some(runner), now),
                None => record.runner.read_refusal(now),
            }),
            Effect::Deregistered(name) => self.update_pod(name, |record| record.runner.deregister()),
            Effect::Stopped { pod, failed_start, .. } => {
                let Some(record) = self.pods.get_mut(pod) else { return };
                record.termination.begin(now);
                if let Some(failure) = failed_start {
                    let created_at = record.first_seen;
                    self.fail_start(pod, &pool.revision, created_at, failure.clone(), now);
                }
            }
            Effect::Pruned { runner, .. } => {
                self.departures.remove(runner);
                self.orphan_timers.insert(runner.clone(), OrphanTimer::pruned(now));
            }
            Effect::StillBusy(runner) => {
                self.departures.entry(runner.clone()).and_modify(|departure| departure.since = now);
                self.orphan_timers.entry(runner.clone()).and_modify(|timer| timer.reset(now));
            }
            Effect::TokenRead(secret) => {
                let renewed_at = self.token.filter(|known| known.secret == *secret).and_then(|known| known.renewed_at);
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at });
            }
            Effect::TokenRenewed(secret) => {
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at: Some(now) });
            }
            Effect::TemplateChecked(check) => {
                self.templates.update(&pool.revision, |template| template.check = check.clone());
            }
            Effect::ScaleSetDeleted(id) => self.scale_sets.forget(id),
        }
    }

    fn update_pod(&mut self, pod: &str, change: impl FnOnce(&mut PodRecord)) {
        if let Some(record) = self.pods.get_mut(pod) {
            change(record);
        }
    }

    /// Backs off the template with this revision, if the pool still makes pods from it.
    pub(crate) fn fail_start(
        &mut self,
        pod: &Arc<str>,
        revision: &str,
        created_at: Timestamp,
        failure: PodFailure,
        now: Timestamp,
    ) {
        let Some(template) = self.templates.get_mut(revision) else { return };
        template.starts.fail(pod, created_at, &failure, now);
        if !matches!(failure, PodFailure::DeletedEarly | PodFailure::EndedUnseen) {
            self.report_failure(pod, failure);
        }
    }

    /// A crash that is also a failed start is reported once.
    pub(crate) fn report_failure(&mut self, pod: &Arc<str>, failure: PodFailure) {
        let event = PoolEvent::PodFailed { pod: pod.clone(), trouble: failure };
        if self.events.last() != Some(&event) {
            self.events.push(event);
        }
    }
}
