//! Pools that wait for a quota, a gate or a node, and pools that are full.

use super::*;

fn from_zero(fields: Value) -> Scene {
    let mut spec = json!({ "registration": "ScaleSet", "minRunners": 0 });
    cluster::merge(&mut spec, &fields);
    Scene::new(spec)
}

fn capacity(scene: &Scene) -> usize {
    scene.capacities["default/pool"]
}

#[test]
fn a_full_quota_is_a_wait_that_wastes_one_registration_and_ends_as_soon_as_a_pod_does() {
    let mut scene = from_zero(json!({}));
    (scene.cluster.quota, scene.listener) = (Some(3), live(10, 0));
    scene.run(90);
    assert_eq!((scene.pods.len(), scene.cluster.registrations, scene.reasons()), (3, 4, vec![Reason::WaitingForQuota]));
    assert!(scene.is(READY) && !scene.is(DEGRADED) && scene.cluster.dry_runs < 15, "{}", scene.cluster.dry_runs);

    scene.lose_pod(&scene.pod_names()[0]);
    scene.run_until(2, |scene| scene.pods.len() == 3);
    scene.cluster.quota = Some(100);
    scene.run_until(18, |scene| scene.pods.len() == 10 && scene.reasons().is_empty());
    assert_eq!(scene.cluster.registrations, 12);
}

fn gated() -> Scene {
    let mut scene = from_zero(json!({ "startupTimeout": "1m", "scaleDownDelay": "0s" }));
    scene.cluster.on_creation =
        Some(|pod| pod["spec"]["schedulingGates"] = json!([{ "name": "kueue.x-k8s.io/admission" }]));
    scene.cluster.start = Start::Stays(json!({ "phase": "Pending" }));
    scene
}

#[test]
fn a_gated_pod_keeps_its_place_and_its_startup_timeout_counts_from_its_admission() {
    let mut scene = gated();
    scene.listener = live(3, 0);
    scene.run(600);
    assert_eq!((scene.cluster.creations.len(), scene.is(READY), scene.is(DEGRADED)), (3, true, false));
    assert!(scene.says(Reason::WaitingForAdmission, "kueue.x-k8s.io/admission"));

    scene.cluster.start = Start::NeverRegisters;
    scene.schedule_again();
    assert_eq!(scene.run_until(70, |scene| !scene.cluster.removals.is_empty()), 61);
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
    let mut scene = from_zero(json!({ "maxRunners": 100, "scaleDownDelay": "0s" }));
    (scene.cluster.start, scene.listener) = (Start::unschedulable(), live(3, 0));
    scene.run(120);
    assert_eq!(capacity(&scene), 100);
    scene.run_until(3, |scene| capacity(scene) == 1 && scene.reasons().contains(&Reason::CapacityReduced));

    // GitHub may take the other jobs back.
    scene.listener = live(1, 0);
    scene.run(300);
    assert_eq!((scene.pods.len(), capacity(&scene)), (3, 1));
    (scene.cluster.start, scene.listener) = (Start::ComesOnline, live(3, 0));
    scene.schedule_again();
    scene.run_until(1, |scene| capacity(scene) == 3 + 8);
    scene.listener = live(11, 0);
    scene.run_until(3, |scene| capacity(scene) == 100 && scene.reasons().is_empty());
}

#[test]
fn a_node_autoscaler_always_has_the_pending_pods_that_jobs_need() {
    let mut scene = from_zero(json!({ "startupTimeout": "1m" }));
    (scene.cluster.start, scene.listener) = (Start::unschedulable(), live(3, 0));
    scene.run(1);
    for _ in 0..1000 {
        scene.run(1);
        assert!(scene.pod_names().len() >= 3);
    }
    assert_eq!(scene.cluster.removals, [Cause::Unschedulable; 4]);
    assert!(scene.says(Reason::Unschedulable, "no nodes") && scene.is(DEGRADED));
}

