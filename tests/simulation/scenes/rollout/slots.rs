//! When a canary gets one of the pool's slots, and when it gives that back.

use super::*;

#[test]
fn the_only_slot_goes_to_one_failed_start_and_then_to_the_jobs_that_wait() {
    let mut scene = at_zero_after_a_job(1);
    let before = scene.creations.len();
    scene.broken_start = Some(Start::waiting("ImagePullBackOff", "No such image."));
    scene.edit(image("broken"));
    scene.listener = live(1, 0);
    for _ in 0..10 {
        scene.run_until(10, |scene| pods_with(scene, "runner:1").iter().any(|pod| scene.is_registered(pod)));
        let pod = scene.pod_names().remove(0);
        scene.set_busy(&pod, true);
        scene.listener = live(1, 1);
        scene.run(30);
        scene.finish_only_job(&pod);
        scene.listener = live(1, 0);
    }
    assert_eq!((scene.creations.len(), scene.peak_pods, is_halted(&scene)), (before + 11, 1, true));
}

#[test]
fn a_pool_that_is_full_of_pods_which_no_longer_start_makes_way_for_a_canary() {
    let mut scene = Scene::running(
        json!({ "registration": "JIT", "maxRunners": 1, "podTemplateSpec": template("broken", "Never") }),
        1,
    );
    scene.broken_start = Some(Start::waiting("ImagePullBackOff", "No such image."));
    scene.finish_only_job(&scene.first_pod());
    scene.run(30);
    scene.edit(image("runner:2"));
    scene.run_until(5, |scene| pods_with(scene, "runner:2").len() == 1);
}

#[test]
fn a_canary_that_a_quota_refuses_takes_turns_with_the_pods_that_jobs_wait_for() {
    let mut scene = at_zero_after_a_job(10);
    let words = "exceeded quota: team, requested: requests.cpu=8, used: requests.cpu=4, limited: requests.cpu=10";
    scene.script.refusal = Some(("runner:large", words));
    scene.edit(image("runner:large"));
    scene.run(30);
    scene.listener = live(3, 0);
    scene.run_until(30, |scene| pods_with(scene, "runner:1").len() == 3);
    scene.run_until(600, is_halted);
    assert!(scene.says(Reason::RolloutHalted, "ResourceQuota team"));
}

#[test]
fn a_later_canary_that_is_stuck_gives_its_slot_to_a_job() {
    let mut scene = at_zero_after_a_job(1);
    scene.broken_start = Some(Start::unschedulable());
    scene.edit(image("broken"));
    scene.run_until(610, is_halted);
    scene.run(60);
    assert_eq!(pods_with(&scene, "broken").len(), 1);
    scene.listener = live(1, 0);
    scene.run_until(5, |scene| pods_with(scene, "runner:1").len() == 1);
}

#[test]
fn an_unguarded_canary_whose_runner_never_appears_gives_the_only_slot_back() {
    let mut scene = Scene::running(json!({ "maxRunners": 1, "drainTimeout": "0s", "scaleDownDelay": "0s" }), 1);
    scene.broken_start = Some(Start::NeverRegisters);
    scene.edit(image("broken"));
    scene.run_until(300, |scene| pods_with(scene, "broken").len() == 1);
    scene.run_until(900, |scene| is_halted(scene) && scene.online() == 1 && pods_with(scene, "broken").is_empty());
}

/// A `JIT` pool of two with one spare runner, whose first canary has just failed.
fn after_a_failed_canary(listing_takes: Option<SignedDuration>) -> Scene {
    let mut scene = Scene::running(json!({ "registration": "JIT", "maxRunners": 2 }), 1);
    scene.listing_takes = listing_takes;
    scene.broken_start = Some(Start::waiting("ImagePullBackOff", "No such image."));
    scene.edit(image("broken"));
    scene.run(2);
    assert_eq!((scene.creations.len(), pods_with(&scene, "broken").len()), (2, 0));
    scene
}

#[test]
fn a_pool_that_sees_no_queue_gives_a_later_canary_its_last_slot_only_once_a_listing_shows_an_idle_runner() {
    let mut scene = after_a_failed_canary(Some(SignedDuration::ZERO));
    assert!(scene.run_until(12, |scene| scene.creations.len() == 3) >= 10);

    let mut scene = after_a_failed_canary(None);
    scene.run(30);
    assert_eq!((scene.creations.len(), scene.max_listing_age()), (2, 5));
    scene.listing_takes = Some(SignedDuration::ZERO);
    scene.run_until(1, |scene| scene.creations.len() == 3);
}

#[test]
fn a_job_may_wait_unseen_behind_a_runner_that_is_starting() {
    let mut scene = after_a_failed_canary(Some(SignedDuration::ZERO));
    scene.start = Start::waiting("ContainerCreating", "");
    let spare = scene.pod_names().remove(0);
    scene.set_busy(&spare, true);
    scene.run(1);
    scene.finish_only_job(&spare);
    scene.run_until(100, |scene| scene.pod_names().len() == 1);
    let creations = scene.creations.len();
    scene.run(30);
    assert_eq!(scene.creations.len(), creations);
}

