//! Pods that a webhook, a person or a restore has changed.

use super::*;
use crate::{admission::replace_annotations, github::Maker};

fn of_two(registration: &str) -> Scene {
    Scene::new(json!({ "registration": registration, "minRunners": 2, "maxRunners": 2 }))
}

fn replace_labels(pod: &mut Value) {
    pod["metadata"]["labels"] = json!({ "team": "a" });
}

fn change_revision(pod: &mut Value) {
    pod["metadata"]["annotations"][keys::REVISION] = "another".into();
}

fn change_label(pod: &mut Value) {
    pod["metadata"]["labels"][keys::POOL] = "another".into();
}

const MUTATIONS: [fn(&mut Value); 5] = [replace_annotations, replace_labels, change_revision, change_label, drop_owner];

#[test]
fn what_admission_takes_from_a_pod_is_put_back_and_named() {
    for (registration, mutate) in REGISTRATIONS.into_iter().flat_map(|kind| MUTATIONS.map(|mutate| (kind, mutate))) {
        let mut scene = of_two(registration);
        scene.script.on_creation = Some(mutate);
        scene.run(70);
        assert!(scene.has_settled_at(2) && !scene.is(DEGRADED), "{registration}: {:?}", scene.status);
        assert_eq!((scene.creations.len(), scene.reasons()), (2, vec![Reason::PodAltered]));

        scene.restart();
        scene.run(10);
        assert_eq!((scene.creations.len(), scene.status.outdated, scene.reasons()), (2, Some(0), vec![]));
    }
}

#[test]
fn a_webhook_that_undoes_every_patch_costs_few_patches_and_no_pod_beyond_the_maximum() {
    for (registration, mutate) in REGISTRATIONS.into_iter().flat_map(|kind| MUTATIONS.map(|mutate| (kind, mutate))) {
        let mut scene = of_two(registration);
        scene.script.on_creation = Some(mutate);
        scene.script.on_patch = Some(mutate);
        scene.run(600);
        assert!(scene.has_settled_at(2) && scene.is(DEGRADED), "{registration}: {:?}", scene.status);
        assert_eq!((scene.creations.len(), scene.reasons()), (2, vec![Reason::PodAltered]));
        assert!(scene.count(Call::PatchPod) < 16, "{} patches", scene.count(Call::PatchPod));

        scene.restart();
        scene.run(600);
        assert!(scene.has_settled_at(2) && scene.creations.len() <= 4, "{registration}: {:?}", scene.status);
        assert_eq!(scene.peak_pods, 2);
    }
}

#[test]
fn a_pod_that_cannot_keep_its_label_is_still_replaced_after_its_job() {
    let mut scene = of_two("JIT");
    scene.script.on_creation = Some(replace_labels);
    scene.script.on_patch = Some(replace_labels);
    scene.run(10);
    let used = scene.pod_names();
    scene.waiting_jobs = 2;
    scene.run_until(2, |scene| scene.status.busy == Some(2));
    used.iter().for_each(|name| scene.finish_only_job(name));
    scene.script.on_creation = None;
    scene.script.on_patch = None;
    scene.run_until(25, |scene| scene.has_replaced(&used, 2) && !scene.is(DEGRADED));
    assert_eq!((scene.peak_pods, &scene.removals[..]), (2, &[Cause::Finished; 2][..]));
}

#[test]
fn a_busy_pod_whose_label_is_stripped_keeps_its_slot_and_gets_the_label_back() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 4, "maxRunners": 4 }), 4);
    scene.waiting_jobs = 9;
    scene.run(2);
    scene.edit_pod(&scene.first_pod(), replace_labels);
    scene.run(3);
    let pod = scene.pod(&scene.first_pod());
    assert_eq!((&*pod.pool_label, pod.marks.busy, scene.creations.len()), ("pool", true, 4));
    assert!(scene.says(Reason::PodAltered, &pod.name));
}

#[test]
fn a_pod_that_is_given_another_controller_still_counts() {
    let mut scene = of_two("JIT");
    scene.script.on_creation = Some(|pod| pod["metadata"]["ownerReferences"][0]["kind"] = "Workload".into());
    scene.run(60);
    assert_eq!((scene.creations.len(), scene.reasons()), (2, vec![Reason::PodAltered]));
}

#[test]
fn a_pod_that_is_admitted_without_its_guard_makes_the_pool_degraded() {
    let mut scene = of_two("JIT");
    scene.script.on_creation = Some(|pod| pod["spec"]["terminationGracePeriodSeconds"] = 30.into());
    scene.run(5);
    assert!(scene.is(DEGRADED) && scene.says(Reason::PodAltered, "job guard"), "{:?}", scene.status);
}

#[test]
fn pods_that_are_gone_before_the_watch_shows_them_back_off() {
    let mut scene = of_two("Token");
    for _ in 0..600 {
        scene.run(1);
        scene.erase_pods();
    }
    assert!(scene.creations.len() < 16 && scene.is(DEGRADED), "{:?}", scene.creations);
}

fn restored(spec: Value, pods: usize) -> (Scene, Vec<String>) {
    let mut scene = Scene::new(spec);
    let names = Names::new("pool", "the-old-namespace");
    for _ in 0..pods {
        let name = names.new_pod(&mut scene.model_mut().random);
        scene.add_pod_as(SUBJECT, &name, Placement::Primary);
        scene.edit_pod(&name, drop_owner);
        scene.add_runner(&name, true, false);
        scene.runner(&name).maker = Maker::Backup;
        scene.model_mut().pod(&name.into()).is_restored = true;
    }
    let names = scene.pod_names();
    (scene, names)
}

#[test]
fn restored_pods_count_and_are_replaced() {
    for registration in REGISTRATIONS {
        let (mut scene, old) = restored(json!({ "registration": registration, "minRunners": 3, "maxRunners": 3 }), 3);
        scene.run(1);
        assert!(scene.says(Reason::PodAltered, "backup"), "{:?}", scene.status);
        scene.run_until(400, |scene| scene.has_replaced(&old, 3) && scene.runner_count() == 3);
        assert_eq!(scene.peak_pods, 3);
    }
}

#[test]
fn draining_restored_pods_leaves_the_runners_that_their_originals_keep_online() {
    for drain_timeout in ["1h", "0s"] {
        let spec = json!({ "registration": "JIT", "minRunners": 0, "maxRunners": 0, "drainTimeout": drain_timeout });
        let (mut scene, _) = restored(spec, 3);
        for _ in 0..600 {
            scene.act_after(1);
            scene.pod_names_if(|pod| pod.terminating).iter().for_each(|pod| scene.erase_pod(pod));
        }
        assert_eq!((scene.pods().len(), scene.online(), scene.status.orphans), (0, 3, Some(0)));
    }
}

#[test]
fn a_job_that_starts_before_its_pod_is_found_still_marks_it() {
    let mut scene = Scene::new(json!({ "registration": "ScaleSet" }));
    scene.script.has_busy_flags = false;
    scene.script.on_creation = Some(replace_labels);
    scene.run(2);
    let runner = scene.pod_names().remove(0);
    scene.tell(JobEvent::Started { runner, job: Default::default(), waited: None });
    scene.run_until(10, |scene| scene.pods()[0].marks.busy);
}
