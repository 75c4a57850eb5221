//! Renewing a `<pool>-regtoken` that the pool did not make. The operator may not delete Secrets, so
//! the API server does not let it change their owners.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use testbed::{Operator, Pool, TestEnv};

use super::*;
use crate::garo_objects::{self, token_expiry};

const SECRET: &str = "pool-regtoken";

async fn secret(env: &TestEnv) -> Option<Secret> {
    env.secrets().get_opt(SECRET).await.unwrap()
}

fn updates(env: &TestEnv) -> usize {
    env.audit().iter().filter(|call| call.verb == "update" && call.object.resource == "secrets").count()
}

/// Starts an operator, and waits until it has replaced the expired token and made a runner with the new one.
async fn renewed_once(env: &TestEnv) -> Operator {
    let before = secret(env).await.unwrap();
    let operator = env.operator().start().await;
    env.is_well("pool", 1).await;
    let after = secret(env).await.unwrap();
    assert!(token_expiry(&after) > Timestamp::now().as_second());
    assert_ne!(after.data, before.data);
    assert_eq!((after.uid(), after.owner_references()), (before.uid(), before.owner_references()));
    env.holds("one renewal is enough", Duration::from_secs(5), async || updates(env) <= 1).await;
    operator
}

#[tokio::test]
async fn garos_secret_is_renewed_and_goes_with_the_pool() {
    let env = TestEnv::new().await;
    env.apply(&Pool::token("pool")).await;
    garo_objects::create_secret(&env, &env.pool("pool").await.object).await;
    let _operator = renewed_once(&env).await;

    env.delete("pool").await;
    env.eventually("the Secret goes", async || secret(&env).await.is_none()).await;
}

#[tokio::test]
async fn a_secret_without_an_owner_is_renewed_again_and_again_as_its_token_ages() {
    let env = TestEnv::new().await;
    env.apply(&Pool::token("pool")).await;
    garo_objects::create_secret(&env, &Value::Null).await;
    let _operator = renewed_once(&env).await;

    let soon = Timestamp::now().as_second() + 60;
    let aged = json!({"metadata": {"annotations": {garo_objects::EXPIRY: soon.to_string()}}});
    env.secrets().patch(SECRET, &PatchParams::default(), &Patch::Merge(aged)).await.unwrap();
    env.eventually("a second renewal", async || token_expiry(&secret(&env).await.unwrap()) > soon).await;
}

#[tokio::test]
async fn an_earlier_pools_secret_serves_until_it_is_collected_and_is_then_soon_replaced() {
    let env = TestEnv::new().await;
    let pool = Pool::token("pool").with(json!({"reconciliationPeriod": "1h"}));
    env.apply(&pool).await;
    garo_objects::create_secret(&env, &env.pool("pool").await.object).await;
    // The finalizer stands for a garbage collector that is slow.
    let set_finalizers = async |finalizers: Value| {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers}}));
        env.secrets().patch(SECRET, &PatchParams::default(), &patch).await.unwrap();
    };
    set_finalizers(json!(["example.com/hold"])).await;
    env.delete("pool").await;
    env.apply(&pool).await;
    let _operator = renewed_once(&env).await;

    set_finalizers(Value::Null).await;
    let uid = env.pool("pool").await.object["metadata"]["uid"].take();
    // Half the time for which a Secret of the pool's own goes unread.
    let replaced = testbed::wait::until(Duration::from_secs(30), async || {
        secret(&env).await.filter(|secret| uid == secret.owner_references()[0].uid)
    });
    assert!(replaced.await.is_some(), "the pool has no Secret of its own");
}

#[tokio::test]
async fn after_an_orphaning_delete_a_new_pool_adopts_the_pods_and_uses_the_secret() {
    let (env, mut operator, before) = running_pool(1, json!({})).await;
    operator.kill().await;
    env.kubectl().run(&["delete", "gar", "pool", "--cascade=orphan"]).await.unwrap();
    assert!(env.pool("pool").await.pods[0].owner_references().is_empty());

    env.apply(&Pool::token("pool").with(json!({"minRunners": 2}))).await;
    let _operator = env.operator().start().await;
    let owned = |pool: &PoolView| pool.pods.iter().all(|pod| pod.owner_references().len() == 1);
    let after = env.wait_for("pool", "two pods of its own", |pool| pool.has_settled_at(2) && owned(pool)).await;
    assert!(after.has_pod(&before.pod_names()[0]));
    assert_eq!(updates(&env), 0);
}
