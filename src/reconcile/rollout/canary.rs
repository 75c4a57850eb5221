//! One attempt at a new template, and what its canary shows.

use std::sync::Arc;

use jiff::SignedDuration;

use super::view::{View, is_error};
use crate::{
    clock::Instant,
    crd::Registration,
    fault::{Fault, FaultKind},
    pod::ContainerState,
    pool::{Mode, Placement, PodTemplate, Pool},
    problem::Reason,
    reconcile::{
        actions::ActionKey,
        advice::{Advice, Canary},
        context::Context,
        runners::{
            Cause, FAILURES_TO_PROBE, Outdated, PodFailure, PodState, RunnerPod, Runners, Stall, Unplaced, Visibility,
            patience, stayed_idle,
        },
    },
};

/// A template that fails every job mostly does so at once. This is well within Helm's five minutes.
const TIME_IN_JOB: SignedDuration = SignedDuration::from_mins(2);
/// One failed job may be chance, and the next may run for days.
const TIME_IN_JOB_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(10);
/// A job's result can come a moment after its pod's end, and may make another canary needless.
const RESULT_LAG: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug)]
pub(super) struct Attempt {
    pub began: Instant,
    /// Whether an earlier leader began it, so that its canary may have failed already.
    is_inherited: bool,
    /// Whether it began because a slot was free, and so ends when a job wants that slot.
    pub gives_way: bool,
    /// Since when the attempt has needed a canary, or one that a gate lets in.
    awaits_room_since: Option<Instant>,
    /// Why the last creation of a canary failed, and since when they all have.
    not_created: Option<(Fault, Instant)>,
    /// Whether a full quota has refused the canary since another pod last had its turn.
    has_had_turn: bool,
    /// From when to when a canary was last seen in a job.
    in_job: Option<(Instant, Instant)>,
    /// Whether a canary has found no node with the template's own placement.
    has_fallen_back: bool,
}

pub(super) enum Finding {
    Starts,
    /// With the evidence.
    DoesNotStart(String),
    /// The canary has not started with its cache volume, which may be no fault of its template.
    LostVolume,
}

impl Attempt {
    pub fn new(now: Instant, gives_way: bool) -> Self {
        Self {
            began: now,
            is_inherited: false,
            gives_way,
            awaits_room_since: None,
            not_created: None,
            has_had_turn: false,
            in_job: None,
            has_fallen_back: false,
        }
    }

    pub fn inherited(now: Instant) -> Self {
        Self { is_inherited: true, ..Self::new(now, false) }
    }

    pub fn note_creation(&mut self, is_canary: bool, fault: Option<&Fault>, now: Instant) {
        self.has_had_turn = is_canary && fault.is_some_and(Fault::is_full_quota);
        if is_canary {
            let since = self.not_created.take().map_or(now, |(_, since)| since);
            self.not_created = fault.map(|fault| (fault.clone(), since));
        }
    }

    pub fn note_result(&mut self) {
        self.in_job = None;
    }

    /// `None` while it is too early to say. Once a job has failed on the template, the next has to run for longer.
    pub fn judge(&mut self, view: View, has_failed_job: bool, advice: &mut Advice) -> Option<Finding> {
        let clock = view.context.clock;
        let has_lost_volume = |canary| {
            matches!(advice.failure_of(canary), Some(PodFailure::Advised { cause: Cause::VolumeUnusable, .. }))
        };
        if staying(view).any(has_lost_volume) {
            return Some(Finding::LostVolume);
        }
        if let Some(evidence) = self.failure(view, advice) {
            return Some(Finding::DoesNotStart(evidence));
        }
        if view.canaries.iter().any(|canary| canary.is_busy()) {
            let since = self.in_job.map_or(clock.now, |(since, _)| since);
            self.in_job = Some((since, clock.now));
        }
        let time_in_job = if has_failed_job { TIME_IN_JOB_AFTER_FAILURE } else { TIME_IN_JOB };
        let is_long_in_job = self.in_job.is_some_and(|(since, _)| clock.has_come(since + time_in_job));
        // A runner that GitHub turns away comes online again with each restart.
        let has_stayed = |canary: &RunnerPod, since| matches!(canary.visibility, Visibility::Current(read_at) if stayed_idle(view.context.pool, since, read_at));
        let shows_start = |canary: &&RunnerPod| {
            let will_tell_result = canary.registration == Registration::ScaleSet || canary.pod.has_job_hooks;
            match canary.state {
                PodState::Idle { since, .. } => (has_stayed(canary, since) || view.is_urgent) && !canary.job_is_over,
                PodState::Busy => is_long_in_job || view.is_urgent || !will_tell_result,
                _ => false,
            }
        };
        view.canaries.iter().any(shows_start).then_some(Finding::Starts)
    }

