//! What the control plane and people do to a running pod. [`Mishap`] has what happens on its node.

use kube::api::{DeleteParams, EvictParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::TestEnv;
use crate::kubelet::{Mishap, disruption_target};

impl TestEnv {
    pub async fn force_delete(&self, pod: &str) {
        self.pods().delete(pod, &DeleteParams::default().grace_period(0)).await.expect("a pod to delete");
    }

    /// As `kubectl drain` does. The API server itself marks the pod.
    pub async fn drain(&self, pod: &str) {
        self.pods().evict(pod, &EvictParams::default()).await.expect("a granted eviction");
    }

    /// As the scheduler does: the pod keeps its grace period.
    pub async fn preempt(&self, pod: &str) {
        let message = "default-scheduler: preempting to accommodate a higher priority pod";
        self.patch_status(pod, json!({"conditions": [disruption_target("PreemptionByScheduler", message)]})).await;
        self.pods().delete(pod, &DeleteParams::default()).await.expect("a pod to delete");
    }

    /// The node vanishes and its object is deleted, so the pod garbage collector fails the pod and removes it.
    pub async fn remove_node_of(&self, pod: &str) {
        self.kubelet.strike(pod, Mishap::NodeLoss);
        self.eventually(&format!("{pod} is unready"), async || {
            let conditions = self.pods().get(pod).await.expect("a pod").status.and_then(|status| status.conditions);
            conditions.into_iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "False")
        })
        .await;
        let condition = disruption_target("DeletionByPodGC", "PodGC: node no longer exists");
        self.patch_status(pod, json!({"phase": "Failed", "conditions": [condition]})).await;
        // The operator may be first to delete a pod that has failed.
        let deleted = self.pods().delete(pod, &DeleteParams::default().grace_period(0)).await;
        assert!(deleted.is_ok() || matches!(&deleted, Err(kube::Error::Api(status)) if status.code == 404));
    }

    async fn patch_status(&self, pod: &str, status: Value) {
        let patch = Patch::Strategic(json!({"status": status}));
        self.pods().patch_status(pod, &PatchParams::default(), &patch).await.expect("a pod's new status");
    }
}
