//! Workflow runs and their jobs, as far as it takes to run a lost job again.
//!
//! octocrab's ids and conclusions fit. Its `Run` lacks `run_attempt` and `path`, its `Job` fails on the nulls that
//! GitHub documents, and its handlers would pass by the account's tokens and budget.

use std::fmt::{self, Display};

use http::{Method, StatusCode};
use octocrab::models::WorkflowId;
pub use octocrab::models::{JobId, workflows::Conclusion};
use serde::Deserialize;

use super::{
    Client, Endpoint, Error, Failure, Operation, Scope,
    rest::PER_PAGE,
    transport::{Request, Response},
};
use crate::{bounded, clock};

/// A matrix has at most 256 jobs, and each attempt lists all of them again.
const MAX_JOB_PAGES: usize = 50;
/// Each is some 15 KiB.
const NEWEST_RUNS: usize = 30;
const MAX_TEXT: usize = 512;

/// Its names have passed [`Scope::name`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunRef {
    owner: String,
    name: String,
    pub id: i64,
}

impl RunRef {
    /// `repository` is `owner/name`.
    pub fn new(repository: &str, id: i64) -> Option<Self> {
        let (owner, name) = repository.split_once('/').filter(|_| id > 0)?;
        Some(Self { owner: Scope::name(owner)?, name: Scope::name(name)?, id })
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    pub fn url(&self, github: &Endpoint) -> String {
        let repository = Scope::Repository { owner: self.owner.clone(), name: self.name.clone() };
        format!("{}/actions/runs/{}", github.web_url(&repository), self.id)
    }

    /// Whether runners of `scope` can have its jobs.
    pub fn is_in(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Organization(owner) => *owner == self.owner,
            Scope::Repository { owner, name } => *owner == self.owner && *name == self.name,
            Scope::Enterprise(_) => true,
        }
    }
}

impl Display for RunRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "run {} of {}", self.id, self.repository())
    }
}

/// The file's name in a path such as `acme/app/.github/workflows/ci.yaml@refs/heads/main`.
pub fn workflow_file(path: &str) -> &str {
    let file = path.split_once('@').map_or(path, |(file, _)| file);
    file.rsplit_once('/').map_or(file, |(_, name)| name)
}

#[derive(Clone, Debug)]
pub enum RunReading {
    /// It has not ended. Asking again with this tag costs no quota until it changes.
    Open {
        etag: Option<String>,
    },
    Ended(EndedRun),
}

