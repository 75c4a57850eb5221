//! Brings each pod's [`Track`] up to date, and draws the lessons: good and failed starts, jobs, departures.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    Happening, Inputs, Memory, Trouble,
    starts::stayed_idle,
    strays::{Departure, Verdict},
    track::{Activity, Birth, Lineage, Track},
};
use crate::{
    crd::Registration,
    github::{
        Registry,
        scale_set::{Demand, FeedState, JobEvent, JobResult},
    },
    pod::{Life, PodFacts},
    pool::{Pool, names::Origin},
};

/// A runner that has been online this long is not one that GitHub turns away.
const TIME_TO_PROVE: SignedDuration = SignedDuration::from_secs(30);
/// The guard ends an idle pod within half of this, and the busy flag rarely lags longer.
const TIME_TO_LINGER: SignedDuration = SignedDuration::from_mins(1);

/// When a terminating pod with no job has stayed too long.
pub fn lingers_at(pool: &Pool, idle_since: Timestamp) -> Timestamp {
    idle_since + (pool.drain_timeout / 2).clamp(TIME_TO_LINGER / 3, TIME_TO_LINGER)
}

pub(super) fn update(pool: &Pool, pods: &[&Arc<PodFacts>], inputs: &Inputs, memory: &mut Memory, now: Timestamp) {
    let mut previous = std::mem::take(&mut memory.tracks);
    let mut events: Vec<_> = inputs.job_events.iter().map(|event| (runner_of(event), event)).collect();
    events.sort_by_key(|(runner, _)| *runner);

    for pod in pods {
        let mut track = previous.remove(&pod.name).unwrap_or_else(|| start_track(pool, pod, memory, now).into());
        let first = events.partition_point(|(runner, _)| *runner < &*pod.name);
        let own_events = events[first..].iter().take_while(|(runner, _)| *runner == &*pod.name);
        let mut lesson = Lesson { pool, pod, memory, now };
        lesson.read(&mut track, inputs, own_events.map(|(_, event)| *event));
        lesson.watch_container(&mut track, inputs);
        lesson.watch_leaving(&mut track);
        memory.tracks.insert(pod.name.clone(), track);
    }
    for (name, track) in previous.into_iter().filter(|(_, track)| !track.ended) {
        let is_current = matches!(&track.lineage, Lineage::Revision(revision) if **revision == pool.revision);
        if track.was_cut_short() && is_current {
            memory.starts.fail(&name, track.first_seen, &Trouble::DeletedEarly, now);
        }
        if !track.deregistered {
            memory.departures.insert(name, Departure::new(track.registry, now));
        }
    }
    for pod in &inputs.pods {
        memory.unseen.remove(&pod.name);
    }
    // A job's messages count even when its pod has already gone.
    for event in &inputs.job_events {
        memory.happenings.extend(match *event {
            JobEvent::Started { waited, .. } => waited.map(|waited| Happening::JobStarted { waited }),
            JobEvent::Completed { result, took, .. } => Some(Happening::JobEnded { took, result }),
        });
    }
}

fn runner_of(event: &JobEvent) -> &str {
    let (JobEvent::Started { runner, .. } | JobEvent::Completed { runner, .. }) = event;
    runner
}

fn start_track(pool: &Pool, pod: &PodFacts, memory: &mut Memory, now: Timestamp) -> Track {
    let (first_seen, birth) =
        memory.unseen.get(&pod.name).map_or((now, Birth::Unknown), |unseen| (unseen.since, unseen.birth));
    memory.departures.remove(&pod.name);
    let lineage = match &pod.stamp {
        Some(stamp) if pool.names.origin(&pod.name) != Origin::Garo => Lineage::Revision(stamp.revision.clone()),
        _ => Lineage::Garo,
    };
    let mut track = match &pod.stamp {
        Some(stamp) => Track::new(stamp.registry.clone(), stamp.registration, lineage, first_seen, birth),
        None => {
            let registry = Registry::new(pool.endpoint.scope_url(&pool.scope), Registration::Token);
            Track::new(registry, Registration::Token, lineage, first_seen, birth)
        }
    };
    (track.was_matched, track.match_is_noted) = (pod.noted_as_matched, pod.noted_as_matched);
    // Until GitHub says otherwise, the mark that an earlier process left is the best knowledge.
    if pod.marks.busy {
        track.saw_busy(now);
    }
    if birth == Birth::Unknown && !pod.life.is_over() {
        track.last_out_of_memory = pod.out_of_memory.map(|(restarts, _)| restarts);
    }
    track
}

