//! How many pods to add, and which to take away: for scaling and rollouts together.

use std::cmp::Reverse;

use jiff::SignedDuration;

use crate::{
    crd::DeletionOrder,
    pod::ContainerState,
    pool::{Bounds, Mode},
    reconcile::{
        actions::ActionKey,
        advice::Advice,
        context::Context,
        demand::Queue,
        runners::{
            Cause, ORDINARY_ADMISSION, Outdated, PodState, Removal, RunnerPod, Stall, Unplaced, patience,
            removal_of_idle, removal_of_starting,
        },
        snapshot::Snapshot,
    },
};

/// Busy + queued + spare, held within the bounds.
pub(super) fn target(snapshot: &Snapshot, queue: Queue, bounds: Bounds) -> usize {
    // A job's message can come long after the statistics have counted it.
    let unplaced = if let Queue::Known { unplaced, .. } = queue { unplaced } else { 0 };
    let busy = snapshot.count(RunnerPod::is_busy) + unplaced.min(snapshot.count(RunnerPod::is_idle));
    // Without a queue, only a spare runner being taken shows that more are needed.
    let least_spare = usize::from(matches!(queue, Queue::Estimated(_)));
    (busy + queue.waiting() + bounds.spare.beside(busy).max(least_spare)).clamp(bounds.min, bounds.max)
}

pub(super) struct Scale<'a> {
    context: Context<'a>,
    snapshot: &'a Snapshot,
    advice: &'a Advice,
    queue: Queue,
    max: usize,
    target: usize,
    /// The pool's size without pods that are being removed, a stuck probe or a canary with no job, so that no job waits
    /// for any of them.
    size: usize,
    online: usize,
    /// The part of `size` that is due to be replaced.
    superseded: usize,
    /// Pods that have failed by the listing alone, and that a look-up may yet find working. No job waits for that.
    suspect: usize,
    /// Pods that count against `maxRunners`. One that still runs anything counts until it is deleted.
    slots: usize,
    /// The pods that may be removed, in the order in which they should go.
    candidates: Vec<&'a RunnerPod>,
}

impl<'a> Scale<'a> {
    pub fn new(
        context: Context<'a>,
        snapshot: &'a Snapshot,
        advice: &'a Advice,
        queue: Queue,
        target: usize,
        expected_canaries: usize,
    ) -> Self {
        let Context { pool, clock, actions, .. } = context;
        let is_suspect = |runner: &RunnerPod| {
            let retry = actions.retry(&ActionKey::Removal(runner.pod.name.clone()));
            matches!(runner.state, PodState::Failed(_))
                && !runner.is_canary
                && runner.pod.container == ContainerState::Running
                && retry.is_none_or(|retry| retry.fault.is_none())
                && !(runner.is_being_removed && matches!(queue, Queue::Known { waiting: 1.., .. }))
        };
        let mut candidates: Vec<_> =
            snapshot.runners.iter().filter(|runner| runner.is_idle() || runner.is_starting()).collect();
        let is_stuck_probe = |runner: &RunnerPod| match (&runner.state, runner.unplaced_since()) {
            _ if !runner.is_probe => false,
            (PodState::Starting { trouble: Some(_), .. }, _) => true,
            (_, None) => false,
            (_, Some(since)) => clock.has_come(since + ORDINARY_ADMISSION),
        };
        let going: Vec<_> = candidates
            .extract_if(.., |runner| runner.is_being_removed || runner.is_canary || is_stuck_probe(runner))
            .collect();
        candidates.sort_by_key(|runner| runner.created_at);
        if pool.deletion_order == DeletionOrder::MostRecent {
            candidates.reverse();
        }
        Self {
            context,
            snapshot,
            advice,
            queue,
            max: advice.bounds(context).max,
            target,
            size: snapshot.size() - going.len() - expected_canaries,
            online: snapshot.online() - going.iter().filter(|runner| runner.is_idle()).count(),
            superseded: candidates.iter().filter(|runner| is_superseded(runner)).count(),
            suspect: snapshot.count(is_suspect),
            slots: snapshot.count(|runner| holds_slot(runner, advice)) + snapshot.expected,
            candidates,
        }
    }

    /// How many pods to create. A rollout adds a quarter of the target at a time.
    pub fn shortfall(&self) -> usize {
        let surge = (self.target / 4).max(1);
        let free_slots = self.max.saturating_sub(self.slots + usize::from(self.adds_canary()));
        self.missing().min((self.target + surge).saturating_sub(self.size)).min(free_slots)
    }

    pub fn adds_canary(&self) -> bool {
        self.advice.new_canary().is_some() && self.slots < self.max
    }

