//! Races around `cache` volumes that are too rare for the random histories.

use gar_operator::reconcile::CacheAction;

use super::*;

fn with_cache(registration: &str, size: usize) -> Value {
    let cache = json!({ "size": "1Gi", "paths": ["/cache"], "keepAfter": ["*"], "shareAcrossRepositories": true });
    json!({ "registration": registration, "minRunners": size, "maxRunners": size, "cache": cache })
}

fn claims(scene: &Scene) -> Vec<String> {
    scene.model().claims.keys().map(|name| name.to_string()).collect()
}

#[test]
fn a_claim_goes_with_the_cache_though_no_pod_ever_started_with_it() {
    let mut scene = Scene::new(with_cache("JIT", 1));
    scene.after(0);
    scene.script.refusal = Some(("", "a policy forbids it"));
    scene.run_until(3, |scene| claims(scene).len() == 1);
    scene.edit(json!({ "cache": null }));
    scene.run_until(10, |scene| claims(scene).is_empty());
}

#[test]
fn a_volume_that_is_being_deleted_makes_no_other_one_surplus() {
    let mut scene = Scene::running(with_cache("JIT", 2), 2);
    let [killed, finished] = scene.pod_names().try_into().unwrap();
    scene.waiting_jobs = 2;
    scene.run(2);
    scene.script.holds = Some(|action| matches!(action, Action::Cache(CacheAction::Delete(_))));
    scene.edit(json!({ "minRunners": 0, "maxRunners": 1 }));
    scene.lose_node(&killed);
    scene.delete_pod(&killed);
    scene.run(1);
    scene.lose_pod(&killed);
    scene.ignores_sigterm = false;
    scene.finish_only_job(&finished);
    scene.run(20);
    scene.release();
    assert_eq!((scene.has_pod(&finished), claims(&scene)), (false, vec![format!("{finished}.cache")]));
}

#[test]
fn a_deleted_pod_that_loses_its_label_keeps_its_volume_until_it_has_gone() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let name = scene.pod_names().remove(0);
    let claim = claims(&scene).remove(0);
    let holder =
        |scene: &Scene| scene.model().claims[claim.as_str()].claim.lent_to.as_deref().unwrap_or_default().to_owned();
    scene.ignores_sigterm = true;
    scene.edit(json!({ "labels": ["new"] }));
    scene.run_until(60, |scene| !scene.pod_names().contains(&name));
    scene.run(1);
    scene.edit_pod(&name, |pod| pod["metadata"]["labels"] = json!({}));
    scene.run(60);
    assert_eq!(holder(&scene), name);
    scene.lose_pod(&name);
    scene.run_until(60, |scene| holder(scene) != name);
}

fn claim_of(scene: &Scene, pod: &str) -> Option<String> {
    scene.model().pods[pod].claim.as_deref().map(String::from)
}

/// Waits for the pod that takes over from `pod`. The scene has yet to start it.
#[track_caller]
fn successor(scene: &mut Scene, pod: &str, max_seconds: i64) -> String {
    scene.run_until(max_seconds, |scene| has_another_pod(scene, pod));
    scene.pod_names().pop().unwrap()
}

#[test]
fn the_volume_of_an_idle_persistent_runner_is_kept_unless_its_node_was_lost() {
    for is_lost in [false, true] {
        let mut scene = Scene::running(with_cache("Token", 1), 1);
        let name = scene.first_pod();
        let claim = claims(&scene).remove(0);
        if is_lost {
            scene.lose_node(&name);
        }
        scene.edit(json!({ "labels": ["new"] }));
        scene.run_until(60, |scene| !scene.pod_names().contains(&name));
        scene.run(10);
        assert_eq!(claims(&scene).contains(&claim), !is_lost);
    }
}

#[test]
fn pods_that_stay_terminating_on_dead_nodes_leave_each_next_pod_a_volume_and_no_claims() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    for _ in 0..5 {
        let name = scene.pod_names().remove(0);
        scene.lose_node(&name);
        scene.kill_runner(&name);
        scene.delete_pod(&name);
        let next = successor(&mut scene, &name, 300);
        scene.run(70);
        assert_eq!(claims(&scene), [claim_of(&scene, &next).unwrap()]);
    }
}

#[test]
fn a_pod_that_is_kept_for_its_logs_gives_its_volume_to_the_next() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    scene.edit(json!({ "keepFailedPods": "1h" }));
    let claim = claims(&scene).remove(0);
    for kept in 1..=3 {
        let name = scene.pod_names().pop().unwrap();
        scene.set_busy(&name, true);
        scene.run(70);
        scene.kill_runner(&name);
        let runner = json!({ "name": "runner", "state": { "terminated": { "exitCode": 1 } } });
        scene.set_status(&name, json!({ "phase": "Failed", "containerStatuses": [runner] }));
        scene.set_busy(&name, false);
        scene.run(20);
        let pods = scene.pod_names();
        assert_eq!((pods.len(), claim_of(&scene, &pods[kept])), (kept + 1, Some(claim.clone())));
    }
}

#[test]
fn a_loan_that_lands_after_it_was_given_up_is_taken_back() {
    let mut scene = Scene::running(with_cache("ScaleSet", 1), 1);
    scene.edit(json!({ "minRunners": 0, "scaleDownDelay": "0s" }));
    scene.run(30);
    let claim = claims(&scene).remove(0);
    let holder = |scene: &Scene| scene.model().claims[claim.as_str()].claim.lent_to.clone();
    assert_eq!(holder(&scene), None);
    let late = scene.name();
    scene.model_mut().claims.get_mut(claim.as_str()).unwrap().claim.lent_to = Some(late.into());
    scene.run_until(300, |scene| holder(scene).is_none());
}