#[derive(Clone, Debug)]
pub struct EndedRun {
    pub attempt: usize,
    pub was_cancelled: bool,
    pub workflow_file: String,
    /// Whether its workflow has a later run for the same event, on the same branch of the same repository.
    pub is_superseded: bool,
    /// Of every attempt. A job that was not run again is in each later attempt too.
    pub jobs: Vec<RunJob>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RunJob {
    pub id: JobId,
    #[serde(default = "first")]
    pub run_attempt: usize,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub name: String,
    pub conclusion: Option<Conclusion>,
    pub runner_name: Option<String>,
}

fn first() -> usize {
    1
}

#[derive(Deserialize)]
struct Run {
    status: Option<String>,
    conclusion: Option<String>,
    #[serde(default = "first")]
    run_attempt: usize,
    run_number: u64,
    workflow_id: WorkflowId,
    head_branch: Option<String>,
    head_repository: Option<Repository>,
    event: String,
    path: String,
}

#[derive(PartialEq, Deserialize)]
struct Repository {
    id: u64,
}

impl Run {
    /// A fork's branch can have the same name.
    fn supersedes(&self, other: &Self) -> bool {
        self.run_number > other.run_number
            && (&self.head_repository, &self.head_branch, &self.event)
                == (&other.head_repository, &other.head_branch, &other.event)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RerunOf {
    FailedJobs,
    /// With the jobs that depend on it.
    Job(JobId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RerunAnswer {
    Begun,
    AlreadyRunning,
    /// GitHub will not do it, for this reason.
    Refused(String),
}

impl Client {
    /// With the `etag` of its last reading, if it was open.
    pub(crate) async fn read_run(&self, run: &RunRef, etag: Option<String>) -> Result<RunReading, Error> {
        let read = async {
            self.account
                .budget
                .lock()
                .admit_run_reading(clock::now())
                .map_err(|until| Failure::RateLimited { until })?;
            let request = self.about(run, Operation::ReadRun, Method::GET, &format!("runs/{}", run.id));
            let request = etag.iter().fold(request, |request, etag| request.header("if-none-match", etag));
            let response = self.call_about_run(request).await?;
            if response.status == StatusCode::NOT_MODIFIED {
                return Ok(RunReading::Open { etag });
            }
            let read: Run = response.json()?;
            if read.status.as_deref() != Some("completed") {
                let etag = response.header("etag").filter(|etag| etag.len() <= MAX_TEXT).map(String::from);
                return Ok(RunReading::Open { etag });
            }
            Ok(RunReading::Ended(EndedRun {
                attempt: read.run_attempt,
                was_cancelled: read.conclusion.as_deref() == Some("cancelled"),
                workflow_file: bounded::cut(workflow_file(&read.path).into(), MAX_TEXT),
                jobs: self.jobs_of(run).await?,
                is_superseded: self.is_superseded(run, &read).await?,
            }))
        };
        read.await.map_err(self.failed(Operation::ReadRun))
    }

    async fn jobs_of(&self, run: &RunRef) -> Result<Vec<RunJob>, Failure> {
        #[derive(Deserialize)]
        struct Page {
            total_count: usize,
            #[serde(deserialize_with = "bounded::first::<PER_PAGE, _, _>")]
            jobs: Vec<RunJob>,
        }

        let mut jobs = Vec::new();
        for number in 1..=MAX_JOB_PAGES {
            let request = self.about(run, Operation::ReadRun, Method::GET, &format!("runs/{}/jobs", run.id));
            let request = request.query("filter", "all").query("per_page", PER_PAGE).query("page", number);
            let page: Page = self.call_about_run(request).await?.json()?;
            let is_last = page.jobs.len() < PER_PAGE || number * PER_PAGE >= page.total_count;
            let named =
                |job: RunJob| RunJob { runner_name: job.runner_name.filter(|name| name.len() <= MAX_TEXT), ..job };
            jobs.extend(page.jobs.into_iter().map(named));
            if is_last {
                return Ok(jobs);
            }
        }
        Err(Failure::TooLarge(format!("{} jobs in a run", MAX_JOB_PAGES * PER_PAGE)))
    }

    async fn is_superseded(&self, run: &RunRef, read: &Run) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(deserialize_with = "bounded::first::<NEWEST_RUNS, _, _>")]
            workflow_runs: Vec<Run>,
        }

        let request = self.about(run, Operation::ReadRun, Method::GET, &format!("workflows/{}/runs", read.workflow_id));
        let request = read.head_branch.iter().fold(request, |request, branch| request.query("branch", branch));
        let request = request.query("event", &read.event).query("per_page", NEWEST_RUNS);
        let page: Page = self.call_about_run(request).await?.json()?;
        Ok(page.workflow_runs.iter().any(|newer| newer.supersedes(read)))
    }

    pub(crate) async fn rerun(&self, run: &RunRef, what: RerunOf) -> Result<RerunAnswer, Error> {
        let path = match what {
            RerunOf::FailedJobs => format!("runs/{}/rerun-failed-jobs", run.id),
            RerunOf::Job(id) => format!("jobs/{id}/rerun"),
        };
        // Every refusal is a 403, so only its text tells a missing permission from the rest.
        let is_about_rights =
            |why: &str| ["not accessible", "rights", "permission"].iter().any(|words| why.contains(words));
        let answer = match self.call_about_run(self.about(run, Operation::Rerun, Method::POST, &path)).await {
            Ok(response) if response.status == StatusCode::CREATED => Ok(RerunAnswer::Begun),
            Ok(response) => Err(Failure::Malformed(format!("{} in place of 201", response.status.as_u16()))),
            Err(Failure::Forbidden(why)) if why.contains("already running") => Ok(RerunAnswer::AlreadyRunning),
            Err(Failure::Forbidden(why)) if !is_about_rights(&why) => Ok(RerunAnswer::Refused(why)),
            Err(Failure::Refused { message, .. }) => Ok(RerunAnswer::Refused(message)),
            Err(failure) => Err(failure),
        };
        answer.map_err(self.failed(Operation::Rerun))
    }

    fn about(&self, run: &RunRef, operation: Operation, method: Method, path: &str) -> Request {
        self.account.request(operation, method, &format!("repos/{}/actions/{path}", run.repository()))
    }

    async fn call_about_run(&self, request: Request) -> Result<Response, Failure> {
        let result = self.account.call(&self.scope, &request).await;
        let is_free = match &result {
            Ok(response) => response.status == StatusCode::NOT_MODIFIED,
            Err(failure) => matches!(failure, Failure::RateLimited { .. }),
        };
        if !is_free {
            self.account.budget.lock().charge_run_call(clock::now());
        }
        result
    }
}

#[test]
fn only_a_repositorys_bare_name_makes_a_run() {
    let repository = |text| RunRef::new(text, 7).map(|run| run.repository());
    assert_eq!(repository("Acme/App").as_deref(), Some("acme/app"));
    assert_eq!(["acme", "acme/../x", "acme/app?x=1", "/"].map(repository), [const { None }; 4]);
    assert_eq!(
        ["a/b/.github/workflows/ci.yaml@refs/heads/x", ".github/workflows/ci.yaml"].map(workflow_file),
        ["ci.yaml"; 2]
    );
}

#[test]
fn only_a_later_run_of_the_same_repository_and_event_supersedes() {
    let run = |(number, repository, event): (u64, u64, &str)| -> Run {
        let run = serde_json::json!({
            "run_number": number, "workflow_id": 1, "path": "ci.yaml", "event": event,
            "head_branch": "main", "head_repository": { "id": repository },
        });
        serde_json::from_value(run).unwrap()
    };
    let others = [(6, 1, "push"), (5, 1, "push"), (6, 2, "push"), (6, 1, "pull_request")];
    assert_eq!(others.map(|other| run(other).supersedes(&run((5, 1, "push")))), [true, false, false, false]);
}
