//! What a job means for its pod: while it runs, when the pod is deleted, and after it.

use super::*;

#[test]
fn a_pod_is_replaced_when_its_runner_has_done_its_one_job_whatever_else_runs_in_it() {
    let containers = json!([{ "name": "proxy", "image": "proxy" }, { "name": "runner", "image": "runner:1" }]);
    let template = json!({ "spec": { "restartPolicy": "Never", "containers": containers } });
    for registration in ["Token", "JIT"] {
        let spec = json!({ "registration": registration, "maxRunners": 1, "podTemplateSpec": template });
        let mut scene = Scene::running(spec, 1);
        for _ in 0..3 {
            let used = scene.pod_names();
            scene.waiting_jobs = 1;
            scene.run(1);
            scene.finish_only_job(&used[0]);
            let proxy = json!({ "name": "proxy", "state": { "running": {} } });
            let runner = json!({ "name": "runner", "state": { "terminated": { "exitCode": 0 } } });
            scene.set_status(&used[0], json!({ "phase": "Running", "containerStatuses": [proxy, runner] }));
            scene.run_until(5, |scene| scene.has_replaced(&used, 1));
            assert!(!scene.is(DEGRADED));
        }
        assert_eq!(scene.removals.clone(), [Cause::Finished; 3]);
    }
}

#[test]
fn an_ephemeral_image_that_restarts_in_place_gets_a_warning_and_keeps_its_pod() {
    let mut template = template("runner:1", "Always");
    template["spec"]["containers"][0]["env"] = json!([{ "name": "EPHEMERAL", "value": "1" }]);
    let mut scene = Scene::running(json!({ "maxRunners": 1, "podTemplateSpec": template }), 1);
    let name = scene.pod_names().remove(0);
    for pause in [1, 10, 300] {
        scene.waiting_jobs = 1;
        scene.run(1);
        scene.finish_only_job(&name);
        scene.run(pause);
        scene.set_runner(&name, json!({ "running": {} }));
        scene.bring_online(&name);
        scene.run(1);
        assert!(scene.has_settled_at(1) && scene.has_pod(&name) && !scene.is(DEGRADED));
    }
    assert_eq!(scene.reasons(), [Reason::EphemeralRestartsInPlace]);
}

#[test]
fn a_busy_pod_keeps_the_autoscaler_annotation_of_its_template() {
    const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let mut template = template("runner:1", "Never");
    template["metadata"] = json!({ "annotations": { SAFE_TO_EVICT: "true" } });
    let mut scene = Scene::running(json!({ "registration": "JIT", "podTemplateSpec": template }), 1);
    scene.waiting_jobs = 1;
    scene.run_until(1, |scene| scene.pods()[0].marks.busy);
    let annotations = &scene.manifest(&scene.first_pod())["metadata"]["annotations"];
    assert_eq!([&annotations[SAFE_TO_EVICT], &annotations["karpenter.sh/do-not-disrupt"]], ["true"; 2]);
}

#[test]
fn an_unguarded_pod_goes_only_after_three_idle_readings_in_a_row() {
    let mut scene = Scene::running(json!({ "drainTimeout": "0s", "scaleDownDelay": "0s", "maxRunners": 1 }), 1);
    assert_eq!(scene.status.unguarded, Some(1));
    scene.edit(json!({ "minRunners": 0, "maxRunners": 0 }));
    let removals = [true, false, true, false, false, false].map(|busy| {
        scene.set_busy(&scene.first_pod(), busy);
        scene.after(1).removals().len()
    });
    assert_eq!(removals, [0, 0, 0, 0, 0, 1]);
}

#[test]
fn a_deleted_pod_counts_while_its_job_runs() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 2, "maxRunners": 2 }), 2);
    let deleted = scene.pod_names().remove(1);
    scene.waiting_jobs = 3;
    scene.run(1);
    scene.delete_pod(&deleted);
    scene.run(300);
    assert_eq!((scene.pods().len(), scene.status.leaving, scene.status.busy), (2, Some(1), Some(2)));
    assert_eq!(scene.warnings(), [""; 0]);
    scene.finish_only_job(&deleted);
    scene.run_until(5, |scene| scene.waiting_jobs == 0);
}

