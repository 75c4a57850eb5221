//! A pool at one moment: everything that planning and reporting go by.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    crd::{CacheStatus, Registration},
    github::{Runner, RunnerScope, scale_set::Job},
    pod::{Exit, PodFacts, marks::Marking},
    pool::{Bounds, Placement},
    problem::Problem,
    state::{
        Alteration, BudgetState, FallbackCause, Mismatch, PodFailure, PoolEvent, QuotaTurn, RetiredScaleSet, Retry,
        RetryKey, ScaleSetId, Stall, Starts, StrayKind, TemplateCheck, TokenKnowledge, Unplaced, Volume,
    },
};

#[derive(Debug)]
pub struct Snapshot {
    pub taken_at: Timestamp,
    /// The same moment by the wall clock.
    pub wall_time: Timestamp,
    /// When this leader first observed the pool.
    pub first_observed: Timestamp,
    pub bounds: Bounds,
    pub members: Vec<RunnerPod>,
    pub strays: Vec<Stray>,
    pub queue: Queue,
    /// How the scale set's statistics have long differed from its messages and runners.
    pub mismatch: Option<Mismatch>,
    /// The scale sets whose statistics are to be fetched through a new session.
    pub sessions_to_reopen: Vec<ScaleSetId>,
    /// The expectations: each pod that the watch has yet to show, and when to ask the API server about it.
    pub unseen: Vec<(Arc<str>, Timestamp)>,
    /// The same for the members that the watch does not show.
    pub unwatched: Vec<(Arc<str>, Timestamp)>,
    /// The subjects of the actions that have begun and not ended, but for creations.
    pub in_flight: BTreeSet<RetryKey>,
    pub creations_in_flight: usize,
    /// Whether a pod has gone since the last listing.
    pub unchecked_departures: bool,
    pub github_is_readable: bool,
    pub may_register: bool,
    /// Whether the namespace holds a credential that the jobs of some pod may be able to read.
    pub is_beside_credential: bool,
    pub token: Option<TokenKnowledge>,
    pub disruption_budget: BudgetState,
    /// Set if the pool has a cache, or may have volumes left of one.
    pub cache: Option<CacheView>,
    /// Why new pods go to the fallback, if they do.
    pub falling_back: Option<FallbackCause>,
    /// Whether one of them is to try the primary placement instead.
    pub may_probe: bool,
    /// Set while a ResourceQuota of the namespace is, or lately was, full.
    pub quota_turn: Option<QuotaTurn>,
    /// Since when a quota has kept the pool short.
    pub quota_wait_since: Option<Timestamp>,
    /// Whether the pool's scale set offers GitHub less than `maxRunners`.
    pub has_reduced_capacity: bool,
    /// Whether jobs take up all of `maxRunners`, or did a moment ago.
    pub is_at_max: bool,
    /// Whether the last listing of the pool's scope can be repeated at no cost while nothing changes.
    pub listing_is_cheap: bool,
    /// Of the template that new pods are made from.
    pub starts: Starts,
    /// Idle runners that GitHub may yet turn away.
    pub unproven: usize,
    /// Pods that have ended well, and that the next listing may show to have had no job.
    pub awaiting_verdict: usize,
    pub retries: BTreeMap<RetryKey, Retry>,
    /// False until a new leader has asked the API server for pods that its cache may lack.
    pub cache_is_trusted: bool,
    /// Whether the last attempt to create a pod succeeded.
    pub creation_works: bool,
    pub last_created_at: Option<Timestamp>,
    pub template_check: TemplateCheck,
    pub last_out_of_memory: Option<(Arc<str>, Exit, Timestamp)>,
    /// As notices. They may be over.
    pub recent_problems: Vec<Problem>,
    pub retired_scale_sets: Vec<RetiredScaleSet>,
    pub happenings: Vec<PoolEvent>,
    /// When time alone will change it.
    pub holds_until: Timestamp,
}

impl Snapshot {
    /// That of new pods.
    pub fn placement(&self) -> Placement {
        if self.falling_back.is_some() { Placement::Fallback } else { Placement::Primary }
    }

    pub fn count(&self, matches: impl Fn(&RunnerPod) -> bool) -> usize {
        self.members.iter().filter(|member| matches(member)).count()
    }

    pub fn online(&self) -> usize {
        self.count(|member| member.is_idle() || member.is_busy())
    }

    /// The pool's size: pods that run a job, or can take one now or soon.
    pub fn size(&self) -> usize {
        self.count(|member| member.is_starting() || member.is_idle() || member.is_busy()) + self.unseen.len()
    }
}

#[derive(Debug)]
pub struct CacheView {
    pub volumes: Vec<Volume>,
    pub first_wanted: Option<Timestamp>,
    /// `None` until the claims have been listed.
    pub next_listing: Option<Timestamp>,
    /// Why no volume is made for now.
    pub failure: Option<Problem>,
    /// So many pods are to get a new volume, and no used one.
    pub new_owed: usize,
    /// Only its counts of starts are current.
    pub starts: CacheStatus,
}

