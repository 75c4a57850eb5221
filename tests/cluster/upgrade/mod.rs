//! Upgrading the CRD and the operator from every release in `releases`, while jobs run.

mod record;
mod recording;
mod restore;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};
use testbed::bed::{BUSY_LABEL, crd};
use testbed::github::JobState;
use testbed::{Bed, Operator};

use recording::{RecordedPod, RecordedPool, TOKEN_EXPIRY, name};

#[tokio::test]
async fn no_pod_is_replaced_no_job_is_lost_and_old_pods_are_cleaned_up() -> Result<()> {
    let releases: Vec<_> = std::fs::read_dir(recording::releases())?.collect::<Result<_, _>>()?;
    assert!(!releases.is_empty());
    for release in releases {
        println!("upgrading from {}", release.file_name().display());
        upgrade_from(&release.path()).await?;
    }
    Ok(())
}

async fn upgrade_from(release: &Path) -> Result<()> {
    let bed = recording::bed(release).await;
    let pools = recording::read(&bed, release).await?;
    let jobs = try_join_all(pools.iter().map(|pool| restore::pool(&bed, pool))).await?;
    let pods = pods_by_uid(&bed).await?;
    let scale_sets = || bed.github.scale_sets().into_iter().map(|set| set.id).collect::<Vec<_>>();
    let released_sets = scale_sets();

    bed.plane.install_crd(&crd()).await?;
    let operator = bed.operator().start().await;
    for pool in &pools {
        takes_over(&bed, &operator, pool).await;
    }
    assert_eq!(pods_by_uid(&bed).await?, pods);
    assert_eq!((bed.calls_on_pods("create"), bed.calls_on_pods("delete")), (0, 0));
    assert_eq!(bed.github.runners().len(), pods.len());
    assert_eq!(bed.github.count_jobs(JobState::Running), jobs.len());
    assert_eq!(scale_sets(), released_sets);

    bed.github.finish_jobs();
    for pool in &pools {
        cleans_up_after_the_job(&bed, pool).await;
    }

    // With a job on every runner, the release's idle pods and the new ones both show that they work.
    for pool in &pools {
        bed.run_jobs(2, &pool.runs_on).await;
        let template = json!({"metadata": {"annotations": {"rollout": "1"}}});
        bed.edit(name(&pool.object), json!({"podTemplateSpec": template})).await;
    }
    for pool in &pools {
        bed.wait_for(name(&pool.object), "two outdated pods", |pool| pool.count("outdated") == 2).await;
    }
    bed.github.finish_jobs();
    for pool in &pools {
        is_gone(&bed, &pool.busy).await;
        is_gone(&bed, &pool.idle).await;
        bed.is_well(name(&pool.object), 2).await;
    }
    assert_eq!(bed.github.count_jobs(JobState::Succeeded), 3 * pools.len());
    assert_eq!(operator.complaints(), [""; 0]);
    Ok(())
}

/// What must not change of each pod.
async fn pods_by_uid(bed: &Bed) -> Result<BTreeMap<Option<String>, Value>> {
    let pods = bed.pods().list(&Default::default()).await?.into_iter();
    Ok(pods.map(|pod| (pod.uid(), json!([pod.name_any(), pod.labels(), pod.metadata.deletion_timestamp]))).collect())
}

/// The status is the release's until it changes, so the metrics tell what the new operator sees.
async fn takes_over(bed: &Bed, operator: &Operator, recorded: &RecordedPool) {
    let pool = name(&recorded.object);
    let orphan = restore::orphan(recorded);
    bed.eventually(&format!("{orphan} is pruned"), async || bed.github.runner(&orphan).is_none()).await;
    // A pool that did not know the name would leave it to the heir of deleted pools.
    let pruned = async || operator.metric("gar_orphans_pruned_total", &[("pool", pool)]).await == Some(1.0);
    bed.eventually(&format!("{pool} has pruned its own orphan, and no other"), pruned).await;

    for state in ["busy", "idle"] {
        let counted = async || operator.metric("gar_runners", &[("pool", pool), ("state", state)]).await == Some(1.0);
        bed.eventually(&format!("{pool} has one {state} runner"), counted).await;
    }
    let view = bed.is_well(pool, 2).await;
    assert_eq!((view.count("outdated"), view.count("unguarded")), (0, 0), "{pool}");
    assert_eq!(view.object["spec"], recorded.object["spec"]);

    if let Some(secret) = &recorded.token_secret {
        bed.eventually(&format!("the token of {pool} is renewed"), async || {
            let secret = bed.secrets().get(name(secret)).await.expect("the token's Secret");
            let expiry: i64 = secret.annotations()[TOKEN_EXPIRY].parse().expect("seconds");
            expiry > (Timestamp::now() + SignedDuration::from_mins(30)).as_second()
        })
        .await;
    }
}

/// A pod for one job goes. A persistent one stays, and is marked idle.
async fn cleans_up_after_the_job(bed: &Bed, recorded: &RecordedPool) {
    let is_ephemeral = recorded.busy.jit_secret.is_some();
    if is_ephemeral {
        is_gone(bed, &recorded.busy).await;
    }
    let view = bed
        .wait_for(name(&recorded.object), "two idle pods", |pool| {
            let is_marked = pool.pods.iter().any(|pod| pod.labels().contains_key(BUSY_LABEL));
            pool.has_settled_at(2) && pool.count("busy") == 0 && !is_marked
        })
        .await;
    assert!(view.has_pod(name(&recorded.idle.object)));
    assert_eq!(view.has_pod(name(&recorded.busy.object)), !is_ephemeral);
}

async fn is_gone(bed: &Bed, pod: &RecordedPod) {
    let name = name(&pod.object);
    bed.eventually(&format!("the pod, Secret and runner {name} are gone"), async || {
        let pod = bed.pods().get_opt(name).await.expect("reading a pod");
        let secret = bed.secrets().get_opt(name).await.expect("reading a Secret");
        pod.is_none() && secret.is_none() && bed.github.runner(name).is_none()
    })
    .await;
}
