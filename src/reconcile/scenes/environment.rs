//! The core's environment in a scene: whatever the test has put there.

use super::*;

impl Environment for Scene {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn wall_time(&self) -> Timestamp {
        self.now + self.wall_clock_offset
    }

    fn random(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.now.as_second().unsigned_abs() + 1)
    }

    fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    fn pod_cache(&self) -> CacheStatus {
        CacheStatus::Synced
    }

    fn pods(&self) -> Vec<Arc<PodFacts>> {
        self.pods
            .iter()
            .map(TestPod::facts)
            .filter(|pod| *pod.pool_label == self.pool.names.label)
            .map(Arc::new)
            .collect()
    }

    async fn namespace_uid(&self) -> Result<String, Fault> {
        Ok("namespace-uid".into())
    }

    fn status(&self) -> &PoolStatus {
        &self.status
    }

    fn credential_holder(&self) -> Option<CredentialHolder> {
        None
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    fn shared(&mut self) -> impl std::ops::DerefMut<Target = SharedState> {
        &mut self.shared
    }

    fn wake(&mut self, _: &PoolKey) {}

    async fn connect(&mut self, _: &Pool, scopes: &BTreeSet<RunnerScope>) -> Result<Connected, ConnectError> {
        self.credential_reads += 1;
        self.credential.clone()?;
        self.scopes.extend(scopes.iter().cloned());
        Ok(Connected::WithSameCredential)
    }

    fn retain_scopes(&mut self, _: &Pool, scopes: &BTreeSet<RunnerScope>) {
        self.scopes.retain(|scope| scopes.contains(scope));
    }

    /// Every scope has the same runners.
    fn reading(&self, scope: &RunnerScope) -> Option<Reading> {
        self.scopes.contains(scope).then(|| self.reading.clone())
    }

    fn list_within(&mut self, _: SignedDuration) {}

    fn list_now(&mut self) {}

    fn run_listeners(&mut self, listeners: Listeners) {
        let draining = listeners
            .draining
            .into_iter()
            .chain(listeners.deleting.into_iter().map(|(id, _)| id))
            .map(|id| (id.key.to_string(), 0));
        self.capacities = draining.chain(listeners.serving.map(|set| (set.id.key.to_string(), set.capacity))).collect();
    }

    /// Every listener has the same status.
    fn listener_status(&self, id: &ScaleSetId) -> Option<ListenerStatus> {
        self.capacities.contains_key(&*id.key).then(|| self.listener.clone())
    }

    fn surplus_labels(&self, _: &ScaleSetId) -> Vec<String> {
        Vec::new()
    }

    fn assigned_by_messages(&self, _: &ScaleSetId) -> usize {
        self.assigned_by_messages
    }

    fn reopen_session(&mut self, _: &ScaleSetId) {
        self.reopened_sessions.push(self.now);
    }

    fn take_inputs(&mut self, _: &Pool) -> Inputs {
        let view = || ScopeView { reading: self.reading.clone(), stems: self.stems.clone() };
        Inputs {
            pods: Environment::pods(self),
            registries: self.scopes.iter().map(|scope| (scope.clone(), view())).collect(),
            neighbours: self.neighbours.iter().cloned().collect(),
            job_events: std::mem::take(&mut self.job_events),
            ..Inputs::default()
        }
    }

    /// Nothing is carried out here. [`Scene::run`] does that, or a test says what came of it with [`Scene::record`].
    fn start(&mut self, pool: &Arc<Pool>, plan: &Plan) {
        self.plan = Some(Plan { actions: plan.actions.clone(), ..*plan });
        self.planned_for = pool.clone();
    }

    fn take_outcomes(&mut self) -> Vec<(Arc<Pool>, Outcome)> {
        std::mem::take(&mut self.late_outcomes)
    }
}
