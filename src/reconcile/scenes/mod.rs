//! Scenes played through the reconcile core, on a virtual clock. The simulation under `tests/` plays random ones.
//!
//! [`Scene::after`] only returns a plan. [`Scene::run`] also carries plans out, and starts and ends the pods.

mod altered_pods;
mod caches;
mod cluster;
mod environment;
mod failing_pods;
mod fallback;
mod jobs;
mod kept_pods;
mod outages;
mod pods;
mod pruning;
mod rollouts;
mod room;
mod scale_set_jobs;
mod scale_sets;
mod scaling;
mod slow_calls;
mod stalls;
mod starts;
mod world;

use std::collections::BTreeMap;

use futures::FutureExt;
use serde_json::{Value, json};

use self::cluster::{Cluster, Start, template};
use super::*;
use crate::{
    crd::{DEGRADED, READY},
    fault::{Fault, FaultKind},
    fixtures::{self, TestPod, pool},
    github::{
        self, Failure, Listing, Operation, Runner, RunnerScope,
        poller::Reading,
        scale_set::{Demand, JobEvent, ListenerState, ListenerStatus},
    },
    observe::ScopeView,
    plan::{Action, Removal, SpareIf},
    pod::{PodFacts, secrets::TokenSecret},
    pool::{Defaults, Names, Placement, PoolKey, Siblings},
    problem::Severity,
    state::{Cause, Effect, PodFailure, RetryKey, ScaleSetId, SharedState},
};

struct Scene {
    core: Reconciler,
    now: Timestamp,
    wall_clock_offset: SignedDuration,
    random: fastrand::Rng,
    defaults: Defaults,
    shared: SharedState,

    // What the test sets.
    /// What [`Scene::edit`] builds on.
    spec: Value,
    pool: Pool,
    pods: Vec<TestPod>,
    runners: Vec<Runner>,
    neighbours: Vec<Arc<str>>,
    stems: Siblings,
    credential: Result<(), ConnectError>,
    github_is_down: bool,
    /// `None` if no listing ends.
    listing_takes: Option<SignedDuration>,
    has_busy_flags: bool,
    listing_is_cheap: bool,
    failure: Failure,
    listener: ListenerStatus,
    job_events: Vec<JobEvent>,
    assigned_by_messages: usize,
    late_outcomes: Vec<(Arc<Pool>, Outcome)>,
    cluster: Cluster,

    // What the core has asked for and said.
    scopes: BTreeSet<RunnerScope>,
    reading: Reading,
    credential_reads: u32,
    /// Of each listener, by its scale set's group and name.
    capacities: BTreeMap<String, usize>,
    reopened_sessions: Vec<Timestamp>,
    plan: Option<Plan>,
    planned_for: Arc<Pool>,
    status: PoolStatus,
    events: Vec<PoolEvent>,
    next: Next,
}

impl Scene {
    /// The operator has checked the template, looked for inherited pods, and read a good token.
    fn new(spec: Value) -> Self {
        let (pool, now, mut core) = (pool(spec.clone()), Timestamp::UNIX_EPOCH, Reconciler::default());
        core.state.trust_template(&pool);
        let token = TokenSecret::Current { expires_at: now + SignedDuration::from_hours(1) };
        let effects = vec![Effect::Inherited(Vec::new()), Effect::TokenRead(token)];
        core.state.record(&pool, &[Outcome { subject: RetryKey::Token, effects, fault: None }], now);
        Self {
            core,
            now,
            random: fastrand::Rng::with_seed(0),
            defaults: fixtures::defaults(),
            shared: SharedState::default(),
            wall_clock_offset: SignedDuration::ZERO,
            spec,
            planned_for: pool.clone().into(),
            pool,
            pods: Vec::new(),
            runners: Vec::new(),
            neighbours: Vec::new(),
            stems: Siblings::default(),
            credential: Ok(()),
            github_is_down: false,
            listing_takes: Some(SignedDuration::ZERO),
            has_busy_flags: true,
            listing_is_cheap: false,
            failure: Failure::Unavailable("down".into()),
            listener: live(0, 0),
            job_events: Vec::new(),
            assigned_by_messages: 0,
            late_outcomes: Vec::new(),
            cluster: Cluster::default(),
            scopes: BTreeSet::new(),
            reading: Reading::default(),
            credential_reads: 0,
            capacities: BTreeMap::new(),
            reopened_sessions: Vec::new(),
            plan: None,
            status: PoolStatus::default(),
            events: Vec::new(),
            next: Next::WhenWoken,
        }
    }

    fn name(&mut self) -> String {
        self.pool.names.new_pod(&mut self.random)
    }

    fn add_runner(&mut self, name: &str, online: bool, busy: bool) {
        self.cluster.registrations += 1;
        let id = self.cluster.registrations;
        self.runners.push(Runner { id, name: name.into(), online, busy, ephemeral: false, labels: Default::default() });
    }

    fn add_pod(&mut self) -> String {
        let name = self.name();
        let mut pod = TestPod::of(&self.pool, &name);
        pod.0["metadata"]["creationTimestamp"] = self.now.to_string().into();
        self.pods.push(pod);
        name
    }

    fn with_runners(mut self, idle: usize, busy: usize) -> Self {
        for index in 0..idle + busy {
            let name = self.add_pod();
            self.add_runner(&name, true, index >= idle);
        }
        self
    }

    /// A pod comes online and ends well without a job. Returns its runner, which is still registered.
    fn run_in_vain(&mut self) -> Runner {
        let name = self.add_pod();
        self.add_runner(&name, true, false);
        self.after(1);
        self.pods.last_mut().unwrap().set_runner(json!({ "terminated": { "exitCode": 0 } }));
        self.after(1);
        self.pods.pop();
        Runner { online: false, ..self.runners.pop().unwrap() }
    }