#[test]
fn a_pod_that_stays_terminating_with_no_job_gets_one_event_and_its_sibling_counts_as_unguarded() {
    let mut scene = Scene::running(json!({ "drainTimeout": "40s" }), 1);
    let name = scene.pod_names().remove(0);
    scene.ignores_sigterm = true;
    scene.delete_pod(&name);
    assert_eq!(scene.run_until(40, |scene| !scene.warnings().is_empty()), 21);
    assert_eq!(scene.run_until(40, |scene| scene.status.unguarded == Some(1)), 10);
    let [warning] = &scene.warnings()[..] else { panic!("{:?}", scene.warnings()) };
    assert!([&name, "/bin/sh", "drainTimeout (40s)"].iter().all(|part| warning.contains(part)), "{warning}");
}

#[test]
fn a_new_leader_with_no_spec_to_go_by_still_says_that_the_runners_version_expires() {
    let mut scene = Scene::running(json!({ "registration": "JIT" }), 1);
    let expires_at = scene.in_seconds(3600).as_wall_time();
    let version = json!({ "version": "2.300.0", "expiresAt": expires_at, "revision": "any" });
    scene.model_mut().sites[0].status.runner_version = serde_json::from_value(version).unwrap();
    scene.edit(json!({ "minTtl": "1 day" }));
    scene.model_mut().sites[0].rollouts.revisions.clear();
    scene.restart();
    scene.run(1);
    assert_eq!(scene.reasons(), [Reason::InvalidSpec, Reason::RunnerVersionExpiring]);
}

#[test]
fn an_evicted_job_is_recorded_though_listings_had_skipped_its_runner() {
    let mut scene = Scene::running(scale_set(json!({ "minRunners": 1, "maxRunners": 1 })), 1);
    let name = scene.first_pod();
    scene.listener = live(1, 1);
    scene.set_busy(&name, true);
    scene.run(2);
    let runner = scene.hide_runner(&name);
    scene.run(5);
    scene.show_runner(runner);
    scene.set_status(&name, json!({ "phase": "Failed", "reason": "Evicted" }));
    scene.run(1);
    let failed = scene.status.failed_jobs.iter().flatten().map(|job| format!("{} {}", job.pod, job.cause));
    assert_eq!(Vec::from_iter(failed), [format!("{name} Evicted")]);
}

/// A pool that runs lost jobs again, and whose one runner has a job that no message has named.
fn in_an_unnamed_job() -> (Scene, String) {
    let spec = json!({ "minRunners": 1, "maxRunners": 1, "rerunLostJobs": { "workflows": ["*"] } });
    let mut scene = Scene::running(scale_set(spec), 1);
    let name = scene.first_pod();
    scene.listener = live(1, 1);
    scene.set_busy(&name, true);
    scene.run(2);
    (scene, name)
}

/// The cause, the run and the state of the re-run of each entry in the status.
fn failed_jobs(scene: &Scene) -> Value {
    let jobs = scene.status.failed_jobs.iter().flatten();
    jobs.map(|job| json!([job.cause, job.run, job.rerun.as_ref().map(|rerun| &rerun.state)])).collect()
}

#[test]
fn a_lost_job_gets_its_run_and_is_owed_however_late_a_message_names_it_and_to_whichever_leader() {
    for (seconds, meanwhile) in [(3, "Owed"), (900, "Owed"), (1300, "Skipped")] {
        for restarts in [false, true] {
            let (mut scene, name) = in_an_unnamed_job();
            let job = scene.model_mut().describe_job(&name.as_str().into());
            scene.set_status(&name, json!({ "phase": "Failed", "reason": "Evicted" }));
            scene.listener = live(0, 0);
            scene.run(seconds);
            assert_eq!(failed_jobs(&scene), json!([["Evicted", null, meanwhile]]));
            if restarts {
                scene.restart();
            }
            scene.tell(JobEvent::Described { runner: name.clone(), job, began_at: None });
            scene.tell(JobEvent::Completed { runner: name, result: JobResult::Failed, took: None });
            scene.run(100);
            assert_eq!(failed_jobs(&scene), json!([["Evicted", 1, "Owed"]]), "{seconds} s, {restarts}");
        }
    }
}

/// The runner has ended its job so at GitHub, and its pod is still said to run.
fn after_a_last_word(result: JobResult) -> (Scene, String) {
    let (mut scene, name) = in_an_unnamed_job();
    let job = scene.model_mut().describe_job(&name.as_str().into());
    scene.tell(JobEvent::Started { runner: name.clone(), job, waited: None });
    scene.run(2);
    scene.ignores_sigterm = true;
    scene.lose_registration(&name);
    scene.listener = live(0, 0);
    scene.tell(JobEvent::Completed { runner: name.clone(), result, took: None });
    (scene, name)
}

