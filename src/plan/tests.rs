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
    pool::Names,
};

struct Scene {
    pool: Pool,
    pods: Vec<TestPod>,
    runners: Vec<Runner>,
    neighbours: Vec<Arc<str>>,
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
        let effects = vec![Effect::PodsCounted(Vec::new()), Effect::TokenRead(token)];
        memory.record(&pool, &[Outcome { subject: Subject::Token, effects, fault: None }], now);
        Self {
            pool,
            pods: Vec::new(),
            runners: Vec::new(),
            neighbours: Vec::new(),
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
        self.runners.push(Runner { id, name: name.into(), online, busy, ephemeral: false, labels: Vec::new() });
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
            registries: [(self.pool.registry(), RegistryView { reading: self.reading.clone(), ..Default::default() })]
                .into(),
            neighbours: self.neighbours.clone(),
            ..Inputs::default()
        };
        let snapshot = observe(&self.pool, &inputs, &mut self.memory, self.now);
        self.failed_starts = snapshot.starts.failures;
        plan(&self.pool, &snapshot, self.now)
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
    let ours_in_a_job = scene.name();
    scene.add_runner(&ours_in_a_job, true, true);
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
    scene.record(Subject::Creation, Effect::Created(new.as_str().into()));
    let plan = scene.after(60);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
    scene.runners.last_mut().unwrap().online = true;
    assert!(scene.after(1).removals().is_empty(), "GitHub may yet turn its version away");
    assert_eq!(scene.after(60).removals().iter().map(|removal| removal.cause).collect::<Vec<_>>(), [Cause::Outdated]);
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
fn pods_of_garos_with_names_of_their_own_are_not_judged_by_ours() {
    let mut scene = Scene::new(json!({ "minRunners": 2, "drainTimeout": "0s" })).with_runners(1, 0);
    scene.pods.push(TestPod::of(&scene.pool, "pool-pod-aaaaa"));
    scene.after(1);
    scene.after(1);
    assert!(scene.after(3600).removals().is_empty());
}

#[test]
fn a_match_is_remembered_by_the_next_process() {
    let mut scene = Scene::new(json!({})).with_runners(2, 0);
    let notes = scene.after(1).actions.into_iter().filter_map(|action| match action {
        Action::NoteMatch(pod) => Some(pod.name.clone()),
        _ => None,
    });
    assert_eq!(notes.count(), 1);

    let mut scene = Scene::new(json!({}));
    scene.add_pod();
    scene.pods[0].0["metadata"]["annotations"][crate::crd::keys::MATCHED] = "true".into();
    scene.after(1);
    scene.after(1);
    assert_eq!(scene.after(600).removals()[0].cause, Cause::StartupTimeout);
}

#[test]
fn the_estimate_grows_although_the_busy_flag_is_late() {
    let mut scene = Scene::new(json!({})).with_runners(0, 1);
    let new = scene.add_pod();
    scene.record(Subject::Creation, Effect::Created(new.as_str().into()));
    scene.add_runner(&new, true, false);
    for _ in 0..8 {
        let plan = scene.after(5);
        assert!(plan.creations() == 0 && plan.look_within <= SignedDuration::from_secs(5));
    }
    scene.runners[1].busy = true;
    assert_eq!(scene.after(5).creations(), 2);
}

#[test]
fn a_schedule_wakes_the_pool_on_time() {
    let window = json!({ "name": "warm", "start": "00:01", "end": "01:00" });
    let mut scene = Scene::new(json!({ "registration": "JIT", "reconciliationPeriod": "1h", "schedules": [window] }));
    assert_eq!(scene.after(1).wake_at.as_second(), 60);
}

#[test]
fn a_paused_pool_keeps_its_pods_as_they_are() {
    let mut scene = Scene::new(json!({ "minRunners": 5, "paused": true })).with_runners(2, 0);
    scene.pods[0].0["status"]["phase"] = "Failed".into();
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
}

#[test]
fn the_live_runner_of_a_neighbour_that_reads_another_listing_is_no_orphan() {
    let mut scene = Scene::new(json!({}));
    let theirs = Names::new("neighbour", "namespace-uid").new_pod(&mut scene.random);
    scene.add_runner(&theirs, true, false);
    scene.neighbours.push(theirs.as_str().into());
    scene.after(1);
    assert!(scene.after(3600).prunes().is_empty());
    scene.neighbours.clear();
    scene.after(1);
    assert_eq!(scene.after(300).prunes(), [theirs]);
}

#[test]
fn a_full_pool_of_busy_runners_is_listed_at_its_period() {
    let look_within = |max: usize| {
        let mut scene = Scene::new(json!({ "maxRunners": max }));
        let name = scene.add_pod();
        scene.record(Subject::Creation, Effect::Created(name.as_str().into()));
        scene.add_runner(&name, true, true);
        scene.after(1).look_within.as_secs()
    };
    assert_eq!((look_within(1), look_within(2)), (60, 5));
}

#[test]
fn the_next_pass_is_due_when_a_runner_gets_too_old_or_old_enough() {
    let second_of_next_pass = |spec: Value, idle| Scene::new(spec).with_runners(idle, 0).after(1).wake_at.as_second();
    assert_eq!(second_of_next_pass(json!({ "maxRunnerAge": "20s" }), 1), 20);
    assert_eq!(second_of_next_pass(json!({ "minTtl": "30s", "scaleDownDelay": "0s" }), 2), 30);
}

#[test]
fn adopting_a_busy_pod_marks_it_busy() {
    let mut scene = Scene::new(json!({ "maxRunners": 1 })).with_runners(0, 1);
    scene.pods[0].0["metadata"]["ownerReferences"] = json!([]);
    assert!(matches!(scene.after(1).actions[..], [Action::Adopt { busy: Some(true), .. }]));
}

#[test]
fn a_runner_that_slips_between_pages_does_not_pass_for_a_good_start() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    let first = scene.run_in_vain();
    scene.runners.push(first);
    scene.after(1);
    let second = scene.run_in_vain();
    scene.after(1);
    scene.runners.push(second);
    scene.after(1);
    assert_eq!(scene.failed_starts, 2);
}

