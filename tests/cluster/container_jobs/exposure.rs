//! With `requireJobContainer: false` a step can read the namespace's Secrets, so no credential may be among them.

use serde_json::json;
use testbed::{Pool, TestEnv, github::TOKEN, kubelet::Play};

fn without_requirement() -> Pool {
    Pool::scale_set("open").with(json!({"minRunners": 1, "containerJobs": {"requireJobContainer": false}}))
}

#[tokio::test]
async fn a_pool_makes_no_pod_beside_its_own_credential_until_it_requires_a_job_container() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&without_requirement()).await;
    let pool = env.says("open", "CredentialExposed", "of pool open").await;
    assert!(!pool.is("Ready") && pool.is("Stalled"), "{}", pool.status());
    let capacity = || env.github.scale_set("open").and_then(|set| set.capacity);
    env.eventually("it takes no jobs", async || capacity() == Some(0)).await;
    assert_eq!(env.kubelet.pod_counts("open").created, 0);

    env.edit("open", json!({"containerJobs": {"requireJobContainer": null}})).await;
    env.is_well("open", 1).await;
}

#[tokio::test]
async fn idle_runners_go_while_a_neighbour_has_a_credential_even_if_its_spec_is_invalid() {
    let env = TestEnv::new().await;
    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    env.apply(&without_requirement().with_operators_credential().with(json!({"reconciliationPeriod": "1h"}))).await;
    env.is_well("open", 1).await;

    env.apply(&Pool::jit("neighbour").with(json!({"repository": ".."}))).await;
    env.says("open", "CredentialExposed", "of pool neighbour").await;
    env.wait_for("open", "no pod", |pool| pool.pod_names().is_empty()).await;
    env.edit("neighbour", json!({"tokenRef": null})).await;
    env.is_well("open", 1).await;
}

#[tokio::test]
async fn a_pool_makes_no_pod_in_the_operators_own_namespace() {
    let env = TestEnv::new().await;
    // The kubeconfig still names the API server, and this namespace as the operator's.
    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).env("KUBERNETES_SERVICE_HOST", "127.0.0.1").start().await;
    env.apply(&without_requirement().with_operators_credential()).await;
    env.says("open", "CredentialExposed", "of the operator").await;
    assert_eq!(env.kubelet.pod_counts("open").created, 0);
}

#[tokio::test]
async fn a_paused_pool_gives_up_its_idle_runners_too() {
    let env = TestEnv::new().await;
    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    let open = json!({"containerJobs": {"requireJobContainer": false}});
    env.apply(&Pool::jit("open").with(open).with_operators_credential()).await;
    env.is_well("open", 1).await;
    env.edit("open", json!({"paused": true})).await;
    env.reports("open", "Paused").await;
    env.apply(&Pool::scale_set("neighbour")).await;
    env.wait_for("open", "no pod", |pool| pool.is("CredentialExposed") && pool.pod_names().is_empty()).await;
}

#[tokio::test]
async fn runners_from_before_the_requirement_go_beside_a_credential_though_their_successors_do_not_start() {
    let env = TestEnv::new().await;
    env.kubelet.play_image("typo", Play::UnpullableImage);
    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    env.apply(&without_requirement().with_operators_credential()).await;
    let old = env.is_well("open", 1).await.pod_names().remove(0);
    env.apply(&without_requirement().with(json!({"containerJobs": {"requireJobContainer": true}})).image("typo")).await;
    env.wait_for("open", "the old pod's end", |pool| !pool.has_pod(&old)).await;
}
