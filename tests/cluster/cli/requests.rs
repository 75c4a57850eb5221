//! The commands that change something.

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    github::{ORGANIZATION, Runner},
};

use super::Shell;

#[tokio::test]
async fn pause_holds_a_pool_and_resume_lets_it_go_on() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let shell = Shell::admin(&env);
    env.apply(&Pool::jit("pool")).await;
    env.settled("pool", 1).await;

    shell.run(&["pause", "pool"]).await.success();
    env.edit("pool", json!({"minRunners": 2})).await;
    env.wait_for("pool", "paused", |pool| pool.is_observed() && pool.is("Paused")).await;
    env.readings(2).await;
    assert_eq!(env.pool("pool").await.pods.len(), 1);
    shell.run(&["resume", "--all"]).await.success();
    env.settled("pool", 2).await;
    shell.run(&["pause", "typo"]).await.fails_with("not found");
}

#[tokio::test]
async fn restart_replaces_idle_runners_and_waits_for_busy_ones() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 2}))).await;
    env.settled("pool", 2).await;
    env.run_jobs(1, "self-hosted").await;
    let old = env.wait_for("pool", "a busy runner", |pool| pool.count("busy") == 1).await;
    let named = |busy| &old.runners.iter().find(|runner| runner.busy == busy).unwrap().name;

    Shell::admin(&env).run(&["restart", "pool"]).await.success();
    let half_way = env.wait_for("pool", "the idle runner gone", |pool| !pool.has_pod(named(false))).await;
    assert!(half_way.pod_names().contains(named(true)));
    env.github.finish_jobs();
    env.wait_for("pool", "only new runners", |pool| !pool.has_pod(named(true)) && pool.has_settled_at(2)).await;
    assert!(env.github.killed_jobs().is_empty());
}

#[tokio::test]
async fn refresh_reads_github_long_before_the_period_is_over() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"reconciliationPeriod": "1h", "maxRunners": 0}))).await;
    env.settled("pool", 0).await;
    env.github.add_runner(Runner::new(ORGANIZATION, "pool-pod-ghost"));

    Shell::admin(&env).run(&["refresh", "pool"]).await.success();
    env.wait_for("pool", "the new orphan", |pool| pool.count("orphans") == 1).await;
}

#[tokio::test]
async fn drop_removes_idle_runners_and_strays_but_none_that_is_busy_or_foreign() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let shell = Shell::admin(&env);
    env.apply(&Pool::jit("jit").with(json!({"minRunners": 2}))).await;
    env.apply(&Pool::token("token")).await;
    env.apply(&Pool::token("bare").with(json!({"drainTimeout": "0s"}))).await;
    env.settled("jit", 2).await;
    let (guarded, unguarded) = (env.settled("token", 1).await.pod_names(), env.settled("bare", 1).await.pod_names());
    env.run_jobs(1, "jit").await;
    let jit = env.pool("jit").await;
    let named = |busy| jit.runners.iter().find(|runner| runner.busy == busy).unwrap().name.as_str();
    env.github.add_runner(Runner::new(ORGANIZATION, "token-pod-ghost").idle());
    env.github.add_runner(Runner::new(ORGANIZATION, "token-pod-works").busy());
    env.github.add_runner(Runner::new(ORGANIZATION, "laptop").idle());

    for (runner, why) in [
        (named(true), "is busy"),
        ("token-pod-works", "is busy"),
        ("laptop", "is foreign"),
        (unguarded[0].as_str(), "no job guard"),
    ] {
        shell.run(&["drop", runner]).await.fails_with(why);
        assert!(env.github.runner(runner).is_some(), "{runner}");
    }
    let late = Runner::new(ORGANIZATION, "token-pod-laggy").idle();
    env.github.add_runner(late);
    let flag_catches_up = async {
        let id = env.github.runner("token-pod-laggy").unwrap().id;
        let was_looked_up = || {
            env.github
                .requests()
                .iter()
                .any(|request| request.uri.ends_with(&format!("/runners/{id}")) && request.status.is_some())
        };
        env.eventually("a first look", async || was_looked_up()).await;
        env.github.alter_runner("token-pod-laggy", |runner| runner.busy = true);
    };
    tokio::join!(shell.run(&["drop", "token-pod-laggy"]), flag_catches_up).0.fails_with("is busy");
    shell.run(&["drop", "typo"]).await.fails_with("has a runner typo");
    for runner in ["token-pod-ghost", named(false), &guarded[0]] {
        shell.run(&["drop", runner, "--idle-for=1s"]).await.success();
        let is_gone =
            async || env.github.runner(runner).is_none() && env.pods().get_opt(runner).await.unwrap().is_none();
        env.eventually(&format!("{runner} is gone"), is_gone).await;
    }
    assert!(env.pool("jit").await.pod_names().iter().any(|pod| pod == named(true)));
    assert!(env.github.killed_jobs().is_empty());
}

#[tokio::test]
async fn a_missing_busy_flag_is_not_taken_for_idle() {
    let (env, mut operator, _) = TestEnv::running(Pool::scale_set("pool").with(json!({"minRunners": 1})), 1).await;
    env.github.configure(|settings| settings.scale_sets.job_started_lag = std::time::Duration::from_hours(1));
    let job = env.run_jobs(1, "pool").await[0];
    operator.terminate().await;
    let (shell, name) = (Shell::admin(&env), env.github.job(job).runner_name.unwrap());
    assert_eq!(shell.item(&["status"]).await["runners"][0]["state"], "unknown");
    shell.run(&["drop", &name]).await.fails_with("is busy");
    assert_eq!(env.pool("pool").await.pod_names(), [name]);
}
