//! What has been seen of one pod and its runner over time.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{
    crd::Registration,
    github::{Listing, Registry, Runner, scale_set::Job},
    pod::marks::Marking,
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
pub(super) struct Track {
    pub registry: Registry,
    pub registration: Registration,
    /// By our own clock. No time-out trusts the API server's.
    pub first_seen: Timestamp,
    pub birth: Birth,
    pub lineage: Lineage,

    pub runner: Option<Arc<Runner>>,
    pub activity: Activity,
    pub read_at: Timestamp,
    listed_at: Timestamp,
    /// Whether the last listing could say that a runner is idle.
    has_busy_flag: bool,
    /// Since when every reading has shown the runner offline.
    offline_since: Option<Timestamp>,
    /// Since when the statistics of its scale set have counted no running job.
    pub no_jobs_since: Option<Timestamp>,
    pub misses: u32,
    pub last_busy: Option<Timestamp>,
    pub job: Option<Box<Job>>,
    pub job_is_over: bool,

    pub running_since: Option<Timestamp>,
    /// Since when the runner container has been waiting to restart.
    pub down_since: Option<Timestamp>,
    pub online_at: Option<Timestamp>,
    pub was_matched: bool,
    pub match_is_noted: bool,
    pub was_ephemeral: bool,
    pub stayed_idle: bool,
    /// Whether it has shown that pods like it work.
    pub proven: bool,

    /// Whether its end has been dealt with.
    pub ended: bool,
    pub stop_requested: bool,
    pub deregistered: bool,
    pub leaving_since: Option<Timestamp>,
    pub lingers: bool,
    pub unreadable_since: Option<Timestamp>,
    pub last_out_of_memory: Option<u32>,
    /// The marks last written, and when. The watch may not show them yet.
    pub marked: Option<(Marking, Timestamp)>,
    pub adopted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Birth {
    /// This process created the pod, and its Secret if it needs one.
    Witnessed,
    Unknown,
}

/// Pods of one lineage name their runners alike: by the pod's name, or all by names of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lineage {
    /// garo tells its pods no name, so the same image can behave otherwise in them than in ours.
    Garo,
    Revision(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Offline { since: Timestamp },
    Idle { since: Timestamp, readings: u32 },
    Busy { since: Timestamp },
}

impl Track {
    pub fn new(
        registry: Registry,
        registration: Registration,
        lineage: Lineage,
        first_seen: Timestamp,
        birth: Birth,
    ) -> Self {
        Self {
            registry,
            registration,
            first_seen,
            birth,
            lineage,
            runner: None,
            activity: Activity::Offline { since: first_seen },
            read_at: Timestamp::MIN,
            listed_at: Timestamp::MIN,
            has_busy_flag: true,
            offline_since: None,
            no_jobs_since: None,
            misses: 0,
            last_busy: None,
            job: None,
            job_is_over: false,
            running_since: None,
            down_since: None,
            online_at: None,
            was_matched: false,
            match_is_noted: false,
            was_ephemeral: false,
            stayed_idle: false,
            proven: false,
            ended: false,
            stop_requested: false,
            deregistered: false,
            leaving_since: None,
            lingers: false,
            unreadable_since: None,
            last_out_of_memory: None,
            marked: None,
            adopted_at: None,
        }
    }

    pub fn read_listing(&mut self, listing: &Listing, name: &str) {
        // Listings follow one another, so the clock has been set back, and no time that we hold is a guide.
        if std::mem::replace(&mut self.listed_at, listing.taken_at) > listing.taken_at {
            self.read_at = Timestamp::MIN;
        }
        self.has_busy_flag = listing.has_busy_flags();
        self.read(listing.get(name), listing.taken_at);
    }

    /// Takes in what GitHub said of the runner at `at`, unless something newer is known.
    pub fn read(&mut self, runner: Option<&Arc<Runner>>, at: Timestamp) {
        if at <= self.read_at || (runner.is_none() && at < self.first_seen) {
            return;
        }
        self.read_at = at;
        self.misses = if runner.is_some() { 0 } else { self.misses.saturating_add(1) };
        if runner.is_none() && !self.is_absent() {
            return;
        }
        self.runner = runner.cloned();
        self.was_matched |= runner.is_some();
        self.was_ephemeral |= runner.is_some_and(|runner| runner.ephemeral);
        let online = runner.is_some_and(|runner| runner.online);
        self.offline_since = (!online).then(|| self.offline_since.unwrap_or(at));
        if runner.is_some_and(|runner| runner.busy) {
            return self.saw_busy(at);
        }
        self.activity = match self.activity {
            busy @ Activity::Busy { .. } if self.must_still_be_busy(at) => busy,
            Activity::Idle { since, readings } if online => {
                Activity::Idle { since, readings: readings.saturating_add(1) }
            }
            _ if online => Activity::Idle { since: at, readings: 1 },
            offline @ Activity::Offline { .. } => offline,
            _ => Activity::Offline { since: at },
        };
    }

