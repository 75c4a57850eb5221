//! Which GitHub the commands send a credential to, and what they learn from the operator's Deployment.

use serde_json::json;
use testbed::{
    Operator, Pool, TestEnv,
    control_plane::Kubectl,
    env::crd,
    github::{GitHub, Grant, TOKEN},
    repository,
};

use super::{Shell, assert_line};

const DEPLOYMENT: &str = "gar-operator/gar-operator";
const OPERATORS_TOKEN: &str = "the-operators-own-token";
const USERS_TOKEN: &str = "a-token-in-the-users-shell";

#[tokio::test]
async fn a_pools_secret_goes_nowhere_until_the_github_is_known() {
    let env = TestEnv::new().await;
    let tenant = Shell::tenant(&env, &["*"], &["*"]).await.env("GITHUB_TOKEN", USERS_TOKEN);
    env.apply(&Pool::token("pool")).await;
    env.apply(&Pool::token("shared").with_operators_credential()).await;
    let text = tenant.run(&["status", "pool"]).await.success();
    assert_line(&text, &["no credential was sent", "--github-api-url"]);
    assert!(env.github.requests().is_empty());

    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    env.settled("pool", 1).await;
    env.settled("shared", 1).await;
    let text = tenant.run(&["status", "pool"]).await.success();
    assert_line(&text, &[&env.github.api_url(), "named by the pool's pods", "Secret github"]);
    assert_line(&text, &["idle", "online"]);

    // The pods' word is not good enough for the user's own token; the user's is.
    assert_line(&tenant.run(&["status", "shared"]).await.success(), &["Not shown:", "credential", "out of sight"]);
    assert!(env.github.requests().iter().all(|request| request.credential != USERS_TOKEN));
    env.github.add_token(USERS_TOKEN, Grant::default());
    let text = tenant.run(&["status", "shared", "--github-api-url", &env.github.api_url()]).await.success();
    assert_line(&text, &["a local credential"]);
    assert_line(&text, &["idle", "online"]);
}

#[tokio::test]
async fn the_installed_deployment_gives_the_github_the_credential_and_what_doctor_checks() {
    let env = TestEnv::private(&crd()).await;
    install(&env).await;
    let _operator = doctor_passes_once_an_operator_runs(&env).await;
    no_credential_goes_to_a_github_in_doubt(&env).await;
    doctor_names_what_is_wrong_with_the_installation(&env).await;
}

/// kubectl in the operator's namespace, and an administrator's shell that names no GitHub.
fn administrator(env: &TestEnv) -> (Kubectl, Shell) {
    (env.plane.kubectl().in_namespace("gar-operator"), Shell::unaided_admin(env))
}

/// Applies the plain manifest with a credential of its own, and a pool `shared` that uses it.
async fn install(env: &TestEnv) {
    let (system, _) = administrator(env);
    system.run(&["apply", "-f", repository::path("charts/gar-operator.yaml").to_str().unwrap()]).await.unwrap();
    let literal = format!("--from-literal=GITHUB_TOKEN={OPERATORS_TOKEN}");
    system.run(&["create", "secret", "generic", "own", &literal]).await.unwrap();
    let settings = json!({"spec": {"template": {"spec": {
        "volumes": [{"name": "own", "secret": {"secretName": "own"}}],
        "containers": [{
            "name": "operator",
            "volumeMounts": [{"name": "own", "mountPath": "/own"}],
            "env": [
                {"name": "GITHUB_V3_API_URL", "value": env.github.api_url()},
                {"name": "GAR_CREDENTIAL_DIR", "value": "/own"},
            ],
        }],
    }}}});
    system.run(&["patch", "deployment", "gar-operator", "-p", &settings.to_string()]).await.unwrap();
    env.github.add_token(OPERATORS_TOKEN, Grant::default());
    env.github.add_group("acme", "builders");
    env.apply(&Pool::jit("shared").with_operators_credential().with(json!({"runnerGroup": "builders"}))).await;
}

async fn doctor_passes_once_an_operator_runs(env: &TestEnv) -> Operator {
    let (system, admin) = administrator(env);
    let idle = admin.run(&["doctor"]).await;
    assert_eq!(idle.code, 3, "{idle:?}");
    assert_line(&idle.stdout, &["FAIL", "leader", "nobody renews"]);
    assert_line(&idle.stdout, &["FAIL", "status", "no operator has reported"]);

    // This control plane runs no Deployments, so a process stands in for the pod.
    let launch = env.operator().env("GITHUB_TOKEN", OPERATORS_TOKEN);
    let operator = launch.elected().arg("--leader-election-namespace=gar-operator").start().await;
    let ready = r#"{"status": {"replicas": 1, "readyReplicas": 1}}"#;
    system.run(&["patch", "deployment", "gar-operator", "--subresource=status", "-p", ready]).await.unwrap();
    env.settled("shared", 1).await;
    let report = admin.run(&["doctor", "-A", "-n", "default"]).await.success();
    println!("{report}");
    for check in ["CRD", "RBAC", "leader", "credential", "runner group", "rate budget", "clock", "pod", "status"] {
        assert_line(&report, &[&format!("ok  {check} ")]);
    }
    assert_line(&report, &[&env.github.api_url(), "the credential of Deployment gar-operator/gar-operator"]);
    assert!(!report.contains(OPERATORS_TOKEN) && !report.contains(&env.plane.url()));
    operator
}

async fn no_credential_goes_to_a_github_in_doubt(env: &TestEnv) {
    let (_, admin) = administrator(env);
    // The flag moves a pool's own Secret, never the operator's.
    let other = GitHub::start().await.unwrap();
    let text = admin.run(&["status", "--github-api-url", &other.api_url()]).await.success();
    assert_line(&text, &["Not shown:", "out of sight"]);

    // A second Deployment with the label makes the GitHub doubtful, until the user names the real one.
    env.apply(&Pool::jit("own").with(json!({"maxRunners": 0}))).await;
    let labels = json!({"app.kubernetes.io/name": "gar-operator"});
    let container = json!({"name": "c", "image": "c", "args": ["--github-api-url", other.api_url()]});
    let second = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "second", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    });
    env.kubectl().apply(&second.to_string()).await.unwrap();
    assert_line(&admin.run(&["status", "own"]).await.success(), &["in doubt", &other.api_url(), "--operator"]);
    assert_eq!(admin.item(&["status", "own", "--operator", DEPLOYMENT]).await["missing"], json!([]));
    assert!(other.requests().is_empty());
}

async fn doctor_names_what_is_wrong_with_the_installation(env: &TestEnv) {
    let (system, admin) = administrator(env);
    system.run(&["delete", "clusterrolebinding", "gar-operator"]).await.unwrap();
    let without_paused =
        r#"[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/paused"}]"#;
    system
        .run(&["patch", "crd", "githubactionrunners.garo.tietoevry.com", "--type=json", "-p", without_paused])
        .await
        .unwrap();
    env.github.configure(|settings| settings.clock_offset = jiff::SignedDuration::from_mins(10));
    env.edit("shared", json!({"runnerGroup": "typo"})).await;
    let report = admin.run(&["doctor", "shared", "--operator", DEPLOYMENT]).await.stdout;
    assert_line(&report, &["warn", "StaleCrd", "spec.paused", "gar-operator crd"]);
    assert_line(&report, &["FAIL", "RBAC", "may not get githubactionrunners"]);
    assert_line(&report, &["FAIL", "RunnerGroupNotFound", "builders"]);
    assert_line(&report, &["warn", "clock", "the operator's is", "off GitHub's"]);
    admin.run(&["pause", "shared"]).await.fails_with("is not paused");
}
