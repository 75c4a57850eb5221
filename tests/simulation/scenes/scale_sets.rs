//! The session of a scale set, the capacity that it offers, and its deletion.

use super::*;

#[test]
fn a_pool_names_the_pool_that_holds_its_scale_set() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.listener = standing_by();
    let other = scene.add_pool("team-b", "pool", json!({ "registration": "ScaleSet", "minRunners": 0 }));
    scene.run_until(1, |scene| scene.says(Reason::ScaleSetTaken, "Pool team-b/pool") && !scene.is(READY));
    scene.delete_pool_at(other);
    scene.run_until(1, |scene| scene.reasons() == [Reason::StandingBy]);
}

/// The pool has had `busy` runners in its first set, and now names another.
fn renamed(busy: usize) -> Scene {
    let mut scene = Scene::new(scale_set(json!({}))).with_runners(0, busy);
    scene.after(1);
    scene.replace_spec(scale_set(json!({ "scaleSetName": "next" })));
    scene
}

#[test]
fn only_the_holder_of_the_session_registers_runners() {
    let mut scene = Scene::new(scale_set(json!({ "minRunners": 2 })));
    scene.listener = standing_by();
    assert_eq!((scene.after(1).creations(), scene.reasons()), (0, vec![Reason::StandingBy]));
    scene.listener = live(0, 0);
    assert_eq!(scene.after(1).creations(), 2);
}

#[test]
fn the_capacity_is_the_maximum_or_what_a_paused_pool_has() {
    let capacity = |fields| {
        let mut scene = Scene::new(scale_set(fields)).with_runners(2, 1);
        scene.after(1);
        scene.capacities[SET]
    };
    assert_eq!([capacity(json!({})), capacity(json!({ "paused": true }))], [10, 3]);
}

#[test]
fn a_set_that_was_left_drains_and_is_deleted_after_its_last_pod_and_job() {
    let mut scene = renamed(1);
    assert!(scene.after(1).set_deletions().is_empty());
    assert_eq!((scene.capacities[SET], scene.capacities["default/next"]), (0, 10));
    scene.lose_registration(&scene.first_pod());
    scene.erase_pods();
    scene.listener = live(1, 1);
    assert!(scene.after(1).set_deletions().is_empty(), "another cluster's runner has a job in it");
    scene.listener = live(0, 0);
    let [id] = &scene.after(1).set_deletions()[..] else { panic!() };
    assert_eq!(&*id.key, SET);

    scene.act_after(0);
    assert_eq!(scene.set_deletions(), [SET]);
    assert!(scene.after(1).set_deletions().is_empty() && !scene.capacities.contains_key(SET));
}

#[test]
fn a_failed_deletion_backs_off_is_named_and_is_given_up_after_an_hour() {
    let mut scene = renamed(0);
    let id = scene.after(1).set_deletions().remove(0);
    refuse_deletions(&mut scene);
    scene.run_until(4, |scene| scene.set_deletions().len() == 3);
    assert_eq!((scene.after(3).set_deletions().len(), scene.reasons()), (0, vec![Reason::ScaleSetUndeletable]));
    assert!(scene.is(READY) && !scene.is(DEGRADED));
    assert_eq!(scene.after(1).set_deletions(), [id]);
    assert_eq!((scene.after(3600).set_deletions().len(), scene.reasons()), (0, vec![]));
}

#[test]
fn a_set_waits_for_another_clusters_job_however_long_that_is() {
    let mut scene = renamed(0);
    scene.listener = live(1, 1);
    assert!(scene.after(1).set_deletions().is_empty() && scene.after(7200).set_deletions().is_empty());
    scene.listener = live(0, 0);
    assert_eq!(scene.after(1).set_deletions().len(), 1);
}

#[test]
fn a_new_pod_of_the_present_set_does_not_hide_a_failed_deletion() {
    let mut scene = renamed(0);
    refuse_deletions(&mut scene);
    scene.act_after(1);
    scene.add_new_pod();
    scene.after(1);
    assert_eq!(scene.reasons(), [Reason::ScaleSetUndeletable]);
}

#[test]
fn a_set_whose_session_is_anothers_is_not_deleted() {
    let mut scene = renamed(0);
    scene.listener = standing_by();
    assert!(scene.after(1).set_deletions().is_empty() && scene.after(1).set_deletions().is_empty());
    assert!(!scene.capacities.contains_key(SET));
}

