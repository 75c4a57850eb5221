//! The operator's lists and watches, when the API server makes them hard.

use base64::prelude::*;
use serde_json::{Value, json};
use testbed::bed::crd;
use testbed::{Bed, Pool};

#[tokio::test]
async fn a_pod_that_goes_while_the_watch_expires_is_replaced() {
    let bed = Bed::private(&crd()).await;
    let mut operator = bed.operator().start().await;
    bed.apply(&Pool::token("pool")).await;
    let lost = bed.settled("pool", 1).await.pod_names().remove(0);
    assert_eq!(bed.calls_on_pods("list"), 1);

    // A new API server has no history, so no watch can resume from before its start.
    operator.freeze();
    bed.plane.start_api_server().await.unwrap();
    bed.kubectl().run(&["delete", "pod", &lost, "--force"]).await.unwrap();
    bed.plane.start_api_server().await.unwrap();
    operator.thaw();
    bed.wait_for("pool", "another pod", |pool| pool.has_settled_at(1) && !pool.has_pod(&lost)).await;
    assert!(bed.calls_on_pods("list") > 1);
}

#[tokio::test]
async fn a_spec_too_deep_to_decode_stops_no_other_pool() {
    let bed = Bed::new().await;
    let deep = (0..200).fold(json!(0), |inner, _| json!({"a": inner}));
    let pool = Pool::token("deep").pod_spec(json!({"deep": deep}));
    bed.kubectl().apply(&pool.0.to_string()).await.unwrap();
    bed.apply(&Pool::token("pool")).await;
    let _operator = bed.operator().start().await;

    bed.eventually("the other pool has its runner", async || bed.github.runners().len() == 1).await;
    let message = r#"--output=jsonpath={.status.conditions[?(@.type=="InvalidSpec")].message}"#;
    let says_why = async || bed.kubectl().run(&["get", "gar", "deep", message]).await.unwrap().contains("recursion");
    bed.eventually("the deep pool says why", says_why).await;
}

#[tokio::test]
async fn a_first_list_of_pods_that_keeps_failing_shows_on_the_pool() {
    let bed = Bed::private(&crd()).await;
    let key = BASE64_STANDARD.encode(format!("/registry/pods/{}/corrupt", bed.namespace));
    bed.plane.etcd("put", json!({"key": key, "value": BASE64_STANDARD.encode("no pod")})).await.unwrap();
    bed.apply(&Pool::token("pool")).await;
    let operator = bed.operator().start().await;

    let message = r#"--output=jsonpath={.status.conditions[?(@.type=="KubernetesRefused")].message}"#;
    let says = async || bed.kubectl().run(&["get", "gar", "pool", message]).await.unwrap().contains("cannot list pods");
    bed.eventually("the pool says why", says).await;
    assert_eq!(operator.probe("/readyz").await, Some(503));

    bed.plane.etcd("deleterange", json!({"key": key})).await.unwrap();
    bed.is_well("pool", 1).await;
}

#[tokio::test]
async fn a_watch_that_is_refused_shows_on_the_pool_and_costs_one_list() {
    let bed = Bed::private(&crd()).await;
    let kubectl = bed.kubectl();
    let role = kubectl.run(&["get", "clusterrole", "testbed:operator", "--output=json"]).await.unwrap();
    let mut role: Value = serde_json::from_str(&role).unwrap();
    role["metadata"] = json!({"name": "testbed:operator"});
    let mut without_watch = role.clone();
    for rule in without_watch["rules"].as_array_mut().unwrap() {
        rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "watch");
    }
    kubectl.apply(&without_watch.to_string()).await.unwrap();
    let may_watch = ["auth", "can-i", "watch", "pods", "--as=gar-operator", "--as-group=operators"];
    bed.eventually("the right is gone", async || kubectl.run(&may_watch).await.is_err()).await;

    bed.apply(&Pool::token("pool")).await;
    let _operator = bed.operator().start().await;
    bed.says("pool", "KubernetesRefused", "cannot watch").await;
    bed.eventually("three attempts to watch", async || bed.calls_on_pods("watch") >= 3).await;
    assert_eq!(bed.calls_on_pods("list"), 1);

    kubectl.apply(&role.to_string()).await.unwrap();
    bed.is_well("pool", 1).await;
}
