//! Limiting the operator's own credential to chosen owners for each namespace.

use serde_json::{Value, json};
use testbed::github::TOKEN;
use testbed::{Operator, Pool, TestEnv};

async fn operator(env: &TestEnv, rules: &str) -> Operator {
    env.operator().env("GITHUB_TOKEN", TOKEN).env("GAR_ALLOWED_OWNERS", rules).start().await
}

/// A pool that has no credential of its own.
fn tenant(name: &str, scope: Value) -> Pool {
    Pool::token(name).with_operators_credential().with(scope)
}

async fn assert_refused(env: &TestEnv, pool: &Pool) {
    env.apply(pool).await;
    let view = env.reports(pool.name(), "OwnerNotAllowed").await;
    assert!(view.pods.is_empty() && !view.is("Ready"));
    assert!(env.secrets().get(&format!("{}-regtoken", pool.name())).await.is_err());
}

#[tokio::test]
async fn a_namespace_reaches_only_its_own_owners_with_the_operators_credential() {
    let env = TestEnv::new().await;
    env.github.add_scope("rival");
    let _operator = operator(&env, &format!("{}=Acme,acme-corp;elsewhere=rival;*=sandbox", env.namespace)).await;

    assert_refused(&env, &tenant("rival", json!({"organization": "rival"}))).await;
    assert_refused(&env, &tenant("prefix", json!({"organization": "acme-labs"}))).await;
    assert_refused(&env, &tenant("enterprise", json!({"organization": null, "enterprise": "acme-corp"}))).await;
    assert_eq!(env.github.requests().len(), 0);

    for pool in [
        tenant("organization", json!({})),
        tenant("repository", json!({"repository": "widgets"})),
        Pool::token("own-credential").with(json!({"organization": "rival"})),
    ] {
        env.apply(&pool).await;
        env.settled(pool.name(), 1).await;
    }
}

#[tokio::test]
async fn an_unlisted_namespace_gets_only_what_the_star_allows() {
    let env = TestEnv::new().await;
    let pool = tenant("pool", json!({"organization": null, "enterprise": "acme-corp"}));
    let mut strict = operator(&env, "elsewhere=enterprises/acme-corp").await;
    assert_refused(&env, &pool).await;
    strict.terminate().await;

    let _generous = operator(&env, "elsewhere=acme;*=enterprises/acme-corp").await;
    env.settled("pool", 1).await;
}

#[tokio::test]
async fn a_malformed_limit_stops_the_operator_instead_of_lifting_the_limit() {
    let env = TestEnv::new().await;
    let mut operator = env.operator().env("GAR_ALLOWED_OWNERS", "team:acme").spawn();
    assert!(!operator.exited().await.success());
    assert!(operator.log().contains("team:acme"), "{}", operator.log());
}
