//! What people may do with pools, and what `kubectl scale` and `kubectl get` do for them.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::control_plane::{ControlPlane, Options, User};
use testbed::env::crd;
use testbed::process::Process;
use testbed::{Pool, TestEnv};

use super::manifests::{objects, read, text};
use super::tools::{CRD, OPERATOR_CHART, Tool, output};

/// The roles for people, each with the built-in roles that it is aggregated to.
fn user_roles(manifest: &str) -> Result<Vec<String>> {
    let describe = |role: &Value| {
        let name = text(&role["metadata"]["name"]).rsplit('-').next().filter(|it| ["view", "edit"].contains(it))?;
        let labels = role["metadata"]["labels"].as_object()?.keys();
        let into: Vec<_> = labels.filter_map(|it| it.strip_prefix("rbac.authorization.k8s.io/aggregate-to-")).collect();
        Some(format!("{name}:{}", into.join(",")))
    };
    Ok(objects(manifest)?.iter().filter(|it| it["kind"] == "ClusterRole").filter_map(describe).collect())
}

#[tokio::test]
async fn the_roles_come_with_a_cluster_wide_install_or_when_asked_for() -> Result<()> {
    let cases = [
        (json!({}), "edit: view:view"),
        (json!({"clusterScoped": false}), ""),
        (json!({"clusterScoped": false, "rbac": {"userRoles": {"create": true}}}), "edit: view:view"),
        (json!({"rbac": {"create": false}}), ""),
        (json!({"rbac": {"userRoles": {"create": false}}}), ""),
        (json!({"rbac": {"userRoles": {"aggregateViewTo": [], "aggregateEditTo": ["admin"]}}}), "edit:admin view:"),
    ];
    for helm in Tool::helms()? {
        for (values, expected) in &cases {
            assert_eq!(user_roles(&helm.render(OPERATOR_CHART, "ci", values).await?)?.join(" "), *expected, "{values}");
        }
        let viewers_edit = json!({"rbac": {"userRoles": {"aggregateEditTo": ["view"]}}});
        let refusal = helm.render(OPERATOR_CHART, "ci", &viewers_edit).await.unwrap_err();
        assert!(refusal.to_string().contains("aggregateEditTo"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn an_upgrade_that_reuses_older_values_gets_the_default_roles_beside_another_releases() -> Result<()> {
    let plane = ControlPlane::start(Options::default(), &[]).await?;
    for (helm, release) in Tool::helms()?.map(|helm| helm.on(&plane)).into_iter().zip(["first", "second"]) {
        let older = helm.home.path().join("older");
        output(helm.command("cp")?.args(["-RL", OPERATOR_CHART]).arg(&older)).await?;
        std::fs::remove_file(older.join("templates/user-roles.yaml"))?;
        let mut values = objects(&read("charts/gar-operator/values.yaml")?)?.remove(0);
        values["rbac"] = json!({"create": true});
        helm.file("older/values.yaml", values)?;

        helm.run(&["install", release, &older.to_string_lossy(), "--set=crds.install=false"]).await?;
        helm.run(&["upgrade", release, OPERATOR_CHART, "--reuse-values"]).await?;
        assert_eq!(user_roles(&helm.run(&["get", "manifest", release]).await?)?, ["edit:", "view:view"]);
    }
    Ok(())
}

/// The test bed's controller manager does not fill in the built-in roles.
fn aggregate_roles(plane: &ControlPlane, tool: &Tool) -> Result<Process> {
    let mut command = tool.command("kube-controller-manager")?.into_std();
    command.args(["--controllers=clusterrole-aggregation", "--leader-elect=false", "--secure-port=0"]);
    command.arg("--kubeconfig").arg(plane.kubeconfig(User::Admin));
    Process::spawn(&mut command, tool.home.path().join("log"))
}

#[tokio::test]
async fn viewers_read_pools_and_only_those_who_are_given_the_right_edit_or_scale_them() -> Result<()> {
    let env = TestEnv::private(&crd()).await;
    let (kubectl, helm) = (env.kubectl(), Tool::new("helm4", "helm")?.on(&env.plane));
    let _aggregation = aggregate_roles(&env.plane, &helm)?;
    let install = ["upgrade", "--install", "gar-operator", OPERATOR_CHART, "--set=crds.install=false"];
    helm.run(&install).await?;
    env.apply(&Pool::jit("pool")).await;
    // Each user has the name of its role.
    let users = ["view", "edit", "admin", "gar-operator-view", "gar-operator-edit"];
    for user in users {
        kubectl.run(&["create", "rolebinding", user, "--clusterrole", user, "--user", user]).await?;
    }
    let who_may = async |args: &[&str]| {
        let mut allowed = Vec::new();
        for user in users {
            match kubectl.run(&[args, &["--as", user]].concat()).await {
                Ok(_) => allowed.push(user),
                Err(refusal) => assert!(refusal.to_string().contains("forbidden"), "{refusal}"),
            }
        }
        allowed
    };
    let scale = ["scale", "gar", "pool", "--replicas=2"];
    let edit = ["patch", "gar", "pool", "--type=merge", r#"--patch={"spec": {"paused": true}}"#];
    let delete = ["delete", "gar", "pool", "--dry-run=server"];

    env.eventually("all read pools", async || who_may(&["get", "gar"]).await == users).await;
    for change in [&scale[..], &edit, &delete] {
        assert_eq!(who_may(change).await, ["gar-operator-edit"], "{change:?}");
    }
    assert_eq!(who_may(&["get", "gar", "--namespace=default"]).await, [""; 0]);

    helm.run(&[&install[..], &["--set=rbac.userRoles.aggregateEditTo={admin}"]].concat()).await?;
    env.eventually("admins scale too", async || who_may(&scale).await == ["admin", "gar-operator-edit"]).await;
    let status = ["patch", CRD, "pool", "--subresource=status", "--type=merge", r#"--patch={"status": {"busy": 1}}"#];
    assert_eq!(who_may(&status).await, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn scale_sets_the_minimum_within_the_crds_rules_and_wide_output_shows_the_limits() -> Result<()> {
    let (env, _operator, before) = TestEnv::running(Pool::jit("pool").with(json!({"maxRunners": 4})), 1).await;
    let kubectl = env.kubectl();
    let scale = async |replicas| kubectl.run(&["scale", "gar", "pool", "--replicas", replicas]).await;

    scale("3").await?;
    assert!(env.settled("pool", 3).await.has_pod(&before.pod_names()[0]));
    let sizes = ["get", "gar", "pool", "--subresource=scale", "-o=jsonpath={.spec.replicas} {.status.replicas}"];
    assert_eq!(kubectl.run(&sizes).await?, "3 3");

    let table = kubectl.run(&["get", "gar", "-o=wide"]).await?;
    let (head, row) = table.split_once('\n').expect("two lines");
    let cell = |column| row[head.find(column)?..].split_whitespace().next();
    assert_eq!(["MAX", "REGISTRATION", "SCOPE"].map(cell), ["4", "JIT", "orgs/acme"].map(Some), "{table}");

    let refusal = scale("5").await.unwrap_err();
    assert!(refusal.to_string().contains("maxRunners must be at least minRunners"), "{refusal}");
    env.edit("pool", json!({"maxRunners": 0})).await;
    let refusal = scale("10001").await.unwrap_err();
    assert!(refusal.to_string().contains("less than or equal to 10000"), "{refusal}");
    assert_eq!(env.pool("pool").await.object["spec"]["minRunners"], 3);
    scale("0").await?;
    assert_eq!(env.pool("pool").await.object["spec"]["minRunners"], 0);
    Ok(())
}
