//! What Argo CD sees of a pool. The health check runs in the real `argocd`.

mod controllers;
mod syncing;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use testbed::github::{JobSpec, JobState, TOKEN};
use testbed::kubelet::Play;
use testbed::{Pool, TestEnv};

use super::manifests::{items, object, objects, read, text};
use super::tools::Tool;

/// The health and the message that Argo CD shows for this object.
async fn health(pool: &Value) -> Result<(String, String)> {
    let argocd = Tool::new("argocd", "argocd")?;
    let (file, check) = (argocd.file("pool.json", pool)?, "--argocd-cm-path=examples/argo-cd/health.yaml");
    let answer = argocd.run(&["admin", "settings", "resource-overrides", "health", &file, check]).await?;
    let field = |name| answer.lines().find_map(|line| line.strip_prefix(name)).context(answer.clone());
    Ok((field("STATUS: ")?.into(), field("MESSAGE: ")?.into()))
}

#[tokio::test]
async fn health_follows_a_pool_through_its_life() -> Result<()> {
    let env = TestEnv::new().await;
    env.kubelet.play_image("slow", Play::NeverRegisters);
    env.apply(&Pool::token("pool").image("slow").with(json!({"tokenRef": {"name": "late"}}))).await;
    assert_eq!(health(&env.pool("pool").await.object).await?.0, "Progressing");

    let mut operator = env.operator().start().await;
    let broken = env.reports("pool", "SecretMissing").await;
    let (status, message) = health(&broken.object).await?;
    assert_eq!(status, "Degraded");
    assert!(message.contains("late"), "{message}");

    env.put_secret("late", &[("GH_TOKEN", TOKEN)]).await;
    let starting = env.wait_for("pool", "starting", |pool| pool.count("starting") == 1 && !pool.is("Degraded")).await;
    assert_eq!(health(&starting.object).await?.0, "Progressing");

    env.apply(&Pool::token("pool")).await;
    env.settled("pool", 1).await;
    let mut checked = env.wait_for("pool", "checked", |pool| !pool.is("Reconciling")).await.object;
    assert_eq!(health(&checked).await?.0, "Healthy");
    // A dry run is over too soon to be caught.
    let checking = json!({"type": "Reconciling", "status": "True", "reason": "CheckingPod", "message": "A dry run."});
    checked["status"]["conditions"].as_array_mut().context("no conditions")?.push(checking);
    assert_eq!(health(&checked).await?.0, "Progressing");

    env.edit("pool", json!({"paused": true})).await;
    let paused = env.reports("pool", "Paused").await;
    assert_eq!(health(&paused.object).await?.0, "Suspended");

    operator.terminate().await;
    env.edit("pool", json!({"paused": false})).await;
    assert_eq!(health(&env.pool("pool").await.object).await?.0, "Progressing");
    Ok(())
}

#[tokio::test]
async fn a_pool_that_waits_for_room_is_healthy_and_says_for_what() -> Result<()> {
    let env = TestEnv::new().await;
    env.create_quota("team", "pods=1").await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool").with(json!({"minRunners": 2, "maxRunners": 2}))).await;
    let is_healthy_with = async |reason: &str| {
        let pool = env
            .wait_for("pool", reason, |pool| pool.message("Degraded") == pool.message(reason) && pool.is(reason))
            .await;
        assert_eq!(health(&pool.object).await?, ("Healthy".into(), pool.message(reason).into()));
        anyhow::Ok(())
    };
    is_healthy_with("WaitingForQuota").await?;

    env.kubectl().run(&["delete", "quota", "team"]).await?;
    env.run_jobs(2, "pool").await;
    is_healthy_with("AtMaxRunners").await
}

