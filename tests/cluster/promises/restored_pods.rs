//! A namespace comes back from a backup. It has a new UID, and its pods have no owners.

use kube::ResourceExt;
use kube::api::ObjectMeta;
use testbed::env::Parts;

use super::*;

/// What a backup keeps.
fn restored(metadata: &ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, labels, annotations, .. } = metadata.clone();
    ObjectMeta { name, labels, annotations, ..ObjectMeta::default() }
}

/// A new namespace with the three pods of a pool, online again, and neither the pool nor an operator.
async fn restore(pool: Pool) -> (TestEnv, Vec<String>) {
    let (lost, mut operator, before) = TestEnv::running(pool, 3).await;
    operator.kill().await;
    let env = TestEnv::from(Parts { github: Some(lost.github.clone()), ..Parts::default() }).await;
    for name in before.pod_names() {
        let mut secret = lost.secrets().get(&name).await.unwrap();
        secret.metadata = restored(&secret.metadata);
        env.secrets().create(&Default::default(), &secret).await.unwrap();
    }
    drop(lost);
    let online = || env.github.runners().iter().filter(|runner| runner.online).count();
    env.eventually("the lost runners are offline", async || online() == 0).await;

    for pod in &before.pods {
        let mut pod = Pod { metadata: restored(&pod.metadata), spec: pod.spec.clone(), status: None };
        pod.spec.as_mut().unwrap().node_name = None;
        env.pods().create(&Default::default(), &pod).await.unwrap();
    }
    env.eventually("the restored runners are online", async || online() == 3).await;
    (env, before.pod_names())
}

/// Restores a pool of three with this `maxRunners`, while one of its pods has a job.
async fn comes_to(size: usize) {
    let (env, old) = restore(sized(Pool::jit("pool"), 3, 3)).await;
    let (job, busy) = start_job(&env, "pool").await;
    env.apply(&sized(Pool::jit("pool"), size, size)).await;
    let _operator = env.operator().start().await;
    let wait_for = async |what, wanted: &dyn Fn(&testbed::PoolView) -> bool| {
        env.wait_for("pool", what, |pool| {
            assert_eq!(env.kubelet.pod_counts("pool").peak, 3);
            wanted(pool)
        })
        .await
    };

    wait_for("PodAltered", &|pool| pool.is("PodAltered")).await;
    wait_for("the idle restored pods go", &|pool| old.iter().all(|name| *name == busy || !pool.has_pod(name))).await;
    let pod = pod_becomes(&env, &busy, "adopted", |pod| pod.owner_references().len() == 1).await;
    assert_eq!(pod.metadata.deletion_timestamp, None);

    succeeds(&env, job).await;
    wait_for("only new pods", &|pool| pool.has_settled_at(size) && !pool.has_pod(&busy)).await;
    env.eventually("no restored runner is left", async || env.github.runners().len() == size).await;
}

#[tokio::test]
async fn restored_pods_count_and_are_replaced() {
    comes_to(3).await;
}

#[tokio::test]
async fn a_maximum_of_zero_drains_restored_pods() {
    comes_to(0).await;
}
