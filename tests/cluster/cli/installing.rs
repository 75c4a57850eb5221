//! What `doctor` and `version` say before the chart is installed, while it is, and after it has gone.

use serde_json::{Value, json};
use testbed::{
    Pool, TestEnv,
    control_plane::{ControlPlane, Options},
    env::{Parts, crd},
    repository,
};

use super::{Shell, assert_line, has_line};

async fn without_a_crd() -> TestEnv {
    let plane = ControlPlane::start(Options::default(), &[]).await.unwrap().into();
    TestEnv::from(Parts { plane: Some(plane), ..Parts::default() }).await
}

async fn helm(env: &TestEnv, arguments: &[&str]) {
    let program = repository::tools("helm4").unwrap().join("helm");
    let shell = Shell::unaided_admin(env).program(&program).env("HOME", env.scratch.path());
    shell.run(arguments).await.success();
}

/// Installs or upgrades the release `gar` in the environment's namespace. This control plane runs no Deployments.
async fn install(env: &TestEnv, values: &str) {
    let chart = repository::path("charts/gar-operator").display().to_string();
    let values = format!("--set=fullnameOverride=gar,github.apiEndpoint={},{values}", env.github.api_url());
    helm(env, &["upgrade", "--install", "gar", &chart, &values]).await;
}

#[tokio::test]
async fn doctor_fails_when_it_sees_that_no_operator_serves_a_pool_and_not_when_it_may_not_look() {
    let env = TestEnv::private(&crd()).await;
    let (admin, kubectl) = (Shell::admin(&env), env.kubectl());
    let fails = async |arguments: &[&str], parts: &[&str]| {
        let ran = admin.run(arguments).await;
        assert_line(&ran.stdout, parts);
        assert_eq!(ran.code, 3, "{ran:?}");
    };
    install(&env, "crds.install=false").await;
    let ready = r#"{"status": {"replicas": 1, "readyReplicas": 1}}"#;
    kubectl.run(&["patch", "deployment", "gar", "--subresource=status", "-p", ready]).await.unwrap();
    let mut operator = env.operator().elected().start().await;
    env.apply(&Pool::jit("pool")).await;
    env.settled("pool", 1).await;
    assert_line(&admin.run(&["doctor"]).await.success(), &["ok", "leader"]);

    // The Lease is still renewed, by an operator that is known to look elsewhere.
    install(&env, "crds.install=false,clusterScoped=false,watchNamespace=kube-public").await;
    fails(&["doctor", "pool"], &["FAIL", "no operator serves", &env.namespace, "watchNamespace"]).await;
    fails(&["doctor", "pool", "--operator=gar"], &["FAIL", "no operator serves"]).await;
    assert_line(&admin.run(&["doctor", "-n", "default"]).await.success(), &["warn", "no operator serves default"]);

    helm(&env, &["uninstall", "gar"]).await;
    assert_line(&admin.run(&["doctor"]).await.success(), &["skip", "operator", "renews Lease", "--operator"]);
    // Killed, it leaves its name in the Lease, and the pool Ready.
    operator.kill().await;
    fails(&["doctor"], &["FAIL", "no operator serves", &env.namespace, "Install the chart"]).await;
    assert!(env.pool("pool").await.has_settled_at(1));

    let tenant = Shell::tenant(&env, &["*"], &["*"]).await;
    assert_line(&tenant.run(&["doctor"]).await.success(), &["skip", "operator", "that you can see", "forbidden"]);
}

#[tokio::test]
async fn doctor_pre_needs_no_crd_and_names_what_stands_in_the_way() {
    let env = without_a_crd().await;
    let (admin, kubectl) = (Shell::admin(&env), env.kubectl());
    let here = ["doctor", "--pre", "-n", &env.namespace];
    admin.run(&["doctor"]).await.fails_with("no GithubActionRunner CRD");
    let report = admin.run(&["doctor", "--pre"]).await.success();
    println!("{report}");
    assert_line(&report, &["namespace gar-operator"]);
    for check in ["Kubernetes", "CRD", "your rights", "other operators"] {
        assert_line(&report, &[&format!("ok  {check} ")]);
    }

    let tenant = Shell::tenant(&env, &["*"], &["*"]).await;
    let refused = tenant.run(&["doctor", "--pre"]).await;
    assert_line(&refused.stdout, &["FAIL", "your rights", "create deployments in gar-operator"]);
    assert_eq!(refused.code, 3);
    let report = tenant.run(&here).await.success();
    assert_line(&report, &["warn", "your rights", "create clusterroles", "clusterScoped=false"]);
    assert_line(&report, &["skip", "other operators", "forbidden"]);

    kubectl.apply(&crate::garo_objects::cut_down_crd().to_string()).await.unwrap();
    env.eventually("garo's CRD is served", async || env.try_apply(&Pool::token("good")).await.is_ok()).await;
    assert_line(&admin.run(&here).await.success(), &["ok", "pools", "1 stored"]);
    env.apply(&Pool::token("pool").with(json!({"minRunners": 9}))).await;
    let name = "github-actions-runner-operator";
    kubectl.run(&["create", "deployment", "garo", &format!("--image=quay.io/evryfs/{name}:v0.11.1")]).await.unwrap();
    kubectl.run(&["label", "deployment", "garo", &format!("app.kubernetes.io/name={name}")]).await.unwrap();
    let beside_garo = admin.run(&here).await;
    println!("{}", beside_garo.stdout);
    assert_line(&beside_garo.stdout, &["warn", "CRD", "no Helm release", "crds.install=false"]);
    assert_line(&beside_garo.stdout, &["FAIL", "/garo is garo", "migration.md"]);
    assert_line(&beside_garo.stdout, &["FAIL", "InvalidSpec", "/pool", "maxRunners"]);
    assert_eq!(beside_garo.code, 3);

    kubectl.run(&["scale", "deployment", "garo", "--replicas=0"]).await.unwrap();
    kubectl.run(&["delete", "crd", "githubactionrunners.garo.tietoevry.com"]).await.unwrap();
    install(&env, "crds.install=true").await;
    let report = admin.run(&here).await.success();
    assert_line(&report, &["warn", "CRD", "Helm release gar in", &env.namespace]);
    assert_line(&report, &["warn", "/gar is installed already"]);
    assert!(!has_line(&report, &["is garo"]), "{report}");
}

#[tokio::test]
async fn version_names_the_client_the_cluster_and_the_operators_image() {
    let (env, own) = (without_a_crd().await, env!("CARGO_PKG_VERSION"));
    assert_eq!(Shell::bare().run(&["version", "--client"]).await.success(), format!("Client:  {own}\n"));
    let without_cluster = Shell::bare().env("KUBECONFIG", env.scratch.path().join("absent")).run(&["version"]).await;
    assert_line(&without_cluster.stdout, &["Client:", own]);
    without_cluster.fails_with("kubeconfig");

    let admin = Shell::admin(&env);
    assert_line(&admin.run(&["version"]).await.success(), &["Operator:", "no Deployment"]);
    install(&env, "image.repository=registry.example.com/gar-operator,image.tag=v7").await;
    let versions: Value = serde_json::from_str(&admin.run(&["version", "-o=json"]).await.success()).unwrap();
    let kubernetes = env.client.apiserver_version().await.unwrap().git_version;
    let operator =
        json!({"deployment": format!("{}/gar", env.namespace), "image": "registry.example.com/gar-operator:v7"});
    assert_eq!(versions, json!({"client": own, "kubernetes": kubernetes, "operators": [operator]}));
}
