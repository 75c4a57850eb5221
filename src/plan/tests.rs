//! Scenes played through observe and plan. The simulation under `tests/` plays random ones.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    execute::{Effect, Outcome},
    fixtures::{TestPod, pool},
    github::{self, Failure, Listing, Operation, Runner, roster::Reading},
    observe::{Inputs, Memory, RegistryView, observe},
    pod::secrets::TokenSecret,
};

struct Scene {
    pool: Pool,
    pods: Vec<TestPod>,
    runners: Vec<Runner>,
    memory: Memory,
    reading: Reading,
    github_is_down: bool,
    now: Timestamp,
}

impl Scene {
    fn new(spec: Value) -> Self {
        let (pool, now, mut memory) = (pool(spec), Timestamp::UNIX_EPOCH, Memory::default());
        memory.trust_template(&pool);
        let token = TokenSecret::Current { expires_at: now + SignedDuration::from_hours(9) };
        let effects = vec![Effect::PodsCounted(Vec::new()), Effect::TokenRead(token)];
        memory.record(&pool, &[Outcome { subject: Subject::Token, effects, fault: None }], now);
        Self {
            pool,
            pods: Vec::new(),
            runners: Vec::new(),
            memory,
            reading: Reading::default(),
            github_is_down: false,
            now,
        }
    }

    fn name(&self) -> String {
        self.pool.names.new_pod(&mut fastrand::Rng::with_seed((self.pods.len() * 100 + self.runners.len()) as u64))
    }

    fn add_runner(&mut self, name: &str, online: bool, busy: bool) {
        let id = self.runners.len() as u64 + 1;
        self.runners.push(Runner { id, name: name.into(), online, busy, ephemeral: false, labels: Vec::new() });
    }

    fn add_pod(&mut self) -> String {
        let name = self.name();
        self.pods.push(TestPod::of(&self.pool, &name));
        name
    }

    fn with_runners(mut self, idle: usize, busy: usize) -> Self {
        for index in 0..idle + busy {
            let name = self.add_pod();
            self.add_runner(&name, true, index >= idle);
        }
        self
    }

    /// A pass after `seconds`, on a fresh listing.
    fn after(&mut self, seconds: i64) -> Plan {
        self.now += SignedDuration::from_secs(seconds);
        let failure = Failure::Unavailable("down".into());
        let error = github::Error { operation: Operation::ListRunners, scope: self.pool.scope.clone(), failure };
        self.reading.error = self.github_is_down.then_some(error);
        if !self.github_is_down {
            self.reading.listing = Some(Arc::new(Listing::new(self.now, self.runners.iter().cloned().map(Arc::new))));
        }
        let inputs = Inputs {
            pods: self.pods.iter().map(|pod| Arc::new(pod.facts())).collect(),
            registries: [(self.pool.registry(), RegistryView { reading: self.reading.clone(), ..Default::default() })]
                .into(),
            ..Inputs::default()
        };
        plan(&self.pool, &observe(&self.pool, &inputs, &mut self.memory, self.now), self.now)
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

#[test]
fn dangling_runners_cost_no_capacity_and_only_our_idle_ones_are_pruned() {
    let mut scene = Scene::new(json!({ "minRunners": 3 }));
    let ours = scene.name();
    scene.add_runner(&ours, true, false);
    scene.add_runner(&scene.name(), true, true);
    scene.add_runner("pool-pod-aaaaa", false, false);
    scene.add_runner("pool-pod-bbbbb", true, false);
    scene.add_runner("someone-elses", false, false);
    let first = scene.after(1);
    assert_eq!((first.creations(), first.prunes().len()), (3, 0));
    assert!(scene.after(299).prunes().is_empty());
    let last = scene.after(1);
    let mut expected = [ours.as_str(), "pool-pod-aaaaa"];
    expected.sort();
    assert_eq!(last.prunes(), expected);
}

#[test]
fn spare_runners_come_on_top_of_busy_ones() {
    assert_eq!(Scene::new(json!({ "minIdle": 3 })).with_runners(2, 1).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": "50%" })).with_runners(0, 6).after(1).creations(), 3);
    assert_eq!(Scene::new(json!({ "minRunners": 0, "minIdle": 0 })).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": 9 })).with_runners(0, 8).after(1).creations(), 2);
}

#[test]
fn each_kind_of_pod_is_stopped_in_the_order_that_protects_a_job() {
    let steps = |spec: Value| {
        let mut scene = Scene::new(spec).with_runners(2, 0);
        assert!(scene.after(1).removals().is_empty() && scene.after(119).removals().is_empty());
        let plan = scene.after(1);
        let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
        (removal.spare_if, removal.deregister, removal.grace.is_some())
    };
    assert_eq!(steps(json!({})), (Some(Finding::Busy), false, false));
    assert_eq!(steps(json!({ "drainTimeout": "0s" })), (Some(Finding::Busy), true, true));
    assert_eq!(steps(json!({ "registration": "JIT" })), (None, true, true));
}

#[test]
fn nothing_running_is_removed_while_github_cannot_be_read() {
    let mut scene = Scene::new(json!({})).with_runners(3, 0);
    scene.add_pod();
    scene.after(1);
    scene.github_is_down = true;
    assert!(scene.after(3600).removals().is_empty());
    scene.github_is_down = false;
    assert_eq!(scene.after(1).removals().len(), 3);
}

#[test]
fn a_pod_that_never_registers_is_kept_until_another_has_matched() {
    let mut scene = Scene::new(json!({ "minRunners": 2 }));
    let (first, second) = (scene.add_pod(), scene.add_pod());
    scene.after(1);
    scene.after(1);
    assert!(scene.after(3600).removals().is_empty());
    scene.add_runner(&first, true, false);
    let plan = scene.after(1);
    assert_eq!(
        plan.removals().iter().map(|removal| (&*removal.pod.name, removal.cause)).collect::<Vec<_>>(),
        [(&*second, Cause::StartupTimeout)]
    );
}

#[test]
fn a_rollout_keeps_old_runners_until_new_ones_are_online() {
    let mut scene = Scene::new(json!({ "minRunners": 4, "registration": "JIT" })).with_runners(4, 0);
    scene.pool = pool(json!({ "minRunners": 4, "registration": "JIT", "labels": ["new"] }));
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (1, 0));
    let new = scene.add_pod();
    scene.add_runner(&new, false, false);
    let plan = scene.after(60);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
    scene.runners.last_mut().unwrap().online = true;
    assert_eq!(scene.after(1).removals().iter().map(|removal| removal.cause).collect::<Vec<_>>(), [Cause::Outdated]);
}

#[test]
fn a_rollout_at_the_maximum_retires_one_idle_runner() {
    let spec = |label| json!({ "minRunners": 3, "maxRunners": 3, "registration": "JIT", "labels": [label] });
    let mut scene = Scene::new(spec("old")).with_runners(2, 1);
    scene.pool = pool(spec("new"));
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 1));
}

#[test]
fn a_dead_container_overrules_the_busy_flag() {
    let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(0, 1);
    scene.after(1);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } }));
    let plan = scene.after(1);
    assert_eq!((plan.removals()[0].cause, plan.creations()), (Cause::OutOfMemory, 1));
    assert!(scene.after(1).prunes().is_empty());
}

#[test]
fn a_paused_pool_keeps_its_pods_as_they_are() {
    let mut scene = Scene::new(json!({ "minRunners": 5, "paused": true })).with_runners(2, 0);
    scene.pods[0].0["status"]["phase"] = "Failed".into();
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
}
