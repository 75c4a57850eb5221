//! Waits that would have no end if one source were believed against the others.

use super::*;

fn complete_job(scene: &mut Scene, runner: &str) {
    scene.tell(JobEvent::Completed { runner: runner.into(), result: JobResult::Succeeded, took: None });
}

#[test]
fn a_pod_on_a_lost_node_is_named_and_then_gives_up_its_slot() {
    for (registration, phase) in [("Token", "Unknown"), ("JIT", "Running"), ("ScaleSet", "Running")] {
        let (mut scene, name) = in_a_job(registration);
        scene.lose_node_in_phase(&name, phase);
        scene.kill_runner(&name);
        scene.run_until(125, |scene| scene.is(DEGRADED) && scene.says(Reason::RunnerStalled, "node"));
        assert_eq!(scene.run_until(490, |scene| has_another_pod(scene, &name)), 481);
        assert_eq!((scene.removals.clone(), scene.graces()), (vec![Cause::NodeLost], vec![HOUR]));
    }
}

#[test]
fn a_runner_on_a_lost_node_does_not_seem_to_work_because_github_ends_its_job() {
    let (mut scene, name) = in_a_job("ScaleSet");
    scene.lose_node(&name);
    scene.kill_runner(&name);
    scene.run(100);
    scene.listing_takes = None;
    scene.tell(JobEvent::Completed { runner: name, result: JobResult::Failed, took: None });
    scene.run(1);
    scene.listing_takes = Some(SignedDuration::ZERO);
    scene.run_until(25, |scene| scene.says(Reason::RunnerStalled, "node"));
}

#[test]
fn neither_a_silent_node_nor_an_offline_runner_alone_costs_a_job_its_pod() {
    let (mut scene, name) = in_a_job("JIT");
    scene.lose_node(&name);
    scene.run(HOUR);
    assert_eq!((scene.pod_names(), scene.reasons()), (vec![name], vec![]));

    let (mut scene, name) = in_a_job("JIT");
    scene.runner(&name).connected = false;
    scene.run(HOUR);
    assert!(scene.pod_names() == [name] && scene.says(Reason::RunnerStalled, "busy and offline"));
}

#[test]
fn an_idle_runner_on_a_lost_node_is_replaced_though_github_calls_it_online() {
    let mut scene = Scene::running(json!({ "registration": "JIT" }), 1);
    let name = scene.pod_names().remove(0);
    scene.lose_node(&name);
    scene.run_until(200, |scene| scene.removals == [Cause::NodeLost] && has_another_pod(scene, &name));
}

#[test]
fn a_worker_that_hangs_after_its_job_holds_up_no_other_pod() {
    // Only in a scale set does a message confirm that the job is over.
    for (registration, grace) in [("JIT", HOUR), ("ScaleSet", 15)] {
        let (mut scene, name) = in_a_job(registration);
        scene.ignores_sigterm = true;
        if registration == "ScaleSet" {
            complete_job(&mut scene, &name);
            scene.listener = live(0, 0);
        }
        scene.lose_registration(&name);
        scene.run_until(25, |scene| has_another_pod(scene, &name));
        assert_eq!(scene.graces(), [grace]);
    }
}

#[test]
fn workers_that_all_hang_do_not_pile_up() {
    let (mut scene, _) = in_a_job("JIT");
    scene.ignores_sigterm = true;
    scene.waiting_jobs = 99;
    for _ in 0..60 {
        scene.runner_names_if(|runner| runner.holds_job).iter().for_each(|name| scene.lose_registration(name));
        scene.run(10);
    }
    assert_eq!((scene.pods().len(), scene.reasons()), (2, vec![Reason::PodsTerminating]));
}

#[test]
fn a_runner_that_stays_busy_after_its_job_is_named_and_then_left_to_its_guard() {
    for has_busy_flags in [true, false] {
        let (mut scene, name) = in_a_job("ScaleSet");
        scene.script.has_busy_flags = has_busy_flags;
        complete_job(&mut scene, &name);
        scene.hang_worker(&name);
        // Without the flag, it takes a refused removal to show that the runner is busy.
        scene.listener = live(1, 0);
        scene.run_until(400, |scene| scene.says(Reason::RunnerStalled, "is over"));
        scene.run_until(490, |scene| !scene.removals.is_empty());
        scene.run_until(2, |scene| scene.has_pod(&name) && has_another_pod(scene, &name));
        assert_eq!((scene.removals.clone(), scene.graces()), (vec![Cause::Stalled], vec![HOUR]));
    }
}

#[test]
fn a_message_alone_does_not_end_a_job() {
    for (has_busy_flags, reason) in [(true, Reason::RunnerStalled), (false, Reason::StatisticsMismatch)] {
        let (mut scene, name) = in_a_job("ScaleSet");
        scene.script.has_busy_flags = has_busy_flags;
        complete_job(&mut scene, &name);
        scene.run(HOUR);
        assert!(scene.pod_names() == [name] && scene.reasons().contains(&reason), "{:?}", scene.status);
        assert!(scene.pods()[0].marks.busy);
    }
}

#[test]
fn a_busy_flag_is_not_believed_beyond_githubs_limit_on_a_job() {
    let (mut scene, name) = in_a_job("JIT");
    scene.runner(&name).make_ephemeral();
    let removals = [5 * 24 * HOUR - 60, 120, 599, 1].map(|seconds| scene.after(seconds).removals().len());
    assert_eq!(removals, [0, 0, 0, 1]);
}

#[test]
fn a_pod_that_the_garbage_collector_leaves_is_named() {
    let mut scene = Scene::running(json!({ "maxRunners": 1 }), 1);
    scene.delete_pool();
    scene.edit(json!({}));
    scene.run_until(125, |scene| scene.says(Reason::RunnerStalled, "garbage collector"));
}
