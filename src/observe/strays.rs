//! Runners with no live pod: which are the pool's, and for how long they have looked so.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{Inputs, Neighbours, ScopeView, Stray};
use crate::{
    crd::Registration,
    github::{Listing, Runner, scale_set::JobResult},
    pool::{Mode, Pool, names::Origin},
    state::{
        Attempt, OrphanTimer, Pickup, PodEnd, PoolEvent, PoolState, RetryKey, StartResult, Startup, StrayKind,
        UndecidedStart,
    },
};

/// The labels that the runner program gives itself.
const DEFAULT_LABELS: [&str; 8] = ["self-hosted", "linux", "windows", "macos", "x64", "x86", "arm", "arm64"];
/// After this, what the pool left in a scope that it cannot read is left to GitHub to expire.
const MAX_UNREAD: SignedDuration = SignedDuration::from_hours(1);

pub(super) fn observe(pool: &Pool, inputs: &Inputs, state: &mut PoolState, now: Timestamp) -> Vec<Stray> {
    let departed = departed(pool, inputs, state, now);
    let mut strays = without_pod(pool, inputs, state);
    assign_timers(pool, &strays, state, now);
    strays.retain_mut(|stray| {
        let Some(timer) = state.orphans.timers.get_mut(&stray.runner.name) else { return true };
        let Some(listing) = inputs.listing(&stray.registry) else { return true };
        timer.read(stray.kind, stray.runner.busy, listing.taken_at, now);
        let running_since = timer.running_since().filter(|_| inputs.current_listing(&stray.registry).is_some());
        stray.seen_for = running_since.map(|since| listing.taken_at.duration_since(since));
        stray.was_refused = timer.was_refused;
        !timer.is_pruned()
    });
    departed.into_iter().chain(strays).collect()
}

/// The listed runners that are, or may be, the pool's, and for which it knows of no pod.
fn without_pod(pool: &Pool, inputs: &Inputs, state: &PoolState) -> Vec<Stray> {
    let has_pod: HashSet<&str> = inputs.pods.iter().map(|pod| &*pod.name).collect();
    // A neighbour that cannot read the scope is no sibling here, and one from garo may have our labels.
    let Neighbours(is_neighbours) = &inputs.neighbours;
    let wanted_labels = custom_labels(pool.labels.iter().map(|label| label.to_lowercase()));
    let mut seen = HashSet::new();
    let mut strays = Vec::new();
    for (scope, view) in &inputs.registries {
        let Some(listing) = &view.reading.listing else { continue };
        for runner in candidates(pool, listing, view, &wanted_labels) {
            let name = &runner.name;
            let Some(kind) = classify(pool, runner, view, &wanted_labels) else { continue };
            let is_accounted_for = has_pod.contains(&**name)
                || state.pods.contains_key(name)
                || state.expectations.contains(name)
                || state.departures.contains_key(name);
            if !is_accounted_for && !is_neighbours(name) && seen.insert(name) {
                let runner = runner.clone();
                strays.push(Stray { runner, registry: scope.clone(), kind, seen_for: None, was_refused: false });
            }
        }
    }
    strays
}

/// Drops the timers of the runners that have gone, and gives timers to those that are to be pruned.
fn assign_timers(pool: &Pool, strays: &[Stray], state: &mut PoolState, now: Timestamp) {
    let PoolState { orphans, retries, events, .. } = state;
    let by_name: BTreeMap<_, _> = strays.iter().map(|stray| (&stray.runner.name, stray)).collect();
    let is_to_be_pruned = |stray: &Stray| stray.kind.grace(pool).is_some();
    orphans.timers.retain(|name, timer| by_name.get(name).is_some_and(|it| is_to_be_pruned(it) || timer.is_pruned()));
    orphans.set_aside.retain(|name, _| by_name.contains_key(name));

    let (timed, waiting): (Vec<_>, Vec<_>) =
        strays.iter().filter(|it| is_to_be_pruned(it)).partition(|it| orphans.timers.contains_key(&it.runner.name));
    let waiting = waiting.into_iter().map(|stray| &stray.runner.name);
    let is_stuck =
        |stray: &&Stray| stray.runner.busy || retries.get(&RetryKey::Runner(stray.runner.name.clone())).is_some();
    let stuck = timed.into_iter().filter(is_stuck).map(|stray| &stray.runner.name);
    for name in orphans.admit(waiting, stuck, now) {
        let is_new = orphans.set_aside.remove(&name).is_none();
        if is_new && by_name.get(&name).is_some_and(|stray| stray.kind == StrayKind::Orphan) {
            events.push(PoolEvent::OrphanFound);
        }
        orphans.timers.insert(name, OrphanTimer::new());
    }
}

