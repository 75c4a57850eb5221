//! Calls about a run that keep failing: how long to wait, what the pool says, and when to give up.

use jiff::SignedDuration;

use crate::{
    backoff::Backoff,
    clock::Instant,
    github::{Error, Failure, Operation, workflows::RunRef},
    problem::{Problem, Reason},
};

/// It is also how long a re-run can lag behind the end of an outage.
const MAX_BACKOFF: SignedDuration = SignedDuration::from_secs(20);
/// A refusal costs quota, and lasts until a person acts.
const MAX_BACKOFF_WHEN_REFUSED: SignedDuration = SignedDuration::from_mins(5);
/// A re-run that came days late, once a permission was granted, would be a surprise.
const MAX_TIME_FAILING: SignedDuration = SignedDuration::from_hours(24);
/// This many failures in a row are shown as a problem of the pool.
const FAILURES_TO_SHOW: u32 = 5;
/// Nor is a rate limit that holds a call back for longer.
const MAX_SILENT_WAIT: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Setback {
    last: Error,
    since: Instant,
    failures: u32,
    is_shown: bool,
    /// Whether a request to re-run has failed, which a good reading does not mend.
    pub is_of_rerun: bool,
}

impl Setback {
    /// Adds a failure to those before it.
    pub fn after(earlier: Option<Self>, error: &Error, now: Instant) -> Self {
        let mut setback = earlier.unwrap_or(Self {
            last: error.clone(),
            since: now,
            failures: 0,
            is_shown: false,
            is_of_rerun: false,
        });
        setback.last = error.clone();
        setback.failures = setback.failures.saturating_add(1);
        setback.is_of_rerun |= error.operation == Operation::Rerun;
        setback.is_shown |=
            setback.is_refusal() || setback.failures >= FAILURES_TO_SHOW || setback.wait(now) > MAX_SILENT_WAIT;
        setback
    }

    /// A rejected credential is none: it may be in the middle of its rotation, and the pool names it by itself.
    fn is_refusal(&self) -> bool {
        self.last.is_lasting() && !matches!(self.last.failure, Failure::Unauthorized(_))
    }

    pub fn wait(&self, now: Instant) -> SignedDuration {
        match self.last.retry_at() {
            Some(until) => until.duration_since(now),
            None if self.is_refusal() => Backoff::up_to(MAX_BACKOFF_WHEN_REFUSED).after(self.failures),
            None => Backoff::up_to(MAX_BACKOFF).after(self.failures),
        }
    }

    pub fn why_give_up(&self, now: Instant) -> Option<String> {
        (now.duration_since(self.since) > MAX_TIME_FAILING).then(|| {
            if self.is_run_missing() {
                "GitHub has not shown the run for a day. It was deleted, or the credential may not see it.".into()
            } else {
                format!("Calls about the run have failed for a day: {}.", self.last.failure)
            }
        })
    }

    pub fn is_run_missing(&self) -> bool {
        self.last.operation == Operation::ReadRun && self.last.failure == Failure::NotFound
    }

    pub fn problem(&self, run: &RunRef) -> Option<Problem> {
        const RIGHT: &str = "the repository permission \"Actions: write\", or repo on a classic token";
        let error = self.is_shown.then_some(&self.last)?;
        let what = match error.failure {
            _ if self.is_run_missing() => format!(
                "GitHub does not show {run}. Either it was deleted, or the credential may not see it and needs {RIGHT}"
            ),
            Failure::Forbidden(_) | Failure::NotFound => {
                format!("Lost jobs are not run again: {error}. The credential needs {RIGHT}")
            }
            _ => format!(
                "The lost jobs of {run} are not run again yet: {error}. The operator keeps trying; re-run them by hand \
                 if they cannot wait"
            ),
        };
        Some(Reason::RerunRefused.because(format!("{what}. Each re-run stays owed for a day.")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::github::Scope;

    fn hour(hour: i64) -> Instant {
        Instant::EPOCH + SignedDuration::from_hours(hour)
    }

    /// After a reading has failed at each of these hours.
    fn setback(failure: Failure, hours: &[i64]) -> Setback {
        let error = Error { operation: Operation::ReadRun, scope: Scope::Organization("acme".into()), failure };
        hours.iter().fold(None, |earlier, &at| Some(Setback::after(earlier, &error, hour(at)))).unwrap()
    }

    fn message(setback: &Setback) -> Option<String> {
        Some(setback.problem(&RunRef::new("acme/app", 7).unwrap())?.message.to_string())
    }

    #[test]
    fn only_a_refusal_makes_a_run_wait_for_minutes() {
        let failures = [Failure::Unavailable, Failure::Unauthorized, Failure::Forbidden].map(|kind| kind("no".into()));
        assert_eq!(failures.map(|failure| setback(failure, &[0; 20]).wait(hour(0)).as_secs()), [20, 20, 300]);
    }

    #[test]
    fn the_day_counts_from_the_first_refusal_and_a_missing_run_may_have_been_deleted() {
        let setback = setback(Failure::NotFound, &[100, 120]);
        assert_eq!(setback.why_give_up(hour(123)), None);
        assert!(setback.why_give_up(hour(125)).unwrap().contains("deleted"));
        assert!(message(&setback).unwrap().contains("run 7 of acme/app. Either it was deleted"));
    }

    #[test]
    fn whatever_lasts_is_shown_and_ends_and_no_permission_is_blamed_for_it() {
        for (failure, shown_from) in [
            (Failure::Unavailable("502".into()), 5),
            (Failure::TooLarge("5000 jobs in a run".into()), 5),
            (Failure::RateLimited { until: hour(0) }, 5),
            (Failure::RateLimited { until: hour(1) }, 1),
            (Failure::Moved, 1),
        ] {
            let after = |count| setback(failure.clone(), &vec![0; count]);
            assert_eq!((1..9).find(|&count| message(&after(count)).is_some()), Some(shown_from), "{failure}");
            let message = message(&after(shown_from)).unwrap();
            assert!(message.contains(&failure.to_string()) && !message.contains("permission"), "{message}");
            assert!(after(1).why_give_up(hour(25)).unwrap().contains(&failure.to_string()));
        }
    }
}
