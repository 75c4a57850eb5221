//! The re-runs that a pool owes: when to ask about each run, and what comes of the answers.
//!
//! What is owed is in the status, so that it outlasts the process. GitHub's `run_attempt` keeps a re-run from being
//! made twice: a run is read before every request, and a job of an earlier attempt is owed nothing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    Call, News, Observation,
    decision::{self, Decision, Standing},
    ledger::Ledger,
};
use crate::{
    backoff::backoff,
    crd::{FailedJob, Rerun, RerunState},
    github::{
        Endpoint, Error, Failure,
        workflows::{EndedRun, RerunAnswer, RerunOf, RunReading, RunRef},
    },
    observe::Clock,
    pool::{Mode, Pool},
    problem::{Problem, Reason, excerpt},
};

const MAX_READ_INTERVAL: SignedDuration = SignedDuration::from_mins(1);
/// Even readings that cost no quota count towards GitHub's 900 a minute.
const TIME_PER_RUN: SignedDuration = SignedDuration::from_millis(500);
const MAX_CALLS_IN_FLIGHT: usize = 4;
/// It is also how long a re-run can lag behind the end of an outage.
const MAX_BACKOFF: SignedDuration = SignedDuration::from_secs(20);
/// A refusal costs quota, and lasts until a person acts.
const MAX_BACKOFF_WHEN_REFUSED: SignedDuration = SignedDuration::from_mins(5);
/// A request that got no answer has landed by then, if it ever does.
const MAX_TIME_IN_FLIGHT: SignedDuration = SignedDuration::from_secs(20);
/// A re-run that came days late, once a permission was granted, would be a surprise.
const MAX_TIME_REFUSED: SignedDuration = SignedDuration::from_hours(24);
/// GitHub runs nothing again that is older.
const MAX_TIME_OWED: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_MESSAGE: usize = 200;
pub(super) const POOL_DELETED: &str = "The pool was deleted.";

#[derive(Default)]
pub(super) struct Reruns(BTreeMap<RunRef, Watch>);

#[derive(Default)]
struct Watch {
    /// `None` asks at once.
    read_at: Option<Timestamp>,
    is_in_flight: bool,
    etag: Option<String>,
    /// Whether an earlier request got no answer.
    may_have_begun: bool,
    failures: u32,
    /// The last, and when the first came.
    refusal: Option<(Error, Timestamp)>,
}

impl Watch {
    /// Returns how long to wait.
    fn fail(&mut self, error: &Error, now: Timestamp) -> SignedDuration {
        self.failures = self.failures.saturating_add(1);
        // The pool names a rejected credential by itself, and no permission would cure it.
        if !error.is_lasting() || matches!(error.failure, Failure::Unauthorized(_)) {
            return backoff(self.failures, MAX_BACKOFF);
        }
        self.refusal = Some((error.clone(), self.refusal.as_ref().map_or(now, |(_, since)| *since)));
        backoff(self.failures, MAX_BACKOFF_WHEN_REFUSED)
    }

    fn why_give_up(&self, now: Timestamp) -> Option<&'static str> {
        let (error, _) = self.refusal.as_ref().filter(|(_, since)| now.duration_since(*since) > MAX_TIME_REFUSED)?;
        Some(if error.failure == Failure::NotFound {
            "GitHub has not shown the run for a day. It was deleted, or the credential may not see it."
        } else {
            "GitHub has refused the credential for a day."
        })
    }
}

/// All that an answer can change.
pub(super) struct Books<'a> {
    pub seen: &'a Observation<'a>,
    pub clock: &'a Clock,
    pub ledger: &'a Ledger,
    pub failed: &'a mut [FailedJob],
    pub news: &'a mut News,
}

pub(crate) fn run_of(job: &FailedJob) -> Option<RunRef> {
    RunRef::new(job.repository.as_deref()?, job.run?)
}

/// What a pool owes for a job that has just failed.
pub(super) fn owed_for(pool: &Pool, job: &FailedJob) -> Option<Rerun> {
    pool.rerun_policy.as_ref().filter(|_| job.cause.is_a_loss())?;
    Some(Rerun { state: RerunState::Owed, message: None })
}

/// Whether `owner`, which lost a job of the run, lets a pool at `github` run it again.
pub(crate) fn may_rerun_for(owner: &Pool, github: &Endpoint, run: &RunRef, ended: &EndedRun) -> bool {
    let policy = owner.rerun_policy.as_ref().filter(|_| owner.endpoint == *github && run.is_in(&owner.scope));
    policy
        .is_some_and(|policy| policy.allows(&ended.workflow_file) && decision::last_attempt(ended) <= policy.max_reruns)
}

