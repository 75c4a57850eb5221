//! A running pool's spec becomes invalid.

use jiff::Timestamp;
use kube::ResourceExt;
use testbed::env::BUSY_LABEL;

use super::*;
use crate::garo_objects::{EXPIRY, token_expiry};

const SECRET: &str = "pool-regtoken";

#[tokio::test]
async fn the_last_valid_spec_goes_on_as_if_paused() {
    let pool = Pool::token("pool").with(json!({"minIdle": 1, "orphanGracePeriod": "1s", "scaleDownDelay": "1s"}));
    let (env, _operator, before) = TestEnv::running(pool, 1).await;
    env.edit("pool", json!({"repository": ".."})).await;
    env.reports("pool", "InvalidSpec").await;

    let (job, pod) = start_job(&env, "self-hosted").await;
    pod_becomes(&env, &pod, "marked busy", |pod| pod.labels().contains_key(BUSY_LABEL)).await;

    let soon = Timestamp::now().as_second() + 60;
    let aged = metadata_patch(json!({"annotations": {EXPIRY: soon.to_string()}}));
    env.secrets().patch(SECRET, &Default::default(), &aged).await.unwrap();
    env.eventually("the token is renewed", async || token_expiry(&env.secrets().get(SECRET).await.unwrap()) > soon)
        .await;

    let orphan = env.github.add_orphans(&before.runners[0], 1).remove(0);
    env.eventually("the orphan is pruned", async || env.github.runner(&orphan).is_none()).await;

    let pool = env.pool("pool").await;
    assert!(pool.is("InvalidSpec") && pool.is("Degraded"), "{}", pool.status());
    assert_eq!(env.kubelet.pod_counts("pool").created, 1, "a paused pool adds no spare runner");

    env.edit("pool", json!({"repository": null})).await;
    assert!(env.is_well("pool", 2).await.has_pod(&pod));
    succeeds(&env, job).await;
}
