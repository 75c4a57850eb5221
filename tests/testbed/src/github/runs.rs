//! Workflow runs: their attempts, and what a person can do to them.

use std::ops::{Index, IndexMut};

use jiff::Timestamp;
use serde::Serialize;

use super::world::World;
use super::{Conclusion, GitHub, Job, JobId, JobSpec, Scope};

/// Beyond 32 bits, as GitHub's are.
const FIRST_RUN_ID: u64 = 20_000_000_001;
const FIRST_LISTED_JOB_ID: u64 = 60_000_000_000;
const MAX_RERUNS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RunId(pub u64);

/// What starts a run. Its repository is that of its first job.
#[derive(Clone, Debug)]
pub struct RunSpec {
    /// The file's name.
    pub workflow: String,
    pub branch: String,
    /// A job that fails cancels the others, as in a matrix.
    pub fail_fast: bool,
    pub jobs: Vec<JobSpec>,
}

impl RunSpec {
    /// A push to `main` that starts `ci.yaml`.
    pub fn of(jobs: impl IntoIterator<Item = JobSpec>) -> Self {
        Self { workflow: "ci.yaml".into(), branch: "main".into(), fail_fast: false, jobs: jobs.into_iter().collect() }
    }

    pub fn on_branch(self, branch: &str) -> Self {
        Self { branch: branch.to_owned(), ..self }
    }

    pub fn of_workflow(self, file: &str) -> Self {
        Self { workflow: file.to_owned(), ..self }
    }
}

pub(super) struct Run {
    pub id: RunId,
    pub spec: RunSpec,
    pub repository: Scope,
    /// Never empty.
    pub attempts: Vec<Attempt>,
}

pub(super) struct Attempt {
    pub jobs: Vec<ListedJob>,
    pub began: Timestamp,
    pub is_cancelled: bool,
}

/// A job as an attempt lists it. One that is not run again is listed anew, under another id.
#[derive(Clone, Copy)]
pub(super) struct ListedJob {
    pub id: u64,
    pub job: JobId,
}

impl Run {
    pub fn latest(&self) -> &Attempt {
        self.attempts.last().expect("a first attempt")
    }

    pub fn path(&self) -> String {
        format!(".github/workflows/{}", self.spec.workflow)
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Runs(pub Vec<Run>);

impl Runs {
    pub fn get(&self, id: u64) -> Option<&Run> {
        self.0.get(usize::try_from(id.checked_sub(FIRST_RUN_ID)?).ok()?)
    }
}

impl Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        &self.0[(id.0 - FIRST_RUN_ID) as usize]
    }
}

impl IndexMut<RunId> for Runs {
    fn index_mut(&mut self, id: RunId) -> &mut Run {
        &mut self.0[(id.0 - FIRST_RUN_ID) as usize]
    }
}

/// A run as a test sees it.
#[derive(Clone, Debug)]
pub struct RunView {
    pub id: RunId,
    pub attempt: usize,
    /// `None` until the latest attempt has ended.
    pub conclusion: Option<Conclusion>,
    /// Each time that a job was queued, in any attempt, oldest first.
    pub jobs: Vec<Job>,
}

impl RunView {
    /// The names of the jobs that were queued again.
    pub fn repeated(&self) -> Vec<&str> {
        self.jobs.iter().filter(|job| job.attempt > 1).map(|job| job.spec.name.as_str()).collect()
    }
}

/// Runs. A job that is queued alone has a run of its own.
impl GitHub {
    pub fn start_run(&self, spec: RunSpec) -> RunView {
        let mut world = self.world.lock();
        let id = world.start_run(spec);
        world.view_of(id)
    }

    pub fn run(&self, id: RunId) -> RunView {
        self.world.lock().view_of(id)
    }

    pub fn runs(&self) -> Vec<RunView> {
        let world = self.world.lock();
        world.runs.0.iter().map(|run| world.view_of(run.id)).collect()
    }

