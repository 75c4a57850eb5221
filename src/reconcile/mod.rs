//! The reconcile core: one reconcile of one pool, with no I/O of its own.
//!
//! The controller and the simulation run [`Reconciler`] in an [`Environment`] of theirs. Commands that only look use
//! [`preview`].

mod credential;
mod environment;
mod exposure;
mod listeners;
pub(crate) mod preview;
mod quota;
mod refresh;
#[cfg(test)]
mod scenes;
mod spec;

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

pub use self::environment::{CacheStatus, ConnectError, Connected, Environment, Listeners, ServedScaleSet};
pub use self::exposure::CredentialHolder;
use self::{
    credential::Credential,
    refresh::Refresh,
    spec::{Parsed, SpecCache},
};
use crate::{
    crd::{JobCause, PoolStatus, StoredPool, keys},
    github::{RunnerScope, workflows::RunRef},
    jobs::Observation,
    observe::{self, Clock, DemandSource, Inputs, Snapshot},
    plan::{Action, Cleanup, MIN_CLEANUP_TIME, Plan, PlannedClaim},
    pod::PodFacts,
    pool::{Mode, Placement, Pool},
    problem::{Problem, Reason},
    report,
    state::{Outcome, PoolEvent, PoolState, SpecChange},
};

const RETRY_WHEN_BLOCKED: SignedDuration = SignedDuration::from_secs(10);
/// Each costs listings, and anyone who can edit a pod can name one. Pods in any further scope are replaced unseen.
const MAX_SCOPES_OF_PODS: usize = 8;
/// Stands in for `reconciliationPeriod` while the spec cannot be read.
pub(crate) const PERIOD_WHEN_BLOCKED: SignedDuration = SignedDuration::from_mins(1);

/// Reconciles the pool of one name. A pool that is deleted and made anew carries on where it was.
#[derive(Default)]
pub struct Reconciler {
    spec: SpecCache,
    credential: Credential,
    /// The credential that the pool's jobs could read.
    exposed: Option<CredentialHolder>,
    refresh: Refresh,
    state: PoolState,
    deleted_at: Option<Timestamp>,
    /// Since when the pool has waited for the first listing of its scope.
    unlisted_since: Option<Timestamp>,
}

pub struct Reconciled {
    /// `None` if the pool was not observed.
    pub work: Option<Work>,
    /// `None` if there is nothing to write yet, or no pool to write it on.
    pub status: Option<PoolStatus>,
    pub next: Next,
}

/// What a reconcile saw, and what earlier ones' actions did, for logs, Events and metrics.
pub struct Work {
    pub pool: Arc<Pool>,
    pub target: usize,
    pub events: Vec<PoolEvent>,
    pub outcomes: Vec<Outcome>,
    pub inputs: Inputs,
    pub snapshot: Snapshot,
}

impl Work {
    pub(crate) fn for_jobs<'a>(
        &'a self,
        deleted_pods: &'a [Arc<PodFacts>],
        lost_elsewhere: &'a dyn Fn(&RunRef) -> Vec<String>,
        take_job_pod_cause: &'a dyn Fn(&str) -> Option<JobCause>,
    ) -> Observation<'a> {
        let Self { pool, snapshot, events, inputs, .. } = self;
        let reading = inputs.reading(&pool.runner_scope());
        Observation {
            pool,
            snapshot,
            events,
            job_events: &inputs.job_events,
            listing: reading.and_then(|reading| reading.listing.as_deref()),
            deleted_pods,
            may_call: reading.is_some() && !inputs.barred && pool.mode != Mode::Deleted,
            lost_elsewhere,
            take_job_pod_cause,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Or sooner, if something changes.
    At(Timestamp),
    WhenWoken,
    /// The pool is deleted, and this reconciler has nothing more to do.
    Forget(Ending),
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    NeverServed,
    CleanedUp,
    /// With the runners that may still be registered.
    TimedOut(Vec<String>),
}

