//! The last working template serves until a new one has shown that it works.

mod slots;

use gar_operator::crd::{RECONCILING, STALLED};

use super::*;

fn image(name: &str) -> Value {
    json!({ "podTemplateSpec": template(name, "Never") })
}

fn pods_with(scene: &Scene, image: &str) -> Vec<String> {
    let mut names = scene.pod_names();
    names.retain(|name| scene.manifest(name)["spec"]["containers"][0]["image"] == image);
    names
}

fn is_halted(scene: &Scene) -> bool {
    scene.reasons().contains(&Reason::RolloutHalted)
}

/// The pod of a scale set takes a job, which ends so.
fn run_job(scene: &mut Scene, pod: &str, result: JobResult) {
    scene.set_busy(pod, true);
    scene.tell(JobEvent::Started { runner: pod.into(), job: Job::default(), waited: None });
    scene.listener = live(1, 1);
    scene.run(2);
    scene.tell(JobEvent::Completed { runner: pod.into(), result, took: None });
    scene.listener = live(0, 0);
    scene.finish_only_job(pod);
    scene.run(3);
}

#[track_caller]
fn run_job_on(scene: &mut Scene, image: &str, result: JobResult) {
    scene.run_until(90, |scene| pods_with(scene, image).iter().any(|pod| scene.is_registered(pod)));
    scene.run(2);
    let pod = pods_with(scene, image).remove(0);
    run_job(scene, &pod, result);
}

/// A scale set with one spare runner of `runner:1`, on which jobs have passed.
fn in_use() -> Scene {
    let mut scene = Scene::running(scale_set(json!({ "minRunners": 1 })), 1);
    (0..3).for_each(|_| run_job_on(&mut scene, "runner:1", JobResult::Succeeded));
    scene
}

fn at_zero_after_a_job(max: usize) -> Scene {
    let mut scene = in_use();
    scene.edit(json!({ "minRunners": 0, "maxRunners": max }));
    scene.run_until(300, |scene| scene.pods().is_empty());
    scene
}

#[test]
fn each_kind_of_failed_start_halts_the_rollout_while_jobs_get_the_last_working_template() {
    for (start, evidence) in [
        (Start::waiting("ImagePullBackOff", "No such image."), "No such image."),
        (Start::waiting("CreateContainerConfigError", "No such Secret."), "No such Secret."),
        (Start::Exits(1), "exit code 1"),
        (Start::GivesUp(7), "refuses the runner version"),
        (Start::GivesUp(0), "without taking a job"),
        (Start::NeverRegisters, "not online"),
        (Start::unschedulable(), "no nodes"),
    ] {
        let mut scene = at_zero_after_a_job(10);
        scene.broken_start = Some(start);
        scene.edit(image("broken"));
        scene.run(1);
        assert!(scene.is(RECONCILING) && pods_with(&scene, "broken").len() == 1, "{evidence}");
        scene.listener = live(4, 0);
        scene.run(2);
        assert_eq!(pods_with(&scene, "runner:1").len(), 4, "{evidence}");
        scene.listener = live(0, 0);

        scene.run_until(620, is_halted);
        for words in [evidence, "image broken", "with runner:1"] {
            assert!(scene.says(Reason::RolloutHalted, words), "{words}: {:?}", scene.status);
        }
        assert!(scene.is(READY) && scene.is(STALLED) && scene.is(DEGRADED), "{:?}", scene.status);
        scene.run(5);
        assert_eq!(scene.reasons(), [Reason::RolloutHalted]);
    }
}

#[test]
fn a_template_that_admission_refuses_halts_and_wastes_no_registration() {
    let mut scene = at_zero_after_a_job(10);
    let registered = scene.count(Call::Register);
    scene.script.refusal = Some(("privileged", "a policy forbids it"));
    scene.edit(json!({ "docker": {} }));
    scene.run_until(70, is_halted);
    assert!(scene.says(Reason::RolloutHalted, "a policy forbids it") && scene.is(READY));
    assert_eq!((scene.reasons(), scene.count(Call::Register)), (vec![Reason::RolloutHalted], registered));
}

