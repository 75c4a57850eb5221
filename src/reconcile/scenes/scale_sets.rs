//! `ScaleSet` pools: their demand, the capacity that they offer, and the deletion of a set.

use super::*;

const SET: &str = "default/pool";

fn spec(fields: Value) -> Value {
    let mut spec = json!({ "registration": "ScaleSet", "minRunners": 0 });
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    spec
}

fn deletions(plan: &Plan) -> Vec<ScaleSetId> {
    let id = |action: &Action| if let Action::DeleteScaleSet(id) = action { Some(id.clone()) } else { None };
    plan.actions.iter().filter_map(id).collect()
}

/// The pool has had `busy` runners in its first set, and now names another.
fn renamed(busy: usize) -> Scene {
    let mut scene = Scene::new(spec(json!({}))).with_runners(0, busy);
    scene.after(1);
    scene.pool = pool(spec(json!({ "scaleSetName": "next" })));
    scene
}

#[test]
fn each_assigned_job_gets_a_named_pod_up_to_the_maximum() {
    let mut scene = Scene::new(spec(json!({})));
    assert_eq!(scene.after(1).creations(), 0);
    scene.listener = live(30, 0);
    let plan = scene.after(1);
    let [Action::CreatePods { pods, .. }] = &plan.actions[..] else { panic!("{plan:?}") };
    assert_eq!(pods.iter().map(|pod| &pod.name).collect::<BTreeSet<_>>().len(), 10);
    assert!(pods.iter().all(|pod| pod.template.revision == scene.pool.revision));
}

#[test]
fn a_running_job_needs_no_pod_whoever_saw_it_first() {
    for (busy, idle, running) in [(1, 0, 0), (0, 1, 1), (1, 0, 1)] {
        let mut scene = Scene::new(spec(json!({}))).with_runners(idle, busy);
        scene.listener = live(1, running);
        let plan = scene.after(1);
        assert_eq!((plan.target, plan.creations()), (1, 0), "{busy} busy, {running} running");
    }
}

#[test]
fn only_the_holder_of_the_session_registers_runners() {
    let mut scene = Scene::new(spec(json!({ "minRunners": 2 })));
    scene.listener = ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() };
    assert_eq!((scene.after(1).creations(), scene.reasons()), (0, vec![Reason::StandingBy]));
    scene.listener = live(0, 0);
    assert_eq!(scene.after(1).creations(), 2);
}

#[test]
fn the_capacity_is_the_maximum_or_what_a_paused_pool_has() {
    let capacity = |fields| {
        let mut scene = Scene::new(spec(fields)).with_runners(2, 1);
        scene.after(1);
        scene.capacities[SET]
    };
    assert_eq!([capacity(json!({})), capacity(json!({ "paused": true }))], [10, 3]);
}

#[test]
fn a_pool_without_its_credential_takes_no_jobs_and_registers_nothing() {
    let mut scene = Scene::new(spec(json!({})));
    scene.after(1);
    scene.listener = live(1, 0);
    scene.credential = Err(ConnectError::Unusable(Reason::SecretMissing.because("Gone.")));
    assert_eq!((scene.after(60).creations(), scene.capacities[SET], scene.is(READY)), (0, 0, false));
    scene.credential = Ok(());
    assert_eq!((scene.after(1).creations(), scene.capacities[SET]), (1, 10));
}

#[test]
fn a_throttled_read_of_the_credential_is_a_wait_that_costs_no_capacity() {
    let mut scene = Scene::new(spec(json!({})));
    scene.after(1);
    let kind = FaultKind::Throttled { until: scene.now + SignedDuration::from_secs(90) };
    scene.credential =
        Err(ConnectError::Unreadable(Fault { kind, problem: Reason::KubernetesThrottled.because("429") }));
    scene.after(60);
    scene.after(29);
    assert_eq!((scene.credential_reads, scene.capacities[SET], scene.is(READY)), (2, 10, true));
    scene.after(1);
    assert_eq!(scene.credential_reads, 3);
}

#[test]
fn an_invalid_spec_keeps_the_listener_and_takes_no_jobs_beyond_its_pods() {
    let mut scene = Scene::new(spec(json!({}))).with_runners(1, 0);
    scene.with_spec_after(spec(json!({})), 1).unwrap();
    scene.with_spec_after(spec(json!({ "minTtl": "1 day" })), 1).unwrap();
    assert_eq!((scene.capacities[SET], scene.reasons(), scene.status.current_size), (1, vec![Reason::InvalidSpec], 1));

    scene.restart();
    assert!(scene.with_spec_after(spec(json!({ "minTtl": "1 day" })), 1).is_none());
    assert_eq!((scene.capacities.len(), scene.reasons(), scene.status.current_size), (0, vec![Reason::InvalidSpec], 1));
}

#[test]
fn a_set_that_was_left_drains_and_is_deleted_after_its_last_pod_and_job() {
    let mut scene = renamed(1);
    assert!(deletions(&scene.after(1)).is_empty());
    assert_eq!((scene.capacities[SET], scene.capacities["default/next"]), (0, 10));
    scene.pods.clear();
    scene.listener = live(1, 1);
    assert!(deletions(&scene.after(1)).is_empty(), "another cluster's runner has a job in it");
    scene.listener = live(0, 0);
    let [id] = &deletions(&scene.after(1))[..] else { panic!() };
    assert_eq!(&*id.key, SET);

    scene.record(RetryKey::ScaleSet(id.clone()), Effect::ScaleSetDeleted(id.clone()));
    assert!(deletions(&scene.after(1)).is_empty() && !scene.capacities.contains_key(SET));
}

