//! Plan: a pure function from pool, snapshot and time to actions.
//!
//! Each concern adds its own actions, and none can veto another's: a runner that disagrees with the
//! pods is one more thing to do, never a reason to do nothing.

mod action;
mod cache;
mod cleanup;
mod create;
mod disruption_budget;
mod keep;
mod pace;
mod prune;
mod queue;
mod removal;
mod scale;
mod token;

use jiff::{SignedDuration, Timestamp};

pub use self::{
    action::{Action, PlannedClaim, PlannedPod, Ramp, Removal, SpareIf},
    cleanup::{Cleanup, MIN_CLEANUP_TIME},
};
use self::{cache::Lender, queue::ActionQueue, scale::Scale};
use crate::{
    crd::Registration,
    observe::{Clock, Outdated, RunnerPod, Sight, Snapshot, State},
    pod::Life,
    pool::{Mode, Pool},
    state::TemplateCheck,
};

deprecated_paths!(plan);

#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub target: usize,
    /// Pods that the pool should create, whether or not it can.
    pub shortfall: usize,
    /// Whether creation waits because `maxRunners` pods are terminating and still Ready.
    pub held_by_terminating_pods: bool,
    /// Whether it creates pods, or would if it were its turn at a full quota.
    pub wants_room: bool,
    /// How old the runner listing may get.
    pub look_within: SignedDuration,
    /// When to plan again if nothing else happens.
    pub wake_at: Timestamp,
}

impl Plan {
    /// `random` gives new pods their names.
    pub(crate) fn new(pool: &Pool, snapshot: &Snapshot, now: Timestamp, random: &mut fastrand::Rng) -> Self {
        let bounds = snapshot.bounds;
        let target = if pool.mode == Mode::Deleted { 0 } else { scale::target(snapshot, bounds) };
        let clock = Clock::new(now);
        let scale = Scale::new(pool, snapshot, bounds.max, target, &clock);
        let is_active = pool.mode == Mode::Active;
        let shortfall = if is_active { scale.shortfall() } else { 0 };
        let has_too_many_terminating = scale.has_too_many_terminating();
        let held_by_terminating_pods = shortfall > 0 && has_too_many_terminating;

        let mut queue = ActionQueue::new(snapshot, &clock);
        if pool.mode != Mode::Deleted {
            prepare_for_pods(pool, &mut queue);
        }
        disruption_budget::add(pool, &mut queue);
        let mut lender = if pool.mode == Mode::Deleted { Lender::default() } else { Lender::new(pool, &mut queue) };
        let mut wants_room = snapshot.creations_in_flight > 0;
        if is_active {
            let can_register =
                snapshot.may_register && (pool.registration.is_ephemeral() || token::is_usable(snapshot.token, now));
            let can_create = can_register && !has_too_many_terminating;
            if can_create && shortfall > 0 {
                wants_room |= create::add(pool, shortfall, &mut lender, random, &mut queue);
                if snapshot.may_probe && queue.actions.iter().any(|action| matches!(action, Action::CreatePods { .. }))
                {
                    // A probe that is to replace a pod makes one surplus.
                    clock.wake_at(now);
                }
            }
            let can_replace = can_create && create::resumes_at(snapshot).is_none_or(|at| clock.has_reached(at));
            remove(pool, scale.removals(can_replace), &lender, &mut queue);
            if queue
                .actions
                .iter()
                .any(|action| matches!(action, Action::Remove(removal) if !removal.pod.life.is_over()))
            {
                // The pool counts on these pods no more, however long their removal takes.
                clock.wake_at(now);
            }
        }
        if snapshot.is_beside_credential && pool.mode != Mode::Deleted {
            remove_exposing(pool, &mut queue);
        }
        prune::add_runners(pool, &mut queue);
        prune::add_scale_sets(&mut queue);
        if pool.mode != Mode::Deleted {
            create::find_inherited(&mut queue);
            snapshot.members.iter().filter_map(mark).for_each(|action| queue.add(action));
        }
        for (name, verify_at) in snapshot.unseen.iter().chain(&snapshot.unwatched) {
            queue.add_at(*verify_at, Action::Verify(name.clone()));
        }

        let look_within = pace::look_within(pool, snapshot, &scale, now);
        let wall_time = snapshot.wall_time;
        let next_schedule = pool.size.next_change(wall_time).map(|change| now + change.duration_since(wall_time));
        let deadlines = [snapshot.holds_until, clock.next_deadline()].into_iter().chain(next_schedule);
        let wake_at = deadlines.fold(now + pool.period, Timestamp::min);
        Self { actions: queue.actions, target, shortfall, held_by_terminating_pods, wants_room, look_within, wake_at }
    }
}

