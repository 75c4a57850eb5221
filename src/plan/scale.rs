//! How many pods to add, and which to take away: for scaling and rollouts together.

use std::cmp::Reverse;

use jiff::SignedDuration;

use super::{Removal, removal};
use crate::{
    crd::DeletionOrder,
    observe::{Clock, ORDINARY_ADMISSION, Outdated, Queue, RunnerPod, Snapshot, State, is_stuck_in_fallback, patience},
    pod::Life,
    pool::{Bounds, Mode, Pool},
    state::{Cause, RetryKey, Stall, Unplaced},
};

/// Busy + queued + spare, held within the bounds.
pub(super) fn target(snapshot: &Snapshot, bounds: Bounds) -> usize {
    // A job's message can come long after the statistics have counted it.
    let unplaced = if let Queue::Known { unplaced, .. } = snapshot.queue { unplaced } else { 0 };
    let busy = snapshot.count(RunnerPod::is_busy) + unplaced.min(snapshot.count(RunnerPod::is_idle));
    // Without a queue, only a spare runner being taken shows that more are needed.
    let least_spare = usize::from(matches!(snapshot.queue, Queue::Estimated(_)));
    (busy + snapshot.queue.waiting() + bounds.spare.beside(busy).max(least_spare)).clamp(bounds.min, bounds.max)
}

pub(super) struct Scale<'a> {
    pool: &'a Pool,
    snapshot: &'a Snapshot,
    clock: &'a Clock,
    max: usize,
    target: usize,
    /// Without the pods that are being removed or are a stuck probe, so that no job waits for either to end.
    size: usize,
    online: usize,
    /// The part of `size` that is due to be replaced.
    superseded: usize,
    /// Pods that have failed by the listing alone, and that a look-up may yet find working. A job does not wait for that.
    suspect: usize,
    /// Pods that count against `maxRunners`. One that still runs anything counts until it is deleted.
    slots: usize,
    /// In the order in which they should go.
    candidates: Vec<&'a RunnerPod>,
}

impl<'a> Scale<'a> {
    pub fn new(pool: &'a Pool, snapshot: &'a Snapshot, max: usize, target: usize, clock: &'a Clock) -> Self {
        let holds_slot = |member: &RunnerPod| match member.state {
            _ if member.pod.has_ended || member.kept_since.is_some() => false,
            State::Leaving { busy, stopped, .. } => busy || !stopped,
            _ => true,
        };
        let is_suspect = |member: &RunnerPod| {
            let retry = snapshot.retries.get(&RetryKey::Pod(member.pod.name.clone()));
            matches!(member.state, State::Failed(_))
                && member.pod.life == Life::Running
                && retry.is_none_or(|retry| retry.fault.is_none())
                && !(member.is_being_removed && matches!(snapshot.queue, Queue::Known { waiting: 1.., .. }))
        };
        let mut candidates: Vec<_> =
            snapshot.members.iter().filter(|member| member.is_idle() || member.is_starting()).collect();
        let is_stuck_probe = |member: &RunnerPod| {
            let is_held = || member.unplaced_since().is_some_and(|since| clock.has_reached(since + ORDINARY_ADMISSION));
            member.is_probe && (matches!(member.state, State::Starting { trouble: Some(_), .. }) || is_held())
        };
        let going: Vec<_> =
            candidates.extract_if(.., |member| member.is_being_removed || is_stuck_probe(member)).collect();
        candidates.sort_by_key(|member| member.created_at);
        if pool.deletion_order == DeletionOrder::MostRecent {
            candidates.reverse();
        }
        Self {
            pool,
            snapshot,
            clock,
            max,
            target,
            size: snapshot.size() - going.len(),
            online: snapshot.online() - going.iter().filter(|member| member.is_idle()).count(),
            superseded: candidates.iter().filter(|member| is_superseded(member)).count(),
            suspect: snapshot.count(is_suspect),
            slots: snapshot.count(holds_slot) + snapshot.unseen.len(),
            candidates,
        }
    }

