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
    scene.lose_pod(&killed);
    scene.finish_only_job(&finished);
    scene.run(20);
    scene.release();
    assert_eq!((scene.has_pod(&finished), claims(&scene)), (false, vec![format!("{finished}-cache")]));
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

#[test]
fn the_volume_of_an_idle_persistent_runner_is_kept_unless_its_node_was_lost() {
    for is_lost in [false, true] {
        let mut scene = Scene::running(with_cache("Token", 1), 1);
        let name = scene.pod_names().remove(0);
        let claim = claims(&scene).remove(0);
        if is_lost {
            scene.lose_node(&name);
        }
        scene.edit(json!({ "labels": ["new"] }));
        scene.run_until(60, |scene| !scene.pod_names().contains(&name));
        scene.run(1);
        if is_lost {
            scene.lose_pod(&name);
        }
        scene.run(10);
        assert_eq!(claims(&scene).contains(&claim), !is_lost);
    }
}

#[test]
fn the_volume_of_a_pod_that_is_forced_away_after_it_was_stopped_as_idle_is_not_kept() {
    let mut scene = Scene::running(with_cache("Token", 1), 1);
    let name = scene.first_pod();
    scene.ignores_sigterm = true;
    scene.edit(json!({ "labels": ["new"] }));
    scene.run_until(300, |scene| scene.pod(&name).terminating);
    scene.lose_pod(&name);
    scene.run_until(30, |scene| !claims(scene).contains(&format!("{name}-cache")));
}
