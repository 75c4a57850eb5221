//! Which volume each new pod gets, and which volumes go back or go.

use std::cmp::Reverse;

use jiff::SignedDuration;

use super::{
    Volumes,
    action::{CacheAction, PlannedClaim},
    claim::Claim,
    successors::Successor,
    volume::{Volume, VolumeState},
};
use crate::{
    pool::{Cache, Layout, Mode, PodTemplate},
    reconcile::{
        actions::{ActionKey, ActionQueue},
        advice::Advice,
        context::{Clock, Context},
        scaling::PlannedPod,
    },
};

/// A pod waits this long for the first listing of claims.
const MAX_WAIT: SignedDuration = SignedDuration::from_secs(5);
/// In a pool that may make no more volumes, a pod waits this long for one that is on its way back. Otherwise a full pool
/// would start every job cold. An ended pod's sidecar has as long to save and clone its copy.
const MAX_WAIT_FOR_RETURN: SignedDuration = SignedDuration::from_secs(15);

/// The volumes that one step's new pods can get.
#[derive(Default)]
pub(crate) struct Supply {
    /// The most recently used is last.
    free: Vec<PlannedClaim>,
    /// How many more may be made.
    makeable: usize,
    serves_canary: bool,
}

impl Volumes {
    /// Plans all that is due about the claims, and returns the volumes that are left to lend.
    pub fn plan(&self, context: Context, advice: &mut Advice, queue: &mut ActionQueue) -> Supply {
        let Context { pool, clock, actions, .. } = context;
        if self.status.is_none() || pool.mode == Mode::Deleted {
            return Supply::default();
        }
        let may_have_claims = !self.by_claim.is_empty() || self.next_listing.is_none() || self.in_doubt_until.is_some();
        if pool.cache.is_some() || may_have_claims {
            queue.add_at(self.next_listing.unwrap_or(clock.now), CacheAction::List);
        }
        if self.next_listing.is_none() {
            let awaited_until = self.first_wanted.filter(|_| actions.retry(&ActionKey::Claims).is_none());
            if let Some(until) = awaited_until.map(|at| at + MAX_WAIT).filter(|until| clock.now < *until) {
                clock.requeue_at(until);
                advice.creation_limit = Some(Box::new(|_| 0));
                // Only its pod can show whether a volume was used, and by whom, so that pod stays until the volume is known.
                advice.keep_finished_pods = true;
            }
            return Supply::default();
        }
        let serves_canary = advice.canary.as_ref().is_some_and(|canary| canary.takes_volume);
        let supply = Supply { serves_canary, ..self.sort_out(context, queue) };
        let Supply { makeable, .. } = supply;
        let free = supply.free.len();
        let owed = self.successors.owed();
        let need_none = self.successors.owed_without_volume();
        let awaited = self.awaited(context);
        advice.creation_limit = Some(Box::new(move |wanted| {
            let served = free.min(wanted.saturating_sub(owed)) + makeable + need_none;
            wanted - wanted.saturating_sub(served).min(awaited)
        }));
        supply
    }

