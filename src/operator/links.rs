//! One pool's connections to GitHub: its credential, the rosters that it reads, and its job feed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Operator,
    feeds::{Feeds, Wanted},
    neighbourhoods::Residence,
};
use crate::{
    access::AccessError,
    backoff::backoff,
    crd::Registration,
    execute::FaultKind,
    github::{
        Client, Credential, Failure, Registry,
        roster::{Subscription, Wake},
        scale_set::SetSpec,
    },
    observe::{Inputs, Neighbours, RegistryView},
    pod::PodFacts,
    pool::{Mode, Pool},
    problem::Problem,
};

/// Secrets are read by name and never watched, so this is how long a change can go unnoticed.
const LONGEST_UNREAD: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_UNREAD_WHILE_BROKEN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(super) struct Links {
    /// What the spec said when the credential was last read, and when that was.
    read_for: Option<(SpecMark, Timestamp)>,
    /// Reads in a row after which the credential was missing or rejected.
    bad_reads: u32,
    problem: Option<Problem>,
    /// Until when the API server has asked not to be read.
    throttled_until: Option<Timestamp>,
    barred: bool,
    /// The registries that were in use then, whether or not they could be subscribed to.
    read_in: BTreeSet<Registry>,
    /// Boxed, because a map with one entry has room for eleven.
    registries: BTreeMap<Registry, Box<Link>>,
    pub feeds: Feeds,
}

struct Link {
    roster: Subscription,
    residence: Residence,
}

#[derive(PartialEq)]
struct SpecMark {
    uid: String,
    generation: i64,
    refresh: Option<String>,
}

impl SpecMark {
    fn of(pool: &Pool) -> Self {
        Self { uid: pool.uid.clone(), generation: pool.generation, refresh: pool.refresh.clone() }
    }
}

impl Links {
    pub fn client(&self, registry: &Registry) -> Option<&Arc<Client>> {
        self.registries.get(registry).map(|link| link.roster.client())
    }

    /// What is wrong with the pool's credential, short of GitHub's opinion of it.
    pub fn problem(&self) -> Option<Problem> {
        self.problem.clone()
    }

    pub fn next_read(&self, pool: &Pool) -> Timestamp {
        if let Some(until) = self.throttled_until {
            return until;
        }
        let Some((_, read_at)) = self.read_for.as_ref().filter(|(mark, _)| *mark == SpecMark::of(pool)) else {
            return Timestamp::MIN;
        };
        let longest = pool.period.min(LONGEST_UNREAD);
        *read_at
            + if self.is_broken(pool) {
                backoff(self.bad_reads, longest.min(LONGEST_UNREAD_WHILE_BROKEN))
            } else {
                longest
            }
    }

    fn is_broken(&self, pool: &Pool) -> bool {
        let error = self.registries.get(&pool.registry()).and_then(|link| link.roster.reading().error);
        self.problem.is_some()
            || error.is_some_and(|error| matches!(error.failure, Failure::Unauthorized(_) | Failure::Forbidden(_)))
    }

    /// Has the credential read at the next pass, because GitHub has just rejected it.
    pub fn doubt_credential(&mut self) {
        self.read_for = None;
    }

    /// Brings the links in line with the pool. `in_use` are the registries where it has runners.
    /// Returns whether the pool now uses another credential.
    pub async fn connect(
        &mut self,
        operator: &Operator,
        pool: &Pool,
        mut in_use: BTreeSet<Registry>,
        now: Timestamp,
    ) -> bool {
        in_use.insert(pool.registry());
        let mut changed = false;
        // A deleted pool goes on with the credential that it last held: its Secret may be gone too.
        let has_new_registry = !in_use.is_subset(&self.read_in) && self.throttled_until.is_none();
        if pool.mode != Mode::Deleted && (now >= self.next_read(pool) || has_new_registry) {
            self.throttled_until = None;
            let was_refreshed = self.read_for.as_ref().is_some_and(|(mark, _)| mark.refresh != pool.refresh);
            self.bad_reads = if self.is_broken(pool) { self.bad_reads.saturating_add(1) } else { 0 };
            (self.read_for, self.read_in) = (Some((SpecMark::of(pool), now)), in_use.clone());
            match operator.access.credential(&operator.cluster, pool).await {
                Ok(credential) => {
                    changed = self.subscribe(operator, pool, &credential, &in_use) || self.barred;
                    (self.problem, self.barred) = (None, false);
                }
                // What was read before still stands, and so does what was wrong with it.
                Err(AccessError::Unreadable(error)) if error.retry_after().is_some() => {
                    self.throttled_until = error.retry_at();
                    if !self.barred {
                        self.problem = Some(error.problem());
                    }
                    self.barred |= self.client(&pool.registry()).is_none();
                }
                // A blip of the API server is no reason to stop using what was read before.
                Err(AccessError::Unreadable(error))
                    if error.kind() == FaultKind::Unsure && self.client(&pool.registry()).is_some() => {}
                Err(error) => (self.problem, self.barred) = (Some(error.problem()), true),
            }
            if was_refreshed {
                self.registries.values().for_each(|link| link.roster.list_now());
            }
        }

        self.read_in.retain(|registry| in_use.contains(registry));
        self.registries.retain(|registry, _| in_use.contains(registry));
        self.follow_scale_set(operator, pool, now).await;
        changed
    }

