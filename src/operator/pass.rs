//! One pass over one pool: observe, plan, execute, report.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Instant};

use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, runtime::controller::Action};
use tracing::Instrument;

use super::{
    Operator,
    links::Links,
    watch::Progress,
    world::{LiveWorld, wait_out_throttling},
};
use crate::{
    crd::{StoredPool, keys},
    execute::{Outcome, execute},
    observe::{Inputs, Memory, Snapshot, WhichSet, observe},
    plan::{Afterlife, Plan, SHORTEST_AFTERLIFE, plan},
    pool::{Mode, Pool, PoolKey},
    problem::{Problem, Reason, some_of},
    report::{self, Reporter},
};

const RETRY_WHEN_BLOCKED: SignedDuration = SignedDuration::from_secs(10);
/// How often a blocked pool has runners listed, and checks that the CRD is still stale.
const PERIOD_WHEN_BLOCKED: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub(super) struct PoolState {
    /// The UIDs of the pool and of its namespace, which can be made anew too.
    uids: Option<(String, String)>,
    /// The last valid spec, and the version of the object that it was parsed from.
    pool: Option<(Version, Arc<Pool>)>,
    deleted_at: Option<Timestamp>,
    memory: Memory,
    links: Links,
    reporter: Reporter,
}

/// All of a stored pool that parsing reads.
#[derive(PartialEq)]
struct Version {
    uid: Option<String>,
    generation: Option<i64>,
    /// A CRD upgrade can change what is read of one generation.
    spec: Arc<str>,
    is_deleted: bool,
    requests: [Option<String>; 2],
}

impl Version {
    fn of(stored: &StoredPool) -> Self {
        Self {
            uid: stored.uid(),
            generation: stored.metadata.generation,
            spec: stored.spec.clone(),
            is_deleted: stored.metadata.deletion_timestamp.is_some(),
            requests: [keys::REFRESH, keys::RESTART].map(|key| stored.annotations().get(key).cloned()),
        }
    }
}

/// What ends a pass.
enum Next {
    At(Timestamp),
    WhenWoken,
    Forget,
}

/// It cannot fail: whatever goes wrong is reported on the pool, and planned around.
pub(super) async fn reconcile(stored: Arc<StoredPool>, operator: Arc<Operator>) -> Result<Action, Infallible> {
    let key = PoolKey::of(&stored.metadata);
    let state = operator.states.lock().entry(key.clone()).or_default().clone();
    let mut state = state.lock().await;
    let span = tracing::info_span!(parent: None, "pool", name = %key);
    // A listing wakes hundreds of pools together, and those that have not begun should take no memory.
    let next = Box::pin(state.pass(&operator, &stored)).instrument(span).await;
    if let Some(whole) = state.reporter.take_fuller_copy() {
        operator.watches.pools.correct(whole);
    }
    Ok(match next {
        Next::At(time) => {
            Action::requeue(time.duration_since(Timestamp::now()).max(SignedDuration::ZERO).unsigned_abs())
        }
        Next::WhenWoken => Action::await_change(),
        Next::Forget => {
            state.close().await;
            operator.states.lock().remove(&key);
            operator.watches.pools.forget(&stored);
            operator.metrics.forget(&key);
            Action::await_change()
        }
    })
}

impl PoolState {
    pub async fn close(&mut self) {
        self.links.close().await;
    }

    async fn pass(&mut self, operator: &Operator, stored: &StoredPool) -> Next {
        let is_deleted = stored.metadata.deletion_timestamp.is_some();
        if is_deleted && self.pool.is_none() {
            return Next::Forget;
        }
        let pool = match operator.watches.pod_progress(&stored.namespace().unwrap_or_default()) {
            Progress::Listing => return Next::WhenWoken,
            Progress::Failing(problem) => Err(problem),
            Progress::Synced { .. } => self.parse(operator, stored).await,
        };
        match (pool, &self.pool) {
            (Ok(pool), _) => self.run(operator, stored, &pool).await,
            (Err(_), Some((_, last_valid))) if is_deleted => {
                self.run(operator, stored, &Pool { mode: Mode::Deleted, ..Pool::clone(last_valid) }).await
            }
            (Err(problem), _) => self.report_blocked(operator, stored, problem).await,
        }
    }

    async fn parse(&mut self, operator: &Operator, stored: &StoredPool) -> Result<Arc<Pool>, Problem> {
        let version = Version::of(stored);
        if let Some((_, pool)) = self.pool.as_ref().filter(|(parsed, _)| *parsed == version) {
            return Ok(pool.clone());
        }
        let uid = stored.uid().unwrap_or_default();
        let namespace_uid = match self.uids.clone().filter(|(known, _)| *known == uid) {
            Some((_, namespace_uid)) => namespace_uid,
            None => {
                let namespace = stored.namespace().unwrap_or_default();
                let read = async || Ok(operator.cluster.namespace_uid(&namespace).await?);
                let namespace_uid = wait_out_throttling(read).await.map_err(|fault| fault.problem)?;
                (self.reporter, self.deleted_at) = (Reporter::default(), None);
                self.uids.insert((uid, namespace_uid)).1.clone()
            }
        };
        let pool = Arc::new(Pool::parse(stored, &namespace_uid, &operator.defaults)?);
        let was_checked = stored.status.observed_generation == stored.metadata.generation
            && stored.status.target.is_some()
            && stored.status.condition(Reason::UnknownTemplateField.into()).is_none();
        if self.pool.is_none() && was_checked {
            self.memory.trust_template(&pool);
        }
        self.pool = Some((version, pool.clone()));
        Ok(pool)
    }

