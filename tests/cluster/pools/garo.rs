//! What garo's users bring with them: manifests, an old CRD, and running pods.

use std::path::PathBuf;

use kube::ResourceExt;
use serde_json::json;
use testbed::env::{Parts, crd, private_plane};
use testbed::github::{JobState, TOKEN};
use testbed::kubelet::POOL_LABEL;
use testbed::process::Scratch;
use testbed::{Pool, TestEnv, repository};

use super::*;
use crate::garo_objects;

/// An environment with the namespace, organization and Secret that garo's sample names, and the sample applied.
/// Another CRD than ours gets a control plane of its own.
async fn with_the_sample(other_crd: Option<PathBuf>) -> Option<TestEnv> {
    let sample = repository::reference("garo-sample-pool.yaml")?;
    let plane = match other_crd {
        Some(crd) => Some(private_plane(&crd).await),
        None => None,
    };
    let env = TestEnv::from(Parts { plane, namespace: Some("actions-runner".into()), github: None }).await;
    env.github.add_scope("yourOrg");
    env.put_secret("actions-runner", &[("GH_TOKEN", TOKEN)]).await;
    env.kubectl().run(&["apply", "-f", sample.to_str().unwrap()]).await.unwrap();
    Some(env)
}

#[tokio::test]
async fn garos_sample_runs_unchanged() {
    let Some(env) = with_the_sample(None).await else { return };
    let _operator = env.operator().start().await;
    let pool = env.settled("runner-pool", 1).await;
    assert!(pool.is("ReconcileSuccess") && !pool.is("Degraded"));
    assert_eq!(pool.count("currentSize"), 1);

    let pod = &pool.pods[0];
    assert_eq!(pod.labels()[POOL_LABEL], "runner-pool");
    assert_eq!(pod.annotations()["prometheus.io/port"], "3903");
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    assert_eq!(containers.map(|each| &each.name).collect::<Vec<_>>(), ["runner", "docker", "exporter"]);

    let job = env.github.queue_job(testbed::github::JobSpec::on(&[ANY]).in_scope("yourOrg/app"));
    env.github.finish_job(job);
    env.eventually("a job succeeds", async || env.github.job(job).state == JobState::Succeeded).await;
}

#[tokio::test]
async fn a_pool_under_garos_crd_runs_before_and_after_ours_replaces_it() {
    let Some(garos) = repository::reference("garo-crd.yaml") else { return };
    let Some(env) = with_the_sample(Some(garos)).await else { return };
    let _operator = env.operator().start().await;
    let before = env
        .wait_for("runner-pool", "one runner, and the CRD called stale", |pool| {
            pool.online() == 1 && pool.count("currentSize") == 1 && pool.is("Ready") && pool.is("StaleCrd")
        })
        .await;
    assert!(before.is("ReconcileSuccess"));

    env.kubectl().run(&["apply", "-f", crd().to_str().unwrap()]).await.unwrap();
    env.eventually("the API server takes a new field", async || {
        let patch = r#"--patch={"spec":{"minIdle":2}}"#;
        let edited = env.kubectl().run(&["patch", "gar", "runner-pool", "--type=merge", patch]).await;
        edited.is_ok() && env.pool("runner-pool").await.object["spec"]["minIdle"] == 2
    })
    .await;
    let after = env.wait_for("runner-pool", "two runners", |pool| pool.has_settled_at(2) && !pool.is("StaleCrd")).await;
    assert!(after.has_pod(&before.pod_names()[0]), "the upgrade replaced the pod");
}

/// An environment whose CRD knows only garo's fields.
async fn with_an_old_crd() -> TestEnv {
    let dir = Scratch::new().unwrap();
    TestEnv::private(&dir.write("crd.json", garo_objects::cut_down_crd().to_string()).unwrap()).await
}

#[tokio::test]
async fn an_old_crd_and_an_empty_listing_cause_no_runaway() {
    let env = with_an_old_crd().await;
    env.github.configure(|settings| settings.quirks.empty_listings = true);
    let _operator = env.operator().start().await;
    let pool = Pool::token("pool").with(json!({"minRunners": 2, "maxRunners": 3, "minIdle": 3}));
    let stored = env.pools().create(&Default::default(), &serde_json::from_value(pool.0).unwrap()).await;
    assert_eq!(stored.unwrap().data["spec"].get("minIdle"), None);

    assert!(env.reports("pool", "StaleCrd").await.message("StaleCrd").contains("CRD"));
    env.wait_for("pool", "two runners online", |pool| pool.online() == 2).await;
    env.readings(3).await;
    let earlier = env.audit().len();
    env.readings(5).await;
    // One write a period finds out whether the CRD has been upgraded. More would be a hot loop.
    let calls = env.audit().split_off(earlier);
    let writes: Vec<_> = calls.iter().filter(|call| call.object.subresource == "status").map(|call| call.at).collect();
    assert!(!writes.is_empty());
    assert!(writes.windows(2).all(|pair| pair[0].duration_until(pair[1]).as_millis() >= 900), "{writes:?}");
    assert_eq!(env.kubelet.pod_counts("pool").created, 2);
}

