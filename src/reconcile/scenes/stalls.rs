//! Waits that would have no end if one source were believed against the others.

use super::*;
use crate::github::scale_set::{Job, JobResult};

const HOUR: i64 = 3600;

/// A pool of one, whose runner has a job.
fn in_a_job(registration: &str) -> (Scene, String) {
    let mut scene = Scene::running(json!({ "registration": registration, "maxRunners": 1 }), 1);
    let name = scene.pod_names().remove(0);
    scene.runner(&name).busy = true;
    if registration == "ScaleSet" {
        scene.job_events.push(JobEvent::Started { runner: name.clone(), job: Job::default(), waited: None });
        scene.listener = live(1, 1);
    }
    scene.run(2);
    (scene, name)
}

fn complete_job(scene: &mut Scene, runner: &str) {
    scene.job_events.push(JobEvent::Completed { runner: runner.into(), result: JobResult::Succeeded, took: None });
}

fn has_another_pod(scene: &Scene, name: &str) -> bool {
    scene.pod_names().iter().any(|other| other != name)
}

#[test]
fn a_pod_on_a_lost_node_is_named_and_then_gives_up_its_slot() {
    for (registration, phase) in [("Token", "Unknown"), ("JIT", "Running"), ("ScaleSet", "Running")] {
        let (mut scene, name) = in_a_job(registration);
        scene.lose_node(&name);
        scene.pod(&name).0["status"]["phase"] = phase.into();
        scene.runner(&name).online = false;
        scene.run_until(125, |scene| scene.is(DEGRADED) && scene.says(Reason::RunnerStalled, "node"));
        assert_eq!(scene.run_until(490, |scene| has_another_pod(scene, &name)), 481);
        assert_eq!((scene.cluster.removals, scene.cluster.graces), (vec![Cause::NodeLost], vec![HOUR]));
    }
}

#[test]
fn neither_a_silent_node_nor_an_offline_runner_alone_costs_a_job_its_pod() {
    let (mut scene, name) = in_a_job("JIT");
    scene.lose_node(&name);
    scene.run(HOUR);
    assert_eq!((scene.pod_names(), scene.reasons()), (vec![name], vec![]));

    let (mut scene, name) = in_a_job("JIT");
    scene.runner(&name).online = false;
    scene.run(HOUR);
    assert!(scene.pod_names() == [name] && scene.says(Reason::RunnerStalled, "busy and offline"));
}

#[test]
fn an_idle_runner_on_a_lost_node_is_replaced_though_github_calls_it_online() {
    let mut scene = Scene::running(json!({ "registration": "JIT" }), 1);
    let name = scene.pod_names().remove(0);
    scene.lose_node(&name);
    scene.run_until(200, |scene| scene.cluster.removals == [Cause::NodeLost] && has_another_pod(scene, &name));
}

#[test]
fn a_worker_that_hangs_after_its_job_holds_up_no_other_pod() {
    // Only in a scale set does a message confirm that the job is over.
    for (registration, grace) in [("JIT", HOUR), ("ScaleSet", 15)] {
        let (mut scene, name) = in_a_job(registration);
        scene.cluster.ignores_sigterm = true;
        if registration == "ScaleSet" {
            complete_job(&mut scene, &name);
            scene.listener = live(0, 0);
        }
        scene.lose_registration(&name);
        scene.run_until(25, |scene| has_another_pod(scene, &name));
        assert_eq!(scene.cluster.graces, [grace]);
    }
}

#[test]
fn workers_that_all_hang_do_not_pile_up() {
    let (mut scene, _) = in_a_job("JIT");
    scene.cluster.ignores_sigterm = true;
    scene.cluster.waiting_jobs = 99;
    for _ in 0..60 {
        scene.runners.retain(|runner| !runner.busy);
        scene.run(10);
    }
    assert_eq!((scene.pods.len(), scene.reasons()), (2, vec![Reason::PodsTerminating]));
}

