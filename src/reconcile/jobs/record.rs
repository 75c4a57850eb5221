//! All that is known of a job that has ended.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{
    crd::{FailedJob, JobCause},
    github::{
        scale_set::{Job, JobResult},
        workflows::{RunRef, workflow_file},
    },
    pod::Requests,
    pool::{Placement, Pool},
    problem::excerpt,
};

#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub pod: Arc<str>,
    pub node: Option<Arc<str>>,
    pub placement: Placement,
    /// `None` unless a scale set has said which job it was.
    pub job: Option<Job>,
    pub waited: Option<SignedDuration>,
    pub took: Option<SignedDuration>,
    /// `None` if the pod was never seen.
    pub requests: Option<Requests>,
    /// GitHub's word.
    pub result: JobResult,
    /// `None` if it ended by itself.
    pub cause: Option<JobCause>,
    /// By the wall clock.
    pub ended_at: Timestamp,
}

impl JobRecord {
    pub fn is_a_loss(&self) -> bool {
        self.cause.is_some_and(JobCause::is_a_loss)
    }

    pub fn run(&self) -> Option<RunRef> {
        let job = self.job.as_ref()?;
        RunRef::new(&job.repository, job.run.parse().ok()?)
    }

    /// Its entry in the status, if it has a cause.
    pub(super) fn as_failed(&self, pool: &Pool) -> Option<FailedJob> {
        const MAX_NAME: usize = 120;
        let job = self.job.as_ref();
        let run = self.run();
        Some(FailedJob {
            cause: self.cause?,
            pod: self.pod.to_string(),
            node: self.node.as_deref().map(String::from),
            repository: run.as_ref().map(RunRef::repository),
            workflow: job.map(|job| excerpt(workflow_file(&job.workflow), MAX_NAME)),
            job: job.map(|job| excerpt(&job.name, MAX_NAME)),
            run: run.as_ref().map(|run| run.id),
            url: run.map(|run| run.url(&pool.endpoint)),
            ended_at: Timestamp::from_second(self.ended_at.as_second()).unwrap_or(self.ended_at),
            rerun: None,
        })
    }
}
