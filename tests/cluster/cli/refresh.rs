//! `refresh --wait`.

use std::time::Duration;

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    env::{TOKEN_KEY, TOKEN_SECRET},
    github::{Effect, Fault, Grant, ORGANIZATION, Route, Runner, TOKEN},
};

use super::{Shell, assert_line};

const WAIT: [&str; 3] = ["refresh", "gar/pool", "--wait"];

fn quiet(pool: Pool) -> Pool {
    pool.with(json!({"reconciliationPeriod": "1h", "maxRunners": 0}))
}

#[tokio::test]
async fn it_returns_once_the_status_shows_a_listing_that_began_after_the_request() {
    let (env, _operator, _) = TestEnv::running(quiet(Pool::token("pool")), 0).await;
    let shell = Shell::admin(&env);
    // The listing of an earlier request is still under way, and lacks the runner.
    env.github.inject(Fault::new(Effect::DelayReply(Duration::from_secs(3))).on(Route::ListRunners));
    let before = env.github.requests_to(Route::ListRunners).len();
    shell.run(&["refresh", "pool"]).await.success();
    env.eventually("a listing begins", async || env.github.requests_to(Route::ListRunners).len() > before).await;
    env.github.add_runner(Runner::new(ORGANIZATION, "pool-pod-ghost"));

    assert_eq!(shell.run(&WAIT).await.success(), "pool pool refreshed: Ready\n");
    let pool = env.pool("pool").await;
    assert_eq!(pool.count("orphans"), 1);
    assert_eq!(
        pool.status()["lastHandledRefresh"],
        pool.object["metadata"]["annotations"]["garo.tietoevry.com/refresh"]
    );
}

#[tokio::test]
async fn it_reports_a_credential_that_has_broken_or_been_mended_since_the_last_status() {
    for pool in [Pool::token("pool"), Pool::scale_set("pool")] {
        let (env, _operator, _) = TestEnv::running(quiet(pool), 0).await;
        let shell = Shell::admin(&env);
        env.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, "new-token")]).await;
        shell.run(&WAIT).await.fails_with("stalled by CredentialRejected");
        env.github.add_token("new-token", Grant::default());
        assert_line(&shell.run(&WAIT).await.success(), &["refreshed: Ready"]);

        env.kubectl().run(&["delete", "secret", TOKEN_SECRET]).await.unwrap();
        shell.run(&WAIT).await.fails_with("stalled by SecretMissing");
        env.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, TOKEN)]).await;
        assert_line(&shell.run(&WAIT).await.success(), &["refreshed: Ready"]);
    }
}

#[tokio::test]
async fn it_ends_the_back_off_of_a_scale_sets_listener() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::status(503).on(Route::CreateSession));
    let _operator = env.operator().start().await;
    env.apply(&quiet(Pool::scale_set("pool"))).await;
    let attempts = || env.github.requests_to(Route::CreateSession).len();
    env.eventually("the next attempt is 16 s away", async || attempts() >= 5).await;
    env.reports("pool", "JobFeedDown").await;
    env.github.heal();
    let text = Shell::admin(&env).run(&[&WAIT[..], &["--timeout=10s"]].concat()).await.success();
    assert_eq!(text, "pool pool refreshed: Ready\n");
}

#[tokio::test]
async fn it_times_out_without_an_operator_and_one_that_starts_answers() {
    let (env, mut operator, _) = TestEnv::running(quiet(Pool::jit("pool")), 0).await;
    let shell = Shell::admin(&env);
    shell.run(&WAIT).await.success();
    operator.terminate().await;
    shell.run(&[&WAIT[..], &["--timeout=2s"]].concat()).await.fails_with("after 2s: the operator has not answered");
    assert_eq!(shell.run(&["refresh", "pool", "--timeout=2s"]).await.code, 2);

    env.apply(&Pool::jit("invalid").with(json!({"githubUrl": "https://"}))).await;
    let (ran, _operator) = tokio::join!(shell.run(&["refresh", "--all", "--wait"]), env.operator().start());
    assert_eq!(ran.stdout, "pool pool refreshed: Ready\n");
    ran.fails_with("pool invalid: refreshed, and stalled by InvalidSpec");
}
