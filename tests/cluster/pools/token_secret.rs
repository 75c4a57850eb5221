//! Renewing a `<pool>-regtoken` that the pool did not make. The operator may not delete Secrets, so
//! the API server does not let it change their owners.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use testbed::{Bed, Operator, Pool};

use super::*;
use crate::garo_objects::{self, token_expiry};

const SECRET: &str = "pool-regtoken";

async fn secret(bed: &Bed) -> Option<Secret> {
    bed.secrets().get_opt(SECRET).await.unwrap()
}

fn updates(bed: &Bed) -> usize {
    bed.audit().iter().filter(|call| call.verb == "update" && call.object.resource == "secrets").count()
}

/// Starts an operator, and waits until it has replaced the expired token and made a runner with the new one.
async fn renewed_once(bed: &Bed) -> Operator {
    let before = secret(bed).await.unwrap();
    let operator = bed.operator().start().await;
    bed.is_well("pool", 1).await;
    let after = secret(bed).await.unwrap();
    assert!(token_expiry(&after) > Timestamp::now().as_second());
    assert_ne!(after.data, before.data);
    assert_eq!((after.uid(), after.owner_references()), (before.uid(), before.owner_references()));
    bed.holds("one renewal is enough", Duration::from_secs(5), async || updates(bed) <= 1).await;
    operator
}

#[tokio::test]
async fn garos_secret_is_renewed_and_goes_with_the_pool() {
    let bed = Bed::new().await;
    bed.apply(&Pool::token("pool")).await;
    garo_objects::create_secret(&bed, &bed.pool("pool").await.object).await;
    let _operator = renewed_once(&bed).await;

    bed.delete("pool").await;
    bed.eventually("the Secret goes", async || secret(&bed).await.is_none()).await;
}

#[tokio::test]
async fn a_secret_without_an_owner_is_renewed_again_and_again_as_its_token_ages() {
    let bed = Bed::new().await;
    bed.apply(&Pool::token("pool")).await;
    garo_objects::create_secret(&bed, &Value::Null).await;
    let _operator = renewed_once(&bed).await;

    let soon = Timestamp::now().as_second() + 60;
    let aged = json!({"metadata": {"annotations": {garo_objects::EXPIRY: soon.to_string()}}});
    bed.secrets().patch(SECRET, &PatchParams::default(), &Patch::Merge(aged)).await.unwrap();
    bed.eventually("a second renewal", async || token_expiry(&secret(&bed).await.unwrap()) > soon).await;
}

#[tokio::test]
async fn an_earlier_pools_secret_serves_until_it_is_collected_and_is_then_soon_replaced() {
    let bed = Bed::new().await;
    let pool = Pool::token("pool").with(json!({"reconciliationPeriod": "1h"}));
    bed.apply(&pool).await;
    garo_objects::create_secret(&bed, &bed.pool("pool").await.object).await;
    // The finalizer stands for a garbage collector that is slow.
    let set_finalizers = async |finalizers: Value| {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers}}));
        bed.secrets().patch(SECRET, &PatchParams::default(), &patch).await.unwrap();
    };
    set_finalizers(json!(["example.com/hold"])).await;
    bed.delete("pool").await;
    bed.apply(&pool).await;
    let _operator = renewed_once(&bed).await;

    set_finalizers(Value::Null).await;
    let uid = bed.pool("pool").await.object["metadata"]["uid"].take();
    // Half the time for which a Secret of the pool's own goes unread.
    let replaced = testbed::wait::until(Duration::from_secs(30), async || {
        secret(&bed).await.filter(|secret| uid == secret.owner_references()[0].uid)
    });
    assert!(replaced.await.is_some(), "the pool has no Secret of its own");
}

#[tokio::test]
async fn after_an_orphaning_delete_a_new_pool_adopts_the_pods_and_uses_the_secret() {
    let (bed, mut operator, before) = running_pool(1, json!({})).await;
    operator.kill().await;
    bed.kubectl().run(&["delete", "gar", "pool", "--cascade=orphan"]).await.unwrap();
    assert!(bed.pool("pool").await.pods[0].owner_references().is_empty());

    bed.apply(&Pool::token("pool").with(json!({"minRunners": 2}))).await;
    let _operator = bed.operator().start().await;
    let owned = |pool: &PoolView| pool.pods.iter().all(|pod| pod.owner_references().len() == 1);
    let after = bed.wait_for("pool", "two pods of its own", |pool| pool.has_settled_at(2) && owned(pool)).await;
    assert!(after.has_pod(&before.pod_names()[0]));
    assert_eq!(updates(&bed), 0);
}
