//! Scenes played through observe and plan. The simulation under `tests/` plays random ones.

mod pods;
mod pruning;
mod rollouts;
mod scaling;
mod starts;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::*;
use crate::{
    execute::{Effect, Outcome},
    fixtures::{TestPod, pool},
    github::{self, Failure, Listing, Operation, Runner, roster::Reading},
    observe::{Inputs, Memory, RegistryView, observe},
    pod::secrets::TokenSecret,
    pool::{Names, Stems},
    problem::{Problem, Reason, Severity},
    report,
};

struct Scene {
    pool: Pool,
    pods: Vec<TestPod>,
    runners: Vec<Runner>,
    neighbours: Vec<Arc<str>>,
    stems: Stems,
    problems: Vec<Problem>,
    memory: Memory,
    random: fastrand::Rng,
    failed_starts: u32,
    reading: Reading,
    github_is_down: bool,
    failure: Failure,
    now: Timestamp,
}

impl Scene {
    fn new(spec: Value) -> Self {
        let (pool, now, mut memory) = (pool(spec), Timestamp::UNIX_EPOCH, Memory::default());
        memory.trust_template(&pool);
        let token = TokenSecret::Current { expires_at: now + SignedDuration::from_hours(9) };
        let effects = vec![Effect::Inherited(Vec::new()), Effect::TokenRead(token)];
        memory.record(&pool, &[Outcome { subject: Subject::Token, effects, fault: None }], now);
        Self {
            pool,
            pods: Vec::new(),
            runners: Vec::new(),
            neighbours: Vec::new(),
            stems: Stems::default(),
            problems: Vec::new(),
            memory,
            random: fastrand::Rng::with_seed(0),
            failed_starts: 0,
            reading: Reading::default(),
            github_is_down: false,
            failure: Failure::Unavailable("down".into()),
            now,
        }
    }

    fn name(&mut self) -> String {
        self.pool.names.new_pod(&mut self.random)
    }

    fn add_runner(&mut self, name: &str, online: bool, busy: bool) {
        let id = self.runners.len() as u64 + 1;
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

    fn record(&mut self, subject: Subject, effect: Effect) {
        self.memory.record(&self.pool, &[Outcome { subject, effects: vec![effect], fault: None }], self.now);
    }

    /// A pass after `seconds`, on a fresh listing.
    fn after(&mut self, seconds: i64) -> Plan {
        self.now += SignedDuration::from_secs(seconds);
        let failure = self.failure.clone();
        let error = github::Error { operation: Operation::ListRunners, scope: self.pool.scope.clone(), failure };
        self.reading.error = self.github_is_down.then_some(error);
        self.reading.failures = if self.github_is_down { self.reading.failures + 1 } else { 0 };
        if !self.github_is_down {
            self.reading.listing = Some(Arc::new(Listing::new(self.now, self.runners.iter().cloned().map(Arc::new))));
        }
        let inputs = Inputs {
            pods: self.pods.iter().map(|pod| Arc::new(pod.facts())).collect(),
            registries: [(
                self.pool.registry(),
                RegistryView { reading: self.reading.clone(), stems: self.stems.clone() },
            )]
            .into(),
            neighbours: self.neighbours.iter().cloned().collect(),
            ..Inputs::default()
        };
        let snapshot = observe(&self.pool, &inputs, &mut self.memory, self.now);
        self.failed_starts = snapshot.starts.failures;
        let plan = plan(&self.pool, &snapshot, self.now);
        self.problems = report::problems(&self.pool, &inputs, &snapshot, &plan, self.now);
        plan
    }
}

impl Plan {
    fn creations(&self) -> usize {
        self.actions.iter().map(|action| if let Action::Create { count, .. } = action { *count } else { 0 }).sum()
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
