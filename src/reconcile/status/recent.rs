//! Problems that the operator mends so soon that nobody would see them, although their cause may remain.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    problem::{Problem, Reason},
};

const MEMORY: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct RecentProblems(BTreeMap<Reason, (Problem, Instant)>);

impl RecentProblems {
    /// The first message of a reason stays for a while, so that each further pod costs no status write.
    pub fn note(&mut self, problem: Problem, now: Instant) {
        self.0.retain(|_, (_, since)| now < *since + MEMORY);
        self.0.entry(problem.reason).or_insert((problem.as_notice(), now));
    }

    pub fn notices(&self, now: Instant) -> Vec<Problem> {
        self.0.values().filter(|(_, since)| now < *since + MEMORY).map(|(problem, _)| problem.clone()).collect()
    }
}
