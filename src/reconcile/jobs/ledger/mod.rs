//! Follows each job from the first sign of it to its record. The pod and GitHub each tell a part, in any order.

mod entry;
mod record;
mod verdict;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use self::entry::{Entry, MESSAGE_LAG};
use super::{DeletedPod, Observation, ending::Ending, record::JobRecord};
use crate::{
    clock::Instant,
    crd::Registration,
    github::{Listing, scale_set::JobEvent},
    pod::{ContainerState, PodFacts},
    reconcile::{
        context::{Clock, Context},
        demand::Queue,
        runners::{PodState, RunnerEvent, RunnerPod, Stall, Visibility},
    },
};

pub(super) use self::{record::name_job, verdict::MAX_SILENCE};

/// Twice the largest pool.
const MAX_ENTRIES: usize = 20_000;

#[derive(Default)]
pub(super) struct Ledger {
    /// By the name of the pod.
    entries: BTreeMap<Arc<str>, Box<Entry>>,
    /// When the job queue last could not be read.
    last_outage: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Records {
    pub ended: Vec<JobRecord>,
    /// Jobs that have had a record with no cause, and turn out to have one.
    pub corrected: Vec<JobRecord>,
}

/// What the ledger needs to know of one of the pool's pods.
pub(super) struct TrackedPod<'a> {
    pub pod: &'a Arc<PodFacts>,
    pub created_at: Instant,
    pub is_busy: bool,
    pub is_idle: bool,
    pub is_persistent: bool,
    /// Whether it is starting, and has no runner.
    pub is_unregistered: bool,
    /// Whether its node and its runner have both been silent for too long.
    pub has_dropped_job: bool,
    pub has_outlived_job: bool,
    /// `None` if its runner is not listed. Until a listing can have it, the start of its job shows it online.
    pub is_online: Option<bool>,
    /// `None` unless the listing is current.
    pub listed_at: Option<Instant>,
}

impl TrackedPod<'_> {
    fn is_between_jobs(&self) -> bool {
        self.is_persistent && (self.is_idle || self.is_unregistered)
    }
}

impl<'a> From<&'a RunnerPod> for TrackedPod<'a> {
    fn from(joined: &'a RunnerPod) -> Self {
        let is_told_by_message = joined.job.is_some() && joined.visibility == Visibility::Unlisted;
        Self {
            pod: &joined.pod,
            created_at: joined.created_at,
            is_busy: joined.is_busy(),
            is_idle: joined.is_idle(),
            is_persistent: joined.registration == Registration::Token,
            is_unregistered: joined.is_starting() && joined.runner.is_none(),
            has_dropped_job: joined.stall == Some(Stall::NodeLost) && matches!(joined.state, PodState::Failed(_)),
            has_outlived_job: joined.has_outlived_job,
            is_online: joined.runner.as_ref().map(|runner| runner.online).or(is_told_by_message.then_some(true)),
            listed_at: if let Visibility::Current(at) = joined.visibility { Some(at) } else { None },
        }
    }
}

impl Ledger {
    /// Whether this runner's job has yet to get its record, or may soon get a cause.
    pub fn awaits(&self, runner: &str) -> bool {
        self.entries.get(runner).is_some_and(|entry| entry.is_open())
    }

    /// Whether this pod has failed with no sign of a job, and a message may yet say that it had one.
    pub fn may_yet_blame(&self, pod: &str, clock: &Clock) -> bool {
        let entry = self.entries.get(pod).filter(|entry| !entry.has_job && entry.is_in_scale_set());
        // Hooks that saw the runner end would have reported a job.
        let hooks_saw_end = |pod: &PodFacts| {
            pod.has_job_hooks && matches!(pod.container, ContainerState::Exited(exit) if !exit.was_killed())
        };
        let entry = entry.filter(|entry| !entry.pod.as_deref().is_some_and(hooks_saw_end));
        let Some((Ending::By(_), ended_at)) = entry.and_then(|entry| entry.container_end) else { return false };
        let heard_by = self.last_outage.map_or(ended_at, |at| at.max(ended_at)) + MESSAGE_LAG;
        !clock.has_come(heard_by)
    }

