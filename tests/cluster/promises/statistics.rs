//! A scale set's statistics are wrong until its session is opened anew.

use testbed::Operator;
use testbed::github::Route;

use super::*;

async fn empty_pool() -> (TestEnv, Operator) {
    let pool = impatient(Pool::scale_set("pool")).with(json!({"scaleDownDelay": "1s"}));
    let (env, operator, _) = TestEnv::running(pool, 0).await;
    env.eventually("the set is polled", async || env.github.scale_set("pool").is_some_and(|set| set.is_polled)).await;
    (env, operator)
}

fn sessions_closed(env: &TestEnv) -> usize {
    env.github.requests_to(Route::DeleteSession).len()
}

async fn resynchronises(env: &TestEnv) {
    assert!(!env.reports("pool", "StatisticsMismatch").await.is("Degraded"));
    let is_polled = || env.github.scale_set("pool").is_some_and(|set| set.is_polled);
    env.eventually("a new session is polled", async || sessions_closed(env) > 0 && is_polled()).await;
}

#[tokio::test]
async fn jobs_that_the_statistics_miss_get_pods_and_the_session_is_renewed() {
    let (env, _operator) = empty_pool().await;
    env.github.freeze_statistics("pool");
    let jobs = env.run_jobs(2, "pool").await;
    assert_eq!(sessions_closed(&env), 0, "the jobs waited for a new session");

    resynchronises(&env).await;
    for job in jobs {
        succeeds(&env, job).await;
    }
    env.is_well("pool", 0).await;
    assert_eq!(sessions_closed(&env), 1);
}

#[tokio::test]
async fn statistics_that_count_jobs_which_have_ended_do_not_keep_pods_for_ever() {
    let (env, _operator) = empty_pool().await;
    let jobs = env.run_jobs(2, "pool").await;
    env.github.freeze_statistics("pool");
    for job in jobs {
        succeeds(&env, job).await;
    }
    resynchronises(&env).await;
    env.is_well("pool", 0).await;
    assert_eq!(sessions_closed(&env), 1);
}
