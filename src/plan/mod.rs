//! Plan: a pure function from pool, snapshot and time to actions.
//!
//! Each concern adds its own actions, and none can veto another's: a runner that disagrees with the
//! pods is one more thing to do, never a reason to do nothing.

mod action;
mod afterlife;
mod pace;
mod removal;
mod scale;
#[cfg(test)]
mod tests;
mod token;

use jiff::{SignedDuration, Timestamp};

pub use action::{Action, Cause, Ramp, Removal, SpareIf};
pub use afterlife::{Afterlife, SHORTEST_AFTERLIFE};
use scale::Scale;

use crate::{
    crd::Registration,
    observe::{Clock, Member, Sight, Snapshot, State, StrayKind, Subject, TemplateCheck},
    pod::Life,
    pool::{Mode, Pool},
};

/// Limits for one pass, so that it ends soon and the next starts from a fresh snapshot.
const MOST_CREATIONS: usize = 1024;
const MOST_ACTIONS: usize = 256;
const MOST_PRUNES: usize = 32;
const CREATIONS_AT_ONCE: usize = 16;
/// One creation becomes 64 in three round trips.
const FAST_GROWTH: usize = 3;
/// After this many failed starts in a row, one pod at a time finds out whether they have stopped.
const FAILURES_TO_PROBE: u32 = 3;

#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub target: usize,
    /// Pods that the pool should create, whether or not it can.
    pub shortfall: usize,
    /// Whether creation waits because `maxRunners` pods are terminating and still Ready.
    pub held_by_terminating_pods: bool,
    /// How old the runner listing may get.
    pub look_within: SignedDuration,
    /// When to plan again if nothing else happens.
    pub wake_at: Timestamp,
}

pub fn plan(pool: &Pool, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let bounds = pool.size.at(now);
    let target = if pool.mode == Mode::Deleted { 0 } else { scale::target(pool, snapshot, bounds) };
    let clock = Clock::new(now);
    let scale = Scale::new(pool, snapshot, bounds.max, target, &clock);
    let is_active = pool.mode == Mode::Active;
    let shortfall = if is_active { scale.shortfall() } else { 0 };
    let draining = snapshot.count(|member| member.is_leaving() && member.pod.ready);
    let held_by_terminating_pods = shortfall > 0 && draining >= bounds.max;

    let mut agenda = Agenda { snapshot, clock: &clock, actions: Vec::new() };
    if pool.mode != Mode::Deleted {
        keep_house(pool, &mut agenda);
    }
    if is_active {
        let can_register =
            snapshot.may_register && (pool.registration.is_ephemeral() || token::is_usable(snapshot.token, now));
        if can_register && shortfall > 0 && !held_by_terminating_pods {
            create(shortfall, &mut agenda);
        }
        let can_replace = can_register
            && draining < bounds.max
            && creation_resumes_at(snapshot).is_none_or(|at| clock.has_reached(at));
        remove(pool, scale.removals(can_replace), &mut agenda);
    }
    prune(pool, &mut agenda);
    if pool.mode != Mode::Deleted {
        snapshot.members.iter().filter_map(mark).for_each(|action| agenda.add(action));
    }
    for (name, verify_at) in &snapshot.unseen {
        agenda.add_at(*verify_at, Action::Verify(name.clone()));
    }

    let look_within = pace::look_within(pool, snapshot, &scale, now);
    let deadlines = [snapshot.holds_until, clock.next_deadline()].into_iter().chain(pool.size.next_change(now));
    let wake_at = deadlines.fold(now + pool.period, Timestamp::min);
    Plan { actions: agenda.actions, target, shortfall, held_by_terminating_pods, look_within, wake_at }
}

/// Collects the actions that are due. The clock notes the time of the first that is not.
struct Agenda<'a> {
    snapshot: &'a Snapshot,
    clock: &'a Clock,
    actions: Vec<Action>,
}

impl Agenda<'_> {
    fn add(&mut self, action: Action) {
        self.add_at(self.clock.now, action);
    }

    fn add_at(&mut self, at: Timestamp, action: Action) {
        let at = self.snapshot.retries.get(&action.subject()).map_or(at, |retry| retry.at.max(at));
        if at <= self.clock.now && self.actions.len() < MOST_ACTIONS {
            self.actions.push(action);
        } else {
            self.clock.wake_at(at.max(self.clock.now));
        }
    }
}

