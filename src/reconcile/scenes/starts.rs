//! Pods that give no runner, and the back-off.

use super::*;

#[test]
fn a_pod_that_never_registers_is_kept_until_another_has_matched() {
    let mut scene = Scene::new(json!({ "minRunners": 2 }));
    let (first, second) = (scene.add_pod(), scene.add_pod());
    scene.after(1);
    scene.after(1);
    assert!(scene.after(3600).removals().is_empty());
    scene.add_runner(&first, true, false);
    let plan = scene.after(1);
    assert_eq!(
        plan.removals().iter().map(|removal| (&*removal.pod.name, removal.cause)).collect::<Vec<_>>(),
        [(&*second, Cause::StartupTimeout)]
    );
}

#[test]
fn a_pod_that_is_kept_unmatched_does_not_hold_up_the_probe_after_failed_starts() {
    let mut scene = Scene::new(json!({ "minRunners": 2 }));
    for _ in 0..3 {
        scene.add_pod();
        scene.pods[0].0["status"] = json!({ "phase": "Failed", "reason": "Evicted" });
        scene.after(1);
        scene.pods.pop();
        scene.after(1);
    }
    scene.add_pod();
    assert_eq!((scene.after(10).creations(), scene.failed_starts()), (0, 3));
    assert_eq!(scene.after(60).creations(), 1);
}

#[test]
fn pods_of_garos_with_names_of_their_own_are_not_judged_by_ours() {
    let mut scene = Scene::new(json!({ "minRunners": 2, "drainTimeout": "0s" })).with_runners(1, 0);
    scene.pods.push(TestPod::of(&scene.pool, "pool-pod-aaaaa"));
    scene.after(1);
    scene.after(1);
    assert!(scene.after(3600).removals().is_empty());
}

#[test]
fn a_match_is_remembered_by_the_next_process() {
    let mut scene = Scene::new(json!({})).with_runners(2, 0);
    let notes = scene.after(1).actions.into_iter().filter_map(|action| match action {
        Action::NoteMatch(pod) => Some(pod.name.clone()),
        _ => None,
    });
    assert_eq!(notes.count(), 1);

    let mut scene = Scene::new(json!({}));
    scene.add_pod();
    scene.pods[0].0["metadata"]["annotations"][crate::crd::keys::MATCHED] = "true".into();
    scene.after(1);
    scene.after(1);
    assert_eq!(scene.after(600).removals()[0].cause, Cause::StartupTimeout);
}

#[test]
fn a_runner_that_slips_between_pages_does_not_pass_for_a_good_start() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    let first = scene.run_in_vain();
    scene.runners.push(first);
    scene.after(1);
    let second = scene.run_in_vain();
    scene.after(1);
    scene.runners.push(second);
    scene.after(1);
    assert_eq!(scene.failed_starts(), 2);
}

#[test]
fn coming_online_ends_no_back_off_in_which_a_runner_was_turned_away() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    let turned_away = scene.run_in_vain();
    scene.runners.push(turned_away);
    scene.after(1);
    scene.add_pod();
    scene.pods[0].0["status"] = json!({ "phase": "Failed", "reason": "Evicted" });
    scene.after(1);
    let mut scene = scene.with_runners(1, 0);
    scene.after(1);
    assert_eq!(scene.failed_starts(), 2);
}

#[test]
fn runners_that_end_at_once_back_off_while_github_cannot_be_read() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.github_is_down = true;
    scene.run_in_vain();
    scene.run_in_vain();
    assert_eq!((scene.after(1).creations(), scene.after(1).creations()), (0, 1));
}

#[test]
fn pods_that_someone_deletes_as_they_start_back_off() {
    let mut scene = Scene::new(json!({}));
    for is_seen_terminating in [true, false] {
        let name = scene.add_pod();
        scene.record(RetryKey::Creation, Effect::Created(name.into()));
        if is_seen_terminating {
            scene.pods[0].0["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z".into();
        }
        scene.after(1);
        scene.pods.clear();
        scene.after(1);
    }
    assert_eq!(scene.failed_starts(), 2);
}

#[test]
fn after_three_runners_were_turned_away_the_next_is_alone_until_it_has_lasted() {
    let mut scene = Scene::new(json!({ "registration": "JIT", "minRunners": 3 }));
    for _ in 0..3 {
        let turned_away = scene.run_in_vain();
        scene.runners.push(turned_away);
        scene.after(1);
    }
    let mut scene = scene.with_runners(1, 0);
    assert_eq!((scene.after(60).creations(), scene.after(30).creations()), (0, 2));
}

#[test]
fn one_throttled_listing_is_enough_for_runners_that_end_at_once_to_back_off() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.add_pod();
    scene.after(1);
    scene.github_is_down = true;
    scene.failure = Failure::RateLimited { until: Timestamp::MAX };
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 0 } }));
    assert_eq!((scene.after(1).creations(), scene.failed_starts()), (0, 1));
}

#[test]
fn an_ephemeral_runner_that_restarts_and_never_had_a_job_was_turned_away() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    (scene.runners[0].ephemeral, scene.runners[0].online) = (true, false);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 0 } }));
    scene.after(1);
    assert_eq!(scene.after(600).removals()[0].failed_start, Some(PodFailure::EndedWithoutJob));
}

#[test]
fn a_runner_that_never_registers_is_named_within_the_default_period_and_degrades_the_pool_later() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    let name = scene.add_pod();
    scene.add_runner(&name, false, false);
    let (mut wait, mut first_said) = (0, BTreeMap::new());
    while scene.now.as_second() < 150 {
        wait = scene.after(wait).look_within.as_secs();
        for reason in scene.reasons() {
            assert_eq!(reason, Reason::RunnerNeverRegistered);
            let severity = if scene.is(DEGRADED) { Severity::Degrading } else { Severity::Notice };
            first_said.entry(severity).or_insert(scene.now.as_second());
        }
    }
    assert!((45..60).contains(&first_said[&Severity::Notice]), "{first_said:?}");
    assert!(first_said[&Severity::Degrading] >= 120, "{first_said:?}");
}

#[test]
fn after_a_failed_start_a_pod_that_ends_well_is_not_replaced_before_its_verdict() {
    let mut scene = Scene::new(json!({ "registration": "JIT", "maxRunners": 1 }));
    let turned_away = scene.run_in_vain();
    scene.runners.push(turned_away);
    scene.after(1);
    scene.run_in_vain();
    assert_eq!((scene.after(1).creations(), scene.failed_starts()), (0, 1));
    assert_eq!((scene.after(1).creations(), scene.failed_starts()), (1, 0));
}

#[test]
fn a_pod_whose_secret_was_throttled_is_replaced_and_is_no_failed_start() {
    let failed_start = |kind| {
        let mut scene = Scene::new(json!({ "registration": "JIT" }));
        let name = scene.add_pod();
        scene.add_runner(&name, false, false);
        scene.pods[0]
            .set_runner(json!({ "waiting": { "reason": "Error", "message": format!("secret \"{name}\" not found") } }));
        let fault = Some(Fault { kind, problem: Reason::KubernetesThrottled.because("No.") });
        let outcome =
            Outcome { subject: RetryKey::Creation, effects: vec![Effect::PerhapsCreated(name.into())], fault };
        scene.core.state.record(&scene.pool, &[outcome], scene.now);
        scene.after(15).removals()[0].failed_start.clone()
    };
    let throttled = FaultKind::Throttled { until: Timestamp::UNIX_EPOCH };
    assert_eq!([throttled, FaultKind::Refused].map(failed_start), [None, Some(PodFailure::ConfigLost)]);
}