    async fn run(&mut self, operator: &Operator, stored: &StoredPool, pool: &Pool) -> Next {
        let began = Instant::now();
        let pods = || operator.watches.pods.of_pool(&pool.key.namespace, &pool.names.label);
        let mut in_use: BTreeSet<_> = self.memory.registries().into_iter().cloned().collect();
        if in_use.is_empty() {
            in_use.extend(pods().iter().filter_map(|pod| Some(pod.stamp.as_ref()?.registry.clone())));
        }
        if self.links.connect(operator, pool, in_use, Timestamp::now()).await {
            self.memory.retry_now();
        }

        let inputs =
            self.links.inputs(pods(), operator.watches.pods.beside_pool(&pool.key.namespace, &pool.names.label));
        let now = Timestamp::now();
        let snapshot = observe(pool, &inputs, &mut self.memory, now);
        let plan = plan(pool, &snapshot, now);
        self.links.want_listings_within(plan.look_within);
        let world = LiveWorld::new(&operator.cluster, &operator.census, pool, &self.links);
        let outcomes = execute(pool, &plan.actions, &world).await;
        self.memory.record(pool, &outcomes, Timestamp::now());
        if outcomes.iter().any(was_rejected) {
            self.links.doubt_credential();
        }

        self.reporter.note(pool, &snapshot.happenings, &outcomes, plan.target);
        // What was done changes what is to do, so the next pass follows at once.
        let wake_at = if outcomes.is_empty() { plan.wake_at } else { now };
        if pool.mode == Mode::Deleted {
            return self.wind_up(operator, pool, &inputs, &snapshot, wake_at).await;
        }
        if snapshot.count(|member| member.set == Some(WhichSet::Former)) == 0 && snapshot.unseen.is_empty() {
            self.links.feeds.delete_retired_sets().await;
        }

        let write_at = self.report(operator, stored, pool, &inputs, &snapshot, &plan).await;
        operator.metrics.count_pass(&pool.key, &snapshot.happenings, &outcomes, began.elapsed());
        Next::At(write_at.into_iter().chain([self.links.next_read(pool)]).fold(wake_at, Timestamp::min))
    }

    /// Returns when to write the status, if it has to wait.
    async fn report(
        &mut self,
        operator: &Operator,
        stored: &StoredPool,
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &Snapshot,
        plan: &Plan,
    ) -> Option<Timestamp> {
        let reading = inputs.registries.get(&pool.registry()).map(|view| &view.reading);
        let quota = self.links.client(&pool.registry()).and_then(|client| client.account.quota());
        let polled_at = inputs.feed.as_ref().and_then(|feed| feed.last_success);
        operator.metrics.set_github(&pool.key, quota, reading.and_then(|reading| reading.listed_at), polled_at);

        let mut problems: Vec<_> = self.links.problem().into_iter().chain(self.reporter.stale_crd()).collect();
        problems.extend(operator.watches.problem(&pool.key.namespace));
        problems.extend(self.links.feeds.wrong_labels(pool));
        problems.extend(report::problems(pool, inputs, snapshot, plan, snapshot.taken_at));
        // Until GitHub's first answer every runner looks offline, which is not worth writing down.
        let awaits_first_listing = !inputs.barred && reading.is_some_and(|reading| reading.listing.is_none());
        if awaits_first_listing && !problems.iter().any(|problem| problem.reason.fails_reconcile()) {
            return None;
        }
        let status = report::status(pool, snapshot, plan, problems, self.reporter.current(stored), snapshot.taken_at);
        operator.metrics.set_status(&pool.key, &status);
        self.reporter.publish(&operator.cluster, stored, status, pool.period).await
    }

    /// Decides whether a deleted pool has anything left to do.
    async fn wind_up(
        &mut self,
        operator: &Operator,
        pool: &Pool,
        inputs: &Inputs,
        snapshot: &Snapshot,
        wake_at: Timestamp,
    ) -> Next {
        let now = Timestamp::now();
        self.reporter.discard_notes();
        operator.metrics.forget(&pool.key);
        let deleted_at = *self.deleted_at.get_or_insert(now);
        let Afterlife { left, is_done, is_overdue } =
            Afterlife::of(pool, inputs, snapshot, &self.memory, deleted_at, now);
        if is_done {
            self.links.feeds.retire();
            if self.links.feeds.delete_retired_sets().await {
                tracing::info!("the pool is deleted, and its runners are gone");
                return Next::Forget;
            }
        }
        if is_overdue {
            tracing::warn!(
                runners = some_of(left),
                "the pool is deleted, and these runners may be left at GitHub; another pool of the namespace and scope \
                 prunes them, or GitHub expires them",
            );
            return Next::Forget;
        }
        Next::At(wake_at.min(now + SHORTEST_AFTERLIFE))
    }

    async fn report_blocked(&mut self, operator: &Operator, stored: &StoredPool, problem: Problem) -> Next {
        let (key, now) = (PoolKey::of(&stored.metadata), Timestamp::now());
        self.links.feeds.take_no_more_jobs();
        self.links.want_listings_within(PERIOD_WHEN_BLOCKED);
        let live = operator.watches.pods.count_live(&key);
        let problems = [problem].into_iter().chain(self.reporter.stale_crd()).collect();
        let generation = stored.metadata.generation.unwrap_or_default();
        let status = report::blocked_status(generation, live, problems, self.reporter.current(stored), now);
        operator.metrics.set_status(&key, &status);
        let write_at = self.reporter.publish(&operator.cluster, stored, status, PERIOD_WHEN_BLOCKED).await;
        Next::At(write_at.into_iter().fold(now + RETRY_WHEN_BLOCKED, Timestamp::min))
    }
}

fn was_rejected(outcome: &Outcome) -> bool {
    outcome.fault.as_ref().is_some_and(|fault| fault.problem.reason == Reason::CredentialRejected)
}
