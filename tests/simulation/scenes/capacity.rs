//! Pools that wait for a quota, a gate or a node.

use super::*;

fn capacity(scene: &Scene) -> usize {
    scene.capacities[SET]
}

#[test]
fn a_full_quota_is_a_wait_that_wastes_one_registration_and_ends_as_soon_as_a_pod_does() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.set_quota(3);
    scene.listener = live(10, 0);
    scene.run(90);
    assert_eq!(
        (scene.pods().len(), scene.count(Call::Register), scene.reasons()),
        (3, 4, vec![Reason::WaitingForQuota])
    );
    assert!(
        scene.is(READY) && !scene.is(DEGRADED) && scene.count(Call::CheckPod) < 15,
        "{}",
        scene.count(Call::CheckPod)
    );

    scene.lose_pod(&scene.pod_names()[0]);
    scene.run_until(2, |scene| scene.pods().len() == 3);
    scene.set_quota(100);
    scene.run_until(18, |scene| scene.pods().len() == 10 && scene.reasons().is_empty());
    assert_eq!(scene.count(Call::Register), 12);
}

fn gated() -> Scene {
    let mut scene = Scene::new(scale_set(json!({ "startupTimeout": "1m", "scaleDownDelay": "0s" })));
    scene.script.on_creation =
        Some(|pod| pod["spec"]["schedulingGates"] = json!([{ "name": "kueue.x-k8s.io/admission" }]));
    scene.start = Start::Stays(json!({ "phase": "Pending" }));
    scene
}

#[test]
fn a_gated_pod_keeps_its_place_and_its_startup_timeout_counts_from_its_admission() {
    let mut scene = gated();
    scene.listener = live(3, 0);
    scene.run(600);
    assert_eq!((scene.creations.len(), scene.is(READY), scene.is(DEGRADED)), (3, true, false));
    assert!(scene.says(Reason::WaitingForAdmission, "kueue.x-k8s.io/admission"));

    scene.start = Start::NeverRegisters;
    scene.schedule_again();
    assert_eq!(scene.run_until(70, |scene| !scene.removals.is_empty()), 61);
}

#[test]
fn the_last_pod_in_line_is_the_first_to_be_surplus() {
    let mut scene = gated();
    for assigned in [1, 2] {
        scene.listener = live(assigned, 0);
        scene.run(2);
    }
    let first = scene.pod_names().remove(0);
    scene.listener = live(1, 0);
    scene.run_until(2, |scene| scene.pod_names() == [first.as_str()]);
}

#[test]
fn a_set_without_room_offers_one_job_keeps_its_pending_pods_and_widens_as_they_land() {
    let mut scene = Scene::new(scale_set(json!({ "maxRunners": 100, "scaleDownDelay": "0s" })));
    scene.start = Start::unschedulable();
    scene.listener = live(3, 0);
    scene.run(120);
    assert_eq!(capacity(&scene), 100);
    scene.run_until(3, |scene| capacity(scene) == 1 && scene.reasons().contains(&Reason::CapacityReduced));

    // GitHub may take the other jobs back.
    scene.listener = live(1, 0);
    scene.run(300);
    assert_eq!((scene.pods().len(), capacity(&scene)), (3, 1));
    scene.start = Start::ComesOnline;
    scene.listener = live(3, 0);
    scene.schedule_again();
    scene.run_until(1, |scene| capacity(scene) == 3 + 8);
    scene.listener = live(11, 0);
    scene.run_until(3, |scene| capacity(scene) == 100 && scene.reasons().is_empty());
}

#[test]
fn a_node_autoscaler_always_has_the_pending_pods_that_jobs_need() {
    let mut scene = Scene::new(scale_set(json!({ "startupTimeout": "1m" })));
    scene.start = Start::unschedulable();
    scene.listener = live(3, 0);
    scene.run(1);
    for _ in 0..1000 {
        scene.run(1);
        assert!(scene.pod_names().len() >= 3);
    }
    assert_eq!(scene.removals.clone(), [Cause::Unschedulable; 4]);
    assert!(scene.says(Reason::Unschedulable, "no nodes") && scene.is(DEGRADED));
}

#[test]
fn a_rollout_makes_room_in_a_quota_that_its_own_pods_fill() {
    let mut scene = Scene::running(json!({ "minRunners": 3 }), 3);
    let old = scene.pod_names();
    scene.set_quota(3);
    scene.edit(json!({ "labels": ["new"] }));
    scene.run_until(600, |scene| scene.has_replaced(&old, 3) && scene.reasons().is_empty());
    assert_eq!(scene.fewest_online, 2);
}

#[test]
fn a_rollout_behind_a_gate_gives_up_one_runner_and_no_more() {
    let mut scene = Scene::running(json!({ "minRunners": 3 }), 3);
    scene.script.on_creation = gated().script.on_creation;
    scene.start = gated().start;
    scene.edit(json!({ "labels": ["new"] }));
    scene.run(1200);
    assert_eq!((scene.online(), &scene.removals[..]), (2, &[Cause::Outdated][..]));
}

#[test]
fn a_pod_that_younger_ones_have_passed_reduces_no_capacity() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.start = Start::unschedulable();
    scene.listener = live(1, 0);
    scene.run(60);
    scene.start = Start::ComesOnline;
    scene.waiting_jobs = 1;
    scene.listener = live(2, 0);
    scene.run(2);
    scene.listener = live(2, 1);
    scene.run(200);
    assert_eq!(capacity(&scene), 10);
}
