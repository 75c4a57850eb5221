//! Many pools share one credential, and others share it with them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::github::{Effect, Fault, ORGANIZATION, Reply, Route, Runner};
use testbed::{Pool, TestEnv};

use super::{install_app, token_of, with_own_token};

#[tokio::test]
async fn pools_at_rest_share_one_listing_that_costs_no_quota() {
    let env = TestEnv::new().await;
    install_app(&env).await;
    for number in 0..250 {
        env.github.add_runner(Runner::new(ORGANIZATION, &format!("foreign-{number}")));
    }
    let pools = ["a", "b", "c"].map(Pool::token).into_iter().chain(["d", "e", "f"].map(Pool::jit));
    let pools: Vec<_> = pools.map(|pool| pool.with_app("app")).collect();
    let operator = env.operator().start().await;
    for pool in &pools {
        env.apply(pool).await;
    }
    for pool in &pools {
        env.settled(pool.name(), 1).await;
    }
    env.readings(2).await;

    let earlier = env.github.requests().len();
    env.readings(5).await;
    let at_rest = env.github.requests().split_off(earlier);
    for request in &at_rest {
        assert!(request.route == Route::ListRunners && request.uri.contains("per_page=100"), "{request:?}");
        assert!(request.status.is_none_or(|status| status == 304), "{request:?}");
    }
    assert!(at_rest.iter().any(|request| request.uri.contains("page=3")));
    let listings: Vec<_> = at_rest.iter().filter(|request| request.is_for_first_page()).collect();
    assert!(listings.is_sorted_by(|earlier, later| earlier.at + SignedDuration::from_secs(1) <= later.at));
    assert_eq!(env.github.requests_to(Route::InstallationToken).len(), 1);
    assert_eq!(env.github.requests_to(Route::RegistrationToken).len(), 3);

    let is_metered =
        |route| matches!(route, Route::ListRunners | Route::RegistrationToken | Route::FindRunner | Route::Deprecation);
    let spent = env.github.requests().iter().filter(|each| is_metered(each.route) && each.status != Some(304)).count();
    let remaining = operator.metric("gar_github_rate_limit_remaining", &[("pool", "a")]).await;
    assert_eq!(remaining, Some(5000.0 - spent as f64));
}

#[tokio::test]
async fn a_refused_credential_is_silent_for_as_long_as_github_asks() {
    const WAIT: SignedDuration = SignedDuration::from_secs(6);
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let names = ["spent", "secondary", "too-many"];
    env.apply(&Pool::jit("neighbour")).await;
    // JIT registration has a quota of its own, so only a secondary limit holds it back.
    for pool in [Pool::token(names[0]), Pool::jit(names[1]), Pool::jit(names[2])] {
        env.apply(&with_own_token(&env, pool).await).await;
    }
    for name in names {
        env.settled(name, 1).await;
    }

    let reset = Timestamp::from_second((Timestamp::now() + WAIT).as_second()).unwrap();
    let spent = Reply::error(403, "API rate limit exceeded")
        .header("x-ratelimit-limit", 5000)
        .header("x-ratelimit-remaining", 0)
        .header("x-ratelimit-reset", reset.as_second());
    let slow_down = |status| Reply::error(status, "Slow down").header("retry-after", WAIT.as_secs());
    for (name, reply) in names.into_iter().zip([spent, slow_down(403), slow_down(429)]) {
        env.github.inject(Fault::answer(reply).matching(&token_of(name)));
    }
    for name in names {
        env.says(name, "RateLimited", "holds calls back until").await;
        // Work that is waiting must wait too.
        env.edit(name, json!({"minRunners": 2})).await;
    }
    env.run_jobs(2, "neighbour").await;
    env.github.heal();

    for name in names {
        env.is_well(name, 2).await;
        let mut requests = env.github.requests();
        requests.retain(|request| request.credential == token_of(name));
        let refused = requests.iter().position(|request| matches!(request.status, Some(403 | 429))).unwrap();
        let resumes = if name == "spent" { reset } else { requests[refused].at + WAIT };
        assert!(requests[refused + 1].at >= resumes, "{name} called at {}", requests[refused + 1].at);
    }
}

#[tokio::test]
async fn an_exhausted_quota_is_shown_and_waited_out() {
    let (env, _operator, _) = TestEnv::running(Pool::token("pool"), 1).await;
    env.github.reset_rate_limits();
    env.github.configure(|settings| (settings.limits.core, settings.limits.window) = (Some(0), Duration::from_secs(8)));
    env.says("pool", "RateLimited", "holds calls back until").await;
    env.github.configure(|settings| settings.limits.core = Some(5000));
    env.is_well("pool", 1).await;

    let calls = env.github.requests();
    let refused = calls.iter().position(|call| call.status == Some(403)).unwrap();
    let silence = calls[refused].at.duration_until(calls[refused + 1].at);
    assert!(silence.as_secs() >= 6, "the next call came after {silence:#}");
}

#[tokio::test]
async fn many_scopes_on_one_credential_stay_under_its_limit_of_requests_in_flight() {
    let env = TestEnv::new().await;
    // Each pool deletes its 16 orphans at once, and the delay makes all of those overlap.
    env.github.inject(Fault::new(Effect::Delay(Duration::from_secs(5))).on(Route::DeleteRunner));
    for number in 0..8 {
        let name = format!("org{number}");
        env.github.add_scope(name.as_str());
        for orphan in 0..16 {
            env.github.add_runner(Runner::new(name.as_str(), &format!("{name}-pod-gh{orphan:03}")));
        }
        env.apply(&Pool::token(&name).with(json!({"organization": name, "orphanGracePeriod": "1s"}))).await;
    }
    let _operator = env.operator().start().await;
    let is_pruned = async || env.github.runners().iter().all(|runner| !runner.name.contains("-pod-gh0"));
    env.eventually("the orphans are gone", is_pruned).await;
    assert_eq!(env.github.requests().iter().filter(|request| request.status == Some(403)).count(), 0);
}
