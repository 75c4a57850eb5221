//! GitHub goes away, and some runners do not come back with it.

use std::time::Duration;

use serde_json::json;
use testbed::github::{Fault, Route};
use testbed::{Pool, TestEnv};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(8);

#[tokio::test]
async fn an_outage_destroys_nothing_and_the_runners_that_it_left_deaf_are_replaced_after_it() {
    let env = TestEnv::new().await;
    let timeout = format!("{}s", STARTUP_TIMEOUT.as_secs());
    let spec = |name| json!({"minRunners": 3, "maxRunners": 3, "labels": [name], "startupTimeout": timeout});
    let pools = [Pool::token("token"), Pool::jit("jit"), Pool::scale_set("set")];
    let names = pools.each_ref().map(Pool::name);
    let _operator = env.operator().start().await;
    for pool in &pools {
        env.apply(&pool.clone().with(spec(pool.name()))).await;
    }
    let mut before = Vec::new();
    for name in names {
        before.push(env.settled(name, 3).await.pod_names());
    }

    env.github.inject(Fault::status(503));
    for name in names {
        env.says(name, "GitHubUnavailable", "503").await;
    }
    for pods in &before {
        env.github.lose_registration(&pods[0]);
        env.github.alter_runner(&pods[1], |runner| runner.shown_offline = true);
    }
    let count_pods = async || env.pods().list_metadata(&Default::default()).await.unwrap().items.len();
    let created = || names.map(|name| env.kubelet.pod_counts(name).created);
    let so_far = created();
    env.holds("no pod comes or goes", STARTUP_TIMEOUT + Duration::from_secs(2), async || {
        count_pods().await == 9 && created() == so_far
    })
    .await;
    assert!([Route::DeleteRunner, Route::DeleteAgent].iter().all(|&route| env.github.requests_to(route).is_empty()));

    env.github.heal();
    for (name, pods) in names.into_iter().zip(before) {
        env.wait_for(name, "both deaf pods gone", |pool| !pool.has_pod(&pods[0]) && !pool.has_pod(&pods[1])).await;
        assert!(env.is_well(name, 3).await.has_pod(&pods[2]), "{name} lost its sound runner");
    }
    env.eventually("only live runners are registered", async || env.github.runners().len() == 9).await;
}

#[tokio::test]
async fn old_runners_wait_out_an_outage_and_are_replaced_after_it() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool")).await;
    let old = env.settled("pool", 1).await.pod_names().remove(0);

    env.github.inject(Fault::status(500));
    env.says("pool", "GitHubUnavailable", "500").await;
    // A runner that is deaf, and that GitHub still shows online, can be told only by its age.
    env.edit("pool", json!({"maxRunnerAge": "4s"})).await;
    env.readings(6).await;
    assert_eq!(env.pool("pool").await.pod_names(), [old.as_str()]);

    env.github.heal();
    env.wait_for("pool", "another runner", |pool| !pool.has_pod(&old) && pool.online() > 0).await;
}
