//! What a plan can ask for. An action says all that the executor needs, so that it decides nothing.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{
    github::{Runner, RunnerScope, scale_set::Job},
    pod::{PodFacts, cache::Claim},
    pool::PodTemplateVersion,
    state::{Cause, PodFailure, RetryKey, ScaleSetId},
};

/// How many creations may be under way together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ramp {
    pub at_first: usize,
    pub more_per_success: usize,
}

#[derive(Clone, Debug)]
pub struct PlannedPod {
    pub name: Arc<str>,
    pub template: Arc<PodTemplateVersion>,
    /// Whether it is made however long it waits for its turn. One of each pool is, so that no pool starves.
    pub keeps_its_place: bool,
    /// Whether a dry run comes first, so that a refusal wastes no registration.
    pub needs_dry_run: bool,
    pub claim: Option<PlannedClaim>,
}

/// The cache volume that a pod is to be lent.
#[derive(Clone, Debug)]
pub enum PlannedClaim {
    New(Claim),
    Used { name: Arc<str>, is_warm: bool },
}

impl PlannedClaim {
    pub fn name(&self) -> &Arc<str> {
        let (Self::New(Claim { name, .. }) | Self::Used { name, .. }) = self;
        name
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Ask the API server for pods that the cache lacks, before a leader first creates a pod for the pool.
    FindInheritedPods,
    /// All of one template.
    CreatePods {
        pods: Vec<PlannedPod>,
        ramp: Ramp,
    },
    /// The same with names left to the executor, as version 0.1.0 planned it. The reconcile core never asks for it.
    Create {
        count: usize,
        ramp: Ramp,
    },
    /// Ask the API server about a pod that the watch does not show.
    Verify(Arc<str>),
    /// `busy` is `None` while that is not known: a pod in a job must not be marked as free to evict.
    Adopt {
        pod: Arc<PodFacts>,
        busy: Option<bool>,
    },
    NoteMatch(Arc<PodFacts>),
    Mark {
        pod: Arc<PodFacts>,
        busy: bool,
        job: Option<Job>,
    },
    /// Mark a failed pod as kept for its logs, and stop what still runs in it.
    Keep {
        pod: Arc<PodFacts>,
        since: Timestamp,
    },
    Remove(Removal),
    /// Deregister a runner, if the API server agrees that no live pod has its name.
    Prune {
        runner: Arc<Runner>,
        registry: RunnerScope,
        cause: Cause,
    },
    ReadToken,
    RenewToken,
    /// Have the API server say whether it accepts the pool's pods, and name any field that it does not know.
    CheckTemplate,
    DeleteScaleSet(ScaleSetId),
    ListClaims,
    /// Take a cache volume back from a pod that has gone. `used_at` is set if a job used it.
    ReturnClaim {
        claim: Arc<str>,
        pod: Arc<str>,
        used_at: Option<Timestamp>,
    },
    DeleteClaim(Arc<str>),
    /// The pool owns it, or once the pool is deleted, these pods do.
    EnsureDisruptionBudget(Vec<Arc<PodFacts>>),
    DeleteDisruptionBudget,
}

impl Action {
    pub fn subject(&self) -> RetryKey {
        match self {
            Self::FindInheritedPods | Self::Create { .. } => RetryKey::Creation,
            Self::CreatePods { pods, .. } => {
                RetryKey::creation_in(pods.first().map(|pod| pod.template.placement).unwrap_or_default())
            }
            Self::Verify(name) => RetryKey::Verification(name.clone()),
            Self::Remove(removal) => RetryKey::Pod(removal.pod.name.clone()),
            Self::Adopt { pod, .. } | Self::NoteMatch(pod) | Self::Mark { pod, .. } | Self::Keep { pod, .. } => {
                RetryKey::Marks(pod.name.clone())
            }
            Self::Prune { runner, .. } => RetryKey::Runner(runner.name.clone()),
            Self::ReadToken | Self::RenewToken => RetryKey::Token,
            Self::CheckTemplate => RetryKey::Template,
            Self::EnsureDisruptionBudget(_) | Self::DeleteDisruptionBudget => RetryKey::DisruptionBudget,
            Self::ListClaims => RetryKey::Claims,
            Self::ReturnClaim { claim, .. } | Self::DeleteClaim(claim) => RetryKey::Claim(claim.clone()),
            Self::DeleteScaleSet(id) => RetryKey::ScaleSet(id.clone()),
        }
    }
}

/// The steps that remove a pod: look, deregister, delete. Any of them can still spare it.
#[derive(Clone, Debug)]
pub struct Removal {
    pub pod: Arc<PodFacts>,
    pub registry: RunnerScope,
    pub runner_id: Option<u64>,
    pub cause: Cause,
    /// Look the runner up first, and spare the pod if it is found so.
    pub spare_if: Option<SpareIf>,
    /// Deregister the runner next. GitHub's refusal spares the pod.
    pub deregister: bool,
    /// The grace period to ask for, if not the pod's own. Only the first delete can choose it.
    pub grace: Option<SignedDuration>,
    /// Delete the pod only if it has not changed, since it was judged by a status that may be stale.
    pub if_unchanged: bool,
    /// Set if the removal counts as a failed start.
    pub failed_start: Option<PodFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpareIf {
    Busy,
    Online,
    OnlineOrBusy,
    Registered,
}

impl SpareIf {
    pub fn applies_to(self, runner: &Runner) -> bool {
        match self {
            Self::Busy => runner.busy,
            Self::Online => runner.online,
            Self::OnlineOrBusy => runner.online || runner.busy,
            Self::Registered => true,
        }
    }
}
