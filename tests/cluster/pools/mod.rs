//! The core of the operator, seen through pools whose pods register themselves.

mod cleanup;
mod credentials;
mod failing_pods;
mod garo;
mod github_client;
mod ownership;
mod registration;
mod reporting;
mod scaling;
mod token_secret;
mod validation;

use kube::api::DeleteParams;
use serde_json::{Value, json};
use testbed::{Operator, Pool, PoolView, TestEnv};

/// The label that every `Token` runner has.
const ANY: &str = "self-hosted";

/// An environment with an operator, and a `Token` pool named `pool` that has settled at `size` runners.
async fn running_pool(size: usize, spec: Value) -> (TestEnv, Operator, PoolView) {
    TestEnv::running(Pool::token("pool").with(json!({"minRunners": size})).with(spec), size).await
}

async fn deregistered(env: &TestEnv, names: &[String]) {
    let gone = async || names.iter().all(|name| env.github.runner(name).is_none());
    env.eventually(&format!("{names:?} are deregistered"), gone).await;
}

async fn force_delete(env: &TestEnv, pod: &str) {
    env.pods().delete(pod, &DeleteParams::default().grace_period(0)).await.unwrap();
}
