//! The PodDisruptionBudget that makes a drain wait for the pods of container jobs, which the job guard cannot hold.

mod action;

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    pool::{Mode, Pool},
    problem::{Problem, Reason},
    reconcile::{
        actions::{ActionKey, ActionQueue},
        advice::Advice,
        context::Context,
        runners::{Outdated, RunnerPod},
    },
};

pub use self::action::{BudgetAction, BudgetApi, BudgetEffect};

/// Budgets are not watched, so this is how long one can be missing after someone has deleted it.
const CHECK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// The garbage collector may be about to delete a budget that an earlier pool of this name owned.
const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// This keeps the budget small. Further pods become its owners as these go.
const MAX_OWNERS: usize = 100;

/// What is known of the pool's budget.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum BudgetState {
    #[default]
    Unknown,
    /// The budget may exist, as an earlier spec wanted it.
    Outdated,
    Written(Instant),
    Found(Instant),
    Absent,
}

impl BudgetState {
    pub fn follow_edit(&mut self, pool: &Pool) {
        if pool.needs_disruption_budget() {
            *self = Self::Outdated;
        }
    }

    pub fn take_in(&mut self, effect: BudgetEffect, now: Instant) {
        *self = match effect {
            BudgetEffect::Found => Self::Found(now),
            BudgetEffect::Written => Self::Written(now),
            BudgetEffect::Absent => Self::Absent,
        };
    }

    pub fn plan(self, context: Context, runners: &[RunnerPod], advice: &mut Advice, queue: &mut ActionQueue) {
        let Context { pool, clock, actions, .. } = context;
        let is_deleted = pool.mode == Mode::Deleted;
        let busy = runners.iter().filter(|runner| is_deleted && runner.is_busy());
        let owners: Vec<_> = busy.map(|runner| runner.pod.clone()).take(MAX_OWNERS).collect();
        if is_deleted && (owners.is_empty() || !pool.needs_disruption_budget()) {
            return;
        }
        advice.show(actions.failures(|key| *key == ActionKey::DisruptionBudget).map(refused));
        if pool.needs_disruption_budget() {
            let due = match self {
                Self::Written(at) => at + SECOND_LOOK,
                Self::Found(at) => at + if is_deleted { SECOND_LOOK } else { CHECK_INTERVAL },
                Self::Unknown | Self::Outdated | Self::Absent => clock.now,
            };
            queue.add_at(due, BudgetAction::Ensure(owners));
            return;
        }
        let may_exist = match self {
            Self::Written(_) | Self::Found(_) | Self::Outdated => true,
            // Without `containerJobs` a budget that was left selects no pod, and goes with the pool.
            Self::Unknown => pool.container_jobs.is_some(),
            Self::Absent => false,
        };
        let may_run_container_job =
            |runner: &RunnerPod| runner.outdated == Some(Outdated::Revision) && !runner.pod.container.is_over();
        let is_still_needed = !pool.drain_timeout.is_zero() && runners.iter().any(may_run_container_job);
        if may_exist && !is_still_needed {
            queue.add(BudgetAction::Delete);
        }
    }
}

fn refused(cause: &Problem) -> Problem {
    Reason::DisruptionBudgetRefused.because(format!(
        "A drain would evict the pods of container jobs at once, since the pool cannot keep its PodDisruptionBudget: \
         {cause} The operator needs get, create, patch and delete on poddisruptionbudgets."
    ))
}