impl Reconciler {
    /// It cannot fail: whatever goes wrong is in the status, and is planned around.
    pub async fn reconcile(&mut self, stored: &Arc<StoredPool>, env: &mut impl Environment) -> Reconciled {
        let is_deleted = stored.metadata.deletion_timestamp.is_some();
        if !is_deleted {
            self.deleted_at = None;
        }
        let is_first = !self.spec.has_been_valid();
        let parsed = match env.pod_cache() {
            _ if is_deleted && is_first => return Reconciled::idle(Next::Forget(Ending::NeverServed)),
            CacheStatus::Listing => return Reconciled::idle(Next::WhenWoken),
            CacheStatus::Failing(problem) => Parsed::Blocked(problem),
            CacheStatus::Synced => self.spec.parse(stored, env).await,
        };
        let (began, is_valid) = (env.now(), matches!(parsed, Parsed::Valid(_)));
        let mut reconciled = match parsed {
            Parsed::Valid(pool) => {
                if is_first {
                    // The counts go on, and the volumes of a cache that has been taken out of the spec are looked for.
                    self.state.volumes.status = env.status().cache;
                }
                if is_first && was_template_checked(stored) {
                    self.state.trust_template(&pool);
                }
                self.run(pool, None, env).await
            }
            Parsed::StandIn(pool, problem) => self.run(pool, Some(problem), env).await,
            Parsed::Blocked(problem) => self.block(stored, problem, env),
        };
        let (request, work) = (stored.annotations().get(keys::REFRESH), reconciled.work.as_ref().filter(|_| is_valid));
        let handled = self.refresh.last_handled(request, work, began, env);
        if let Some(status) = &mut reconciled.status {
            status.last_handled_refresh = handled;
        }
        reconciled
    }

    /// The cluster has ended a job of one of the pool's pods.
    pub fn note_lost_job(&mut self, placement: Placement, now: Timestamp) {
        if placement == Placement::Primary {
            self.state.fallback.losses.push_back(now);
        }
    }

    /// `invalid` is what is wrong with the stored spec, if `pool` stands in for it.
    async fn run(&mut self, pool: Arc<Pool>, invalid: Option<Problem>, env: &mut impl Environment) -> Reconciled {
        self.connect(&pool, env).await;
        // Nothing waits from here on, so the outcomes, the caches and the plan are of one moment.
        let outcomes = self.take_outcomes(env);
        let may_expose = pool.steps_can_read_secrets() || env.pods().iter().any(|pod| pod.may_expose_token(&pool));
        let holder = may_expose.then(|| env.credential_holder()).flatten();
        let is_beside_credential = holder.is_some();
        self.exposed = holder.filter(|_| pool.steps_can_read_secrets());
        self.run_listeners(&pool, env);
        let inputs = self.inputs(&pool, env);
        let assigned_by_messages = self.state.scale_sets.current().map_or(0, |id| env.assigned_by_messages(id));
        let demand = DemandSource::of(&pool, inputs.feed.as_ref(), assigned_by_messages);
        let clock = Clock::with_wall_time(env.now(), env.wall_time());
        let (retired_sets, was_reduced) = (self.state.scale_sets.retired().len(), self.state.room.reduced.is_some());
        let mut snapshot = observe::snapshot(&pool, &inputs, demand, &mut self.state, clock);
        snapshot.is_beside_credential = is_beside_credential;
        snapshot.quota_turn = quota::turn(&pool, &outcomes, &mut self.state.room, snapshot.taken_at, env);
        let plan = Plan::new(&pool, &snapshot, snapshot.taken_at, &mut env.random());
        quota::follow_plan(&pool, &snapshot, &plan, &mut self.state.room, env);

        env.list_within(plan.look_within);
        // The listener of a set that was let go must not live on to make it.
        if snapshot.retired_scale_sets.len() < retired_sets || was_reduced || snapshot.has_reduced_capacity {
            self.run_listeners(&pool, env);
        }
        snapshot.sessions_to_reopen.iter().for_each(|id| env.reopen_session(id));
        self.begin(&pool, &plan.actions, snapshot.taken_at);
        env.start(&pool, &plan);

        // A runner that two scopes list may be due for pruning by the one that remains.
        let scopes = self.scopes(&pool, env);
        let has_left_scope = inputs.registries.keys().any(|scope| !scopes.contains(scope));
        let wake_at = if has_left_scope { snapshot.taken_at } else { plan.wake_at };
        let (status, next) = if pool.mode == Mode::Deleted {
            (None, self.clean_up(&pool, &inputs, &snapshot, wake_at, snapshot.taken_at))
        } else {
            let clock = Clock::new(snapshot.taken_at);
            clock.wake_at(wake_at.min(self.credential.next_read(&pool, inputs.reading(&pool.runner_scope()))));
            let problems = self.problems(&pool, invalid, &inputs, &snapshot, &plan, env);
            let status = self
                .await_first_listing(&pool, &inputs, problems, &clock)
                .map(|problems| report::status(&pool, &snapshot, &plan, problems, env.status(), snapshot.wall_time));
            (status, Next::At(clock.next_deadline()))
        };
        let events = std::mem::take(&mut snapshot.happenings);
        let work = Work { pool, target: plan.target, events, outcomes, inputs, snapshot };
        Reconciled { work: Some(work), status, next }
    }