#[test]
fn coming_online_ends_no_back_off_in_which_a_runner_was_turned_away() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    let turned_away = scene.run_in_vain();
    scene.runners.push(turned_away);
    scene.after(1);
    scene.add_pod();
    scene.pods[0].0["status"] = json!({ "phase": "Failed", "reason": "Evicted" });
    scene.after(1);
    let mut scene = scene.with_runners(1, 0);
    scene.after(1);
    assert_eq!(scene.failed_starts, 2);
}

#[test]
fn a_departed_runner_that_slips_between_pages_is_still_removed_at_once() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    scene.after(1);
    scene.pods.clear();
    scene.after(1);
    let runner = scene.runners.pop().unwrap();
    scene.after(1);
    scene.runners.push(runner.clone());
    assert_eq!(scene.after(1).prunes(), [&*runner.name]);
}

#[test]
fn runners_that_end_at_once_back_off_while_github_cannot_be_read() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.github_is_down = true;
    scene.run_in_vain();
    scene.run_in_vain();
    assert_eq!((scene.after(1).creations(), scene.after(1).creations()), (0, 1));
}

#[test]
fn pods_that_someone_deletes_as_they_start_back_off() {
    let mut scene = Scene::new(json!({}));
    for is_seen_terminating in [true, false] {
        let name = scene.add_pod();
        scene.record(Subject::Creation, Effect::Created(name.into()));
        if is_seen_terminating {
            scene.pods[0].0["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z".into();
        }
        scene.after(1);
        scene.pods.clear();
        scene.after(1);
    }
    assert_eq!(scene.failed_starts, 2);
}

#[test]
fn a_corrected_template_replaces_an_unguarded_pod_that_never_registered() {
    let spec = |label| json!({ "maxRunners": 1, "drainTimeout": "0s", "scaleDownDelay": "0s", "labels": [label] });
    let mut scene = Scene::new(spec("wrong"));
    scene.add_pod();
    scene.after(1);
    scene.after(1);
    scene.pool = pool(spec("right"));
    let waiting = scene.after(500);
    assert_eq!((waiting.removals().len(), waiting.look_within.as_secs()), (0, 60));
    assert_eq!(scene.after(100).removals().len(), 1);
}

#[test]
fn listings_are_still_read_after_the_clock_is_set_back() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    scene.after(100);
    scene.runners[0].busy = true;
    assert_eq!(scene.after(-50).target, 2);
}

#[test]
fn a_runner_that_registers_anew_while_its_pod_is_removed_is_removed_again() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    scene.after(1);
    let name = scene.runners[0].name.clone();
    scene.record(Subject::Pod(name.clone()), Effect::Deregistered(name.clone()));
    scene.pods.clear();
    scene.after(1);
    assert_eq!(scene.after(1).prunes(), [&*name]);
}

#[test]
fn after_three_runners_were_turned_away_the_next_is_alone_until_it_has_lasted() {
    let mut scene = Scene::new(json!({ "registration": "JIT", "minRunners": 3 }));
    for _ in 0..3 {
        let turned_away = scene.run_in_vain();
        scene.runners.push(turned_away);
        scene.after(1);
    }
    let mut scene = scene.with_runners(1, 0);
    assert_eq!((scene.after(60).creations(), scene.after(30).creations()), (0, 2));
}

#[test]
fn one_throttled_listing_is_enough_for_runners_that_end_at_once_to_back_off() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.add_pod();
    scene.after(1);
    (scene.github_is_down, scene.failure) = (true, Failure::RateLimited { until: Timestamp::MAX });
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 0 } }));
    assert_eq!((scene.after(1).creations(), scene.failed_starts), (0, 1));
}

#[test]
fn an_ephemeral_runner_that_restarts_and_never_had_a_job_was_turned_away() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    (scene.runners[0].ephemeral, scene.runners[0].online) = (true, false);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 0 } }));
    scene.after(1);
    assert_eq!(scene.after(600).removals()[0].failed_start, Some(crate::observe::Trouble::EndedWithoutJob));
}
