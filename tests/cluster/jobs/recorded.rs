//! The scale-set decoder, against an entry of a message that was recorded from github.com.

use serde_json::{Value, json};
use testbed::{
    TestEnv,
    github::{Fault, Reply, Route},
};

use super::{
    losses::{entry, job, run_of, start},
    reruns::pool,
};

/// Only the assignment was recorded, which names no runner. The job's start is made from it.
#[tokio::test]
async fn a_recorded_message_names_its_repository_workflow_job_and_run() {
    let Some(file) = testbed::repository::reference("recorded/scaleset-job-assigned-2026-07.json") else { return };
    let assigned: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let env = TestEnv::new().await;
    env.github.configure(|github| github.scale_sets.hold = std::time::Duration::from_secs(1));
    let _operator = env.operator().start().await;
    env.apply(&pool("pool", Value::Null)).await;
    let [running] = start(&env, run_of([job("simulated")])).await;
    let is_named =
        async |name: &str| json!(env.pods().get(&running.pod).await.unwrap().metadata).to_string().contains(name);
    env.eventually("the simulator's own message has arrived", async || is_named("simulated").await).await;

    let mut started = assigned.clone();
    started["messageType"] = "JobStarted".into();
    started["runnerName"] = running.pod.clone().into();
    let body = json!([assigned, started]).to_string();
    let message = json!({"messageId": 9000, "messageType": "RunnerScaleSetJobMessages", "body": body});
    env.github.inject(Fault::answer(Reply::json(200, message)).on(Route::Poll).times(1));
    let is_acknowledged = || env.github.requests_to(Route::Acknowledge).iter().any(|call| call.uri.contains("/9000"));
    env.eventually("the message has been read", async || is_acknowledged()).await;
    env.force_delete(&running.pod).await;

    let entry = entry(&env, "pool", &running.pod).await;
    let expected =
        json!(["actions-gateway/github-actions-gateway", "scaleset-probe.yml", "probe-fast", 30_225_287_326_u64]);
    assert_eq!(json!(["repository", "workflow", "job", "run"].map(|field| &entry[field])), expected);
}
