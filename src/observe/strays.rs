//! Runners with no live pod: which are the pool's, and for how long they have looked so.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{Happening, Inputs, Memory, Neighbours, RegistryView, Stray, StrayKind, Trouble};
use crate::{
    crd::Registration,
    github::{Listing, Registry, Runner, scale_set::JobResult},
    pool::{Mode, Pool, names::Origin},
};

/// The labels that the runner program gives itself.
const DEFAULT_LABELS: [&str; 8] = ["self-hosted", "linux", "windows", "macos", "x64", "x86", "arm", "arm64"];
/// After this, what the pool left in a registry that it cannot read is left to GitHub to expire.
const LONGEST_UNREAD: SignedDuration = SignedDuration::from_hours(1);

/// A pod that ended or was never made. Its runner goes as soon as it is not busy.
#[derive(Debug)]
pub(super) struct Departure {
    pub registry: Registry,
    /// Listings older than this say nothing of it.
    pub since: Timestamp,
    pub checked: bool,
    pub verdict: Option<Verdict>,
    /// Whether the last listing lacked its runner, and another has to confirm that.
    is_missed: bool,
}

impl Departure {
    pub fn new(registry: Registry, since: Timestamp) -> Self {
        Self { registry, since, checked: false, verdict: None, is_missed: false }
    }
}

/// A runner exited with code 0 and was never seen busy, which proves nothing. The next listing
/// tells: GitHub removes a runner that did its one job, and keeps one that gave up.
#[derive(Debug)]
pub(super) struct Verdict {
    pub created_at: Timestamp,
    pub revision: String,
    pub registration: Registration,
    pub stayed_idle: bool,
}

/// Since when every reading has shown a runner as a stray that is not busy.
#[derive(Debug)]
pub(super) struct Suspicion {
    since: Option<Timestamp>,
    /// Listings older than this are overtaken by what the operator did or saw.
    valid_after: Timestamp,
    is_pruned: bool,
    /// An unclaimed runner that goes offline is an orphan only from then on.
    kind: Option<StrayKind>,
}

impl Suspicion {
    pub fn settled(at: Timestamp) -> Self {
        Self { since: None, valid_after: at, is_pruned: true, kind: None }
    }

    pub fn clear(&mut self, at: Timestamp) {
        (self.since, self.valid_after) = (None, at);
    }
}

pub(super) fn observe(pool: &Pool, inputs: &Inputs, memory: &mut Memory, now: Timestamp) -> Vec<Stray> {
    let mut strays = departed(pool, inputs, memory, now);
    let has_pod: HashSet<&str> = inputs.pods.iter().map(|pod| &*pod.name).collect();
    // A neighbour that cannot read the scope has no stem here, and one from garo may have our labels.
    let Neighbours(is_neighbours) = &inputs.neighbours;
    let wanted_labels = custom_labels(pool.labels.iter().map(|label| label.to_lowercase()));
    let mut suspicions = BTreeMap::new();

    for (registry, view) in &inputs.registries {
        let Some(listing) = &view.reading.listing else { continue };
        for runner in candidates(pool, listing, view, &wanted_labels) {
            let name = &runner.name;
            let Some(kind) = classify(pool, runner, view, &wanted_labels) else { continue };
            let is_accounted_for =
                has_pod.contains(&**name) || memory.unseen.contains_key(name) || memory.departures.contains_key(name);
            if is_accounted_for || suspicions.contains_key(name) || is_neighbours(name) {
                continue;
            }
            let mut suspicion = memory.suspicions.remove(name).unwrap_or_else(|| {
                memory.happenings.extend((kind == StrayKind::Orphan).then_some(Happening::OrphanFound));
                Suspicion { since: None, valid_after: Timestamp::MIN, is_pruned: false, kind: None }
            });
            let is_news = listing.taken_at > suspicion.valid_after;
            if suspicion.kind.replace(kind) != Some(kind) {
                suspicion.since = None;
            }
            if is_news {
                // From now at the earliest: an old listing may show a runner whose pod was just made.
                suspicion.since = (!runner.busy).then(|| suspicion.since.unwrap_or(now));
                suspicion.is_pruned = false;
            }
            if !suspicion.is_pruned {
                let since = suspicion.since.filter(|_| view.reading.error.is_none());
                let seen_for = since.map(|since| listing.taken_at.duration_since(since));
                strays.push(Stray { runner: runner.clone(), registry: registry.clone(), kind, seen_for });
            }
            suspicions.insert(name.clone(), suspicion);
        }
    }
    memory.suspicions = suspicions;
    strays
}

