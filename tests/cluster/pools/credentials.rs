//! Scopes, and the credentials that reach them.

use serde_json::json;
use testbed::env::{TOKEN_KEY, TOKEN_SECRET};
use testbed::github::{Access, App, ENTERPRISE, GitHub, Grant, ORGANIZATION, REPOSITORY, Route, Scope, TOKEN};
use testbed::{Pool, TestEnv};

use super::*;

#[tokio::test]
async fn a_token_serves_organization_repository_and_enterprise_pools() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    for (name, spec, scope) in [
        ("organization", json!({}), ORGANIZATION),
        ("repository", json!({"repository": "widgets"}), REPOSITORY),
        ("enterprise", json!({"organization": null, "enterprise": "acme-corp"}), ENTERPRISE),
    ] {
        env.apply(&Pool::token(name).with(spec)).await;
        assert_eq!(env.settled(name, 1).await.runners[0].scope, Scope::from(scope));
    }
}

#[tokio::test]
async fn an_apps_installation_is_found_by_owner_and_its_token_reused() {
    let env = TestEnv::new().await;
    let app = App::generate(4711);
    env.github.add_scope("other");
    for owner in ["other", ORGANIZATION] {
        env.github.install_app(&app, owner, Access::Write);
    }
    env.put_app_secret("app", &app).await;
    let _operator = env.operator().start().await;
    for (name, spec) in
        [("one", json!({})), ("two", json!({"repository": "widgets"})), ("three", json!({"organization": "other"}))]
    {
        env.apply(&Pool::token(name).with_app("app").with(spec)).await;
        env.settled(name, 1).await;
    }
    assert_eq!(env.github.requests_to(Route::InstallationToken).len(), 2, "one token for each owner");

    env.github.expire_access_tokens();
    env.edit("one", json!({"minRunners": 2})).await;
    assert!(!env.settled("one", 2).await.is("Degraded"));
}

#[tokio::test]
async fn a_pool_with_no_credential_uses_the_operators() {
    let env = TestEnv::new().await;
    let app = App::generate(4711);
    env.github.install_app(&app, ORGANIZATION, Access::Write);
    env.apply(&Pool::token("pool").with_operators_credential()).await;
    let mut bare = env.operator().start().await;
    env.reports("pool", "NoCredential").await;
    bare.kill().await;

    let launch = env.operator().env("GITHUB_APP_INTEGRATION_ID", "4711").env("GITHUB_APP_PRIVATE_KEY", app.pkcs8_pem());
    let mut with_app = launch.start().await;
    env.settled("pool", 1).await;
    with_app.kill().await;
    assert!(env.github.requests().iter().all(|call| call.credential != TOKEN));

    let _with_token = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    env.edit("pool", json!({"minRunners": 2})).await;
    env.settled("pool", 2).await;
    assert_eq!(env.github.requests().last().unwrap().credential, TOKEN);
}

#[tokio::test]
async fn arcs_secret_serves_a_pool_and_the_operator_for_every_owner_of_the_app() {
    let env = TestEnv::new().await;
    let app = App::generate(4711);
    env.github.add_scope("other");
    let installation = env.github.install_app(&app, ORGANIZATION, Access::Write).to_string();
    env.github.install_app(&app, "other", Access::Write);
    let pem = app.pkcs1_pem();
    let arcs =
        [("github_app_id", "4711"), ("github_app_private_key", &pem), ("github_app_installation_id", &installation)];
    env.put_secret("whole", &arcs).await;
    env.put_secret("short", &arcs[..2]).await;
    // As `envFrom` gives it.
    let _operator = arcs.iter().fold(env.operator(), |launch, (key, value)| launch.env(key, value)).start().await;
    for pool in [
        Pool::scale_set("whole").with_app("whole").with(json!({"minRunners": 1})),
        Pool::jit("short").with_app("short"),
        Pool::jit("operators").with_operators_credential(),
        Pool::jit("elsewhere").with_operators_credential().with(json!({"organization": "other"})),
    ] {
        env.apply(&pool).await;
        env.is_well(pool.name(), 1).await;
    }
}

#[tokio::test]
async fn a_pool_can_name_another_github_which_gets_only_the_pools_credential() {
    let env = TestEnv::new().await;
    let operators_own = GitHub::start().await.unwrap();
    let launch = env.operator().env("GITHUB_V3_API_URL", operators_own.api_url());
    let _operator = launch.env("GITHUB_TOKEN", "the-operators-token").start().await;
    env.apply(&Pool::token("pool").with(json!({"githubUrl": env.github.url()}))).await;
    env.settled("pool", 1).await;
    assert!(operators_own.requests().is_empty());
    assert!(env.github.requests().iter().all(|call| call.credential == TOKEN && call.uri.starts_with("/api/v3/")));
}

#[tokio::test]
async fn each_refusal_of_a_credential_has_its_own_condition() {
    let env = TestEnv::new().await;
    let app = App::generate(4711);
    env.github.add_app(&app);
    env.put_app_secret("app", &app).await;
    env.github.add_token("reader", Grant { access: Access::Read, ..Grant::default() });
    env.github.add_token("no-sso", Grant { sso_authorized: false, ..Grant::default() });
    env.github.add_token("fine", Grant { fine_grained: true, ..Grant::default() });
    let tokens = [
        ("revoked", "revoked"),
        ("reader", "reader"),
        ("no-sso", "no-sso"),
        ("fine", "fine"),
        ("prose", "not a token"),
    ];
    env.put_secret("tokens", &tokens).await;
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
    let _operator = env.operator().start().await;
    for (pool, ..) in &cases {
        env.apply(pool).await;
    }
    for (pool, reason, detail) in &cases {
        let reported = env.reports(pool.name(), reason).await;
        let message = reported.message(reason);
        assert!(message.contains(detail), "{reason}: {message}");
        let pool = env.pool(pool.name()).await;
        assert!(pool.pods.is_empty() && pool.is("Degraded") && !pool.is("Ready"), "{reason}");
    }

    env.github.install_app(&app, ORGANIZATION, Access::Write);
    env.put_secret("absent", &[(TOKEN_KEY, TOKEN)]).await;
    env.settled("app", 1).await;
    env.settled("lost", 1).await;
}

#[tokio::test]
async fn a_rotated_token_is_picked_up_after_a_401_and_jobs_run_on() {
    let (env, _operator, pool) = running_pool(2, json!({})).await;
    env.run_jobs(1, ANY).await;
    env.github.revoke_token(TOKEN);
    env.reports("pool", "CredentialRejected").await;

    env.github.add_token("rotated", Grant::default());
    env.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, "rotated\n")]).await;
    let cured = env.is_well("pool", 2).await;
    assert_eq!(cured.pod_names(), pool.pod_names());
    assert!(env.github.killed_jobs().is_empty());
}

#[tokio::test]
async fn a_changed_secret_is_picked_up_while_the_old_token_still_works() {
    let (env, _operator, _) = running_pool(1, json!({})).await;
    env.github.add_token("rotated", Grant::default());
    env.put_secret(TOKEN_SECRET, &[(TOKEN_KEY, "rotated")]).await;
    let in_use = || env.github.requests().pop().unwrap().credential;
    env.eventually("the new token is used", async || in_use() == "rotated").await;
}
