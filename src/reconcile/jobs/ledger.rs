//! Follows each job from the first sign of it to its record. The pod and GitHub each tell a part, in any order.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{DeletedPod, Observation, ending::Ending, record::JobRecord};
use crate::{
    clock::Instant,
    crd::{JobCause, Registration},
    github::{
        Listing,
        scale_set::{Job, JobEvent, JobResult},
    },
    pod::{ContainerState, PodFacts},
    reconcile::{
        context::{Clock, Context},
        demand::Queue,
        runners::{PodState, RunnerEvent, RunnerPod, Stall, Visibility},
    },
};

/// How long a record waits for its other part: the message's result, or the pod's end.
const MAX_WAIT_FOR_OTHER_PART: SignedDuration = SignedDuration::from_secs(90);
/// GitHub has heard by now of a job that ended by itself before its pod went.
const MESSAGE_LAG: SignedDuration = SignedDuration::from_secs(10);
/// GitHub says nothing of a lost job for ten minutes.
const MAX_SILENCE: SignedDuration = SignedDuration::from_mins(15);
/// Kubernetes has noticed by then that a node has gone.
const MAX_TIME_TO_MISS_NODE: SignedDuration = SignedDuration::from_mins(3);
/// Twice the largest pool.
const MAX_ENTRIES: usize = 20_000;

/// By the name of the pod.
#[derive(Default)]
pub(super) struct Ledger(BTreeMap<Arc<str>, Box<Entry>>);

#[derive(Default)]
struct Entry {
    /// As last seen.
    pod: Option<Arc<PodFacts>>,
    is_present: bool,
    /// False for a pod that ended before anything showed a job in it.
    has_job: bool,
    job: Option<Job>,
    began: Option<Instant>,
    /// By GitHub's clock, for a job that did not succeed.
    assigned_at: Option<Timestamp>,
    waited: Option<SignedDuration>,
    completion: Option<Completion>,
    end: Option<(Ending, Instant)>,
    /// The first end of its runner container, which can come after the job was taken to be over.
    container_end: Option<(Ending, Instant)>,
    /// From when its runner counts as cut off from GitHub in the job.
    cut_off_at: Option<Instant>,
    /// When its container was seen to run again in place.
    restarted_at: Option<Instant>,
    is_recorded: bool,
    /// Whether it was recorded on a message's word, which a later loss may prove early.
    may_still_run: bool,
    updated_at: Instant,
}

#[derive(Clone, Copy)]
struct Completion {
    result: JobResult,
    took: Option<SignedDuration>,
    at: Instant,
    /// Whether its pod's node still counted as reachable.
    had_node: bool,
}

impl Completion {
    /// Whether it was the last word of a runner on a machine that shut down, given that the node was missed at
    /// `missed_at` and never showed the container to end. GitHub hears of a spot reclaim before Kubernetes does.
    fn is_of_shutdown(&self, missed_at: Instant) -> bool {
        matches!(self.result, JobResult::Failed | JobResult::Canceled)
            && self.had_node
            && missed_at <= self.at + MAX_TIME_TO_MISS_NODE
    }
}

#[derive(Default)]
pub(super) struct Records {
    pub ended: Vec<JobRecord>,
    /// Jobs that have had a record with no cause, and ran on until their pod ended.
    pub corrected: Vec<JobRecord>,
}

/// What the ledger needs to know of one of the pool's pods.
pub(super) struct TrackedPod<'a> {
    pub pod: &'a Arc<PodFacts>,
    pub is_busy: bool,
    pub is_idle: bool,
    pub is_persistent: bool,
    /// Whether it is starting, and has no runner.
    pub is_unregistered: bool,
    /// Whether its node and its runner have both been silent for too long.
    pub has_dropped_job: bool,
    pub has_outlived_job: bool,
    /// `None` if its runner is not listed.
    pub is_online: Option<bool>,
    /// `None` unless the listing is current.
    pub listed_at: Option<Instant>,
}

impl<'a> From<&'a RunnerPod> for TrackedPod<'a> {
    fn from(joined: &'a RunnerPod) -> Self {
        Self {
            pod: &joined.pod,
            is_busy: joined.is_busy(),
            is_idle: joined.is_idle(),
            is_persistent: joined.registration == Registration::Token,
            is_unregistered: joined.is_starting() && joined.runner.is_none(),
            has_dropped_job: joined.stall == Some(Stall::NodeLost) && matches!(joined.state, PodState::Failed(_)),
            has_outlived_job: joined.has_outlived_job,
            is_online: joined.runner.as_ref().map(|runner| runner.online),
            listed_at: if let Visibility::Current(at) = joined.visibility { Some(at) } else { None },
        }
    }
}

