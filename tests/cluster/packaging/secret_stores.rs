//! The operator's credential as the chart mounts it, and as a secret store changes it. Neither External Secrets nor
//! the CSI driver runs.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::github::{Access, App, Grant, ORGANIZATION, Route};
use testbed::volume::Volume;
use testbed::{Pool, TestEnv};

use super::manifests::{items, object, objects, read, text};
use super::tools::{OPERATOR_CHART, Tool};

/// The volume that is mounted, whole, where the operator looks for its credential.
async fn credential_volume(values: &Value) -> Result<Value> {
    let rendered = Tool::new("helm4", "helm")?.render(OPERATOR_CHART, "ci", values).await?;
    let pod = &object(&rendered, "Deployment")?["spec"]["template"]["spec"];
    let find = |list: &Value, field: &str, value: &Value| {
        items(list).find(|it| it[field] == *value).cloned().with_context(|| format!("no {value} in {list}"))
    };
    let directory = find(&pod["containers"][0]["env"], "name", &json!("GAR_CREDENTIAL_DIR"))?;
    let mount = find(&pod["containers"][0]["volumeMounts"], "mountPath", &directory["value"])?;
    assert!(mount["subPath"].is_null(), "a subPath is never updated");
    find(&pod["volumes"], "name", &mount["name"])
}

#[tokio::test]
async fn the_chart_mounts_every_key_of_a_secret_or_the_manuals_csi_volume() -> Result<()> {
    for values in
        [json!({"githubapp": {"enabled": true, "existingSecret": "arc"}}), json!({"github": {"tokenSecret": "arc"}})]
    {
        assert_eq!(credential_volume(&values).await?["secret"], json!({"secretName": "arc"}));
    }

    let page = read("docs/credentials.md")?;
    let mut blocks = page.split("```yaml\n").filter_map(|rest| rest.split("```").next());
    let values = blocks.find(|block| block.contains("extraVolumes:")).context("no values for the driver")?;
    let volume = credential_volume(&objects(values)?[0]).await?;
    assert_eq!(text(&volume["csi"]["driver"]), "secrets-store.csi.k8s.io");
    Ok(())
}

#[tokio::test]
async fn a_swapped_volume_changes_the_credential_with_no_restart_and_no_lost_job() -> Result<()> {
    let env = TestEnv::new().await;
    let volume = Volume::new()?;
    let swap_in_app = |id: u64, [id_key, pem_key]: [&str; 2]| {
        let app = App::generate(id);
        let installation = env.github.install_app(&app, ORGANIZATION, Access::Write);
        volume.swap(&[(id_key, id.to_string()), (pem_key, app.pkcs1_pem())]).map(|()| installation)
    };
    let uses = async |installation: u64| {
        let path = format!("/installations/{installation}/");
        let minted = || env.github.requests_to(Route::InstallationToken);
        env.eventually(&path, async || {
            minted().iter().any(|call| call.uri.contains(&path) && call.status == Some(201))
        })
        .await;
    };
    let arcs = ["github_app_id", "github_app_private_key"];
    let first = swap_in_app(1, arcs)?;
    let _operator = env.operator().env("GAR_CREDENTIAL_DIR", volume.path()).start().await;
    env.apply(&Pool::jit("pool").with_operators_credential().with(json!({"maxRunners": 10}))).await;
    env.run_jobs(1, "pool").await;
    uses(first).await;

    for (id, keys) in [(2, arcs), (3, ["GITHUB_APP_INTEGRATION_ID", "GITHUB_APP_PRIVATE_KEY"])] {
        uses(swap_in_app(id, keys)?).await;
        env.run_jobs(1, "pool").await;
    }

    // A generator of installation tokens writes the next one while the last still works.
    for token in ["ghs_first", "ghs_second"] {
        env.github.add_token(token, Grant::default());
        volume.swap(&[("github_token", token)])?;
        let is_used = || env.github.requests_to(Route::ListRunners).iter().any(|call| call.credential == token);
        env.eventually(token, async || is_used()).await;
    }
    env.github.revoke_token("ghs_first");
    env.run_jobs(1, "pool").await;

    assert!(env.github.jobs().iter().all(|job| job.is_on_a_runner()));
    env.wait_for("pool", "not Degraded", |pool| pool.is("Ready") && !pool.is("Degraded")).await;
    Ok(())
}