#[tokio::test]
async fn health_does_not_flap_while_pools_scale() -> Result<()> {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    let pools = [(Pool::token("token"), 1), (Pool::jit("jit"), 1), (Pool::scale_set("set"), 0)];
    for (pool, size) in &pools {
        env.apply(&pool.clone().with(json!({"labels": [pool.name()], "scaleDownDelay": "1s"}))).await;
        env.settled(pool.name(), *size).await;
    }
    let start = env.pools().list(&Default::default()).await?.metadata.resource_version.unwrap_or_default();

    for (pool, _) in &pools {
        env.github.queue_jobs(3, JobSpec::on(&[pool.name()]));
    }
    for (pool, _) in &pools {
        env.wait_for(pool.name(), "three busy runners", |pool| pool.count("busy") == 3).await;
    }
    env.github.finish_jobs();
    env.eventually("all jobs succeed", async || env.github.count_jobs(JobState::Succeeded) == 9).await;
    for (pool, size) in &pools {
        env.wait_for(pool.name(), "its old size", |pool| pool.has_settled_at(*size) && pool.count("busy") == 0).await;
    }

    // A watch from before replays every status written since. The check reads only conditions.
    let history: Vec<_> = env.pools().watch(&WatchParams::default().timeout(2), &start).await?.try_collect().await?;
    assert!(history.len() >= 2 * pools.len());
    let mut judged = Vec::new();
    for event in history {
        let WatchEvent::Modified(pool) = event else { continue };
        let pool = json!(pool);
        let conditions = items(&pool["status"]["conditions"]);
        let verdicts: Vec<_> = conditions.map(|it| [it["type"].clone(), it["status"].clone()]).collect();
        let inputs = json!([verdicts, pool["status"]["observedGeneration"], pool["metadata"]["generation"]]);
        if !judged.contains(&inputs) {
            assert_eq!(health(&pool).await?.0, "Healthy", "{pool:#}");
            judged.push(inputs);
        }
    }
    assert!(!judged.is_empty());
    Ok(())
}

fn assert_untracked_child(child: &impl Resource, owner: &str) {
    let marks = format!("{:?} {:?}", child.labels(), child.annotations());
    assert!(!marks.contains("tracked"), "{} inherited: {marks}", child.name_any());
    let owners: Vec<_> = child.owner_references().iter().map(|owner| &owner.name).collect();
    assert_eq!(owners, [owner]);
}

#[tokio::test]
async fn children_carry_no_tracking_marks_and_a_reapply_shows_no_diff() -> Result<()> {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    for mut pool in [Pool::token("token"), Pool::jit("jit")] {
        pool.0["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked"});
        pool.0["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "tracked"});
        let (name, manifest) = (pool.name(), pool.0.to_string());
        env.kubectl().apply(&manifest).await?;
        let view = env.settled(name, 1).await;

        let pod = view.pods[0].name_any();
        let (secret, owner) = if name == "token" { ("token-regtoken", name) } else { (&*pod, &*pod) };
        assert_untracked_child(&view.pods[0], name);
        assert_untracked_child(&env.secrets().get(secret).await?, owner);

        let kubectl = Tool::new("control-plane", "kubectl")?.on(&env.plane);
        let file = kubectl.file("pool.json", &manifest)?;
        kubectl.run(&["diff", "--namespace", &env.namespace, "-f", &file]).await?;
        assert_eq!(view.object["metadata"]["generation"], 1);
        assert!(view.object["metadata"]["finalizers"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn the_example_applications_render_to_valid_objects() -> Result<()> {
    let env = TestEnv::new().await;
    let application = object(&read("examples/argo-cd/application.yaml")?, "Application")?;
    let set = object(&read("examples/argo-cd/applicationset.yaml")?, "ApplicationSet")?;
    let mut all = objects(&read("examples/argo-cd/health.yaml")?)?;
    for source in [&application["spec"]["source"], &set["spec"]["template"]["spec"]["source"]] {
        let (helm, values) = (Tool::new("helm3", "helm")?, &source["helm"]["valuesObject"]);
        all.extend(objects(&helm.render(text(&source["path"]), &env.namespace, values).await?)?);
    }
    // Client-side, as Argo CD applies by default. That is what a large CRD fails.
    let stream: String = all.iter().map(Value::to_string).collect();
    let apply = ["apply", "--validate=strict", "--dry-run=server", "-f", "-"];
    env.kubectl().run_with_input(&apply, &stream).await?;
    Ok(())
}
