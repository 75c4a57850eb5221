//! The commands find an App under ARC's keys wherever they look for a credential.

use serde_json::json;
use testbed::{
    Pool, TestEnv,
    github::{Access, App, ORGANIZATION},
    volume::Volume,
};

use super::{Shell, assert_line};

#[tokio::test]
async fn arcs_secret_is_read_from_a_pool_a_deployment_and_a_directory() {
    let env = TestEnv::new().await;
    let app = App::generate(4711);
    let installation = env.github.install_app(&app, ORGANIZATION, Access::Write).to_string();
    let pem = app.pkcs1_pem();
    let arcs =
        [("github_app_id", "4711"), ("github_app_private_key", &pem), ("github_app_installation_id", &installation)];
    env.put_secret("arc", &arcs).await;
    let volume = Volume::new().unwrap();
    volume.swap(&arcs).unwrap();
    let _operator = env.operator().env("GAR_CREDENTIAL_DIR", volume.path()).start().await;
    for pool in [Pool::jit("own").with_app("arc"), Pool::jit("shared").with_operators_credential()] {
        env.apply(&pool).await;
        env.settled(pool.name(), 1).await;
    }

    let url = format!("--github-api-url={}", env.github.api_url());
    for (name, mut container) in [
        (
            "mounted",
            json!({"args": [url, "--credential-dir=/arc"], "volumeMounts": [{"name": "arc", "mountPath": "/arc"}]}),
        ),
        ("variables", json!({"args": [url], "envFrom": [{"secretRef": {"name": "arc"}}]})),
    ] {
        (container["name"], container["image"]) = (json!("operator"), json!("gar-operator"));
        let pod = json!({"containers": [container], "volumes": [{"name": "arc", "secret": {"secretName": "arc"}}]});
        let labels = json!({"app": name});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        });
        env.kubectl().apply(&deployment.to_string()).await.unwrap();
    }

    let directory = format!("--credential-dir={}", volume.path().display());
    for (pool, flag, source) in [
        ("own", "--operator=mounted", "Secret arc"),
        ("shared", "--operator=mounted", "the credential of Deployment"),
        ("shared", "--operator=variables", "the credential of Deployment"),
        ("shared", &directory, "a local credential"),
    ] {
        let text = Shell::admin(&env).run(&["status", pool, flag]).await.success();
        assert_line(&text, &[source]);
        assert_line(&text, &["idle", "online"]);
    }
}
