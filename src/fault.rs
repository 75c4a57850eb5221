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
    /// It did not happen.
    Refused,
    /// It did not happen, since a ResourceQuota has no room for the pod. That is a wait, and no failure.
    FullQuota(Shortage),
    /// It did not happen, and may be tried again then.
    Throttled { until: Instant },
    /// It did not happen because the object had changed or gone. That is no one's problem.
    Overtaken,
    /// There was no clear answer: it may have happened.
    Unsure,
}

/// Which quota lacks which resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// The hash of its name.
    quota: u64,
    /// For each of `RESOURCES`, and then for any other.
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

    /// Whether the same room would serve both.
    pub fn overlaps(self, other: Self) -> bool {
        self.quota == other.quota && self.lacks.into_iter().zip(other.lacks).any(|(one, other)| one && other)
    }
}
