//! What GitHub has said of one pod's runner over time.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    crd::Registration,
    github::{Listing, Runner, scale_set::Job},
};

/// A runner that one listing lacks may only have slipped between pages.
const MISSES_TO_BE_ABSENT: u32 = 2;
/// GitHub's busy flag can be false for over a minute of a job.
const BUSY_FLAG_LAG: SignedDuration = SignedDuration::from_mins(2);
/// GitHub gives up the job of a runner that has been offline for about this long.
const MAX_OFFLINE_IN_JOB: SignedDuration = SignedDuration::from_mins(10);
/// GitHub ends any job on a self-hosted runner after five days.
const MAX_JOB_TIME: SignedDuration = SignedDuration::from_hours(5 * 24);

#[derive(Debug)]
pub(crate) struct RunnerRecord {
    pub registration: Registration,
    presence: Presence,
    /// The runner as GitHub last showed it.
    pub last: Option<Arc<Runner>>,
    pub activity: Activity,
    pub last_busy: Option<Instant>,
    /// Like `last_busy`, but not set by the message that the job is over. GitHub sends that of offline runners too.
    last_at_work: Option<Instant>,
    job: JobProgress,
    /// Whether GitHub has ever shown the runner as ephemeral. Such a runner is absent between jobs.
    pub was_ephemeral: bool,
    readings: Readings,
    offline_since: Option<Instant>,
    /// Since when GitHub has been known to lack the runner.
    pub absent_since: Option<Instant>,
    /// Since when the statistics of its scale set have counted no running job.
    no_jobs_since: Option<Instant>,
    /// Whether the statistics may count a job that no runner is known to have.
    may_be_counted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    NeverSeen,
    /// GitHub has had a runner of the pod's name.
    Seen,
    /// The pod's annotation says so too, for later processes.
    Noted,
    /// The operator has deregistered the runner, and it cannot register again.
    Deregistered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Offline { since: Instant },
    Idle { since: Instant, readings: u32 },
    Busy { since: Instant },
}

/// How far the runner's job has come, according to the messages of its scale set.
#[derive(Debug)]
enum JobProgress {
    Unknown,
    Started(Box<Job>),
    Completed { job: Option<Box<Job>>, at: Instant },
}

/// How recent and how complete GitHub's information about the runner is.
#[derive(Debug)]
struct Readings {
    /// Listings before this may be older than the pod.
    relevant_from: Instant,
    /// The time of the last reading of any kind: a listing, a look-up or a refusal.
    last_at: Instant,
    /// Readings in a row that lacked the runner.
    misses: u32,
    have_busy_flag: bool,
}

impl RunnerRecord {
    pub fn new(registration: Registration, first_seen: Instant) -> Self {
        Self {
            registration,
            presence: Presence::NeverSeen,
            last: None,
            activity: Activity::Offline { since: first_seen },
            last_busy: None,
            last_at_work: None,
            job: JobProgress::Unknown,
            was_ephemeral: false,
            readings: Readings { relevant_from: first_seen, last_at: Instant::MIN, misses: 0, have_busy_flag: true },
            offline_since: None,
            absent_since: None,
            no_jobs_since: None,
            may_be_counted: false,
        }
    }

    pub fn read_listing(&mut self, listing: &Listing, name: &str) {
        self.readings.have_busy_flag = listing.has_busy_flags();
        self.read(listing.get(name), listing.taken_at);
    }

    /// Takes in what GitHub said of the runner at `at`, unless something newer is known.
    pub fn read(&mut self, runner: Option<&Arc<Runner>>, at: Instant) {
        if at <= self.readings.last_at || (runner.is_none() && at < self.readings.relevant_from) {
            return;
        }
        self.readings.last_at = at;
        self.readings.misses = if runner.is_some() { 0 } else { self.readings.misses.saturating_add(1) };
        if self.is_in_doubt() {
            return;
        }
        self.last = runner.cloned();
        if runner.is_some() && self.presence == Presence::NeverSeen {
            self.presence = Presence::Seen;
        }
        self.was_ephemeral |= runner.is_some_and(|runner| runner.ephemeral);
        let online = runner.is_some_and(|runner| runner.online);
        self.offline_since = if online { None } else { self.offline_since.or(Some(at)) };
        self.absent_since = if runner.is_some() { None } else { self.absent_since.or(Some(at)) };
        if runner.is_some_and(|runner| runner.busy) {
            return self.saw_busy(at);
        }
        self.activity = match self.activity {
            busy @ Activity::Busy { .. } if self.must_still_be_busy(at) => busy,
            // Two listings in a row can skip a runner.
            Activity::Offline { .. } if online && self.was_busy() && self.must_still_be_busy(at) => {
                Activity::Busy { since: at }
            }
            Activity::Idle { since, readings } if online => {
                Activity::Idle { since, readings: readings.saturating_add(1) }
            }
            _ if online => Activity::Idle { since: at, readings: 1 },
            offline @ Activity::Offline { .. } => offline,
            _ => Activity::Offline { since: at },
        };
    }

