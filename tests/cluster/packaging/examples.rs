//! Every example is valid, and runs.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::github::{Access, App, ORGANIZATION, TOKEN};
use testbed::{TestEnv, repository};

use super::manifests::{object, read, text};
use super::tools::{POOL_CHART, Tool};

#[tokio::test]
async fn every_example_passes_strict_validation_and_becomes_a_ready_pool() -> Result<()> {
    let env = TestEnv::new().await;
    let app = App::generate(123_456);
    env.github.add_scope("acme/website");
    env.github.install_app(&app, ORGANIZATION, Access::Write);
    env.put_secret("github", &[("token", TOKEN)]).await;
    env.put_app_secret("github-app", &app).await;

    let values = json!({"spec": {"organization": ORGANIZATION}});
    let mut manifests = vec![Tool::new("helm4", "helm")?.render(POOL_CHART, &env.namespace, &values).await?];
    for entry in std::fs::read_dir(repository::path("examples"))? {
        let path = entry?.path();
        if path.is_file() {
            let manifest = std::fs::read_to_string(&path)?;
            assert!(manifest.starts_with("# "), "{} does not say what it is for", path.display());
            manifests.push(manifest.replace("https://github.example.com", &env.github.url()));
        }
    }
    assert!(manifests.len() > 1);

    let _operator = env.operator().env("GITHUB_TOKEN", TOKEN).start().await;
    let mut pools = Vec::<Value>::new();
    for manifest in &manifests {
        let strict = ["create", "--validate=strict", "--warnings-as-errors", "-f", "-"];
        env.kubectl().run_with_input(&strict, manifest).await?;
        pools.push(object(manifest, "GithubActionRunner")?);
    }
    for pool in &pools {
        let name = text(&pool["metadata"]["name"]);
        let view = env.reports(name, "Ready").await;
        // The API server does not look inside the template, but the operator does.
        assert!(!view.is("Degraded"), "{name}: {}", view.message("Degraded"));
    }
    Ok(())
}

#[tokio::test]
async fn the_restricted_examples_pass_that_level_and_a_plain_pool_does_not() -> Result<()> {
    let env = TestEnv::new().await;
    let kubectl = env.kubectl();
    kubectl.run(&["label", "namespace", &env.namespace, "pod-security.kubernetes.io/enforce=restricted"]).await?;
    env.put_secret("github", &[("token", TOKEN)]).await;
    let _operator = env.operator().start().await;
    for example in ["restricted", "read-only-root", "jit"] {
        kubectl.run_with_input(&["create", "-f", "-"], &read(&format!("examples/{example}.yaml"))?).await?;
    }

    for pool in ["restricted", "read-only-root"] {
        env.wait_for(pool, "a runner online", |pool| pool.online() == 1).await;
    }
    env.says("small", "PodRefused", "violates PodSecurity").await;
    Ok(())
}
