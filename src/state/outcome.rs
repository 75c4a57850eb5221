//! What came of an action.

use std::sync::Arc;

use jiff::Timestamp;

use super::{PodFailure, RetryKey, ScaleSetId};
use crate::{
    fault::Fault,
    github::Runner,
    pod::{PodFacts, cache::Claim, marks::Marking, secrets::TokenSecret},
};

/// An action has several steps, so it can have effects and still fail.
#[derive(Debug)]
pub struct Outcome {
    pub subject: RetryKey,
    pub effects: Vec<Effect>,
    pub fault: Option<Fault>,
}

/// Something that an action did or learnt, and that no cache shows yet.
#[derive(Debug)]
pub enum Effect {
    /// Pods that an earlier leader made, and that the watch may not have shown.
    Inherited(Vec<Arc<str>>),
    Created(Arc<str>),
    /// The pod may exist, and without its Secret.
    PerhapsCreated(Arc<str>),
    /// No pod has this name, but a runner may.
    NotCreated(Arc<str>),
    /// Neither a pod nor a runner was made under this name.
    NotStarted(Arc<str>),
    PodExists(Arc<str>),
    /// The pod as the API server has it.
    PodRead(Arc<PodFacts>),
    Adopted(Arc<str>),
    MatchNoted(Arc<str>),
    Marked {
        pod: Arc<str>,
        marking: Marking,
    },
    Kept {
        pod: Arc<str>,
        since: Timestamp,
    },
    /// A look found this runner, or with `None`, GitHub refused to deregister a busy one.
    Spared {
        pod: Arc<str>,
        runner: Option<Arc<Runner>>,
    },
    Deregistered(Arc<str>),
    /// GitHub still had the runner, and let it go.
    WasIdle(Arc<str>),
    Stopped {
        pod: Arc<str>,
        cause: Cause,
        failed_start: Option<PodFailure>,
    },
    Pruned {
        runner: Arc<str>,
        cause: Cause,
    },
    /// GitHub refused to prune a runner that it holds to be busy.
    StillBusy(Arc<str>),
    TokenRead(TokenSecret),
    TokenRenewed(TokenSecret),
    TemplateChecked(TemplateCheck),
    ScaleSetDeleted(ScaleSetId),
    DisruptionBudget(BudgetFinding),
    ClaimsListed(Vec<Claim>),
    ClaimLent(Arc<str>),
    /// A pod of a pool with a cache was created, with a volume that a job had used or without.
    CacheStart {
        is_warm: bool,
    },
    ClaimReturned {
        claim: Arc<str>,
        used_at: Option<Timestamp>,
    },
    ClaimDeleted(Arc<str>),
    /// A handover has failed, or may have. Whatever it was for goes on without the claim.
    ClaimInDoubt {
        claim: Arc<str>,
        fault: Fault,
    },
}

/// How an action has left the pool's PodDisruptionBudget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetFinding {
    Found,
    Written,
    Absent,
}

/// What is known of the pool's PodDisruptionBudget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BudgetState {
    #[default]
    Unknown,
    /// It may exist, as an earlier spec wanted it.
    Outdated,
    Written(Timestamp),
    Found(Timestamp),
    Absent,
}

/// What the API server says of the fields in the pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TemplateCheck {
    #[default]
    Due,
    Passed,
    UnknownFields(String),
}

/// Why a pod or a runner is removed, in logs, Events and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Finished,
    Failed,
    OutOfMemory,
    StartupTimeout,
    RegistrationGone,
    Surplus,
    Outdated,
    TooOld,
    /// The runner of a pod that ended.
    PodGone,
    Orphan,
    Unclaimed,
    NodeLost,
    /// Its runner stayed busy after its job, or took none while one waited.
    Stalled,
    Unschedulable,
    /// It has the fallback's placement, and the pool is returning to its primary one.
    LeftFallback,
    /// It could not be placed or started with its cache volume.
    VolumeUnusable,
}

impl Cause {
    /// Whether it applies to a runner whose pod the operator never saw go.
    pub fn is_of_a_stray(self) -> bool {
        matches!(self, Self::Orphan | Self::Unclaimed)
    }
}