    /// How many pods to create. A rollout adds a quarter of the target at a time.
    pub fn shortfall(&self) -> usize {
        let surge = (self.target / 4).max(1);
        self.missing().min((self.target + surge).saturating_sub(self.size)).min(self.max.saturating_sub(self.slots))
    }

    fn missing(&self) -> usize {
        self.target.saturating_sub(self.size - self.superseded + self.suspect)
    }

    /// Whether so many pods are terminating and still Ready that no more are made. A pod with a failed hook takes jobs
    /// until it is killed. One whose only job is over cannot, and counts for half.
    pub fn has_too_many_terminating(&self) -> bool {
        let terminating = self.snapshot.members.iter().filter(|member| member.is_leaving() && member.pod.ready);
        terminating.map(|member| if member.has_outlived_job { 1 } else { 2 }).sum::<usize>() >= 2 * self.max
    }

    /// Whether some pod should go as soon as it has been idle for long enough.
    pub fn has_excess(&self) -> bool {
        let is_excess = |member: &&RunnerPod| member.is_idle() && (self.size > self.target || is_superseded(member));
        let may_make_room = self.superseded > 0 && (self.is_full_and_settled() || self.is_out_of_room());
        self.pool.mode == Mode::Active && (self.spare() > 0 || may_make_room) && self.candidates.iter().any(is_excess)
    }

    /// How many online runners may go. None that the target needs, so a broken image empties no pool.
    fn spare(&self) -> usize {
        // With an unknown queue any runner may be needed, so only `maxRunners` takes one away.
        self.online.saturating_sub(if self.snapshot.queue == Queue::Unknown { self.max } else { self.target })
    }

    fn is_full_and_settled(&self) -> bool {
        self.size >= self.max && self.snapshot.unseen.is_empty() && self.snapshot.count(RunnerPod::is_starting) == 0
    }

    /// Whether a quota or a gate has long held back the pod that would replace an outdated one, whose own room may be
    /// all that it lacks. Others may take that room, so the pool gives up no more than one runner for it.
    fn is_out_of_room(&self) -> bool {
        let starting: Vec<_> = self.snapshot.members.iter().filter(|member| member.is_starting()).collect();
        let is_gated = |member: &&RunnerPod| member.unplaced == Some(Unplaced::Gated) && !member.is_probe;
        let gated_since = starting.iter().filter_map(|member| member.unplaced_since());
        let held_since = gated_since.chain(self.snapshot.quota_wait_since).min();
        self.online >= self.target
            && self.snapshot.unseen.is_empty()
            && starting.iter().all(is_gated)
            && held_since.is_some_and(|since| self.clock.has_reached(since + patience(self.pool)))
    }

    pub fn can_grow(&self) -> bool {
        self.pool.mode == Mode::Active && self.size < self.max
    }

    /// `can_replace` says whether a new pod could be created right now.
    pub fn removals(&self, can_replace: bool) -> Vec<Removal> {
        let mut removals: Vec<_> = self.replaced_before_online().collect();
        removals.extend(self.replaced_by_probe().filter(|_| can_replace));
        let mut spare = self.spare();

        // A runner of an outdated version comes online too, before GitHub turns it away.
        let unproven =
            self.snapshot.count(|member| member.is_idle() && !member.is_established && !is_superseded(member));
        let must_make_room = can_replace
            && unproven == 0
            && ((self.missing() > 0 && self.is_full_and_settled()) || (self.superseded > 0 && self.is_out_of_room()));
        let retired: Vec<_> =
            self.retirements().take(spare.saturating_sub(unproven).max(usize::from(must_make_room))).collect();
        spare = spare.saturating_sub(retired.len());
        removals.extend(retired);

        let over_max = (self.size - removals.len()).saturating_sub(self.max);
        let excess = match self.snapshot.queue {
            Queue::Unknown => over_max,
            _ => (self.size - self.superseded).saturating_sub(self.target),
        };
        removals.extend(self.surplus(excess, over_max, spare));
        removals
    }

