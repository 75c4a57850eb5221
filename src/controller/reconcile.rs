//! The function that the `Controller` calls: it runs the reconcile core, and publishes what that returns.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use jiff::{SignedDuration, Timestamp};
use kube::runtime::controller::Action;
use tracing::Instrument;

use super::{
    Context, background::Background, connection::GitHubConnection, environment::LiveEnvironment, job_watch::JobWatch,
    reporter::Reporter,
};
use crate::{
    clock,
    crd::StoredPool,
    pool::{Mode, Pool, PoolKey},
    problem::some_of,
    reconcile::{Ending, Next, PERIOD_WHEN_BLOCKED, Reconciled, Reconciler},
    state::Outcome,
};

/// After a reconcile, its pool rests so many times as long as it computed. News that comes meanwhile is taken in
/// together, and a large pool leaves most of the thread to the others.
const REST_FACTOR: u32 = 4;
/// A timer is no finer.
const MIN_REST: Duration = Duration::from_millis(2);
/// A reconcile that took longer was not computing, but frozen or starved.
const MAX_REST: Duration = Duration::from_millis(250);

/// All that the controller holds for one pool.
#[derive(Default)]
pub(super) struct PoolContext {
    reconciler: Reconciler,
    pub github: GitHubConnection,
    actions: Background<(Arc<Pool>, Outcome)>,
    jobs: Option<JobWatch>,
    reporter: Reporter,
}

/// It cannot fail: whatever goes wrong is reported on the pool, and planned around.
pub(super) async fn reconcile(stored: Arc<StoredPool>, context: Arc<Context>) -> Result<Action, Infallible> {
    let key = PoolKey::of(&stored.metadata);
    let pool = context.pools.lock().entry(key.clone()).or_default().clone();
    let mut pool = pool.lock().await;
    let span = tracing::info_span!(parent: None, "pool", name = %key);
    // A listing wakes hundreds of pools together, and those that have not begun should take no memory.
    Ok(Box::pin(pool.reconcile(&context, &key, &stored)).instrument(span).await)
}

impl PoolContext {
    /// Lets the writes in flight end, for as long as `deadline` allows, and ends the rest.
    pub async fn wind_down(&mut self, deadline: tokio::time::Instant) {
        let (mut actions, mut reporter) = (std::mem::take(&mut self.actions), std::mem::take(&mut self.reporter));
        let jobs = async { OptionFuture::from(self.jobs.take().as_mut().map(JobWatch::finish)).await };
        tokio::time::timeout_at(deadline, async { tokio::join!(actions.finish(), reporter.finish(), jobs) }).await.ok();
    }

    async fn reconcile(&mut self, context: &Arc<Context>, key: &PoolKey, stored: &Arc<StoredPool>) -> Action {
        let began = Instant::now();
        self.reporter.follow(stored);
        let Self { reconciler, github, actions, jobs, reporter } = self;
        let job_watch = JobWatch::of(jobs, stored);
        let job_problems = job_watch.jobs.problems();
        let mut env =
            LiveEnvironment { context, key, stored, reporter, job_problems, github, actions, resumed_at: began };
        let Reconciled { work, status, next } = reconciler.reconcile(stored, &mut env).await;
        let resumed_at = env.resumed_at;

        let (mut rest, mut wake_at) = (Duration::ZERO, None);
        if let Some(work) = &work {
            let news = job_watch.follow(context, github, work);
            news.ended
                .iter()
                .filter(|job| job.is_a_loss())
                .for_each(|job| reconciler.note_lost_job(job.placement, clock::now()));
            reporter.note(work);
            reporter.note_jobs(&work.pool, &news);
            context.metrics.count_jobs(key, &work.snapshot, &news);
            (rest, wake_at) = (resumed_at.elapsed() * REST_FACTOR, news.wake_at);
        }
        let mut write_at = None;
        if let Some(mut status) = status {
            job_watch.jobs.write_to(&mut status);
            context.metrics.set_status(key, &status);
            let period = work.as_ref().map_or(PERIOD_WHEN_BLOCKED, |work| work.pool.period);
            write_at = self.reporter.publish(context, stored, status, period);
        }
        if let Some(whole) = self.reporter.take_fuller_copy() {
            context.watches.pools.correct(whole, &context.watches.triggers);
        }
        match work {
            Some(work) if work.pool.mode == Mode::Deleted => {
                self.reporter.discard_notes();
                context.metrics.forget(key);
            }
            Some(work) => {
                self.measure_github(context, &work.pool);
                context.metrics.count_reconcile(key, &work.events, &work.outcomes, began.elapsed());
            }
            None => {}
        }

        if rest >= MIN_REST {
            tokio::time::sleep(rest.min(MAX_REST)).await;
        }
        match next {
            Next::At(time) => {
                let wait = write_at.into_iter().chain(wake_at).fold(time, Timestamp::min).duration_since(clock::now());
                Action::requeue(wait.max(SignedDuration::ZERO).unsigned_abs())
            }
            Next::WhenWoken => Action::await_change(),
            Next::Forget(ending) => {
                log_ending(ending);
                self.github.close().await;
                context.forget(key);
                context.watches.pools.forget(stored);
                Action::await_change()
            }
        }
    }

    fn measure_github(&self, context: &Context, pool: &Pool) {
        let poller = self.github.pollers.get(&pool.runner_scope());
        let quota = poller.and_then(|poller| poller.client().account.quota());
        let listed_at = poller.and_then(|poller| poller.reading().listed_at);
        let polled_at = self.github.listener_of(pool).and_then(|listener| listener.view().last_success);
        context.metrics.set_github(&pool.key, quota, listed_at, polled_at);
    }
}

fn log_ending(ending: Ending) {
    match ending {
        Ending::NeverServed => {}
        Ending::CleanedUp => tracing::info!("the pool is deleted, and its runners are gone"),
        Ending::TimedOut(runners) if runners.is_empty() => tracing::warn!(
            "the pool is deleted, and its scale set is left at GitHub, which deletes an unused one after seven days"
        ),
        Ending::TimedOut(runners) => tracing::warn!(
            runners = some_of(runners),
            "the pool is deleted, and these runners may be left at GitHub; another pool of the namespace and scope \
             prunes them, or GitHub expires them",
        ),
    }
}