#[test]
fn a_pool_that_returns_to_a_set_keeps_it() {
    let mut scene = renamed(1);
    scene.after(1);
    scene.replace_spec(scale_set(json!({})));
    scene.erase_pods();
    let plan = scene.after(1);
    assert!(plan.set_deletions().iter().all(|id| &*id.key != SET) && scene.capacities[SET] == 10);
}

#[test]
fn a_deleted_pool_takes_no_jobs_and_deletes_its_set_unless_it_is_made_anew_at_once() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.after(1);
    scene.delete_pool();
    assert!(scene.after(1).set_deletions().is_empty() && scene.after(9).set_deletions().is_empty());
    assert!(scene.capacities.is_empty());
    scene.after(1);
    assert_eq!(scene.after(0).set_deletions().len(), 1);
    scene.act_after(0);
    assert_eq!(scene.next, Next::Forget(CleanupResult::CleanedUp));
}

/// A pool that has been deleted during a job, and whose runner has gone an hour later.
fn deleted_in_a_job(listener_afterwards: ListenerStatus) -> (Scene, Plan) {
    let mut scene = Scene::new(scale_set(json!({}))).with_runners(0, 1);
    scene.after(1);
    scene.delete_pool();
    for seconds in [1, 3000] {
        assert!(scene.after(seconds).set_deletions().is_empty() && scene.capacities.is_empty());
    }
    scene.listener = listener_afterwards;
    scene.lose_registration(&scene.first_pod());
    scene.erase_pods();
    let mut plan = scene.after(1);
    for _ in 0..10 {
        if plan.set_deletions().is_empty() && !matches!(scene.next, Next::Forget(_)) {
            plan = scene.after(1);
        }
    }
    (scene, plan)
}

#[test]
fn a_pool_that_is_deleted_in_a_job_frees_its_session_at_once_and_deletes_a_set_that_nobody_took() {
    let (scene, plan) = deleted_in_a_job(live(0, 0));
    assert_eq!((plan.set_deletions().len(), scene.capacities[SET]), (1, 0));
}

#[test]
fn a_set_that_another_cluster_has_taken_is_left_to_it() {
    let (scene, plan) = deleted_in_a_job(standing_by());
    assert!(plan.set_deletions().is_empty() && scene.capacities.is_empty());
    assert_eq!(scene.next, Next::Forget(CleanupResult::CleanedUp));
}

#[test]
fn a_set_that_counts_a_job_is_left_free_and_is_deleted_if_github_gives_that_job_up() {
    for (later, is_deleted) in [(live(0, 0), true), (standing_by(), false), (live(1, 1), false)] {
        let (mut scene, plan) = deleted_in_a_job(live(1, 1));
        assert!(plan.set_deletions().is_empty() && scene.capacities.is_empty());
        scene.run(600);
        assert!(scene.set_deletions().is_empty());
        scene.listener = later;
        scene.run_until(200, |scene| scene.next == Next::Forget(CleanupResult::CleanedUp));
        assert_eq!(scene.set_deletions().len(), usize::from(is_deleted));
    }
}

#[test]
fn a_deleted_pool_that_only_stood_by_does_not_ask_for_the_session() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.listener = standing_by();
    scene.after(1);
    scene.delete_pool();
    scene.after(1);
    scene.listener = live(0, 0);
    assert!(scene.after(11).set_deletions().is_empty());
    assert_eq!(scene.next, Next::Forget(CleanupResult::CleanedUp));
}

fn refuse_deletions(scene: &mut Scene) {
    scene.script.failure = Some((|call| matches!(call, Call::DeleteScaleSet(_)), FaultKind::Refused));
}

#[test]
fn a_set_that_the_pool_held_last_is_deleted_though_its_new_listener_never_got_a_session() {
    for (meanwhile, deletions) in [(ListenerStatus::default(), 1), (standing_by(), 0)] {
        let mut scene = from_zero();
        scene.listener = meanwhile;
        scene.run(1);
        scene.listener = ListenerStatus::default();
        scene.edit(json!({ "registration": "JIT" }));
        scene.run(30);
        scene.listener = live(0, 0);
        scene.run(2);
        assert_eq!(scene.set_deletions().len(), deletions);
    }
}