    fn failure(&mut self, view: View, advice: &mut Advice) -> Option<String> {
        let View { context: Context { pool, clock, .. }, wanted, runners, .. } = view;
        for canary in staying(view) {
            if let Some(evidence) = takes_no_job(canary) {
                return Some(evidence);
            }
            let is_own = canary.created_at >= self.began || (self.is_inherited && canary.kept_since.is_none());
            let keeps_restarting = !canary.is_established
                && matches!(canary.pod.container, ContainerState::Restarting(exit) if exit.is_clean());
            let failure = match &canary.state {
                // Each restart in place counts as progress, so such a pod is timed from its creation.
                _ if keeps_restarting && clock.has_come(canary.created_at + pool.startup_timeout) => {
                    Some(&PodFailure::EndedWithoutJob)
                }
                PodState::Starting { since, trouble: Some(trouble) }
                    if !advice.awaits_volume.contains(&canary.pod.name) =>
                {
                    let fallback = pool.fallback.as_ref().filter(|_| canary.placement == Placement::Primary);
                    if let Some(fallback) = fallback.filter(|_| canary.unplaced == Some(Unplaced::Unschedulable)) {
                        if clock.has_come(*since + fallback.after) {
                            self.has_fallen_back = true;
                            advice.give_up_on(canary);
                        }
                        continue;
                    }
                    Some(trouble).filter(|_| is_error(trouble) || clock.has_come(*since + pool.startup_timeout))
                }
                PodState::Failed(failure) if !canary.is_established && is_own => Some(failure),
                _ => None,
            };
            if let Some(failure) = failure {
                return Some(failure.problem(&canary.pod.name).message);
            }
        }
        let mut failed_starts = wanted.templates().filter_map(|template| runners.failed_starts(template).last);
        if let Some(last) = failed_starts.find(|last| last.at > self.began && !last.is_routine) {
            return Some(last.problem.message);
        }
        if let Some((fault, since)) =
            self.not_created.as_ref().filter(|_| view.canaries.iter().all(|it| !it.is_serving()))
        {
            let is_refusal = fault.kind == FaultKind::Refused
                && matches!(fault.problem.reason, Reason::PodRefused | Reason::InvalidSpec);
            return (is_refusal || clock.has_come(*since + pool.startup_timeout))
                .then(|| fault.problem.message.clone());
        }
        None
    }

    /// Asks for a canary, unless there is one.
    pub fn advise(&mut self, view: View, takes_volume: bool, advice: &mut Advice) {
        let View { context: Context { pool, clock, actions, .. }, wanted, canaries, runners, .. } = view;
        let expected = runners.expectations().count_of(|revision| pool.is_canary(revision));
        let is_in_the_way = |canary: &&RunnerPod| canary.is_serving() || canary.is_being_removed;
        let awaits_result = self.in_job.is_some_and(|(_, until)| !clock.has_come(until + RESULT_LAG));
        // A listing may yet show that the last one ended without a job.
        let awaits_listing = wanted.templates().any(|template| runners.start_history(template, &[]).undecided > 0);
        let is_needed = expected == 0 && !canaries.iter().any(is_in_the_way) && !awaits_result && !awaits_listing;
        if is_needed {
            self.in_job = None;
        }
        let is_gated = canaries.iter().any(|canary| canary.unplaced == Some(Unplaced::Gated));
        let awaits_room = is_needed || is_gated || (expected > 0 && self.awaits_room_since.is_some());
        self.awaits_room_since = awaits_room.then(|| self.awaits_room_since.unwrap_or(clock.now));
        let template = self.template(wanted, advice.template(pool).placement);
        // No slot is kept for it while its creation backs off.
        let may_retry =
            actions.retry(&ActionKey::creation_from(&template)).is_none_or(|retry| clock.has_come(retry.at));
        advice.canary = Some(Canary {
            template: (is_needed && may_retry).then_some(template),
            has_had_turn: self.has_had_turn,
            takes_volume,
            held_since: self.awaits_room_since.filter(|_| is_gated || advice.held_since.is_some()),
        });
        // Scaling leaves a canary alone, so one that can take no job is replaced from here. One that has yet to
        // show anything outlives `maxRunnerAge`, or its successors could hold the slot for ever.
        let is_too_old = |canary: &RunnerPod| canary.outdated.is_some() && canary.is_established;
        let unfit =
            canaries.iter().filter(|it| it.is_idle() && (it.stall.is_some() || it.job_is_over || is_too_old(it)));
        advice.unsafe_pods.extend(unfit.map(|canary| canary.pod.name.clone()));
    }

    fn template(&self, wanted: &Pool, of_others: Placement) -> Arc<PodTemplate> {
        wanted.template_for(if self.has_fallen_back { Placement::Fallback } else { of_others }).clone()
    }
}

/// The evidence against a template that new pods get, though no job has passed on it. An idle runner may yet prove it.
pub(super) fn why_no_job_runs(
    context: Context,
    all: &[RunnerPod],
    runners: &Runners,
    advice: &Advice,
) -> Option<String> {
    let Context { pool, clock, .. } = context;
    let current =
        || all.iter().filter(|runner| pool.mode == Mode::Active && runner.outdated != Some(Outdated::Revision));
    if current().any(RunnerPod::is_idle) {
        return current().find_map(takes_no_job);
    }
    let is_stuck = |runner: &RunnerPod| {
        let trouble = runner.trouble().filter(|it| is_error(it) && !advice.has_explained(runner))?;
        clock.has_come(runner.created_at + patience(pool)).then(|| trouble.problem(&runner.pod.name).message)
    };
    let failed = runners.failed_starts(&advice.template(pool));
    let keeps_failing = failed.last.filter(|_| failed.failures >= FAILURES_TO_PROBE && !advice.doubts_failed_starts);
    current().find_map(is_stuck).or(keeps_failing.map(|last| last.problem.message))
}

fn staying(view: View<'_>) -> impl Iterator<Item = &RunnerPod> {
    view.canaries.iter().copied().filter(|canary| !canary.is_leaving() && !canary.is_being_removed)
}

fn takes_no_job(runner: &RunnerPod) -> Option<String> {
    (runner.stall == Some(Stall::TakesNoJob))
        .then(|| format!("The runner of pod {} was online, and did not take the job that waited.", runner.pod.name))
}