impl Reruns {
    pub fn problem(&self) -> Option<Problem> {
        let refusals = self.0.iter().filter_map(|(run, watch)| Some((run, &watch.refusal.as_ref()?.0)));
        let (run, refusal) = refusals.min_by_key(|(_, refusal)| refusal.failure == Failure::NotFound)?;
        let what = if refusal.failure == Failure::NotFound {
            format!("GitHub does not show {run}. Either it was deleted, or the credential may not see it and needs")
        } else {
            format!("Lost jobs are not run again: {refusal}. The credential needs")
        };
        Some(Reason::RerunRefused.because(format!(
            "{what} the repository permission \"Actions: write\", or repo on a classic token. Each re-run stays owed \
             for a day."
        )))
    }

    /// Asks about the runs that are due.
    pub fn plan(&mut self, books: &mut Books) {
        let (pool, clock) = (books.seen.pool, books.clock);
        for job in books.failed.iter_mut().filter(|job| job.is_owed()) {
            let run = run_of(job).filter(|run| run.is_in(&pool.scope) && pool.names.is_own(&job.pod));
            let refused = run.as_ref().and_then(|run| self.0.get(run)?.why_give_up(clock.now));
            let why_not = match refused {
                _ if pool.mode == Mode::Deleted => POOL_DELETED,
                _ if pool.rerun_policy.is_none() => "rerunLostJobs has been turned off.",
                _ if run.is_none() => "It is not known to be a job of this pool's runner and scope.",
                Some(why) => why,
                None if clock.wall_time.duration_since(job.ended_at) > MAX_TIME_OWED => {
                    "The run has not ended within GitHub's 30 days."
                }
                None => continue,
            };
            settle(job, RerunState::Skipped, why_not, books.news);
        }
        let owed: BTreeSet<_> = books.failed.iter().filter(|job| job.is_owed()).filter_map(run_of).collect();
        self.0.retain(|run, watch| watch.is_in_flight || owed.contains(run));
        owed.into_iter().for_each(|run| _ = self.0.entry(run).or_default());

        let room = MAX_CALLS_IN_FLIGHT.saturating_sub(self.0.values().filter(|watch| watch.is_in_flight).count());
        let is_due = |watch: &Watch| !watch.is_in_flight && watch.read_at.is_none_or(|at| clock.has_reached(at));
        let mut due: Vec<_> = self.0.iter_mut().filter(|(_, watch)| books.seen.may_call && is_due(watch)).collect();
        due.sort_by_key(|(_, watch)| watch.read_at);
        for (run, watch) in due.into_iter().take(room) {
            watch.is_in_flight = true;
            books.news.calls.push(Call::ReadRun { run: run.clone(), etag: watch.etag.clone() });
        }
    }

    /// Ends the run's call, and says when to read it next.
    fn end_call<T>(&mut self, run: &RunRef, result: &Result<T, Error>, books: &Books) -> Option<&mut Watch> {
        let runs = i32::try_from(self.0.len()).unwrap_or(i32::MAX);
        let interval = books.seen.pool.period.min(MAX_READ_INTERVAL).max(TIME_PER_RUN.saturating_mul(runs));
        let (watch, now) = (self.0.get_mut(run)?, books.clock.now);
        watch.is_in_flight = false;
        watch.read_at = Some(match result.as_ref().map_err(|error| (error, error.retry_at())) {
            Ok(_) => now + interval,
            Err((_, Some(until))) => until.max(now + interval),
            Err((error, None)) => now + watch.fail(error, now).max(interval),
        });
        Some(watch)
    }

    pub fn take_reading(&mut self, run: &RunRef, result: Result<RunReading, Error>, books: &mut Books) {
        let Some(watch) = self.end_call(run, &result, books) else { return };
        match result {
            Ok(RunReading::Open { etag }) => {
                (watch.etag, watch.failures, watch.refusal) = (etag, 0, None);
                // Only a run that had ended was asked for.
                for job in owed_in(books.failed, run).filter(|job| is_requested(job)) {
                    settle(job, RerunState::Done, "The run has begun again.", books.news);
                }
            }
            Ok(RunReading::Ended(ended)) => {
                watch.etag = None;
                if let Some(what) = judge(run, &ended, books) {
                    watch.is_in_flight = true;
                    watch.may_have_begun = owed_in(books.failed, run).any(|job| is_requested(job));
                    set_state(books.failed, run, RerunState::Requested);
                    books.news.calls.push(Call::Rerun { run: run.clone(), what });
                }
            }
            Err(_) => {}
        }
    }

