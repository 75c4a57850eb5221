//! The order in which a namespace's pools take the room in a full ResourceQuota.
//!
//! The quota does the rationing, and the operator never reads it. All that is known is that a pod was refused, that
//! one was created, and that one has ended.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use crate::problem::Problem;

/// The quota controller takes a moment to count a pod that has ended, so attempts begin this close and grow apart.
const MIN_RETRY: SignedDuration = SignedDuration::from_millis(50);
/// Only an attempt shows that the quota was raised, or that other pods than runners have ended.
const MAX_RETRY: SignedDuration = SignedDuration::from_secs(10);
/// For so long the first pool has freed room to itself. Then the others may take what it could not.
const TURN: SignedDuration = SignedDuration::from_secs(1);
/// For the others to begin, before more room begins another turn.
const BETWEEN_TURNS: SignedDuration = SignedDuration::from_millis(300);
/// Small pods take each bit of room before it is enough for a large one. So when the first pool has waited this long,
/// the others stand back for a while. They do so once in each cycle, in case it never fits.
const STAND_BACK_AFTER: SignedDuration = SignedDuration::from_mins(2);
const STAND_BACK_FOR: SignedDuration = SignedDuration::from_mins(10);
const STAND_BACK_CYCLE: SignedDuration = SignedDuration::from_mins(30);
const REFUSAL_MEMORY: SignedDuration = SignedDuration::from_mins(30);
/// A pool that waits is reconciled far more often, unless it has since been blocked.
const MAX_SILENCE: SignedDuration = SignedDuration::from_mins(1);
/// Each creation beyond the room costs a registration, so batches grow only while the quota refuses none.
const CREATIONS_PER_GROWTH: usize = 4;
const MAX_BATCH: usize = 16;

/// When a pool may next create pods, and how many at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaTurn {
    pub at: Timestamp,
    pub batch: usize,
}

/// Of one namespace. Pools are known by their names.
#[derive(Debug, Default)]
pub(crate) struct QuotaQueue {
    waiting: VecDeque<Waiter>,
    refusals: BTreeMap<String, Refusal>,
    freed_at: Timestamp,
    created_at: Timestamp,
    turn_began: Timestamp,
    /// Since the last refusal.
    creations: usize,
}

#[derive(Debug)]
struct Waiter {
    pool: String,
    joined_at: Timestamp,
    /// When it joined, or last got a pod.
    served_at: Timestamp,
    seen_at: Timestamp,
    has_pods: bool,
}

#[derive(Debug)]
struct Refusal {
    at: Timestamp,
    /// The same for pools that lack the same resource of the same quota.
    problem: Problem,
}

