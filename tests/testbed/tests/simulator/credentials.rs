//! Tokens, Apps, permissions and rate limits.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use testbed::github::{Access, App, GitHub, Grant, TOKEN};

use crate::client::*;

const MINT: &str = "/orgs/acme/actions/runners/registration-token";
const ENTERPRISE_RUNNERS: &str = "/enterprises/acme-corp/actions/runners";

#[tokio::test]
async fn a_token_gets_only_what_it_was_granted() {
    let github = GitHub::start().await.unwrap();
    let all = Grant::default;
    github.add_token("reader", Grant { access: Access::Read, ..all() });
    github.add_token("stranger", Grant { owner: Some("other".into()), ..all() });
    github.add_token("no-sso", Grant { sso_authorized: false, ..all() });
    github.add_token("fine", Grant { fine_grained: true, ..all() });

    for (token, method, path, status, text) in [
        (TOKEN, "GET", "/repos/ACME/Widgets/actions/runners", 200, ""),
        (TOKEN, "GET", ENTERPRISE_RUNNERS, 200, ""),
        (TOKEN, "GET", "/orgs/nobody/actions/runners", 404, ""),
        ("unknown", "GET", RUNNERS, 401, "Bad credentials"),
        ("reader", "GET", RUNNERS, 200, ""),
        ("reader", "POST", MINT, 403, "not accessible by personal access token"),
        ("stranger", "GET", RUNNERS, 404, ""),
        ("no-sso", "GET", RUNNERS, 403, "SAML enforcement"),
        ("fine", "GET", ENTERPRISE_RUNNERS, 403, "not accessible"),
    ] {
        call_as(&github, token, method, path).await.assert(status, text);
    }
    send(request("GET", &(github.url() + RUNNERS), TOKEN)).await.assert(200, "total_count");
    github.revoke_token(TOKEN);
    call(&github, "GET", RUNNERS).await.assert(401, "Bad credentials");
}

#[tokio::test]
async fn a_jwt_is_checked_against_the_key_and_githubs_clock() {
    let github = GitHub::start().await.unwrap();
    let app = App::generate(7);
    github.install_app(&app, "acme", Access::Write);
    let find = async |jwt: String| call_as(&github, &jwt, "GET", "/orgs/acme/installation").await;

    find(jwt(&app, -60, 540)).await.assert(200, "access_tokens_url");
    find(jwt(&App::generate(7), -60, 540)).await.assert(401, "could not be decoded");
    find(jwt(&app, -60, 900)).await.assert(401, "too far in the future");
    find(jwt(&app, -60, -1)).await.assert(401, "future time");
    find(jwt(&app, 300, 540)).await.assert(401, "Issued at");

    github.configure(|settings| settings.clock_offset = SignedDuration::from_mins(-17));
    let skewed = find(jwt(&app, -60, 540)).await;
    skewed.assert(401, "too far in the future");
    let date = jiff::fmt::rfc2822::parse(skewed.header("date")).unwrap().timestamp();
    assert_eq!(date.duration_until(Timestamp::now()).as_mins(), 17);
}

#[tokio::test]
async fn an_installation_token_serves_its_owner_until_it_expires() {
    let github = GitHub::start().await.unwrap();
    github.add_scope("other");
    let app = App::generate(7);
    let id = github.install_app(&app, "acme", Access::Write);
    let jwt = jwt(&app, -60, 540);
    call_as(&github, &jwt, "GET", "/orgs/other/installation").await.assert(404, "");
    let minted = call_as(&github, &jwt, "POST", &format!("/app/installations/{id}/access_tokens")).await;
    let token = minted.body["token"].as_str().unwrap();

    call_as(&github, token, "POST", MINT).await.assert(201, "expires_at");
    call_as(&github, token, "GET", "/orgs/other/actions/runners").await.assert(404, "");
    call_as(&github, token, "GET", ENTERPRISE_RUNNERS).await.assert(403, "by integration");
    github.configure(|settings| settings.clock_offset = SignedDuration::from_mins(61));
    call_as(&github, token, "POST", MINT).await.assert(401, "Bad credentials");
}

#[tokio::test]
async fn the_primary_limit_spares_other_buckets_and_resets() {
    let github = GitHub::start().await.unwrap();
    github.configure(|settings| settings.limits.core = Some(2));
    github.add_token("another", Grant::default());
    assert_eq!(call(&github, "GET", RUNNERS).await.header("x-ratelimit-remaining"), "1");
    call(&github, "POST", MINT).await.assert(201, "");

    let refused = call(&github, "GET", RUNNERS).await;
    refused.assert(403, "API rate limit exceeded");
    assert_eq!(refused.header("x-ratelimit-remaining"), "0");
    assert_eq!(jit_config(&github, "a").await.header("x-ratelimit-resource"), "actions_runner_registration");
    call_as(&github, "another", "GET", RUNNERS).await.assert(200, "");

    github.configure(|settings| settings.clock_offset = SignedDuration::from_hours(1));
    call(&github, "GET", RUNNERS).await.assert(200, "");
}

#[tokio::test]
async fn a_write_costs_five_points_of_its_own_endpoint() {
    let github = GitHub::start().await.unwrap();
    github.configure(|settings| (settings.limits.points, settings.limits.refusal_status) = (Some(10), 429));
    call(&github, "POST", MINT).await.assert(201, "");
    call(&github, "POST", MINT).await.assert(201, "");
    let refused = call(&github, "POST", MINT).await;
    refused.assert(429, "secondary rate limit");
    assert!((1..=61).contains(&refused.header("retry-after").parse().unwrap()));
    call(&github, "GET", RUNNERS).await.assert(200, "");
}

#[tokio::test]
async fn too_many_requests_at_once_or_bad_credentials_are_refused() {
    let github = GitHub::start().await.unwrap();
    github.configure(|settings| {
        settings.limits.concurrency = Some(1);
        settings.limits.bad_credentials = Some(2);
        settings.latency = Duration::from_secs(1);
    });
    let (first, second) = tokio::join!(call(&github, "GET", RUNNERS), call(&github, "GET", RUNNERS));
    assert!([first.status, second.status].contains(&403));

    github.configure(|settings| settings.latency = Duration::ZERO);
    for _ in 0..2 {
        call_as(&github, "wrong", "GET", RUNNERS).await.assert(401, "");
    }
    call(&github, "GET", RUNNERS).await.assert(403, "login attempts");
}
