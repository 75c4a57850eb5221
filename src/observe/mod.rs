//! Observe: joins pods to runners by name, one by one, and gives each exactly one state.
//!
//! Counts are never compared. This step does no I/O and reads no clock. What it must know of
//! earlier passes is in [`Memory`], and losing that only restarts some waits.

mod clock;
mod history;
mod members;
mod memory;
mod snapshot;
mod starts;
mod strays;
mod track;
mod trouble;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

pub use clock::Clock;
pub use history::lingers_at;
pub use members::patience;
pub use memory::{Memory, Retry, Subject, TokenKnowledge};
pub use snapshot::*;
pub use starts::Starts;
pub use trouble::Trouble;

use crate::{
    crd::Registration,
    github::{
        Listing, Registry,
        roster::Reading,
        scale_set::{FeedState, FeedView, JobEvent},
    },
    pod::PodFacts,
    pool::{Pool, Stems},
};

/// What the watches, the rosters and the job feed hold at the start of a pass.
#[derive(Default)]
pub struct Inputs {
    /// The namespace's pods that carry the pool's label.
    pub pods: Vec<Arc<PodFacts>>,
    pub neighbours: Neighbours,
    /// Each registry that the pool can read.
    pub registries: BTreeMap<Registry, RegistryView>,
    pub feed: Option<FeedView>,
    pub job_events: Vec<JobEvent>,
    /// Whether the pool's credential is gone or not allowed. The last good one serves to clean up only.
    pub barred: bool,
}

/// Whether a pod of another of the namespace's pools has this name. There may be too many to copy.
pub struct Neighbours(pub Box<dyn Fn(&str) -> bool + Send + Sync>);

impl Default for Neighbours {
    fn default() -> Self {
        Self(Box::new(|_| false))
    }
}

impl FromIterator<Arc<str>> for Neighbours {
    fn from_iter<I: IntoIterator<Item = Arc<str>>>(names: I) -> Self {
        let names = BTreeSet::from_iter(names);
        Self(Box::new(move |name| names.contains(name)))
    }
}

#[derive(Default)]
pub struct RegistryView {
    pub reading: Reading,
    /// The stems of the namespace's pools in its scope, this one's included.
    pub stems: Stems,
}

impl Inputs {
    fn listing(&self, registry: &Registry) -> Option<&Listing> {
        self.registries.get(registry)?.reading.listing.as_deref()
    }

    fn keeps_failing(&self, registry: &Registry) -> bool {
        self.registries.get(registry).is_some_and(|view| view.reading.keeps_failing())
    }

    /// The listing, unless the last attempt failed. Only such a listing can condemn anything.
    fn current_listing(&self, registry: &Registry) -> Option<&Listing> {
        self.listing(registry)
            .filter(|_| self.registries.get(registry).is_some_and(|view| view.reading.error.is_none()))
    }
}

pub fn observe(pool: &Pool, inputs: &Inputs, memory: &mut Memory, now: Timestamp) -> Snapshot {
    memory.begin_pass(pool, now);
    let clock = Clock::new(now);
    let members = members::observe(pool, inputs, memory, &clock);
    let strays = strays::observe(pool, inputs, memory, now);
    let queue = match (pool.registration, &inputs.feed) {
        (Registration::ScaleSet, feed) => read_queue(feed.as_ref(), &members),
        _ => Queue::Estimated(memory.estimate.update(pool, &members, pool.size.at(now))),
    };
    let is_unproven =
        |member: &&Member| member.is_idle() && memory.tracks.get(&member.pod.name).is_some_and(|track| !track.proven);
    let awaiting_verdict = memory.departures.values().filter(|departure| departure.verdict.is_some()).count();
    let unproven = members.iter().filter(is_unproven).count();
    let in_scale_set = inputs.feed.as_ref().is_some_and(|feed| feed.set.is_some());
    Snapshot {
        taken_at: now,
        members,
        strays,
        queue,
        unseen: memory.unseen.iter().map(|(name, unseen)| (name.clone(), unseen.verify_at)).collect(),
        unchecked_departures: memory.departures.values().any(|departure| !departure.checked),
        github_is_readable: inputs.current_listing(&pool.registry()).is_some(),
        may_register: !inputs.barred && (pool.registration != Registration::ScaleSet || in_scale_set),
        token: memory.token,
        starts: memory.starts.clone(),
        unproven,
        awaiting_verdict,
        retries: memory.retries.clone(),
        cache_is_trusted: memory.cache_is_trusted,
        creation_works: memory.creation_works,
        template_check: memory.template_check.clone(),
        last_out_of_memory: memory.last_out_of_memory.clone(),
        happenings: std::mem::take(&mut memory.happenings),
        holds_until: clock.next_deadline(),
    }
}

/// Demand comes from the statistics alone. A job that runs needs no new pod, whoever saw it first.
fn read_queue(feed: Option<&FeedView>, members: &[Member]) -> Queue {
    let Some(FeedState::Live(demand)) = feed.map(|feed| &feed.state) else { return Queue::Unknown };
    let in_a_job = |member: &&Member| member.is_busy() && member.set == Some(WhichSet::Current) && !member.job_is_over;
    let seen_running = members.iter().filter(in_a_job).count();
    let running = demand.running as usize;
    Queue::Known {
        waiting: (demand.assigned as usize).saturating_sub(running.max(seen_running)),
        unplaced: running.saturating_sub(seen_running),
    }
}
