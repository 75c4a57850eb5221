//! One pool's part in its namespace's quota queue.

use super::quota_queue::QuotaQueue;
use crate::{
    clock::Instant,
    fault::{Fault, FaultKind},
    pool::{Pool, PoolKey},
    problem::Problem,
    reconcile::{
        actions::Outcome,
        advice::Advice,
        context::Context,
        runners::{RunnerEffect, RunnerEvent},
        shared::SharedState,
        subjects::Decision,
    },
};

#[derive(Debug, Default)]
pub(crate) struct QuotaState {
    /// Since when a quota has kept the pool short.
    held_since: Option<Instant>,
    /// When one of the pool's pods last ended. A namespace has no queue to tell until its first refusal.
    freed_at: Option<Instant>,
    /// The other pools that wait, and should look at the queue again.
    pub to_wake: Vec<PoolKey>,
}

impl QuotaState {
    /// Tells the queue what has happened, and asks for the pool's turn.
    pub fn advise(
        &mut self,
        context: Context,
        outcomes: &[Outcome],
        events: &[RunnerEvent],
        shared: &mut SharedState,
        advice: &mut Advice,
    ) {
        let PoolKey { namespace, name } = &context.pool.key;
        let now = context.clock.now;
        advice.held_since = self.held_since;
        let has_freed = events.contains(&RunnerEvent::FreedQuota);
        self.freed_at = has_freed.then_some(now).or(self.freed_at);
        let had_queue = shared.quota_queue(namespace, now).is_some();
        let mut concerns_others = has_freed;
        for outcome in outcomes {
            let is_creation = outcome.runner_effects().any(|effect| matches!(effect, RunnerEffect::Created(_)));
            if let Some(Fault { kind: FaultKind::FullQuota(shortage), problem }) = outcome.fault() {
                shared.begin_quota_queue(namespace).note_refusal(name, *shortage, problem, now);
            } else if is_creation && let Some(queue) = shared.quota_queue(namespace, now) {
                concerns_others |= queue.note_creation(name, now);
            }
        }
        let Some(queue) = shared.quota_queue(namespace, now) else { return };
        if let Some(at) = self.freed_at.filter(|_| has_freed || !had_queue) {
            queue.note_freed(at);
        }
        advice.turn = Some(queue.turn(name, now));
        if concerns_others {
            self.wake_others(context.pool, queue);
        }
    }

    /// Joins the queue if the pool wants more pods, and leaves it otherwise. Returns what the pool lacks, if it is kept
    /// waiting.
    pub fn follow(&mut self, context: Context, decision: &Decision, shared: &mut SharedState) -> Option<Problem> {
        let PoolKey { namespace, name } = &context.pool.key;
        let now = context.clock.now;
        self.held_since = None;
        let queue = shared.quota_queue(namespace, now)?;
        let has_pods = decision.snapshot.runners.iter().any(|runner| !runner.pod.has_ended);
        if queue.set_waiting(name, decision.sizing.wants_pods, has_pods, now) {
            self.wake_others(context.pool, queue);
        }
        let (since, problem) = queue.wait_of(name, now)?;
        self.held_since = Some(since);
        Some(problem.clone())
    }

    fn wake_others(&mut self, Pool { key, .. }: &Pool, queue: &QuotaQueue) {
        let others = queue.waiting().filter(|other| *other != key.name);
        self.to_wake.extend(others.map(|other| PoolKey { namespace: key.namespace.clone(), name: other.into() }));
    }
}