impl Ledger {
    /// Whether this runner's job has yet to get its record.
    pub fn awaits(&self, runner: &str) -> bool {
        self.0.get(runner).is_some_and(|entry| (entry.has_job && !entry.is_recorded) || entry.late_cause().is_some())
    }

    /// Returns the records of the jobs that have ended. The status may lack failures from before `memory_begins`.
    pub fn follow(&mut self, seen: &Observation, deleted: &[DeletedPod], memory_begins: Timestamp) -> Records {
        let Context { clock, observed, .. } = seen.context;
        for pod in deleted.iter().filter(|pod| pod.suspect.is_none()) {
            self.follow_ordinary_deletion(&pod.name, clock.now);
        }
        observed.job_events.iter().for_each(|message| self.read_message(message, clock.now));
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
            self.0.entry(name.clone()).and_modify(|entry| entry.has_job = true);
        }
        let silent = seen.decision.snapshot.strays.iter().filter(|stray| !stray.runner.online);
        let listed_at = seen.listing().map_or(Instant::MIN, |listing| listing.taken_at);
        silent.for_each(|stray| self.follow_silent_stray(&stray.runner.name, listed_at, memory_begins, clock.now));
        self.close(seen.listing(), matches!(seen.decision.demand.queue, Queue::Known { .. }), clock)
    }

    /// A pod can go unseen, as when no operator runs or admission has taken its label. Only its silent runner is left.
    pub fn follow_silent_stray(&mut self, name: &str, listed_at: Instant, memory_begins: Timestamp, now: Instant) {
        if let Some(entry) = self.0.get_mut(name).filter(|entry| entry.pod.is_none()) {
            entry.end = entry.end.or(entry.end_without_pod(listed_at, memory_begins).map(|end| (end, now)));
        }
    }

    /// The watch has shown a pod to go with no harm to its job.
    pub fn follow_ordinary_deletion(&mut self, name: &str, now: Instant) {
        if let Some(entry) = self.0.get_mut(name) {
            entry.end.get_or_insert((Ending::Ordinary, now));
            entry.container_end.get_or_insert((Ending::Ordinary, now));
        }
    }

    /// Ends one step, and returns the records that are complete.
    pub fn close(&mut self, listing: Option<&Listing>, hears_messages: bool, clock: &Clock) -> Records {
        let mut records = Records::default();
        self.0.retain(|name, entry| {
            if entry.end.is_none()
                && !entry.is_present
                && let Some(pod) = &entry.pod
            {
                let ending = if pod.is_unreachable { Ending::By(JobCause::NodeLost) } else { Ending::Unseen };
                entry.end = Some((ending, clock.now));
                entry.updated_at = clock.now;
            }
            if entry.has_job
                && !entry.is_recorded
                && let Some(cause) = entry.verdict(hears_messages, clock)
            {
                entry.is_recorded = true;
                entry.may_still_run = cause.is_none() && entry.completion.is_some();
                records.ended.push(entry.record(name, cause, clock));
            }
            // The busy flag lags, so only a listing from well after the message can contradict it.
            if let (Some((cause, at)), Some(completion)) = (entry.late_cause(), entry.completion)
                && let Some(listing) = listing.filter(|listing| listing.taken_at >= completion.at + MESSAGE_LAG)
            {
                entry.may_still_run = false;
                let is_shutdown = cause == JobCause::NodeLost && completion.is_of_shutdown(at);
                if is_shutdown || listing.get(name).is_some_and(|runner| runner.busy) {
                    entry.end = Some((Ending::By(cause), at));
                    records.corrected.push(entry.record(name, Some(cause), clock));
                }
            }
            std::mem::take(&mut entry.is_present) || entry.may_hear_more(clock.now)
        });
        records
    }

    fn entry(&mut self, name: &str, now: Instant) -> Option<&mut Entry> {
        if self.0.len() < MAX_ENTRIES && !self.0.contains_key(name) {
            self.0.insert(name.into(), Box::default());
        }
        let entry = self.0.get_mut(name)?;
        entry.updated_at = now;
        Some(entry)
    }

    pub fn read_message(&mut self, message: &JobEvent, now: Instant) {
        let Some(entry) = self.entry(message.runner(), now) else { return };
        match message {
            JobEvent::Started { job, waited, .. } => {
                // A runner whose job was withdrawn can take another.
                if entry.completion.is_some() && entry.job.as_ref().is_some_and(|last| last != job) {
                    *entry = Entry { pod: entry.pod.take(), updated_at: now, ..Entry::default() };
                }
                entry.job = Some(job.clone());
                entry.waited = *waited;
                entry.began = entry.began.or(Some(now));
            }
            JobEvent::Described { job, began_at, .. } => {
                entry.job = Some(job.clone());
                entry.assigned_at = *began_at;
            }
            JobEvent::Completed { result, took, .. } => {
                let had_node = entry.pod.as_ref().is_some_and(|pod| !pod.is_unreachable);
                entry.completion = Some(Completion { result: *result, took: *took, at: now, had_node });
            }
        }
        entry.has_job = true;
    }

    pub fn follow_pod(&mut self, joined: &TrackedPod, clock: &Clock) {
        let pod = joined.pod;
        let now = clock.now;
        let may_have_job = joined.is_busy || (pod.container.is_over() && pod.kept_since.is_none());
        if !may_have_job && !self.0.contains_key(&pod.name) {
            return;
        }
        let Some(entry) = self.entry(&pod.name, now) else { return };
        let runs_again = entry.container_end.is_some() && pod.container == ContainerState::Running && !pod.terminating;
        if joined.is_persistent && runs_again && (entry.is_recorded || !entry.has_job) {
            *entry = Entry { pod: entry.pod.take(), restarted_at: Some(now), updated_at: now, ..Entry::default() };
        }
        entry.is_present = true;
        // A container that restarts in place can run again before its end is seen.
        let crash = entry.pod.as_ref().and_then(|last| Ending::of_crash(pod, last)).map(|ending| (ending, now));
        // The busy flag and label of the job before a restart outlast it.
        let is_fresh = |restarted_at| joined.is_online == Some(true) && joined.listed_at > Some(restarted_at);
        if joined.is_busy && entry.restarted_at.is_none_or(is_fresh) {
            entry.has_job = true;
            entry.began = entry.began.or(Some(now));
        }
        entry.see(pod, clock);
        entry.container_end = entry.container_end.or(crash);

        if joined.is_busy && entry.completion.is_none() {
            entry.cut_off_at = match joined.is_online {
                Some(true) => None,
                Some(false) => Some(now),
                // A runner also goes when its job ends, and the message may be just behind.
                None => entry.cut_off_at.or(Some(now + MESSAGE_LAG)),
            };
        }
        let is_shut_down = pod.is_unreachable
            && entry.container_end.is_none()
            && entry.completion.is_some_and(|completion| completion.is_of_shutdown(now));
        if is_shut_down {
            entry.container_end = Some((Ending::By(JobCause::NodeLost), now));
        }
        let is_between_jobs = joined.is_persistent && (joined.is_idle || joined.is_unregistered);
        let has_lost_job = match entry.completion {
            // A job can end by itself on a node that has only stopped reporting.
            Some(completion) => is_shut_down || entry.cut_off_at.is_some_and(|at| at <= completion.at),
            None => joined.has_dropped_job || (!joined.is_busy && !joined.is_idle),
        };
        let ending = if pod.is_unreachable && has_lost_job {
            Some(Ending::By(JobCause::NodeLost))
        } else {
            let will_say_no_more = pod.is_unreachable && entry.completion.is_some();
            (is_between_jobs || joined.has_outlived_job || will_say_no_more).then_some(Ending::Ordinary)
        };
        entry.end = entry.end.or(crash).or(ending.map(|ending| (ending, now)));
        if is_between_jobs && !pod.container.is_over() {
            // The entry goes once it is recorded, to make way for the runner's next job.
            entry.is_present = false;
            if !entry.has_job {
                self.0.remove(&pod.name);
            }
        }
    }

    pub fn follow_deleted(&mut self, pod: &Arc<PodFacts>, clock: &Clock) {
        let is_known = self.0.contains_key(&pod.name);
        let has_cause = matches!(Ending::of(pod, pod.drain_deadline, clock.wall_time), Some(Ending::By(_)));
        if (is_known || has_cause)
            && let Some(entry) = self.entry(&pod.name, clock.now)
        {
            entry.see(pod, clock);
        }
    }
}