    /// As a person does. A job whose runner has vanished still takes its time to end.
    pub fn cancel_run(&self, id: RunId) {
        let mut world = self.world.lock();
        assert!(world.conclusion_of(id).is_none(), "{id:?} has ended");
        world.runs[id].attempts.last_mut().expect("a first attempt").is_cancelled = true;
        world.cancel_jobs_of(id);
    }

    /// As a person does. Panics where GitHub would refuse.
    pub fn rerun_failed_jobs(&self, id: RunId) {
        self.world.lock().rerun(id, None).expect("a run that can be run again");
    }
}

impl World {
    pub fn start_run(&mut self, spec: RunSpec) -> RunId {
        let id = RunId(FIRST_RUN_ID + self.runs.0.len() as u64);
        let repository = match &spec.jobs.first().expect("a run has a job").scope {
            repository @ Scope::Repository(..) => repository.clone(),
            other => Scope::Repository(other.owner().to_owned(), "widgets".to_owned()),
        };
        let jobs = spec.jobs.iter().map(|job| self.add_job(job.clone(), id, 1)).collect();
        let attempts = vec![self.attempt_of(jobs)];
        self.runs.0.push(Run { id, spec, repository, attempts });
        id
    }

    /// Starts another attempt, of the one job with this listed id or else of all that did not succeed. The error is
    /// GitHub's refusal.
    pub fn rerun(&mut self, id: RunId, only: Option<u64>) -> Result<(), &'static str> {
        let run = &self.runs[id];
        let (listed, attempt) = (run.latest().jobs.clone(), run.attempts.len() + 1);
        let is_chosen = |each: &ListedJob| match only {
            Some(only) => each.id == only,
            None => self.jobs[each.job].conclusion != Some(Conclusion::Success),
        };
        let chosen: Vec<_> = listed.iter().map(is_chosen).collect();
        if self.conclusion_of(id).is_none() {
            return Err("This workflow is already running");
        } else if only.is_some() && !chosen.contains(&true) {
            return Err("Only jobs from the current attempt can be re-run");
        } else if !chosen.contains(&true) || run.attempts.len() > MAX_RERUNS {
            return Err("This workflow run cannot be retried");
        }
        let jobs = listed.iter().zip(chosen).map(|(each, is_chosen)| {
            if is_chosen { self.add_job(self.jobs[each.job].spec.clone(), id, attempt) } else { each.job }
        });
        let jobs = jobs.collect();
        let attempt = self.attempt_of(jobs);
        self.runs[id].attempts.push(attempt);
        Ok(())
    }

    /// `None` until every job of the latest attempt has one.
    pub fn conclusion_of(&self, id: RunId) -> Option<Conclusion> {
        let attempt = self.runs[id].latest();
        let worst = attempt
            .jobs
            .iter()
            .try_fold(Conclusion::Success, |worst, each| Some(worst.max(self.jobs[each.job].conclusion?)))?;
        Some(if attempt.is_cancelled { Conclusion::Cancelled } else { worst })
    }

    pub fn cancel_jobs_of(&mut self, id: RunId) {
        for each in self.runs[id].latest().jobs.clone() {
            self.cancel_job(each.job);
            self.interrupt_job(each.job);
        }
    }

    fn attempt_of(&mut self, jobs: Vec<JobId>) -> Attempt {
        let jobs = jobs.into_iter().map(|job| {
            self.jobs.listed += 1;
            ListedJob { id: FIRST_LISTED_JOB_ID + self.jobs.listed, job }
        });
        Attempt { jobs: jobs.collect(), began: Timestamp::now(), is_cancelled: false }
    }

    fn view_of(&self, id: RunId) -> RunView {
        let attempts = &self.runs[id].attempts;
        let mut jobs: Vec<_> = attempts.iter().flat_map(|attempt| &attempt.jobs).map(|each| each.job).collect();
        jobs.sort();
        jobs.dedup();
        let jobs = jobs.into_iter().map(|job| self.jobs[job].clone()).collect();
        RunView { id, attempt: attempts.len(), conclusion: self.conclusion_of(id), jobs }
    }
}