#[test]
fn a_job_that_ends_just_before_its_node_goes_silent_is_lost_though_a_restart_takes_the_message() {
    for restarts in [false, true] {
        let (mut scene, name) = after_a_last_word(JobResult::Canceled);
        scene.run(1);
        if restarts {
            scene.restart();
        }
        scene.run(45);
        scene.lose_node(&name);
        scene.run(2);
        assert_eq!(failed_jobs(&scene), json!([["NodeLost", 1, "Owed"]]), "{restarts}");
    }
}

#[test]
fn a_shutdown_is_judged_by_when_the_node_was_missed_and_not_by_when_the_watch_shows_that() {
    for (missed_after, expected) in [(45, json!([["NodeLost", 1, "Owed"]])), (290, json!([])), (-300, json!([]))] {
        let (mut scene, name) = after_a_last_word(JobResult::Failed);
        let missed_at = scene.in_seconds(missed_after).as_wall_time();
        scene.script.holds = Some(is_removal);
        scene.run(300);
        let unready = json!({ "type": "Ready", "status": "False", "lastTransitionTime": missed_at });
        let conditions = json!([unready, { "type": "ContainersReady", "status": "True" }]);
        let runner = json!({ "name": "runner", "state": { "running": {} } });
        scene.set_status(&name, json!({ "phase": "Running", "conditions": conditions, "containerStatuses": [runner] }));
        scene.run(2);
        assert_eq!(failed_jobs(&scene), expected);
    }
}

#[test]
fn a_runner_that_has_had_its_job_is_no_failed_start_though_the_watch_still_shows_its_pod_pending() {
    let mut scene =
        Scene::starting(json!({ "registration": "JIT", "maxRunners": 1 }), Start::waiting("ContainerCreating", ""));
    scene.run(3);
    let name = scene.first_pod();
    scene.bring_online(&name);
    scene.set_busy(&name, true);
    scene.run(2);
    scene.lose_registration(&name);
    scene.run_until(30, |scene| scene.removals == [Cause::RegistrationGone]);
    assert_eq!(scene.failed_pods(), 0);
}

#[test]
fn a_failure_on_a_silent_node_is_a_loss_once_a_listing_shows_that_its_runner_was_left_behind() {
    let (mut scene, name) = in_an_unnamed_job();
    let job = scene.model_mut().describe_job(&name.as_str().into());
    scene.tell(JobEvent::Started { runner: name.clone(), job, waited: None });
    scene.listing_takes = None;
    scene.lose_node(&name);
    scene.runner(&name).connected = false;
    scene.run(120);
    scene.runner(&name).holds_job = false;
    scene.tell(JobEvent::Completed { runner: name, result: JobResult::Failed, took: None });
    scene.run(120);
    assert_eq!(failed_jobs(&scene), json!([]));
    scene.listing_takes = Some(SignedDuration::ZERO);
    scene.run(2);
    assert_eq!(failed_jobs(&scene), json!([["NodeLost", 1, "Owed"]]));
}

#[test]
fn a_jit_runner_that_goes_between_two_listings_has_time_to_end_its_job() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "drainTimeout": "0s", "maxRunners": 1 }), 1);
    let name = scene.first_pod();
    scene.lose_registration(&name);
    scene.run(10);
    assert!(scene.removals.is_empty());
    scene.exit(&name, 0);
    scene.run(2);
    assert_eq!(scene.removals, [Cause::Finished]);
}

#[test]
fn a_job_that_is_lost_with_a_pod_of_garos_has_its_cause() {
    const NAME: &str = "pool-pod-aaaaa";
    let mut scene = Scene::new(json!({ "maxRunners": 1 }));
    scene.add_pod_as(SUBJECT, NAME, Placement::Primary);
    scene.add_runner(NAME, true, true);
    scene.run(5);
    scene.lose_pod(NAME);
    scene.run(5);
    let causes: Vec<_> = scene.status.failed_jobs.iter().flatten().map(|job| job.cause).collect();
    assert_eq!(causes, [gar_operator::crd::JobCause::ForceDeleted]);
}