fn keep_house(pool: &Pool, agenda: &mut Agenda) {
    let snapshot = agenda.snapshot;
    if pool.registration == Registration::Token && snapshot.may_register {
        let (action, at) = token::next_step(pool, snapshot.token, agenda.clock.now);
        agenda.add_at(at, action);
    }
    if snapshot.template_check == TemplateCheck::Due {
        agenda.add(Action::CheckTemplate);
    }
}

fn creation_resumes_at(snapshot: &Snapshot) -> Option<Timestamp> {
    snapshot.starts.resumes_at().max(snapshot.retries.get(&Subject::Creation).map(|retry| retry.at))
}

fn create(shortfall: usize, agenda: &mut Agenda) {
    let snapshot = agenda.snapshot;
    let (unproven, awaiting_verdict) =
        if snapshot.github_is_readable { (snapshot.unproven, snapshot.awaiting_verdict) } else { (0, 0) };
    let is_undecided = |member: &Member| member.is_starting() && !member.never_matches();
    let on_trial = snapshot.count(is_undecided) + snapshot.unseen.len() + unproven + awaiting_verdict;
    let count = match snapshot.starts.failures {
        0 => shortfall,
        // Or pods that end at once would come and go until the next listing.
        1..FAILURES_TO_PROBE => shortfall.saturating_sub(awaiting_verdict),
        FAILURES_TO_PROBE.. => usize::from(on_trial == 0),
    }
    .min(MOST_CREATIONS);
    let ramp = Ramp {
        at_first: if snapshot.creation_works { CREATIONS_AT_ONCE } else { 1 },
        // At a quota, each creation under way costs a registration at GitHub and its removal.
        more_per_success: if snapshot.retries.contains_key(&Subject::Creation) { 1 } else { FAST_GROWTH },
    };
    if count > 0 {
        let action = if snapshot.cache_is_trusted { Action::Create { count, ramp } } else { Action::FindInheritedPods };
        agenda.add_at(creation_resumes_at(snapshot).unwrap_or(agenda.clock.now), action);
    }
}

fn remove(pool: &Pool, unwanted: Vec<Removal>, agenda: &mut Agenda) {
    let (snapshot, clock) = (agenda.snapshot, agenda.clock);
    let is_dead_or_abandoned = |member: &Member| {
        let may_leave = snapshot.github_is_readable && !member.is_leaving() && member.pod.life == Life::Running;
        removal::of_dead(pool, snapshot, member)
            .or_else(|| removal::of_abandoned(pool, member, clock).filter(|_| may_leave))
    };
    let dead = snapshot.members.iter().filter_map(is_dead_or_abandoned);
    dead.chain(unwanted).for_each(|removal| agenda.add(Action::Remove(removal)));
}

fn prune(pool: &Pool, agenda: &mut Agenda) {
    let limit = agenda.actions.len() + MOST_PRUNES;
    for stray in &agenda.snapshot.strays {
        let Some(grace) = stray.kind.grace(pool) else { continue };
        let cause = match stray.kind {
            StrayKind::Departed => Cause::PodGone,
            StrayKind::Orphan => Cause::Orphan,
            StrayKind::Unclaimed => Cause::Unclaimed,
        };
        if stray.seen_for.is_some_and(|seen_for| seen_for >= grace) && agenda.actions.len() < limit {
            agenda.add(Action::Prune { runner: stray.runner.clone(), registry: stray.registry.clone(), cause });
        }
    }
}

fn mark(member: &Member) -> Option<Action> {
    let pod = member.pod.clone();
    let known_busy = match member.state {
        State::Finished | State::Failed(_) | State::Leaving { .. } => return None,
        State::Busy if member.job_is_over => return None,
        State::Busy => Some(true),
        State::Idle { .. } => Some(false),
        State::Starting { .. } => {
            (member.name_is_trusted && matches!(member.sight, Sight::Current(_))).then_some(false)
        }
    };
    if member.needs_adoption {
        return Some(Action::Adopt { pod, busy: known_busy });
    }
    if member.should_note_match {
        return Some(Action::NoteMatch(pod));
    }
    let busy = known_busy?;
    let job = member.job.clone().filter(|_| busy);
    (busy != member.marking.busy || (job.is_some() && !member.marking.names_job)).then_some(Action::Mark {
        pod,
        busy,
        job,
    })
}
