//! How a pool follows its jobs: by the estimate, by the statistics, and by messages.

use gar_operator::{
    github::{Operation, scale_set::ListenerState},
    reconcile::{Creation, ScalingAction},
};

use super::*;
use crate::calls::{github_error, no_answer};

#[test]
fn each_assigned_job_gets_a_named_pod_up_to_the_maximum() {
    let mut scene = Scene::new(scale_set(json!({})));
    assert_eq!(scene.after(1).creations(), 0);
    scene.listener = live(30, 0);
    let plan = scene.after(1);
    let [Action::Scaling(ScalingAction::Create(Creation { pods, template, .. }))] = &plan.actions[..] else {
        panic!("{plan:?}")
    };
    assert_eq!(pods.iter().map(|pod| &pod.name).collect::<BTreeSet<_>>().len(), 10);
    assert_eq!(*template.revision, scene.pool().revision);
}

#[test]
fn a_running_job_needs_no_pod_whoever_saw_it_first() {
    for (busy, idle, running) in [(1, 0, 0), (0, 1, 1), (1, 0, 1)] {
        let mut scene = Scene::new(scale_set(json!({}))).with_runners(idle, busy);
        scene.listener = live(1, running);
        let plan = scene.after(1);
        assert_eq!((plan.target, plan.creations()), (1, 0), "{busy} busy, {running} running");
    }
}

#[test]
fn the_estimate_grows_although_the_busy_flag_is_late() {
    let mut scene = Scene::new(json!({})).with_runners(0, 1);
    let new = scene.add_new_pod();
    scene.add_runner(&new, true, false);
    for _ in 0..8 {
        let plan = scene.after(5);
        assert!(plan.creations() == 0 && scene.max_listing_age() <= 5);
    }
    scene.set_busy(&new, true);
    assert_eq!(scene.after(5).creations(), 2);
}

/// Each of the jobs that GitHub has assigned has its runner online, and none has started. No listing has busy flags.
fn with_assigned(jobs: u32) -> (Scene, Vec<String>) {
    let mut scene = from_zero();
    scene.script.has_busy_flags = false;
    scene.listener = live(jobs, 0);
    scene.run_until(5, |scene| scene.has_settled_at(jobs as usize));
    let names = scene.pod_names();
    (scene, names)
}

fn start_job(scene: &mut Scene, runner: &str) {
    let job = Job {
        repository: "acme/widgets".into(),
        workflow: "ci".into(),
        name: "build".into(),
        run: "7".into(),
        event: "push".into(),
    };
    scene.set_busy(runner, true);
    scene.tell(JobEvent::Started { runner: runner.into(), job, waited: None });
}

#[test]
fn a_slow_pod_is_kept_while_its_job_waits_and_goes_when_the_demand_clears() {
    let mut scene = from_zero();
    scene.start = Start::waiting("ContainerCreating", "");
    scene.listener = live(1, 0);
    scene.run(300);
    assert_eq!((scene.creations.len(), scene.pod_names().len(), scene.status.queued), (1, 1, Some(1)));
    scene.listener = live(0, 0);
    scene.run_until(3, |scene| scene.has_settled_at(0) && scene.runner_count() == 0);
    assert_eq!(scene.removals.clone(), [Cause::Surplus]);
}

#[test]
fn idle_runners_go_after_the_delay_and_the_one_with_a_job_stays() {
    let (mut scene, pods) = with_assigned(3);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    assert_eq!(scene.run_until(130, |scene| !scene.removals.is_empty()), 120);
    scene.run(1);
    assert!(scene.has_replaced(&pods[1..], 1) && scene.has_pod(&pods[0]) && scene.runner_count() == 1);
}

#[test]
fn while_the_queue_is_unknown_only_the_maximum_takes_a_runner_away() {
    let (mut scene, pods) = with_assigned(3);
    scene.listener.state = ListenerState::Down(github_error(Operation::PollJobs, no_answer()));
    scene.run(300);
    assert_eq!((scene.pod_names(), scene.reasons(), scene.is(DEGRADED)), (pods, vec![Reason::JobFeedDown], true));
    scene.edit(json!({ "maxRunners": 2 }));
    scene.run(10);
    assert!(scene.has_settled_at(2));
    scene.listener = live(0, 0);
    scene.run_until(3, |scene| scene.has_settled_at(0) && scene.reasons().is_empty());
}

#[test]
fn a_job_message_marks_its_own_pod_and_names_the_job() {
    let (mut scene, pods) = with_assigned(2);
    start_job(&mut scene, &pods[1]);
    scene.listener = live(2, 1);
    scene.run(1);
    assert_eq!([0, 1].map(|index| scene.pod(&pods[index]).marks.busy), [false, true]);
    let notes = &scene.manifest(&pods[1])["metadata"]["annotations"];
    let keys = [keys::JOB_REPOSITORY, keys::JOB_WORKFLOW, keys::JOB_NAME, keys::JOB_RUN];
    assert_eq!(keys.map(|key| &notes[key]), ["acme/widgets", "ci", "build", "7"]);
    assert!(scene.after(1).actions.is_empty(), "a pod is marked once");
}

#[test]
fn a_runner_whose_job_is_over_is_not_counted_for_the_next_job() {
    let (mut scene, pods) = with_assigned(1);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    assert_eq!(scene.after(1).creations(), 0);
    scene.tell(JobEvent::Completed { runner: pods[0].clone(), result: JobResult::Succeeded, took: None });
    scene.listener = live(1, 0);
    assert_eq!(scene.after(1).creations(), 1);
}

