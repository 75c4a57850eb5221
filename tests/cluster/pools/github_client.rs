//! How the operator treats GitHub, and what it makes of misleading answers.

use std::time::{Duration, Instant};

use serde_json::json;
use testbed::github::{Effect, Fault, ORGANIZATION, Reply, Route, Runner};
use testbed::{Pool, TestEnv};

use super::*;

/// They sort before the pool's runners, and so push those to later pages.
fn add_strangers(env: &TestEnv, count: usize) {
    for index in 0..count {
        env.github.add_runner(Runner::new(ORGANIZATION, &format!("laptop-{index}")));
    }
}

/// Settings under which a pool soon replaces a pod whose runner it believes to be missing.
fn impatient() -> serde_json::Value {
    json!({"startupTimeout": "2s", "orphanGracePeriod": "1s"})
}

async fn assert_untouched(env: &TestEnv, pods: usize) {
    let counts = env.kubelet.pod_counts("pool");
    assert_eq!((counts.created, counts.live, env.pool("pool").await.online()), (pods, pods, pods));
    assert!(env.github.requests_to(Route::DeleteRunner).is_empty());
}

#[tokio::test]
async fn a_runner_missing_from_the_listing_is_looked_up_and_kept() {
    let (env, _operator, pool) = running_pool(2, json!({})).await;
    env.github.alter_runner(&pool.pod_names()[0], |runner| runner.unlisted = true);
    env.edit("pool", impatient()).await;
    env.readings(8).await;
    assert_untouched(&env, 2).await;
    let looked_up = |route| !env.github.requests_to(route).is_empty();
    assert!(looked_up(Route::GetRunner) || looked_up(Route::FindRunner));
}

#[tokio::test]
async fn a_new_runner_that_is_slow_to_be_listed_is_kept() {
    let (env, _operator, _) = running_pool(1, json!({})).await;
    env.github.configure(|settings| settings.quirks.listing_delay = Duration::from_hours(1));
    env.edit("pool", json!({"minRunners": 2})).await;
    env.wait_for("pool", "two online", |pool| pool.online() == 2).await;
    env.edit("pool", impatient()).await;
    env.readings(8).await;
    assert_untouched(&env, 2).await;
}

#[tokio::test]
async fn pages_that_skip_or_repeat_a_runner_change_nothing() {
    let (env, _operator, _) = running_pool(3, json!({})).await;
    add_strangers(&env, 99);
    env.edit("pool", impatient()).await;
    for shift in [1, -1] {
        env.github.configure(|settings| settings.quirks.page_shift = shift);
        env.readings(6).await;
        assert_untouched(&env, 3).await;
    }
    assert_eq!(env.settled("pool", 3).await.count("idle"), 3);
}

#[tokio::test]
async fn a_listing_that_breaks_off_is_not_taken_for_the_whole() {
    let (env, _operator, _) = running_pool(2, json!({})).await;
    add_strangers(&env, 150);
    env.github.inject(Fault::status(502).matching("page=2"));
    env.edit("pool", impatient()).await;
    assert!(env.reports("pool", "GitHubUnavailable").await.message("GitHubUnavailable").contains("502"));
    env.readings(5).await;
    assert_untouched(&env, 2).await;

    env.github.heal();
    env.is_well("pool", 2).await;
}

#[tokio::test]
async fn a_pod_whose_runner_is_really_gone_is_replaced() {
    let (env, _operator, pool) = running_pool(1, json!({})).await;
    let deaf = &pool.pod_names()[0];
    env.github.lose_registration(deaf);
    env.edit("pool", json!({"startupTimeout": "5s"})).await;
    env.wait_for("pool", "another runner", |pool| pool.has_settled_at(1) && !pool.has_pod(deaf)).await;
}

#[tokio::test]
async fn a_github_that_hangs_for_one_pool_delays_no_other_and_is_given_up_on() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::new(Effect::Hang).matching("/repos/"));
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("stuck").with(json!({"repository": "widgets"}))).await;
    env.eventually("a call hangs", async || !env.github.requests().is_empty()).await;
    let hung = Instant::now();
    env.apply(&Pool::token("pool")).await;
    env.settled("pool", 1).await;
    // The call is given up on after 15 s, so a pool that waited for it would take longer.
    assert!(hung.elapsed() < Duration::from_secs(12), "the other pool took {:?}", hung.elapsed());
    assert_eq!(env.pool("stuck").await.online(), 0);

    env.github.heal();
    env.settled("stuck", 1).await;
}

/// The pauses between the first three calls to a route.
async fn pauses_between_tries(env: &TestEnv, route: Route) -> [i128; 2] {
    env.eventually("a third try", async || env.github.requests_to(route).len() >= 3).await;
    let calls = env.github.requests_to(route);
    [0, 1].map(|index| calls[index].at.duration_until(calls[index + 1].at).as_millis())
}

#[tokio::test]
async fn a_failed_post_is_not_repeated_blindly() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::status(503).on(Route::RegistrationToken).times(1));
    env.github.inject(Fault::new(Effect::LoseReply).on(Route::RegistrationToken).times(1));
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool")).await;
    let pauses = pauses_between_tries(&env, Route::RegistrationToken).await;
    assert!(pauses.iter().all(|&pause| pause >= 500), "{pauses:?} ms");
    env.settled("pool", 1).await;
}

#[tokio::test]
async fn a_registration_that_github_calls_invalid_is_shown_and_not_hammered() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::answer(Reply::error(400, "The name is not valid")).on(Route::JitConfig));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool")).await;
    assert!(
        env.reports("pool", "RegistrationRefused")
            .await
            .message("RegistrationRefused")
            .contains("The name is not valid")
    );
    let pauses = pauses_between_tries(&env, Route::JitConfig).await;
    assert!(pauses.iter().all(|&pause| pause >= 500), "{pauses:?} ms");
}

#[tokio::test]
async fn a_scope_that_is_full_is_shown_and_the_pool_grows_when_there_is_room() {
    let (env, _operator, _) = TestEnv::running(Pool::jit("pool"), 1).await;
    env.github.configure(|settings| settings.limits.runners_per_scope = Some(2));
    env.edit("pool", json!({"minRunners": 4})).await;
    env.reports("pool", "RegistrationRefused").await;
    env.wait_for("pool", "as many as fit", |pool| pool.online() == 2 && pool.pods.len() == 2).await;
    env.github.configure(|settings| settings.limits.runners_per_scope = None);
    env.settled("pool", 4).await;
}
