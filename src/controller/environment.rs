//! The real [`Environment`]: the caches, Kubernetes and GitHub, as one pool's reconcile sees them.

use std::{cell::LazyCell, collections::BTreeSet, ops::DerefMut, sync::Arc, time::Instant};

use jiff::{SignedDuration, Timestamp};

use super::{
    Context,
    background::Background,
    connection::GitHubConnection,
    reporter::Reporter,
    world::{LiveWorld, wait_out_throttling},
};
use crate::{
    access::AccessError,
    clock,
    crd::{PoolStatus, StoredPool},
    execute::perform,
    fault::Fault,
    github::{
        RunnerScope,
        poller::{Reading, Subscription},
        scale_set::{ListenerStatus, ScaleSetListener},
    },
    observe::{Inputs, ScopeView},
    plan::Plan,
    pod::PodFacts,
    pool::{Defaults, Pool, PoolKey, names},
    problem::Problem,
    reconcile::{CacheStatus, ConnectError, Connected, CredentialHolder, Environment, Listeners},
    state::{Outcome, ScaleSetId, SharedState},
};

pub(super) struct LiveEnvironment<'a> {
    pub context: &'a Arc<Context>,
    pub key: &'a PoolKey,
    pub stored: &'a StoredPool,
    pub reporter: &'a Reporter,
    pub job_problems: &'a [Problem],
    pub github: &'a mut GitHubConnection,
    pub actions: &'a mut Background<(Arc<Pool>, Outcome)>,
    /// When the reconcile last waited for anything.
    pub resumed_at: Instant,
}

impl Environment for LiveEnvironment<'_> {
    fn now(&self) -> Timestamp {
        clock::now()
    }

    fn wall_time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random(&self) -> fastrand::Rng {
        fastrand::Rng::new()
    }

    fn defaults(&self) -> &Defaults {
        &self.context.defaults
    }

    fn pod_cache(&self) -> CacheStatus {
        self.context.watches.pod_cache(&self.key.namespace)
    }

    fn pods(&self) -> Vec<Arc<PodFacts>> {
        self.context.watches.pods.of_pool(&self.key.namespace, &names::label_value(&self.key.name))
    }

    async fn namespace_uid(&self) -> Result<String, Fault> {
        wait_out_throttling(Instant::now(), || async {
            Ok(self.context.cluster.namespace_uid(&self.key.namespace).await?)
        })
        .await
    }

    fn status(&self) -> &PoolStatus {
        self.reporter.current(self.stored)
    }

    fn credential_holder(&self) -> Option<CredentialHolder> {
        if self.context.own_namespace.as_ref() == Some(&self.key.namespace) {
            return Some(CredentialHolder::Operator);
        }
        self.context.watches.pools.first_with_credential(&self.key.namespace).map(CredentialHolder::Pool)
    }

    fn problems(&self) -> Vec<Problem> {
        let of_watches = self.context.watches.problem(&self.key.namespace);
        let (watches, namespace, label) =
            (&self.context.watches, &self.key.namespace, names::label_value(&self.key.name));
        let job_pod =
            watches.job_pods.first_trouble(namespace, |runner| watches.pods.contains(namespace, &label, runner));
        let of_hooks = [
            job_pod.map(|(runner, trouble)| trouble.problem(&runner)),
            self.context.hook_refusals.of_pool(self.stored),
        ];
        let own = [self.reporter.stale_crd(), of_watches].into_iter().chain(of_hooks).flatten();
        own.chain(self.job_problems.iter().cloned()).collect()
    }

    fn shared(&mut self) -> impl DerefMut<Target = SharedState> {
        self.context.shared.lock()
    }

    fn wake(&mut self, pool: &PoolKey) {
        self.context.watches.triggers.wake(pool);
    }

    async fn connect(&mut self, pool: &Pool, scopes: &BTreeSet<RunnerScope>) -> Result<Connected, ConnectError> {
        match self.context.access.credential(&self.context.cluster, pool).await {
            Ok(credential) => Ok(self.github.subscribe(self.context, pool, &credential, scopes)),
            Err(AccessError::Unreadable(error)) => Err(ConnectError::Unreadable(error.into())),
            Err(AccessError::Unusable(problem)) => Err(ConnectError::Unusable(problem)),
        }
    }

    fn retain_scopes(&mut self, pool: &Pool, scopes: &BTreeSet<RunnerScope>) {
        self.github.pollers.retain(|scope, _| scopes.contains(scope));
        self.context.index.lock().insert(pool, self.github.pollers.keys().map(|scope| scope.scope_url.clone()));
    }

    fn reading(&self, scope: &RunnerScope) -> Option<Reading> {
        self.github.pollers.get(scope).map(Subscription::reading)
    }

    fn list_within(&mut self, max_age: SignedDuration) {
        self.github.pollers.values().for_each(|poller| poller.want_within(max_age));
    }

    fn list_now(&mut self) {
        self.github.retry_now();
    }

    fn run_listeners(&mut self, listeners: Listeners) {
        self.github.run_listeners(self.context, self.key, listeners);
    }

    fn listener_status(&self, id: &ScaleSetId) -> Option<ListenerStatus> {
        self.github.listener(id).map(ScaleSetListener::view)
    }

    fn surplus_labels(&self, id: &ScaleSetId) -> Vec<String> {
        self.github.listener(id).map(ScaleSetListener::surplus_labels).unwrap_or_default()
    }

    fn assigned_by_messages(&self, id: &ScaleSetId) -> usize {
        self.github.listener(id).map_or(0, ScaleSetListener::assigned_by_messages)
    }

    fn reopen_session(&mut self, id: &ScaleSetId) {
        tracing::info!(set = %id.key, "opening a new session, since the statistics disagree with the runners");
        if let Some(listener) = self.github.listener(id) {
            listener.reopen_session();
        }
    }

    fn take_inputs(&mut self, pool: &Pool) -> Inputs {
        let (namespace, index) = (&pool.key.namespace, self.context.index.lock());
        let view = |(scope, poller): (&RunnerScope, &Subscription)| {
            (scope.clone(), ScopeView { reading: poller.reading(), stems: index.siblings(namespace, &scope.scope_url) })
        };
        Inputs {
            pods: self.pods(),
            neighbours: self.context.watches.pods.beside_pool(namespace, &pool.names.label),
            registries: self.github.pollers.iter().map(view).collect(),
            job_events: self.github.take_job_events(),
            ..Inputs::default()
        }
    }

    fn start(&mut self, pool: &Arc<Pool>, plan: &Plan) {
        let github = LazyCell::new(|| Arc::new(self.github.handles()));
        for action in plan.actions.iter().cloned() {
            let (context, pool, github) = (self.context.clone(), pool.clone(), Arc::clone(&github));
            self.actions.spawn(self.context.waker(self.key), async move |outcomes| {
                let world = LiveWorld::new(&context, &pool, &github, &action);
                perform(&pool, action, &world, |outcome| outcomes.push((pool.clone(), outcome))).await;
            });
        }
    }

    fn take_outcomes(&mut self) -> Vec<(Arc<Pool>, Outcome)> {
        self.resumed_at = Instant::now();
        self.actions.take_results()
    }
}
