//! When a pool's credential is read, and whether the pool may register runners with it.

mod exposure;

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::{
    backoff::Backoff,
    clock::Instant,
    fault::{Fault, FaultKind},
    github::{Failure, RunnerScope},
    pool::{Mode, Pool},
    problem::{Problem, Reason},
    reconcile::{
        actions::{ActionQueue, Effect, Outcome},
        advice::Advice,
        context::Context,
    },
};

pub(crate) use self::exposure::advise_on_exposure;

/// Secrets are read by name and never watched, so this is how long a change can go unnoticed.
const MAX_UNREAD: SignedDuration = SignedDuration::from_mins(1);
const MAX_UNREAD_WHILE_BROKEN: SignedDuration = SignedDuration::from_secs(10);

/// Reads the pool's credential, and polls the runners of each of these scopes that it may be used for.
#[derive(Clone, Debug)]
pub struct ReadCredential(pub BTreeSet<RunnerScope>);

pub trait CredentialApi {
    /// Which scopes are polled is decided by the caller. This call only chooses the credential for each scope's poller.
    async fn connect(&self, scopes: &BTreeSet<RunnerScope>) -> CredentialEffect;
}

#[derive(Clone, Debug)]
pub enum CredentialEffect {
    Unchanged,
    Changed,
    /// The call failed, which says nothing about the credential.
    Unreadable(Fault),
    /// The credential is missing, malformed or not allowed.
    Unusable(Problem),
}

impl ReadCredential {
    pub(crate) async fn perform(&self, world: &impl CredentialApi) -> CredentialEffect {
        world.connect(&self.0).await
    }
}

#[derive(Debug, Default)]
pub(crate) struct CredentialState {
    health: Health,
    /// The read that is in flight or last ended. `None` if the credential is to be read at once.
    last_read: Option<Read>,
    /// Whether the credential has been read since the spec changed, GitHub rejected it, or the pool came to use another
    /// scope.
    is_current: bool,
    /// Whether the pool was connected to its own scope when the last read began.
    was_connected: bool,
    /// How many reads in a row began with the credential missing or rejected.
    failed_reads: u32,
    /// Until when the API server has asked the operator to wait.
    throttled_until: Option<Instant>,
}

#[derive(Debug, Default)]
enum Health {
    #[default]
    Usable,
    /// The credential cannot be read just now, and what was read before still serves.
    /// One failed read is not shown.
    Stale(Option<Problem>),
    /// What was read before, if anything, serves only to clean up.
    Unusable(Problem),
}

#[derive(Debug)]
struct Read {
    began: Instant,
    /// The scopes that were in use then, whether or not the credential was allowed there.
    scopes: BTreeSet<RunnerScope>,
}

impl CredentialState {
    pub fn is_unusable(&self) -> bool {
        matches!(self.health, Health::Unusable(_))
    }

    /// Whether the last read failed, so that the pool goes on with what may since have been replaced.
    pub fn is_stale(&self) -> bool {
        matches!(self.health, Health::Stale(_))
    }

    /// Whether the pool waits for a read. Meanwhile it adds and removes no runner, and its status stays as it is.
    pub fn is_awaited(&self, pool: &Pool) -> bool {
        !self.is_current && self.throttled_until.is_none() && pool.mode != Mode::Deleted
    }

    pub fn may_register(&self, pool: &Pool) -> bool {
        !self.is_unusable() && !self.is_awaited(pool)
    }

    /// Has the credential read again at once, because the spec has changed or GitHub has rejected it.
    pub fn invalidate(&mut self) {
        self.last_read = None;
        self.is_current = false;
    }

    /// A pool that comes to use another scope needs the credential again, to connect there.
    pub fn follow_scopes(&mut self, in_use: &BTreeSet<RunnerScope>) {
        match &mut self.last_read {
            Some(read) if in_use.is_subset(&read.scopes) => read.scopes.retain(|scope| in_use.contains(scope)),
            _ => self.invalidate(),
        }
    }

    /// Returns whether calls that failed before may work now.
    pub fn take_in(&mut self, outcome: &Outcome) -> bool {
        if outcome.fault().is_some_and(|fault| fault.problem.reason == Reason::CredentialRejected) {
            self.invalidate();
        }
        let [Effect::Credential(effect)] = &outcome.effects[..] else { return false };
        let was_unusable = self.is_unusable();
        self.is_current = self.last_read.is_some();
        self.throttled_until = None;
        match effect.clone() {
            CredentialEffect::Unchanged | CredentialEffect::Changed => {
                self.health = Health::Usable;
                return was_unusable || matches!(effect, CredentialEffect::Changed);
            }
            CredentialEffect::Unreadable(Fault { kind: FaultKind::Throttled { until }, problem }) => {
                self.throttled_until = Some(until);
                if !was_unusable {
                    self.health =
                        if self.was_connected { Health::Stale(Some(problem)) } else { Health::Unusable(problem) };
                }
            }
            // A blip of the API server is no reason to stop using what was read before.
            CredentialEffect::Unreadable(Fault { kind: FaultKind::Unsure, problem }) if self.was_connected => {
                let message = format!("{problem} The pool goes on with the credential that it read last.");
                match self.health {
                    Health::Usable => self.health = Health::Stale(None),
                    Health::Stale(_) => self.health = Health::Stale(Some(problem.reason.because(message).as_notice())),
                    Health::Unusable(_) => {}
                }
            }
            CredentialEffect::Unreadable(Fault { problem, .. }) | CredentialEffect::Unusable(problem) => {
                self.health = Health::Unusable(problem);
            }
        }
        false
    }

    pub fn advise(&self, pool: &Pool, advice: &mut Advice) {
        advice.forbid_creation |= !self.may_register(pool);
        if self.is_unusable() {
            // Jobs that this pool will make no pod for are better left to another cluster's set.
            advice.limit_jobs(0);
        }
        if let Health::Stale(Some(problem)) | Health::Unusable(problem) = &self.health {
            advice.show([problem.clone()]);
        }
    }

    pub fn plan(&mut self, context: Context, scopes: &BTreeSet<RunnerScope>, queue: &mut ActionQueue) {
        let Context { pool, clock, observed, .. } = context;
        // A deleted pool goes on with the credential that it last held, since its Secret may be gone too.
        if pool.mode == Mode::Deleted {
            return;
        }
        queue.awaits_credential = self.is_awaited(pool);
        let own = observed.reading(&pool.runner_scope());
        let failure = own.and_then(|reading| reading.error.as_ref()).map(|error| &error.failure);
        let is_broken = !matches!(self.health, Health::Usable)
            || matches!(failure, Some(Failure::Unauthorized(_) | Failure::Forbidden(_)));
        let usual = pool.period.min(MAX_UNREAD);
        let interval =
            if is_broken { Backoff::up_to(usual.min(MAX_UNREAD_WHILE_BROKEN)).after(self.failed_reads) } else { usual };
        let due = self.throttled_until.or(self.last_read.as_ref().map(|read| read.began + interval));
        if queue.add_at(due.unwrap_or(clock.now), ReadCredential(scopes.clone())) {
            self.last_read = Some(Read { began: clock.now, scopes: scopes.clone() });
            self.was_connected = own.is_some();
            self.failed_reads = if is_broken { self.failed_reads.saturating_add(1) } else { 0 };
        }
    }
}
