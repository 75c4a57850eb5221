//! Jobs that a message has told of before their pod was seen. No listing need ever show that a runner has one.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    github::scale_set::{Job, JobEvent},
};

/// A pod that has not shown by then has gone.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(10);
const MAX_JOBS: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct EarlyJobs(BTreeMap<String, (Job, Instant)>);

impl EarlyJobs {
    /// Takes in a message about a runner whose pod is not known.
    pub fn read(&mut self, message: &JobEvent, now: Instant) {
        self.0.retain(|_, (_, told_at)| now < *told_at + MAX_AGE);
        match message {
            JobEvent::Started { runner, job, .. } if self.0.len() < MAX_JOBS => {
                self.0.insert(runner.clone(), (job.clone(), now))
            }
            JobEvent::Started { .. } | JobEvent::Described { .. } => None,
            JobEvent::Completed { runner, .. } => self.0.remove(runner),
        };
    }

    pub fn take(&mut self, pod: &str) -> Option<Job> {
        self.0.remove(pod).map(|(job, _)| job)
    }
}
