//! Calls and listings that take long, and what goes on meanwhile.

use super::*;

fn from_zero() -> Scene {
    Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0, "orphanGracePeriod": "0s" }), 0)
}

fn land(scene: &mut Scene) {
    scene.late_outcomes = scene.land_slow_actions();
}

#[test]
fn orphans_whose_deletion_hangs_delay_no_pod_and_are_not_deleted_twice() {
    let mut scene = from_zero();
    scene.cluster.is_slow = Some(|action| matches!(action, Action::Prune { .. }));
    for _ in 0..64 {
        let name = scene.name();
        scene.add_runner(&name, false, false);
    }
    scene.run(10);
    scene.listener = live(1, 0);
    scene.run(1);
    assert_eq!((scene.pods.len(), scene.cluster.slow_actions.len()), (1, 32));
    land(&mut scene);
    scene.run_until(3, |scene| scene.runners.len() == 1);
}

#[test]
fn a_runner_that_is_being_removed_is_not_counted_on_and_takes_no_other_with_it() {
    let mut scene = from_zero();
    scene.listener = live(2, 0);
    scene.run(3);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::Remove(_)));
    scene.listener = live(1, 0);
    scene.run(125);
    assert_eq!(scene.cluster.slow_actions.len(), 1);
    scene.listener = live(2, 0);
    assert_eq!(scene.after(1).creations(), 1);
}

#[test]
fn pods_that_are_being_created_count_and_hold_up_no_mark() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 2, "maxRunners": 3 }), 2);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::CreatePods { .. }));
    scene.edit(json!({ "minRunners": 3 }));
    scene.run(1);
    scene.cluster.waiting_jobs = 2;
    scene.run(60);
    assert_eq!((scene.cluster.slow_actions.len(), scene.status.starting), (1, Some(1)));
    assert!(scene.pods.iter().all(|pod| pod.facts().marks.busy));
    land(&mut scene);
    scene.run_until(2, |scene| scene.has_settled_at(3));
}

#[test]
fn a_removal_that_the_watch_shows_before_its_outcome_is_no_failed_start() {
    let mut scene = Scene::starting(json!({ "registration": "JIT" }), Start::waiting("ContainerCreating", ""));
    scene.run(2);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::Remove(_)));
    scene.edit(json!({ "minRunners": 0, "maxRunners": 0 }));
    scene.run(1);
    let outcomes = scene.land_slow_actions();
    scene.run(3);
    scene.late_outcomes = outcomes;
    scene.run(1);
    assert_eq!((scene.pods.len(), scene.failed_starts(), scene.reasons()), (0, 0, vec![]));
}

#[test]
fn a_pod_that_has_come_and_gone_before_its_outcome_is_not_awaited() {
    let mut scene = from_zero();
    scene.cluster.is_slow = Some(|action| matches!(action, Action::CreatePods { .. }));
    scene.listener = live(1, 0);
    scene.run(1);
    let outcomes = scene.land_slow_actions();
    scene.listener = live(0, 0);
    scene.run(1);
    scene.lose_pod(&scene.pod_names()[0]);
    scene.run(1);
    scene.late_outcomes = outcomes;
    scene.run(1);
    assert_eq!(scene.status.current_size, 0);
}

#[test]
fn a_token_for_the_last_scope_is_not_taken_for_the_new_one() {
    let mut scene = Scene::running(json!({}), 1);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::ReadToken));
    scene.run_until(61, |scene| !scene.cluster.slow_actions.is_empty());
    let outcomes = scene.land_slow_actions();
    scene.edit(json!({ "organization": "other" }));
    scene.run(1);
    scene.late_outcomes = outcomes;
    assert_eq!(scene.after(1).creations(), 0);
}

#[test]
fn a_set_that_is_being_deleted_is_not_served_until_that_has_ended() {
    let mut scene = from_zero();
    scene.cluster.is_slow = Some(|action| matches!(action, Action::DeleteScaleSet(_)));
    scene.edit(json!({ "scaleSetName": "other" }));
    scene.run_until(2, |scene| !scene.cluster.slow_actions.is_empty());
    scene.edit(json!({ "scaleSetName": null }));
    scene.listener = live(1, 0);
    scene.run(5);
    assert_eq!((scene.capacities["default/pool"], scene.pods.len()), (0, 0));
    land(&mut scene);
    scene.run_until(2, |scene| scene.capacities["default/pool"] == 10 && scene.pods.len() == 1);
}

#[test]
fn a_first_listing_that_is_slow_holds_up_neither_pods_nor_status() {
    let mut scene = Scene::new(json!({ "registration": "ScaleSet", "minRunners": 0 }));
    scene.listing_takes = None;
    scene.listener = live(2, 0);
    scene.run(1);
    assert_eq!((scene.pods.len(), scene.status.target), (2, None));
    assert_eq!(scene.run_until(20, |scene| scene.status.starting == Some(2)), 10);
    assert_eq!(scene.reasons(), [Reason::ListingSlow]);

    scene.listing_takes = Some(SignedDuration::from_mins(4));
    scene.run(1);
    assert_eq!(scene.reasons(), [Reason::ListingSlow]);
    scene.listing_takes = Some(SignedDuration::ZERO);
    scene.run_until(1, |scene| scene.reasons().is_empty());
}

#[test]
fn a_job_does_not_wait_for_the_removal_of_a_pod_that_has_lost_its_runner() {
    let mut scene = from_zero();
    scene.listener = live(1, 0);
    scene.run(3);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::Remove(_)));
    scene.runners.clear();
    scene.run_until(4, |scene| scene.cluster.creations.len() == 2);
    assert_eq!(scene.cluster.slow_actions.len(), 1);
}

#[test]
fn a_later_listing_that_does_not_end_is_named() {
    let mut scene = from_zero();
    scene.listing_takes = None;
    assert_eq!(scene.run_until(130, |scene| scene.reasons() == [Reason::ListingSlow]), 121);
}

#[test]
fn runners_that_end_at_once_back_off_while_a_listing_does_not_end() {
    let mut scene = from_zero();
    (scene.listing_takes, scene.cluster.start, scene.listener) = (None, Start::GivesUp(0), live(1, 0));
    scene.run(60);
    let early = scene.cluster.creations.len();
    scene.run(300);
    assert!(scene.cluster.creations.len() - early <= 4, "{:?}", scene.cluster.creations);
}

#[test]
fn a_pod_that_loses_its_label_while_it_is_being_removed_keeps_its_slot() {
    let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 1, "maxRunners": 1 }), 1);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::Remove(_)));
    scene.edit(json!({ "minRunners": 0 }));
    scene.run_until(130, |scene| !scene.cluster.slow_actions.is_empty());
    scene.pods[0].0["metadata"]["labels"] = json!({});
    scene.listener = live(1, 0);
    scene.run(5);
    assert_eq!(scene.pods.len(), 1);
}
