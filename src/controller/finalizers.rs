//! Lifts garo's finalizer from every pod that has it, whether or not its pool exists or is valid.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Context;
use crate::{crd::keys, pod::WatchedPod};

/// Lets the watch show the patches, so that none is sent twice.
const PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(30);

pub(super) async fn lift_forever(context: &Context) {
    let cluster = &context.cluster;
    let pods = &context.watches.pods;
    // A strategic merge removes this one entry, and leaves anyone else's.
    let patch =
        Patch::Strategic(json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [keys::GARO_FINALIZER] } }));
    loop {
        for (namespace, pod) in pods.with_garo_finalizer() {
            let api = cluster.api::<WatchedPod>(&namespace);
            match cluster
                .write(
                    "lift garo's finalizer from pod",
                    &pod.name,
                    api.patch(&pod.name, &PatchParams::default(), &patch),
                )
                .await
            {
                Ok(_) => tracing::info!(namespace, pod = %pod.name, "lifted garo's finalizer"),
                Err(error) if error.is_overtaken() => {}
                Err(error) => tracing::warn!(namespace, "{error}"),
            }
        }
        tokio::time::sleep(PAUSE).await;
        tokio::time::timeout(RETRY, pods.saw_garo_finalizer.notified()).await.ok();
    }
}
