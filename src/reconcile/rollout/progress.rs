//! The course of one rollout: its attempts, the jobs on its template, and when it halts or is over.

use jiff::SignedDuration;

use super::{
    canary::{Attempt, Finding},
    record::{Failure, Stage},
    results::Baseline,
    view::{Room, TIME_TO_SHOW_ROOM, View},
};
use crate::{
    backoff::Backoff,
    clock::Instant,
    pool::Pool,
    problem::{Problem, Reason, excerpt},
    reconcile::{
        advice::Advice,
        context::{Clock, Context},
        jobs::JobRecord,
        lasting::Lasting,
        runners::{FAILURES_TO_PROBE, patience},
    },
};

/// This many of a template's first jobs must fail, and none pass.
const JOBS_TO_HALT: usize = 3;
/// Or this many, if the last working template has failed its latest jobs too.
const JOBS_TO_HALT_ANYWAY: usize = 10;
/// Helm and Flux give up at a halt, and a Secret or service account of the same release may still come.
const TIME_TO_HALT: SignedDuration = SignedDuration::from_mins(1);
const AFTER_FAILED_START: Backoff = Backoff::new(SignedDuration::from_secs(10), SignedDuration::from_mins(10));
/// Each of these attempts may cost someone a job. So it also waits for other jobs, or a quiet pool would fail them all.
const AFTER_FAILED_JOBS: Backoff = Backoff::new(SignedDuration::from_mins(2), SignedDuration::from_hours(1));
const MAX_JOBS_BETWEEN_ATTEMPTS: usize = 64;
/// A pool that is always full gives up a slot for another attempt after this long.
const MAX_WAIT_FOR_ROOM: SignedDuration = SignedDuration::from_mins(30);

/// What a leader knows of a rollout beyond its [`Stage`].
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub attempt: Option<Attempt>,
    /// When the first attempt failed, and the last; or when this leader learnt of that.
    first_failed_at: Option<Instant>,
    failed_at: Option<Instant>,
    /// Whether the last attempt took all of `startupTimeout`.
    was_slow: bool,
    /// When a canary did not start with its cache volume.
    pub lost_volume_at: Option<Instant>,
    /// Since when a canary would take no job's slot. It begins afresh after an attempt, for which a job may have waited.
    has_room: Option<Lasting<()>>,
    /// The jobs that have failed on the template since it last halted, in words.
    failed_jobs: Vec<String>,
    /// How many jobs the last working template has run since the last attempt.
    jobs_since_attempt: usize,
}

impl Progress {
    pub fn has_failed_job(&self) -> bool {
        !self.failed_jobs.is_empty()
    }

    pub fn end_attempt(&mut self) {
        self.attempt = None;
        self.has_room = None;
    }

    /// Moves the stage on by what the canary shows, and asks for one if it is time to.
    pub fn follow(&mut self, stage: &mut Stage, view: View, baseline: &Baseline, advice: &mut Advice) {
        let Context { pool, clock, .. } = view.context;
        let has_room = view.room == Room::Spare || (view.room == Room::OnlyRunner && !self.was_slow);
        Lasting::follow(&mut self.has_room, has_room.then_some(()), clock.now);
        let is_slot_wanted = view.room == Room::Wanted && view.queue.waiting() > 0;
        let is_online = view.canaries.iter().any(|canary| canary.is_idle() || canary.is_busy());
        self.attempt.take_if(|attempt| attempt.gives_way && is_slot_wanted && !is_online);
        if self.attempt.is_none() {
            self.attempt = self.next_attempt(stage, view, baseline, advice);
        }

        let has_failed_job = stage.fails_jobs() || self.has_failed_job();
        match self
            .attempt
            .as_mut()
            .and_then(|attempt| Some((attempt.judge(view, has_failed_job, advice)?, attempt.began)))
        {
            Some((Finding::DoesNotStart(evidence), began)) => {
                self.was_slow = clock.now >= began + pool.startup_timeout;
                self.fail(stage, false, evidence, clock.now);
                clock.requeue_now();
            }
            Some((Finding::LostVolume, _)) => {
                self.lost_volume_at = Some(clock.now);
                self.end_attempt();
                clock.requeue_now();
            }
            Some((Finding::Starts, _)) if !stage.fails_jobs() => return self.start(stage, clock),
            Some((Finding::Starts, _)) | None => {}
        }
        if let Some(attempt) = &mut self.attempt {
            return attempt.advise(view, *stage == Stage::Untried && self.lost_volume_at.is_none(), advice);
        }
        advice.unsafe_pods.extend(view.canaries.iter().map(|canary| canary.pod.name.clone()));
        if let Stage::Failed(failure) = stage {
            let halts_at = *self.first_failed_at.get_or_insert(clock.now) + TIME_TO_HALT.min(patience(pool));
            failure.is_halted |= self.was_slow || failure.attempts >= FAILURES_TO_PROBE || clock.has_come(halts_at);
        }
    }

