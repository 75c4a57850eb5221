//! What one reconcile of a pool hands on to the next. Observe and the outcomes of actions change it, and the
//! planner reads it through a snapshot.
//!
//! All of it is in memory. Losing it restarts some waits, and never costs a pod, a runner or a job.

mod alteration;
mod early_jobs;
mod effects;
mod estimate;
mod event;
mod expectations;
mod failure;
mod in_flight;
mod orphans;
mod outcome;
mod pod_record;
mod progress;
mod quota;
mod recent;
mod retry;
mod room;
mod runner_record;
mod scale_sets;
mod shared;
mod spec_version;
mod stall;
mod start;
mod stray;
mod templates;
mod unwatched;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

pub use self::{
    alteration::Alteration,
    event::PoolEvent,
    failure::PodFailure,
    outcome::{BudgetFinding, BudgetState, Cause, Effect, Outcome, TemplateCheck},
    quota::QuotaTurn,
    retry::{Retry, RetryKey},
    room::{FallbackCause, Unplaced},
    scale_sets::{RetiredScaleSet, ScaleSetId, Session},
    shared::SharedState,
    stall::{Mismatch, Stall},
    start::Starts,
    stray::StrayKind,
    volumes::{Usage, Volume, VolumeState},
};
pub(crate) use self::{
    alteration::SentPatch,
    estimate::Estimate,
    in_flight::InFlight,
    orphans::{OrphanTimer, Orphans},
    pod_record::{Creator, PodRecord},
    progress::{Pickup, Startup},
    quota::QuotaQueue,
    room::{FallbackState, FallingBack, ReducedCapacity, Room},
    runner_record::{Activity, RunnerRecord},
    spec_version::SpecChange,
    stall::{Lasting, StatisticsRecord},
    start::{Attempt, FAILURES_TO_PROBE, PodEnd, StartResult},
    stray::{Departure, UndecidedStart},
    templates::Lineage,
    unwatched::UnwatchedPod,
    volumes::{Volumes, unavailable as cache_unavailable},
};
use self::{
    early_jobs::EarlyJobs, expectations::Expectations, recent::RecentProblems, retry::Retries, scale_sets::ScaleSets,
    spec_version::SpecVersion, templates::Templates,
};
use crate::{
    github::RunnerScope,
    pod::{self, PodFacts, secrets::TokenSecret},
    pool::{Placement, PodTemplateVersion, Pool},
};

#[derive(Debug, Default)]
pub struct PoolState {
    spec: Option<SpecVersion>,
    pub(crate) first_observed: Option<Timestamp>,
    /// Boxed, because half of a map's slots are empty.
    pub(crate) pods: BTreeMap<Arc<str>, Box<PodRecord>>,
    pub(crate) unwatched: BTreeMap<Arc<str>, UnwatchedPod>,
    pub(crate) expectations: Expectations,
    pub(crate) in_flight: InFlight,
    pub(crate) early_jobs: EarlyJobs,
    pub(crate) departures: BTreeMap<Arc<str>, Departure>,
    pub(crate) orphans: Orphans,
    pub(crate) templates: Templates,
    pub(crate) volumes: Volumes,
    pub(crate) room: Room,
    pub(crate) fallback: FallbackState,
    pub(crate) scale_sets: ScaleSets,
    pub(crate) statistics: StatisticsRecord,
    pub(crate) recent: RecentProblems,
    pub(crate) retries: Retries,
    pub(crate) estimate: Estimate,
    pub(crate) token: Option<TokenKnowledge>,
    pub(crate) disruption_budget: BudgetState,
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
        self.volumes.failure = None;
    }

    pub(crate) fn expire_retries(&mut self, now: Timestamp) {
        // A probe that waits for a node may have the pool's last slot, and why the fallback fails must not be forgotten.
        let is_waiting = |pod: &PodFacts| pod.placement == Placement::Primary && !pod.has_node();
        let is_held_up = self.fallback.current.is_some() && self.pods.values().any(|record| is_waiting(&record.facts));
        self.retries.expire(&self.in_flight, is_held_up.then_some(&RetryKey::FallbackCreation), now);
    }

    /// Spares the API server a dry run of a template that an earlier process has checked.
    pub fn trust_template(&mut self, pool: &Pool) {
        self.follow_spec(pool);
        self.templates.set_check(pool, &TemplateCheck::Passed);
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
        if change.starts_afresh() {
            self.templates.restart();
            self.token = None;
            self.recent = RecentProblems::default();
            self.room.reduced = None;
            self.fallback = FallbackState::default();
        }
        if change != SpecChange::None {
            self.spec = Some(SpecVersion::of(pool));
            self.templates.follow(pool);
            if pool.needs_disruption_budget() {
                self.disruption_budget = BudgetState::Outdated;
            }
            self.retry_now();
        }
        change
    }

    /// From now on the pod counts against `maxRunners`.
    pub(crate) fn begin_creation(&mut self, pool: &Pool, name: &Arc<str>, from: &PodTemplateVersion, now: Timestamp) {
        let sent = self.templates.get_mut(&from.revision).and_then(|template| {
            // A template that gives no pod fails its creation, which says why.
            template.sent = template.sent.take().or_else(|| pod::as_sent(pool, from).ok().map(Arc::new));
            template.sent.clone()
        });
        self.expectations.expect(pool, name, sent, now);
        self.in_flight.creations.insert(name.clone());
    }

    /// Backs off the attempt's template, if the pool still makes pods from it.
    pub(crate) fn fail_start(&mut self, attempt: &Attempt, failure: PodFailure, now: Timestamp) {
        let Some(template) = self.templates.get_mut(attempt.revision) else { return };
        template.starts.fail(attempt, &failure, now);
        if !matches!(failure, PodFailure::DeletedEarly | PodFailure::EndedUnseen) {
            self.report_failure(&attempt.pod, failure, false);
        }
    }

    /// A crash that is also a failed start is reported once.
    pub(crate) fn report_failure(&mut self, pod: &Arc<str>, failure: PodFailure, had_job: bool) {
        let is_reported = matches!(self.events.last(), Some(PoolEvent::PodFailed { pod: last, .. }) if last == pod);
        if !is_reported {
            self.events.push(PoolEvent::PodFailed { pod: pod.clone(), trouble: failure, had_job });
        }
    }
}
