//! The scale set that a pool serves, and those that it has left and is to delete.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{github::scale_set::ListenerStatus, pool::Pool};

/// After this a set that cannot be deleted is left to GitHub, which deletes an unused one after seven days.
const MAX_TIME_TO_DELETE: SignedDuration = SignedDuration::from_hours(1);

/// The same for every credential and set of labels, since a set allows one session whatever those are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleSetId {
    pub scope_url: Arc<str>,
    /// Its group and name.
    pub key: Arc<str>,
}

impl ScaleSetId {
    /// `None` unless it is a `ScaleSet` pool.
    pub fn of(pool: &Pool) -> Option<Self> {
        Some(Self { key: pool.scale_set()?.into(), scope_url: pool.endpoint.scope_url(&pool.scope).into() })
    }
}

/// A set that takes no more jobs. Its listener stays until the set is deleted.
#[derive(Clone, Debug)]
pub struct RetiredScaleSet {
    pub id: ScaleSetId,
    pub listener: ListenerStatus,
    /// Since when it has had no job, and the pool no pod that may be in it.
    pub empty_since: Option<Timestamp>,
    /// Since when only the statistics of its present session have kept it.
    counts_jobs_since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(crate) struct ScaleSets {
    current: Option<ScaleSetId>,
    retired: Vec<RetiredScaleSet>,
}

impl ScaleSets {
    pub fn current(&self) -> Option<&ScaleSetId> {
        self.current.as_ref()
    }

    pub fn retired(&self) -> &[RetiredScaleSet] {
        &self.retired
    }

    /// Retires the current set, unless it is `next`.
    pub fn switch_to(&mut self, next: Option<ScaleSetId>) {
        if self.current != next {
            self.retired.retain(|set| Some(&set.id) != next.as_ref());
            let left = std::mem::replace(&mut self.current, next);
            self.retired.extend(left.map(|id| RetiredScaleSet {
                id,
                listener: Default::default(),
                empty_since: None,
                counts_jobs_since: None,
            }));
        }
    }

    pub fn read_listeners(&mut self, status_of: impl Fn(&ScaleSetId) -> ListenerStatus) {
        for set in &mut self.retired {
            set.listener = status_of(&set.id);
        }
    }

    /// Once the retired sets are empty, lets go of each that is not this pool's to delete, or cannot be deleted.
    pub fn observe(&mut self, has_former_pods: bool, expects_pods: bool, now: Timestamp) {
        self.retired.retain_mut(|set| {
            // Another cluster's runners may have jobs in it too.
            let has_jobs = set.listener.has_running_jobs();
            if has_former_pods || has_jobs {
                set.empty_since = None;
            } else if !expects_pods {
                // A pod that is expected after this was made for another set.
                set.empty_since.get_or_insert(now);
            }
            let has_session = set.listener.set.is_some();
            set.empty_since.is_none_or(|since| has_session && now < since + MAX_TIME_TO_DELETE)
        });
    }

    /// The retired sets whose statistics have for long counted jobs that none of the pool's pods can have.
    pub fn take_doubtful(
        &mut self,
        has_former_pods: bool,
        max_time: SignedDuration,
        now: Timestamp,
    ) -> Vec<ScaleSetId> {
        let mut doubtful = Vec::new();
        for set in &mut self.retired {
            let is_kept = !has_former_pods && set.listener.has_running_jobs();
            set.counts_jobs_since = is_kept.then(|| set.counts_jobs_since.unwrap_or(now));
            doubtful.extend(set.counts_jobs_since.take_if(|since| now >= *since + max_time).map(|_| set.id.clone()));
        }
        doubtful
    }

    pub fn forget(&mut self, id: &ScaleSetId) {
        self.retired.retain(|set| set.id != *id);
    }
}
