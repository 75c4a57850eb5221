//! When a pool's credential is read, and whether the pool may register runners with it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{ConnectError, Connected};
use crate::{
    backoff::backoff,
    fault::{Fault, FaultKind},
    github::{Failure, RunnerScope, poller::Reading},
    pool::Pool,
    problem::Problem,
};

/// Secrets are read by name and never watched, so this is how long a change can go unnoticed.
const MAX_UNREAD: SignedDuration = SignedDuration::from_mins(1);
const MAX_UNREAD_WHILE_BROKEN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Credential {
    health: Health,
    /// `None` if it is to be read at once.
    last_read: Option<Read>,
    /// Reads in a row after which it was missing or rejected.
    failed_reads: u32,
    /// Until when the API server has asked the operator to wait.
    throttled_until: Option<Timestamp>,
}

#[derive(Debug, Default)]
enum Health {
    #[default]
    Usable,
    /// It cannot be read just now, and what was read before still serves.
    Stale(Problem),
    /// What was read before, if anything, serves only to clean up.
    Unusable(Problem),
}

#[derive(Debug)]
struct Read {
    at: Timestamp,
    /// The scopes that were in use then, whether or not the credential was allowed there.
    scopes: BTreeSet<RunnerScope>,
}

impl Credential {
    /// What is wrong with it, short of GitHub's opinion.
    pub fn problem(&self) -> Option<Problem> {
        match &self.health {
            Health::Usable => None,
            Health::Stale(problem) | Health::Unusable(problem) => Some(problem.clone()),
        }
    }

    pub fn bars_registration(&self) -> bool {
        matches!(self.health, Health::Unusable(_))
    }

    /// Has it read at the next reconcile, because the spec has changed or GitHub has rejected it.
    pub fn invalidate(&mut self) {
        self.last_read = None;
    }

    /// A pool that comes to use another scope needs the credential again, to connect there.
    pub fn follow_scopes(&mut self, in_use: &BTreeSet<RunnerScope>) {
        self.last_read.take_if(|read| !in_use.is_subset(&read.scopes));
        if let Some(read) = &mut self.last_read {
            read.scopes.retain(|scope| in_use.contains(scope));
        }
    }

    /// `own` is the reading of the pool's own scope, if the pool is connected there.
    pub fn next_read(&self, pool: &Pool, own: Option<&Reading>) -> Timestamp {
        if let Some(until) = self.throttled_until {
            return until;
        }
        let Some(read) = &self.last_read else { return Timestamp::MIN };
        let usual = pool.period.min(MAX_UNREAD);
        if self.is_broken(own) {
            read.at + backoff(self.failed_reads, usual.min(MAX_UNREAD_WHILE_BROKEN))
        } else {
            read.at + usual
        }
    }

    fn is_broken(&self, own: Option<&Reading>) -> bool {
        let failure = own.and_then(|reading| reading.error.as_ref()).map(|error| &error.failure);
        !matches!(self.health, Health::Usable)
            || matches!(failure, Some(Failure::Unauthorized(_) | Failure::Forbidden(_)))
    }

    /// Takes in a read that began at `at`. Returns whether calls that failed before it may work now.
    pub fn record(
        &mut self,
        result: Result<Connected, ConnectError>,
        scopes: &BTreeSet<RunnerScope>,
        own: Option<&Reading>,
        at: Timestamp,
    ) -> bool {
        self.failed_reads = if self.is_broken(own) { self.failed_reads.saturating_add(1) } else { 0 };
        self.last_read = Some(Read { at, scopes: scopes.clone() });
        self.throttled_until = None;
        let was_barred = self.bars_registration();
        match result {
            Ok(connected) => {
                self.health = Health::Usable;
                return was_barred || connected == Connected::WithNewCredential;
            }
            Err(ConnectError::Unreadable(Fault { kind: FaultKind::Throttled { until }, problem })) => {
                self.throttled_until = Some(until);
                if !was_barred {
                    self.health = if own.is_some() { Health::Stale(problem) } else { Health::Unusable(problem) };
                }
            }
            // A blip of the API server is no reason to stop using what was read before.
            Err(ConnectError::Unreadable(Fault { kind: FaultKind::Unsure, .. })) if own.is_some() => {}
            Err(ConnectError::Unreadable(Fault { problem, .. }) | ConnectError::Unusable(problem)) => {
                self.health = Health::Unusable(problem);
            }
        }
        false
    }
}
