//! Many pools from one file of values, and the examples of a shared cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::env::{Parts, crd, private_plane};
use testbed::github::{JobSpec, JobState, TOKEN};
use testbed::kubelet::Play;
use testbed::{PoolView, TestEnv};

use super::manifests::{items, object, objects, read, text};
use super::tools::{POOL_CHART, Tool};

const TEAMS: &str = "examples/shared-cluster/teams.yaml";
const STRICT: [&str; 5] = ["create", "--validate=strict", "--warnings-as-errors", "-f", "-"];

fn key(pool: &Value) -> String {
    format!("{}/{}", text(&pool["metadata"]["namespace"]), text(&pool["metadata"]["name"]))
}

fn runner(pool: &Value) -> &Value {
    &pool["spec"]["podTemplateSpec"]["spec"]["containers"][0]
}

#[tokio::test]
async fn fifteen_teams_get_three_ready_pools_each_from_one_file() -> Result<()> {
    let plane = Some(private_plane(&crd()).await);
    let env = TestEnv::from(Parts { plane, namespace: Some("payments".into()), github: None }).await;
    let values = &objects(&read(TEAMS)?)?[0];
    for team in values["pools"].as_object().expect("teams").keys().filter(|team| **team != env.namespace) {
        env.plane.create_namespace(team).await?;
    }
    let helm = Tool::new("helm4", "helm")?.on(&env.plane);
    helm.run(&["upgrade", "--install", "teams", POOL_CHART, "--values", TEAMS]).await?;
    let _operator = env.operator().env("WATCH_NAMESPACE", "").env("GITHUB_TOKEN", TOKEN).start().await;

    let ready = r#"-o=jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}"#;
    env.eventually("45 pools are ready", async || {
        env.kubectl().run(&["get", "gar", "-A", ready]).await.is_ok_and(|all| all.matches("True").count() == 45)
    })
    .await;
    env.run_jobs(1, "payments-large").await;
    let large = env.wait_for("payments-large", "a busy runner", |pool| pool.count("busy") == 1).await;
    assert_eq!(json!(large.pods[0])["spec"]["containers"][0]["resources"]["requests"]["cpu"], "16");
    Ok(())
}

#[tokio::test]
async fn a_pool_has_the_defaults_under_its_size_under_its_own_values() -> Result<()> {
    let placed = |selector| json!({"spec": {"nodeSelector": selector}});
    let values = json!({
        "labels": {"owner": "platform"},
        "spec": {
            "organization": "acme", "minRunners": 2, "paused": true, "labels": ["linux"], "docker": {},
            "podTemplateSpec": placed(json!({"os": "linux", "kind": "spot"})),
        },
        "runner": {"image": "shared"},
        "sizes": {"small": {}, "large": {"spec": {"maxRunners": 4}, "runner": {"image": "large", "tty": true}}},
        "pools": {
            "api": {
                "namespace": "other",
                "labels": {"team": "api"},
                "spec": {
                    "minRunners": 0, "maxRunners": 5, "paused": false, "labels": ["api"], "docker": null,
                    "podTemplateSpec": placed(json!({"kind": null, "zone": "a"})),
                },
                "sizes": {"small": {"enabled": false}, "large": {"runner": {"image": "own"}}},
            },
            "gone": {"enabled": false},
            "web": {},
        },
    });
    for helm in Tool::helms()? {
        helm.with_values(&["lint", "--strict", POOL_CHART], &values).await?;
        let pools = objects(&helm.render(POOL_CHART, "ci", &values).await?)?;
        assert_eq!(pools.iter().map(key).collect::<Vec<_>>(), ["other/api-large", "ci/web-large", "ci/web-small"]);

        let pod = json!({
            "nodeSelector": {"os": "linux", "zone": "a"},
            "containers": [{"name": "runner", "image": "own", "tty": true}],
        });
        let spec = json!({
            "organization": "acme", "registration": "JIT", "minRunners": 0, "maxRunners": 5, "paused": false,
            "labels": ["api"], "podTemplateSpec": {"spec": pod},
        });
        assert_eq!(pools[0]["spec"], spec);
        assert_eq!(pools[0]["metadata"]["labels"], json!({"owner": "platform", "team": "api"}));
        assert_eq!([&pools[1]["spec"]["maxRunners"], &runner(&pools[1])["image"]], [&json!(4), &json!("large")]);

        // Nothing of the pools before it has reached the last.
        let defaults = json!({"spec": values["spec"], "runner": values["runner"]});
        let alone = object(&helm.render(POOL_CHART, "ci", &defaults).await?, "GithubActionRunner")?;
        assert_eq!(pools[2]["spec"], alone["spec"]);
    }
    Ok(())
}

#[tokio::test]
async fn values_without_pools_render_the_one_pool() -> Result<()> {
    let values = json!({"nameOverride": "own", "annotations": {"note": "1"}, "spec": {"enterprise": "big"}});
    let container = json!({"name": "runner", "image": "ghcr.io/actions/actions-runner:latest"});
    let expected = json!({
        "apiVersion": "garo.tietoevry.com/v1alpha1",
        "kind": "GithubActionRunner",
        "metadata": {"name": "own", "namespace": "ci", "annotations": {"note": "1"}},
        "spec": {
            "enterprise": "big", "registration": "JIT", "maxRunners": 10,
            "podTemplateSpec": {"spec": {"containers": [container]}},
        },
    });
    for helm in Tool::helms()? {
        assert_eq!(json!(objects(&helm.render(POOL_CHART, "ci", &values).await?)?), json!([expected]));
    }
    Ok(())
}