#[test]
fn a_runner_that_stays_busy_after_its_job_is_named_and_then_left_to_its_guard() {
    for has_busy_flags in [true, false] {
        let (mut scene, name) = in_a_job("ScaleSet");
        scene.has_busy_flags = has_busy_flags;
        complete_job(&mut scene, &name);
        // Without the flag, it takes a refused removal to show that the runner is busy.
        scene.listener = live(1, 0);
        scene.run_until(400, |scene| scene.says(Reason::RunnerStalled, "is over"));
        scene.run_until(490, |scene| !scene.cluster.removals.is_empty());
        scene.run_until(2, |scene| scene.has_pod(&name) && has_another_pod(scene, &name));
        assert_eq!((scene.cluster.removals, scene.cluster.graces), (vec![Cause::Stalled], vec![HOUR]));
    }
}

#[test]
fn a_message_alone_does_not_end_a_job() {
    for (has_busy_flags, reason) in [(true, Reason::RunnerStalled), (false, Reason::StatisticsMismatch)] {
        let (mut scene, name) = in_a_job("ScaleSet");
        scene.has_busy_flags = has_busy_flags;
        complete_job(&mut scene, &name);
        scene.run(HOUR);
        assert!(scene.pod_names() == [name] && scene.reasons().contains(&reason), "{:?}", scene.status);
        assert!(scene.pods[0].facts().marks.busy);
    }
}

#[test]
fn a_busy_flag_is_not_believed_beyond_githubs_limit_on_a_job() {
    let (mut scene, name) = in_a_job("JIT");
    scene.runner(&name).ephemeral = true;
    let removals = [5 * 24 * HOUR - 60, 120, 599, 1].map(|seconds| scene.after(seconds).removals().len());
    assert_eq!(removals, [0, 0, 0, 1]);
}

#[test]
fn a_runner_that_takes_no_job_is_joined_or_replaced() {
    for max in [1, 2] {
        let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0, "maxRunners": max }), 0);
        scene.listener = live(1, 0);
        scene.run_until(125, |scene| scene.says(Reason::RunnerStalled, "does not take"));
        let deaf = scene.pods[0].name().to_owned();
        scene.run_until(3, |scene| has_another_pod(scene, &deaf));
        scene.run(1);
        scene.runners.last_mut().unwrap().busy = true;
        scene.listener = live(1, 1);
        scene.run_until(3, |scene| {
            !scene.has_pod(&deaf) && !scene.is(DEGRADED) && scene.reasons() == [Reason::RunnerStalled]
        });
        assert_eq!((scene.cluster.removals, scene.cluster.peak_pods), (vec![Cause::Stalled], max));
    }
}

fn minutes_of_new_sessions(scene: &Scene, start: Timestamp) -> Vec<i64> {
    scene.reopened_sessions.iter().map(|at| at.duration_since(start).as_mins()).collect()
}

#[test]
fn a_waiting_job_that_does_not_exist_costs_ever_fewer_pods_and_sessions() {
    let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0 }), 0);
    let start = scene.now;
    scene.listener = live(1, 0);
    scene.run(HOUR + 900);
    assert!(scene.says(Reason::StatisticsMismatch, "no runner takes"), "{:?}", scene.status);
    assert_eq!((scene.cluster.creations.len(), minutes_of_new_sessions(&scene, start)), (6, vec![10, 30, 70]));
    scene.listener = live(0, 0);
    scene.run_until(130, |scene| scene.has_settled_at(0));
    scene.run_until(600, |scene| scene.reasons().is_empty());
}

#[test]
fn statistics_that_disagree_with_the_runners_are_named_and_fetched_anew() {
    for (running, words) in [(0, "fewer running"), (2, "none of the pool's")] {
        let (mut scene, name) = in_a_job("ScaleSet");
        let start = scene.now;
        scene.listener = live(running, running);
        assert_eq!(scene.run_until(700, |scene| scene.says(Reason::StatisticsMismatch, words)), 601);
        assert_eq!((minutes_of_new_sessions(&scene, start), scene.pod_names()), (vec![10], vec![name]));
    }
}

#[test]
fn jobs_that_only_messages_tell_of_get_their_pods() {
    let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0 }), 0);
    scene.assigned_by_messages = 2;
    assert_eq!(scene.run_until(40, |scene| scene.pods.len() == 2), 31);
}

#[test]
fn a_pod_that_the_garbage_collector_leaves_is_named() {
    let mut scene = Scene::running(json!({ "maxRunners": 1 }), 1);
    scene.pool.uid = "a-new-pool".into();
    scene.run_until(125, |scene| scene.says(Reason::RunnerStalled, "garbage collector"));
}

