//! The reconcile core: every decision about a pool, with no I/O of its own.
//!
//! The controller and the simulation both call [`Reconciler::step`], and carry out what it returns with [`perform`].
//! Each folder is one subject, with its state, actions, effects and messages. `subjects.rs` has their order.
//!
//! The commands `plan`, `status` and `doctor` run the same decisions, and carry out none.
//!
//! # A pod's states
//!
//! `runners` gives each pod one `PodState`, and `runners/progress.rs` has the smaller state machines behind it. All
//! but `Finished` are counted in the status.
//!
//! ```text
//! (new)            -> Starting   it is created or adopted
//! Starting         -> Idle       its runner is online
//! Starting, Idle   -> Busy       a flag, a message or a refusal shows a job
//! Idle             -> Starting   its runner goes offline
//! Busy             -> Idle       a persistent runner's job ends
//! Busy             -> Starting   its container restarts
//! Busy             -> Finished   a one-job runner ends well
//! Starting, Idle   -> Finished   it exits cleanly
//! Starting         -> Failed     it crashes, times out or loses its registration
//! Idle             -> Failed     it crashes, is evicted or loses its registration
//! Busy             -> Failed     it crashes, is evicted, or two sources confirm a stall
//! Starting, Idle   -> Leaving    it is surplus, outdated or deleted
//! Busy             -> Leaving    someone else deletes it
//! Finished, Failed -> Leaving    it is removed
//! ```

#![expect(async_fn_in_trait, reason = "callers name a concrete world, so they see whether its futures are Send")]

mod actions;
mod advice;
mod cache;
mod capacity;
mod context;
mod credential;
mod deletion;
mod demand;
mod disruption_budget;
mod explanation;
mod history;
mod inputs;
mod jobs;
mod lasting;
mod listings;
mod observed;
mod orphans;
mod outputs;
mod placement;
mod preview;
mod rollout;
mod runners;
mod scale_sets;
mod scaling;
mod shared;
mod snapshot;
mod spec;
mod status;
mod subjects;
mod token;

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use self::{
    actions::{ActionQueue, Actions},
    advice::Advice,
    context::{Clock, Context},
    credential::{CredentialState, advise_on_exposure},
    deletion::Cleanup,
    explanation::Explanations,
    history::Recorder,
    jobs::{Jobs, Observation},
    listings::{FirstListing, Refresh, max_listing_age, scopes_to_list},
    rollout::Revisions,
    scaling::Sizing,
    spec::{Parsed, SpecCache, SpecChange},
    subjects::{Decision, Subjects},
};
use crate::{
    clock::Instant,
    crd::PoolStatus,
    github::{RunnerScope, poller::Reading},
    pool::{Mode, Pool},
    problem::{Problem, Reason},
};

pub use self::{
    actions::{Action, ActionKey, Completion, Effect, Outcome, World, perform},
    cache::{CacheAction, CacheEffect, Claim, ClaimApi, ListedClaim, PlannedClaim},
    capacity::QuotaApi,
    credential::{CredentialApi, CredentialEffect},
    deletion::CleanupResult,
    demand::Queue,
    disruption_budget::BudgetApi,
    explanation::CheckRunApi,
    history::HistoryApi,
    inputs::{Inputs, PodCacheStatus, Updates},
    jobs::hooks::{HookApi, HookCleanup, HookError, HookKind, HookObject, HookPage, sweep, uses_hooks},
    jobs::{DeletedPod, JobApi, JobRecord, JobReport, needs_job_pods},
    observed::{Listener, Neighbours, Observed, ScopeView},
    orphans::Prune,
    outputs::{Connections, Next, Outputs, Work},
    rollout::{RevisionAction, RevisionApi},
    runners::{
        Cause, PodApi, PodFailure, PodState, Removal, RunnerAction, RunnerApi, RunnerEffect, RunnerEvent, RunnerPod,
        SecretApi, Stray, StrayKind, Visibility,
    },
    scale_sets::{Listeners, ScaleSetApi, ScaleSetId, ServedScaleSet},
    scaling::{Creation, ScalingAction, TemplateCheck},
    shared::SharedState,
    snapshot::Snapshot,
    status::Note,
    token::TokenAction,
};
pub(crate) use self::{
    explanation::words,
    listings::first_scopes,
    preview::{DryRun, Preview},
    scaling::{manifest_of, unknown_fields},
    status::distinct,
};

