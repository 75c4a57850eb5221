//! The actions that have begun and not ended. No reconcile waits for them, and none plans them again.

use std::{collections::BTreeSet, sync::Arc};

use super::RetryKey;

#[derive(Debug, Default)]
pub(crate) struct InFlight {
    pub actions: BTreeSet<RetryKey>,
    /// Pods that are being created, by name. Many creations run together, so they are not among `actions`.
    pub creations: BTreeSet<Arc<str>>,
}

impl InFlight {
    pub fn is_removing(&self, pod: &Arc<str>) -> bool {
        self.actions.contains(&RetryKey::Pod(pod.clone()))
    }
}