#[test]
fn a_pool_at_zero_starts_one_pod_to_prove_a_good_template_and_returns_to_zero() {
    let mut scene = at_zero_after_a_job(10);
    let creations = scene.creations.len();
    scene.edit(image("runner:2"));
    assert!(scene.run_until(70, |scene| !scene.is(RECONCILING)) > 30);
    scene.run_until(200, |scene| scene.pods().is_empty());
    assert_eq!(scene.creations.len(), creations + 1);
    scene.listener = live(3, 0);
    scene.run(1);
    assert_eq!((pods_with(&scene, "runner:2").len(), scene.reasons()), (3, vec![]));
}

#[test]
fn pods_that_jobs_wait_for_are_not_replaced_when_the_new_template_takes_over() {
    let mut scene = in_use();
    scene.edit(image("runner:2"));
    scene.run(3);
    let canary = pods_with(&scene, "runner:2").remove(0);
    scene.set_busy(&pods_with(&scene, "runner:1").remove(0), true);
    scene.set_busy(&canary, true);
    scene.start = Start::waiting("ContainerCreating", "");
    scene.listener = live(4, 2);
    scene.run(2);
    let awaited = pods_with(&scene, "runner:1");
    assert_eq!(awaited.len(), 3);
    scene.tell(JobEvent::Completed { runner: canary.clone(), result: JobResult::Succeeded, took: None });
    scene.finish_only_job(&canary);
    scene.listener = live(3, 1);
    scene.run(20);
    assert_eq!((scene.pod_names(), scene.is(RECONCILING)), (awaited, false));
}

#[test]
fn attempts_back_off_and_come_at_once_after_a_refresh_or_an_edit() {
    let mut scene = at_zero_after_a_job(10);
    let before = scene.creations.len();
    scene.broken_start = Some(Start::Exits(1));
    scene.edit(image("broken"));
    scene.run(HOUR);
    let gaps: Vec<_> = scene.creations[before..].windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.is_sorted() && gaps[0] >= 10 && (600..620).contains(gaps.last().unwrap()), "{gaps:?}");

    let attempts = scene.creations.len();
    scene.edit(json!({ "maxRunners": 9 }));
    scene.run(1);
    assert_eq!((scene.creations.len(), is_halted(&scene)), (attempts + 1, false));
    scene.run(200);
    scene.broken_start = None;
    scene.refresh("now");
    scene.run_until(70, |scene| !is_halted(scene) && !scene.is(RECONCILING));
    assert_eq!(pods_with(&scene, "broken").len(), 1);
}

#[test]
fn a_halt_and_the_last_working_template_outlive_the_operator() {
    let mut scene = at_zero_after_a_job(10);
    scene.broken_start = Some(Start::Exits(1));
    scene.edit(image("broken"));
    scene.run_until(70, is_halted);
    scene.restart();
    scene.listener = live(3, 0);
    scene.run(2);
    assert_eq!((is_halted(&scene), pods_with(&scene, "runner:1").len(), scene.pod_names().len()), (true, 3, 3));
    assert_eq!(scene.model().sites[SUBJECT].rollouts.revisions.len(), 1);
}

#[test]
fn first_jobs_that_all_fail_halt_a_template_that_had_taken_over_until_one_passes() {
    let mut scene = in_use();
    scene.edit(image("runner:2"));
    scene.run_until(200, |scene| pods_with(scene, "runner:1").is_empty());
    for _ in 0..3 {
        assert!(!is_halted(&scene));
        run_job_on(&mut scene, "runner:2", JobResult::Failed);
    }
    assert!(scene.says(Reason::RolloutHalted, "No job has passed") && scene.is(STALLED));
    // With no job in between, every job of a quiet pool would be the canary's.
    scene.run(HOUR);
    assert_eq!((pods_with(&scene, "runner:1").len(), scene.pod_names().len()), (1, 1));

    (0..2).for_each(|_| run_job_on(&mut scene, "runner:1", JobResult::Succeeded));
    scene.run(600);
    assert!(is_halted(&scene), "a start proves nothing now");
    run_job_on(&mut scene, "runner:2", JobResult::Succeeded);
    assert!(!is_halted(&scene) && !scene.is(RECONCILING));
    scene.run_until(200, |scene| pods_with(scene, "runner:1").is_empty());
}

