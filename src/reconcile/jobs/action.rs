//! The calls to GitHub about runs and runner versions.

use jiff::Timestamp;

use crate::{
    github::{
        Error, RunnerVersion,
        workflows::{RerunAnswer, RerunOf, RunReading, RunRef},
    },
    reconcile::actions::ActionKey,
};

#[derive(Clone, Debug)]
pub enum JobAction {
    ReadRun { run: RunRef, etag: Option<String> },
    Rerun { run: RunRef, what: RerunOf },
    ReadVersionExpiry(RunnerVersion),
}

/// Each has the call's error too, since what follows from one depends on what the call was for.
#[derive(Debug)]
pub enum JobEffect {
    Run(RunRef, Result<RunReading, Error>),
    Rerun(RunRef, RerunOf, Result<RerunAnswer, Error>),
    VersionExpiry(RunnerVersion, Result<Option<Timestamp>, Error>),
}

pub trait JobApi {
    /// With the `etag` of its last reading, if it was open then.
    async fn read_run(&self, run: &RunRef, etag: Option<String>) -> Result<RunReading, Error>;
    async fn rerun(&self, run: &RunRef, what: RerunOf) -> Result<RerunAnswer, Error>;
    async fn version_expiry(&self, version: RunnerVersion) -> Result<Option<Timestamp>, Error>;
}

impl JobAction {
    pub(crate) fn key(&self) -> ActionKey {
        match self {
            Self::ReadRun { run, .. } | Self::Rerun { run, .. } => ActionKey::Run(run.clone()),
            Self::ReadVersionExpiry(_) => ActionKey::RunnerVersion,
        }
    }

    pub(crate) async fn perform(&self, world: &impl JobApi) -> JobEffect {
        match self {
            Self::ReadRun { run, etag } => JobEffect::Run(run.clone(), world.read_run(run, etag.clone()).await),
            Self::Rerun { run, what } => JobEffect::Rerun(run.clone(), *what, world.rerun(run, *what).await),
            Self::ReadVersionExpiry(version) => {
                JobEffect::VersionExpiry(*version, world.version_expiry(*version).await)
            }
        }
    }
}