/// Keeps the registration token fresh, and has a new template checked.
fn prepare_for_pods(pool: &Pool, queue: &mut ActionQueue) {
    let snapshot = queue.snapshot;
    if pool.registration == Registration::Token && snapshot.may_register {
        let (action, at) = token::next_step(pool, snapshot.token, queue.clock.now);
        queue.add_at(at, action);
    }
    if snapshot.template_check == TemplateCheck::Due {
        queue.add(Action::CheckTemplate);
    }
}

/// Removes the pods that are dead or abandoned, and those that scaling does not want.
fn remove(pool: &Pool, unwanted: Vec<Removal>, lender: &Lender, queue: &mut ActionQueue) {
    let (snapshot, clock) = (queue.snapshot, queue.clock);
    let if_abandoned = |member: &RunnerPod| {
        let may_leave = snapshot.github_is_readable && !member.is_leaving() && member.pod.life == Life::Running;
        if may_leave { removal::of_abandoned(pool, member, clock) } else { None }
    };
    let kept = keep::add(pool, queue);
    let members = snapshot.members.iter().filter(|member| !kept.iter().any(|kept| kept.pod.name == member.pod.name));
    // Only its pod can show that a volume may be lent again, so that pod stays until the volume is known.
    let members = members.filter(|member| !(lender.awaits_listing && member.state == State::Finished));
    let dead = members.filter_map(|member| removal::of_dead(pool, snapshot, member).or_else(|| if_abandoned(member)));
    dead.chain(unwanted).for_each(|removal| queue.add(Action::Remove(removal)));
}

/// A runner whose job could read a credential waits for no replacement, and no pause keeps it.
fn remove_exposing(pool: &Pool, queue: &mut ActionQueue) {
    let snapshot = queue.snapshot;
    for member in snapshot.members.iter().filter(|member| member.pod.may_expose_token(pool)) {
        let is_planned = |action: &Action| matches!(action, Action::Remove(it) if it.pod.name == member.pod.name);
        let is_unwanted = pool.steps_can_read_secrets() || member.outdated == Some(Outdated::Revision);
        let removal = match member.state {
            _ if !is_unwanted || queue.actions.iter().any(is_planned) => None,
            State::Starting { .. } => removal::of_starting(snapshot, member, Cause::Outdated),
            _ => removal::of_idle(pool, snapshot, member, Cause::Outdated, SignedDuration::ZERO),
        };
        if let Some(removal) = removal {
            let planned = queue.actions.len();
            queue.add(Action::Remove(removal));
            if queue.actions.len() > planned {
                queue.clock.wake_at(queue.clock.now);
            }
        }
    }
}

fn mark(member: &RunnerPod) -> Option<Action> {
    let pod = member.pod.clone();
    let known_busy = match member.state {
        State::Finished | State::Failed(_) | State::Leaving { .. } => return None,
        State::Busy if member.job_is_over && member.stall.is_none() && !member.needs_adoption => return None,
        State::Busy => Some(true),
        State::Idle { .. } => Some(false),
        State::Starting { .. } => {
            (member.name_is_trusted && matches!(member.sight, Sight::Current(_))).then_some(false)
        }
    };
    if member.needs_adoption {
        // Writing "idle" again could only undo a mark that the watch has not shown yet.
        let is_marked_idle = pod.stamp.is_some() && !member.marking.busy;
        return Some(Action::Adopt { pod, busy: known_busy.filter(|&busy| busy || !is_marked_idle) });
    }
    if member.should_note_match {
        return Some(Action::NoteMatch(pod));
    }
    let busy = known_busy?;
    let job = if busy { member.job.clone() } else { None };
    let has_news = busy != member.marking.busy || (job.is_some() && !member.marking.names_job);
    has_news.then_some(Action::Mark { pod, busy, job })
}
