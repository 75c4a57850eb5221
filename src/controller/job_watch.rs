//! The I/O around one pool's [`Jobs`]: the pods that have gone, the calls to GitHub, and the other pools' losses.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{Context, background::Background, connection::GitHubConnection};
use crate::{
    crd::{FailedJob, StoredPool},
    github::{
        Client, Error, Failure, Operation,
        workflows::{EndedRun, RunReading, RunRef},
    },
    jobs::{Answer, Call, Jobs, News, may_rerun_for, run_of},
    pool::Pool,
    reconcile::Work,
    report,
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
        if let Some(replaced) = held.take_if(|watch| watch.pool_uid != stored.metadata.uid) {
            // Only the log is told: an Event would land on the new pool.
            replaced.jobs.abandon().iter().for_each(|job| _ = report::jobs::of_rerun(job));
        }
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
            deleted.retain(|pod| !self.jobs.is_before_memory(pod.gone_at));
        }
        let mut suspects = Vec::new();
        for pod in deleted.into_iter().filter(|pod| pool.names.is_own(&pod.name)) {
            match pod.suspect {
                Some(facts) => suspects.push(facts),
                None => self.jobs.follow_ordinary_deletion(&pod.name, work.snapshot.taken_at),
            }
        }
        let (answers, mut lost) = (self.calls.take_results(), BTreeMap::new());
        for answer in &answers {
            if let Answer::Run(run, Ok(RunReading::Ended(ended))) = answer {
                lost.insert(run.clone(), lost_elsewhere(context, pool, run, ended));
            }
        }
        let lost_in = |run: &RunRef| lost.get(run).cloned().unwrap_or_default();
        let of_job_pod =
            |runner: &str| Some(context.watches.job_pods.take_trouble(&pool.key.namespace, runner)?.cause());
        let mut news = self.jobs.follow(&work.for_jobs(&suspects, &lost_in, &of_job_pod), answers);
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

/// The runners of a run that other pools have lost, and would run again themselves.
fn lost_elsewhere(context: &Context, pool: &Pool, run: &RunRef, ended: &EndedRun) -> Vec<String> {
    let is_owed = |job: &&FailedJob| job.is_owed() && run_of(job).as_ref() == Some(run);
    let mut lost = Vec::new();
    for other in context.watches.pools.store().state() {
        let mut owed = other.status.failed_jobs.iter().flatten().filter(is_owed).peekable();
        // The namespace's UID goes only into names, which are not used here.
        if owed.peek().is_some()
            && let Ok(owner) = Pool::parse(&other, "", &context.defaults)
            && owner.uid != pool.uid
        {
            let allowed = owed.filter(|job| may_rerun_for(&owner, job, &pool.endpoint, ended));
            lost.extend(allowed.map(|job| job.pod.clone()));
        }
    }
    lost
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
