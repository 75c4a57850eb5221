//! Falling back and returning, as the real scheduler decides.

use serde_json::json;

use crate::operator::Release;
use crate::stage::until;

const LABEL: &str = "example.com/capacity";

#[tokio::test]
async fn a_pool_falls_back_while_no_node_fits_and_returns_when_one_does() {
    let release = Release::namespaced("fallback").await;
    let mut pool = release.pool("pool");
    let spec = &mut pool["spec"];
    (spec["minRunners"], spec["maxRunners"]) = (1.into(), 3.into());
    spec["podTemplateSpec"]["spec"]["nodeSelector"] = json!({LABEL: "spot"});
    spec["fallback"] = json!({"after": "3s", "nodeSelector": {"kubernetes.io/os": "linux"}});
    release.apply(&pool).await;
    let is_on_spot = async |pod: &str| json!(release.pod(pod).await)["spec"]["nodeSelector"][LABEL] == "spot";

    let early = release.start_job("pool").await;
    assert!(!is_on_spot(&early.pod).await);
    release.await_pool_says("found no node").await;
    let events = release.kubectl("get events --field-selector reason=FailedScheduling").await;
    assert!(events.contains("didn't match Pod's node affinity/selector"), "{events}");

    release.kubectl(&format!("label node node {LABEL}=spot")).await;
    until("only the busy pod is left in the fallback", async || {
        let status = release.kubectl("get gar pool --output jsonpath={.status}").await;
        status.contains(r#""placements":{"fallback":1,"primary":1}"#) && !status.contains("FallingBack")
    })
    .await;
    until(
        "one runner is idle, on spot",
        async || matches!(&release.idle_runners()[..], [pod] if is_on_spot(pod).await),
    )
    .await;
    let late = release.start_job("pool").await;
    assert!(is_on_spot(&late.pod).await);
    release.finish(&early).await;
    release.finish(&late).await;
}