#[test]
fn jobs_that_fail_on_the_last_working_template_too_halt_nothing_until_there_are_ten() {
    let mut scene = in_use();
    (0..3).for_each(|_| run_job_on(&mut scene, "runner:1", JobResult::Failed));
    scene.edit(image("runner:2"));
    (0..9).for_each(|_| run_job_on(&mut scene, "runner:2", JobResult::Failed));
    assert!(!is_halted(&scene) && !scene.is(RECONCILING));
    run_job_on(&mut scene, "runner:2", JobResult::Failed);
    assert!(is_halted(&scene));
}

#[test]
fn labels_and_rules_apply_at_once_also_while_a_rollout_is_halted() {
    for edit in [json!({ "labels": ["new"] }), json!({ "allowJobs": { "forks": false } })] {
        let mut scene = in_use();
        scene.broken_start = Some(Start::Exits(1));
        scene.edit(image("broken"));
        scene.run_until(70, is_halted);
        let old = pods_with(&scene, "runner:1");
        scene.edit(edit.clone());
        scene.run_until(200, |scene| !scene.has_pod(&old[0]) && is_halted(scene));
        assert_eq!(pods_with(&scene, "runner:1").len(), 1, "{edit}");
    }
}

#[test]
fn a_template_is_not_held_back_with_new_labels_another_registration_or_without_the_default() {
    for edit in [
        json!({ "labels": ["gpu"] }),
        json!({ "registration": "JIT" }),
        json!({ "rollout": { "keepLastWorking": false } }),
    ] {
        let mut scene = at_zero_after_a_job(10);
        let mut spec = image("runner:2");
        json_patch::merge(&mut spec, &edit);
        scene.edit(spec);
        scene.edit(json!({ "minRunners": 3 }));
        scene.run(3);
        assert_eq!((pods_with(&scene, "runner:2").len(), scene.pod_names().len()), (3, 3), "{edit}");
    }
}

#[test]
fn a_canary_falls_back_as_other_pods_do() {
    let mut scene = at_zero_after_a_job(10);
    scene.edit(json!({ "fallback": { "after": "30s", "nodeSelector": { "spot": "no" } } }));
    scene.start = Start::unschedulable();
    scene.edit(image("runner:2"));
    scene.run(1);
    scene.run_until(120, |scene| !scene.is(RECONCILING));
    assert!(!is_halted(&scene));
}

#[test]
fn revisions_that_cannot_be_read_are_named_and_cost_only_the_restart() {
    let mut scene = Scene::new(scale_set(json!({ "minRunners": 1 })));
    scene.script.failure = Some((|call| *call == Call::ListRevisions, FaultKind::Refused));
    scene.run(70);
    assert!(scene.says(Reason::RevisionUnavailable, "controllerrevisions") && scene.is(READY));
    scene.broken_start = Some(Start::Exits(1));
    scene.edit(image("broken"));
    scene.run_until(70, is_halted);
    scene.script.failure = None;
    scene.run_until(300, |scene| scene.reasons() == [Reason::RolloutHalted]);
    assert_eq!(scene.model().sites[SUBJECT].rollouts.revisions.len(), 1);
}

fn halted_by_jobs() -> Scene {
    let mut scene = in_use();
    scene.edit(image("runner:2"));
    (0..3).for_each(|_| run_job_on(&mut scene, "runner:2", JobResult::Failed));
    assert!(is_halted(&scene));
    scene
}

#[test]
fn neither_a_refresh_nor_failures_on_the_last_working_template_let_one_that_fails_jobs_take_over() {
    let mut scene = halted_by_jobs();
    scene.refresh("now");
    scene.run(300);
    assert!(is_halted(&scene) && pods_with(&scene, "runner:2").len() == 1);
    (0..3).for_each(|_| run_job_on(&mut scene, "runner:1", JobResult::Failed));
    run_job_on(&mut scene, "runner:2", JobResult::Failed);
    assert!(is_halted(&scene) && pods_with(&scene, "runner:2").is_empty());
}

