//! What a rollout goes by in one step, and whether the pool has room for a canary.

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    pod::Obstacle,
    pool::Pool,
    reconcile::{
        advice::Advice,
        context::Context,
        demand::Queue,
        runners::{FAILURES_TO_PROBE, PodFailure, PodState, RunnerPod, Runners, Visibility},
    },
};

/// GitHub gives a full pool, or an idle runner, its next job within this time.
pub(super) const TIME_TO_SHOW_ROOM: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub context: Context<'a>,
    /// The pool as its spec wants it.
    pub wanted: &'a Pool,
    pub canaries: &'a [&'a RunnerPod],
    pub runners: &'a Runners,
    pub queue: Queue,
    pub room: Room,
    /// When GitHub last showed that no job wants the room. Set if the canary would take the last slot of a pool that
    /// sees no queue.
    pub listed_idle_at: Option<Instant>,
    /// Whether the pods of the last working template no longer start, so that there is nothing to lose by hurrying.
    pub is_urgent: bool,
}

/// What a canary would take from the pool.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    /// A slot that no job wants, or one of several idle runners.
    Spare,
    /// The only runner of a pool that cannot see whether a job waits for it.
    OnlyRunner,
    Wanted,
}

impl<'a> View<'a> {
    pub fn new(
        context: Context<'a>,
        wanted: &'a Pool,
        canaries: &'a [&'a RunnerPod],
        all: &[RunnerPod],
        runners: &'a Runners,
        queue: Queue,
        advice: &Advice,
    ) -> Self {
        let pool = context.pool;
        let others = || all.iter().filter(|runner| !runner.is_canary);
        let troubles = || others().filter_map(RunnerPod::trouble);
        let failures = runners.failed_starts(&advice.template(pool)).failures;
        let is_urgent = failures >= FAILURES_TO_PROBE || troubles().any(is_error);
        // A pod that only waits, as for a node, is still the best hope of a job that waits.
        let is_in_trouble = is_urgent || (troubles().next().is_some() && queue.waiting() == 0);

        // Without a queue, only a spare runner shows that no job waits.
        let sees_queue = matches!(queue, Queue::Known { .. });
        let spare = usize::from(!sees_queue);
        let for_jobs = others().filter(|runner| runner.is_busy()).count() + queue.waiting() + spare;
        let expected = runners.expectations().count_of(|revision| !pool.is_canary(revision));
        let serving = others().filter(|runner| runner.is_serving()).count() + expected;
        let max = advice.bounds(context).max;
        let needs_spare = !sees_queue && !is_in_trouble && serving > 0 && for_jobs.max(serving) + 1 >= max;

        let room = match queue.waiting() == 0 && others().any(RunnerPod::is_idle) {
            _ if is_in_trouble || (for_jobs < max && advice.held_since.is_none() && !needs_spare) => Room::Spare,
            true if spare == max => Room::OnlyRunner,
            true => Room::Spare,
            false => Room::Wanted,
        };
        let listed_idle_at = needs_spare.then(|| others().filter_map(listed_idle_at).max().unwrap_or(Instant::MIN));
        Self { context, wanted, canaries, runners, queue, room, listed_idle_at, is_urgent }
    }
}

/// A runner that has only just come online is idle even if a job waits.
fn listed_idle_at(runner: &RunnerPod) -> Option<Instant> {
    let (PodState::Idle { since, .. }, Visibility::Current(read_at)) = (&runner.state, runner.visibility) else {
        return None;
    };
    (read_at >= *since + TIME_TO_SHOW_ROOM).then_some(read_at)
}

/// Whether the pod will not start by waiting.
pub(super) fn is_error(trouble: &PodFailure) -> bool {
    matches!(trouble, PodFailure::NotStarting(Obstacle::ImagePull(_) | Obstacle::Other(_)) | PodFailure::Crashed(_))
}
