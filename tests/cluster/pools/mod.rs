//! The core of the operator, seen through pools whose pods register themselves.

mod cleanup;
mod credentials;
mod failing_pods;
mod garo;
mod github_client;
mod ownership;
mod reporting;
mod scaling;
mod validation;

use kube::api::DeleteParams;
use serde_json::{Value, json};
use testbed::kubelet::POOL_LABEL;
use testbed::{Bed, Operator, Pool, PoolView};

/// The label that every `Token` runner has.
const ANY: &str = "self-hosted";

const GARO_FINALIZER: &str = "garo.tietoevry.com/runner-registration";

/// A bed with an operator, and a `Token` pool named `pool` that has settled at `size` runners.
async fn running_pool(size: usize, spec: Value) -> (Bed, Operator, PoolView) {
    Bed::running(Pool::token("pool").with(json!({"minRunners": size})).with(spec), size).await
}

/// Waits until the pool has this condition, and returns its message.
async fn problem(bed: &Bed, pool: &str, reason: &str) -> String {
    bed.wait_for(pool, reason, |pool| pool.is(reason)).await.message(reason).to_owned()
}

/// Waits until an Event about `object` has `text` in its reason or note.
async fn event(bed: &Bed, object: &str, text: &str) {
    bed.eventually(&format!("an Event about {object} says {text}"), async || {
        let events = bed.events(object).await;
        events.iter().flat_map(|event| [&event.reason, &event.note]).flatten().any(|said| said.contains(text))
    })
    .await;
}

async fn deregistered(bed: &Bed, names: &[String]) {
    let gone = async || names.iter().all(|name| bed.github.runner(name).is_none());
    bed.eventually(&format!("{names:?} are deregistered"), gone).await;
}

async fn force_delete(bed: &Bed, pod: &str) {
    bed.pods().delete(pod, &DeleteParams::default().grace_period(0)).await.unwrap();
}

/// Creates a pod as garo does, owned by `owner` if that is a pool.
async fn create_garo_pod(bed: &Bed, name: &str, owner: &Value) {
    let template = &Pool::token("pool").0["spec"]["podTemplateSpec"];
    let owners = owner["metadata"].as_object().map(|pool| {
        json!([{
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": pool["name"],
            "uid": pool["uid"],
            "controller": true,
            "blockOwnerDeletion": true,
        }])
    });
    let pod = json!({
        "metadata": {
            "name": name,
            "labels": {POOL_LABEL: "pool"},
            "finalizers": [GARO_FINALIZER],
            "ownerReferences": owners,
        },
        "spec": template["spec"],
    });
    bed.pods().create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
}
