//! Races around `cache` volumes that are too rare for the short simulation.

use super::*;

fn with_cache(registration: &str, size: usize) -> Value {
    let cache = json!({ "size": "1Gi", "paths": ["/cache"], "keepAfter": ["*"], "shareAcrossRepositories": true });
    json!({ "registration": registration, "minRunners": size, "maxRunners": size, "cache": cache })
}

fn claims(scene: &Scene) -> Vec<String> {
    scene.cluster.claims.keys().cloned().collect()
}

#[test]
fn a_claim_goes_with_the_cache_though_no_pod_ever_started_with_it() {
    let mut scene = Scene::new(with_cache("JIT", 1));
    scene.cluster.refusal = Some(("", "a policy forbids it"));
    scene.run_until(3, |scene| claims(scene).len() == 1);
    scene.edit(json!({ "cache": null }));
    scene.run_until(10, |scene| claims(scene).is_empty());
}

#[test]
fn a_volume_that_is_being_deleted_makes_no_other_one_surplus() {
    let mut scene = Scene::running(with_cache("JIT", 2), 2);
    let [killed, finished] = scene.pod_names().try_into().unwrap();
    scene.cluster.waiting_jobs = 2;
    scene.run(2);
    scene.cluster.is_slow = Some(|action| matches!(action, Action::DeleteClaim(_)));
    scene.edit(json!({ "minRunners": 0, "maxRunners": 1 }));
    scene.lose_pod(&killed);
    scene.finish_only_job(&finished);
    scene.run(20);
    scene.land_slow_actions();
    assert_eq!((scene.has_pod(&finished), claims(&scene)), (false, vec![format!("{finished}-cache")]));
}

#[test]
fn a_deleted_pod_that_loses_its_label_keeps_its_volume_until_it_has_gone() {
    let mut scene = Scene::running(with_cache("JIT", 1), 1);
    let (name, claim) = (scene.pod_names().remove(0), claims(&scene).remove(0));
    let holder = |scene: &Scene| scene.cluster.claims[&claim]["metadata"]["annotations"][keys::LENT_TO].clone();
    scene.cluster.ignores_sigterm = true;
    scene.edit(json!({ "labels": ["new"] }));
    scene.run_until(60, |scene| !scene.pod_names().contains(&name));
    scene.run(1);
    scene.pod(&name).0["metadata"]["labels"] = json!({});
    scene.run(60);
    assert_eq!(holder(&scene), name);
    scene.lose_pod(&name);
    scene.run_until(60, |scene| holder(scene) != name);
}

#[test]
fn the_volume_of_an_idle_persistent_runner_is_kept_unless_its_node_was_lost() {
    for is_lost in [false, true] {
        let mut scene = Scene::running(with_cache("Token", 1), 1);
        let (name, claim) = (scene.pod_names().remove(0), claims(&scene).remove(0));
        if is_lost {
            scene.lose_node(&name);
        }
        scene.edit(json!({ "labels": ["new"] }));
        scene.run_until(60, |scene| !scene.pod_names().contains(&name));
        scene.run(1);
        scene.lose_pod(&name);
        scene.run(10);
        assert_eq!(claims(&scene).contains(&claim), !is_lost);
    }
}
