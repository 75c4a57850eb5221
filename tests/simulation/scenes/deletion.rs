//! How long a deleted pool is remembered.

use super::*;

#[test]
fn a_deleted_pool_waits_out_its_pods_drain_timeout_and_no_longer() {
    let ending_after = |pods: usize, seconds| {
        let mut scene = Scene::new(json!({ "drainTimeout": "1h" })).with_runners(0, pods);
        scene.after(1);
        scene.delete_pool();
        scene.after(1);
        scene.after(seconds);
        if let Next::Forget(ending) = scene.next { Some(ending) } else { None }
    };
    assert_eq!(
        [ending_after(0, 9), ending_after(0, 10), ending_after(1, 4499)],
        [None, Some(CleanupResult::CleanedUp), None]
    );
    assert!(matches!(ending_after(1, 4500), Some(CleanupResult::TimedOut(left)) if left.len() == 1));
}

#[test]
fn a_pool_that_is_made_anew_with_an_invalid_spec_and_deleted_again_gets_its_full_time() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.after(1);
    scene.delete_pool();
    scene.after(1);
    scene.edit(json!({ "minTtl": "1 day" }));
    scene.run(60);
    assert_eq!(scene.reasons(), [Reason::InvalidSpec]);
    scene.delete_pool();
    scene.after(0);
    assert_eq!(scene.run_until(20, |scene| scene.next == Next::Forget(CleanupResult::CleanedUp)), 10);
}
