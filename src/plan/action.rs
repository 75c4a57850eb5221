//! What a plan can ask for. An action says all that the executor needs, so that it decides nothing.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    github::{Registry, Runner, scale_set::Job},
    observe::{Subject, Trouble},
    pod::PodFacts,
};

/// How many creations may be under way together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ramp {
    pub at_first: usize,
    pub more_per_success: usize,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Hold the pod cache against the API server, before a leader first creates a pod for the pool.
    FindInheritedPods,
    Create {
        count: usize,
        ramp: Ramp,
    },
    /// Ask the API server about a pod that the watch has not shown.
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
    Remove(Removal),
    /// Deregister a runner, if the API server agrees that no live pod has its name.
    Prune {
        runner: Arc<Runner>,
        registry: Registry,
        cause: Cause,
    },
    ReadToken,
    RenewToken,
    /// Have the API server name any field of the template that it does not know.
    CheckTemplate,
}

impl Action {
    pub fn subject(&self) -> Subject {
        match self {
            Self::FindInheritedPods | Self::Create { .. } => Subject::Creation,
            Self::Verify(name) => Subject::Pod(name.clone()),
            Self::Remove(removal) => Subject::Pod(removal.pod.name.clone()),
            Self::Adopt { pod, .. } | Self::NoteMatch(pod) | Self::Mark { pod, .. } => Subject::Marks(pod.name.clone()),
            Self::Prune { runner, .. } => Subject::Runner(runner.name.clone()),
            Self::ReadToken | Self::RenewToken => Subject::Token,
            Self::CheckTemplate => Subject::Template,
        }
    }
}

/// The steps that remove a pod: look, deregister, delete. Any of them can still spare it.
#[derive(Clone, Debug)]
pub struct Removal {
    pub pod: Arc<PodFacts>,
    pub registry: Registry,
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
    pub failed_start: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpareIf {
    Busy,
    OnlineOrBusy,
    Registered,
}

impl SpareIf {
    pub fn applies_to(self, runner: &Runner) -> bool {
        match self {
            Self::Busy => runner.busy,
            Self::OnlineOrBusy => runner.online || runner.busy,
            Self::Registered => true,
        }
    }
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
}

impl Cause {
    /// Whether it is that of a runner whose pod the operator never saw go.
    pub fn is_of_a_stray(self) -> bool {
        matches!(self, Self::Orphan | Self::Unclaimed)
    }
}