fn departed(pool: &Pool, inputs: &Inputs, memory: &mut Memory, now: Timestamp) -> Vec<Stray> {
    let mut strays = Vec::new();
    for (name, mut departure) in std::mem::take(&mut memory.departures) {
        let listing = inputs.current_listing(&departure.registry).filter(|listing| listing.taken_at > departure.since);
        if let Some(listing) = listing {
            let runner = listing.get(&name);
            // One listing that lacks it may only have skipped it, and that must not end a back-off.
            departure.is_missed = runner.is_none() && !departure.is_missed;
            let defers_verdict = departure.is_missed && departure.verdict.is_some() && memory.starts.failures > 0;
            departure.checked = !(defers_verdict || (departure.is_missed && pool.mode == Mode::Deleted));
            if let Some(verdict) = departure.verdict.take_if(|_| !defers_verdict)
                && verdict.revision == pool.revision
            {
                judge(&name, &verdict, runner, memory, now);
            }
            let Some(runner) = runner else {
                departure.since = listing.taken_at;
                memory.departures.extend(departure.is_missed.then_some((name, departure)));
                continue;
            };
            let seen_for = (!runner.busy).then_some(SignedDuration::ZERO);
            strays.push(Stray {
                runner: runner.clone(),
                registry: departure.registry.clone(),
                kind: StrayKind::Departed,
                seen_for,
            });
        } else if departure.registry != pool.registry() && now > departure.since + LONGEST_UNREAD {
            continue;
        }
        memory.departures.insert(name, departure);
    }
    strays
}

fn judge(pod: &Arc<str>, verdict: &Verdict, runner: Option<&Arc<Runner>>, memory: &mut Memory, now: Timestamp) {
    if runner.is_some_and(|runner| !runner.busy) {
        return memory.fail_start(pod, verdict.created_at, Trouble::EndedWithoutJob, now);
    }
    // A short job, or GitHub dropping an idle runner: both are ordinary.
    memory.starts.succeed();
    if !verdict.stayed_idle && verdict.registration != Registration::ScaleSet {
        memory.estimate.taken_at_once += 1;
        memory.happenings.push(Happening::JobEnded { took: None, result: JobResult::Unknown });
    }
}

/// All that [`classify`] may accept, perhaps twice. Hundreds of pools cannot each read a whole listing.
fn candidates<'a>(
    pool: &Pool,
    listing: &'a Listing,
    view: &RegistryView,
    wanted_labels: &BTreeSet<String>,
) -> Vec<&'a Arc<Runner>> {
    if is_heir(pool, view) {
        return listing.runners().collect();
    }
    let alike = wanted_labels.iter().map(|label| listing.with_label(label)).min_by_key(|runners| runners.len());
    let prefixes = pool.names.prefixes();
    prefixes.iter().flat_map(|prefix| listing.with_prefix(prefix)).chain(alike.unwrap_or_default()).collect()
}

/// What a runner with no pod is to this pool. `None` is a foreign runner, or a neighbour's to prune.
fn classify(pool: &Pool, runner: &Runner, view: &RegistryView, wanted_labels: &BTreeSet<String>) -> Option<StrayKind> {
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

fn is_heir(pool: &Pool, view: &RegistryView) -> bool {
    pool.names.stems().iter().any(|stem| view.stems.is_heir(stem))
}

fn custom_labels(labels: impl Iterator<Item = String>) -> BTreeSet<String> {
    labels.filter(|label| !DEFAULT_LABELS.contains(&label.as_str())).collect()
}
