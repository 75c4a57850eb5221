//! What the pod, the messages and the listings have said of one job.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::TrackedPod;
use crate::{
    clock::Instant,
    crd::JobCause,
    github::{
        Listing,
        scale_set::{Job, JobEvent, JobResult},
    },
    pod::{ContainerState, PodFacts, Report, Wait},
    reconcile::{context::Clock, jobs::ending::Ending},
};

/// GitHub has heard by now of a job that ended by itself before its pod went.
pub(super) const MESSAGE_LAG: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(super) struct Entry {
    /// As last seen.
    pub pod: Option<Arc<PodFacts>>,
    /// Its pod's, by the operator's clock.
    pub created_at: Option<Instant>,
    pub is_present: bool,
    /// False for a pod that ended before anything showed a job in it.
    pub has_job: bool,
    pub job: Option<Job>,
    pub began: Option<Instant>,
    /// By GitHub's clock, for a job that did not succeed.
    pub assigned_at: Option<Timestamp>,
    pub wait: Option<Wait>,
    pub report: Option<Box<Report>>,
    pub completion: Option<Completion>,
    pub end: Option<(Ending, Instant)>,
    /// The first end of its runner container, which can come after the job was taken to be over.
    pub container_end: Option<(Ending, Instant)>,
    /// Since when its node has been missed. `None` if the node showed the container to end.
    pub node_missed_at: Option<Instant>,
    /// From when its runner counts as cut off from GitHub in the job.
    pub cut_off_at: Option<Instant>,
    /// Whether the last listing to have its runner, since the job began, showed it offline.
    pub is_offline: bool,
    /// When its container was seen to run again in place.
    pub restarted_at: Option<Instant>,
    pub is_recorded: bool,
    /// Whether it was recorded with no cause, and has got none since.
    pub lacks_cause: bool,
    /// Whether a listing has borne out the message that the job was over before its container ended.
    pub was_over_first: bool,
    pub updated_at: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub result: JobResult,
    pub took: Option<SignedDuration>,
    pub at: Instant,
    /// False if its pod's node had been missed by then.
    pub had_node: bool,
}

impl Entry {
    pub fn read_message(&mut self, message: &JobEvent, now: Instant) {
        match message {
            JobEvent::Started { job, .. } => {
                // A runner whose job was withdrawn can take another.
                if self.completion.is_some() && self.job.as_ref().is_some_and(|last| last != job) {
                    *self = Self { pod: self.pod.take(), updated_at: now, ..Self::default() };
                }
                self.job = Some(job.clone());
                self.began = self.began.or(Some(now));
            }
            JobEvent::Described { job, began_at, .. } => {
                self.job = Some(job.clone());
                self.assigned_at = *began_at;
            }
            JobEvent::Completed { result, took, .. } => {
                let had_node = self.pod.as_ref().is_none_or(|pod| !pod.is_unreachable);
                self.completion = Some(Completion { result: *result, took: *took, at: now, had_node });
            }
        }
        self.has_job = true;
    }

    pub fn read_listing(&mut self, name: &str, listing: &Listing) {
        // A runner is also offline before its container has started.
        let has_begun_by = self.began.or(self.completion.map(|completion| completion.at));
        if let Some(runner) = listing.get(name).filter(|_| has_begun_by.is_some_and(|at| at <= listing.taken_at)) {
            self.is_offline = !runner.online;
        }
    }

