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
