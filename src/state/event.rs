//! Things that happened to a pool, for Events and metrics.

use std::sync::Arc;

use jiff::SignedDuration;

use super::PodFailure;
use crate::{github::scale_set::JobResult, pod::Exit};

/// Something that a reconcile saw for the first time.
#[derive(Clone, Debug, PartialEq)]
pub enum PoolEvent {
    CameOnline {
        took: SignedDuration,
    },
    JobStarted {
        waited: SignedDuration,
    },
    JobEnded {
        took: Option<SignedDuration>,
        result: JobResult,
    },
    /// A pod that has ended had a job, too short for any listing to show.
    BriefJob {
        pod: Arc<str>,
    },
    PodFailed {
        pod: Arc<str>,
        trouble: PodFailure,
        had_job: bool,
    },
    OutOfMemory {
        pod: Arc<str>,
        exit: Exit,
        had_job: bool,
    },
    /// A pod stays Terminating though it has no job.
    Lingering {
        pod: Arc<str>,
    },
    OrphanFound,
}
