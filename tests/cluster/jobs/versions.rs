//! The warning before GitHub stops serving a pool's runner version.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::{
    Pool, PoolView, TestEnv,
    github::{RUNNER_VERSION, Route},
};

const EXPIRING: &str = "RunnerVersionExpiring";

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(24 * days)
}

fn versions_asked_about(env: &TestEnv) -> Vec<String> {
    let requests = env.github.requests_to(Route::Deprecation);
    requests.iter().map(|request| request.uri.rsplit('/').next().unwrap().to_owned()).collect()
}

fn version(pool: &PoolView) -> &serde_json::Value {
    &pool.status()["runnerVersion"]
}

#[tokio::test]
async fn pools_of_every_kind_are_warned_two_weeks_ahead_with_one_question_for_each_version() {
    let (env, soon) = (TestEnv::new().await, in_days(13));
    let dates = [(RUNNER_VERSION.into(), soon), ("2.337.0".into(), in_days(15))];
    env.github.configure(|github| github.deprecations = Some(dates.into()));
    let _operator = env.operator().start().await;
    let pools = [Pool::token("token"), Pool::jit("jit"), Pool::scale_set("set")];
    let pools = pools.map(|pool| pool.with(json!({"minRunners": 1, "scaleDownDelay": "0s"})));
    for pool in &pools {
        env.apply(pool).await;
    }
    for pool in &pools {
        let warning = format!("{RUNNER_VERSION} from {}", soon.strftime("%Y-%m-%d"));
        env.says(pool.name(), EXPIRING, &warning).await;
        env.settled(pool.name(), 1).await;
    }
    env.event("jit", EXPIRING).await;

    // The first has a date that is further off, and the second has none.
    for (newer, has_date) in [("2.337.0", true), ("2.338.0", false)] {
        env.github.configure(|github| github.runner_version = newer.into());
        for pool in &pools {
            env.apply(&pool.clone().image(&format!("runner:{newer}"))).await;
        }
        for pool in &pools {
            let is_known = |pool: &PoolView| {
                version(pool)["version"] == newer && version(pool)["expiresAt"].is_string() == has_date
            };
            env.wait_for(pool.name(), newer, |pool| is_known(pool) && !pool.is(EXPIRING) && !pool.is("Degraded")).await;
        }
    }
    env.readings(6).await;
    assert_eq!(versions_asked_about(&env), [RUNNER_VERSION, "2.337.0", "2.338.0"]);
}

#[tokio::test]
async fn a_pool_at_zero_is_warned_of_a_date_that_was_set_after_its_last_runner_went() {
    let pool = Pool::scale_set("pool").with(json!({"minRunners": 1, "scaleDownDelay": "0s"}));
    let (env, mut operator, _) = TestEnv::running(pool, 1).await;
    env.wait_for("pool", "the version is known", |pool| version(pool)["version"] == RUNNER_VERSION).await;
    env.edit("pool", json!({"minRunners": 0})).await;
    assert!(!env.settled("pool", 0).await.is(EXPIRING));

    // A restart stands in for the next day.
    assert!(operator.terminate().await.success());
    env.github.configure(|github| github.deprecations = Some([(RUNNER_VERSION.into(), in_days(3))].into()));
    let _operator = env.operator().start().await;
    assert!(env.says("pool", EXPIRING, RUNNER_VERSION).await.has_settled_at(0));
}

#[tokio::test]
async fn where_the_endpoint_is_absent_it_is_asked_once_and_nothing_is_said() {
    let env = TestEnv::new().await;
    env.github.configure(|github| github.deprecations = None);
    let operator = env.operator().start().await;
    env.apply(&Pool::token("pool")).await;
    env.eventually("it is asked", async || !versions_asked_about(&env).is_empty()).await;
    env.readings(4).await;
    assert!(env.is_well("pool", 1).await.condition(EXPIRING).is_none());
    assert_eq!((versions_asked_about(&env).len(), operator.complaints()), (1, Vec::new()));
}
