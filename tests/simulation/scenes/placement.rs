//! `fallback`.

use super::*;

/// Three pods of this placement are taken away in their jobs.
fn lose_three_jobs(scene: &mut Scene, placement: Placement) {
    let pods = [(); 3].map(|()| scene.name());
    for pod in &pods {
        scene.add_pod_as(SUBJECT, pod, placement);
        scene.add_runner(pod, true, true);
    }
    scene.after(0);
    for pod in &pods {
        scene.lose_pod(pod);
        scene.lose_registration(pod);
    }
    scene.after(0);
}

fn spot_pool(min: usize, max: usize) -> Scene {
    let fallback = json!({ "after": "1m", "nodeSelector": { "capacity": "on-demand" } });
    Scene::new(json!({ "registration": "ScaleSet", "minRunners": min, "maxRunners": max, "fallback": fallback }))
}

/// Primary, then fallback.
fn placements(scene: &Scene) -> [usize; 2] {
    scene.status.placements.map(|pods| [pods.primary, pods.fallback]).unwrap_or_default()
}

#[test]
fn pods_that_find_no_node_are_replaced_within_the_maximum_and_the_pool_returns_by_itself() {
    for max in [2, 5] {
        let mut scene = spot_pool(2, max);
        scene.start = Start::unschedulable();
        let took = scene.run_until(70, |scene| scene.has_settled_at(2));
        assert!(
            took > 60 && placements(&scene) == [0, 2] && scene.reasons() == [Reason::FallingBack],
            "{:?}",
            scene.status
        );

        scene.fewest_online = 2;
        scene.run(1200);
        // Probes come after 1, 2, 4 and 8 minutes, and only in a full pool does each take a runner's place.
        let probes = scene.removals.iter().filter(|cause| **cause == Cause::Unschedulable).count() - 2;
        assert_eq!((probes, scene.fewest_online, scene.is(DEGRADED)), (4, if max == 2 { 1 } else { 2 }, false));

        scene.start = Start::ComesOnline;
        scene.run_until(1200, |scene| {
            placements(scene) == [2, 0] && scene.has_settled_at(2) && scene.reasons().is_empty()
        });
        assert!(scene.peak_pods <= max);
    }
}

#[test]
fn no_job_waits_for_a_probe_or_for_the_primary_placement_once_it_has_failed() {
    let mut scene = spot_pool(0, 5);
    scene.start = Start::unschedulable();
    scene.listener = live(1, 0);
    scene.waiting_jobs = 1;
    scene.run_until(70, |scene| scene.status.busy == Some(1));
    scene.listener = live(2, 1);
    scene.waiting_jobs = 1;
    scene.run_until(3, |scene| scene.status.busy == Some(2));
    scene.listener = live(2, 2);
    scene.run(60);
    scene.listener = live(3, 2);
    scene.waiting_jobs = 1;
    scene.run_until(4, |scene| scene.status.busy == Some(3));
    assert_eq!(placements(&scene), [1, 3]);
}

#[test]
fn three_lost_jobs_take_the_primary_placement_out_of_use_for_half_an_hour() {
    let mut scene = spot_pool(0, 5);
    for (placement, falls_back) in [(Placement::Fallback, false), (Placement::Primary, true)] {
        lose_three_jobs(&mut scene, placement);
        scene.run(1);
        assert_eq!(scene.says(Reason::FallingBack, "lost several jobs"), falls_back);
    }
    scene.edit(json!({ "minRunners": 1 }));
    scene.run_until(3, |scene| placements(scene) == [0, 1]);
    assert!(scene.run_until(1900, |scene| placements(scene)[0] == 1) > 1790);
}

#[test]
fn neither_placements_failures_back_the_other_off() {
    let mut scene = spot_pool(1, 5);
    scene.start = Start::Exits(1);
    scene.run_until(15, |scene| scene.has_settled_at(1));
    assert!(scene.says(Reason::FallingBack, "exit code 1") && placements(&scene) == [0, 1]);
    scene.run(1000);
    scene.edit(json!({ "minRunners": 3 }));
    scene.run_until(4, |scene| scene.online() == 3);

    let mut scene = spot_pool(1, 5);
    lose_three_jobs(&mut scene, Placement::Primary);
    scene.script.refusal = Some(("on-demand", "a policy forbids it"));
    scene.run_until(5, |scene| scene.has_settled_at(1));
    assert_eq!(placements(&scene), [1, 0]);
}