#[test]
fn a_failed_deletion_backs_off_is_named_and_is_given_up_after_an_hour() {
    let mut scene = renamed(0);
    let id = deletions(&scene.after(1)).remove(0);
    (0..3).for_each(|_| scene.record_fault(RetryKey::ScaleSet(id.clone()), FaultKind::Refused));
    assert_eq!((deletions(&scene.after(3)).len(), scene.reasons()), (0, vec![Reason::ScaleSetUndeletable]));
    assert!(scene.is(READY) && !scene.is(DEGRADED));
    assert_eq!(deletions(&scene.after(1)), [id]);
    assert_eq!((deletions(&scene.after(3600)).len(), scene.reasons()), (0, vec![]));
}

#[test]
fn a_set_waits_for_another_clusters_job_however_long_that_is() {
    let mut scene = renamed(0);
    scene.listener = live(1, 1);
    assert!(deletions(&scene.after(1)).is_empty() && deletions(&scene.after(7200)).is_empty());
    scene.listener = live(0, 0);
    assert_eq!(deletions(&scene.after(1)).len(), 1);
}

#[test]
fn a_new_pod_of_the_present_set_does_not_hide_a_failed_deletion() {
    let mut scene = renamed(0);
    let id = deletions(&scene.after(1)).remove(0);
    scene.record_fault(RetryKey::ScaleSet(id), FaultKind::Refused);
    let name = scene.name();
    scene.record(RetryKey::Creation, Effect::Created(name.into()));
    scene.after(1);
    assert_eq!(scene.reasons(), [Reason::ScaleSetUndeletable]);
}

#[test]
fn a_set_whose_session_is_anothers_is_not_deleted() {
    let mut scene = renamed(0);
    scene.listener = ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() };
    assert!(deletions(&scene.after(1)).is_empty() && deletions(&scene.after(1)).is_empty());
    assert!(!scene.capacities.contains_key(SET));
}

#[test]
fn a_pool_that_returns_to_a_set_keeps_it() {
    let mut scene = renamed(1);
    scene.after(1);
    scene.pool = pool(spec(json!({})));
    scene.pods.clear();
    let plan = scene.after(1);
    assert!(deletions(&plan).iter().all(|id| &*id.key != SET) && scene.capacities[SET] == 10);
}

#[test]
fn a_deleted_pool_takes_no_jobs_and_deletes_its_set_unless_it_is_made_anew_at_once() {
    let mut scene = Scene::new(spec(json!({})));
    scene.after(1);
    scene.pool.mode = Mode::Deleted;
    assert!(deletions(&scene.after(1)).is_empty() && deletions(&scene.after(9)).is_empty());
    assert!(scene.capacities.is_empty());
    scene.after(1);
    let id = deletions(&scene.after(0)).remove(0);
    scene.record(RetryKey::ScaleSet(id.clone()), Effect::ScaleSetDeleted(id));
    scene.after(0);
    assert_eq!(scene.next, Next::Forget(Ending::CleanedUp));
}

/// A pool that has been deleted during a job, and whose runner has gone an hour later.
fn deleted_in_a_job(listener_afterwards: ListenerStatus) -> (Scene, Plan) {
    let mut scene = Scene::new(spec(json!({}))).with_runners(0, 1);
    scene.after(1);
    scene.pool.mode = Mode::Deleted;
    for seconds in [1, 3000] {
        assert!(deletions(&scene.after(seconds)).is_empty() && scene.capacities.is_empty());
    }
    scene.listener = listener_afterwards;
    scene.pods.clear();
    scene.runners.clear();
    let mut plans = (0..10).map(|_| scene.after(1));
    let plan = plans.find(|plan| !deletions(plan).is_empty());
    let plan = plan.unwrap_or_else(|| scene.after(1));
    (scene, plan)
}

#[test]
fn a_pool_that_is_deleted_in_a_job_frees_its_session_at_once_and_deletes_a_set_that_nobody_took() {
    let (scene, plan) = deleted_in_a_job(live(0, 0));
    assert_eq!((deletions(&plan).len(), scene.capacities[SET]), (1, 0));
}

#[test]
fn a_set_that_another_cluster_has_taken_is_left_to_it() {
    let standing_by = ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() };
    for listener in [standing_by, live(1, 1)] {
        let (scene, plan) = deleted_in_a_job(listener);
        assert!(deletions(&plan).is_empty() && scene.capacities.is_empty());
        assert_eq!(scene.next, Next::Forget(Ending::CleanedUp));
    }
}

#[test]
fn a_deleted_pool_that_only_stood_by_does_not_ask_for_the_session() {
    let mut scene = Scene::new(spec(json!({})));
    scene.listener = ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() };
    scene.after(1);
    scene.pool.mode = Mode::Deleted;
    scene.after(1);
    scene.listener = live(0, 0);
    assert!(deletions(&scene.after(11)).is_empty());
    assert_eq!(scene.next, Next::Forget(Ending::CleanedUp));
}

#[test]
fn a_pool_with_no_job_left_is_not_at_its_maximum() {
    let mut scene = Scene::new(spec(json!({ "maxRunners": 1 }))).with_runners(0, 1);
    scene.listener = live(1, 1);
    scene.after(1);
    assert!(scene.says(Reason::AtMaxRunners, ""));
    scene.listener = live(0, 0);
    scene.pods.clear();
    scene.after(1);
    assert!(!scene.says(Reason::AtMaxRunners, ""));
}
