//! The PodDisruptionBudget that makes a drain wait for the pods of container jobs, which the job guard cannot hold.

use jiff::SignedDuration;

use super::{Action, ActionQueue};
use crate::{
    observe::{Outdated, RunnerPod},
    pool::{Mode, Pool},
    state::BudgetState,
};

/// Budgets are not watched, so this is how long one can be missing after someone has deleted it.
const CHECK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// The garbage collector may be about to delete a budget that an earlier pool of this name owned.
const SECOND_LOOK: SignedDuration = SignedDuration::from_secs(10);
/// This keeps the budget small. Further pods become its owners as these go.
const MAX_OWNERS: usize = 100;

pub(super) fn add(pool: &Pool, queue: &mut ActionQueue) {
    let state = queue.snapshot.disruption_budget;
    let is_deleted = pool.mode == Mode::Deleted;
    let busy = queue.snapshot.members.iter().filter(|member| is_deleted && member.is_busy());
    let owners: Vec<_> = busy.map(|member| member.pod.clone()).take(MAX_OWNERS).collect();
    if is_deleted && (owners.is_empty() || !pool.needs_disruption_budget()) {
        return;
    }
    if pool.needs_disruption_budget() {
        let due = match state {
            BudgetState::Written(at) => at + SECOND_LOOK,
            BudgetState::Found(at) => at + if is_deleted { SECOND_LOOK } else { CHECK_INTERVAL },
            BudgetState::Unknown | BudgetState::Outdated | BudgetState::Absent => queue.clock.now,
        };
        return queue.add_at(due, Action::EnsureDisruptionBudget(owners));
    }
    let may_exist = match state {
        BudgetState::Written(_) | BudgetState::Found(_) | BudgetState::Outdated => true,
        // Without `containerJobs` a budget that was left selects no pod, and goes with the pool.
        BudgetState::Unknown => pool.container_jobs.is_some(),
        BudgetState::Absent => false,
    };
    let may_run_container_job = |pod: &RunnerPod| pod.outdated == Some(Outdated::Revision) && !pod.pod.life.is_over();
    let is_still_needed = !pool.drain_timeout.is_zero() && queue.snapshot.members.iter().any(may_run_container_job);
    if may_exist && !is_still_needed {
        queue.add(Action::DeleteDisruptionBudget);
    }
}