    /// Whether one pod has to go for the canary, in a pool that is full or has long been held at a quota or a gate.
    fn crowds_out_canary(&self) -> bool {
        let Context { pool, clock, .. } = self.context;
        let Some(canary) = &self.advice.canary else { return false };
        let frees_slot = |runner: &RunnerPod| runner.is_being_removed || (runner.is_leaving() && !runner.is_busy());
        let is_full = self.slots + usize::from(canary.template.is_some()) > self.max;
        let held_until = canary.held_since.map(|since| since + patience(pool)).inspect(|at| clock.requeue_at(*at));
        // Other pods may take what is freed, so the pool gives up no more than one runner for it.
        let is_held = held_until.is_some_and(|at| clock.now >= at) && self.online >= self.target;
        let is_freeing =
            self.snapshot.runners.iter().any(|runner| frees_slot(runner) && holds_slot(runner, self.advice));
        (is_full && !is_freeing) || (is_held && !self.snapshot.runners.iter().any(|it| it.is_being_removed))
    }

    /// A pod that is stuck goes first. An idle one stays while a job may be on its way to it.
    pub fn making_way_for_canary(&self) -> Option<Removal> {
        if !self.crowds_out_canary() {
            return None;
        }
        let Context { pool, clock, .. } = self.context;
        // A runner that keeps restarting in place shows no trouble, and is never idle for long enough to go.
        let is_old = |runner: &RunnerPod| clock.has_come(runner.created_at + pool.startup_timeout);
        let is_stuck = |runner: &&&RunnerPod| runner.trouble().is_some() || (runner.is_starting() && is_old(runner));
        let stuck = self.candidates.iter().filter(is_stuck);
        let idle = self.candidates.iter().filter(|runner| runner.is_established || self.queue.waiting() == 0);
        let of_stuck = stuck.filter_map(|runner| removal_of_starting(self.context, runner, Cause::Outdated));
        let of_idle =
            idle.filter_map(|it| removal_of_idle(self.context, it, Cause::Outdated, SignedDuration::ZERO, self.advice));
        of_stuck.chain(of_idle).next()
    }

    fn missing(&self) -> usize {
        self.target.saturating_sub(self.size - self.superseded + self.suspect)
    }

    /// Whether too many pods are terminating and still Ready for more to be made. A pod with a failed hook takes jobs
    /// until it is killed. One whose only job is over cannot, and counts for half.
    pub fn has_too_many_terminating(&self) -> bool {
        let terminating = self.snapshot.runners.iter().filter(|runner| runner.is_leaving() && runner.pod.ready);
        terminating.map(|runner| if runner.has_outlived_job { 1 } else { 2 }).sum::<usize>() >= 2 * self.max
    }

    /// Whether some pod should go as soon as it has been idle for long enough.
    pub fn has_excess(&self) -> bool {
        let is_excess = |runner: &&RunnerPod| runner.is_idle() && (self.size > self.target || is_superseded(runner));
        let may_remove_first = self.superseded > 0 && (self.is_full_and_settled() || self.is_replacement_held());
        let is_in_canarys_way = self.crowds_out_canary() && self.candidates.iter().any(|runner| runner.is_idle());
        let has_excess = (self.spare() > 0 || may_remove_first) && self.candidates.iter().any(is_excess);
        self.context.pool.mode == Mode::Active && (has_excess || is_in_canarys_way)
    }

    /// How many online runners may go. The target keeps those that it needs, so a broken image empties no pool.
    fn spare(&self) -> usize {
        // With an unknown queue any runner may be needed, so only `maxRunners` takes one away.
        self.online.saturating_sub(if self.queue == Queue::Unknown { self.max } else { self.target })
    }

    fn is_full_and_settled(&self) -> bool {
        self.size >= self.max && self.snapshot.expected == 0 && self.snapshot.count(RunnerPod::is_starting) == 0
    }

    /// Whether a quota or a gate has long held back the pod that would replace an outdated one. Removing the outdated
    /// pod may free just what the new one lacks. Other pods may take that instead, so the pool gives up no more than
    /// one runner for it.
    fn is_replacement_held(&self) -> bool {
        let starting: Vec<_> = self.snapshot.runners.iter().filter(|runner| runner.is_starting()).collect();
        let is_gated = |runner: &&RunnerPod| runner.unplaced == Some(Unplaced::Gated) && !runner.is_probe;
        let gated_since = starting.iter().filter_map(|runner| runner.unplaced_since());
        let held_since = gated_since.chain(self.advice.held_since).min();
        let is_only_held = self.online >= self.target && self.snapshot.expected == 0 && starting.iter().all(is_gated);
        let Some(since) = held_since.filter(|_| is_only_held) else { return false };
        let Context { pool, clock, .. } = self.context;
        clock.has_come(since + patience(pool))
    }

    pub fn can_grow(&self) -> bool {
        self.context.pool.mode == Mode::Active && self.size < self.max
    }

    /// `can_replace` says whether a new pod could be created right now.
    pub fn removals(&self, can_replace: bool) -> Vec<Removal> {
        let mut removals: Vec<_> = self.replaced_before_online().collect();
        removals.extend(self.replaced_by_probe().filter(|_| can_replace));
        let mut spare = self.spare();

        // A runner of an outdated version comes online too, before GitHub turns it away.
        let unproven =
            self.snapshot.count(|runner| runner.is_idle() && !runner.is_established && !is_superseded(runner));
        let must_remove_first = can_replace
            && unproven == 0
            && ((self.missing() > 0 && self.is_full_and_settled())
                || (self.superseded > 0 && self.is_replacement_held()));
        let retired: Vec<_> =
            self.retirements().take(spare.saturating_sub(unproven).max(usize::from(must_remove_first))).collect();
        spare = spare.saturating_sub(retired.len());
        removals.extend(retired);

        let over_max = (self.size - removals.len()).saturating_sub(self.max);
        let excess = match self.queue {
            Queue::Unknown => over_max,
            _ => (self.size - self.superseded).saturating_sub(self.target),
        };
        removals.extend(self.surplus(excess, over_max, spare));
        removals
    }