impl Entry {
    fn see(&mut self, pod: &Arc<PodFacts>, clock: &Clock) {
        // A pod that turns up late has not gone after all.
        self.end.take_if(|_| self.pod.is_none());
        let end = Ending::of(pod, pod.drain_deadline, clock.wall_time).map(|ending| (ending, clock.now));
        // Listings that skip a runner make its job look over. With no word from GitHub, the pod's own end says more.
        let is_presumed = self.container_end.is_none() && self.completion.is_none() && pod.drain_deadline.is_none();
        self.end = if is_presumed { end.or(self.end) } else { self.end.or(end) };
        self.container_end = self.container_end.or(end);
        self.has_job |= pod.marks.busy && self.restarted_at.is_none();
        self.pod = Some(pod.clone());
    }

    /// What ended the pod of a job that GitHub may have called complete too early.
    fn late_cause(&self) -> Option<(JobCause, Instant)> {
        match self.container_end {
            Some((Ending::By(cause), at)) if self.may_still_run => Some((cause, at)),
            _ => None,
        }
    }

    /// For a job whose pod was never seen, and whose runner was offline at `listed_at`.
    fn end_without_pod(&self, listed_at: Instant, memory_begins: Timestamp) -> Option<Ending> {
        let Some(completion) = self.completion else { return Some(Ending::Unseen) };
        // A runner that reports its own failure is deregistered.
        let has_vanished = completion.result == JobResult::Failed && completion.at < listed_at;
        // A pod that crashes stays until a leader has recorded it, and that record would still be in the status.
        let is_remembered = self.assigned_at.is_some_and(|at| at >= memory_begins);
        (has_vanished && is_remembered).then_some(Ending::By(JobCause::ForceDeleted))
    }

