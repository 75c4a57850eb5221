//! The search for a newer run, over which a re-run would put an older commit.

use http::Method;

use super::{
    RunRef, may_deploy,
    wire::{PER_PAGE, Run, RunPage},
};
use crate::github::{Client, Failure, Operation, transport::Request};

const MAX_PAGES: usize = 10;
/// A pull request's older successors can be found by its branch.
const MAX_PAGES_FOR_PULL_REQUEST: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewerRun {
    None,
    /// A newer run was found, and this is its number in the workflow.
    Found(u64),
    /// None was found, but the list did not reach back to the run itself.
    Unknown,
}

impl Run {
    pub(super) fn supersedes(&self, older: &Self) -> bool {
        let has_same_target = if may_deploy(&older.event) {
            // Tags look like branches here, and any two of either can deploy to the same place.
            may_deploy(&self.event)
        } else {
            // A fork's branch can have the same name.
            self.event == older.event
                && self.head_repository == older.head_repository
                && self.head_branch == older.head_branch
        };
        self.workflow_id == older.workflow_id && self.run_number > older.run_number && has_same_target
    }
}

impl Client {
    pub(super) async fn find_newer_run(&self, run: &RunRef, read: &Run) -> Result<NewerRun, Failure> {
        // A workflow that a ruleset requires is not found under the run's repository.
        for path in [&format!("workflows/{}/runs", read.workflow_id), "runs"] {
            let list = || self.about(run, Operation::ReadRun, Method::GET, path).query("per_page", PER_PAGE);
            match self.search(list, read).await {
                Err(Failure::NotFound) => {}
                result => return result,
            }
        }
        Ok(NewerRun::Unknown)
    }

    /// A list that is filtered by branch or event can lack new runs, so it never shows that there is none.
    async fn search(&self, list: impl Fn() -> Request, read: &Run) -> Result<NewerRun, Failure> {
        let newer_in = |runs: &[Run]| {
            runs.iter().find(|other| other.supersedes(read)).map(|newer| NewerRun::Found(newer.run_number))
        };
        let max_pages = if may_deploy(&read.event) { MAX_PAGES } else { MAX_PAGES_FOR_PULL_REQUEST };
        let mut is_listed = false;
        for number in 1..=max_pages {
            let runs = self.list_runs(list().query("page", number)).await?;
            if let Some(newer) = newer_in(&runs) {
                return Ok(newer);
            }
            is_listed |= runs.iter().any(|other| other.id == read.id);
            if runs.len() < PER_PAGE || runs.last().is_some_and(|oldest| oldest.created_at < read.created_at) {
                return Ok(if is_listed { NewerRun::None } else { NewerRun::Unknown });
            }
        }
        let Some(branch) = read.head_branch.as_ref().filter(|_| !may_deploy(&read.event)) else {
            return Ok(NewerRun::Unknown);
        };
        let runs = self.list_runs(list().query("branch", branch).query("event", &read.event)).await?;
        Ok(newer_in(&runs).unwrap_or(NewerRun::Unknown))
    }

    async fn list_runs(&self, request: Request) -> Result<Vec<Run>, Failure> {
        Ok(self.call_about_run(request).await?.json::<RunPage>()?.workflow_runs)
    }
}
