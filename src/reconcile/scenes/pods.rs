//! Marking and stopping a pod.

use super::*;

#[test]
fn each_kind_of_pod_is_stopped_in_the_order_that_protects_a_job() {
    let steps = |spec: Value| {
        let mut scene = Scene::new(spec).with_runners(2, 0);
        assert!(scene.after(1).removals().is_empty() && scene.after(119).removals().is_empty());
        let plan = scene.after(1);
        let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
        (removal.spare_if, removal.deregister, removal.grace.is_some())
    };
    assert_eq!(steps(json!({})), (Some(SpareIf::Busy), false, false));
    assert_eq!(steps(json!({ "drainTimeout": "0s" })), (Some(SpareIf::Busy), true, true));
    assert_eq!(steps(json!({ "registration": "JIT" })), (None, true, true));
}

#[test]
fn nothing_running_is_removed_while_github_cannot_be_read() {
    let mut scene = Scene::new(json!({})).with_runners(3, 0);
    scene.add_pod();
    scene.after(1);
    scene.github_is_down = true;
    assert!(scene.after(3600).removals().is_empty());
    scene.github_is_down = false;
    assert_eq!(scene.after(1).removals().len(), 3);
}

#[test]
fn a_dead_container_overrules_the_busy_flag() {
    let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(0, 1);
    scene.after(1);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } }));
    let plan = scene.after(1);
    assert_eq!((plan.removals()[0].cause, plan.creations()), (Cause::OutOfMemory, 1));
    assert!(scene.after(1).prunes().is_empty());
}

#[test]
fn adopting_a_busy_pod_marks_it_busy() {
    let mut scene = Scene::new(json!({ "maxRunners": 1 })).with_runners(0, 1);
    scene.pods[0].0["metadata"]["ownerReferences"] = json!([]);
    assert!(matches!(scene.after(1).actions[..], [Action::Adopt { busy: Some(true), .. }]));
}

#[test]
fn a_runner_that_github_dropped_after_its_job_gets_time_to_end_by_itself() {
    let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(0, 1);
    scene.after(1);
    scene.runners.clear();
    assert!((0..19).all(|_| scene.after(1).removals().is_empty()));
    assert_eq!(scene.after(1).removals()[0].cause, Cause::RegistrationGone);
}

#[test]
fn a_pod_that_says_pending_gets_a_short_grace_period_only_on_githubs_word() {
    let steps = |mut spec: Value| {
        let mut scene = Scene::new(spec.clone());
        let name = scene.add_pod();
        scene.pods[0].0["status"] = json!({ "phase": "Pending" });
        scene.add_runner(&name, false, false);
        spec["labels"] = json!(["new"]);
        scene.pool = pool(spec);
        let plan = scene.after(1);
        let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
        (removal.spare_if, removal.deregister, removal.grace.is_some())
    };
    let asked = Some(SpareIf::OnlineOrBusy);
    assert_eq!(steps(json!({ "registration": "JIT" })), (asked, true, true));
    assert_eq!(steps(json!({ "registration": "ScaleSet" })), (asked, true, true));
    assert_eq!(steps(json!({})), (asked, false, false));
    assert_eq!(steps(json!({ "drainTimeout": "0s" })), (asked, true, false));
}

#[test]
fn raising_drain_timeout_leaves_existing_pods_their_hook() {
    let mut scene = Scene::new(json!({})).with_runners(2, 0);
    scene.pool = pool(json!({ "drainTimeout": "3h" }));
    assert!(scene.after(1).removals().is_empty() && scene.after(119).removals().is_empty());
    let plan = scene.after(1);
    let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
    assert_eq!((removal.spare_if, removal.deregister, removal.grace), (Some(SpareIf::Busy), false, None));
}

#[test]
fn a_hook_with_seconds_of_grace_is_not_relied_on() {
    let deregisters_first = |seconds| {
        let template =
            json!({ "spec": { "terminationGracePeriodSeconds": seconds, "containers": [{ "name": "runner" }] } });
        let mut scene = Scene::new(json!({ "podTemplateSpec": template })).with_runners(2, 0);
        scene.after(1);
        scene.after(119);
        scene.after(1).removals()[0].deregister
    };
    assert_eq!([30, 600].map(deregisters_first), [true, false]);
}

#[test]
fn seconds_of_grace_from_an_earlier_template_are_not_relied_on() {
    let template = json!({ "spec": { "terminationGracePeriodSeconds": 30, "containers": [{ "name": "runner" }] } });
    let mut scene = Scene::new(json!({ "podTemplateSpec": template })).with_runners(2, 0);
    scene.pool = pool(json!({}));
    scene.after(1);
    scene.after(119);
    assert!(scene.after(1).removals()[0].deregister);
}

#[test]
fn a_busy_flag_that_outlives_a_crashed_container_does_not_spare_its_pod() {
    let mut scene = Scene::new(json!({ "maxRunners": 1 })).with_runners(0, 1);
    scene.after(1);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 137 } }));
    scene.runners[0].online = false;
    scene.after(1);
    let plan = scene.after(600);
    let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
    assert!(!removal.spare_if.unwrap().applies_to(&scene.runners[0]) && !removal.deregister && removal.grace.is_none());
}

#[test]
fn an_unguarded_pod_that_says_restarting_is_deregistered_first() {
    let mut scene = Scene::new(json!({ "drainTimeout": "0s" })).with_runners(1, 0);
    scene.after(1);
    scene.pods[0].set_runner(json!({ "terminated": { "exitCode": 137 } }));
    scene.runners[0].online = false;
    scene.after(1);
    assert!(scene.after(600).removals()[0].deregister);
}

#[test]
fn a_pod_with_no_node_is_removed_while_github_is_down() {
    let mut scene = Scene::new(json!({ "registration": "JIT", "maxRunners": 0 }));
    scene.add_pod();
    scene.pods[0].0["status"] =
        json!({ "phase": "Pending", "conditions": [{ "type": "PodScheduled", "status": "False" }] });
    scene.github_is_down = true;
    let plan = scene.after(1);
    let [removal] = plan.removals()[..] else { panic!("{plan:?}") };
    assert_eq!((removal.spare_if, removal.deregister, removal.if_unchanged), (None, false, true));
}

#[test]
fn a_pod_that_dies_gets_one_event_and_none_beside_that_of_its_job() {
    for terminated in [json!({ "exitCode": 137, "reason": "OOMKilled" }), json!({ "exitCode": 1 })] {
        let events = [(1, 0), (0, 1)].map(|(idle, busy)| {
            let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(idle, busy);
            scene.after(1);
            scene.pods[0].set_runner(json!({ "terminated": terminated }));
            scene.after(1);
            scene.warnings().len()
        });
        assert_eq!(events, [1, 0]);
    }
}

#[test]
fn a_pod_that_failed_with_no_message_still_says_why() {
    let mut scene = Scene::new(json!({ "registration": "JIT" })).with_runners(1, 0);
    scene.after(1);
    let disruption = json!({ "type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC" });
    scene.pods[0].0["status"] = json!({ "phase": "Failed", "conditions": [disruption] });
    scene.after(1);
    assert!(scene.warnings()[0].contains("failed (DeletionByPodGC)"), "{:?}", scene.warnings());
}
