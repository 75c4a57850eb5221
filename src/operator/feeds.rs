//! One pool's job feeds: that of its scale set, and those of the sets that it has left.

use std::sync::Arc;

use crate::{
    github::{
        Client,
        roster::Wake,
        scale_set::{Feed, FeedView, JobEvent, SetSpec},
    },
    pool::Pool,
    problem::Problem,
    report,
};

#[derive(Default)]
pub(super) struct Feeds {
    current: Option<Feed>,
    /// Each takes no more jobs, and its set is deleted after its last pod.
    retired: Vec<Feed>,
}

/// The feed that a pool should have.
pub(super) struct Wanted<'a> {
    pub client: &'a Arc<Client>,
    pub spec: SetSpec,
    pub capacity: usize,
    pub owner: &'a str,
    pub wake: Wake,
}

impl Feeds {
    pub async fn follow(&mut self, Wanted { client, spec, capacity, owner, wake }: Wanted<'_>) {
        if let Some(feed) = self.current.as_ref().filter(|feed| Arc::ptr_eq(&feed.client, client) && feed.spec == spec)
        {
            return feed.set_capacity(capacity);
        }
        self.retire();
        // With new labels or a new credential it is still the same set, which allows one session.
        let is_same_set = |feed: &mut Feed| {
            (feed.client.account.endpoint(), &feed.client.scope) == (client.account.endpoint(), &client.scope)
                && feed.spec.key() == spec.key()
        };
        let mut unclosed = None;
        for feed in self.retired.extract_if(.., is_same_set).collect::<Vec<_>>() {
            unclosed = feed.close().await.or(unclosed);
        }
        self.current = Some(Feed::start(client.clone(), spec, owner.into(), capacity, unclosed, wake));
    }

    pub fn view(&self) -> Option<FeedView> {
        self.current.as_ref().map(Feed::view)
    }

    /// Unlike the feed's view, this knows of surplus labels too.
    pub fn wrong_labels(&self, pool: &Pool) -> Option<Problem> {
        let feed = self.current.as_ref()?;
        report::wrong_labels(pool, &feed.view().dropped_labels, &feed.surplus_labels())
    }

    pub fn take_events(&self) -> Vec<JobEvent> {
        self.current.iter().chain(&self.retired).flat_map(Feed::take_events).collect()
    }

    /// Jobs that this pool will make no pod for are better left to another cluster's set.
    pub fn take_no_more_jobs(&self) {
        self.current.iter().for_each(|feed| feed.set_capacity(0));
    }

    /// Leaves the current scale set.
    pub fn retire(&mut self) {
        self.take_no_more_jobs();
        self.retired.extend(self.current.take());
    }

    /// Deletes the scale sets that the pool has left. Returns whether that is done.
    pub async fn delete_retired_sets(&mut self) -> bool {
        for feed in std::mem::take(&mut self.retired) {
            if feed.has_running_jobs() {
                self.retired.push(feed);
                continue;
            }
            match feed.delete_set().await {
                Err(error) if !error.is_lasting() => self.retired.push(feed),
                result => {
                    if let Err(error) = result {
                        let set = &feed.spec.name;
                        tracing::warn!(set, "{error}; GitHub deletes an unused scale set after seven days");
                    }
                    feed.close().await;
                }
            }
        }
        self.retired.is_empty()
    }

    pub async fn close(self) {
        futures::future::join_all(self.current.into_iter().chain(self.retired).map(Feed::close)).await;
    }
}