    /// Returns the records of the jobs that have ended. The status may lack failures from before `memory_begins`.
    pub fn follow(&mut self, seen: &Observation, deleted: &[DeletedPod], memory_begins: Timestamp) -> Records {
        let Context { clock, observed, .. } = seen.context;
        for pod in deleted.iter().filter(|pod| pod.suspect.is_none()) {
            if pod.report.is_some()
                && let Some(entry) = self.entry(&pod.name, clock.now)
            {
                entry.read_report(&pod.report);
            }
            self.follow_ordinary_deletion(&pod.name, clock.now);
        }
        observed.job_events.iter().for_each(|message| self.read_message(message, clock.now));
        for event in &seen.decision.events {
            if let RunnerEvent::JobStarted { pod, wait } = event {
                self.entries.entry(pod.clone()).and_modify(|entry| entry.wait = Some(*wait));
            }
        }
        seen.decision.snapshot.runners.iter().for_each(|joined| self.follow_pod(&joined.into(), clock));
        deleted.iter().filter_map(|pod| pod.suspect.as_ref()).for_each(|pod| self.follow_deleted(pod, clock));
        // A listing can be the first to show that a pod which has ended had a job.
        let busy =
            seen.decision.snapshot.strays.iter().filter(|stray| stray.runner.busy).map(|stray| &stray.runner.name);
        let brief = seen
            .decision
            .events
            .iter()
            .filter_map(|event| if let RunnerEvent::BriefJob { pod } = event { Some(pod) } else { None });
        for name in busy.chain(brief) {
            self.entries.entry(name.clone()).and_modify(|entry| entry.has_job = true);
        }
        let silent = seen.decision.snapshot.strays.iter().filter(|stray| !stray.runner.online);
        let listed_at = seen.listing().map_or(Instant::MIN, |listing| listing.taken_at);
        silent.for_each(|stray| self.follow_silent_stray(&stray.runner.name, listed_at, memory_begins, clock.now));
        self.close(seen.listing(), matches!(seen.decision.demand.queue, Queue::Known { .. }), clock)
    }

    /// A pod can go unseen, as when no operator runs or admission has taken its label. Only its silent runner is left.
    pub fn follow_silent_stray(&mut self, name: &str, listed_at: Instant, memory_begins: Timestamp, now: Instant) {
        if let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.pod.is_none()) {
            entry.end = entry.end.or(entry.end_without_pod(listed_at, memory_begins).map(|end| (end, now)));
        }
    }

    /// The watch has shown a pod to go with no harm to its job.
    pub fn follow_ordinary_deletion(&mut self, name: &str, now: Instant) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.end.get_or_insert((Ending::Ordinary, now));
            entry.container_end.get_or_insert((Ending::Ordinary, now));
        }
    }

    /// Ends one step, and returns the records that are complete.
    pub fn close(&mut self, listing: Option<&Listing>, hears_messages: bool, clock: &Clock) -> Records {
        let mut records = Records::default();
        if !hears_messages {
            self.last_outage = Some(clock.now);
        }
        self.entries.retain(|name, entry| {
            entry.follow_absence(clock.now);
            if let Some(listing) = listing {
                entry.read_listing(name, listing);
            }
            if let Some(cause) = entry.judge(listing, hears_messages, clock) {
                records.ended.push(entry.record(name, cause, clock));
            }
            if let Some(cause) = entry.correct(name, listing) {
                records.corrected.push(entry.record(name, Some(cause), clock));
            }
            std::mem::take(&mut entry.is_present) || entry.may_hear_more(self.last_outage, clock.now)
        });
        records
    }

    fn entry(&mut self, name: &str, now: Instant) -> Option<&mut Entry> {
        if self.entries.len() < MAX_ENTRIES && !self.entries.contains_key(name) {
            self.entries.insert(name.into(), Box::default());
        }
        let entry = self.entries.get_mut(name)?;
        entry.updated_at = now;
        Some(entry)
    }

    pub fn read_message(&mut self, message: &JobEvent, now: Instant) {
        if let Some(entry) = self.entry(message.runner(), now) {
            entry.read_message(message, now);
        }
    }

    pub fn follow_pod(&mut self, joined: &TrackedPod, clock: &Clock) {
        let pod = joined.pod;
        let may_have_job = joined.is_busy || (pod.container.is_over() && pod.kept_since.is_none());
        if !may_have_job && !self.entries.contains_key(&pod.name) {
            return;
        }
        let Some(entry) = self.entry(&pod.name, clock.now) else { return };
        entry.follow_pod(joined, clock);
        if joined.is_between_jobs() && !pod.container.is_over() {
            // The entry goes once it is recorded, to make way for the runner's next job.
            entry.is_present = false;
            if !entry.has_job {
                self.entries.remove(&pod.name);
            }
        }
    }

    pub fn follow_deleted(&mut self, pod: &Arc<PodFacts>, clock: &Clock) {
        let is_known = self.entries.contains_key(&pod.name);
        let has_cause = matches!(Ending::of(pod, pod.drain_deadline, clock.wall_time), Some(Ending::By(_)));
        if (is_known || has_cause)
            && let Some(entry) = self.entry(&pod.name, clock.now)
        {
            entry.see(pod, clock);
        }
    }
}