    /// `None` until one is due.
    fn next_attempt(&mut self, stage: &Stage, view: View, baseline: &Baseline, advice: &mut Advice) -> Option<Attempt> {
        let clock = view.context.clock;
        let Stage::Failed(Failure { attempts, fails_jobs, .. }) = *stage else {
            let Some(due) = self.lost_volume_at else { return Some(Attempt::new(clock.now, false)) };
            return self.attempt_if_room(due, view, advice);
        };
        let backoff = if fails_jobs && !view.is_urgent { AFTER_FAILED_JOBS } else { AFTER_FAILED_START };
        let due = *self.failed_at.get_or_insert(clock.now) + backoff.after(attempts);
        let jobs_to_await = 2_usize.saturating_pow(attempts).min(MAX_JOBS_BETWEEN_ATTEMPTS);
        let does_no_better = view.is_urgent || baseline.has_just_failed(JOBS_TO_HALT);
        if (fails_jobs && self.jobs_since_attempt < jobs_to_await && !does_no_better) || !clock.has_come(due) {
            return None;
        }
        self.attempt_if_room(self.lost_volume_at.map_or(due, |at| at.max(due)), view, advice)
    }

    /// A later canary waits for a slot that no job wants, until it is long overdue.
    fn attempt_if_room(&self, due: Instant, view: View, advice: &mut Advice) -> Option<Attempt> {
        let clock = view.context.clock;
        let is_overdue = clock.has_come(due + MAX_WAIT_FOR_ROOM);
        let has_room = self.has_room.is_some_and(|room| {
            advice.awaits_listing = view.listed_idle_at.is_some_and(|at| at < room.since);
            clock.has_come(room.since + TIME_TO_SHOW_ROOM) && !advice.awaits_listing
        });
        (has_room || is_overdue).then(|| Attempt::new(clock.now, !is_overdue && !view.is_urgent))
    }

    /// New pods get the template from the next step on.
    pub fn start(&mut self, stage: &mut Stage, clock: &Clock) {
        *stage = Stage::Started;
        self.attempt = None;
        clock.requeue_now();
    }

    pub fn fail(&mut self, stage: &mut Stage, by_jobs: bool, evidence: String, now: Instant) {
        let earlier = if let Stage::Failed(failure) = stage { Some(&*failure) } else { None };
        let fails_jobs = by_jobs || earlier.is_some_and(|it| it.fails_jobs);
        // The two kinds of failure have back-offs of their own.
        let attempts = earlier.filter(|it| it.fails_jobs == fails_jobs).map_or(0, |it| it.attempts).saturating_add(1);
        let is_halted = by_jobs || earlier.is_some_and(|it| it.is_halted);
        *stage = Stage::Failed(Failure { attempts, is_halted, fails_jobs, evidence });
        self.end_attempt();
        self.failed_at = Some(now);
        self.jobs_since_attempt = 0;
    }

    pub fn note_job_of_last_working(&mut self) {
        self.jobs_since_attempt += 1;
    }

    pub fn note_failed_job(
        &mut self,
        stage: &mut Stage,
        job: &JobRecord,
        baseline: &Baseline,
        pool: &Pool,
        clock: &Clock,
    ) {
        // Pods that had their job before the halt are still ending.
        if stage.fails_jobs() && self.attempt.is_none() {
            return;
        }
        self.attempt.iter_mut().for_each(Attempt::note_result);
        self.failed_jobs.truncate(JOBS_TO_HALT_ANYWAY - 1);
        self.failed_jobs.push(describe(job, pool));
        let did_better = baseline.has_mostly_passed() && !baseline.has_just_failed(JOBS_TO_HALT);
        let halts = match self.failed_jobs.len() {
            _ if stage.fails_jobs() => true,
            ..JOBS_TO_HALT => return,
            count => did_better || (count == JOBS_TO_HALT_ANYWAY && baseline.has_ever_passed),
        };
        if halts {
            let jobs: Vec<_> = self.failed_jobs.drain(..).take(JOBS_TO_HALT).collect();
            let evidence = format!("No job has passed on it, where they did before. It failed {}.", jobs.join("; "));
            self.fail(stage, true, evidence, clock.now);
        } else {
            self.start(stage, clock);
        }
    }
}

fn describe(job: &JobRecord, pool: &Pool) -> String {
    let cause = job.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    match job.named_job(pool) {
        Some(named) => {
            let [name, repository] = [&named.name, &named.repository].map(|text| excerpt(text, 50));
            format!("{name:?} in run {} of {repository}{cause}", excerpt(&named.run, 20))
        }
        None => format!("the job of pod {}{cause}", job.pod),
    }
}

/// `pool` has the last working template.
pub(super) fn halted(pool: &Pool, wanted: &Pool, evidence: &str) -> Problem {
    let [old, new] = [pool, wanted].map(|it| excerpt(&it.primary_template().runner_image().unwrap_or_default(), 150));
    Reason::RolloutHalted.because(format!(
        "The new template, with the image {new}, does not work, so jobs run on the last working one, with {old}. \
         {evidence} The pool tries again by itself, and at once after an edit or `gar-operator refresh`."
    ))
}
