//! Calls that take long or begin late, and what goes on meanwhile.

use super::*;

#[test]
fn orphans_whose_deletion_hangs_delay_no_pod_and_are_not_deleted_twice() {
    let mut scene = from_zero_with_no_grace();
    scene.script.holds = Some(is_prune);
    for _ in 0..64 {
        let name = scene.name();
        scene.add_runner(&name, false, false);
    }
    scene.run(10);
    scene.listener = live(1, 0);
    scene.run(1);
    assert_eq!((scene.pods().len(), scene.held()), (1, 32));
    scene.release();
    scene.run_until(3, |scene| scene.runner_count() == 1);
}

#[test]
fn a_runner_that_is_being_removed_is_not_counted_on_and_takes_no_other_with_it() {
    let mut scene = from_zero_with_no_grace();
    scene.listener = live(2, 0);
    scene.run(3);
    scene.script.holds = Some(is_removal);
    scene.listener = live(1, 0);
    scene.run(125);
    assert_eq!(scene.held(), 1);
    scene.listener = live(2, 0);
    assert_eq!(scene.after(1).creations(), 1);
}

#[test]
fn pods_that_are_being_created_count_and_hold_up_no_mark() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 2, "maxRunners": 3 }), 2);
    scene.script.holds = Some(Action::is_creation);
    scene.edit(json!({ "minRunners": 3 }));
    scene.run(1);
    scene.waiting_jobs = 2;
    scene.run(60);
    assert_eq!((scene.held(), scene.status.starting), (1, Some(1)));
    assert!(scene.pods().iter().all(|pod| pod.marks.busy));
    scene.release();
    scene.run_until(2, |scene| scene.has_settled_at(3));
}

#[test]
fn a_removal_that_the_watch_shows_before_its_outcome_is_no_failed_start() {
    let mut scene = Scene::starting(json!({ "registration": "JIT" }), Start::waiting("ContainerCreating", ""));
    scene.run(2);
    scene.script.holds = Some(is_removal);
    scene.edit(json!({ "minRunners": 0, "maxRunners": 0 }));
    scene.run(1);
    let outcomes = scene.release_unreported();
    scene.run(3);
    scene.report(outcomes);
    scene.run(1);
    assert_eq!((scene.pods().len(), scene.reasons()), (0, vec![]));
    assert_eq!(scene.failed_starts(), 0);
}

#[test]
fn a_pod_that_has_come_and_gone_before_its_outcome_is_not_awaited() {
    let mut scene = from_zero_with_no_grace();
    scene.script.holds = Some(Action::is_creation);
    scene.listener = live(1, 0);
    scene.run(1);
    let outcomes = scene.release_unreported();
    scene.listener = live(0, 0);
    scene.run(1);
    scene.lose_pod(&scene.pod_names()[0]);
    scene.run(1);
    scene.report(outcomes);
    scene.run(1);
    assert_eq!(scene.status.current_size, 0);
}

#[test]
fn a_set_that_is_being_deleted_is_not_served_until_that_has_ended() {
    let mut scene = from_zero_with_no_grace();
    scene.script.holds = Some(is_set_deletion);
    scene.edit(json!({ "scaleSetName": "other" }));
    scene.run_until(2, |scene| scene.held() > 0);
    scene.edit(json!({ "scaleSetName": null }));
    scene.listener = live(1, 0);
    scene.run(5);
    assert_eq!((scene.capacities[SET], scene.pods().len()), (0, 0));
    scene.release();
    scene.run_until(2, |scene| scene.capacities[SET] == 10 && scene.pods().len() == 1);
}

#[test]
fn a_job_does_not_wait_for_the_removal_of_a_pod_that_has_lost_its_runner() {
    let mut scene = from_zero_with_no_grace();
    scene.listener = live(1, 0);
    scene.run(3);
    scene.script.holds = Some(is_removal);
    scene.lose_registration(&scene.first_pod());
    scene.run_until(4, |scene| scene.creations.len() == 2);
    assert_eq!(scene.held(), 1);
}

#[test]
fn a_pod_that_loses_its_label_while_it_is_being_removed_keeps_its_slot() {
    let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 1, "maxRunners": 1 }), 1);
    scene.script.holds = Some(is_removal);
    scene.edit(json!({ "minRunners": 0 }));
    scene.run_until(130, |scene| scene.held() > 0);
    scene.edit_pod(&scene.first_pod(), |pod| pod["metadata"]["labels"] = json!({}));
    scene.listener = live(1, 0);
    scene.run(5);
    assert_eq!(scene.pods().len(), 1);
}

#[test]
fn a_removal_that_is_skipped_as_overdue_keeps_its_back_off_and_its_problem() {
    let mut scene = Scene::running(json!({ "scaleDownDelay": "0s" }), 1);
    scene.script.failure = Some((|call| matches!(call, Call::DeletePod { .. }), FaultKind::Refused));
    let attempts = |scene: &Scene| scene.graces().len();
    scene.edit(json!({ "minRunners": 0, "maxRunners": 0 }));
    // They fail 1 and 2 s apart, and the next is due in 4 s.
    scene.run_until(10, |scene| attempts(scene) == 3);
    assert!(scene.reasons().contains(&Reason::KubernetesRefused));

    scene.script.permit_takes = Some(4 * SECOND);
    scene.run(4);
    scene.script.permit_takes = None;
    scene.run(3);
    assert_eq!((attempts(&scene), scene.model().tally.skipped_removals), (3, 0));
    // The overdue one makes no call. Its back-off has run out, so the next is planned at once, and held here.
    scene.script.holds = Some(is_removal);
    scene.run(1);
    assert_eq!((attempts(&scene), scene.model().tally.skipped_removals, scene.held()), (3, 1, 1));
    assert!(scene.reasons().contains(&Reason::KubernetesRefused), "{:?}", scene.status);

    scene.release();
    scene.act_after(0);
    assert_eq!(attempts(&scene), 4);
    assert_eq!(scene.run_until(20, |scene| attempts(scene) == 5), 8);
}
