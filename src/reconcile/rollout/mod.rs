//! Keeps the last working template serving until a canary has shown that the one in the spec works.
//!
//! Meanwhile the other subjects are given a pool that has the last working template, and the spec's as its `canary`.

mod action;
mod canary;
mod progress;
mod record;
mod results;
mod view;

use std::sync::Arc;

use self::{
    canary::Attempt,
    progress::Progress,
    record::{Record, Stage, Working},
    results::Baseline,
    view::View,
};
use crate::{
    clock::Instant,
    pool::{Mode, Parser, Pool, Source},
    problem::Reason,
    reconcile::{
        actions::{ActionKey, ActionQueue, Completion, Outcome},
        advice::{Advice, Replacement},
        context::{Clock, Context},
        demand::Queue,
        jobs::JobRecord,
        runners::{Outdated, PodState, RunnerPod, Runners},
    },
};

pub use self::{
    action::{RevisionAction, RevisionApi},
    record::Revisions,
};

#[derive(Default)]
pub(crate) struct Rollout {
    pool_uid: String,
    /// `None` until the pool's revisions have been read.
    stored: Option<Revisions>,
    /// What ought to be stored. `None` until the pool has had a valid spec.
    record: Option<Record>,
    /// Whether an earlier leader's record has come since this step's pool was chosen.
    has_new_record: bool,
    pools: Option<Pools>,
    progress: Progress,
    baseline: Baseline,
}

struct Pools {
    /// As the spec has it.
    wanted: Arc<Pool>,
    /// With the last working template, if that is another.
    held_back: Option<Arc<Pool>>,
}

impl Rollout {
    /// Takes in what an earlier leader may have left for the pool with this UID, or what this one has written since.
    pub fn take_in(&mut self, pool_uid: &str, revisions: Revisions) {
        self.follow_uid(pool_uid);
        if let Some(record) = revisions.record.as_ref().filter(|_| self.stored.is_none())
            && !self.record.as_ref().is_some_and(Record::has_passed_job)
        {
            self.baseline = Baseline::default();
            if record.has_passed_job() {
                self.baseline.add(true);
            }
            self.record = Some(record.clone());
            self.has_new_record = true;
            self.pools = None;
        }
        self.stored = Some(revisions);
    }

    pub fn take_in_creation(&mut self, outcome: &Outcome, now: Instant) {
        if let (ActionKey::Creation(revision), Some(attempt), Some(pools)) =
            (&outcome.key, &mut self.progress.attempt, &self.pools)
            && !matches!(outcome.completion, Completion::Skipped)
        {
            attempt.note_creation(pools.wanted.template_of(revision).is_some(), outcome.fault(), now);
        }
    }