#[test]
fn new_volumes_are_blamed_only_if_a_pod_without_one_starts() {
    for is_cluster_full in [false, true] {
        let mut scene = Scene::starting(with_cache("JIT", 1), Start::unschedulable());
        scene.run(5);
        let first = scene.first_pod();
        assert!(claim_of(&scene, &first).is_some());
        let next = successor(&mut scene, &first, 125);
        assert_eq!(claim_of(&scene, &next), None);
        if is_cluster_full {
            scene.run(30);
        }
        scene.start = Start::ComesOnline;
        scene.schedule_again();
        scene.run(10);
        assert_eq!((scene.online(), scene.says(Reason::CacheUnavailable, &first)), (1, !is_cluster_full));
    }
}

#[test]
fn a_pool_with_a_cache_still_falls_back_when_it_has_no_nodes() {
    let mut spec = with_cache("JIT", 1);
    spec["fallback"] = json!({ "after": "30s", "nodeSelector": { "spot": "no" } });
    let mut scene = Scene::starting(spec, Start::unschedulable());
    assert!(scene.run_until(70, |scene| scene.online() == 1) > 60);
}

#[test]
fn a_pod_that_has_mounted_its_volume_gets_time_to_pull_a_large_image() {
    let conditions = json!([{ "type": "PodReadyToStartContainers", "status": "True" }]);
    let pulling = Start::Stays(json!({ "phase": "Pending", "conditions": conditions }));
    let mut scene = Scene::starting(with_cache("JIT", 1), pulling);
    scene.run(5);
    let name = scene.first_pod();
    scene.model_mut().update_pod(&name.as_str().into(), |facts| facts.node = Some("node".into()));
    scene.run(285);
    assert_eq!(scene.removals, []);
    scene.run(20);
    assert_eq!(scene.removals, [Cause::VolumeUnusable]);
}

#[test]
fn an_idle_pod_without_the_sidecar_goes_once_its_pool_no_longer_trusts_every_job() {
    let mut spec = with_cache("JIT", 1);
    spec["podTemplateSpec"] = json!({ "spec": { "shareProcessNamespace": true } });
    let mut scene = Scene::running(spec, 1);
    let first = scene.first_pod();
    scene.edit(json!({ "cache": { "keepAfter": null } }));
    let next = successor(&mut scene, &first, 10);
    scene.run(10);
    assert_eq!((scene.has_pod(&first), claim_of(&scene, &next), claims(&scene)), (false, None, vec![]));
}

#[test]
fn a_used_volume_outlasts_any_number_of_pods_that_would_not_start_without_it_either() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let before = claims(&scene);
    scene.start = Start::waiting("CreateContainerConfigError", r#"secret "proxy" not found"#);
    scene.finish_only_job(&scene.first_pod());
    scene.run(3600);
    assert!(scene.creations.len() > 4, "{}", scene.creations.len());
    assert_eq!(claims(&scene), before);
}

#[test]
fn volumes_with_copies_go_when_the_pods_lose_their_sidecar() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let old = claims(&scene).remove(0);
    scene.edit(json!({ "registration": "Token" }));
    scene.run_until(600, |scene| !claims(scene).contains(&old));
}

#[test]
fn a_volume_is_not_taken_for_used_by_a_pod_that_failed_to_start_with_it() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let claim = claims(&scene).remove(0);
    let last_used = |scene: &Scene| scene.model().claims[claim.as_str()].claim.last_used;
    scene.start = Start::waiting("ContainerCreating", "");
    let first = scene.first_pod();
    scene.finish_only_job(&first);
    let stuck = successor(&mut scene, &first, 30);
    scene.run(5);
    let before = last_used(&scene);
    assert_eq!(claim_of(&scene, &stuck), Some(claim.clone()));
    scene.run_until(400, |scene| !scene.has_pod(&stuck));
    scene.run(2);
    assert_eq!(last_used(&scene), before);
}

#[test]
fn a_claim_whose_creation_lands_after_the_cache_has_left_the_spec_is_deleted() {
    let mut scene = Scene::new(with_cache("JIT", 1));
    scene.run_until(5, |scene| claims(scene).len() == 1);
    let (name, late) = scene.model_mut().claims.pop_first().unwrap();
    let mut scene = Scene::new(with_cache("JIT", 1));
    scene.script.failure = Some((|call| matches!(call, Call::CreateClaim), FaultKind::Unsure));
    scene.run_until(10, |scene| scene.online() == 1);
    scene.edit(json!({ "cache": null }));
    scene.run(30);
    scene.model_mut().claims.insert(name, late);
    scene.run_until(600, |scene| claims(scene).is_empty() && scene.status.cache.is_none());
}

#[test]
fn a_pod_does_not_wait_for_a_volume_whose_return_has_failed() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let name = scene.first_pod();
    scene.set_busy(&name, true);
    scene.run(2);
    scene.begin(Fault::HangingClaims);
    scene.finish_only_job(&name);
    let next = successor(&mut scene, &name, 6);
    assert_eq!((claim_of(&scene, &next), claims(&scene).len()), (None, 1));
}