impl QuotaQueue {
    /// Forgets what is too old, and says whether anything is left.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        self.refusals.retain(|_, refusal| now < refusal.at + REFUSAL_MEMORY);
        self.waiting.retain(|waiter| now < waiter.seen_at + MAX_SILENCE);
        !self.refusals.is_empty()
    }

    /// Says whether anything is left.
    pub fn forget(&mut self, pool: &str) -> bool {
        self.refusals.remove(pool);
        self.waiting.retain(|waiter| waiter.pool != pool);
        !self.refusals.is_empty()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &str> {
        self.waiting.iter().map(|waiter| &*waiter.pool)
    }

    pub fn note_refusal(&mut self, pool: &str, problem: &Problem, now: Timestamp) {
        self.refusals.insert(pool.into(), Refusal { at: now, problem: problem.clone() });
        self.creations = 0;
    }

    /// The pool goes to the back, and the next may find more room.
    pub fn note_creation(&mut self, pool: &str, now: Timestamp) {
        (self.created_at, self.creations) = (now, self.creations + 1);
        let Some(place) = self.place_of(pool) else { return };
        if place == 0 {
            self.turn_began = now;
        }
        let waiter = self.waiting.remove(place).map(|waiter| Waiter { served_at: now, ..waiter });
        self.waiting.extend(waiter);
    }

    pub fn note_freed(&mut self, now: Timestamp) {
        if self.freed_at < self.turn_began || now >= self.turn_began + TURN + BETWEEN_TURNS {
            self.turn_began = now;
        }
        self.freed_at = now;
    }

    /// Returns whether the pool has left the queue.
    pub fn set_waiting(&mut self, pool: &str, wants_room: bool, has_pods: bool, now: Timestamp) -> bool {
        match (self.place_of(pool), wants_room) {
            (Some(place), true) => (self.waiting[place].seen_at, self.waiting[place].has_pods) = (now, has_pods),
            // A pool that no quota has refused joins only to wait behind others.
            (None, true) if self.concerns(pool) => {
                self.waiting.push_back(Waiter {
                    pool: pool.into(),
                    joined_at: now,
                    served_at: now,
                    seen_at: now,
                    has_pods,
                });
            }
            (Some(place), false) => {
                self.waiting.remove(place);
                if self.waiting.is_empty() {
                    self.creations = 0;
                }
                return true;
            }
            (None, _) => {}
        }
        false
    }

    /// `None` if the pool need not mind the quota.
    pub fn turn(&self, pool: &str, now: Timestamp) -> Option<QuotaTurn> {
        let changed_at = self.freed_at.max(self.created_at);
        let retry_at = self
            .refusals
            .get(pool)
            .filter(|refusal| refusal.at >= changed_at)
            .map(|refusal| refusal.at + refusal.at.duration_since(self.freed_at).clamp(MIN_RETRY, MAX_RETRY));
        let first = self.waiting.front().filter(|first| first.pool != pool);
        let after_first = first
            .map(|first| if self.stands_back(pool, first, now) { now + MAX_RETRY } else { self.turn_began + TURN });
        let batch = MAX_BATCH.min(1 + self.creations / CREATIONS_PER_GROWTH);
        self.concerns(pool).then_some(QuotaTurn { at: retry_at.max(after_first).unwrap_or(now), batch })
    }

    /// Since when the quota has kept the pool short, and what it lacks.
    pub fn wait_of(&self, pool: &str, now: Timestamp) -> Option<(Timestamp, &Problem)> {
        let (waiter, refusal) = (self.waiting.get(self.place_of(pool)?)?, self.refusals.get(pool)?);
        let is_held_up = refusal.at >= waiter.joined_at || now >= waiter.served_at + TURN * 2;
        is_held_up.then_some((waiter.joined_at, &refusal.problem))
    }

    fn stands_back(&self, pool: &str, first: &Waiter, now: Timestamp) -> bool {
        let lack = |pool: &str| self.refusals.get(pool).map(|refusal| &refusal.problem);
        let waited =
            SignedDuration::from_secs(now.duration_since(first.served_at).as_secs() % STAND_BACK_CYCLE.as_secs());
        (STAND_BACK_AFTER..STAND_BACK_AFTER + STAND_BACK_FOR).contains(&waited)
            && lack(pool).is_some()
            && lack(pool) == lack(&first.pool)
            && self.waiting.iter().skip(1).any(|other| other.has_pods)
    }

    fn concerns(&self, pool: &str) -> bool {
        self.refusals.contains_key(pool) || self.waiting.iter().any(|waiter| self.refusals.contains_key(&waiter.pool))
    }

    fn place_of(&self, pool: &str) -> Option<usize> {
        self.waiting.iter().position(|waiter| waiter.pool == pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Reason;

    fn at(millis: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1) + SignedDuration::from_millis(millis)
    }

    /// Each pool is refused at `millis` for lack of this resource.
    fn refuse(queue: &mut QuotaQueue, pools: &[(&str, &str)], millis: i64) {
        for (pool, resource) in pools {
            queue.note_refusal(pool, &Reason::WaitingForQuota.because(resource), at(millis));
            queue.set_waiting(pool, true, true, at(millis));
        }
    }

    fn may_try<const N: usize>(queue: &QuotaQueue, pools: [&str; N], millis: i64) -> [bool; N] {
        pools.map(|pool| queue.turn(pool, at(millis)).is_none_or(|turn| turn.at <= at(millis)))
    }

    #[test]
    fn freed_room_goes_to_each_pool_in_turn_and_to_any_once_the_first_has_failed_to_take_it() {
        let (mut queue, pools) = (QuotaQueue::default(), ["a", "b", "never refused"]);
        refuse(&mut queue, &[("a", "cpu"), ("b", "cpu")], 0);
        assert_eq!(may_try(&queue, pools, 4000), [false, false, true]);
        queue.note_freed(at(5000));
        assert_eq!(may_try(&queue, pools, 5000), [true, false, false]);
        queue.note_creation("a", at(5100));
        assert_eq!(may_try(&queue, pools, 5100), [false, true, false]);
        assert_eq!(may_try(&queue, pools, 6100), [true, true, true]);
    }

    #[test]
    fn attempts_grow_apart_from_when_room_was_freed() {
        let (mut queue, mut times) = (QuotaQueue::default(), vec![0]);
        queue.note_freed(at(0));
        for _ in 0..10 {
            refuse(&mut queue, &[("a", "cpu")], times[times.len() - 1]);
            times.push(queue.turn("a", at(0)).unwrap().at.duration_since(at(0)).as_millis() as i64);
        }
        assert_eq!(times, [0, 50, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 22_800]);
    }

    #[test]
    fn those_who_lack_the_same_stand_back_for_a_large_pod_but_not_for_ever() {
        let mut queue = QuotaQueue::default();
        let mut tries_at = |minute: i64| {
            refuse(&mut queue, &[("large", "cpu"), ("small", "cpu"), ("other", "memory")], minute * 60_000);
            queue.note_freed(at(minute * 60_000 + 1));
            may_try(&queue, ["small", "other"], minute * 60_000 + 2000)
        };
        assert_eq!(
            [0, 1, 2, 11, 12, 32].map(&mut tries_at).map(|[small, other]| small && other),
            [true, true, false, false, true, false]
        );
        assert_eq!(tries_at(33), [false, true]);
    }
}