struct Lesson<'a> {
    pool: &'a Pool,
    pod: &'a PodFacts,
    memory: &'a mut Memory,
    now: Timestamp,
}

impl Lesson<'_> {
    fn revision(&self) -> &str {
        self.pod.stamp.as_ref().map_or(self.pool.revision.as_str(), |stamp| &stamp.revision)
    }

    /// Only pods like the ones that the pool would make now say anything about those.
    fn is_current(&self) -> bool {
        self.revision() == self.pool.revision
    }

    /// Only the statistics of the pool's present set are known, and only while its feed is live.
    fn set_has_no_jobs(&self, track: &Track, inputs: &Inputs) -> bool {
        matches!(inputs.feed.as_ref().map(|feed| &feed.state), Some(FeedState::Live(Demand { running: 0, .. })))
            && track.registry == self.pool.registry()
            && self.pod.scale_set.as_deref() == self.pool.scale_set().as_deref()
    }

    fn read<'e>(&mut self, track: &mut Track, inputs: &Inputs, events: impl Iterator<Item = &'e JobEvent>) {
        let (before, was_busy) = (track.activity, track.was_busy());
        let set_has_no_jobs = self.set_has_no_jobs(track, inputs);
        track.no_jobs_since = set_has_no_jobs.then(|| track.no_jobs_since.unwrap_or(self.now));
        if let Some(listing) = inputs.listing(&track.registry) {
            track.read_listing(listing, &self.pod.name);
        }
        for event in events {
            track.saw_busy(self.now);
            match event {
                JobEvent::Started { job, .. } => (track.job, track.job_is_over) = (Some(job.clone().into()), false),
                JobEvent::Completed { .. } => track.job_is_over = true,
            }
        }

        if track.was_matched && !self.memory.matched.contains(&track.lineage) {
            // An image that takes its hostname under garo does so under us too.
            self.memory.matched.extend([track.lineage.clone(), Lineage::Revision(self.revision().into())]);
        }
        let is_new = track.birth == Birth::Witnessed;
        if track.online_at.is_none() && !matches!(track.activity, Activity::Offline { .. }) {
            track.online_at = Some(self.now);
            self.memory
                .happenings
                .extend(is_new.then(|| Happening::CameOnline { took: self.now.duration_since(track.first_seen) }));
            if self.is_current() {
                self.memory.starts.came_online();
            }
        }
        if let Activity::Idle { since, .. } = track.activity {
            // A pod from before this process has had its time already.
            let since = if is_new { since } else { since.min(self.pod.created_at) };
            track.stayed_idle |= stayed_idle(self.pool, since, track.read_at);
        }
        if is_new && !was_busy && track.was_busy() && !track.stayed_idle {
            self.memory.estimate.taken_at_once += 1;
        }
        if let (Activity::Busy { since }, Activity::Idle { .. }) = (before, track.activity) {
            self.job_ended(track, Some(since));
        }
        let lasted = matches!(track.activity, Activity::Idle { since, .. } if track.read_at >= since + TIME_TO_PROVE);
        if !track.proven && (track.was_busy() || lasted) {
            track.proven = true;
            if self.is_current() {
                self.memory.starts.succeed();
            }
        }
    }

    /// A scale set's jobs are counted from its messages, which know the result.
    fn job_ended(&mut self, track: &Track, began: Option<Timestamp>) {
        if track.registration != Registration::ScaleSet {
            let took = began.map(|began| self.now.duration_since(began));
            self.memory.happenings.push(Happening::JobEnded { took, result: JobResult::Unknown });
        }
    }

    fn watch_container(&mut self, track: &mut Track, inputs: &Inputs) {
        let name = &self.pod.name;
        let ran_briefly = track.running_since.is_none_or(|since| self.now < since + TIME_TO_PROVE);
        track.running_since = (self.pod.life == Life::Running).then(|| track.running_since.unwrap_or(self.now));
        track.down_since = matches!(self.pod.life, Life::Restarting(_)).then(|| track.down_since.unwrap_or(self.now));
        if let Some((restarts, exit)) = self.pod.out_of_memory
            && track.last_out_of_memory.replace(restarts) != Some(restarts)
        {
            self.memory.last_out_of_memory = Some((name.clone(), exit, self.now));
            self.memory.happenings.push(Happening::OutOfMemory { pod: name.clone(), exit });
        }
        if track.ended || !self.pod.life.is_over() {
            return;
        }
        track.ended = true;
        if let Activity::Busy { since } = track.activity {
            self.job_ended(track, Some(since));
        }
        let mut departure = Departure::new(track.registry.clone(), self.now);
        let was_asked_to = self.pod.terminating || track.stop_requested;
        let tells_of_starts = !was_asked_to && !track.proven && self.is_current();
        let was_registered = track.was_matched || track.registration.is_ephemeral();
        match Trouble::of_ended(&self.pod.life) {
            Some(trouble) if !was_asked_to => {
                // GitHub turns away an outdated version however long the runner has been up.
                if tells_of_starts || (self.is_current() && trouble.is_outdated_version()) {
                    self.memory.starts.fail(name, track.first_seen, &trouble, self.now);
                }
                self.memory.happenings.push(Happening::PodFailed { pod: name.clone(), trouble });
            }
            // `run.sh` exits with 0 after a fatal error too.
            None if tells_of_starts && !was_registered => {
                self.memory.fail_start(name, track.first_seen, Trouble::EndedWithoutJob, self.now);
            }
            None if tells_of_starts => {
                // The verdict needs a listing, and pods must not be made in a loop until one comes.
                if ran_briefly && inputs.keeps_failing(&track.registry) {
                    self.memory.starts.fail(name, track.first_seen, &Trouble::EndedUnseen, self.now);
                }
                departure.verdict = Some(Verdict {
                    created_at: track.first_seen,
                    revision: self.revision().to_owned(),
                    registration: track.registration,
                    stayed_idle: track.stayed_idle,
                });
            }
            _ => {}
        }
        if !track.deregistered {
            self.memory.departures.insert(name.clone(), departure);
        }
    }

    fn watch_leaving(&mut self, track: &mut Track) {
        if !self.pod.terminating && !track.stop_requested {
            return;
        }
        if track.was_cut_short() && self.is_current() {
            self.memory.starts.fail(&self.pod.name, track.first_seen, &Trouble::DeletedEarly, self.now);
        }
        if matches!(track.activity, Activity::Busy { .. }) && self.pod.life == Life::Running {
            track.leaving_since = Some(self.now);
            return;
        }
        let since = *track.leaving_since.get_or_insert(self.now);
        if track.may_hide_a_job() {
            return;
        }
        // A later reading must agree, or the pod may be waiting for a job that we cannot see.
        if !track.lingers && self.pod.life == Life::Running && track.read_at >= lingers_at(self.pool, since) {
            track.lingers = true;
            self.memory.happenings.push(Happening::Lingering { pod: self.pod.name.clone() });
        }
        // The hook may be right and the busy flag wrong, so it is given up on only when its time is nearly out.
        let is_online = self.pod.ready && track.runner.as_ref().is_some_and(|runner| runner.online);
        let nearly_out = self.pod.grace_period.min(self.pool.drain_timeout) / 4 * 3;
        if track.lingers && self.pod.has_guard_hook && is_online && track.read_at >= since + nearly_out {
            self.memory.broken_hooks.insert(self.revision().to_owned());
        }
    }
}