#[test]
fn a_canary_that_failed_while_no_operator_ran_counts() {
    let mut scene = at_zero_after_a_job(1);
    scene.edit(image("runner:2"));
    scene.run(2);
    scene.exit(&scene.first_pod(), 7);
    scene.restart();
    scene.listener = live(1, 0);
    scene.run(5);
    assert_eq!((pods_with(&scene, "runner:1").len(), scene.pod_names().len()), (1, 1));
}

/// A pool of one in which a job waits, and whose canary has not started with its cache volume.
fn after_a_lost_volume() -> Scene {
    let mut scene = at_zero_after_a_job(1);
    scene.edit(json!({ "cache": { "size": "1Gi", "paths": ["/cache"] } }));
    scene.start = Start::waiting("ContainerCreating", "");
    scene.edit(image("runner:2"));
    scene.listener = live(1, 0);
    scene.run_until(5, |scene| pods_with(scene, "runner:2").len() == 1);
    scene.run_until(310, |scene| scene.removals.contains(&Cause::VolumeUnusable));
    scene.start = Start::ComesOnline;
    scene.run(5);
    scene
}

#[test]
fn a_canary_that_did_not_start_with_its_volume_halts_nothing_and_its_successor_waits_for_room() {
    let mut scene = after_a_lost_volume();
    assert_eq!((pods_with(&scene, "runner:1").len(), scene.pod_names().len()), (1, 1));
    scene.listener = live(0, 0);
    scene.run_until(200, |scene| !scene.is(RECONCILING));
    assert!(!is_halted(&scene) && pods_with(&scene, "runner:2").len() == 1);
}

#[test]
fn after_a_lost_volume_and_a_refresh_a_canary_gets_the_next_free_slot() {
    let mut scene = after_a_lost_volume();
    let pod = scene.first_pod();
    scene.set_busy(&pod, true);
    scene.listener = live(2, 1);
    scene.refresh("now");
    scene.run(5);
    scene.finish_only_job(&pod);
    scene.listener = live(1, 0);
    scene.run_until(5, |scene| pods_with(scene, "runner:2").len() == 1);
}

#[test]
fn a_canary_that_keeps_restarting_without_a_job_gives_the_only_slot_back() {
    for max_age in [None, Some("2m")] {
        let spec = json!({ "maxRunners": 1, "podTemplateSpec": template("runner:1", "Always") });
        let mut scene = Scene::running(spec, 1);
        scene.edit(json!({ "podTemplateSpec": template("runner:2", "Always"), "maxRunnerAge": max_age }));
        scene.run_until(10, |scene| pods_with(scene, "runner:2").len() == 1);
        let canary = pods_with(&scene, "runner:2").remove(0);
        let ends_by = scene.second() + 640;
        while scene.pod_names() == [canary.clone()] && scene.second() < ends_by {
            scene.set_runner(&canary, json!({ "running": {} }));
            scene.bring_online(&canary);
            scene.run(3);
            scene.exit(&canary, 0);
            scene.run(30);
        }
        assert_eq!((pods_with(&scene, "runner:1").len(), is_halted(&scene)), (1, true), "{max_age:?}");
        assert!(scene.says(Reason::RolloutHalted, "without taking a job"));
    }
}

#[test]
fn an_unguarded_pod_of_the_last_working_template_that_has_no_runner_makes_way_after_a_restart_too() {
    let mut scene = Scene::running(json!({ "maxRunners": 1, "drainTimeout": "0s" }), 1);
    scene.start = Start::NeverRegisters;
    scene.lose_pod(&scene.first_pod());
    scene.run(10);
    scene.restart();
    scene.start = Start::ComesOnline;
    scene.edit(image("runner:2"));
    scene.run_until(60, |scene| pods_with(scene, "runner:2").len() == 1);
}

#[test]
fn a_pool_wakes_when_a_pod_that_has_been_starting_for_too_long_has_to_make_way() {
    let spec = json!({ "registration": "JIT", "maxRunners": 1, "startupTimeout": "100s" });
    let mut scene = Scene::running(spec, 1);
    scene.start = Start::waiting("ContainerCreating", "");
    scene.lose_pod(&scene.first_pod());
    scene.run(2);
    scene.listing_takes = None;
    scene.edit(image("runner:2"));
    scene.run(90);
    assert_eq!(scene.wakes_at(), scene.creations[1] + 100);
}

/// A pool of one whose first canary has failed, and whose job has a pod of the last working template that starts so.
fn halting_with_a_job_behind(start: Start) -> Scene {
    let mut scene = at_zero_after_a_job(1);
    scene.broken_start = Some(Start::Exits(1));
    scene.start = start;
    scene.edit(image("broken"));
    scene.listener = live(1, 0);
    scene.run_until(10, |scene| pods_with(scene, "runner:1").len() == 1);
    scene.broken_start = Some(Start::ComesOnline);
    scene
}

#[test]
fn a_pod_that_waits_for_a_node_for_a_job_does_not_make_way_for_a_later_canary() {
    let mut scene = halting_with_a_job_behind(Start::unschedulable());
    let pods = scene.pod_names();
    scene.run(300);
    assert_eq!(scene.pod_names(), pods);
}

#[test]
fn a_later_canary_keeps_the_slot_of_a_pod_that_cannot_start_though_a_job_waits() {
    let mut scene = halting_with_a_job_behind(Start::waiting("ImagePullBackOff", "No such image."));
    scene.run_until(20, |scene| pods_with(scene, "broken").iter().any(|pod| scene.is_registered(pod)));
}