    /// For a command, which takes any rollout to be at its first attempt.
    pub fn untried(pool: &Pool) -> Self {
        let Some(wanted) = pool.canary.clone() else { return Self::default() };
        let last_working = Some(Working { source: pool.source.clone(), has_passed_job: false });
        let record = Record { last_valid: wanted.source.clone(), last_working, stage: Some(Stage::Untried) };
        Self { record: Some(record), pools: Some(Pools { wanted, held_back: None }), ..Self::default() }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage(), Some(Stage::Failed(_)))
    }

    pub fn is_of(&self, pool: &Pool) -> bool {
        self.pool_uid == pool.uid
    }

    fn follow_uid(&mut self, pool_uid: &str) {
        if self.pool_uid != pool_uid {
            *self = Self { pool_uid: pool_uid.into(), ..Self::default() };
        }
    }

    pub fn last_valid(&self, pool_uid: &str) -> Option<&Source> {
        Some(&self.record.as_ref().filter(|_| self.pool_uid == pool_uid)?.last_valid)
    }

    /// The pool that a step goes by. `parser` is `None` while the namespace cannot be read.
    pub fn serving(&mut self, wanted: Arc<Pool>, parser: Option<Parser>, now: Instant) -> Arc<Pool> {
        self.follow_uid(&wanted.uid);
        self.has_new_record = false;
        let Some(parser) = parser else { return wanted };
        if self.pools.as_ref().is_none_or(|pools| !Arc::ptr_eq(&pools.wanted, &wanted)) {
            self.follow_spec(wanted.clone(), parser, now);
        }
        let is_tried = matches!(self.stage(), Some(Stage::Untried | Stage::Failed(_)));
        self.pools.as_ref().and_then(|pools| pools.held_back.clone()).filter(|_| is_tried).unwrap_or(wanted)
    }

    fn stage(&self) -> Option<&Stage> {
        self.record.as_ref()?.stage.as_ref()
    }

    fn follow_spec(&mut self, wanted: Arc<Pool>, parser: Parser, now: Instant) {
        let is_refreshed = self.pools.as_ref().is_some_and(|pools| pools.wanted.refresh != wanted.refresh);
        let record = self.record.get_or_insert_with(|| Record {
            last_valid: wanted.source.clone(),
            last_working: None,
            stage: None,
        });
        let before = std::mem::replace(&mut record.last_valid, wanted.source.clone());
        let edit = parser.edit(&before, &wanted);
        // A template that has only started is the better one to fall back on, unless jobs have passed on the other.
        if edit.has_new_template && record.stage == Some(Stage::Started) && !record.has_passed_job() {
            record.last_working = Some(Working { source: before, has_passed_job: false });
        }
        record.last_working.take_if(|_| !wanted.keeps_last_working || edit.needs_own_template);
        let held_back = record.hold_back(&wanted, parser);
        if record.last_working.is_none() {
            self.baseline = Baseline::default();
        }

        let asks_to_retry = is_refreshed || edit.is_any;
        let starts_afresh = match &record.stage {
            _ if edit.has_new_template || held_back.is_none() => true,
            // Another pod that starts would not show that the jobs are mended.
            Some(Stage::Failed(failure)) => asks_to_retry && !failure.fails_jobs,
            Some(Stage::Untried | Stage::Started) => false,
            None => true,
        };
        let awaits_attempt = record.stage.as_ref().is_some_and(Stage::fails_jobs)
            || (record.stage == Some(Stage::Untried) && self.progress.lost_volume_at.is_some());
        if starts_afresh {
            record.stage = held_back.as_ref().map(|_| Stage::Untried);
            self.progress = Progress::default();
        } else if asks_to_retry && awaits_attempt {
            self.progress.attempt.get_or_insert(Attempt::new(now, false));
        } else if self.pools.is_none() && record.stage == Some(Stage::Untried) {
            self.progress.attempt = Some(Attempt::inherited(now));
        }
        self.pools = Some(Pools { wanted, held_back });
    }

    pub fn advise(
        &mut self,
        context: Context,
        all: &[RunnerPod],
        runners: &Runners,
        queue: Queue,
        advice: &mut Advice,
    ) {
        let Context { pool, .. } = context;
        let (Some(record), Some(pools)) = (&mut self.record, &self.pools) else { return };
        let is_online =
            |runner: &RunnerPod| (runner.is_idle() || runner.is_busy()) && runner.outdated != Some(Outdated::Revision);
        if record.last_working.is_none() && pool.keeps_last_working && all.iter().any(is_online) {
            record.complete(false);
        }
        let (Some(wanted), Some(stage)) = (&pool.canary, &mut record.stage) else {
            if let Some(stage) = record.stage.as_mut().filter(|_| self.baseline.has_ever_passed)
                && let Some(evidence) = canary::why_no_job_runs(context, all, runners, advice)
            {
                self.progress.fail(stage, true, evidence, context.clock.now);
                context.clock.requeue_now();
            }
            return pools.held_back.iter().for_each(|held_back| let_pods_start(held_back, all, context.clock, advice));
        };
        let canaries: Vec<_> = all.iter().filter(|runner| runner.is_canary).collect();
        if pool.mode == Mode::Active && advice.bounds(context).max > 0 {
            let view = View::new(context, wanted, &canaries, all, runners, queue, advice);
            self.progress.follow(stage, view, &self.baseline, advice);
            advice.is_rolling_out = true;
        } else {
            self.progress.end_attempt();
            let unwanted = canaries.iter().filter(|_| pool.mode == Mode::Active);
            advice.unsafe_pods.extend(unwanted.map(|canary| canary.pod.name.clone()));
        }
        if let Stage::Failed(failure) = stage
            && failure.is_halted
        {
            advice.show([progress::halted(pool, wanted, &failure.evidence)]);
        }
    }

    pub fn note_job(&mut self, Context { pool, clock, .. }: Context, job: &JobRecord) {
        let (Some(record), Some(pools)) = (&mut self.record, &mut self.pools) else { return };
        let (Some(has_passed), Some(revision)) = (results::has_passed(job), &job.revision) else { return };
        let is_of_wanted = pools.wanted.template_of(revision).is_some();
        let is_of_held_back = pools.held_back.as_ref().is_some_and(|it| it.template_of(revision).is_some());
        if record.stage.is_some() && (is_of_wanted || is_of_held_back) {
            clock.requeue_now();
        }
        if let Some(stage) = record.stage.as_mut().filter(|_| is_of_wanted) {
            if !has_passed {
                return self.progress.note_failed_job(stage, job, &self.baseline, pool, clock);
            }
            record.complete(true);
            self.progress = Progress::default();
            self.baseline = Baseline::default();
        }
        let is_of_last_working = if record.stage.is_some() { is_of_held_back } else { is_of_wanted };
        if is_of_last_working && pool.keeps_last_working {
            self.baseline.add(has_passed);
            self.progress.note_job_of_last_working();
            let source = &record.last_valid;
            let working =
                record.last_working.get_or_insert_with(|| Working { source: source.clone(), has_passed_job: false });
            working.has_passed_job |= has_passed;
        }
    }

    /// Stores the record. A pool that has never had a pod has nothing to lose.
    pub fn plan(&self, context: Context, has_pods: bool, advice: &mut Advice, queue: &mut ActionQueue) {
        let Context { pool, clock, actions, .. } = context;
        if pool.mode == Mode::Deleted {
            return;
        }
        match (&self.stored, &self.record) {
            _ if self.has_new_record => clock.requeue_now(),
            (None, _) => _ = queue.add(RevisionAction::Read),
            (Some(stored), Some(record)) => {
                let is_worth_keeping =
                    record.last_working.is_some() || stored.record.is_some() || (has_pods && !pool.keeps_last_working);
                if is_worth_keeping && (stored.record.as_ref() != Some(record) || stored.names.len() > 1) {
                    queue.add(RevisionAction::Write(record.clone().into()));
                }
            }
            (Some(_), None) => {}
        }
        advice.show(actions.failures(|key| *key == ActionKey::Revision).map(|cause| {
            Reason::RevisionUnavailable.because(format!(
                "The last working template and the last valid spec would not outlast a restart of the operator: {cause} \
                 The operator needs list, create and delete on controllerrevisions."
            ))
        }));
    }
}

/// Jobs may be waiting for pods that were made just before the new template took over. Others would be ready later.
fn let_pods_start(held_back: &Pool, all: &[RunnerPod], clock: &Clock, advice: &mut Advice) {
    // A runner that keeps restarting in place would seem to be starting for ever.
    let is_young = |runner: &&RunnerPod| !clock.has_come(runner.created_at + held_back.startup_timeout);
    for runner in all.iter().filter(|runner| runner.outdated == Some(Outdated::Revision)).filter(is_young) {
        let is_of_held_back = runner.pod.stamp.as_ref().is_some_and(|it| held_back.template_of(&it.revision).is_some());
        let is_starting = matches!(runner.state, PodState::Starting { trouble: None, .. }) || runner.is_idle();
        if is_of_held_back && is_starting && !runner.is_established && !advice.has_failed(runner) {
            advice.replace(runner, Replacement::NotYet);
        }
    }
}