    pub fn take_answer(&mut self, run: &RunRef, what: RerunOf, result: Result<RerunAnswer, Error>, books: &mut Books) {
        let Some(watch) = self.end_call(run, &result, books) else { return };
        let (state, message) = match (result, what) {
            (Ok(RerunAnswer::Begun), RerunOf::FailedJobs) => {
                (RerunState::Done, "The run's failed jobs were run again.".into())
            }
            (Ok(RerunAnswer::Begun), RerunOf::Job(_)) => {
                (RerunState::Done, "It was run again alone, since other jobs of the run failed by themselves.".into())
            }
            (Ok(RerunAnswer::Refused(why)), _) if !watch.may_have_begun => {
                (RerunState::Skipped, format!("GitHub refuses: {why}"))
            }
            (Err(error), _) if error.is_transient() => {
                watch.read_at = watch.read_at.max(Some(books.clock.now + MAX_TIME_IN_FLIGHT));
                return;
            }
            // The next reading shows whether the earlier request began it.
            (Ok(RerunAnswer::AlreadyRunning), _) if watch.may_have_begun => return,
            _ => return set_state(books.failed, run, RerunState::Owed),
        };
        (watch.failures, watch.refusal) = (0, None);
        owed_in(books.failed, run)
            .filter(|job| is_requested(job))
            .for_each(|job| settle(job, state, &message, books.news));
    }
}

/// Settles what the reading settles, and returns the re-run to ask for.
fn judge(run: &RunRef, ended: &EndedRun, books: &mut Books) -> Option<RerunOf> {
    let mut lost = BTreeSet::new();
    for job in owed_in(books.failed, run) {
        let (state, message) = match decision::standing(ended, &job.pod) {
            Standing::Failed => {
                lost.insert(job.pod.clone());
                continue;
            }
            Standing::Unconfirmed => {
                (RerunState::Skipped, "GitHub does not confirm that this runner had a job of the run.")
            }
            Standing::Succeeded => (RerunState::Skipped, "The job has succeeded all the same."),
            Standing::Overtaken if is_requested(job) => (RerunState::Done, "The run has begun again."),
            Standing::Overtaken => (RerunState::Skipped, "The run has already been run again."),
        };
        settle(job, state, message, books.news);
    }
    // Another job of the run may yet turn out to be lost too.
    let is_unrecorded = decision::failures(ended)
        .filter_map(|job| job.runner_name.as_deref())
        .any(|name| books.ledger.awaits(name) && !books.failed.iter().any(|recorded| recorded.pod == name));
    let policy =
        books.seen.pool.rerun_policy.as_ref().filter(|_| !lost.is_empty() && !is_unrecorded && books.seen.may_call)?;
    lost.extend((books.seen.lost_elsewhere)(run));
    match decision::decide(ended, policy, |runner| lost.contains(runner)) {
        Decision::Rerun(what) => Some(what),
        Decision::Skip(why) => {
            owed_in(books.failed, run).for_each(|job| settle(job, RerunState::Skipped, &why, books.news));
            None
        }
    }
}

fn owed_in<'a>(failed: &'a mut [FailedJob], run: &RunRef) -> impl Iterator<Item = &'a mut FailedJob> {
    failed.iter_mut().filter(|job| job.run == Some(run.id) && job.is_owed() && run_of(job).as_ref() == Some(run))
}

fn is_requested(job: &FailedJob) -> bool {
    job.rerun.as_ref().is_some_and(|rerun| rerun.state == RerunState::Requested)
}

fn set_state(failed: &mut [FailedJob], run: &RunRef, state: RerunState) {
    owed_in(failed, run).for_each(|job| job.rerun = Some(Rerun { state, message: None }));
}

pub(super) fn settle(job: &mut FailedJob, state: RerunState, message: &str, news: &mut News) {
    job.rerun = Some(Rerun { state, message: Some(excerpt(message, MAX_MESSAGE)) });
    news.settled.push(job.clone());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::github::{Operation, Scope};

    fn error(failure: Failure) -> Error {
        Error { operation: Operation::ReadRun, scope: Scope::Organization("acme".into()), failure }
    }

    fn hour(hour: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour)
    }

    #[test]
    fn only_a_refusal_makes_a_run_wait_for_minutes() {
        let longest = |failure| {
            let (mut watch, error) = (Watch::default(), error(failure));
            (0..20).map(|_| watch.fail(&error, hour(0)).as_secs()).max().unwrap()
        };
        let failures = [Failure::Unavailable, Failure::Unauthorized, Failure::Forbidden].map(|kind| kind("no".into()));
        assert_eq!(failures.map(longest), [20, 20, 300]);
    }

    #[test]
    fn the_day_counts_from_the_first_refusal_and_a_missing_run_may_have_been_deleted() {
        let mut watch = Watch::default();
        for at in [100, 120] {
            watch.fail(&error(Failure::NotFound), hour(at));
        }
        assert_eq!(watch.why_give_up(hour(123)), None);
        assert!(watch.why_give_up(hour(125)).unwrap().contains("deleted"));
        let reruns = Reruns([(RunRef::new("acme/app", 7).unwrap(), watch)].into());
        assert!(reruns.problem().unwrap().message.contains("run 7 of acme/app. Either it was deleted"));
    }
}
