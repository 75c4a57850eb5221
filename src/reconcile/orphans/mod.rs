//! Runners with no pod: for how long they have looked so, and when they are pruned.
//!
//! A runner that disagrees with the pods is one more thing to do, and never a reason to do nothing else.

mod ownership;
mod timers;

use std::{collections::BTreeMap, sync::Arc};

use self::timers::{OrphanTimer, Timers};
use crate::{
    clock::Instant,
    fault::{Fault, FaultKind},
    github::{Deregistration, Runner, RunnerScope},
    problem::{Problem, Reason, some_of},
    reconcile::{
        actions::{ActionKey, ActionQueue, Actions, Completion, Effect, Outcome},
        advice::Advice,
        context::Context,
        runners::{Cause, PodApi, RunnerApi, RunnerEffect, RunnerEvent, Runners, Stray, StrayKind, pod_found},
    },
};

/// Deregisters a runner, if the API server agrees that no live pod has its name.
#[derive(Clone, Debug)]
pub struct Prune {
    pub runner: Arc<Runner>,
    pub scope: RunnerScope,
    pub cause: Cause,
}

impl Prune {
    pub(crate) async fn perform(
        &self,
        world: &(impl PodApi + RunnerApi),
        effects: &mut Vec<Effect>,
    ) -> Result<Completion, Fault> {
        let name = self.runner.name.clone();
        if let Some(pod) = world.get_pod(&name).await?.filter(|pod| !pod.container.is_over()) {
            return Ok(pod_found(pod, effects));
        }
        let (effect, completion) = match world.prune(&self.scope, self.runner.id).await? {
            Deregistration::Done => (RunnerEffect::Pruned { runner: name, cause: self.cause }, Completion::Done),
            Deregistration::RefusedBusy => (RunnerEffect::StillBusy(name), Completion::Declined),
        };
        effects.push(effect.into());
        Ok(completion)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Orphans {
    timers: Timers,
    /// How many orphans have been found and not yet reported.
    pub found: usize,
}

impl Orphans {
    pub fn take_in(&mut self, outcome: &Outcome, now: Instant) {
        for effect in outcome.runner_effects() {
            match effect {
                RunnerEffect::PodExists(name) => self.timers.reset(name, false, now),
                RunnerEffect::StillBusy(name) => self.timers.reset(name, true, now),
                RunnerEffect::Pruned { runner, .. } => self.timers.note_pruned(runner, now),
                _ => {}
            }
        }
    }

    /// The runners for which the pool knows of no pod, each with the time for which it has been seen so.
    pub fn observe(&mut self, context: Context, runners: &Runners, events: &[RunnerEvent]) -> Vec<Stray> {
        let Context { clock, observed, .. } = context;
        for event in events {
            if let RunnerEvent::GoneDeregistered(name) = event {
                self.timers.note_pruned(name, clock.now);
            }
        }
        let mut strays = ownership::without_pod(context, runners);
        self.assign_timers(context, &strays);
        strays.retain_mut(|stray| {
            let Some(timer) = self.timers.running.get_mut(&stray.runner.name) else { return true };
            let Some(listing) = observed.listing(&stray.scope) else { return true };
            timer.read(stray.kind, stray.runner.busy, listing.taken_at, clock.now);
            let running_since = timer.running_since().filter(|_| observed.current_listing(&stray.scope).is_some());
            stray.seen_for = running_since.map(|since| listing.taken_at.duration_since(since));
            stray.was_refused = timer.was_refused;
            !timer.is_pruned()
        });
        strays
    }

    /// Drops the timers of the runners that have gone, and gives timers to those that are to be pruned.
    fn assign_timers(&mut self, Context { pool, clock, actions, .. }: Context, strays: &[Stray]) {
        let Self { timers, found } = self;
        let by_name: BTreeMap<_, _> = strays.iter().map(|stray| (&stray.runner.name, stray)).collect();
        let is_to_be_pruned = |stray: &Stray| stray.kind.grace(pool).is_some();
        timers
            .running
            .retain(|name, timer| by_name.get(name).is_some_and(|it| is_to_be_pruned(it) || timer.is_pruned()));
        timers.set_aside.retain(|name, _| by_name.contains_key(name));

        let (timed, waiting): (Vec<_>, Vec<_>) =
            strays.iter().filter(|it| is_to_be_pruned(it)).partition(|it| timers.running.contains_key(&it.runner.name));
        let waiting = waiting.into_iter().map(|stray| &stray.runner.name);
        let is_stuck =
            |stray: &&Stray| stray.runner.busy || actions.retry(&ActionKey::Prune(stray.runner.name.clone())).is_some();
        let stuck = timed.into_iter().filter(is_stuck).map(|stray| &stray.runner.name);
        for name in timers.admit(waiting, stuck, clock.now) {
            let is_new = timers.set_aside.remove(&name).is_none();
            if is_new && by_name.get(&name).is_some_and(|stray| stray.kind == StrayKind::Orphan) {
                *found += 1;
            }
            timers.running.insert(name, OrphanTimer::new());
        }
    }
}

pub(crate) fn plan(context: Context, strays: &[Stray], advice: &mut Advice, queue: &mut ActionQueue) {
    for stray in strays {
        let Some(grace) = stray.kind.grace(context.pool) else { continue };
        let cause = match stray.kind {
            StrayKind::Departed => Cause::PodGone,
            StrayKind::Orphan => Cause::Orphan,
            StrayKind::Unclaimed => Cause::Unclaimed,
        };
        if stray.seen_for.is_some_and(|seen_for| seen_for >= grace) {
            queue.add(Prune { runner: stray.runner.clone(), scope: stray.scope.clone(), cause });
        }
    }
    advice.show(problems(context, strays));
}

/// The runners with no pod whose deletion has failed, and why.
pub(crate) fn undeletable<'a>(
    actions: &'a Actions,
    strays: &'a [Stray],
) -> impl Iterator<Item = (&'a str, &'a Problem)> {
    strays.iter().filter_map(|stray| {
        let name = &stray.runner.name;
        let fault = actions.retry(&ActionKey::Prune(name.clone()))?.fault.as_ref()?;
        (!matches!(fault.kind, FaultKind::Throttled { .. })).then_some((&**name, &fault.problem))
    })
}

fn problems(Context { pool, actions, .. }: Context, strays: &[Stray]) -> Vec<Problem> {
    let stuck = undeletable(actions, strays).next().map(|(_, cause)| {
        Reason::OrphanUndeletable.because(format!(
            "Runners with no pod cannot be deleted: {}. They cost no capacity and are retried. Remove them in GitHub's \
             runner settings, or wait: GitHub expires offline runners within 14 days. The last attempt: {cause}",
            some_of(undeletable(actions, strays).map(|(name, _)| name))
        ))
    });
    let unclaimed: Vec<_> = strays.iter().filter(|stray| stray.kind == StrayKind::Unclaimed).collect();
    let unclaimed = (!unclaimed.is_empty() && !pool.prune_unclaimed).then(|| {
        Reason::UnclaimedRunners.because(format!(
            "Runners that look like this pool's have no pod here: {}. They may be another cluster's, so they are kept. \
             If they are ghosts, set `pruneUnclaimed: true`, or run `gar-operator drop <runner>`.",
            some_of(unclaimed.iter().map(|stray| &stray.runner.name))
        ))
    });
    stuck.into_iter().chain(unclaimed).collect()
}
