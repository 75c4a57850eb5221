//! The PodDisruptionBudget that makes a drain wait for a pool's container jobs.

use serde_json::{Value, json};

use super::manifest::owner_reference;
use crate::{crd::keys, pool::Pool};

/// A job's pod has no controller, so a budget can only name a number of pods. This one is never met.
const MIN_AVAILABLE: u32 = 1_000_000;

/// The budget selects no other pool's pods, because the eviction of a pod with two budgets is an error.
pub fn disruption_budget(pool: &Pool) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {
            "name": pool.names.disruption_budget,
            "namespace": pool.key.namespace,
            "labels": { keys::POOL: pool.names.label },
            "ownerReferences": [owner_reference(pool)],
        },
        "spec": {
            "minAvailable": MIN_AVAILABLE,
            "selector": { "matchLabels": { keys::JOB_POD_OF: pool.names.label } },
        },
    })
}

#[test]
fn the_budget_selects_the_jobs_pod_whatever_its_template_says_and_not_the_runners() {
    use crate::fixtures::pool;

    let settings = json!({ "podTemplate": { "metadata": { "labels": { keys::JOB_POD_OF: "other" } } } });
    let hooked = pool(json!({ "containerJobs": settings }));
    let runner = &super::manifest(&hooked, hooked.primary_template(), "runner", None).unwrap()["metadata"];
    let job_pod: Value = serde_json::from_str(runner["annotations"][keys::JOB_POD_TEMPLATE].as_str().unwrap()).unwrap();
    assert_eq!(disruption_budget(&hooked)["spec"]["selector"], json!({ "matchLabels": { keys::JOB_POD_OF: "pool" } }));
    assert_eq!(job_pod["metadata"]["labels"][keys::JOB_POD_OF], "pool");
    assert!(runner["labels"][keys::JOB_POD_OF].is_null());

    assert!(hooked.needs_disruption_budget());
    for spec in [json!({}), json!({ "containerJobs": {}, "drainTimeout": "0s" })] {
        assert!(!pool(spec).needs_disruption_budget());
    }
}