const RETRY_WHEN_BLOCKED: SignedDuration = SignedDuration::from_secs(10);
/// It stands in for `reconciliationPeriod` while the spec cannot be read.
pub(crate) const PERIOD_WHEN_BLOCKED: SignedDuration = SignedDuration::from_mins(1);

/// Reconciles the pool of one name. A pool that is deleted and made anew carries on where it was.
#[derive(Default)]
pub struct Reconciler {
    spec: SpecCache,
    actions: Actions,
    credential: CredentialState,
    subjects: Subjects,
    jobs: Jobs,
    explanations: Explanations,
    history: Recorder,
    /// That of the last step.
    pool: Option<Arc<Pool>>,
    first_listing: FirstListing,
    refresh: Refresh,
    cleanup: Cleanup,
}

impl Reconciler {
    /// It cannot fail: whatever goes wrong is in the status, and is planned around.
    pub fn step(&mut self, mut inputs: Inputs, shared: &mut SharedState) -> Outputs {
        inputs.problems.extend(shared.hook_cleanup.problem(inputs.stored));
        let is_deleted = inputs.stored.metadata.deletion_timestamp.is_some();
        if !is_deleted {
            self.cleanup = Cleanup::default();
        }
        let rollout = &mut self.subjects.rollout;
        if let Some(listed) = inputs.updates.revisions.take() {
            rollout.take_in(inputs.pool_uid(), Revisions::of(inputs.pool_uid(), listed));
        }
        let parsed = match &inputs.pod_cache {
            _ if is_deleted && !self.spec.has_been_followed() => {
                return Outputs::idle(Next::Forget(CleanupResult::NeverServed));
            }
            PodCacheStatus::Listing => return Outputs::idle(Next::WhenWoken),
            PodCacheStatus::Failing(problem) => Parsed::Blocked(problem.clone()),
            PodCacheStatus::Synced => self.spec.parse(&inputs, rollout.last_valid(inputs.pool_uid())),
        };
        let (wanted, invalid) = match parsed {
            Parsed::Valid(pool) => (pool, None),
            Parsed::StandIn(pool, problem) => (pool, Some(problem)),
            Parsed::Blocked(problem) => return self.block(inputs, problem),
        };
        let pool = rollout.serving(wanted, inputs.parser(), inputs.now);
        self.pool = Some(pool.clone());
        self.run(pool, invalid, inputs, shared)
    }

    /// What a leader that stops has yet to write.
    pub fn last_action(&mut self, now: Instant, wall_time: Timestamp) -> Option<(Arc<Pool>, Action)> {
        let pool = self.pool.take().filter(|pool| pool.mode != Mode::Deleted)?;
        Some((pool, self.history.last_checkpoint(&Clock::new(now, wall_time))?.into()))
    }

