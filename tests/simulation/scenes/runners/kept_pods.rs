//! `keepFailedPods`.

use super::*;

/// Returns the name of the busy pod that has crashed.
fn crash_in_a_job(scene: &mut Scene) -> String {
    scene.waiting_jobs = 1;
    scene.run_until(10, |scene| scene.status.busy == Some(1));
    let name = scene.runner_names_if(|runner| runner.holds_job)[0].to_string();
    scene.exit(&name, 1);
    scene.set_busy(&name, false);
    scene.run(2);
    name
}

fn stop_sidecars(scene: &mut Scene, name: &str) {
    assert_eq!(scene.manifest(name)["spec"]["activeDeadlineSeconds"], 1);
    let runner = json!({ "name": "runner", "state": { "terminated": { "exitCode": 1 } } });
    scene.set_status(name, json!({ "phase": "Failed", "containerStatuses": [runner] }));
}

fn pool_of_one() -> Scene {
    Scene::running(json!({ "registration": "JIT", "maxRunners": 1, "keepFailedPods": "10m" }), 1)
}

#[test]
fn a_kept_pod_holds_no_slot_or_runner_and_goes_on_time_across_a_restart() {
    let mut scene = pool_of_one();
    let name = crash_in_a_job(&mut scene);
    stop_sidecars(&mut scene, &name);
    scene.run(298);
    assert!(!scene.is_registered(&name) && !scene.pod(&name).marks.busy);
    assert_eq!((scene.online(), scene.pods().len()), (1, 2));
    scene.restart();
    assert!((300..=303).contains(&scene.run_until(310, |scene| !scene.has_pod(&name))));
}

#[test]
fn only_the_last_ten_stay() {
    let mut scene = pool_of_one();
    let mut names = Vec::new();
    for _ in 0..12 {
        names.push(crash_in_a_job(&mut scene));
        stop_sidecars(&mut scene, &names[names.len() - 1]);
    }
    scene.run(2);
    assert_eq!(names.iter().filter(|name| !scene.has_pod(name)).collect::<Vec<_>>(), [&names[0], &names[1]]);
}

#[test]
fn a_pod_whose_sidecars_do_not_stop_is_not_kept() {
    let mut scene = pool_of_one();
    let name = crash_in_a_job(&mut scene);
    assert!(scene.run_until(125, |scene| !scene.has_pod(&name)) > 100);
}
