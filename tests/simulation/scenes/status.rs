//! What a pool says in its conditions and Events.

use super::*;

#[test]
fn a_full_pool_says_so_through_the_gap_between_two_jobs() {
    let mut scene = Scene::new(scale_set(json!({ "maxRunners": 2 })));
    scene.listener = live(2, 0);
    scene.waiting_jobs = 2;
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
fn a_pool_with_no_job_left_is_not_at_its_maximum() {
    let mut scene = Scene::new(scale_set(json!({ "maxRunners": 1 }))).with_runners(0, 1);
    scene.listener = live(1, 1);
    scene.after(1);
    assert!(scene.says(Reason::AtMaxRunners, ""));
    scene.listener = live(0, 0);
    scene.erase_pods();
    scene.after(1);
    assert!(!scene.says(Reason::AtMaxRunners, ""));
}

#[test]
fn a_pod_that_dies_gets_one_event_and_none_beside_that_of_its_job() {
    for terminated in [json!({ "exitCode": 137, "reason": "OOMKilled" }), json!({ "exitCode": 1 })] {
        let events = [(1, 0), (0, 1)].map(|(idle, busy)| {
            let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(idle, busy);
            scene.after(1);
            scene.set_runner(&scene.first_pod(), json!({ "terminated": terminated }));
            scene.after(1);
            scene.warnings().len()
        });
        assert_eq!(events, [1, 0]);
    }
}

#[test]
fn a_pod_that_failed_with_no_message_still_says_why() {
    let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(1, 0);
    scene.after(1);
    let disruption = json!({ "type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC" });
    scene.set_status(&scene.first_pod(), json!({ "phase": "Failed", "conditions": [disruption] }));
    scene.after(1);
    assert!(scene.warnings()[0].contains("failed (DeletionByPodGC)"), "{:?}", scene.warnings());
}