    /// GitHub has refused to deregister the runner, because it has a job.
    pub fn read_refusal(&mut self, at: Instant) {
        self.saw_busy(at);
        self.readings.last_at = at;
    }

    pub fn read_statistics(&mut self, set_has_no_jobs: bool, may_be_counted: bool, now: Instant) {
        self.may_be_counted = may_be_counted;
        self.no_jobs_since = if set_has_no_jobs { self.no_jobs_since.or(Some(now)) } else { None };
    }

    pub fn start_job(&mut self, job: &Job, now: Instant) {
        self.saw_busy(now);
        self.job = JobProgress::Started(job.clone().into());
    }

    /// The runner still counts as busy: the message has been known to come while the job ran.
    pub fn complete_job(&mut self, now: Instant) {
        self.count_as_busy(now);
        self.job = JobProgress::Completed { job: self.job().cloned().map(Box::new), at: now };
    }

    /// Takes in any evidence of a job: the flag, the message of its start, a refusal, or the pod's mark.
    pub fn saw_busy(&mut self, at: Instant) {
        self.last_at_work = Some(at);
        self.count_as_busy(at);
    }

    fn count_as_busy(&mut self, at: Instant) {
        self.last_busy = Some(at);
        if !self.is_busy() {
            self.activity = Activity::Busy { since: at };
        }
    }

    pub fn note_match(&mut self) {
        self.presence = Presence::Noted;
    }

    /// A `Token` pod that restarts before it is deleted registers anew, so this is final only for the other kinds.
    pub fn deregister(&mut self) {
        if self.registration.is_ephemeral() {
            self.presence = Presence::Deregistered;
        }
    }

    /// A runner that takes one job does not turn idle again, unless that job was withdrawn.
    fn must_still_be_busy(&self, at: Instant) -> bool {
        let is_within = |span, start: Option<Instant>| start.is_some_and(|start| at < start + span);
        let seems_to_work = match &self.last {
            None => false,
            Some(runner) if self.readings.have_busy_flag => runner.online && self.job().is_some(),
            Some(runner) => runner.online || is_within(MAX_OFFLINE_IN_JOB, self.offline_since),
        };
        // Statistics can be zero by mistake, so they do not overrule the message that a job has started.
        let set_has_jobs =
            self.job().is_some() || self.no_jobs_since.is_none() || is_within(BUSY_FLAG_LAG, self.no_jobs_since);
        // The message that a job is over has been known to come while it ran, so a flag or the statistics must agree.
        let job_is_over = self.job_is_over() && (self.readings.have_busy_flag || !self.may_be_counted);
        let job_runs = seems_to_work && set_has_jobs && !job_is_over && is_within(MAX_JOB_TIME, self.last_busy);
        self.registration.is_ephemeral() && (job_runs || is_within(BUSY_FLAG_LAG, self.last_busy))
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.job {
            JobProgress::Unknown => None,
            JobProgress::Started(job) => Some(job),
            JobProgress::Completed { job, .. } => job.as_deref(),
        }
    }

    pub fn job_is_over(&self) -> bool {
        matches!(self.job, JobProgress::Completed { .. })
    }

    /// Whether GitHub holds the runner to be busy, though its one job is over by a message or by GitHub's limit on
    /// time.
    pub fn is_busy_after_job(&self) -> bool {
        let Some((runner, last_busy)) = self.last.as_ref().zip(self.last_busy) else { return false };
        match (&self.job, self.activity) {
            // Without a busy flag, only a refusal shows that the runner is busy, and not every reading has one.
            (JobProgress::Completed { at, .. }, _) => last_busy > *at && (runner.busy || !self.readings.have_busy_flag),
            (_, Activity::Busy { since }) => runner.ephemeral && last_busy > since + MAX_JOB_TIME,
            _ => false,
        }
    }