#[tokio::test]
async fn an_invalid_stored_pool_says_so_keeps_its_pods_and_stops_no_other() {
    let env = with_an_old_crd().await;
    let mut operator = env.operator().start().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 2}))).await;
    let pods = env.wait_for("pool", "two runners online", |pool| pool.online() == 2).await.pod_names();

    operator.kill().await;
    env.edit("pool", json!({"minTtl": "1 day"})).await;
    env.apply(&Pool::token("inverted").with(json!({"minRunners": 3, "maxRunners": 2}))).await;
    env.apply(&Pool::token("healthy")).await;
    let _operator = env.operator().start().await;

    assert!(env.reports("pool", "InvalidSpec").await.message("InvalidSpec").contains("minTtl"));
    assert!(env.reports("inverted", "InvalidSpec").await.message("InvalidSpec").contains("maxRunners"));
    env.wait_for("healthy", "Ready", |pool| pool.online() == 1 && pool.is("Ready")).await;
    env.readings(3).await;
    let invalid = env.pool("pool").await;
    assert!(!invalid.is("Ready") && !invalid.is("ReconcileSuccess"));
    assert_eq!((invalid.pod_names(), invalid.online()), (pods.clone(), 2));

    env.edit("pool", json!({"minTtl": "24h"})).await;
    let cured = env.wait_for("pool", "Ready", |pool| pool.is("Ready") && !pool.is("InvalidSpec")).await;
    assert_eq!(cured.pod_names(), pods);
}

/// Older servers refuse a status for such a pool, so there the Event is all that it has.
#[tokio::test]
async fn a_stored_pool_that_breaks_our_crds_rules_says_so_and_runs_once_corrected() {
    let env = with_an_old_crd().await;
    let inverted = Pool::token("pool").with(json!({"minRunners": 3, "maxRunners": 2}));
    env.apply(&inverted).await;
    env.plane.install_crd(&crd()).await.unwrap();
    let mut another = inverted.0;
    another["metadata"]["name"] = "another".into();
    env.eventually("the rules are in force", async || {
        let create = ["create", "--dry-run=server", "-f", "-"];
        let created = env.kubectl().run_with_input(&create, &another.to_string()).await;
        created.is_err_and(|refusal| refusal.to_string().contains("at least minRunners"))
    })
    .await;

    let _operator = env.operator().start().await;
    env.event("pool", "InvalidSpec").await;
    env.event("pool", "maxRunners").await;
    env.edit("pool", json!({"maxRunners": 3})).await;
    env.is_well("pool", 3).await;
}

#[tokio::test]
async fn running_garo_pods_are_adopted_without_a_restart() {
    let env = TestEnv::new().await;
    env.apply(&Pool::token("pool").with(json!({"minRunners": 2, "scaleDownDelay": "1s"}))).await;
    let owner = env.pool("pool").await.object;
    garo_objects::create_secret(&env, &owner).await;
    for name in ["pool-pod-b4n9z", "pool-pod-x7k2p"] {
        garo_objects::create_pod(&env, name, &owner).await;
    }
    let job = env.run_jobs(1, ANY).await[0];
    env.wait_for("pool", "both online", |pool| pool.online() == 2).await;

    let _operator = env.operator().start().await;
    env.wait_for("pool", "both adopted, and the finalizer lifted", |pool| {
        pool.has_settled_at(2) && pool.pods.iter().all(|pod| pod.finalizers().is_empty())
    })
    .await;
    env.readings(3).await;
    let pool = env.pool("pool").await;
    assert_eq!([pool.count("busy"), pool.count("unguarded"), pool.count("outdated")], [1, 2, 0]);
    assert_eq!(env.kubelet.pod_counts("pool").created, 2);

    env.edit("pool", json!({"maxRunners": 0})).await;
    env.wait_for("pool", "only the busy pod", |pool| pool.pods.len() == 1).await;
    assert_eq!(env.github.job(job).state, JobState::Running);
    env.github.finish_job(job);
    env.wait_for("pool", "no pods", |pool| pool.pods.is_empty()).await;
    deregistered(&env, &pool.pod_names()).await;
    assert_eq!(env.github.job(job).state, JobState::Succeeded);
}