    fn take_outcomes(&mut self, env: &mut impl Environment) -> Vec<Outcome> {
        let (mut outcomes, now) = (Vec::new(), env.now());
        for (pool, outcome) in env.take_outcomes() {
            self.state.take_in(&pool, &outcome, now);
            if was_rejected(&outcome) {
                self.credential.invalidate();
            }
            outcomes.push(outcome);
        }
        outcomes
    }

    fn begin(&mut self, pool: &Pool, actions: &[Action], now: Timestamp) {
        for action in actions {
            match action {
                Action::CreatePods { pods, .. } => {
                    for pod in pods {
                        self.state.begin_creation(pool, &pod.name, &pod.template, now);
                        self.state.volumes.new_owed = self.state.volumes.new_owed.saturating_sub(1);
                        match &pod.claim {
                            Some(PlannedClaim::New(claim)) => {
                                self.state.volumes.reserve(&claim.name, Some(claim.clone()), &pod.name);
                            }
                            Some(PlannedClaim::Used { name, .. }) => self.state.volumes.reserve(name, None, &pod.name),
                            None => {}
                        }
                    }
                }
                other => drop(self.state.in_flight.actions.insert(other.subject())),
            }
        }
    }

    fn scopes(&self, pool: &Pool, env: &impl Environment) -> BTreeSet<RunnerScope> {
        let known = self.state.runner_scopes();
        if known.is_empty() { first_scopes(pool, &env.pods()) } else { with_own_scope(pool, known) }
    }

    /// Brings the credential and the runner pollers in line with the pool.
    async fn connect(&mut self, pool: &Pool, env: &mut impl Environment) {
        let (change, now) = (self.state.follow_spec(pool), env.now());
        if change != SpecChange::None {
            self.credential.invalidate();
        }
        let scopes = self.scopes(pool, env);
        self.credential.follow_scopes(&scopes);

        let own = env.reading(&pool.runner_scope());
        // A deleted pool goes on with the credential that it last held, since its Secret may be gone too.
        if pool.mode != Mode::Deleted && now >= self.credential.next_read(pool, own.as_ref()) {
            let result = env.connect(pool, &scopes).await;
            if self.credential.record(result, &scopes, own.as_ref(), now) {
                self.state.retry_now();
            }
        }
        env.retain_scopes(pool, &scopes);
        // An edit may be the cure, and calls that keep failing wait long.
        let is_failing = own.is_some_and(|reading| reading.error.is_some());
        if change == SpecChange::Refreshed || (change != SpecChange::None && is_failing) {
            env.list_now();
        }
    }

    fn run_listeners(&mut self, pool: &Pool, env: &mut impl Environment) {
        let takes_no_jobs = self.credential.bars_registration() || self.exposed.is_some();
        env.run_listeners(listeners::wanted(pool, takes_no_jobs, &mut self.state, env));
    }

    fn inputs(&mut self, pool: &Pool, env: &mut impl Environment) -> Inputs {
        self.state.scale_sets.read_listeners(|id| env.listener_status(id).unwrap_or_default());
        // The statistics are read first, so that they are never newer than the messages that came with them.
        let feed = self.state.scale_sets.current().and_then(|id| env.listener_status(id));
        let has_session = feed.as_ref().is_some_and(|feed| feed.set.is_some()) && pool.mode != Mode::Deleted;
        env.shared().set_session(&pool.key, self.state.scale_sets.current().filter(|_| has_session));
        let exposes_credential = self.exposed.is_some();
        Inputs { feed, barred: self.credential.bars_registration(), exposes_credential, ..env.take_inputs(pool) }
    }

    fn problems(
        &self,
        pool: &Pool,
        invalid: Option<Problem>,
        inputs: &Inputs,
        snapshot: &Snapshot,
        plan: &Plan,
        env: &mut impl Environment,
    ) -> Vec<Problem> {
        let mut problems: Vec<_> = self.credential.problem().into_iter().chain(env.problems()).collect();
        problems.extend(self.exposed.as_ref().map(CredentialHolder::problem));
        if let (Some(id), Some(listener)) = (self.state.scale_sets.current(), &inputs.feed) {
            problems.extend(report::wrong_labels(pool, &listener.dropped_labels, &env.surplus_labels(id)));
        }
        problems.extend(report::problems(pool, inputs, snapshot, plan, snapshot.taken_at));
        problems.extend(self.state.room.quota_wait.iter().map(|(_, problem)| problem.clone()));
        if let Some(standing_by) = problems.iter_mut().find(|problem| problem.reason == Reason::StandingBy)
            && let Some(holder) =
                self.state.scale_sets.current().and_then(|set| env.shared().session_holder(set).cloned())
        {
            *standing_by = report::scale_set_taken(pool, &holder);
        }
        if let Some(invalid) = invalid {
            problems.retain(|problem| problem.reason != Reason::Paused);
            problems.push(invalid);
        }
        problems
    }