#[tokio::test]
async fn mistakes_among_many_pools_are_refused_by_name() -> Result<()> {
    let cases = [
        (json!({"pools": {"a": {"maxRunners": 1}}}), "maxRunners"),
        (json!({"pools": {"a": {"spec": {"maxRuners": 1}}}}), "maxRuners"),
        (json!({"sizes": {"s": {"runner": {"imagePullPolcy": "Always"}}}}), "imagePullPolcy"),
        (json!({"runner": {"name": "other"}}), "/runner/name"),
        (json!({"pools": {"Team A": {}}}), "Team A"),
        (json!({"pools": {"a": {"spec": {"organization": ""}}}}), "pool a: set spec.organization"),
        (json!({"sizes": {"large": {}}, "pools": {"a": {"sizes": {"lrage": {}}}}}), "pools.a.sizes.lrage"),
        (json!({"sizes": {"b-c": {}, "c": {}}, "pools": {"a": {}, "a-b": {}}}), "make the pool ci/a-b-c"),
        (json!({"nameOverride": "one", "pools": {"a": {}}}), "nameOverride, not both"),
    ];
    for helm in Tool::helms()? {
        for (mut values, words) in cases.clone() {
            values["spec"] = json!({"organization": "acme"});
            let refusal = helm.render(POOL_CHART, "ci", &values).await.unwrap_err();
            assert!(refusal.to_string().contains(words), "{values}: {refusal}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_runner_takes_every_field_that_the_api_server_knows_of_a_container() -> Result<()> {
    let env = TestEnv::new().await;
    let fields = |schema: &Value| -> BTreeSet<String> {
        schema["properties"].as_object().expect("an object's schema").keys().cloned().collect()
    };
    let served: Value = serde_json::from_str(&env.kubectl().run(&["get", "--raw=/openapi/v3/api/v1"]).await?)?;
    let chart: Value = serde_json::from_str(&read("charts/gar-pool/values.schema.json")?)?;
    let missing = &fields(&served["components"]["schemas"]["io.k8s.api.core.v1.Container"])
        - &fields(&chart["properties"]["runner"]);
    assert_eq!(missing, BTreeSet::new());

    let given =
        json!({"name": "runner", "image": "own", "imagePullPolicy": "Always", "securityContext": {"runAsUser": 0}});
    let values = json!({"spec": {"organization": "acme"}, "runner": given});
    for helm in Tool::helms()? {
        assert_eq!(*runner(&object(&helm.render(POOL_CHART, "ci", &values).await?, "GithubActionRunner")?), given);
    }
    Ok(())
}

async fn with_example(name: &str) -> Result<TestEnv> {
    let env = TestEnv::new().await;
    env.put_secret("github", &[("token", TOKEN)]).await;
    env.kubectl().run_with_input(&STRICT, &read(&format!("examples/shared-cluster/{name}.yaml"))?).await?;
    Ok(env)
}

#[tokio::test]
async fn the_quota_example_runs_four_jobs_at_once_and_the_rest_after_them() -> Result<()> {
    let env = with_example("quota").await?;
    let _operator = env.operator().start().await;
    env.is_well("rationed", 0).await;
    env.github.queue_jobs(6, JobSpec::on(&["rationed"]));
    let is_full = |pool: &PoolView| pool.count("busy") == 4 && pool.is("WaitingForQuota");
    let full = env.wait_for("rationed", "a full quota", is_full).await;
    assert!(full.is("Ready") && !full.is("Degraded") && full.pods.len() == 4);

    let jobs = env.github.jobs();
    jobs.iter().filter(|job| job.state == JobState::Running).for_each(|job| env.github.finish_job(job.id));
    env.wait_for("rationed", "the other two", |pool| pool.count("busy") == 2 && pool.count("queued") == 0).await;
    Ok(())
}

#[tokio::test]
async fn the_kueue_example_names_its_queue_on_its_pods() -> Result<()> {
    let env = with_example("kueue").await?;
    let _operator = env.operator().start().await;
    env.run_jobs(1, "queued").await;
    let pool = env.wait_for("queued", "a busy runner", |pool| pool.count("busy") == 1).await;
    assert_eq!(json!(pool.pods[0])["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "runners");
    Ok(())
}

#[tokio::test]
async fn the_spot_example_moves_a_pod_that_finds_no_node() -> Result<()> {
    let env = with_example("spot").await?;
    env.kubelet.play(Play::Unschedulable);
    env.edit("spot", json!({"minRunners": 1, "fallback": {"after": "3s"}})).await;
    let _operator = env.operator().start().await;
    for kind in ["spot", "on-demand"] {
        let is_for = |pod: &Value| pod["spec"]["nodeSelector"]["karpenter.sh/capacity-type"] == kind;
        env.wait_for("spot", kind, |pool| items(&json!(pool.pods)).any(is_for)).await;
    }
    Ok(())
}
