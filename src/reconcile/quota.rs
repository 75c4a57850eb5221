//! One pool's part in its namespace's quota queue.

use jiff::Timestamp;

use super::Environment;
use crate::{
    fault::{Fault, FaultKind},
    observe::Snapshot,
    plan::Plan,
    pool::{Pool, PoolKey},
    state::{Effect, Outcome, QuotaQueue, QuotaTurn, Room},
};

/// Tells the queue what has happened, and asks for the pool's turn.
pub(super) fn turn(
    pool: &Pool,
    outcomes: &[Outcome],
    room: &mut Room,
    now: Timestamp,
    env: &mut impl Environment,
) -> Option<QuotaTurn> {
    let (PoolKey { namespace, name }, has_freed) = (&pool.key, std::mem::take(&mut room.has_freed_quota));
    let mut has_news = has_freed;
    for Outcome { effects, fault, .. } in outcomes {
        let mut shared = env.shared();
        if let Some(Fault { kind: FaultKind::FullQuota(shortage), problem }) = fault {
            shared.begin_quota_queue(namespace).note_refusal(name, *shortage, problem, now);
        } else if let ([Effect::Created(_), ..], Some(queue)) = (&effects[..], shared.quota_queue(namespace, now)) {
            has_news |= queue.note_creation(name, now);
        }
    }
    with_queue(pool, now, env, |queue| {
        if has_freed {
            queue.note_freed(now);
        }
        (Some(queue.turn(name, now)), has_news)
    })
}

/// Joins or leaves the queue, as the plan wants room or not.
pub(super) fn follow_plan(pool: &Pool, snapshot: &Snapshot, plan: &Plan, room: &mut Room, env: &mut impl Environment) {
    let (name, now) = (&pool.key.name, snapshot.taken_at);
    let has_pods = snapshot.members.iter().any(|member| !member.pod.has_ended);
    room.quota_wait = with_queue(pool, now, env, |queue| {
        let has_left = queue.set_waiting(name, plan.wants_room, has_pods, now);
        (queue.wait_of(name, now).map(|(since, problem)| (since, problem.clone())), has_left)
    });
}

/// `act` also says whether the other pools that wait should look at the queue again.
fn with_queue<T>(
    pool: &Pool,
    now: Timestamp,
    env: &mut impl Environment,
    act: impl FnOnce(&mut QuotaQueue) -> (Option<T>, bool),
) -> Option<T> {
    let PoolKey { namespace, name } = &pool.key;
    let mut shared = env.shared();
    let queue = shared.quota_queue(namespace, now)?;
    let (result, has_news) = act(queue);
    let others = queue.waiting().filter(|other| has_news && other != name);
    let others: Vec<_> = others.map(|other| PoolKey { namespace: namespace.clone(), name: other.into() }).collect();
    drop(shared);
    others.iter().for_each(|other| env.wake(other));
    result
}
