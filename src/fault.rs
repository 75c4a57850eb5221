//! A failed call to Kubernetes or GitHub, as far as it matters to a pool.

use jiff::Timestamp;

use crate::problem::{Problem, Reason};

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub problem: Problem,
}

impl Fault {
    /// That is a wait, and no failure.
    pub fn is_full_quota(&self) -> bool {
        self.problem.reason == Reason::WaitingForQuota
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// It did not happen.
    Refused,
    /// It did not happen, and may be tried again then.
    Throttled { until: Timestamp },
    /// It did not happen because the object had changed or gone. That is no one's problem.
    Overtaken,
    /// There was no clear answer: it may have happened.
    Unsure,
}
