//! What a pod is given to register itself with: a name, labels, a group and a token.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use testbed::github::ORGANIZATION;
use testbed::{Pool, TestEnv};

use crate::garo_objects::token_expiry;

#[tokio::test]
async fn both_common_images_are_given_their_name_labels_and_group() {
    let env = TestEnv::new().await;
    let group = env.github.add_group(ORGANIZATION, "builders");
    let _operator = env.operator().start().await;
    for (name, tag) in [("frozen", "master"), ("derived", "myoung34-derivate")] {
        let pool = Pool::token(name).image(&format!("quay.io/evryfs/github-actions-runner:{tag}"));
        env.apply(&pool.with(json!({"labels": ["gpu", "large"], "runnerGroup": "builders"}))).await;
        let runner = env.settled(name, 1).await.runners.remove(0);
        assert_eq!((&runner.labels[3..], runner.group), (&["gpu".to_owned(), "large".to_owned()][..], group));
    }
}

#[tokio::test]
async fn the_registration_token_is_renewed_early_whatever_the_period() {
    let env = TestEnv::new().await;
    env.github.configure(|settings| settings.registration_token_lifetime = Duration::from_secs(16));
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"reconciliationPeriod": "1h"}))).await;
    env.settled("pool", 1).await;

    let mut tokens = BTreeSet::new();
    env.eventually("three tokens in turn", async || {
        let now = Timestamp::now().as_second();
        let secret = env.secrets().get("pool-regtoken").await.unwrap();
        let expiry = token_expiry(&secret);
        assert!((2..=20).contains(&(expiry - now)), "the token has {} s left", expiry - now);
        tokens.insert(secret.data.unwrap()["RUNNER_TOKEN"].0.clone());
        tokens.len() == 3
    })
    .await;

    // The first token has expired by now, so a new pod needs a renewed one.
    env.edit("pool", json!({"minRunners": 2, "reconciliationPeriod": "1s"})).await;
    env.settled("pool", 2).await;
}