    /// Correcting the template replaces stuck pods at once.
    fn replaced_before_online(&self) -> impl Iterator<Item = Removal> {
        let stuck = self.candidates.iter().filter(|member| member.is_starting() && is_superseded(member));
        stuck.filter_map(|member| removal::of_starting(self.snapshot, member, Cause::Outdated))
    }

    /// A pool whose pods all wait for a node of the fallback needs no new pod, and would never probe.
    fn replaced_by_probe(&self) -> Option<Removal> {
        if !self.snapshot.may_probe || self.size != self.target || self.superseded + self.suspect > 0 {
            return None;
        }
        let stuck = self.candidates.iter().filter(|member| is_stuck_in_fallback(self.pool, member, self.clock));
        removal::of_starting(self.snapshot, stuck.max_by_key(|member| member.created_at)?, Cause::Unschedulable)
    }

    fn retirements(&self) -> impl Iterator<Item = Removal> {
        self.candidates.iter().filter_map(|member| {
            let cause = match (member.outdated, member.stall) {
                (Some(Outdated::Revision), _) => Cause::Outdated,
                (Some(Outdated::Age), _) => Cause::TooOld,
                (Some(Outdated::Placement), _) => Cause::LeftFallback,
                (None, Some(Stall::NodeLost)) => Cause::NodeLost,
                (None, Some(Stall::TakesNoJob)) => Cause::Stalled,
                (None, _) if member.job_is_over => Cause::Stalled,
                (None, _) => return None,
            };
            removal::of_idle(self.pool, self.snapshot, member, cause, SignedDuration::ZERO)
        })
    }

    /// Pods that are not online go first, and of those with no node the last in line. Those above `maxRunners` wait for no delay.
    fn surplus(&self, excess: usize, over_max: usize, mut spare: usize) -> Vec<Removal> {
        let current = || self.candidates.iter().filter(|member| !is_superseded(member));
        let mut removals = Vec::new();
        let mut unplaced: Vec<_> = current().filter(|member| member.unplaced_since().is_some()).collect();
        unplaced.sort_by_key(|member| Reverse(member.created_at));
        let starting = current().filter(|member| member.is_starting() && member.unplaced.is_none());
        for member in unplaced.into_iter().chain(starting).chain(current().filter(|member| member.is_idle())) {
            if removals.len() == excess || (member.is_idle() && spare == 0) {
                break;
            }
            let is_over_max = removals.len() < over_max;
            // A probe may be there only to replace a pod, and another would follow it at once.
            if member.is_probe && !is_over_max {
                continue;
            }
            let delay = if is_over_max { SignedDuration::ZERO } else { self.pool.scale_down_delay };
            let is_older_than = |age| is_over_max || self.clock.has_reached(member.created_at + age);
            let removal = if member.is_idle() {
                removal::of_idle(self.pool, self.snapshot, member, Cause::Surplus, delay)
            } else {
                removal::of_starting(self.snapshot, member, Cause::Surplus)
            };
            if let Some(removal) = removal
                && (member.is_idle() || is_older_than(delay))
                && is_older_than(self.pool.min_ttl)
                // Its job may have gone only because the pool offers less, and a node may be on its way for it.
                && (!self.snapshot.has_reduced_capacity || member.unplaced.is_none() || is_older_than(self.pool.startup_timeout))
            {
                spare -= usize::from(member.is_idle());
                removals.push(removal);
            }
        }
        removals
    }
}

fn is_superseded(member: &RunnerPod) -> bool {
    match member.outdated {
        Some(Outdated::Revision) => member.is_idle() || member.is_starting(),
        Some(Outdated::Age | Outdated::Placement) => member.is_idle(),
        // A runner is made for one job, and need not take another even if that one was withdrawn.
        None => {
            member.is_idle()
                && (member.job_is_over || matches!(member.stall, Some(Stall::NodeLost | Stall::TakesNoJob)))
        }
    }
}