    /// The whole order of a step. `invalid` is what is wrong with the stored spec, if `pool` stands in for it.
    fn run(
        &mut self,
        pool: Arc<Pool>,
        invalid: Option<Problem>,
        mut inputs: Inputs,
        shared: &mut SharedState,
    ) -> Outputs {
        // Take in what has happened.
        let mut retry_now = self.follow_spec(&pool, &inputs);
        let scopes = scopes_to_list(&pool, &self.subjects.runners, &inputs.pods);
        self.credential.follow_scopes(&scopes);
        let outcomes = self.take_outcomes(&pool, &mut inputs);
        let observed = self.observe(&pool, &scopes, &mut inputs, shared);
        let clock = Clock::new(inputs.now, inputs.wall_time);
        let context = Context { pool: &pool, clock: &clock, observed: &observed, actions: &self.actions };

        // Decide about the credential, the pods and the jobs.
        let mut advice = Advice::default();
        advice.held_pods = self.jobs.held_pods(clock.now);
        let mut queue = ActionQueue::new(context);
        self.credential.plan(context, &scopes, &mut queue);
        self.credential.advise(&pool, &mut advice);
        advise_on_exposure(context, &inputs, &mut advice);
        advice.show(inputs.problems.drain(..).chain(listings::problem(context)));
        let mut decision =
            self.subjects.decide(context, &outcomes, shared, &mut inputs.random, &mut advice, &mut queue);
        let reading = observed.reading(&pool.runner_scope()).filter(|_| !self.credential.is_unusable());
        let may_call = reading.is_some() && pool.mode != Mode::Deleted && !queue.awaits_credential;
        let seen = Observation { context, inputs: &inputs, decision: &decision, may_call };
        let jobs = self.jobs.follow(&seen, &outcomes, &mut advice, &mut queue);
        let awaits_version = self.jobs.awaits_version(clock.now);
        let max_listing_age = max_listing_age(context, &decision, &self.subjects.runners, &advice, awaits_version);
        self.explanations.follow(&seen, &self.jobs, &jobs, &outcomes, &mut advice, &mut queue);
        shared.hook_cleanup.set_stranded(&pool.key, self.jobs.stranded());
        self.subjects.note_jobs(context, &jobs);
        self.subjects.rollout.plan(context, !decision.snapshot.runners.is_empty(), &mut advice, &mut queue);
        let idle = self.history.follow(context, &decision, &jobs, &mut inputs.random);
        self.history.plan(context, inputs.history_interval, &mut advice, &mut queue);
        let mut actions = queue.planned;
        self.subjects.begin_creations(context, &mut actions, &mut decision.supply);

        // Say how the pool is.
        let mut problems = self.subjects.problems(context, &decision, shared, advice);
        let reading = reading.filter(|_| invalid.is_none());
        if let Some(invalid) = invalid {
            problems.retain(|problem| problem.reason != Reason::Paused);
            problems.push(invalid);
        }
        let mut status = None;
        if pool.mode != Mode::Deleted && !self.credential.is_awaited(&pool) {
            if self.first_listing.allows_status(context, !self.credential.is_unusable(), &mut problems) {
                status = Some(self.status(context, &decision, problems, inputs.status));
            }
            if self.credential.is_stale() {
                self.refresh.postpone(&inputs, status.as_mut());
            } else {
                retry_now |= self.refresh.follow(&inputs, reading, status.as_mut());
            }
        }

        // Say what is to be done, and when the next step is due.
        self.requeue(context);
        let Subjects { runners, scale_sets, quota, job_room, orphans, .. } = &mut self.subjects;
        let result = self.cleanup.follow(context, &decision.snapshot, runners, scale_sets);
        let next = result.map_or(Next::At(clock.next_step()), Next::Forget);
        actions.iter().filter(|action| !action.is_creation()).for_each(|action| self.actions.begin(action.key(&pool)));
        let Decision { snapshot, events, sizing: Sizing { target, .. }, listeners, .. } = decision;
        let wake = quota.to_wake.drain(..).chain(job_room.to_wake.drain(..)).collect();
        let orphans_found = std::mem::take(&mut orphans.found);
        let work = Work { pool, actions, wake, target, snapshot, events, orphans_found, outcomes, jobs, idle };
        let connections = Connections { scopes, max_listing_age, retry_now, listeners };
        Outputs { connections: Some(connections), work: Some(work), status, next }
    }

    /// Returns whether calls to GitHub are to be tried again at once.
    fn follow_spec(&mut self, pool: &Pool, inputs: &Inputs) -> bool {
        let is_first = !self.spec.has_been_followed();
        let change = self.spec.follow(pool);
        if change == SpecChange::None {
            return false;
        }
        self.subjects.follow_edit(pool, change);
        if is_first {
            self.subjects.cache.inherit(inputs.status);
            self.subjects.admission.inherit(pool, inputs.stored);
        }
        self.credential.invalidate();
        self.end_backoffs();
        // An edit may be the cure, and calls that keep failing wait long.
        let is_failing = inputs.readings.get(&pool.runner_scope()).is_some_and(|reading| reading.error.is_some());
        change == SpecChange::Refreshed || is_failing
    }

    fn end_backoffs(&mut self) {
        self.actions.retry_now();
        self.subjects.cache.retry_now();
    }