    /// Correcting the template replaces stuck pods at once.
    fn replaced_before_online(&self) -> impl Iterator<Item = Removal> {
        let stuck = self.candidates.iter().filter(|runner| runner.is_starting() && is_superseded(runner));
        stuck.filter_map(|runner| removal_of_starting(self.context, runner, Cause::Outdated))
    }

    /// A pool whose pods all wait for a node needs no new pod, and would never probe.
    fn replaced_by_probe(&self) -> Option<Removal> {
        let probe = self.advice.probe.as_ref()?;
        if self.size != self.target || self.superseded + self.suspect > 0 {
            return None;
        }
        let clock = self.context.clock;
        let may_make_way = |runner: &&&RunnerPod| {
            let from = probe.may_replace.get(&runner.pod.name);
            from.inspect(|at| clock.requeue_at(**at)).is_some_and(|at| clock.now >= *at)
        };
        let youngest = self.candidates.iter().filter(may_make_way).max_by_key(|runner| runner.created_at)?;
        removal_of_starting(self.context, youngest, Cause::Unschedulable)
    }

    fn retirements(&self) -> impl Iterator<Item = Removal> {
        self.candidates.iter().filter_map(|runner| {
            let cause = match (runner.outdated, runner.stall) {
                (Some(Outdated::Revision), _) => Cause::Outdated,
                (Some(Outdated::Age), _) => Cause::TooOld,
                (Some(Outdated::Advised(cause)), _) => cause,
                (None, Some(Stall::NodeLost)) => Cause::NodeLost,
                (None, Some(Stall::TakesNoJob)) => Cause::Stalled,
                (None, _) if runner.job_is_over => Cause::Stalled,
                (None, _) => return None,
            };
            removal_of_idle(self.context, runner, cause, SignedDuration::ZERO, self.advice)
        })
    }

    /// Pods that are not online go first. Among those with no node, the last in line goes first. Pods above
    /// `maxRunners` go without delay.
    fn surplus(&self, excess: usize, over_max: usize, mut spare: usize) -> Vec<Removal> {
        let current = || self.candidates.iter().filter(|runner| !is_superseded(runner));
        let mut removals = Vec::new();
        let mut unplaced: Vec<_> = current().filter(|runner| runner.unplaced_since().is_some()).collect();
        unplaced.sort_by_key(|runner| Reverse(runner.created_at));
        let starting = current().filter(|runner| runner.is_starting() && runner.unplaced.is_none());
        for runner in unplaced.into_iter().chain(starting).chain(current().filter(|runner| runner.is_idle())) {
            if removals.len() == excess || (runner.is_idle() && spare == 0) {
                break;
            }
            let is_over_max = removals.len() < over_max;
            // A probe may be there only to replace a pod, and another would follow it at once.
            if runner.is_probe && !is_over_max {
                continue;
            }
            let delay = if is_over_max { SignedDuration::ZERO } else { self.context.pool.scale_down_delay };
            let is_older_than = |age| {
                if !is_over_max {
                    self.context.clock.requeue_at(runner.created_at + age);
                }
                is_over_max || self.context.clock.now >= runner.created_at + age
            };
            let removal = if runner.is_idle() {
                removal_of_idle(self.context, runner, Cause::Surplus, delay, self.advice)
            } else {
                removal_of_starting(self.context, runner, Cause::Surplus)
            };
            if let Some(removal) = removal
                && (runner.is_idle() || is_older_than(delay))
                && is_older_than(self.context.pool.min_ttl)
                && self.advice.min_age_unplaced.filter(|_| runner.unplaced.is_some()).is_none_or(is_older_than)
            {
                spare -= usize::from(runner.is_idle());
                removals.push(removal);
            }
        }
        removals
    }
}

fn holds_slot(runner: &RunnerPod, advice: &Advice) -> bool {
    match runner.state {
        _ if runner.pod.has_ended || runner.kept_since.is_some() => false,
        _ if advice.held_pods.contains(&runner.pod.name) => false,
        PodState::Leaving { busy, stopped, .. } => busy || !stopped,
        _ => true,
    }
}

fn is_superseded(runner: &RunnerPod) -> bool {
    match runner.outdated {
        Some(Outdated::Revision) => runner.is_idle() || runner.is_starting(),
        Some(Outdated::Age | Outdated::Advised(_)) => runner.is_idle(),
        // A runner is made for one job, and need not take another even if that one was withdrawn.
        None => {
            runner.is_idle()
                && (runner.job_is_over || matches!(runner.stall, Some(Stall::NodeLost | Stall::TakesNoJob)))
        }
    }
}