/// The runners of pods that the operator saw end.
fn departed(pool: &Pool, inputs: &Inputs, state: &mut PoolState, now: Timestamp) -> Vec<Stray> {
    let mut strays = Vec::new();
    for (name, mut departure) in std::mem::take(&mut state.departures) {
        let listing = inputs.current_listing(&departure.scope).filter(|listing| departure.since < listing.taken_at);
        let Some(listing) = listing else {
            if departure.scope == pool.runner_scope() || now <= departure.since + MAX_UNREAD {
                state.departures.insert(name, departure);
            }
            continue;
        };
        let runner = listing.get(&name);
        departure.is_missed = runner.is_none() && !departure.is_missed;
        // One listing that lacks the runner may only have skipped it, and that must not end a back-off.
        let is_backing_off = state.templates.has_failed_starts();
        let must_confirm = departure.is_missed && is_backing_off && departure.undecided_start.is_some();
        departure.needs_listing = must_confirm || (departure.is_missed && pool.mode == Mode::Deleted);
        if !must_confirm && let Some(start) = departure.undecided_start.take() {
            decide_start(&name, &start, runner.map(Arc::as_ref), state, now);
        }
        match runner {
            // The pod that it was restored from may still run, in another cluster.
            Some(runner) if runner.online && pool.names.is_restored(&name) => {
                if now > departure.since + pool.orphan_grace_period {
                    continue;
                }
            }
            Some(runner) => strays.push(Stray {
                runner: runner.clone(),
                registry: departure.scope.clone(),
                kind: StrayKind::Departed,
                seen_for: (!runner.busy).then_some(SignedDuration::ZERO),
                was_refused: false,
            }),
            None if departure.is_missed => departure.since = listing.taken_at,
            None => continue,
        }
        state.departures.insert(name, departure);
    }
    strays
}

fn decide_start(
    pod: &Arc<str>,
    start: &UndecidedStart,
    runner: Option<&Runner>,
    state: &mut PoolState,
    now: Timestamp,
) {
    if let Some(failure) = StartResult::of(PodEnd::Listed(runner)).failure() {
        let (pod, revision) = (pod.clone(), &start.revision);
        let attempt = Attempt { pod, revision, created_at: start.created_at, reached: Startup::Online };
        return state.fail_start(&attempt, failure, now);
    }
    let Some(template) = state.templates.get_mut(&start.revision) else { return };
    template.starts.succeed();
    // Unless it stayed idle and GitHub dropped it, it had a job too short for any listing to show.
    if start.pickup != Pickup::StayedIdle && start.registration != Registration::ScaleSet {
        state.estimate.taken_at_once += 1;
        state.events.push(PoolEvent::JobEnded { took: None, result: JobResult::Unknown });
        state.events.push(PoolEvent::BriefJob { pod: pod.clone() });
    }
}

/// All that [`classify`] may accept, perhaps twice. Hundreds of pools cannot each read a whole listing.
fn candidates<'a>(
    pool: &Pool,
    listing: &'a Listing,
    view: &ScopeView,
    wanted_labels: &BTreeSet<String>,
) -> Vec<&'a Arc<Runner>> {
    if is_heir(pool, view) {
        return listing.runners().collect();
    }
    let alike = wanted_labels.iter().map(|label| listing.with_label(label)).min_by_key(|runners| runners.len());
    let prefixes = pool.names.prefixes();
    prefixes.iter().flat_map(|prefix| listing.with_prefix(prefix)).chain(alike.unwrap_or_default()).collect()
}

/// What a runner with no pod is to this pool. `None` is a foreign runner, or a sibling's to prune.
fn classify(pool: &Pool, runner: &Runner, view: &ScopeView, wanted_labels: &BTreeSet<String>) -> Option<StrayKind> {
    match pool.names.origin(&runner.name) {
        Origin::ThisNamespace { stem } => {
            let inherits = || is_heir(pool, view) && !view.stems.contains(stem);
            (pool.names.stems().contains(&stem) || inherits()).then_some(StrayKind::Orphan)
        }
        Origin::OtherNamespace => None,
        Origin::Garo if runner.online => Some(StrayKind::Unclaimed),
        Origin::Garo => Some(StrayKind::Orphan),
        Origin::Unknown => {
            let is_alike = !wanted_labels.is_empty()
                && wanted_labels.iter().all(|wanted| runner.labels.iter().any(|label| label == wanted))
                && custom_labels(runner.labels.iter().map(String::from)) == *wanted_labels;
            is_alike.then_some(StrayKind::Unclaimed)
        }
    }
}

/// Whether the runners of the namespace's deleted pools fall to this one.
fn is_heir(pool: &Pool, view: &ScopeView) -> bool {
    pool.names.stems().iter().any(|stem| view.stems.is_heir(stem))
}

fn custom_labels(labels: impl Iterator<Item = String>) -> BTreeSet<String> {
    labels.filter(|label| !DEFAULT_LABELS.contains(&label.as_str())).collect()
}
