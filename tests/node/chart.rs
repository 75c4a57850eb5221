//! The operator as a pod under the chart's own RBAC.

use crate::operator::Release;
use crate::stage::run;

/// A log goes with its pod, so each is searched before the next Helm command.
async fn assert_lacks_no_right(release: &Release, pods: &[String]) {
    for pod in pods {
        let log = run("kubectl", &["logs", "--namespace", &release.name, pod], "").await;
        assert!(!log.to_lowercase().contains("forbidden"), "{pod} lacks a right:\n{log}");
    }
}

async fn jobs_outlive_every_helm_command(release: Release) {
    let workload = release.start_pools(|_| {}).await;
    let first = release.await_operator_pods(1).await;
    assert_lacks_no_right(&release, &first).await;

    release.upgrade(&["log.format=json", "replicaCount=2"]).await;
    assert!(!release.await_operator_pods(2).await.contains(&first[0]));
    assert_eq!(release.idle_runners(), workload.idle);
    // A JIT pool's second job needs a new pod, and so a working operator.
    release.assert_pools_serve().await;
    release.assert_pools_serve().await;

    let persistent = workload.idle.iter().find(|name| name.starts_with("token-")).unwrap();
    let is_kept = release.github.runner(persistent).is_some() && !release.is_terminating(persistent).await;
    assert!(is_kept, "the upgraded operator has replaced a runner");
    assert_lacks_no_right(&release, &release.await_operator_pods(2).await).await;

    release.rollback().await;
    release.await_operator_pods(1).await;
    release.assert_pools_serve().await;
    release.assert_pools_serve().await;
    assert_lacks_no_right(&release, &release.await_operator_pods(1).await).await;

    release.uninstall().await;
    for job in &workload.jobs {
        assert!(!release.is_terminating(&job.pod).await);
        release.finish(job).await;
    }
    assert_eq!(release.kubectl("get gar --output name").await.lines().count(), 2);
}

#[tokio::test]
async fn with_a_cluster_role_jobs_outlive_upgrade_rollback_and_uninstall() {
    jobs_outlive_every_helm_command(Release::cluster_wide("cluster-role").await).await;
}

#[tokio::test]
async fn with_roles_jobs_outlive_upgrade_rollback_and_uninstall() {
    jobs_outlive_every_helm_command(Release::namespaced("roles").await).await;
}