    fn take_outcomes(&mut self, pool: &Pool, inputs: &mut Inputs) -> Vec<Outcome> {
        let now = inputs.now;
        let mut outcomes = Vec::new();
        for (planned_for, outcome) in inputs.updates.outcomes.drain(..) {
            let change = self.spec.change_to(&planned_for);
            self.actions.end(&outcome.key);
            if planned_for.uid == pool.uid {
                self.history.take_in(&outcome, now);
            }
            self.subjects.take_in(&planned_for, change, &outcome, now);
            // What failed under an earlier spec says nothing about this one.
            if change == SpecChange::None && self.actions.is_telling(&outcome, now) {
                self.subjects.admission.take_in(pool, &outcome, &self.actions);
                self.actions.record(pool, &outcome, now);
            }
            if self.credential.take_in(&outcome) {
                self.end_backoffs();
            }
            outcomes.push(outcome);
        }
        let Subjects { runners, fallback, .. } = &self.subjects;
        let held_up = fallback.held_up_creation(pool, runners);
        let is_creating = |key: &ActionKey| matches!(key, ActionKey::Creation(_)) && runners.creations_in_flight() > 0;
        self.actions.expire(|key| is_creating(key) || held_up.as_ref() == Some(key), now);
        outcomes
    }

    fn observe(
        &mut self,
        pool: &Pool,
        scopes: &BTreeSet<RunnerScope>,
        inputs: &mut Inputs,
        shared: &mut SharedState,
    ) -> Observed {
        inputs.readings.retain(|scope, _| scopes.contains(scope));
        shared.index.insert(pool, inputs.readings.keys().map(|scope| scope.scope_url.clone()));
        let listener = self.subjects.scale_sets.follow(pool, inputs, &self.actions, shared);
        let view = |(scope, reading): (RunnerScope, Reading)| {
            let siblings = shared.index.siblings(&pool.key.namespace, &scope.scope_url);
            (scope, ScopeView { reading, siblings })
        };
        let mut job_pods = inputs.job_pods.take();
        job_pods.iter_mut().for_each(|pods| pods.retain(|pod| pool.names.is_own(&pod.runner)));
        Observed {
            job_pods,
            pods: std::mem::take(&mut inputs.pods),
            neighbours: std::mem::take(&mut inputs.neighbours),
            scopes: std::mem::take(&mut inputs.readings).into_iter().map(view).collect(),
            listener,
            job_events: std::mem::take(&mut inputs.updates.job_events),
            deleted_pods: std::mem::take(&mut inputs.updates.deleted_pods),
        }
    }

    fn status(
        &self,
        context: Context,
        decision: &Decision,
        problems: Vec<Problem>,
        previous: &PoolStatus,
    ) -> PoolStatus {
        let mut status = status::of(context, decision, problems, previous);
        status.placements = self.subjects.fallback.status(context.pool, &decision.snapshot);
        status.cache = self.subjects.cache.status(context.pool);
        self.jobs.write_to(&mut status);
        status
    }

    /// Asks for the steps that no subject waits for.
    fn requeue(&self, Context { pool, clock, observed, .. }: Context) {
        clock.requeue_at(clock.now + pool.period);
        if let Some(change) = pool.size.next_change(clock.wall_time) {
            clock.requeue_at(clock.now + change.duration_since(clock.wall_time));
        }
        // A runner that two scopes list may be due for pruning by the one that remains.
        let scopes = scopes_to_list(pool, &self.subjects.runners, &observed.pods);
        if observed.scopes.keys().any(|scope| !scopes.contains(scope)) {
            clock.requeue_now();
        }
    }

    /// A pool with no spec to go by, or whose pods cannot be listed, keeps its pods, takes no more jobs and says why.
    fn block(&mut self, inputs: Inputs, problem: Problem) -> Outputs {
        inputs.updates.forget_old(inputs.wall_time);
        let of_jobs = self.jobs.problems_of(&inputs);
        let problems = [problem].into_iter().chain(inputs.problems.iter().cloned()).chain(of_jobs).collect();
        let generation = inputs.stored.metadata.generation.unwrap_or_default();
        let pods = inputs.pods.iter().filter(|pod| pod.is_live()).count();
        let mut status = status::blocked(generation, pods, problems, inputs.status, inputs.wall_time);
        self.refresh.follow(&inputs, None, Some(&mut status));
        let connections = Connections {
            scopes: inputs.readings.keys().cloned().collect(),
            max_listing_age: PERIOD_WHEN_BLOCKED,
            retry_now: false,
            listeners: self.subjects.scale_sets.draining(),
        };
        let next = Next::At(inputs.now + RETRY_WHEN_BLOCKED);
        Outputs { connections: Some(connections), work: None, status: Some(status), next }
    }
}
