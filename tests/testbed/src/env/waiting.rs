//! Waiting for an environment to get somewhere. `what` goes into the failure's message.

use std::time::Duration;

use super::{PoolView, TestEnv};
use crate::github::{JobId, JobSpec, JobState, LoggedRequest, Route};
use crate::wait::{PATIENCE, eventually, until};

impl TestEnv {
    /// Waits until the pool is as wanted, and returns that view of it.
    pub async fn wait_for(&self, pool: &str, what: &str, wanted: impl Fn(&PoolView) -> bool) -> PoolView {
        let view = until(PATIENCE, async || Some(self.pool(pool).await).filter(&wanted)).await;
        view.unwrap_or_else(|| panic!("{pool} never got to: {what}"))
    }

    /// Waits until the pool [`has_settled_at`](PoolView::has_settled_at) this size.
    pub async fn settled(&self, pool: &str, runners: usize) -> PoolView {
        let what = format!("Ready with {runners} runners online, and no other pods");
        self.wait_for(pool, &what, |pool| pool.has_settled_at(runners)).await
    }

    /// Waits until the pool has settled at this size with nothing holding it back.
    pub async fn is_well(&self, pool: &str, runners: usize) -> PoolView {
        let what = format!("{runners} runners, and not Degraded");
        self.wait_for(pool, &what, |pool| pool.has_settled_at(runners) && !pool.is("Degraded")).await
    }

    /// Waits until the pool has this condition.
    pub async fn reports(&self, pool: &str, reason: &str) -> PoolView {
        self.wait_for(pool, reason, |pool| pool.is(reason)).await
    }

    /// Waits until the pool has this condition with these words, whatever it says before.
    pub async fn says(&self, pool: &str, reason: &str, words: &str) -> PoolView {
        let what = format!("{reason}, saying {words:?}");
        self.wait_for(pool, &what, |pool| pool.is(reason) && pool.message(reason).contains(words)).await
    }

    /// Waits until an Event about `object` has `text` in its reason or note.
    pub async fn event(&self, object: &str, text: &str) {
        self.eventually(&format!("an Event about {object} says {text}"), async || {
            let events = self.events(object).await;
            events.iter().flat_map(|event| [&event.reason, &event.note]).flatten().any(|said| said.contains(text))
        })
        .await;
    }

    pub async fn eventually(&self, what: &str, check: impl AsyncFnMut() -> bool) {
        eventually(what, check).await;
    }

    /// Queues jobs that run until they are told to finish, and waits until they all run.
    pub async fn run_jobs(&self, count: usize, label: &str) -> Vec<JobId> {
        let jobs = self.github.queue_jobs(count, JobSpec::on(&[label]));
        let runs = |&job: &JobId| self.github.job(job).state == JobState::Running;
        self.eventually(&format!("{count} jobs run on {label}"), async || jobs.iter().all(runs)).await;
        jobs
    }

    /// Waits until the operator has begun so many more listings of runners. Unlike a sleep, this
    /// gives it the same chances to do something wrong however slow the machine is.
    ///
    /// All listings at this GitHub count together. Pools that differ in scope or credential list
    /// apart, as do `ScaleSet` pools and other operators, so multiply by the number of such pollers.
    pub async fn readings(&self, count: usize) {
        let begun = || {
            let pages = self.github.requests().into_iter();
            let listings = pages.filter(|page| matches!(page.route, Route::ListRunners | Route::ListAgents));
            listings.filter(LoggedRequest::is_for_first_page).count()
        };
        let wanted = begun() + count;
        self.eventually(&format!("{count} more listings"), async || begun() >= wanted).await;
    }

    /// Fails unless the check passes at every look for this long.
    pub async fn holds(&self, what: &str, duration: Duration, mut check: impl AsyncFnMut() -> bool) {
        let broke = until(duration, async || (!check().await).then_some(())).await;
        assert!(broke.is_none(), "did not hold: {what}");
    }
}