#[test]
fn a_halt_by_jobs_awaits_no_job_of_a_template_that_has_stopped_starting() {
    let mut scene = halted_by_jobs();
    scene.run(10);
    scene.start = Start::waiting("ImagePullBackOff", "No such image.");
    scene.lose_pod(&pods_with(&scene, "runner:1").remove(0));
    scene.run(10);
    scene.start = Start::ComesOnline;
    run_job_on(&mut scene, "runner:2", JobResult::Succeeded);
    assert!(!is_halted(&scene));
}

#[test]
fn a_template_that_has_only_started_does_not_displace_one_that_has_passed_jobs() {
    let mut scene = in_use();
    scene.edit(image("runner:2"));
    scene.run_until(200, |scene| pods_with(scene, "runner:1").is_empty());
    scene.edit(json!({ "podTemplateSpec": null, "minRunners": 3 }));
    scene.run(2);
    assert!(pods_with(&scene, "runner:1").len() >= 3 && !scene.is(RECONCILING));
}

#[test]
fn jobs_that_are_newly_let_in_never_get_the_old_template() {
    for edit in [json!({ "allowJobs": null }), json!({ "organization": "other" }), json!({ "runnerGroup": "all" })] {
        let mut scene = Scene::running(scale_set(json!({ "minRunners": 1, "allowJobs": { "forks": false } })), 1);
        scene.broken_start = Some(Start::Exits(1));
        scene.edit(image("broken"));
        scene.run_until(70, is_halted);
        let old = scene.pod_names();
        scene.edit(edit.clone());
        scene.run(60);
        assert!(pods_with(&scene, "runner:1").iter().all(|pod| old.contains(pod)), "{edit}");
    }
}

#[test]
fn a_service_account_that_comes_late_halts_nothing() {
    let mut scene = at_zero_after_a_job(10);
    scene.script.refusal = Some(("runner:2", "serviceaccount not found"));
    scene.edit(image("runner:2"));
    scene.run(5);
    scene.script.refusal = None;
    scene.run_until(100, |scene| !scene.is(RECONCILING));
    assert!(!is_halted(&scene));
}

#[test]
fn a_template_that_has_taken_over_is_halted_if_its_later_pods_do_not_start() {
    let mut scene = at_zero_after_a_job(10);
    scene.edit(image("broken"));
    scene.run(1);
    scene.run_until(300, |scene| scene.pods().is_empty());
    scene.broken_start = Some(Start::waiting("ImagePullBackOff", "No such image."));
    scene.listener = live(2, 0);
    scene.run_until(130, |scene| pods_with(scene, "runner:1").len() == 2);
    assert!(scene.says(Reason::RolloutHalted, "No such image."));
}

#[test]
fn a_template_whose_runners_take_no_job_is_halted() {
    let mut scene = at_zero_after_a_job(10);
    scene.edit(image("runner:2"));
    scene.run(1);
    scene.run_until(300, |scene| scene.pods().is_empty());
    scene.listener = live(1, 0);
    scene.assigned_by_messages = 1;
    scene.run_until(300, |scene| pods_with(scene, "runner:1").len() == 1);
    assert!(scene.says(Reason::RolloutHalted, "did not take the job"));
}

#[test]
fn one_failed_job_and_then_a_long_one_do_not_hold_a_rollout_up_for_ever() {
    let mut scene = in_use();
    scene.edit(image("runner:2"));
    run_job_on(&mut scene, "runner:2", JobResult::Failed);
    scene.run_until(20, |scene| pods_with(scene, "runner:2").iter().any(|pod| scene.is_registered(pod)));
    scene.set_busy(&pods_with(&scene, "runner:2").remove(0), true);
    scene.listener = live(1, 1);
    assert!(scene.run_until(610, |scene| !scene.is(RECONCILING)) >= 600);
}

#[test]
fn a_record_that_is_read_late_is_acted_on_at_once() {
    let mut scene = in_use();
    scene.script.failure = Some((|call| *call == Call::ListRevisions, FaultKind::Unsure));
    scene.restart();
    scene.edit(image("runner:2"));
    scene.after(0);
    scene.script.failure = None;
    scene.after(5);
    assert_eq!(scene.wakes_at(), scene.second());
}