#[test]
fn a_full_pool_says_so_through_the_gap_between_two_jobs() {
    let mut scene = from_zero(json!({ "maxRunners": 2 }));
    (scene.listener, scene.cluster.waiting_jobs) = (live(2, 0), 2);
    scene.run(2);
    scene.listener = live(2, 2);
    scene.run(100);
    let is_full = |scene: &Scene| scene.says(Reason::AtMaxRunners, "maxRunners (2)");
    assert!(is_full(&scene) && !scene.is(DEGRADED));
    assert_eq!(scene.status.condition(DEGRADED).unwrap().reason, "AtMaxRunners");
    scene.finish_only_job(&scene.pod_names()[0]);
    scene.listener = live(1, 1);
    assert_eq!(scene.run_until(40, |scene| !is_full(scene)), 31);
}

#[test]
fn a_pool_at_zero_learns_that_its_pod_would_be_refused_and_that_it_would_be_no_longer() {
    let mut scene = from_zero(json!({}));
    scene.cluster.refusal = Some(("", "serviceaccount \"ci\" not found"));
    scene.run_until(1805, |scene| scene.says(Reason::PodRefused, "serviceaccount") && !scene.is(READY));
    scene.run(300);
    scene.cluster.refusal = None;
    scene.run_until(62, |scene| scene.is(READY) && scene.reasons().is_empty());
    assert!(scene.cluster.dry_runs < 15 && scene.cluster.registrations == 0);
}

#[test]
fn a_pool_names_the_pool_that_holds_its_scale_set() {
    let mut scene = from_zero(json!({}));
    scene.listener = ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() };
    let other = PoolKey { namespace: "team-b".into(), name: "pool".into() };
    scene.shared.set_session(&other, ScaleSetId::of(&scene.pool).as_ref());
    scene.run_until(1, |scene| scene.says(Reason::ScaleSetTaken, "Pool team-b/pool") && !scene.is(READY));
    scene.shared.forget(&other);
    scene.run_until(1, |scene| scene.reasons() == [Reason::StandingBy]);
}

#[test]
fn a_spare_runner_is_watched_closely_only_where_that_costs_no_quota() {
    let mut scene = Scene::running(json!({ "registration": "JIT" }), 1);
    assert_eq!(scene.after(1).look_within.as_secs(), 60);
    scene.listing_is_cheap = true;
    assert_eq!(scene.after(1).look_within.as_secs(), 8);
}

#[test]
fn a_rollout_makes_room_in_a_quota_that_its_own_pods_fill() {
    let mut scene = Scene::running(json!({ "minRunners": 3 }), 3);
    let old = scene.pod_names();
    scene.cluster.quota = Some(3);
    scene.edit(json!({ "labels": ["new"] }));
    scene.run_until(600, |scene| scene.has_replaced(&old, 3) && scene.reasons().is_empty());
    assert_eq!(scene.cluster.fewest_online, 2);
}

#[test]
fn a_rollout_behind_a_gate_gives_up_one_runner_and_no_more() {
    let mut scene = Scene::running(json!({ "minRunners": 3 }), 3);
    (scene.cluster.on_creation, scene.cluster.start) = (gated().cluster.on_creation, gated().cluster.start);
    scene.edit(json!({ "labels": ["new"] }));
    scene.run(1200);
    assert_eq!((scene.online(), &scene.cluster.removals[..]), (2, &[Cause::Outdated][..]));
}

#[test]
fn a_pod_that_younger_ones_have_passed_reduces_no_capacity() {
    let mut scene = from_zero(json!({}));
    (scene.cluster.start, scene.listener) = (Start::unschedulable(), live(1, 0));
    scene.run(60);
    (scene.cluster.start, scene.cluster.waiting_jobs, scene.listener) = (Start::ComesOnline, 1, live(2, 0));
    scene.run(2);
    scene.listener = live(2, 1);
    scene.run(200);
    assert_eq!(capacity(&scene), 10);
}