    fn record(&mut self, subject: RetryKey, effect: Effect) {
        self.core.state.record(&self.pool, &[Outcome { subject, effects: vec![effect], fault: None }], self.now);
    }

    fn record_fault(&mut self, subject: RetryKey, kind: FaultKind) {
        let fault = Some(Fault { kind, problem: Reason::GitHubUnavailable.because("It failed.") });
        self.core.state.record(&self.pool, &[Outcome { subject, effects: Vec::new(), fault }], self.now);
    }

    /// A reconcile of `self.pool` after `seconds`, on a fresh listing.
    fn after(&mut self, seconds: i64) -> Plan {
        let reconcile =
            async |core: &mut Reconciler, scene: &mut Self| core.run(scene.pool.clone().into(), None, scene).await;
        let plan = self.play(seconds, reconcile).unwrap();
        // The API server says at once that a pod which has left the watch is gone.
        let is_gone = |name: &&Arc<str>| !self.has_pod(name);
        let gone: Vec<_> = self.core.state.unwatched.keys().filter(is_gone).cloned().collect();
        if gone.is_empty() {
            return plan;
        }
        gone.into_iter().for_each(|name| self.record(RetryKey::Verification(name.clone()), Effect::NotCreated(name)));
        self.play(0, reconcile).unwrap()
    }

    /// The same from a stored spec, which may be invalid. `None` if nothing was planned.
    fn with_spec_after(&mut self, spec: Value, seconds: i64) -> Option<Plan> {
        self.play(seconds, async |core, scene| core.reconcile(&fixtures::stored_pool(spec).into(), scene).await)
    }

    fn play(
        &mut self,
        seconds: i64,
        reconcile: impl AsyncFnOnce(&mut Reconciler, &mut Self) -> Reconciled,
    ) -> Option<Plan> {
        self.now += SignedDuration::from_secs(seconds);
        self.reading.error = self.github_is_down.then(|| self.error());
        self.reading.failures = if self.github_is_down { self.reading.failures + 1 } else { 0 };
        if let Some(takes) = self.listing_takes.filter(|_| !self.github_is_down) {
            let mut listing = self.listing();
            listing.taken_at -= takes;
            (self.reading.listing, self.reading.listed_at) = (Some(listing.into()), Some(self.now));
        }
        let mut core = std::mem::take(&mut self.core);
        let Reconciled { work, status, next } = reconcile(&mut core, self).now_or_never().unwrap();
        self.core = core;
        self.events.extend(work.into_iter().flat_map(|work| work.events));
        self.status = status.unwrap_or_else(|| self.status.clone());
        self.next = next;
        let plan = self.plan.take()?;
        plan.actions.iter().for_each(|action| self.call_off(action));
        Some(plan)
    }

    /// As if it had never begun.
    fn call_off(&mut self, action: &Action) {
        let state = &mut self.core.state;
        state.in_flight.actions.remove(&action.subject());
        if let Action::CreatePods { pods, .. } = action {
            let effects = pods.iter().map(|pod| Effect::NotStarted(pod.name.clone())).collect();
            state.take_in(&self.pool, &Outcome { subject: RetryKey::Creation, effects, fault: None }, self.now);
        }
    }

    fn listing(&self) -> Listing {
        let listing = Listing::new(self.now, self.runners.iter().map(|runner| self.as_shown(runner)));
        let listing = listing.cheap_if(self.listing_is_cheap);
        if self.has_busy_flags { listing } else { listing.without_busy_flags() }
    }

    fn as_shown(&self, runner: &Runner) -> Arc<Runner> {
        Arc::new(Runner { busy: runner.busy && self.has_busy_flags, ..runner.clone() })
    }

    fn error(&self) -> github::Error {
        github::Error {
            operation: Operation::ListRunners,
            scope: self.pool.scope.clone(),
            failure: self.failure.clone(),
        }
    }

    fn failed_starts(&self) -> u32 {
        self.core.state.templates.get(&self.pool.revision).unwrap().starts.failures
    }

    /// But for `AtMaxRunners`, which any job brings to a pool of one.
    fn reasons(&self) -> Vec<Reason> {
        self.status.problems().map(|(reason, _)| reason).filter(|reason| *reason != Reason::AtMaxRunners).collect()
    }

    /// Whether the pool has this condition with these words.
    fn says(&self, reason: Reason, words: &str) -> bool {
        self.status.problems().any(|(found, message)| found == reason && message.contains(words))
    }

    /// The messages of the Events that the pool has been given for what happened to its pods.
    fn warnings(&self) -> Vec<String> {
        let notes = self.events.iter().filter_map(|event| report::events::of_event(&self.pool, event));
        notes.map(|note| note.message).collect()
    }

    fn is(&self, condition: &str) -> bool {
        self.status.holds(condition) == Some(true)
    }
}

/// A listener that holds its session and has these statistics.
fn live(assigned: u32, running: u32) -> ListenerStatus {
    let state = ListenerState::Live(Demand { assigned, running, available: 0 });
    ListenerStatus { state, set: Some(1), ..ListenerStatus::default() }
}

impl Plan {
    fn creations(&self) -> usize {
        self.actions
            .iter()
            .map(|action| if let Action::CreatePods { pods, .. } = action { pods.len() } else { 0 })
            .sum()
    }

    fn removals(&self) -> Vec<&Removal> {
        self.actions
            .iter()
            .filter_map(|action| if let Action::Remove(removal) = action { Some(removal) } else { None })
            .collect()
    }

    fn prunes(&self) -> Vec<&str> {
        let names = self
            .actions
            .iter()
            .map(|action| if let Action::Prune { runner, .. } = action { Some(&*runner.name) } else { None });
        names.flatten().collect()
    }
}
