//! Scopes, and the credentials that reach them.

use serde_json::json;
use testbed::bed::{TOKEN_KEY, TOKEN_SECRET};
use testbed::github::{Access, App, ENTERPRISE, GitHub, Grant, ORGANIZATION, REPOSITORY, Route, Scope, TOKEN};
use testbed::{Bed, Pool};

use super::*;

#[tokio::test]
async fn a_token_serves_organization_repository_and_enterprise_pools() {
    let bed = Bed::new().await;
    let _operator = bed.operator().start().await;
    for (name, spec, scope) in [
        ("organization", json!({}), ORGANIZATION),
        ("repository", json!({"repository": "widgets"}), REPOSITORY),
        ("enterprise", json!({"organization": null, "enterprise": "acme-corp"}), ENTERPRISE),
    ] {
        bed.apply(&Pool::token(name).with(spec)).await;
        assert_eq!(bed.settled(name, 1).await.runners[0].scope, Scope::from(scope));
    }
}

#[tokio::test]
async fn an_apps_installation_is_found_by_owner_and_its_token_reused() {
    let bed = Bed::new().await;
    let app = App::generate(4711);
    bed.github.add_scope("other");
    for owner in ["other", ORGANIZATION] {
        bed.github.install_app(&app, owner, Access::Write);
    }
    bed.put_app_secret("app", &app).await;
    let _operator = bed.operator().start().await;
    for (name, spec) in
        [("one", json!({})), ("two", json!({"repository": "widgets"})), ("three", json!({"organization": "other"}))]
    {
        bed.apply(&Pool::token(name).with_app("app").with(spec)).await;
        bed.settled(name, 1).await;
    }
    assert_eq!(bed.github.requests_to(Route::InstallationToken).len(), 2, "one token for each owner");

    bed.github.expire_access_tokens();
    bed.edit("one", json!({"minRunners": 2})).await;
    assert!(!bed.settled("one", 2).await.is("Degraded"));
}

#[tokio::test]
async fn a_pool_with_no_credential_uses_the_operators() {
    let bed = Bed::new().await;
    let app = App::generate(4711);
    bed.github.install_app(&app, ORGANIZATION, Access::Write);
    bed.apply(&Pool::token("pool").with_operators_credential()).await;
    let mut bare = bed.operator().start().await;
    bed.reports("pool", "NoCredential").await;
    bare.kill().await;

    let launch = bed.operator().env("GITHUB_APP_INTEGRATION_ID", "4711").env("GITHUB_APP_PRIVATE_KEY", app.pkcs8_pem());
    let mut with_app = launch.start().await;
    bed.settled("pool", 1).await;
    with_app.kill().await;
    assert!(bed.github.requests().iter().all(|call| call.credential != TOKEN));

    let _with_token = bed.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    bed.edit("pool", json!({"minRunners": 2})).await;
    bed.settled("pool", 2).await;
    assert_eq!(bed.github.requests().last().unwrap().credential, TOKEN);
}

#[tokio::test]
async fn a_pool_can_name_another_github_which_gets_only_the_pools_credential() {
    let bed = Bed::new().await;
    let operators_own = GitHub::start().await.unwrap();
    let launch = bed.operator().env("GITHUB_V3_API_URL", operators_own.api_url());
    let _operator = launch.env("GITHUB_TOKEN", "the-operators-token").start().await;
    bed.apply(&Pool::token("pool").with(json!({"githubUrl": bed.github.url()}))).await;
    bed.settled("pool", 1).await;
    assert!(operators_own.requests().is_empty());
    assert!(bed.github.requests().iter().all(|call| call.credential == TOKEN && call.uri.starts_with("/api/v3/")));
}

#[tokio::test]
async fn each_refusal_of_a_credential_has_its_own_condition() {
    let bed = Bed::new().await;
    let app = App::generate(4711);
    bed.github.add_app(&app);
    bed.put_app_secret("app", &app).await;
    bed.github.add_token("reader", Grant { access: Access::Read, ..Grant::default() });
    bed.github.add_token("no-sso", Grant { sso_authorized: false, ..Grant::default() });
    bed.github.add_token("fine", Grant { fine_grained: true, ..Grant::default() });
    let tokens = [
        ("revoked", "revoked"),
        ("reader", "reader"),
        ("no-sso", "no-sso"),
        ("fine", "fine"),
        ("prose", "not a token"),
    ];
    bed.put_secret("tokens", &tokens).await;
    let with_key = |key| Pool::token(key).with(json!({"tokenRef": {"name": "tokens", "key": key}}));
    let enterprise = json!({"organization": null, "enterprise": "acme-corp"});
    let cases = [
        (Pool::token("lost").with(json!({"tokenRef": {"name": "absent"}})), "SecretMissing", "absent"),
        (with_key("prose"), "CredentialMalformed", "tokens"),
        (with_key("revoked"), "CredentialRejected", "Bad credentials"),
        (with_key("reader"), "PermissionDenied", "admin:org"),
        (with_key("fine").with(enterprise), "PermissionDenied", "manage_runners:enterprise"),
        (with_key("no-sso"), "SsoRequired", "SSO"),
        (Pool::token("typo").with(json!({"organization": "acne"})), "ScopeNotFound", "acne"),
        (Pool::token("app").with_app("app"), "AppNotInstalled", "acme"),
    ];
    let _operator = bed.operator().start().await;
    for (pool, ..) in &cases {
        bed.apply(pool).await;
    }
    for (pool, reason, detail) in &cases {
        let reported = bed.reports(pool.name(), reason).await;
        let message = reported.message(reason);
        assert!(message.contains(detail), "{reason}: {message}");
        let pool = bed.pool(pool.name()).await;
        assert!(pool.pods.is_empty() && pool.is("Degraded") && !pool.is("Ready"), "{reason}");
    }

    bed.github.install_app(&app, ORGANIZATION, Access::Write);
    bed.put_secret("absent", &[(TOKEN_KEY, TOKEN)]).await;
    bed.settled("app", 1).await;
    bed.settled("lost", 1).await;
}

#[tokio::test]
async fn a_rotated_token_is_picked_up_after_a_401_and_jobs_run_on() {
    let (bed, _operator, pool) = running_pool(2, json!({})).await;
    bed.run_jobs(1, ANY).await;
    bed.github.revoke_token(TOKEN);
    bed.reports("pool", "CredentialRejected").await;

    bed.github.add_token("rotated", Grant::default());
    bed.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, "rotated\n")]).await;
    let cured = bed.is_well("pool", 2).await;
    assert_eq!(cured.pod_names(), pool.pod_names());
    assert!(bed.github.killed_jobs().is_empty());
}

#[tokio::test]
async fn a_changed_secret_is_picked_up_while_the_old_token_still_works() {
    let (bed, _operator, _) = running_pool(1, json!({})).await;
    bed.github.add_token("rotated", Grant::default());
    bed.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, "rotated")]).await;
    let in_use = || bed.github.requests().pop().unwrap().credential;
    bed.eventually("the new token is used", async || in_use() == "rotated").await;
}
