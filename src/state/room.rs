//! What is remembered of the room that a pool's pods find, and of its falling back.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use crate::problem::Problem;

#[derive(Debug, Default)]
pub(crate) struct Room {
    /// Pods that have got a node since the last snapshot.
    pub newly_placed: u32,
    /// Whether a pod has ended or gone since the namespace's quota queue was last told.
    pub has_freed_quota: bool,
    /// Since when a quota has kept the pool short, and what it lacks.
    pub quota_wait: Option<(Timestamp, Problem)>,
    pub reduced: Option<ReducedCapacity>,
    /// The last pod to be replaced for finding no node, and when that was decided.
    pub replaced: Option<(Arc<str>, Timestamp)>,
    /// [`Timestamp::MAX`] for as long as jobs take up all of `maxRunners`.
    pub at_max_until: Option<Timestamp>,
    /// The maximum that they took up.
    pub max_reached: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReducedCapacity {
    /// How many jobs are taken beyond the pods that have a node.
    pub extra: usize,
    pub placed: usize,
    /// When a pod last waited for room.
    pub last_waited: Timestamp,
}

/// Why a pod has no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unplaced {
    Gated,
    Unschedulable,
}

#[derive(Debug, Default)]
pub(crate) struct FallbackState {
    /// While new pods go to the fallback.
    pub current: Option<FallingBack>,
    /// How often the primary placement has failed without a long rest between, and when it last did.
    pub failures: u32,
    pub failed_at: Option<Timestamp>,
    /// When it lost its latest jobs, oldest first.
    pub losses: VecDeque<Timestamp>,
}

#[derive(Clone, Debug)]
pub(crate) struct FallingBack {
    pub cause: FallbackCause,
    /// A primary pod from after this time is a probe.
    pub since: Timestamp,
    pub probe_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FallbackCause {
    NoNode,
    FailedStarts(Problem),
    LostJobs,
    /// A new leader found pods with the fallback's placement.
    Inherited,
}
