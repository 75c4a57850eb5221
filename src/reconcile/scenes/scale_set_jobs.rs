//! How a `ScaleSet` pool follows its jobs: by the statistics, by messages, and with neither.

use super::*;
use crate::{
    crd::keys,
    github::scale_set::{Job, JobResult},
};

fn from_zero() -> Scene {
    Scene::running(json!({ "registration": "ScaleSet", "minRunners": 0 }), 0)
}

/// Each of the jobs that GitHub has assigned has its runner online, and none has started. No listing has busy flags.
fn with_assigned(jobs: u32) -> (Scene, Vec<String>) {
    let mut scene = from_zero();
    scene.has_busy_flags = false;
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
    scene.runner(runner).busy = true;
    scene.job_events.push(JobEvent::Started { runner: runner.into(), job, waited: None });
}

#[test]
fn a_slow_pod_is_kept_while_its_job_waits_and_goes_when_the_demand_clears() {
    let mut scene = from_zero();
    scene.cluster.start = Start::waiting("ContainerCreating", "");
    scene.listener = live(1, 0);
    scene.run(300);
    assert_eq!((scene.cluster.creations.len(), scene.pod_names().len(), scene.status.queued), (1, 1, Some(1)));
    scene.listener = live(0, 0);
    scene.run_until(3, |scene| scene.has_settled_at(0) && scene.runners.is_empty());
    assert_eq!(scene.cluster.removals, [Cause::Surplus]);
}

#[test]
fn idle_runners_go_after_the_delay_and_the_one_with_a_job_stays() {
    let (mut scene, pods) = with_assigned(3);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    assert_eq!(scene.run_until(130, |scene| !scene.cluster.removals.is_empty()), 120);
    scene.run(1);
    assert!(scene.has_replaced(&pods[1..], 1) && scene.has_pod(&pods[0]) && scene.runners.len() == 1);
}

#[test]
fn while_the_queue_is_unknown_only_the_maximum_takes_a_runner_away() {
    let (mut scene, pods) = with_assigned(3);
    scene.listener.state = ListenerState::Down(scene.error());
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
    assert_eq!([0, 1].map(|index| scene.pod(&pods[index]).facts().marks.busy), [false, true]);
    let notes = &scene.pod(&pods[1]).0["metadata"]["annotations"];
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
    scene.job_events.push(JobEvent::Completed { runner: pods[0].clone(), result: JobResult::Succeeded, took: None });
    scene.listener = live(1, 0);
    assert_eq!(scene.after(1).creations(), 1);
}

#[test]
fn a_mark_that_the_next_process_sees_late_is_kept() {
    let (mut scene, pods) = with_assigned(1);
    let unmarked = scene.pod(&pods[0]).0.clone();
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.restart();
    let marked = std::mem::replace(&mut scene.pod(&pods[0]).0, unmarked);
    scene.run(1);
    scene.pod(&pods[0]).0 = marked;
    scene.run(5);
    assert!(scene.pod(&pods[0]).facts().marks.busy);
}

#[test]
fn with_no_busy_flag_the_mark_carries_a_job_across_a_restart() {
    let (mut scene, pods) = with_assigned(1);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.restart();
    for _ in 0..60 {
        let plan = scene.after(60);
        assert_eq!((plan.creations(), plan.removals().len(), scene.status.busy), (0, 0, Some(1)));
        scene.carry_out(&plan);
    }
    assert!(scene.pod(&pods[0]).facts().marks.busy);

    // The job is withdrawn, and the message that says so is lost.
    scene.runner(&pods[0]).busy = false;
    scene.listener = live(0, 0);
    scene.run(120);
    assert_eq!(scene.status.busy, Some(1));
    scene.run_until(130, |scene| scene.has_settled_at(0));
}

#[test]
fn a_job_that_only_the_statistics_count_costs_no_runner_its_pod() {
    let (mut scene, pods) = with_assigned(2);
    scene.runner(&pods[0]).busy = true;
    scene.listener = live(1, 1);
    scene.run(130);
    // The oldest pod was tried first, and GitHub's refusal showed where the job runs.
    assert_eq!((scene.pod_names(), scene.cluster.creations.len()), (pods[..1].to_vec(), 2));
    assert!(scene.pod(&pods[0]).facts().marks.busy);
}

#[test]
fn a_paused_pool_makes_no_pod_for_a_job_and_asks_for_none_beyond_its_pods() {
    let (mut scene, pods) = with_assigned(1);
    scene.edit(json!({ "paused": true }));
    start_job(&mut scene, &pods[0]);
    scene.listener = live(2, 1);
    scene.run(10);
    assert_eq!((scene.pod_names(), scene.capacities["default/pool"]), (pods, 1));
}

#[test]
fn a_deleted_pool_deletes_no_set_until_its_last_job_ends() {
    let (mut scene, pods) = with_assigned(1);
    start_job(&mut scene, &pods[0]);
    scene.listener = live(1, 1);
    scene.run(1);
    scene.pool.mode = Mode::Deleted;
    scene.delete_pod(&pods[0]);
    scene.run(600);
    assert_eq!((scene.cluster.deleted_sets.len(), scene.capacities.len()), (0, 0));
    scene.finish_only_job(&pods[0]);
    scene.listener = live(0, 0);
    scene.run_until(10, |scene| scene.next == Next::Forget(Ending::CleanedUp));
    assert_eq!(scene.cluster.deleted_sets, ["default/pool"]);
}
