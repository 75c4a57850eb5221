//! The PodDisruptionBudget that a pool keeps for the pods of its container jobs.

use serde_json::{Value, json};
use testbed::{Pool, TestEnv, github::JobSpec};

use super::{start, with_hooks};

const BUDGET: &str = "pool-job-pods";

async fn budget(env: &TestEnv) -> Option<Value> {
    let text = env.kubectl().run(&["get", "poddisruptionbudget", BUDGET, "--output=json"]).await.ok()?;
    Some(serde_json::from_str(&text).unwrap())
}

async fn has_budget(env: &TestEnv, is_wanted: bool) {
    env.eventually("the budget comes or goes", async || budget(env).await.is_some() == is_wanted).await;
}

#[tokio::test]
async fn the_budget_follows_the_spec_across_a_restart_and_goes_with_the_pool() {
    let (env, mut operator, _) = TestEnv::running(with_hooks("pool"), 0).await;
    has_budget(&env, true).await;
    let patch = r#"--patch={"spec":{"minAvailable":0}}"#;
    env.kubectl().run(&["patch", "poddisruptionbudget", BUDGET, "--type=merge", patch]).await.unwrap();
    env.edit("pool", json!({"maxRunners": 6})).await;
    env.eventually("it is put right", async || budget(&env).await.unwrap()["spec"]["minAvailable"] == 1_000_000).await;

    operator.terminate().await;
    env.edit("pool", json!({"drainTimeout": "0s"})).await;
    let _operator = env.operator().start().await;
    has_budget(&env, false).await;
    env.edit("pool", json!({"drainTimeout": null})).await;
    has_budget(&env, true).await;
    env.delete("pool").await;
    has_budget(&env, false).await;
}

#[tokio::test]
async fn a_budget_of_that_name_which_is_not_the_pools_is_left_alone() {
    let env = TestEnv::new().await;
    let create = ["create", "poddisruptionbudget", BUDGET, "--min-available=1", "--selector=app=other"];
    env.kubectl().run(&create).await.unwrap();
    let _operator = env.operator().start().await;
    env.apply(&with_hooks("pool")).await;
    env.says("pool", "DisruptionBudgetRefused", "is not this pool's").await;
    env.edit("pool", json!({"drainTimeout": "0s"})).await;
    env.is_well("pool", 0).await;
    env.readings(2).await;
    assert_eq!(budget(&env).await.unwrap()["spec"]["minAvailable"], 1);
}

#[tokio::test]
async fn without_the_right_only_a_pool_with_container_jobs_names_it_and_both_serve() {
    let env = TestEnv::new().await;
    let _operator = env.operator_without("create", &["poddisruptionbudgets"]).await.start().await;
    env.apply(&with_hooks("pool").with(json!({"minRunners": 1}))).await;
    env.apply(&Pool::jit("plain")).await;
    env.says("pool", "DisruptionBudgetRefused", "poddisruptionbudgets").await;
    assert!(env.settled("pool", 1).await.is("Ready"));
    assert!(!env.is_well("plain", 1).await.is("DisruptionBudgetRefused"));
}

#[tokio::test]
async fn a_deleted_pool_keeps_the_budget_until_its_last_job_has_ended() {
    let (env, _operator, _) = TestEnv::running(with_hooks("pool"), 0).await;
    let (job, runner) = start(&env, JobSpec::on(&["pool"])).await;
    env.delete("pool").await;
    let owner = async || Some(budget(&env).await?["metadata"]["ownerReferences"][0]["name"].clone());
    env.eventually("the runner's pod owns the budget", async || owner().await == Some(json!(runner))).await;
    env.github.finish_job(job);
    has_budget(&env, false).await;
}

#[tokio::test]
async fn a_pool_takes_over_the_budget_that_an_earlier_one_has_orphaned() {
    let (env, _operator, _) = TestEnv::running(with_hooks("pool"), 0).await;
    has_budget(&env, true).await;
    env.kubectl().run(&["delete", "githubactionrunner", "pool", "--cascade=orphan"]).await.unwrap();
    env.apply(&with_hooks("pool")).await;
    let owner = async || budget(&env).await.unwrap()["metadata"]["ownerReferences"][0]["name"].clone();
    env.eventually("the new pool owns it", async || owner().await == "pool").await;
    env.is_well("pool", 0).await;
}