    /// Any evidence of a job: the flag, a job message, or GitHub's refusal to deregister.
    pub fn saw_busy(&mut self, at: Timestamp) {
        self.last_busy = Some(at);
        if !matches!(self.activity, Activity::Busy { .. }) {
            self.activity = Activity::Busy { since: at };
        }
    }

    /// A runner that takes one job does not turn idle again, unless that job was withdrawn.
    fn must_still_be_busy(&self, at: Timestamp) -> bool {
        let is_within = |span, start: Option<Timestamp>| start.is_some_and(|start| at < start + span);
        let seems_to_work = match &self.runner {
            None => false,
            Some(runner) if self.has_busy_flag => runner.online && self.job.is_some(),
            Some(runner) => runner.online || is_within(MAX_OFFLINE_IN_JOB, self.offline_since),
        };
        let set_has_jobs = self.no_jobs_since.is_none() || is_within(BUSY_FLAG_LAG, self.no_jobs_since);
        let job_runs = seems_to_work && set_has_jobs && !self.job_is_over && is_within(MAX_JOB_TIME, self.last_busy);
        self.registration.is_ephemeral() && (job_runs || is_within(BUSY_FLAG_LAG, self.last_busy))
    }

    /// Whether neither a busy flag nor the statistics could show a job that no message has told of.
    pub fn may_hide_a_job(&self) -> bool {
        !self.has_busy_flag && self.runner.is_some() && self.no_jobs_since.is_none()
    }

    pub fn is_absent(&self) -> bool {
        self.misses >= MISSES_TO_BE_ABSENT
    }

    /// Whether the runner is online, as far as the newest evidence goes.
    pub fn is_connected(&self) -> bool {
        let busy_after_reading = self.last_busy.is_some_and(|seen| seen > self.read_at);
        busy_after_reading || (!self.is_absent() && self.runner.as_ref().is_none_or(|runner| runner.online))
    }

    /// Whether its deletion is news, is someone else's doing, and comes before it could show whether it works.
    pub fn was_cut_short(&self) -> bool {
        let is_dealt_with = self.ended || self.stop_requested || self.leaving_since.is_some();
        self.birth == Birth::Witnessed && self.online_at.is_none() && !is_dealt_with
    }

    pub fn was_busy(&self) -> bool {
        self.last_busy.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(number)
    }

    /// As after a restart: only the pod's mark tells of the job.
    fn marked_busy() -> Track {
        let registry = Registry::new("https://github.example/acme".to_owned(), Registration::ScaleSet);
        let mut track = Track::new(registry, Registration::ScaleSet, Lineage::Garo, minute(0), Birth::Unknown);
        track.saw_busy(minute(0));
        track
    }

    fn is_busy_without_flag(track: &mut Track, at: i64, online: bool) -> bool {
        let runner =
            Runner { id: 1, name: "a".into(), online, busy: false, ephemeral: true, labels: Default::default() };
        track.read_listing(&Listing::new(minute(at), [runner.into()]).without_busy_flags(), "a");
        matches!(track.activity, Activity::Busy { .. })
    }

    #[test]
    fn without_a_flag_a_job_outlasts_hours_and_a_short_time_offline() {
        let mut track = marked_busy();
        for (at, online) in [(3, true), (300, false), (309, false), (310, true), (400, false)] {
            assert!(is_busy_without_flag(&mut track, at, online), "at minute {at}");
        }
        assert!(!is_busy_without_flag(&mut track, 410, false));
    }

    #[test]
    fn without_a_flag_a_job_ends_by_its_message_the_statistics_or_age() {
        let mut completed = Track { job_is_over: true, ..marked_busy() };
        assert!(!is_busy_without_flag(&mut completed, 3, true));
        let mut uncounted = Track { no_jobs_since: Some(minute(10)), ..marked_busy() };
        assert_eq!([11, 12].map(|at| is_busy_without_flag(&mut uncounted, at, true)), [true, false]);
        assert!(!is_busy_without_flag(&mut marked_busy(), 5 * 24 * 60, true));
    }
}