    pub fn follow_pod(&mut self, joined: &TrackedPod, clock: &Clock) {
        let pod = joined.pod;
        let now = clock.now;
        // A pod that the watch has shown to go is joined as it was before, until the API server has confirmed that.
        if !pod.terminating && self.pod.as_ref().is_some_and(|last| last.terminating) {
            self.is_present = true;
            return;
        }
        let runs_again = self.container_end.is_some() && pod.container == ContainerState::Running && !pod.terminating;
        if joined.is_persistent && runs_again && (self.is_recorded || !self.has_job) {
            *self = Self { pod: self.pod.take(), restarted_at: Some(now), updated_at: now, ..Self::default() };
        }
        self.is_present = true;
        self.created_at = Some(joined.created_at);
        // A container that restarts in place can run again before its end is seen.
        let crash = self.pod.as_ref().and_then(|last| Ending::of_crash(pod, last)).map(|ending| (ending, now));
        // The busy flag and label of the job before a restart outlast it.
        let is_fresh = |restarted_at| joined.is_online == Some(true) && joined.listed_at > Some(restarted_at);
        if joined.is_busy && self.restarted_at.is_none_or(is_fresh) {
            self.has_job = true;
            self.began = self.began.or(Some(now));
        }
        self.see(pod, clock);
        self.container_end = self.container_end.or(crash);

        if self.has_job && self.completion.is_none() {
            self.cut_off_at = match joined.is_online {
                Some(true) => None,
                Some(false) => Some(now),
                // A runner also goes when its job ends, and the message may be just behind.
                None => self.cut_off_at.or(Some(now + MESSAGE_LAG)),
            };
        }
        let has_no_runner = joined.has_dropped_job || (!joined.is_busy && !joined.is_idle);
        let will_say_no_more = pod.is_unreachable && self.completion.is_some();
        let ending = if pod.is_unreachable && has_no_runner && self.completion.is_none() {
            // The job was only presumed to be over, since its runner had gone.
            self.end.take_if(|(end, _)| *end == Ending::Ordinary && self.container_end.is_none());
            Some(Ending::By(JobCause::NodeLost))
        } else {
            (joined.is_between_jobs() || joined.has_outlived_job || will_say_no_more).then_some(Ending::Ordinary)
        };
        self.end = self.end.or(crash).or(ending.map(|ending| (ending, now)));
    }

    pub fn see(&mut self, pod: &Arc<PodFacts>, clock: &Clock) {
        // A pod that turns up late has not gone after all.
        self.end.take_if(|_| self.pod.is_none());
        let end = Ending::of(pod, pod.drain_deadline, clock.wall_time).map(|ending| (ending, clock.now));
        // Listings that skip a runner make its job look over. With no word from GitHub, the pod's own end says more.
        let is_presumed = self.container_end.is_none() && self.completion.is_none() && pod.drain_deadline.is_none();
        self.end = if is_presumed { end.or(self.end) } else { self.end.or(end) };
        self.container_end = self.container_end.or(end);
        let is_missed = self.container_end.map_or(pod.is_unreachable, |(end, _)| end == Ending::By(JobCause::NodeLost));
        self.node_missed_at =
            is_missed.then(|| self.node_missed_at.or(self.missed_after_job(pod, clock.now)).unwrap_or(clock.now));
        self.has_job |= pod.marks.busy && self.restarted_at.is_none();
        self.read_report(&pod.report);
        self.pod = Some(pod.clone());
    }

    /// When the node controller missed the pod's node, if that was after the job's end. The watch can show it much later.
    fn missed_after_job(&self, pod: &PodFacts, now: Instant) -> Option<Instant> {
        // The control plane's clock may differ from the operator's, so only the pod's age is taken from it.
        let age = pod.unreachable_since?.duration_since(pod.created_at);
        let created_at = self.created_at?;
        let ages = self.completion?.at.duration_since(created_at)..=now.duration_since(created_at);
        ages.contains(&age).then(|| created_at + age)
    }

    /// The hooks report only on a job.
    pub fn read_report(&mut self, report: &Option<Box<Report>>) {
        if self.report.is_none() && report.is_some() {
            self.report.clone_from(report);
            self.has_job = true;
        }
    }

    /// Ends the job of a pod that has gone without showing how.
    pub fn follow_absence(&mut self, now: Instant) {
        if let Some(pod) = self.pod.as_ref().filter(|_| self.end.is_none() && !self.is_present) {
            let ending = if pod.is_unreachable { Ending::By(JobCause::NodeLost) } else { Ending::Unseen };
            self.end = Some((ending, now));
            self.updated_at = now;
        }
    }

    /// For a job whose pod was never seen, and whose runner was offline at `listed_at`.
    pub fn end_without_pod(&self, listed_at: Instant, memory_begins: Timestamp) -> Option<Ending> {
        let Some(completion) = self.completion else { return Some(Ending::Unseen) };
        // A runner that reports its own failure is deregistered.
        let has_vanished = completion.result == JobResult::Failed && completion.at < listed_at;
        // A pod that crashes stays until a leader has recorded it, and that record would still be in the status.
        let is_remembered = self.assigned_at.is_some_and(|at| at >= memory_begins);
        (has_vanished && is_remembered).then_some(Ending::By(JobCause::ForceDeleted))
    }
}
