//! All that the core asks of the world outside it. The controller implements it with real clients, and the
//! simulation with a model. An implementation decides only which credential a scope's poller holds.

use std::{collections::BTreeSet, ops::DerefMut, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::CredentialHolder;
use crate::{
    crd::PoolStatus,
    fault::Fault,
    github::{
        RunnerScope,
        poller::Reading,
        scale_set::{ListenerStatus, SetSpec},
    },
    observe::Inputs,
    plan::Plan,
    pod::PodFacts,
    pool::{Defaults, Pool, PoolKey},
    problem::Problem,
    state::{Outcome, ScaleSetId, SharedState},
};

/// One pool's surroundings, for one reconcile.
#[expect(async_fn_in_trait, reason = "callers name a concrete environment, so they see whether its futures are Send")]
pub trait Environment {
    /// By a clock that cannot be set.
    fn now(&self) -> Timestamp;
    fn wall_time(&self) -> Timestamp;
    fn random(&self) -> fastrand::Rng;
    fn defaults(&self) -> &Defaults;

    fn pod_cache(&self) -> CacheStatus;
    /// The cached pods that carry the pool's label.
    fn pods(&self) -> Vec<Arc<PodFacts>>;
    async fn namespace_uid(&self) -> Result<String, Fault>;
    /// The pool's status as it stands.
    fn status(&self) -> &PoolStatus;
    /// Whose GitHub credential the pool's namespace holds, if anyone's.
    fn credential_holder(&self) -> Option<CredentialHolder>;
    /// What only the I/O can know to be wrong, such as a broken watch.
    fn problems(&self) -> Vec<Problem>;

    fn shared(&mut self) -> impl DerefMut<Target = SharedState>;
    /// Asks for a reconcile of another pool.
    fn wake(&mut self, pool: &PoolKey);

    /// Reads the pool's credential, and polls the runners of each of `scopes` that it may be used for.
    async fn connect(&mut self, pool: &Pool, scopes: &BTreeSet<RunnerScope>) -> Result<Connected, ConnectError>;
    /// Stops polling every other scope.
    fn retain_scopes(&mut self, pool: &Pool, scopes: &BTreeSet<RunnerScope>);
    /// `None` unless the pool is connected to the scope.
    fn reading(&self, scope: &RunnerScope) -> Option<Reading>;
    /// Says how old the pool lets its listings get.
    fn list_within(&mut self, max_age: SignedDuration);
    fn list_now(&mut self);

    /// Starts, keeps and closes listeners until they are as given.
    fn run_listeners(&mut self, listeners: Listeners);
    fn listener_status(&self, id: &ScaleSetId) -> Option<ListenerStatus>;
    /// Labels that the set has, and that were not asked for.
    fn surplus_labels(&self, id: &ScaleSetId) -> Vec<String>;
    /// How many jobs a message has lately assigned to the set, and no later one has started or ended.
    fn assigned_by_messages(&self, id: &ScaleSetId) -> usize;
    /// Has the set's listener close its session and open another.
    fn reopen_session(&mut self, id: &ScaleSetId);

    /// Takes the job messages that have come. The core fills in `feed` and `barred`.
    fn take_inputs(&mut self, pool: &Pool) -> Inputs;
    /// Begins the plan's actions, which outlast the reconcile. Each outcome is followed by another reconcile.
    fn start(&mut self, pool: &Arc<Pool>, plan: &Plan);
    /// Takes the outcomes that have come, each with the spec that it was planned for.
    fn take_outcomes(&mut self) -> Vec<(Arc<Pool>, Outcome)>;
}

#[derive(Clone, Debug)]
pub enum CacheStatus {
    Listing,
    /// The first list has not succeeded.
    Failing(Problem),
    Synced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connected {
    WithSameCredential,
    WithNewCredential,
}

#[derive(Clone, Debug)]
pub enum ConnectError {
    /// The call failed, which says nothing about the credential.
    Unreadable(Fault),
    /// The credential is missing, malformed or not allowed.
    Unusable(Problem),
}

/// The scale-set listeners that a pool should have.
#[derive(Debug)]
pub struct Listeners {
    pub serving: Option<ServedScaleSet>,
    /// Each of these keeps its listener if it has one, with a capacity of 0.
    pub draining: Vec<ScaleSetId>,
    /// Each of these gets a listener with a capacity of 0, which does not make the set.
    pub deleting: Vec<(ScaleSetId, SetSpec)>,
}

#[derive(Debug)]
pub struct ServedScaleSet {
    pub id: ScaleSetId,
    pub scope: RunnerScope,
    pub spec: SetSpec,
    /// The most jobs that GitHub may assign to the set.
    pub capacity: usize,
}