    fn subscribe(
        &mut self,
        operator: &Operator,
        pool: &Pool,
        credential: &Credential,
        in_use: &BTreeSet<Registry>,
    ) -> bool {
        let own = pool.registry();
        let mut changed = false;
        for registry in in_use {
            // A pod's annotation can name any scope, so it gets no further than the pool itself could.
            let scope = pool.endpoint.scope_of(&registry.scope_url);
            let Some(scope) = scope.filter(|scope| operator.access.check_owner(pool, scope).is_ok()) else { continue };
            let account = operator.accounts.get(&pool.endpoint, credential, &scope);
            // The new credential may have no rights in a scope that the pool has left.
            let is_fine =
                |held: &Subscription| held.uses(&account) || (*registry != own && held.reading().error.is_none());
            if !self.registries.get(registry).is_some_and(|held| is_fine(&held.roster)) {
                let residence = operator.neighbourhoods.join(pool, scope.clone());
                let roster =
                    operator.rosters.subscribe(Client::new(account, scope, registry.api), waker(operator, pool));
                changed |= self.registries.insert(registry.clone(), Box::new(Link { roster, residence })).is_some();
            }
        }
        changed
    }

    async fn follow_scale_set(&mut self, operator: &Operator, pool: &Pool, now: Timestamp) {
        // A deleted pool starts no feed, and the one that it has may be waiting to delete its set.
        if pool.mode == Mode::Deleted {
            return self.feeds.take_no_more_jobs();
        }
        let Some(client) = self.client(&pool.registry()).filter(|_| pool.registration == Registration::ScaleSet) else {
            return self.feeds.retire();
        };
        let capacity = match pool.mode {
            _ if self.barred => 0,
            Mode::Paused => operator.watches.pods.count_live(&pool.key),
            _ => pool.size.at(now).max,
        };
        let spec = SetSpec {
            name: pool.scale_set_name.clone(),
            group: pool.runner_group.clone(),
            labels: if pool.labels.is_empty() { vec![pool.scale_set_name.clone()] } else { pool.labels.clone() },
        };
        let (client, owner) = (&client.clone(), &operator.cluster.identity);
        self.feeds.follow(Wanted { client, spec, capacity, owner, wake: waker(operator, pool) }).await;
    }

    pub fn inputs(&self, pods: Vec<Arc<PodFacts>>, neighbours: Neighbours) -> Inputs {
        let view = |link: &Link| RegistryView { reading: link.roster.reading(), stems: link.residence.stems() };
        let registries = self.registries.iter().map(|(registry, link)| (registry.clone(), view(link))).collect();
        // The view is read first, so that no statistics are newer than the messages that came with them.
        let (feed, job_events) = (self.feeds.view(), self.feeds.take_events());
        Inputs { pods, neighbours, registries, feed, job_events, barred: self.barred }
    }

    pub fn want_listings_within(&self, max_age: SignedDuration) {
        self.registries.values().for_each(|link| link.roster.want_within(max_age));
    }

    pub async fn close(&mut self) {
        self.registries.clear();
        std::mem::take(&mut self.feeds).close().await;
    }
}

fn waker(operator: &Operator, pool: &Pool) -> Wake {
    let (watches, key) = (operator.watches.clone(), pool.key.clone());
    Arc::new(move || watches.pools.wake(&key))
}