#[test]
fn a_mark_that_the_next_process_sees_late_is_kept() {
    let (mut scene, pods) = with_assigned(1);
    let unmarked = scene.manifest(&pods[0]);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.restart();
    let marked = scene.manifest(&pods[0]);
    scene.edit_pod(&pods[0], |pod| *pod = unmarked);
    scene.run(1);
    scene.edit_pod(&pods[0], |pod| *pod = marked);
    scene.run(5);
    assert!(scene.pod(&pods[0]).marks.busy);
}

#[test]
fn with_no_busy_flag_the_mark_carries_a_job_across_a_restart() {
    let (mut scene, pods) = with_assigned(1);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.restart();
    for _ in 0..60 {
        assert!(scene.act_after(60).iter().all(|plan| plan.creations() == 0 && plan.removals().is_empty()));
        assert_eq!(scene.status.busy, Some(1));
    }
    assert!(scene.pod(&pods[0]).marks.busy);

    // The job is withdrawn, and the message that says so is lost.
    scene.set_busy(&pods[0], false);
    scene.listener = live(0, 0);
    scene.run(120);
    assert_eq!(scene.status.busy, Some(1));
    scene.run_until(130, |scene| scene.has_settled_at(0));
}

#[test]
fn a_job_that_only_the_statistics_count_costs_no_runner_its_pod() {
    let (mut scene, pods) = with_assigned(2);
    scene.set_busy(&pods[0], true);
    scene.listener = live(1, 1);
    scene.run(130);
    // The oldest pod was tried first, and GitHub's refusal showed where the job runs.
    assert_eq!((scene.pod_names(), scene.creations.len()), (pods[..1].to_vec(), 2));
    assert!(scene.pod(&pods[0]).marks.busy);
}

#[test]
fn a_paused_pool_makes_no_pod_for_a_job_and_asks_for_none_beyond_its_pods() {
    let (mut scene, pods) = with_assigned(1);
    scene.edit(json!({ "paused": true }));
    start_job(&mut scene, &pods[0]);
    scene.listener = live(2, 1);
    scene.run(10);
    assert_eq!((scene.pod_names(), scene.capacities[SET]), (pods, 1));
}

#[test]
fn a_deleted_pool_deletes_no_set_until_its_last_job_ends() {
    let (mut scene, pods) = with_assigned(1);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.delete_pool();
    scene.delete_pod(&pods[0]);
    scene.run(600);
    assert_eq!((scene.set_deletions().len(), scene.capacities.len()), (0, 0));
    scene.finish_only_job(&pods[0]);
    scene.listener = live(0, 0);
    scene.run_until(10, |scene| scene.next == Next::Forget(CleanupResult::CleanedUp));
    assert_eq!(scene.set_deletions(), [SET]);
}

#[test]
fn a_runner_that_takes_no_job_is_joined_or_replaced() {
    for max in [1, 2] {
        let mut scene = Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0, "maxRunners": max }), 0);
        scene.listener = live(1, 0);
        scene.run_until(125, |scene| scene.says(Reason::RunnerStalled, "does not take"));
        let deaf = scene.first_pod();
        scene.run_until(3, |scene| has_another_pod(scene, &deaf));
        scene.run(1);
        scene.set_busy(scene.pod_names().last().unwrap(), true);
        scene.listener = live(1, 1);
        scene.run_until(3, |scene| {
            !scene.has_pod(&deaf) && !scene.is(DEGRADED) && scene.reasons() == [Reason::RunnerStalled]
        });
        assert_eq!((scene.removals.clone(), scene.peak_pods), (vec![Cause::Stalled], max));
    }
}

fn minutes_of_new_sessions(scene: &Scene, start: i64) -> Vec<i64> {
    scene.times_of(Call::ReopenSession).iter().map(|at| (at - start) / 60).collect()
}

#[test]
fn a_waiting_job_that_does_not_exist_costs_ever_fewer_pods_and_sessions() {
    let mut scene = from_zero();
    let start = scene.second();
    scene.listener = live(1, 0);
    scene.run(HOUR + 900);
    assert!(scene.says(Reason::StatisticsMismatch, "no runner takes"), "{:?}", scene.status);
    assert_eq!((scene.creations.len(), minutes_of_new_sessions(&scene, start)), (6, vec![10, 30, 70]));
    scene.listener = live(0, 0);
    scene.run_until(130, |scene| scene.has_settled_at(0));
    scene.run_until(600, |scene| scene.reasons().is_empty());
}

#[test]
fn statistics_that_disagree_with_the_runners_are_named_and_fetched_anew() {
    for (running, words) in [(0, "fewer running"), (2, "none of the pool's")] {
        let (mut scene, name) = in_a_job("ScaleSet");
        let start = scene.second();
        scene.listener = live(running, running);
        assert_eq!(scene.run_until(700, |scene| scene.says(Reason::StatisticsMismatch, words)), 601);
        assert_eq!((minutes_of_new_sessions(&scene, start), scene.pod_names()), (vec![10], vec![name]));
    }
}

#[test]
fn jobs_that_only_messages_tell_of_get_their_pods() {
    let mut scene = from_zero();
    scene.assigned_by_messages = 2;
    assert_eq!(scene.run_until(40, |scene| scene.pods().len() == 2), 31);
}
