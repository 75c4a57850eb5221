//! How large a pool gets, and when.

use super::*;

#[test]
fn spare_runners_come_on_top_of_busy_ones() {
    assert_eq!(Scene::new(json!({ "minIdle": 3 })).with_runners(2, 1).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": "50%" })).with_runners(0, 6).after(1).creations(), 3);
    assert_eq!(Scene::new(json!({ "minRunners": 0, "minIdle": 0 })).after(1).creations(), 1);
    assert_eq!(Scene::new(json!({ "minIdle": 9 })).with_runners(0, 8).after(1).creations(), 2);
}

#[test]
fn the_estimate_grows_although_the_busy_flag_is_late() {
    let mut scene = Scene::new(json!({})).with_runners(0, 1);
    let new = scene.add_pod();
    scene.record(RetryKey::Creation, Effect::Created(new.as_str().into()));
    scene.add_runner(&new, true, false);
    for _ in 0..8 {
        let plan = scene.after(5);
        assert!(plan.creations() == 0 && plan.look_within <= SignedDuration::from_secs(5));
    }
    scene.runners[1].busy = true;
    assert_eq!(scene.after(5).creations(), 2);
}

#[test]
fn a_schedule_wakes_the_pool_on_time() {
    let window = json!({ "name": "warm", "start": "00:01", "end": "01:00" });
    let mut scene = Scene::new(json!({ "registration": "JIT", "reconciliationPeriod": "1h", "schedules": [window] }));
    assert_eq!(scene.after(1).wake_at.as_second(), 60);
}

#[test]
fn a_paused_pool_keeps_its_pods_as_they_are() {
    let mut scene = Scene::new(json!({ "minRunners": 5, "paused": true })).with_runners(2, 0);
    scene.pods[0].0["status"]["phase"] = "Failed".into();
    let plan = scene.after(1);
    assert_eq!((plan.creations(), plan.removals().len()), (0, 0));
}

#[test]
fn a_full_pool_of_busy_runners_is_listed_at_its_period() {
    let look_within = |max: usize| {
        let mut scene = Scene::new(json!({ "maxRunners": max }));
        let name = scene.add_pod();
        scene.record(RetryKey::Creation, Effect::Created(name.as_str().into()));
        scene.add_runner(&name, true, true);
        scene.after(1).look_within.as_secs()
    };
    assert_eq!((look_within(1), look_within(2)), (60, 5));
}

#[test]
fn three_spare_runners_and_one_job_make_four() {
    let mut scene = Scene::running(json!({ "minRunners": 1, "minIdle": 3 }), 3);
    scene.cluster.waiting_jobs = 1;
    scene.run(300);
    let PoolStatus { busy, idle, target, current_size, .. } = scene.status;
    assert_eq!((busy, idle, target, current_size), (Some(1), Some(3), Some(4), 4));
    assert_eq!(scene.cluster.creations.len(), 4);
}

#[test]
fn spare_runners_can_be_a_share_of_the_busy_ones() {
    let mut scene = Scene::running(json!({ "minRunners": 5, "minIdle": "50%" }), 5);
    scene.cluster.waiting_jobs = 4;
    scene.run(10);
    assert!(scene.has_settled_at(6) && scene.status.idle == Some(2), "{:?}", scene.status);
}

#[test]
fn a_minimum_of_zero_keeps_one_runner_as_in_garo() {
    let mut scene = Scene::running(json!({ "minRunners": 0, "scaleDownDelay": "0s" }), 1);
    scene.run(300);
    assert!(scene.has_settled_at(1) && scene.cluster.creations.len() == 1);
}

#[test]
fn fifty_waiting_jobs_take_a_few_start_ups() {
    let mut scene = Scene::running(json!({ "maxRunners": 50 }), 1);
    scene.cluster.waiting_jobs = 50;
    // A start-up takes a second here.
    scene.run_until(10, |scene| scene.status.busy == Some(50));
    assert_eq!(scene.cluster.peak_pods, 50);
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
        json!({ "name": "warm", "timeZone": "Asia/Kolkata", "start": "05:35", "end": "07:35", "minRunners": 3 });
    let mut scene = Scene::running(json!({ "registration": "JIT", "reconciliationPeriod": "1h" }), 1);
    scene.edit(json!({ "schedules": [window] }));
    scene.run(229);
    let shown = |scene: &Scene| json!([scene.status.active_schedule, scene.status.next_schedule_change]);
    assert_eq!(shown(&scene), json!([null, "1970-01-01T00:05:00Z"]));
    let opens = Timestamp::from_second(300).unwrap();
    assert_eq!(scene.next, Next::At(opens));
    scene.run_until(2, |scene| scene.has_settled_at(3));
    assert_eq!(scene.cluster.creations[1..], [opens; 2]);
    assert_eq!(shown(&scene), json!(["warm", "1970-01-01T02:05:00Z"]));
}
