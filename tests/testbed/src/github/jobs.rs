//! Workflow jobs, from the queue to their end.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::scale_set::JobEvent;
use super::world::World;
use super::{REPOSITORY, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub usize);

/// What a workflow asks for.
#[derive(Clone, Debug, Serialize)]
pub struct JobSpec {
    pub scope: Scope,
    /// `runs-on`.
    pub labels: Vec<String>,
    pub group: Option<String>,

    pub name: String,
    /// `None` runs until [`super::GitHub::finish_job`].
    pub duration: Option<Duration>,
}

impl JobSpec {
    /// A job of [`REPOSITORY`] that runs until it is told to finish.
    pub fn on(labels: &[&str]) -> Self {
        Self {
            scope: REPOSITORY.into(),
            labels: labels.iter().map(|&label| label.to_owned()).collect(),
            group: None,

            name: "build".to_owned(),
            duration: None,
        }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    pub fn in_scope(self, scope: impl Into<Scope>) -> Self {
        Self { scope: scope.into(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum JobState {
    Queued,
    /// Offered to its scale set, which has yet to acquire it.
    Offered,
    /// Waiting for a runner of its scale set.
    Assigned,
    /// Taken by a runner that has not started its worker.
    Acquired,
    Running,
    Succeeded,
    /// Withdrawn before any runner took it.
    Cancelled,
    Killed(Kill),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Kill {
    /// The runner went while its worker ran.
    ConnectionLost,
    /// The runner went in the gap between taking the job and starting its worker.
    LostBeforeWorker,
    /// The registration was deleted from under it.
    RunnerDeleted,
}

#[derive(Clone, Debug, Serialize)]
pub struct Job {
    pub id: JobId,
    pub spec: JobSpec,
    pub state: JobState,
    pub scale_set: Option<u64>,
    pub runner_id: Option<u64>,
    pub runner_name: Option<String>,
    // These times are by this machine's clock, so that they compare with the audit log.
    pub queued_at: Timestamp,
    pub assigned_at: Option<Timestamp>,
    pub acquired_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// How often an assignment to a scale set timed out.
    pub requeues: u32,
    /// Told to finish, whatever its duration.
    #[serde(skip)]
    pub(super) released: bool,
}

impl Job {
    pub fn is_on_a_runner(&self) -> bool {
        matches!(self.state, JobState::Acquired | JobState::Running)
    }

    pub fn is_killed(&self) -> bool {
        matches!(self.state, JobState::Killed(_))
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    pub all: Vec<Job>,
    /// Those that no runner has taken, oldest first.
    pub waiting: BTreeSet<JobId>,
}

impl Jobs {
    pub fn waiting(&self) -> impl Iterator<Item = &Job> {
        self.waiting.iter().map(|&id| &self[id])
    }
}

impl Index<JobId> for Jobs {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.all[id.0 - 1]
    }
}

impl IndexMut<JobId> for Jobs {
    fn index_mut(&mut self, id: JobId) -> &mut Job {
        &mut self.all[id.0 - 1]
    }
}

impl World {
    pub fn queue_job(&mut self, spec: JobSpec) -> JobId {
        let id = JobId(self.jobs.all.len() + 1);
        self.jobs.all.push(Job {
            id,
            spec,
            state: JobState::Queued,
            scale_set: None,
            runner_id: None,
            runner_name: None,
            queued_at: Timestamp::now(),
            assigned_at: None,
            acquired_at: None,
            ended_at: None,
            requeues: 0,
            released: false,
        });
        self.jobs.waiting.insert(id);
        self.job_bell.notify_waiters();
        self.poll_bell.notify_waiters();
        id
    }

    /// Whether a runner or scale set with this scope, group and labels may run the job.
    pub fn fits(&self, job: &JobSpec, scope: &Scope, group: u64, labels: &[String]) -> bool {
        scope.covers(&job.scope)
            && job.labels.iter().all(|wanted| labels.iter().any(|l| l.eq_ignore_ascii_case(wanted)))
            && self
                .group(scope, group)
                .is_some_and(|group| job.group.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&group.name)))
    }

    /// The oldest job that the runner may take.
    pub fn next_job(&self, runner_id: u64) -> Option<JobId> {
        let runner = self.runners.by_id.get(&runner_id).filter(|runner| !runner.busy)?;
        let takes = |job: &&Job| match job.state {
            JobState::Assigned => job.scale_set == runner.scale_set,
            JobState::Queued if runner.scale_set.is_none() => {
                self.fits(&job.spec, &runner.scope, runner.group, &runner.labels)
            }
            _ => false,
        };
        Some(self.jobs.waiting().find(takes)?.id)
    }

    /// Gives the runner its next job.
    pub fn take_job(&mut self, runner_id: u64) -> Option<JobId> {
        let id = self.next_job(runner_id)?;
        let runner = self.runners.by_id.get_mut(&runner_id)?;
        runner.busy = true;
        runner.job = Some(id);
        runner.changed = Instant::now();
        self.jobs.waiting.remove(&id);
        let job = &mut self.jobs[id];
        job.state = JobState::Acquired;
        job.acquired_at = Some(Timestamp::now());
        job.runner_id = Some(runner_id);
        job.runner_name = Some(runner.name.clone());
        self.announce(id, JobEvent::Started);
        Some(id)
    }

    /// Ends a job that is on a runner.
    pub fn end_job(&mut self, id: JobId, kill: Option<Kill>) {
        let job = &mut self.jobs[id];
        job.state = kill.map_or(JobState::Succeeded, JobState::Killed);
        job.ended_at = Some(Timestamp::now());
        self.announce(id, JobEvent::Completed(if kill.is_some() { "failed" } else { "succeeded" }));
    }

    /// Withdraws a job that no runner has taken.
    pub fn cancel_job(&mut self, id: JobId) {
        if self.jobs.waiting.remove(&id) {
            let job = &mut self.jobs[id];
            job.state = JobState::Cancelled;
            job.ended_at = Some(Timestamp::now());
            self.announce(id, JobEvent::Completed("canceled"));
        }
    }

    /// Lets a job end as soon as it runs.
    pub fn release_job(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        job.released = true;
        if let Some(runner) = job.runner_id.and_then(|id| self.runners.by_id.get(&id)) {
            runner.bell.notify_waiters();
        }
    }
}