/// One of the pool's pods, joined to its runner.
#[derive(Clone, Debug)]
pub struct RunnerPod {
    pub pod: Arc<PodFacts>,
    pub state: State,
    pub runner: Option<Arc<Runner>>,
    pub registry: RunnerScope,
    pub registration: Registration,
    pub created_at: Timestamp,
    pub placement: Placement,
    pub unplaced: Option<Unplaced>,
    /// Whether it tries the primary placement while the pool is falling back.
    pub is_probe: bool,
    pub sight: Sight,
    /// Whether it is to be given the pool's label, annotations and owner.
    pub needs_adoption: bool,
    pub alteration: Option<Alteration>,
    /// Whether its alteration is one that patches do not undo.
    pub stays_altered: bool,
    pub stall: Option<Stall>,
    /// Since when it has been kept for its logs, by the wall clock.
    pub kept_since: Option<Timestamp>,
    /// Whether its removal has begun and not ended. A look at its runner may yet spare it.
    pub is_being_removed: bool,
    /// Whether a job in it would get all of `drainTimeout`.
    pub guarded: bool,
    /// Whether its hook is the best protection that a job has, even if `drainTimeout` has since been raised.
    pub relies_on_hook: bool,
    pub outdated: Option<Outdated>,
    /// Whether the runner would have the pod's name. Some images insist on their own.
    pub name_is_trusted: bool,
    /// Whether its runner has been seen, and no pod like it records that.
    pub should_note_match: bool,
    /// Whether its runner has taken a job, or stayed online long enough for GitHub to turn it away.
    pub is_established: bool,
    pub set: Option<WhichSet>,
    /// Whether an ephemeral runner restarts on the last job's disk.
    pub reuses_disk: bool,
    pub job: Option<Job>,
    pub job_is_over: bool,
    /// Whether its runner has had its one job, and can take no other.
    pub has_outlived_job: bool,
    /// The marks that the pod has, or was just given.
    pub marking: Marking,
}

impl RunnerPod {
    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting { .. })
    }

    /// Whether it has run for too long without matching a runner, and so may be starting for ever.
    pub fn never_matches(&self) -> bool {
        matches!(self.state, State::Starting { trouble: Some(PodFailure::NeverMatched), .. })
    }

    /// Since when it has waited for a gate or a node.
    pub fn unplaced_since(&self) -> Option<Timestamp> {
        if let (State::Starting { since, .. }, Some(_)) = (&self.state, self.unplaced) { Some(*since) } else { None }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle { .. })
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state, State::Busy | State::Leaving { busy: true, .. })
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving { .. })
    }

    pub fn runner_id(&self) -> Option<u64> {
        self.runner.as_ref().map(|runner| runner.id).or(self.pod.stamp.as_ref().and_then(|stamp| stamp.runner_id))
    }
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// Not online: not yet, not any more, or not that we know. `since` is its last step forward.
    Starting {
        since: Timestamp,
        trouble: Option<PodFailure>,
    },
    Idle {
        since: Timestamp,
        readings: u32,
    },
    Busy,
    /// The runner container ended well.
    Finished,
    Failed(PodFailure),
    /// Being deleted. `since` is when it last had a reason to stay.
    Leaving {
        busy: bool,
        since: Timestamp,
        stopped: bool,
    },
}

/// How well GitHub's side of a pod can be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// The last attempt to list succeeded, and speaks of this moment or later.
    Current(Timestamp),
    /// The last listing lacks the runner, and only another can say whether it slipped between pages.
    Doubtful,
    Lost,
    /// It is in a scope or a GitHub that the pool has left and can no longer read.
    Abandoned {
        since: Timestamp,
    },
}

/// The scale set that a pod's runner is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhichSet {
    Current,
    Former,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    Revision,
    Age,
    /// It has the fallback's placement, and the primary one is to be used again.
    Placement,
}

/// A runner with no live pod that is, or may be, the pool's. Foreign runners are not even listed here.
#[derive(Clone, Debug)]
pub struct Stray {
    pub runner: Arc<Runner>,
    pub registry: RunnerScope,
    pub kind: StrayKind,
    /// For how long every reading has shown it so, and not busy. `None` while GitHub cannot be read.
    pub seen_for: Option<SignedDuration>,
    /// Whether GitHub has refused to prune this orphan as busy, which it may go on doing for hours.
    pub was_refused: bool,
}

/// Jobs that wait for a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Estimated(usize),
    /// `unplaced` jobs run, by GitHub's count, on runners that the pool does not know to be busy.
    Known {
        waiting: usize,
        unplaced: usize,
    },
    /// The listener is down, or someone else holds its session.
    Unknown,
}

impl Queue {
    pub fn waiting(self) -> usize {
        match self {
            Self::Estimated(waiting) | Self::Known { waiting, .. } => waiting,
            Self::Unknown => 0,
        }
    }
}