    /// Takes back and deletes what is due, and keeps the rest within `maxRunners`.
    fn sort_out(&self, context: Context, queue: &mut ActionQueue) -> Supply {
        let Context { pool, clock, actions, .. } = context;
        let is_current = |Volume { claim, .. }: &Volume| {
            let fits = |cache: &Cache| {
                cache.revision == claim.revision && !(claim.has_copies && cache.layout == Layout::Shared)
            };
            pool.cache.as_ref().is_some_and(fits)
        };
        let is_fresh = |volume: &Volume| pool.cache.as_ref().is_some_and(|cache| !has_idled(cache, volume, clock));
        let mut free = Vec::new();
        let mut going = 0;
        for volume in self.by_claim.values() {
            let claim = volume.claim.name.clone();
            let key = ActionKey::Claim(claim.clone());
            let is_going = actions.in_flight().contains(&key) || actions.retry(&key).is_some();
            match &volume.state {
                VolumeState::Free if is_current(volume) && is_fresh(volume) && !is_going => free.push(volume),
                VolumeState::Reserved { .. } | VolumeState::Lent { .. } => {}
                VolumeState::ToReturn { pod, was_used } if is_current(volume) => {
                    let used_at = was_used.then_some(clock.wall_time);
                    queue.add(CacheAction::Return { claim, pod: pod.clone(), used_at });
                }
                _ => {
                    queue.add(CacheAction::Delete(claim));
                    going += 1;
                }
            }
        }
        free.sort_by_key(|volume| (volume.stuck_pod.is_some(), Reverse(volume.claim.last_used)));
        // A schedule that shrinks the pool at night leaves it its volumes for the morning.
        let max = pool.size.largest_max();
        let in_use = self.by_claim.len() - free.len() - going;
        for surplus in free.split_off(max.saturating_sub(in_use).min(free.len())) {
            queue.add(CacheAction::Delete(surplus.claim.name.clone()));
        }
        let used = |volume: &Volume| PlannedClaim::Used { name: volume.claim.name.clone(), is_warm: volume.is_warm() };
        let is_usable = pool.cache.is_some() && pool.why_cache_is_unusable().is_none();
        if !is_usable || self.failure.as_ref().is_some_and(|failure| failure.stops_lending) {
            return Supply::default();
        }
        let may_make = self.failure.is_none();
        let makeable = if may_make { max.saturating_sub(self.by_claim.len()) } else { 0 };
        Supply { free: free.into_iter().rev().map(used).collect(), makeable, serves_canary: false }
    }

    /// How many volumes are about to be returned or deleted. No pod waits for a call that has failed once.
    fn awaited(&self, Context { clock, actions, .. }: Context) -> usize {
        let is_on_its_way = |volume: &&Volume| actions.retry(&ActionKey::Claim(volume.claim.name.clone())).is_none();
        let deadlines = self
            .by_claim
            .values()
            .filter(is_on_its_way)
            .filter_map(|volume| Some(volume.pod_done_at? + MAX_WAIT_FOR_RETURN));
        deadlines.inspect(|at| clock.requeue_at(*at)).filter(|at| clock.now < *at).count()
    }

    /// Reserves a volume for a pod that is about to be created, if there is one for it.
    pub fn lend(&mut self, context: Context, supply: &mut Supply, pod: &mut PlannedPod, template: &PodTemplate) {
        // A canary's template may mount a volume in another way than the pool's other pods do.
        let layouts = [context.pool, context.pool.for_revision(&template.revision)]
            .map(|it| it.cache.as_ref().map(|it| &it.layout));
        if context.pool.is_canary(&template.revision) && (layouts[0] != layouts[1] || !supply.serves_canary) {
            // The next pod may take the volume that this step's limit counted on for the canary.
            return context.clock.requeue_now();
        }
        // After a successor, the next pod may take a free volume, which this step's limit did not allow for.
        let used = match self.successors.assign(&pod.name).inspect(|_| context.clock.requeue_now()) {
            None => supply.free.pop(),
            Some(Successor::WithNewVolume) => None,
            Some(Successor::WithoutVolume | Successor::Trial(_)) => return,
        };
        pod.claim = used.or_else(|| {
            supply.makeable = supply.makeable.checked_sub(1)?;
            Some(PlannedClaim::New(Claim {
                name: Claim::name_for(&pod.name),
                revision: context.pool.cache.as_ref()?.revision.clone(),
                lent_to: None,
                has_sidecar: false,
                has_copies: false,
                created_at: context.clock.wall_time,
                last_used: None,
            }))
        });
        match &pod.claim {
            Some(PlannedClaim::New(claim)) => self.reserve(&claim.name, Some(claim.clone()), &pod.name),
            Some(PlannedClaim::Used { name, .. }) => self.reserve(name, None, &pod.name),
            None => {}
        }
    }
}

fn has_idled(cache: &Cache, volume: &Volume, clock: &Clock) -> bool {
    let idle = clock.wall_time.duration_since(volume.claim.last_used.unwrap_or(volume.claim.created_at)).abs();
    if idle < cache.max_idle {
        clock.requeue_at(clock.now + (cache.max_idle - idle));
    }
    idle >= cache.max_idle
}