#[test]
fn a_new_leader_goes_on_falling_back_and_a_new_fallback_replaces_only_its_own_pods() {
    let mut scene = spot_pool(1, 5);
    scene.run(70);
    let primary = scene.pod_names().remove(0);
    scene.start = Start::unschedulable();
    scene.edit(json!({ "minRunners": 2 }));
    scene.run_until(70, |scene| scene.has_settled_at(2));
    scene.restart();
    scene.edit(json!({ "minRunners": 3 }));
    scene.run_until(6, |scene| scene.online() == 3);

    let old: Vec<_> = scene.pods().into_iter().filter(|pod| pod.placement == Placement::Fallback).collect();
    scene.edit(json!({ "fallback": { "nodeSelector": { "capacity": "reserved" } } }));
    scene.run_until(400, |scene| !old.iter().any(|pod| scene.has_pod(&pod.name)) && scene.online() == 3);
    assert!(scene.has_pod(&primary));
}

#[test]
fn no_job_waits_for_a_probe_that_is_held_at_a_gate() {
    let mut scene = spot_pool(0, 5);
    lose_three_jobs(&mut scene, Placement::Primary);
    scene.run(1801);
    scene.start = Start::Stays(json!({ "phase": "Pending" }));
    scene.script.on_creation = Some(|pod| {
        if pod["spec"]["nodeSelector"].is_null() {
            pod["spec"]["schedulingGates"] = json!([{ "name": "kueue.x-k8s.io/admission" }]);
        }
    });
    scene.listener = live(1, 0);
    scene.waiting_jobs = 1;
    scene.run_until(7, |scene| scene.status.busy == Some(1) && placements(scene) == [1, 1]);
}

#[test]
fn a_pool_whose_placements_both_fail_backs_off_and_uses_whichever_recovers() {
    let refused: fn(&mut Scene) = |scene| scene.script.refusal = Some(("on-demand", "a policy forbids it"));
    let crashing: fn(&mut Scene) = |scene| scene.fallback_start = Start::Exits(1);
    for (max, fail, recovers) in [1, 5]
        .into_iter()
        .flat_map(|max| [refused, crashing].map(|fail| (max, fail)))
        .flat_map(|(max, fail)| [Placement::Primary, Placement::Fallback].map(|it| (max, fail, it)))
    {
        let mut scene = spot_pool(1, max);
        scene.edit(json!({ "fallback": { "after": "20s" } }));
        scene.start = Start::unschedulable();
        scene.after(0);
        fail(&mut scene);
        scene.run(1800);
        scene.creations.clear();
        scene.run(1800);
        // One pod of each placement in five minutes.
        assert!((5..=13).contains(&scene.creations.len()), "{max}: {:?}", scene.creations);

        if recovers == Placement::Primary {
            scene.start = Start::ComesOnline;
            scene.schedule_again();
        } else {
            scene.script.refusal = None;
            scene.fallback_start = Start::ComesOnline;
        }
        scene.run_until(310, |scene| scene.online() == 1);
    }
}

#[test]
fn pods_that_find_no_node_in_the_fallback_either_return_together() {
    for max in [8, 20] {
        let mut scene = spot_pool(8, max);
        scene.start = Start::unschedulable();
        scene.fallback_start = Start::unschedulable();
        scene.run_until(70, |scene| placements(scene) == [0, 8]);
        scene.creations.clear();
        scene.run(400);
        // Two probes, and a pod of the fallback in place of each.
        assert_eq!(scene.creations.len(), 4);

        scene.start = Start::ComesOnline;
        scene.run_until(300, |scene| placements(scene) == [8, 0] && scene.has_settled_at(8));
    }
}

#[test]
fn one_failed_call_does_not_count_against_the_fallback() {
    let mut scene = spot_pool(0, 1);
    lose_three_jobs(&mut scene, Placement::Primary);
    scene.run(1);
    scene.edit(json!({ "minRunners": 1 }));
    scene.script.failure = Some((|call| *call == Call::Register, FaultKind::Unsure));
    scene.run(1);
    assert_eq!(scene.count(Call::Register), 1);
    scene.script.failure = None;
    assert_eq!(scene.after(0).creations(), 0);
    scene.run_until(3, |scene| placements(scene) == [0, 1]);
}

#[test]
fn a_refusal_of_the_fallback_is_shown_while_a_probe_has_the_only_slot() {
    let mut scene = spot_pool(1, 1);
    // The dry run passes, so only a real creation can be refused.
    scene.after(0);
    scene.start = Start::unschedulable();
    scene.script.refusal = Some(("on-demand", "a policy forbids it"));
    scene.run_until(70, |scene| scene.says(Reason::PodRefused, "a policy"));
    for second in 0..1200 {
        scene.run(1);
        assert!(scene.says(Reason::PodRefused, "a policy"), "after {second} s: {:?}", scene.status);
    }
}
