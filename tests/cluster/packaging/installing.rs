//! The operator's chart on a real API server.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::control_plane::{ControlPlane, Options};
use testbed::env::Parts;
use testbed::wait::{PATIENCE, until};
use testbed::{Pool, TestEnv, repository};

use super::manifests::{everything, items, object, objects, read, text};
use super::tools::{CRD, OPERATOR_CHART, Tool, deployed, output};

const STRICT: [&str; 5] = ["apply", "--validate=strict", "--warnings-as-errors", "-f", "-"];

/// A copy of the chart whose CRD does not know `paused` yet.
async fn older_chart(helm: &Tool) -> Result<String> {
    let copy = helm.home.path().join("older");
    output(helm.command("cp")?.args(["-RL", OPERATOR_CHART]).arg(&copy)).await?;
    let mut crd = object(&read("crds/githubactionrunners.yaml")?, "CustomResourceDefinition")?;
    let fields = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    fields.and_then(Value::as_object_mut).and_then(|fields| fields.remove("paused")).expect("the field");
    helm.file("older/files/crd.yaml", crd)?;
    Ok(copy.display().to_string())
}

#[tokio::test]
async fn helm_upgrades_the_crd_and_leaves_it_and_the_pools_at_uninstall() -> Result<()> {
    let plane = ControlPlane::start(Options::default(), &[]).await?;
    let kubectl = plane.kubectl();
    let knows_paused =
        async || anyhow::Ok(kubectl.run(&["get", "crd", CRD, "-o=json"]).await?.contains("\"paused\": {"));
    for helm in Tool::helms()?.map(|helm| helm.on(&plane)) {
        helm.run(&["install", "gar", &older_chart(&helm).await?]).await?;
        assert!(!knows_paused().await?);
        let pool = Pool::token("pool").0.to_string();
        let created = until(PATIENCE, async || kubectl.apply(&pool).await.ok());
        assert!(created.await.is_some(), "the CRD was never served");

        helm.run(&["upgrade", "gar", OPERATOR_CHART]).await?;
        assert!(knows_paused().await?);
        helm.run(&["rollback", "gar", "1"]).await?;
        assert!(!knows_paused().await?);

        helm.run(&["uninstall", "gar"]).await?;
        assert!(kubectl.run(&["get", "deployment", "gar-gar-operator"]).await.is_err());
        kubectl.run(&["get", "gar", "pool"]).await?;

        helm.run(&["install", "gar", OPERATOR_CHART]).await?;
        assert!(knows_paused().await?);
        helm.run(&["upgrade", "gar", OPERATOR_CHART, "--set=crds.install=false"]).await?;
        helm.run(&["uninstall", "gar"]).await?;
        kubectl.run(&["get", "gar", "pool"]).await?;
        kubectl.run(&["delete", "crd", CRD]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_operators_pod_passes_the_restricted_level_and_all_objects_strict_validation() -> Result<()> {
    let env = TestEnv::new().await;
    let kubectl = env.kubectl();
    kubectl.run(&["label", "namespace", &env.namespace, "pod-security.kubernetes.io/enforce=restricted"]).await?;
    let dry_run =
        async |objects: String| kubectl.run_with_input(&[&STRICT[..], &["--dry-run=server"]].concat(), &objects).await;

    let rendered = Tool::new("helm4", "helm")?.render(OPERATOR_CHART, &env.namespace, &everything()).await?;
    // The CRD is the shared control plane's already, and the Prometheus Operator's kinds are not there.
    let is_new_and_known = |object: &&Value| {
        !["CustomResourceDefinition", "ServiceMonitor", "PrometheusRule"].contains(&text(&object["kind"]))
    };
    dry_run(objects(&rendered)?.iter().filter(is_new_and_known).map(Value::to_string).collect()).await?;

    let mut spec = object(&rendered, "Deployment")?["spec"]["template"]["spec"].take();
    spec["serviceAccountName"] = "default".into();
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"}, "spec": spec});
    dry_run(pod.to_string()).await?;

    pod["spec"]["containers"][0]["securityContext"] = json!({});
    env.eventually("a pod without the chart's settings is refused", async || {
        dry_run(pod.to_string()).await.is_err_and(|refusal| refusal.to_string().contains("violates PodSecurity"))
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn the_plain_manifest_applies_and_grants_no_wildcard_or_watch_of_secrets() -> Result<()> {
    let env = TestEnv::new().await;
    let kubectl = env.plane.kubectl();
    let manifest = read("charts/gar-operator.yaml")?;
    kubectl.run_with_input(&STRICT, &manifest).await?;

    let account = "--as=system:serviceaccount:gar-operator:gar-operator";
    let may = async |verb, what| kubectl.run(&["auth", "can-i", verb, what, "-A", account]).await.is_ok();
    env.eventually("it may watch pods", async || may("watch", "pods").await).await;
    for (verb, what) in
        [("watch", "secrets"), ("create", "jobs"), ("patch", CRD), ("delete", CRD), ("update", "leases")]
    {
        assert!(!may(verb, what).await, "it may {verb} {what}");
    }
    let objects = objects(&manifest)?;
    let rules: Vec<_> = objects.iter().flat_map(|object| items(&object["rules"])).map(Value::to_string).collect();
    assert!(!rules.is_empty() && !rules.concat().contains('*'), "{rules:?}");

    let path = repository::path("charts/gar-operator.yaml");
    kubectl.run(&["delete", "--wait=false", &format!("--filename={}", path.display())]).await?;
    kubectl.run(&["get", "crd", CRD]).await?;
    Ok(())
}

#[tokio::test]
async fn two_releases_with_only_roles_each_lead_and_serve_their_own_namespaces() -> Result<()> {
    let home = TestEnv::new().await;
    let beside = async || TestEnv::from(Parts { github: Some(home.github.clone()), ..Parts::default() }).await;
    let (one, two, other, unserved) = (beside().await, beside().await, beside().await, beside().await);
    let served = [vec![&one.namespace, &two.namespace], vec![&other.namespace]];

    let mut operators = Vec::new();
    for ((helm, release), namespaces) in Tool::helms()?.into_iter().zip(["first", "second"]).zip(served) {
        let values = json!({
            "fullnameOverride": release,
            "crds": {"install": false},
            "clusterScoped": false,
            "watchNamespace": namespaces,
            "leaderElection": {"id": release},
            "github": {"apiEndpoint": home.github.api_url()},
        });
        let install = ["install", release, OPERATOR_CHART, "--namespace", &home.namespace];
        helm.on(&home.plane).with_values(&install, &values).await?;
        operators.push(deployed(&home, release).await?.start().await);
    }

    for env in [&unserved, &one, &two, &other] {
        env.apply(&Pool::jit("pool")).await;
    }
    for env in [&one, &two, &other] {
        env.settled("pool", 1).await;
        env.eventually("the pool has an Event", async || !env.events("pool").await.is_empty()).await;
    }
    assert_eq!(unserved.pool("pool").await.status()["observedGeneration"], -1);
    for (operator, pools) in operators.iter().zip([2.0, 1.0]) {
        assert!(operator.leads().await);
        home.eventually("each counts its own pools", async || {
            operator.metric("gar_pool_ready", &[]).await == Some(pools)
        })
        .await;
        assert_eq!(operator.complaints(), [""; 0]);
    }
    Ok(())
}

#[test]
fn the_test_bed_grants_the_operator_just_what_the_chart_does() -> Result<()> {
    let rules = |file| {
        let objects = objects(&read(file)?)?;
        let is_bound = |role: &&Value| objects.iter().any(|it| it["roleRef"]["name"] == role["metadata"]["name"]);
        let rules = objects.iter().filter(is_bound).flat_map(|role| items(&role["rules"])).cloned().map(|mut rule| {
            rule.sort_all_objects();
            rule.to_string()
        });
        anyhow::Ok(rules.collect::<BTreeSet<_>>())
    };
    let charts = rules("charts/gar-operator.yaml")?;
    assert!(!charts.is_empty());
    assert_eq!(rules("tests/testbed/src/control_plane/operator-rbac.yaml")?, charts);
    Ok(())
}
