//! What garo leaves in a cluster: its CRD, and the pods and Secret of a pool named `pool`.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use testbed::env::crd;
use testbed::github::ORGANIZATION;
use testbed::kubelet::POOL_LABEL;
use testbed::{Pool, TestEnv};

pub const FINALIZER: &str = "garo.tietoevry.com/runner-registration";
pub const EXPIRY: &str = "garo.tietoevry.com/expiryTimestamp";

/// Our CRD cut down to garo's fields, with no validation rules.
pub fn cut_down_crd() -> Value {
    fn drop_rules(schema: &mut Value) {
        if let Some(fields) = schema.as_object_mut() {
            fields.remove("x-kubernetes-validations");
            fields.values_mut().for_each(drop_rules);
        }
    }

    let mut old: Value = serde_saphyr::from_str(&std::fs::read_to_string(crd()).unwrap()).unwrap();
    let root = old.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties").unwrap();
    drop_rules(root);
    root["status"].as_object_mut().unwrap().remove("default");
    let spec = "deletionOrder maxRunners minRunners minTtl organization podTemplateSpec \
                reconciliationPeriod repository tokenRef";
    for (part, kept) in [("spec", spec), ("status", "conditions currentSize")] {
        let fields = root[part]["properties"].as_object_mut().unwrap();
        fields.retain(|field, _| kept.split(' ').any(|name| name == field));
    }
    old
}

/// Creates a runner pod, owned by `owner` if that is a pool.
pub async fn create_pod(env: &TestEnv, name: &str, owner: &Value) {
    let template = &Pool::token("pool").0["spec"]["podTemplateSpec"];
    let mut pod = json!({"metadata": metadata(name, owner), "spec": template["spec"]});
    pod["metadata"]["finalizers"] = json!([FINALIZER]);
    env.pods().create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
}

/// Creates the Secret from which those pods register. Its token works, and is marked as expired.
pub async fn create_secret(env: &TestEnv, owner: &Value) {
    let token = env.github.registration_token(ORGANIZATION);
    let mut secret = json!({"metadata": metadata("pool-regtoken", owner), "stringData": {"RUNNER_TOKEN": token}});
    secret["metadata"]["annotations"] = json!({EXPIRY: "1"});
    env.secrets().create(&Default::default(), &serde_json::from_value(secret).unwrap()).await.unwrap();
}

/// When the token in such a Secret expires, in Unix seconds. The operator keeps garo's annotation.
pub fn token_expiry(secret: &Secret) -> i64 {
    secret.annotations()[EXPIRY].parse().unwrap()
}

fn metadata(name: &str, owner: &Value) -> Value {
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
    json!({"name": name, "labels": {POOL_LABEL: "pool"}, "ownerReferences": owners})
}
