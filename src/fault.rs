//! A failed call to Kubernetes or GitHub, as far as it matters to a pool.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{clock::Instant, problem::Problem};

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub problem: Problem,
}

impl Fault {
    pub fn is_full_quota(&self) -> bool {
        matches!(self.kind, FaultKind::FullQuota(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The call did not happen.
    Refused,
    /// The call did not happen, since the pod would exceed a ResourceQuota. The pool waits, and does not count a
    /// failure.
    FullQuota(Shortage),
    /// The call did not happen, and may be tried again then.
    Throttled { until: Instant },
    /// The call did not happen because the object had changed or gone. That is no one's problem.
    Overtaken,
    /// There was no clear answer: the call may have happened.
    Unsure,
}

/// Which quota lacks which resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// The hash of the quota's name.
    quota: u64,
    /// Whether the quota lacks each of `RESOURCES`. The last entry stands for any other resource.
    lacks: [bool; 5],
}

impl Shortage {
    const RESOURCES: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];

    /// `resources` have a quota's names for them, such as `requests.cpu`.
    pub fn new<'a>(quota: &str, resources: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hasher = DefaultHasher::new();
        let mut lacks = [false; 5];
        quota.hash(&mut hasher);
        for resource in resources {
            let place = Self::RESOURCES.iter().position(|known| resource.rsplit(['.', '/']).next() == Some(known));
            lacks[place.unwrap_or(Self::RESOURCES.len())] = true;
        }
        Self { quota: hasher.finish(), lacks }
    }

    /// Whether both lack the same resource of the same quota.
    pub fn overlaps(self, other: Self) -> bool {
        self.quota == other.quota && self.lacks.into_iter().zip(other.lacks).any(|(one, other)| one && other)
    }
}
