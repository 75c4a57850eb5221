//! The reconcile core: one reconcile of one pool, with every decision in it and no I/O of its own.
//!
//! The controller and the simulation run [`Reconciler`] in an [`Environment`] of theirs. Commands that only look use
//! [`preview`].

mod credential;
mod environment;
mod listeners;
pub(crate) mod preview;
#[cfg(test)]
mod scenes;
mod spec;

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

pub use self::environment::{CacheStatus, ConnectError, Connected, Environment, Listeners, ServedScaleSet};
use self::{credential::Credential, spec::SpecCache};
use crate::{
    crd::{PoolStatus, StoredPool},
    github::RunnerScope,
    observe::{self, DemandSource, Inputs, Snapshot},
    plan::{Cleanup, MIN_CLEANUP_TIME, Plan},
    pod::PodFacts,
    pool::{Mode, Pool},
    problem::{Problem, Reason},
    report,
    state::{Outcome, PoolEvent, PoolState, SpecChange},
};

const RETRY_WHEN_BLOCKED: SignedDuration = SignedDuration::from_secs(10);
/// Stands in for `reconciliationPeriod` while the spec cannot be read.
pub(crate) const PERIOD_WHEN_BLOCKED: SignedDuration = SignedDuration::from_mins(1);

/// Reconciles the pool of one name. A pool that is deleted and made anew carries on where it was.
#[derive(Default)]
pub struct Reconciler {
    spec: SpecCache,
    credential: Credential,
    state: PoolState,
    deleted_at: Option<Timestamp>,
}

pub struct Reconciled {
    /// `None` if the pool was not observed.
    pub work: Option<Work>,
    /// `None` if there is nothing to write yet, or no pool to write it on.
    pub status: Option<PoolStatus>,
    pub next: Next,
}

