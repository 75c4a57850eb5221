//! Runners with no pod.

use super::*;

#[test]
fn dangling_runners_cost_no_capacity_and_only_our_idle_ones_are_pruned() {
    let mut scene = Scene::new(json!({ "minRunners": 3 }));
    let ours = scene.name();
    scene.add_runner(&ours, true, false);
    let ours_in_a_job = scene.name();
    scene.add_runner(&ours_in_a_job, true, true);
    scene.add_runner("pool-pod-aaaaa", false, false);
    scene.add_runner("pool-pod-bbbbb", true, false);
    scene.add_runner("someone-elses", false, false);
    let first = scene.after(1);
    assert_eq!((first.creations(), first.prunes().len()), (3, 0));
    assert!(scene.after(299).prunes().is_empty());
    let last = scene.after(1);
    let mut expected = [ours.as_str(), "pool-pod-aaaaa"];
    expected.sort();
    assert_eq!(last.prunes(), expected);
}

#[test]
fn the_live_runner_of_a_neighbour_that_reads_another_listing_is_no_orphan() {
    let mut scene = Scene::new(json!({}));
    let theirs = Names::new("neighbour", "namespace-uid").new_pod(&mut scene.random);
    scene.add_runner(&theirs, true, false);
    scene.neighbours.push(theirs.as_str().into());
    scene.after(1);
    assert!(scene.after(3600).prunes().is_empty());
    scene.neighbours.clear();
    scene.after(1);
    assert_eq!(scene.after(300).prunes(), [theirs]);
}

#[test]
fn a_departed_runner_that_slips_between_pages_is_still_removed_at_once() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    scene.after(1);
    scene.pods.clear();
    scene.after(1);
    let runner = scene.runners.pop().unwrap();
    scene.after(1);
    scene.runners.push(runner.clone());
    assert_eq!(scene.after(1).prunes(), [&*runner.name]);
}

#[test]
fn a_runner_that_registers_anew_while_its_pod_is_removed_is_removed_again() {
    let mut scene = Scene::new(json!({})).with_runners(1, 0);
    scene.after(1);
    let name = scene.runners[0].name.clone();
    scene.record(RetryKey::Pod(name.clone()), Effect::Deregistered(name.clone()));
    scene.pods.clear();
    scene.after(1);
    assert_eq!(scene.after(1).prunes(), [&*name]);
}

#[test]
fn only_the_first_pool_prunes_for_a_deleted_one_and_each_finds_its_own() {
    let pruned_beside = |neighbour: &str| {
        let mut scene = Scene::new(json!({ "labels": ["gpu"], "pruneUnclaimed": true }));
        scene.stems = [neighbour.into(), "pool".into()].into_iter().collect();
        for pool in ["deleted", neighbour, "pool"] {
            let name = Names::new(pool, "namespace-uid").new_pod(&mut scene.random);
            scene.add_runner(&name, false, false);
        }
        scene.add_runner("pool-pod-aaaaa", false, false);
        scene.add_runner("lookalike", false, false);
        scene.runners.last_mut().unwrap().labels = ["linux", "GPU"].into_iter().collect();
        scene.after(1);
        let plan = scene.after(300);
        let mut starts: Vec<_> = plan.prunes().iter().map(|name| name.split('-').next().unwrap().to_owned()).collect();
        starts.sort();
        starts
    };
    assert_eq!(pruned_beside("zulu"), ["deleted", "lookalike", "pool", "pool"]);
    assert_eq!(pruned_beside("alpha"), ["lookalike", "pool", "pool"]);
}

#[test]
fn a_deleted_pool_waits_out_its_pods_drain_timeout_and_no_longer() {
    let ending_after = |pods: usize, seconds| {
        let mut scene = Scene::new(json!({ "drainTimeout": "1h" })).with_runners(0, pods);
        scene.after(1);
        scene.pool.mode = Mode::Deleted;
        scene.after(1);
        scene.after(seconds);
        if let Next::Forget(ending) = scene.next { Some(ending) } else { None }
    };
    assert_eq!([ending_after(0, 9), ending_after(0, 10), ending_after(1, 4499)], [None, Some(Ending::CleanedUp), None]);
    assert!(matches!(ending_after(1, 4500), Some(Ending::TimedOut(left)) if left.len() == 1));
}

