//! A stand-in for Kueue's handling of plain pods, in one namespace.
//!
//! Each new pod gets the gate and the finalizer. The oldest are admitted while there is room, and a pod loses the
//! finalizer once it has ended, or is deleted with no node.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::task::AbortHandle;

use crate::TestEnv;
use crate::kubelet::is_gated;
use crate::webhook::{Change, Webhook, Writes};

pub(crate) const GATE: &str = "kueue.x-k8s.io/admission";
pub(crate) const FINALIZER: &str = "kueue.x-k8s.io/managed";

const INTERVAL: Duration = Duration::from_millis(200);

#[must_use = "dropping it stops it"]
pub struct Kueue {
    room: Arc<AtomicUsize>,
    task: AbortHandle,
    _webhook: Webhook,
}

impl Kueue {
    /// It admits nothing until it is told to.
    pub async fn install(env: &TestEnv) -> Self {
        let webhook = env.webhook().await;
        webhook.change(Change::Gate, Writes::Creations);
        let room = Arc::<AtomicUsize>::default();
        Self { task: tokio::spawn(run(env.pods(), room.clone())).abort_handle(), room, _webhook: webhook }
    }

    /// How many pods may run at once.
    pub fn admit_up_to(&self, pods: usize) {
        self.room.store(pods, Ordering::Relaxed);
    }
}

impl Drop for Kueue {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(api: Api<Pod>, room: Arc<AtomicUsize>) {
    loop {
        // The next round repeats a call that failed.
        let _ = round(&api, room.load(Ordering::Relaxed)).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn round(api: &Api<Pod>, room: usize) -> kube::Result<()> {
    let mut pods = api.list(&Default::default()).await?.items;
    pods.retain(|pod| pod.finalizers().iter().any(|name| name == FINALIZER));
    pods.sort_by_key(ResourceExt::creation_timestamp);
    let (over, live): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_over(pod));
    let (gated, admitted): (Vec<_>, Vec<_>) = live.into_iter().partition(|pod| is_gated(pod));
    let releases = over.into_iter().map(|pod| (pod, json!({"metadata": {"finalizers": null}})));
    let next = gated.into_iter().take(room.saturating_sub(admitted.len()));
    let admissions = next.map(|pod| (pod, json!({"spec": {"schedulingGates": null}})));
    let patches: Vec<_> = releases.chain(admissions).collect();
    for (pod, patch) in patches {
        api.patch(&pod.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

fn is_over(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed")) || pod.metadata.deletion_grace_period_seconds == Some(0)
}