/// What a reconcile saw and did, for logs, Events and metrics.
pub struct Work {
    pub pool: Arc<Pool>,
    pub target: usize,
    pub events: Vec<PoolEvent>,
    pub outcomes: Vec<Outcome>,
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
        let is_first = self.spec.last_valid().is_none();
        let parsed = match env.pod_cache() {
            _ if is_deleted && is_first => return Reconciled::idle(Next::Forget(Ending::NeverServed)),
            CacheStatus::Listing => return Reconciled::idle(Next::WhenWoken),
            CacheStatus::Failing(problem) => Err(problem),
            CacheStatus::Synced => self.spec.parse(stored, env).await,
        };
        let pool = match (parsed, self.spec.last_valid()) {
            (Ok(pool), _) => pool,
            (Err(_), Some(last_valid)) if is_deleted => Pool { mode: Mode::Deleted, ..Pool::clone(last_valid) }.into(),
            (Err(problem), _) => return self.block(stored, problem, env).await,
        };
        if is_first && was_template_checked(stored) {
            self.state.trust_template(&pool);
        }
        self.run(pool, env).await
    }

    async fn run(&mut self, pool: Arc<Pool>, env: &mut impl Environment) -> Reconciled {
        self.connect(&pool, env).await;
        let inputs = self.inputs(&pool, env);
        let (demand, began) = (DemandSource::of(&pool, inputs.feed.as_ref()), env.now());
        let retired_sets = self.state.scale_sets.retired().len();
        let (snapshot, plan) = decide(&pool, &inputs, demand, &mut self.state, began, &mut env.random());
        env.list_within(plan.look_within);
        if snapshot.retired_scale_sets.len() < retired_sets {
            // The listener of a set that was let go must not live on to make it.
            self.run_listeners(&pool, env).await;
        }

        let outcomes = env.execute(&pool, &plan).await;
        self.state.record(&pool, &outcomes, env.now());
        if outcomes.iter().any(was_rejected) {
            self.credential.invalidate();
        }

        // What was done changes what is to do, so the next reconcile follows at once.
        let wake_at = if outcomes.is_empty() { plan.wake_at } else { began };
        let (status, next) = if pool.mode == Mode::Deleted {
            (None, self.clean_up(&pool, &inputs, &snapshot, wake_at, env.now()))
        } else {
            let next_read = self.credential.next_read(&pool, inputs.reading(&pool.runner_scope()));
            (self.status(&pool, &inputs, &snapshot, &plan, env), Next::At(wake_at.min(next_read)))
        };
        let work = Work { pool, target: plan.target, events: snapshot.happenings, outcomes };
        Reconciled { work: Some(work), status, next }
    }

    /// Brings the credential, the runner pollers and the listeners in line with the pool.
    async fn connect(&mut self, pool: &Pool, env: &mut impl Environment) {
        let (change, now) = (self.state.follow_spec(pool), env.now());
        if change != SpecChange::None {
            self.credential.invalidate();
        }
        let known = self.state.runner_scopes();
        let scopes = if known.is_empty() {
            first_scopes(pool, &env.pods())
        } else {
            known.into_iter().cloned().chain([pool.runner_scope()]).collect()
        };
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
        if change == SpecChange::Refreshed {
            env.list_now();
        }
        self.run_listeners(pool, env).await;
    }

    async fn run_listeners(&mut self, pool: &Pool, env: &mut impl Environment) {
        let listeners = listeners::wanted(pool, self.credential.bars_registration(), &mut self.state, env, env.now());
        env.run_listeners(listeners).await;
    }

    fn inputs(&mut self, pool: &Pool, env: &mut impl Environment) -> Inputs {
        self.state.scale_sets.read_listeners(|id| env.listener_status(id).unwrap_or_default());
        // The statistics are read first, so that they are never newer than the messages that came with them.
        let feed = self.state.scale_sets.current().and_then(|id| env.listener_status(id));
        Inputs { feed, barred: self.credential.bars_registration(), ..env.take_inputs(pool) }
    }

    fn status(
        &self,
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &Snapshot,
        plan: &Plan,
        env: &impl Environment,
    ) -> Option<PoolStatus> {
        let mut problems: Vec<_> = self.credential.problem().into_iter().chain(env.problems()).collect();
        if let (Some(id), Some(listener)) = (self.state.scale_sets.current(), &inputs.feed) {
            problems.extend(report::wrong_labels(pool, &listener.dropped_labels, &env.surplus_labels(id)));
        }
        problems.extend(report::problems(pool, inputs, snapshot, plan, snapshot.taken_at));
        // Until GitHub's first answer every runner looks offline, which is not worth writing down.
        let awaits_first_listing =
            !inputs.barred && inputs.reading(&pool.runner_scope()).is_some_and(|reading| reading.listing.is_none());
        if awaits_first_listing && !problems.iter().any(|problem| problem.reason.fails_reconcile()) {
            return None;
        }
        Some(report::status(pool, snapshot, plan, problems, env.status(), snapshot.taken_at))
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
        if is_done && sets.current().is_some() {
            sets.switch_to(None);
            Next::At(now)
        } else if is_done && sets.retired().is_empty() {
            Next::Forget(Ending::CleanedUp)
        } else if is_overdue {
            Next::Forget(Ending::TimedOut(left))
        } else {
            Next::At(wake_at.min(now + MIN_CLEANUP_TIME))
        }
    }

    /// A pool whose spec is invalid, or whose pods cannot be listed, keeps its pods, takes no more jobs and says why.
    async fn block(&self, stored: &StoredPool, problem: Problem, env: &mut impl Environment) -> Reconciled {
        env.run_listeners(listeners::draining(&self.state)).await;
        env.list_within(PERIOD_WHEN_BLOCKED);
        let problems = [problem].into_iter().chain(env.problems()).collect();
        let (generation, now) = (stored.metadata.generation.unwrap_or_default(), env.now());
        let status = report::blocked_status(generation, live_pods(env), problems, env.status(), now);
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
    let of_pods = pods.iter().filter_map(|pod| Some(pod.stamp.as_ref()?.registry.clone()));
    of_pods.chain([pool.runner_scope()]).collect()
}

/// The observe and plan steps.
fn decide(
    pool: &Pool,
    inputs: &Inputs,
    demand: DemandSource,
    state: &mut PoolState,
    now: Timestamp,
    random: &mut fastrand::Rng,
) -> (Snapshot, Plan) {
    let snapshot = observe::snapshot(pool, inputs, demand, state, now);
    let plan = Plan::new(pool, &snapshot, now, random);
    (snapshot, plan)
}

/// Whether an earlier process has run this spec and found no unknown field in its template.
fn was_template_checked(stored: &StoredPool) -> bool {
    stored.status.observed_generation == stored.metadata.generation
        && stored.status.target.is_some()
        && stored.status.condition(Reason::UnknownTemplateField.into()).is_none()
}

fn was_rejected(outcome: &Outcome) -> bool {
    outcome.fault.as_ref().is_some_and(|fault| fault.problem.reason == Reason::CredentialRejected)
}

fn live_pods(env: &impl Environment) -> usize {
    env.pods().iter().filter(|pod| !pod.terminating && !pod.life.is_over()).count()
}
