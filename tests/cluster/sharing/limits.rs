//! Limits that only the pool can tell of: its maximum, and a scale set that another pool serves.

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    env::Parts,
    github::{JobSpec, JobState},
};

use super::{jobs_are, waits};

#[tokio::test]
async fn a_pool_whose_jobs_take_up_its_maximum_says_so_until_it_is_raised() {
    let (env, operator, pool) = TestEnv::running(Pool::scale_set("pool").with(json!({"maxRunners": 2})), 0).await;
    assert!(!pool.is("AtMaxRunners"));
    env.github.queue_jobs(6, JobSpec::on(&["pool"]));
    let pool = waits(&env, "pool", "AtMaxRunners").await;
    assert!(pool.message("AtMaxRunners").contains("maxRunners (2)"));
    assert_eq!(pool.count("maxRunners"), 2);
    assert_eq!(operator.metric("gar_max_runners", &[]).await, Some(2.0));
    assert_eq!(operator.metric("gar_pool_problem", &[("reason", "AtMaxRunners")]).await, Some(1.0));

    env.edit("pool", json!({"maxRunners": 8})).await;
    jobs_are(&env, JobState::Running, 6).await;
    let pool = env.settled("pool", 6).await;
    assert!(!pool.is("AtMaxRunners"), "{}", pool.status());
    assert_eq!(operator.metric("gar_max_runners", &[]).await, Some(8.0));
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn the_second_pool_to_name_a_scale_set_names_the_first() {
    let first = TestEnv::new().await;
    let second = TestEnv::from(Parts { github: Some(first.github.clone()), ..Parts::default() }).await;
    let both = format!("{},{}", first.namespace, second.namespace);
    let _operator = first.operator().env("WATCH_NAMESPACE", both).start().await;
    first.apply(&Pool::scale_set("large")).await;
    first.run_jobs(1, "large").await;

    second.apply(&Pool::scale_set("large")).await;
    let pool = second.says("large", "ScaleSetTaken", &format!("{}/large", first.namespace)).await;
    assert!(!pool.is("Ready") && !pool.is("StandingBy"), "{}", pool.status());
    first.is_well("large", 1).await;

    second.edit("large", json!({"scaleSetName": "other-large"})).await;
    second.run_jobs(1, "other-large").await;
    assert!(!second.is_well("large", 1).await.is("ScaleSetTaken"));
    first.run_jobs(1, "large").await;
    first.is_well("large", 2).await;
    assert!(first.github.killed_jobs().is_empty());
}