#[test]
fn a_runner_with_the_longer_name_of_the_first_release_is_still_the_pools_own() {
    let mut scene = Scene::new(json!({}));
    scene.pool.names = Names::new(&"p".repeat(44), "namespace-uid");
    scene.stems = ["a-neighbour".to_owned()].into_iter().collect();
    let tag = crate::pool::names::hash("namespace-uid", 8);
    let [orphan, ownerless] = ["bbbbbb", "cccccc"].map(|random| format!("{}-{tag}-{random}", "p".repeat(44)));
    scene.add_runner(&orphan, false, false);
    scene.pods.push(TestPod::of(&scene.pool, &ownerless));
    scene.pods[0].0["metadata"]["ownerReferences"] = json!([]);
    assert!(scene.after(1).actions.iter().any(|action| matches!(action, Action::Adopt { .. })));
    assert_eq!(scene.after(300).prunes(), [orphan]);
}

#[test]
fn runners_with_no_pod_count_as_orphans_and_hold_no_slot_while_they_are_kept() {
    let mut scene = Scene::running(json!({ "minRunners": 2, "maxRunners": 2 }), 2);
    let (old, unseen) = (scene.pod_names(), scene.name());
    for name in &old {
        // GitHub refuses to delete a runner that it holds to be busy.
        scene.runner(name).busy = true;
        scene.lose_pod(name);
    }
    scene.add_runner(&unseen, false, false);
    scene.run_until(5, |scene| scene.has_replaced(&old, 2) && scene.status.orphans == Some(3));
    scene.run(290);
    assert!(scene.is_registered(&unseen));
    scene.run_until(10, |scene| !scene.is_registered(&unseen));
}

fn with_orphans(count: usize) -> Scene {
    let mut scene = Scene::new(json!({ "orphanGracePeriod": "10s" }));
    for _ in 0..count {
        let name = scene.name();
        scene.add_runner(&name, false, false);
    }
    scene
}

#[test]
fn failing_prunes_are_spread_out_and_each_is_retried_within_five_minutes() {
    let mut scene = with_orphans(200);
    scene.cluster.fails_deregistrations = true;
    scene.run_until(30, |scene| scene.cluster.deregistrations >= 200);
    scene.cluster.deregistrations = 0;
    scene.run(120);
    assert!((40..=70).contains(&scene.cluster.deregistrations), "{}", scene.cluster.deregistrations);
    assert!(scene.reasons().contains(&Reason::OrphanUndeletable));

    scene.cluster.fails_deregistrations = false;
    scene.run_until(301, |scene| scene.runners.len() == scene.pods.len());
}

#[test]
fn a_pool_counts_all_its_strays_and_times_only_a_thousand_that_it_may_prune() {
    let mut scene = with_orphans(1010);
    (0..10).for_each(|number| scene.add_runner(&format!("pool-pod-0000{number}"), true, false));
    scene.run(1);
    assert_eq!((scene.status.orphans, scene.status.unclaimed), (Some(1010), Some(10)));
    assert_eq!(scene.core.state.orphans.timers.len(), 1000);
    scene.run_until(60, |scene| scene.status.orphans == Some(0));
    scene.run(2);
    assert_eq!((scene.status.unclaimed, scene.core.state.orphans.timers.len()), (Some(10), 0));
}

#[test]
fn runners_that_github_will_not_delete_keep_no_other_from_being_pruned() {
    let mut scene = with_orphans(1100);
    scene.cluster.undeletable = scene.runners.iter().map(|runner| runner.id).collect();
    scene.run(100);
    let late = scene.name();
    scene.add_runner(&late, false, false);
    scene.run_until(15, |scene| !scene.is_registered(&late));

    let found = scene.events.iter().filter(|event| **event == PoolEvent::OrphanFound).count();
    assert_eq!((found, scene.core.state.orphans.timers.len()), (1101, 1000));
    assert!(scene.reasons().contains(&Reason::OrphanUndeletable));
}

#[test]
fn a_runner_that_the_pool_has_deregistered_is_no_orphan_in_an_older_listing() {
    let mut scene = Scene::running(json!({ "registration": "JIT", "minRunners": 12, "maxRunners": 12 }), 12);
    scene.edit(json!({ "minRunners": 0, "maxRunners": 0 }));
    scene.run(1);
    scene.listing_takes = None;
    scene.run_until(30, |scene| scene.pods.is_empty());
    scene.run(2);
    assert!(!scene.events.contains(&PoolEvent::OrphanFound));
    assert_eq!(scene.status.orphans, Some(0));
}