    /// When GitHub last spoke of the runner. [`Instant::MIN`] if it has not.
    pub fn read_at(&self) -> Instant {
        self.readings.last_at
    }

    /// Whether neither a busy flag nor the statistics could show a job that no message has told of.
    pub fn may_hide_a_job(&self) -> bool {
        !self.readings.have_busy_flag && self.last.is_some() && self.no_jobs_since.is_none()
    }

    /// Whether one listing lacks the runner, and the next has yet to confirm that.
    pub fn is_in_doubt(&self) -> bool {
        (1..MISSES_TO_BE_ABSENT).contains(&self.readings.misses)
    }

    pub fn is_absent(&self) -> bool {
        self.readings.misses >= MISSES_TO_BE_ABSENT
    }

    /// Whether the runner is online, as far as the newest evidence goes.
    pub fn is_connected(&self) -> bool {
        let busy_after_reading = self.last_at_work.is_some_and(|seen| seen > self.read_at());
        busy_after_reading || (!self.is_absent() && self.last.as_ref().is_none_or(|runner| runner.online))
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.activity, Activity::Busy { .. })
    }

    pub fn was_busy(&self) -> bool {
        self.last_busy.is_some()
    }

    pub fn was_matched(&self) -> bool {
        self.presence != Presence::NeverSeen
    }

    pub fn match_is_noted(&self) -> bool {
        self.presence == Presence::Noted
    }

    pub fn is_deregistered(&self) -> bool {
        self.presence == Presence::Deregistered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Instant {
        Instant::EPOCH + SignedDuration::from_mins(number)
    }

    /// As after a restart: only the pod's mark tells of the job.
    fn marked_busy() -> RunnerRecord {
        let mut record = RunnerRecord::new(Registration::ScaleSet, minute(0));
        record.saw_busy(minute(0));
        record
    }

    fn is_busy_without_flag(record: &mut RunnerRecord, at: i64, online: bool) -> bool {
        let runner =
            Runner { id: 1, name: "a".into(), online, busy: false, ephemeral: true, labels: Default::default() };
        record.read_listing(&Listing::new(minute(at), [runner.into()]).without_busy_flags(), "a");
        record.is_busy()
    }

    #[test]
    fn without_a_flag_a_job_outlasts_hours_and_a_short_time_offline() {
        let mut record = marked_busy();
        for (at, online) in [(3, true), (300, false), (309, false), (310, true), (400, false)] {
            assert!(is_busy_without_flag(&mut record, at, online), "at minute {at}");
        }
        assert!(!is_busy_without_flag(&mut record, 410, false));
    }

    #[test]
    fn without_a_flag_a_job_outlasts_listings_that_skip_its_runner() {
        let mut record = marked_busy();
        record.start_job(&Job::default(), minute(0));
        [5, 6].into_iter().for_each(|at| record.read(None, minute(at)));
        assert!(!record.is_busy() && is_busy_without_flag(&mut record, 7, true));
    }

    #[test]
    fn without_a_flag_a_job_ends_by_its_message_the_statistics_or_age() {
        let mut completed = marked_busy();
        completed.complete_job(minute(0));
        assert!(!is_busy_without_flag(&mut completed, 3, true));
        let mut uncounted = marked_busy();
        uncounted.read_statistics(true, false, minute(10));
        assert_eq!([11, 12].map(|at| is_busy_without_flag(&mut uncounted, at, true)), [true, false]);
        assert!(!is_busy_without_flag(&mut marked_busy(), 5 * 24 * 60, true));
    }

    #[test]
    fn statistics_of_zero_do_not_end_a_job_that_was_seen_to_start() {
        let mut record = marked_busy();
        record.start_job(&Job::default(), minute(0));
        record.read_statistics(true, false, minute(1));
        assert!(is_busy_without_flag(&mut record, 30, true));
    }

    #[test]
    fn only_a_one_job_runner_stays_deregistered() {
        let stays_deregistered = |registration| {
            let mut record = RunnerRecord::new(registration, minute(0));
            record.deregister();
            record.is_deregistered()
        };
        assert_eq!([Registration::Jit, Registration::Token].map(stays_deregistered), [true, false]);
    }
}
