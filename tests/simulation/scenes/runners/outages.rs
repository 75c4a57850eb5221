//! GitHub goes away, and some runners do not come back with it.

use super::*;

#[test]
fn an_outage_destroys_nothing_and_the_runners_that_it_left_deaf_are_replaced_after_it() {
    for registration in REGISTRATIONS {
        let spec = json!({ "registration": registration, "minRunners": 3, "maxRunners": 3, "startupTimeout": "1m" });
        let mut scene = Scene::running(spec, 3);
        let before = scene.pod_names();
        scene.begin(Fault::GitHubOutage);
        scene.lose_registration(&before[0]);
        scene.runner(&before[1]).connected = false;
        for _ in 0..120 {
            let plan = scene.after(1);
            assert!(plan.removals().is_empty() && plan.prunes().is_empty(), "{registration}");
        }
        scene.run(10);
        assert!(scene.says(Reason::GitHubUnavailable, "no answer"), "{:?}", scene.status);
        assert_eq!((scene.pod_names(), scene.creations.len(), scene.runner_count()), (before.clone(), 3, 2));

        scene.end(Fault::GitHubOutage);
        scene.run_until(80, |scene| {
            scene.has_replaced(&before[..2], 3) && scene.runner_count() == 3 && !scene.is(DEGRADED)
        });
        assert!(scene.has_pod(&before[2]), "{registration} lost its sound runner");
    }
}

#[test]
fn old_runners_wait_out_an_outage_and_are_replaced_after_it() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "maxRunnerAge": "5m" }), 1);
    let old = scene.pod_names();
    scene.begin(Fault::GitHubOutage);
    scene.run(600);
    assert_eq!((scene.pod_names(), scene.reasons()), (old.clone(), vec![Reason::GitHubUnavailable]));
    scene.end(Fault::GitHubOutage);
    scene.run_until(180, |scene| scene.has_replaced(&old, 1));
}

#[test]
fn a_rollout_resumes_after_an_outage_and_a_restart() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 2 }), 2);
    let old = scene.pod_names();
    scene.begin(Fault::GitHubOutage);
    scene.edit(json!({ "podTemplateSpec": template("runner:2", "Never") }));
    scene.run(300);
    assert_eq!((scene.pod_names(), scene.reasons()), (old.clone(), vec![Reason::GitHubUnavailable]));
    assert_eq!(scene.status.observed_generation, Some(scene.pool().generation));
    scene.restart();
    scene.end(Fault::GitHubOutage);
    scene.run_until(180, |scene| scene.has_replaced(&old, 2));
    assert_eq!(scene.fewest_online, 2);
}