    fn is_in_scale_set(&self) -> bool {
        self.pod.as_ref().is_none_or(|pod| pod.scale_set.is_some())
    }

    /// `None` while it is too early to say. Then the job's cause, if it has one.
    fn verdict(&self, hears_messages: bool, clock: &Clock) -> Option<Option<JobCause>> {
        let has_waited = |since: Instant, wait| {
            clock.requeue_at(since + wait);
            clock.now >= since + wait
        };
        match (self.end, self.completion) {
            (_, Some(Completion { result: JobResult::Succeeded, .. })) => Some(None),
            (Some((Ending::By(cause), _)), _) => Some(Some(cause)),
            (Some((Ending::Unseen, at)), None) if hears_messages && self.is_in_scale_set() => {
                has_waited(at, MESSAGE_LAG).then_some(Some(JobCause::ForceDeleted))
            }
            (Some((_, at)), None) if self.is_in_scale_set() => has_waited(at, MAX_WAIT_FOR_OTHER_PART).then_some(None),
            (Some(_), _) => Some(None),
            // A runner that is told to stop reports a failure before its pod shows why.
            (None, Some(completion)) => has_waited(completion.at, MAX_WAIT_FOR_OTHER_PART).then_some(None),
            (None, None) => None,
        }
    }

    /// Whether a message or a listing may yet speak of a job whose pod has gone, or has not been seen.
    fn may_hear_more(&self, now: Instant) -> bool {
        let is_lost = matches!(self.end, Some((Ending::By(_), _)));
        let wait = match (self.is_recorded, self.has_job) {
            (true, _) if self.late_cause().is_some() => MAX_WAIT_FOR_OTHER_PART,
            (true, _) if self.completion.is_some() || !self.is_in_scale_set() => return false,
            (false, false) if !is_lost => MAX_WAIT_FOR_OTHER_PART * 2,
            _ => MAX_SILENCE,
        };
        now < self.updated_at + wait
    }

    fn record(&self, name: &Arc<str>, cause: Option<JobCause>, clock: &Clock) -> JobRecord {
        let pod = self.pod.as_deref();
        let ended = self.end.map_or(clock.now, |(_, at)| at);
        let seen_for = self.began.map(|began| ended.duration_since(began)).filter(|took| !took.is_negative());
        JobRecord {
            pod: name.clone(),
            node: pod.and_then(|pod| pod.node.clone()),
            job: self.job.clone().or_else(|| pod?.job.as_deref().cloned()),
            placement: pod.map(|pod| pod.placement).unwrap_or_default(),
            waited: self.waited,
            // GitHub counts its ten minutes of silence to a lost job.
            took: self.completion.filter(|_| cause.is_none()).and_then(|completion| completion.took).or(seen_for),
            requests: pod.map(|pod| pod.requests),
            result: self.completion.map_or(JobResult::Unknown, |completion| completion.result),
            cause,
            ended_at: clock.wall_time - clock.now.duration_since(ended),
        }
    }
}
