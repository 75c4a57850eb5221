//! What a scale set offers GitHub while its pods find no node.

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    github::{Flow, JobSpec, JobState},
};

use super::{SPOT, jobs_are, on_spot, pod_of};

/// It loses patience after five seconds.
fn cramped(max: usize) -> Pool {
    on_spot(Pool::scale_set("cramped")).with(json!({"labels": ["linux"], "maxRunners": max, "startupTimeout": "10s"}))
}

async fn offers(env: &TestEnv, capacity: usize) {
    let offered = || env.github.scale_set("cramped").and_then(|set| set.capacity);
    env.eventually(&format!("the set offers {capacity}"), async || offered() == Some(capacity)).await;
}

#[tokio::test]
async fn a_set_with_no_room_leaves_jobs_to_another_and_widens_as_its_pods_get_nodes() {
    let env = TestEnv::new().await;
    env.kubelet.fill_nodes(SPOT);
    let _operator = env.operator().start().await;
    env.apply(&cramped(10)).await;
    offers(&env, 10).await;
    env.github.queue_jobs(2, JobSpec::on(&["linux"]));
    offers(&env, 1).await;
    assert!(env.reports("cramped", "CapacityReduced").await.is("Unschedulable"));

    let later = env.github.queue_jobs(4, JobSpec::on(&["linux"]));
    env.apply(&Pool::scale_set("roomy").with(json!({"labels": ["linux"], "maxRunners": 4}))).await;
    jobs_are(&env, JobState::Running, 4).await;
    assert!(later.iter().all(|&job| pod_of(&env, job).starts_with("roomy-")));
    env.wait_for("cramped", "two pods for a node autoscaler to see", |pool| pool.pod_names().len() == 2).await;

    env.kubelet.free_nodes(SPOT);
    env.run_jobs(8, "linux").await;
    offers(&env, 10).await;
    env.wait_for("cramped", "full capacity", |pool| pool.has_settled_at(10) && !pool.is("CapacityReduced")).await;
}

#[tokio::test]
async fn no_more_is_acquired_from_an_enterprise_server_than_the_set_offers() {
    let env = TestEnv::new().await;
    env.github
        .configure(|github| (github.scale_sets.flow, github.scale_sets.honours_capacity) = (Flow::Acquire, false));
    env.kubelet.fill_nodes(SPOT);
    let _operator = env.operator().start().await;
    env.apply(&cramped(3)).await;
    env.github.queue_job(JobSpec::on(&["linux"]));
    offers(&env, 1).await;
    env.github.queue_jobs(7, JobSpec::on(&["linux"]));
    jobs_are(&env, JobState::Offered, 7).await;
    env.readings(3).await;
    assert_eq!(env.github.count_jobs(JobState::Offered), 7);

    env.kubelet.free_nodes(SPOT);
    jobs_are(&env, JobState::Running, 3).await;
    env.readings(3).await;
    assert_eq!(env.github.count_jobs(JobState::Offered), 5);

    env.github.finish_jobs();
    jobs_are(&env, JobState::Succeeded, 8).await;
}
