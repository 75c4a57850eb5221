//! Observe: joins pods to runners by name, one by one, and gives each exactly one state.
//!
//! Counts are never compared. This step does no I/O and reads no clock. What it must know of earlier reconciles is
//! in [`PoolState`].

mod clock;
mod demand;
mod fallback;
mod history;
mod inputs;
mod membership;
mod pods;
mod room;
mod snapshot;
mod stalls;
mod statistics;
mod strays;
mod volumes;

pub use self::{
    clock::Clock,
    history::lingers_at,
    inputs::{Inputs, Neighbours, ScopeView},
    pods::patience,
    room::ORDINARY_ADMISSION,
    snapshot::*,
};
use jiff::Timestamp;

pub(crate) use self::{demand::DemandSource, fallback::is_stuck_in_fallback};
use crate::{
    github::Listing,
    pool::{Bounds, Mode, Placement, Pool},
    state::{Mismatch, PoolState, Stall, Startup},
};

deprecated_paths!(observe);

pub(crate) fn snapshot(
    pool: &Pool,
    inputs: &Inputs,
    demand: DemandSource,
    state: &mut PoolState,
    clock: Clock,
) -> Snapshot {
    let now = clock.now;
    let allowed = pool.size.at(clock.wall_time);
    let bounds = if inputs.exposes_credential { Bounds { min: 0, max: 0, ..allowed } } else { allowed };
    state.follow_spec(pool);
    state.expire_retries(now);
    let mut members = pods::observe(pool, inputs, demand, state, &clock);
    let strays = strays::observe(pool, inputs, state, now);
    let demand_now = demand.read(pool, inputs, bounds, &members, state, &clock);
    stalls::observe(pool, &mut members, demand_now.queue, state, &clock);
    let may_probe = fallback::observe(pool, &mut members, state, &clock);
    room::replace_unschedulable(pool, &mut members, &mut state.room, &clock);
    room::follow_capacity(pool, bounds, &members, &mut state.room, &clock);
    let is_at_max = room::is_at_max(pool, bounds.max, &members, demand_now.queue, &mut state.room, &clock);
    if state.templates.next_check(members.is_empty(), now).is_some_and(|at| clock.has_reached(at)) {
        state.templates.check_again();
    }
    note_problems(&members, demand_now.mismatch, state, now);
    let unseen = state.expectations.deadlines();
    let has_former_pods =
        members.iter().any(|member| member.set == Some(WhichSet::Former) && member.kept_since.is_none());
    // A pool that is made anew with another set finishes the clean-up of the one that was deleted.
    if pool.mode != Mode::Deleted && !has_former_pods && state.scale_sets.reclaim() {
        clock.wake_at(now);
    }
    state.scale_sets.observe(has_former_pods, !unseen.is_empty(), now);
    let mut sessions_to_reopen = state.scale_sets.take_doubtful(has_former_pods, pool.startup_timeout, now);
    sessions_to_reopen.extend(state.scale_sets.current().filter(|_| demand_now.needs_new_session).cloned());

    let falling_back = state.fallback.current.as_ref().map(|current| current.cause.clone());
    let placement = if falling_back.is_some() { Placement::Fallback } else { Placement::Primary };
    let is_unproven = |member: &&RunnerPod| {
        let record = state.pods.get(&member.pod.name).filter(|_| member.is_idle() && member.placement == placement);
        record.is_some_and(|record| record.startup < Startup::Proven)
    };
    let revision = pool.revision_of(placement);
    let template = state.templates.get(revision).cloned().unwrap_or_default();
    let undecided = state.departures.values().filter_map(|departure| departure.undecided_start.as_ref());
    let listing = inputs.current_listing(&pool.runner_scope());
    Snapshot {
        taken_at: now,
        wall_time: clock.wall_time,
        first_observed: *state.first_observed.get_or_insert(now),
        bounds,
        unproven: members.iter().filter(is_unproven).count(),
        members,
        strays,
        queue: demand_now.queue,
        mismatch: demand_now.mismatch,
        sessions_to_reopen,
        unseen,
        unwatched: state.unwatched.iter().map(|(name, pod)| (name.clone(), pod.verify_at)).collect(),
        in_flight: state.in_flight.actions.clone(),
        creations_in_flight: state.in_flight.creations.len(),
        unchecked_departures: state.departures.values().any(|departure| departure.needs_listing),
        github_is_readable: listing.is_some(),
        listing_is_cheap: listing.is_some_and(Listing::is_cheap),
        falling_back,
        may_probe,
        quota_turn: None,
        is_beside_credential: false,
        quota_wait_since: state.room.quota_wait.as_ref().map(|(since, _)| *since),
        has_reduced_capacity: state.room.reduced.is_some(),
        is_at_max,
        may_register: !inputs.barred && demand.allows_registration(),
        token: state.token,
        disruption_budget: state.disruption_budget,
        cache: (pool.cache.is_some() || state.volumes.status.is_some()).then(|| CacheView {
            volumes: state.volumes.by_claim.values().cloned().collect(),
            first_wanted: state.volumes.first_wanted,
            next_listing: state.volumes.next_listing,
            failure: state.volumes.failure.as_ref().map(|(_, problem)| problem.clone()),
            new_owed: state.volumes.new_owed,
            starts: state.volumes.status.unwrap_or_default(),
        }),
        starts: template.starts,
        awaiting_verdict: undecided.filter(|start| start.revision == revision).count(),
        retries: state.retries.to_map(),
        cache_is_trusted: state.expectations.include_inherited,
        creation_works: template.creation_works,
        last_created_at: template.last_created_at,
        template_check: state.templates.check(),
        last_out_of_memory: state.templates.last_out_of_memory.clone(),
        recent_problems: state.recent.notices(now),
        retired_scale_sets: state.scale_sets.retired().to_vec(),
        happenings: std::mem::take(&mut state.events),
        holds_until: clock.next_deadline(),
    }
}

fn note_problems(members: &[RunnerPod], mismatch: Option<Mismatch>, state: &mut PoolState, now: Timestamp) {
    let altered = members.iter().find_map(|member| Some(member.alteration?.problem(&member.pod.name)));
    let is_mended = |member: &&RunnerPod| !matches!(member.stall, Some(Stall::OfflineInJob | Stall::NotCollected));
    let stalled = members.iter().filter(is_mended).find_map(|member| Some(member.stall?.problem(&member.pod.name)));
    for problem in [altered, stalled, mismatch.map(Mismatch::problem)].into_iter().flatten() {
        state.recent.note(problem, now);
    }
}
