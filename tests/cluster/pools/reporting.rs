//! What the operator shows of itself, and which namespaces it serves.

use serde_json::{Value, json};
use testbed::env::{Parts, crd};
use testbed::github::JobSpec;
use testbed::kubelet::Mishap;
use testbed::{Pool, TestEnv};

use super::*;

#[tokio::test]
async fn status_columns_events_and_metrics_describe_a_working_pool() {
    let (env, operator, _) = running_pool(3, json!({})).await;
    env.run_jobs(1, ANY).await;
    let pool = env.wait_for("pool", "one busy", |pool| pool.count("busy") == 1).await;
    assert_eq!(["currentSize", "target", "idle", "starting"].map(|field| pool.count(field)), [3, 3, 2, 0]);
    assert_eq!(["Ready", "ReconcileSuccess", "Degraded"].map(|kind| pool.is(kind)), [true, true, false]);
    let conditions = pool.status()["conditions"].as_array().unwrap();
    assert!(conditions.len() == 3 && conditions.iter().all(|each| each["observedGeneration"] == 1), "{conditions:?}");

    let table = env.kubectl().run(&["get", "gar"]).await.unwrap();
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().take(6).collect()).collect();
    assert_eq!(rows, [["NAME", "READY", "SIZE", "TARGET", "BUSY", "IDLE"], ["pool", "True", "3", "3", "1", "2"]]);
    env.eventually("an Event", async || !env.events("pool").await.is_empty()).await;

    assert_eq!([operator.probe("/healthz").await, operator.probe("/readyz").await], [Some(200); 2]);
    assert_eq!(operator.metric("gar_runners", &[("pool", "pool"), ("state", "idle")]).await, Some(2.0));
}

#[tokio::test]
async fn at_rest_the_operator_logs_and_writes_nothing() {
    let (env, operator, _) = running_pool(2, json!({})).await;
    env.readings(3).await;
    let before = (operator.log(), env.writes());
    env.readings(5).await;
    assert_eq!((operator.log(), env.writes()), before);
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn logs_can_be_json() {
    let env = TestEnv::new().await;
    let mut operator = env.operator().arg("--log-format=json").start().await;
    env.apply(&Pool::token("json-pool")).await;
    env.settled("json-pool", 1).await;
    operator.terminate().await;

    let log = operator.log();
    assert!(log.contains("json-pool"));
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()), "{line}");
    }
}

#[tokio::test]
async fn the_operator_serves_the_listed_namespaces_or_all() {
    let first = TestEnv::private(&crd()).await;
    let beside = async || {
        TestEnv::from(Parts { plane: Some(first.plane.clone()), namespace: None, github: Some(first.github.clone()) })
            .await
    };
    let (second, unlisted) = (beside().await, beside().await);
    for env in [&unlisted, &first, &second] {
        env.apply(&Pool::token("pool")).await;
    }
    let list = format!("{}, {}", first.namespace, second.namespace);
    let mut operator = first.operator().env("WATCH_NAMESPACE", list).start().await;
    first.settled("pool", 1).await;
    second.settled("pool", 1).await;
    assert!(unlisted.audit().is_empty() && unlisted.pool("pool").await.status()["observedGeneration"] == -1);

    operator.kill().await;
    let _operator = first.operator().env("WATCH_NAMESPACE", "").start().await;
    unlisted.settled("pool", 1).await;
}

#[tokio::test]
async fn the_operator_is_alive_but_not_ready_until_it_can_read_the_cluster() {
    let env = TestEnv::private(&crd()).await;
    env.apply(&Pool::token("pool")).await;
    env.plane.stop_api_server();
    let operator = env.operator().start().await;
    assert_eq!(operator.probe("/readyz").await, Some(503));

    env.plane.start_api_server().await.unwrap();
    env.eventually("readiness", async || operator.probe("/readyz").await == Some(200)).await;
    env.settled("pool", 1).await;
}

#[tokio::test]
async fn editing_the_spec_during_status_writes_causes_no_conflict() {
    let (env, operator, _) = running_pool(1, json!({})).await;
    for edit in 0..60 {
        env.edit("pool", json!({"maxRunners": 10 + edit})).await;
    }
    env.settled("pool", 1).await;

    let writes: Vec<_> = env.audit().into_iter().filter(|call| call.object.subresource == "status").collect();
    assert!(writes.len() > 2 && writes.iter().all(|write| write.response.code == 200), "{writes:?}");
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn a_jobs_name_can_neither_break_kubectl_nor_reorder_a_terminal() {
    const SHOWN: &str = "a b c d می\u{200c}خواهم";
    let (env, operator, _) = TestEnv::running(Pool::scale_set("pool").with(json!({"keepFailedPods": "1h"})), 0).await;
    env.github.queue_job(JobSpec::on(&["pool"]).named("a\u{ffff}b\u{202e}c\u{2028}d می\u{200c}خواهم"));
    let pool = env.wait_for("pool", "a pod names its job", |pool| json!(pool.pods).to_string().contains(SHOWN)).await;
    env.kubelet.strike(&pool.pod_names()[0], Mishap::OutOfMemory);
    env.wait_for("pool", "the job has failed", |pool| pool.failed_jobs().iter().any(|job| job["job"] == SHOWN)).await;
    env.event("pool", "a b c d").await;

    let yaml = env.kubectl().run(&["get", "pods,gar,events", "-o", "yaml"]).await.unwrap();
    for text in [yaml, operator.log()] {
        assert!(text.contains("a b c d") && !text.contains(['\u{ffff}', '\u{202e}', '\u{2028}']), "{text}");
    }
}
