//! Which volume each new pod gets, and which volumes go back or go.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{Action, ActionQueue, PlannedClaim};
use crate::{
    observe::{CacheView, Clock, Snapshot},
    pod::cache::Claim,
    pool::{Cache, Pool},
    state::{RetryKey, Volume, VolumeState},
};

/// A pod waits so long for the first listing of claims, or in a pool that may make no more volumes, for one that is on
/// its way back. Otherwise a full pool would start every job cold.
const MAX_WAIT: SignedDuration = SignedDuration::from_secs(5);

/// Hands out the volumes of one plan.
#[derive(Default)]
pub(super) struct Lender<'a> {
    /// The most recently used is last.
    free: Vec<&'a Volume>,
    /// How many more may be made, and how many pods get a new one or none.
    room: usize,
    new_owed: usize,
    /// How many pods had better wait a moment.
    awaited: usize,
    /// Whether the first listing of claims is about to come.
    pub awaits_listing: bool,
}

impl<'a> Lender<'a> {
    /// Plans all that is due about the claims, and keeps the volumes that are left to lend.
    pub fn new(pool: &Pool, queue: &mut ActionQueue<'a>) -> Self {
        let (snapshot, clock) = (queue.snapshot, queue.clock);
        let Some(view) = &snapshot.cache else { return Self::default() };
        if pool.cache.is_some() || !view.volumes.is_empty() || view.next_listing.is_none() {
            queue.add_at(view.next_listing.unwrap_or(clock.now), Action::ListClaims);
        }
        if view.next_listing.is_none() {
            let awaits_listing = !snapshot.retries.contains_key(&RetryKey::Claims)
                && view.first_wanted.is_some_and(|at| !clock.has_reached(at + MAX_WAIT));
            return Self { awaits_listing, ..Self::default() };
        }
        let is_current =
            |volume: &Volume| pool.cache.as_ref().is_some_and(|cache| cache.revision == volume.claim.revision);
        let is_fresh =
            |volume: &Volume| pool.cache.as_ref().is_some_and(|cache| !has_idled(cache, volume, snapshot, clock));
        let (mut free, mut held, mut going) = (Vec::new(), 0, 0);
        for volume in &view.volumes {
            let claim = volume.claim.name.clone();
            let key = RetryKey::Claim(claim.clone());
            let is_going = snapshot.in_flight.contains(&key) || snapshot.retries.contains_key(&key);
            match &volume.state {
                VolumeState::Free if is_current(volume) && is_fresh(volume) && !is_going => {
                    free.push(volume);
                    continue;
                }
                VolumeState::Reserved { .. } | VolumeState::Lent { .. } => {}
                VolumeState::ToReturn { pod, was_used } if is_current(volume) => {
                    queue.add(Action::ReturnClaim {
                        claim,
                        pod: pod.clone(),
                        used_at: was_used.then_some(snapshot.wall_time),
                    });
                }
                _ => {
                    queue.add(Action::DeleteClaim(claim));
                    going += 1;
                }
            }
            held += 1;
        }
        free.sort_by_key(|volume| (volume.stuck_pod.is_some(), Reverse(volume.claim.last_used)));
        // A schedule that shrinks the pool at night leaves it its volumes for the morning.
        let max = pool.size.largest_max();
        for surplus in free.split_off(max.saturating_sub(held - going).min(free.len())) {
            queue.add(Action::DeleteClaim(surplus.claim.name.clone()));
            held += 1;
        }
        free.reverse();
        let may_make = pool.cache.is_some() && view.failure.is_none();
        let room = if may_make { max.saturating_sub(held + free.len()) } else { 0 };
        Self { free, room, new_owed: view.new_owed, awaited: awaited(view, clock), awaits_listing: false }
    }

    /// How many of `wanted` pods to create now.
    pub fn allowed(&self, wanted: usize) -> usize {
        if self.awaits_listing {
            return 0;
        }
        let free = self.free.len().min(wanted.saturating_sub(self.new_owed));
        wanted - wanted.saturating_sub(free + self.room).min(self.awaited)
    }

    /// `None` if the pod goes without.
    pub fn lend(&mut self, pool: &Pool, pod: &str, wall_time: Timestamp) -> Option<PlannedClaim> {
        let owes_new = self.new_owed > 0;
        self.new_owed = self.new_owed.saturating_sub(1);
        if !owes_new && let Some(volume) = self.free.pop() {
            return Some(PlannedClaim::Used { name: volume.claim.name.clone(), is_warm: volume.is_warm() });
        }
        self.room = self.room.checked_sub(1)?;
        let revision = pool.cache.as_ref()?.revision.clone();
        Some(PlannedClaim::New(Claim {
            name: Claim::name_for(pod),
            revision,
            lent_to: None,
            created_at: wall_time,
            last_used: None,
        }))
    }
}

fn has_idled(cache: &Cache, volume: &Volume, snapshot: &Snapshot, clock: &Clock) -> bool {
    let idle = snapshot.wall_time.duration_since(volume.claim.last_used.unwrap_or(volume.claim.created_at)).abs();
    idle >= cache.max_idle || clock.has_reached(clock.now + (cache.max_idle - idle))
}

/// The volumes that will be free, or will have made room, in a moment.
fn awaited(view: &CacheView, clock: &Clock) -> usize {
    view.volumes.iter().filter_map(|volume| volume.pod_done_at).filter(|at| !clock.has_reached(*at + MAX_WAIT)).count()
}
