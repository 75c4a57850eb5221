//! The I/O around one pool's [`Jobs`]: the pods that have gone, the calls to GitHub, and the other pools' losses.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Context, background::Background, connection::GitHubConnection};
use crate::{
    crd::StoredPool,
    github::{Client, Error, Failure, Operation, workflows::RunRef},
    jobs::{Answer, Call, Jobs, News, run_of},
    reconcile::Work,
};

pub(super) struct JobWatch {
    pool_uid: Option<String>,
    pub jobs: Jobs,
    calls: Background<Answer>,
    has_looked: bool,
}

impl JobWatch {
    /// Starts afresh if the pool has been made anew.
    pub fn of<'a>(held: &'a mut Option<Self>, stored: &StoredPool) -> &'a mut Self {
        held.take_if(|watch| watch.pool_uid != stored.metadata.uid);
        held.get_or_insert_with(|| Self {
            pool_uid: stored.uid(),
            jobs: Jobs::new(&stored.status, Timestamp::now()),
            calls: Background::default(),
            has_looked: false,
        })
    }

    pub fn follow(&mut self, context: &Arc<Context>, github: &GitHubConnection, work: &Work) -> News {
        let pool = &work.pool;
        let mut deleted = context.watches.pods.take_deleted(&pool.key.namespace, &pool.names.label);
        if !std::mem::replace(&mut self.has_looked, true) {
            deleted.retain(|(_, gone_at)| !self.jobs.is_before_memory(*gone_at));
        }
        let deleted: Vec<_> =
            deleted.into_iter().map(|(pod, _)| pod).filter(|pod| pool.names.is_own(&pod.name)).collect();
        let lost_elsewhere = |run: &RunRef| {
            let pools = context.watches.pools.store().state();
            let others = pools.iter().filter(|other| other.metadata.uid != self.pool_uid);
            let failed = others.flat_map(|other| other.status.failed_jobs.iter().flatten());
            failed.filter(|job| job.is_owed() && run_of(job).as_ref() == Some(run)).map(|job| job.pod.clone()).collect()
        };
        let mut news = self.jobs.follow(&work.for_jobs(&deleted, &lost_elsewhere), self.calls.take_results());
        if let Some(poller) = github.pollers.get(&pool.runner_scope()) {
            for call in news.calls.drain(..) {
                let (context, client, key) = (context.clone(), poller.client().clone(), pool.key.clone());
                self.calls.spawn(context.waker(&key), async move |answers| {
                    let _turn = context.turns.job_calls.take(&key).await;
                    answers.push(Box::pin(make(call, &client, &context)).await);
                });
            }
        }
        news
    }

    pub async fn finish(&mut self) {
        self.calls.finish().await;
    }
}

async fn make(call: Call, client: &Client, context: &Context) -> Answer {
    match call {
        Call::ReadRun { run, etag } => {
            let reading = client.read_run(&run, etag).await;
            Answer::Run(run, reading)
        }
        Call::Rerun { run, what } => {
            if !context.cluster.leadership.is_held() {
                let failure = Failure::Unavailable("this replica is no longer the leader".into());
                return Answer::Rerun(
                    run,
                    what,
                    Err(Error { operation: Operation::Rerun, scope: client.scope.clone(), failure }),
                );
            }
            let answer = client.rerun(&run, what).await;
            Answer::Rerun(run, what, answer)
        }
        Call::ReadVersionExpiry(version) => Answer::VersionExpiry(version, client.version_expiry(version).await),
    }
}