#[test]
fn a_stuck_pod_holds_up_no_other_once_starts_work_again() {
    let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0, "maxRunners": 21 }), 0);
    scene.cluster.start = Start::waiting("ContainerCreating", "");
    scene.listener = live(1, 0);
    scene.run(2);
    scene.cluster.start = Start::Exits(1);
    scene.listener = live(2, 0);
    scene.run_until(20, |scene| scene.failed_starts() == 3);
    scene.cluster.start = Start::ComesOnline;
    scene.cluster.waiting_jobs = 20;
    scene.listener = live(21, 0);
    scene.run_until(10, |scene| scene.cluster.waiting_jobs == 0);
}

#[test]
fn a_stuck_probe_is_joined_by_another() {
    let mut scene = Scene::starting(json!({ "registration": "JIT", "minRunners": 3 }), Start::Exits(1));
    scene.run_until(20, |scene| scene.failed_starts() == 3);
    scene.cluster.start = Start::waiting("ContainerCreating", "");
    scene.run(10);
    scene.cluster.start = Start::ComesOnline;
    assert!((110..=120).contains(&scene.run_until(130, |scene| scene.online() == 1)));
}

#[test]
fn pods_that_are_taken_away_just_after_coming_online_back_off() {
    let evict: fn(&mut Scene, &str) = |scene, name| {
        scene.exit(name, 137);
        scene.pod(name).0["status"] = json!({ "phase": "Failed", "reason": "Evicted", "message": "low on memory" });
        scene.runner(name).busy = false;
    };
    for (strike, jobs) in [(evict, 0), (evict, 999), (Scene::delete_pod, 0)] {
        let mut scene = Scene::new(json!({ "registration": "JIT", "maxRunners": 1 }));
        scene.cluster.waiting_jobs = jobs;
        for _ in 0..200 {
            scene.run(3);
            let online = scene.runners.iter().find(|runner| runner.online).map(|runner| runner.name.clone());
            online.inspect(|name| strike(&mut scene, name));
        }
        assert!(scene.cluster.creations.len() < 12 && scene.is(DEGRADED), "{:?}", scene.status);
        scene.run_until(340, |scene| scene.has_settled_at(1) && scene.reasons().is_empty());
    }
}

#[test]
fn only_schedules_and_conditions_go_by_the_wall_clock() {
    let night = json!([{ "name": "night", "start": "23:00", "end": "23:30", "minRunners": 2 }]);
    let mut scene = Scene::running(json!({ "registration": "JIT", "schedules": night, "scaleDownDelay": "0s" }), 1);
    scene.wall_clock_offset = SignedDuration::from_hours(-1);
    scene.run_until(3, |scene| scene.has_settled_at(2) && scene.status.active_schedule.is_some());
    assert_eq!(scene.run_until(HOUR, |scene| scene.status.active_schedule.is_none()), 1800 - 72);
}

#[test]
fn a_token_whose_expiry_was_noted_by_a_clock_ahead_of_this_one_is_renewed() {
    let mut scene = Scene::running(json!({}), 1);
    let expires_at = scene.now + SignedDuration::from_mins(90);
    scene.record(RetryKey::Token, Effect::TokenRead(TokenSecret::Current { expires_at }));
    assert!(matches!(scene.after(1).actions[..], [Action::RenewToken]));
}

#[test]
fn while_the_spec_is_invalid_the_last_valid_one_goes_on_as_if_paused() {
    let mut scene = Scene::running(json!({ "minRunners": 2, "orphanGracePeriod": "0s" }), 2);
    scene.with_spec_after(scene.spec.clone(), 1);
    let orphan = scene.name();
    scene.add_runner(&orphan, false, false);
    scene.cluster.secrets.clear();
    scene.runners[0].busy = true;
    scene.lose_pod(&scene.pod_names()[1]);
    for _ in 0..70 {
        let plan = scene.with_spec_after(json!({ "minTtl": "1 day" }), 1).unwrap();
        scene.carry_out(&plan);
    }
    assert_eq!((scene.reasons(), scene.is(READY)), (vec![Reason::InvalidSpec], false));
    assert!(scene.pods[0].facts().marks.busy && scene.cluster.secrets.contains_key("pool-regtoken"));
    assert_eq!((scene.pods.len(), scene.runners.len()), (1, 1));
}