    /// Until GitHub's first answer every runner looks offline, which is not worth writing down unless it is slow to
    /// come. Returns the problems to write, if a status is to be written.
    fn await_first_listing(
        &mut self,
        pool: &Pool,
        inputs: &Inputs,
        mut problems: Vec<Problem>,
        clock: &Clock,
    ) -> Option<Vec<Problem>> {
        let reading = inputs.reading(&pool.runner_scope());
        let is_unlisted = !inputs.barred && reading.is_some_and(|reading| reading.listing.is_none());
        self.unlisted_since = is_unlisted.then(|| self.unlisted_since.unwrap_or(clock.now));
        match self.unlisted_since {
            Some(since) if !problems.iter().any(|problem| problem.reason.fails_reconcile()) => {
                problems.push(report::slow_listing());
                clock.has_reached(since + report::ORDINARY_LISTING).then_some(problems)
            }
            _ => Some(problems),
        }
    }

    /// A deleted pool waits for its runners to go, then deletes its scale set, and then is forgotten.
    fn clean_up(
        &mut self,
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &Snapshot,
        wake_at: Timestamp,
        now: Timestamp,
    ) -> Next {
        let deleted_at = *self.deleted_at.get_or_insert(now);
        let Cleanup { left, is_done, is_overdue } = Cleanup::of(pool, inputs, snapshot, &self.state, deleted_at, now);
        let left = left.into_iter().map(String::from).collect();
        let sets = &mut self.state.scale_sets;
        if is_done && sets.reclaim() {
            Next::At(now)
        } else if is_done && sets.retired().is_empty() {
            Next::Forget(Ending::CleanedUp)
        } else if is_overdue {
            Next::Forget(Ending::TimedOut(left))
        } else {
            Next::At(wake_at.min(now + MIN_CLEANUP_TIME))
        }
    }

    /// A pool with no valid spec to go by, or whose pods cannot be listed, keeps its pods, takes no more jobs and says why.
    fn block(&self, stored: &StoredPool, problem: Problem, env: &mut impl Environment) -> Reconciled {
        env.run_listeners(listeners::draining(&self.state));
        env.list_within(PERIOD_WHEN_BLOCKED);
        let problems = [problem].into_iter().chain(env.problems()).collect();
        let (generation, now) = (stored.metadata.generation.unwrap_or_default(), env.now());
        let status = report::blocked_status(generation, live_pods(env), problems, env.status(), env.wall_time());
        Reconciled { work: None, status: Some(status), next: Next::At(now + RETRY_WHEN_BLOCKED) }
    }
}

impl Reconciled {
    fn idle(next: Next) -> Self {
        Self { work: None, status: None, next }
    }
}

/// The scopes to list before anything has been observed, when only the pods say where they registered.
pub(crate) fn first_scopes(pool: &Pool, pods: &[Arc<PodFacts>]) -> BTreeSet<RunnerScope> {
    with_own_scope(pool, pods.iter().filter_map(|pod| Some(&pod.stamp.as_ref()?.registry)).collect())
}

fn with_own_scope(pool: &Pool, of_pods: BTreeSet<&RunnerScope>) -> BTreeSet<RunnerScope> {
    of_pods.into_iter().take(MAX_SCOPES_OF_PODS).cloned().chain([pool.runner_scope()]).collect()
}

/// Whether an earlier process has run this spec and found no fault in its template.
fn was_template_checked(stored: &StoredPool) -> bool {
    stored.status.observed_generation == stored.metadata.generation
        && stored.status.target.is_some()
        && !stored
            .status
            .problems()
            .any(|(reason, _)| matches!(reason, Reason::UnknownTemplateField | Reason::PodRefused))
}

fn was_rejected(outcome: &Outcome) -> bool {
    outcome.fault.as_ref().is_some_and(|fault| fault.problem.reason == Reason::CredentialRejected)
}

fn live_pods(env: &impl Environment) -> usize {
    env.pods().iter().filter(|pod| !pod.terminating && !pod.life.is_over()).count()
}
