//! How large a pool gets, and when.

use gar_operator::crd::PoolStatus;

use super::*;

#[test]
fn spare_runners_come_on_top_of_busy_ones() {
    assert_eq!(Scene::new(json!({ "minIdle": 3 })).with_runners(2, 1).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": "50%" })).with_runners(0, 6).after(1).creations(), 3);
    assert_eq!(Scene::new(json!({ "minRunners": 0, "minIdle": 0 })).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": 9 })).with_runners(0, 8).after(1).creations(), 2);
}

#[test]
fn a_schedule_wakes_the_pool_on_time() {
    let window = json!({ "name": "warm", "start": "08:01", "end": "09:00" });
    let mut scene = Scene::new(json!({ "registration": "JIT", "reconciliationPeriod": "1h", "schedules": [window] }));
    scene.after(1);
    assert_eq!(scene.wakes_at(), 60);
}

#[test]
fn a_paused_pool_keeps_its_pods_as_they_are() {
    let mut scene = Scene::new(json!({ "minRunners": 5, "paused": true })).with_runners(2, 0);
    scene.set_status(&scene.first_pod(), json!({ "phase": "Failed" }));
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
}

#[test]
fn three_spare_runners_and_one_job_make_four() {
    let mut scene = Scene::running(json!({ "minRunners": 1, "minIdle": 3 }), 3);
    scene.waiting_jobs = 1;
    scene.run(300);
    let PoolStatus { busy, idle, target, current_size, .. } = scene.status;
    assert_eq!((busy, idle, target, current_size), (Some(1), Some(3), Some(4), 4));
    assert_eq!(scene.creations.len(), 4);
}

#[test]
fn spare_runners_can_be_a_share_of_the_busy_ones() {
    let mut scene = Scene::running(json!({ "minRunners": 5, "minIdle": "50%" }), 5);
    scene.waiting_jobs = 4;
    scene.run(10);
    assert!(scene.has_settled_at(6) && scene.status.idle == Some(2), "{:?}", scene.status);
}

#[test]
fn a_minimum_of_zero_keeps_one_runner_as_in_garo() {
    let mut scene = Scene::running(json!({ "minRunners": 0, "scaleDownDelay": "0s" }), 1);
    scene.run(300);
    assert!(scene.has_settled_at(1) && scene.creations.len() == 1);
}

#[test]
fn fifty_waiting_jobs_take_a_few_start_ups() {
    let mut scene = Scene::running(json!({ "maxRunners": 50 }), 1);
    scene.waiting_jobs = 50;
    // A start-up takes a second here.
    scene.run_until(10, |scene| scene.status.busy == Some(50));
    assert_eq!(scene.peak_pods, 50);
}

#[test]
fn scale_down_waits_for_both_min_ttl_and_the_delay() {
    for (ttl, delay) in [("1h30m", "0s"), ("0s", "1.5h")] {
        let mut scene = Scene::new(json!({ "minTtl": ttl, "scaleDownDelay": delay })).with_runners(3, 0);
        let plans = [0, 5399, 1].map(|seconds| scene.after(seconds));
        assert_eq!(plans.map(|plan| (plan.target, plan.removals().len())), [(1, 0), (1, 0), (1, 2)]);
    }
}

#[test]
fn the_deletion_order_decides_which_idle_pod_goes() {
    let older_pod_survives = |order| {
        let mut scene = Scene::running(json!({ "deletionOrder": order }), 1);
        let older = scene.pod_names().remove(0);
        scene.edit(json!({ "minRunners": 2 }));
        scene.run_until(5, |scene| scene.has_settled_at(2));
        scene.edit(json!({ "minRunners": 1, "scaleDownDelay": "0s" }));
        scene.run_until(5, |scene| scene.has_settled_at(1));
        scene.has_pod(&older)
    };
    assert_eq!(["LeastRecent", "MostRecent"].map(older_pod_survives), [false, true]);
}

#[test]
fn a_window_opens_on_time_and_shows_in_status() {
    let window =
        json!({ "name": "warm", "timeZone": "Asia/Kolkata", "start": "13:35", "end": "15:35", "minRunners": 3 });
    let mut scene = Scene::running(json!({ "registration": "JIT", "reconciliationPeriod": "1h" }), 1);
    scene.edit(json!({ "schedules": [window] }));
    scene.run(229);
    let shown = |scene: &Scene| json!([scene.status.active_schedule, scene.status.next_schedule_change]);
    assert_eq!(shown(&scene), json!([null, "2027-01-15T08:05:00Z"]));
    let opens = 300;
    assert_eq!(scene.wakes_at(), opens);
    scene.run_until(2, |scene| scene.has_settled_at(3));
    assert_eq!(scene.creations[1..], [opens; 2]);
    assert_eq!(shown(&scene), json!(["warm", "2027-01-15T10:05:00Z"]));
}

#[test]
fn only_schedules_and_conditions_go_by_the_wall_clock() {
    let night = json!([{ "name": "night", "start": "07:00", "end": "07:30", "minRunners": 2 }]);
    let mut scene = Scene::running(json!({ "registration": "JIT", "schedules": night, "scaleDownDelay": "0s" }), 1);
    scene.model_mut().sites[SUBJECT].wall_clock_skew = -HOUR * SECOND;
    scene.run_until(3, |scene| scene.has_settled_at(2) && scene.status.active_schedule.is_some());
    assert_eq!(scene.run_until(HOUR, |scene| scene.status.active_schedule.is_none()), 1800 - 72);
}

#[test]
fn a_pool_at_zero_learns_that_its_pod_would_be_refused_and_that_it_would_be_no_longer() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.after(0);
    scene.script.refusal = Some(("", "serviceaccount \"ci\" not found"));
    scene.run_until(1805, |scene| scene.says(Reason::PodRefused, "serviceaccount") && !scene.is(READY));
    scene.run(300);
    scene.script.refusal = None;
    scene.run_until(62, |scene| scene.is(READY) && scene.reasons().is_empty());
    assert!(scene.count(Call::CheckPod) < 15 && scene.count(Call::Register) == 0);
}

#[test]
fn a_pool_at_zero_makes_one_dry_run_every_half_hour() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.run(HOUR + 60);
    let minutes: Vec<_> = scene.times_of(Call::CheckPod).iter().map(|second| second / 60).collect();
    assert_eq!(minutes, [0, 30, 60]);
}
