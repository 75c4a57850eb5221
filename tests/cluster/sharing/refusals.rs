//! Pools at zero whose pods the API server would refuse.

use serde_json::json;
use testbed::{Pool, TestEnv};

#[tokio::test]
async fn a_pool_at_zero_shows_that_its_pod_would_be_refused_until_the_cause_goes() {
    let env = TestEnv::new().await;
    let kubectl = async |arguments: &str| env.kubectl().run(&arguments.split(' ').collect::<Vec<_>>()).await.unwrap();
    let security = format!("label namespace {} pod-security.kubernetes.io/enforce", env.namespace);
    kubectl(&format!("{security}=baseline")).await;
    env.create_quota("disk", "requests.ephemeral-storage=1Gi").await;
    let _operator = env.operator().start().await;
    let asking = |name, resources| Pool::scale_set(name).container(json!({"resources": resources}));
    let cases = [
        (Pool::scale_set("account").pod_spec(json!({"serviceAccountName": "builder"})), r#""builder" not found"#),
        (asking("limit", json!({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}})), "less than or equal to cpu limit"),
        (Pool::scale_set("policy").pod_spec(json!({"hostPID": true})), "violates PodSecurity"),
        (asking("large", json!({"requests": {"ephemeral-storage": "2Gi"}})), "exceeded quota: disk"),
    ];
    for (pool, _) in &cases {
        env.apply(pool).await;
    }
    for (pool, words) in &cases {
        let view = env.says(pool.name(), "PodRefused", words).await;
        assert!(!view.is("Ready") && !view.is("WaitingForQuota"), "{}", view.status());
    }

    kubectl("create serviceaccount builder").await;
    env.apply(&asking("limit", json!({"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}))).await;
    kubectl(&format!("{security}-")).await;
    kubectl("delete quota disk").await;
    for (pool, _) in &cases {
        assert!(!env.is_well(pool.name(), 0).await.is("PodRefused"));
        assert_eq!(env.kubelet.pod_counts(pool.name()).created, 0);
    }
}
