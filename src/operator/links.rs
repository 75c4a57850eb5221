//! One pool's connections to GitHub: its credential, the rosters that it reads, and its job feed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::Operator;
use crate::{
    access::AccessError,
    backoff::backoff,
    crd::Registration,
    execute::FaultKind,
    github::{
        Client, Credential, Failure, Registry,
        roster::{Subscription, Wake},
        scale_set::{Feed, SetSpec},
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
    barred: bool,
    /// The registries that were in use then, whether or not they could be subscribed to.
    read_in: BTreeSet<Registry>,
    /// Boxed, because a map with one entry has room for eleven.
    subscriptions: BTreeMap<Registry, Box<Subscription>>,
    feed: Option<Feed>,
    /// Scale sets that the pool has left. Each takes no more jobs, and is deleted after its last pod.
    retired_feeds: Vec<Feed>,
}

type SpecMark = (String, i64, Option<String>);

impl Links {
    pub fn client(&self, registry: &Registry) -> Option<&Arc<Client>> {
        self.subscriptions.get(registry).map(|subscription| subscription.client())
    }

    pub fn scale_set(&self) -> Option<u64> {
        self.feed.as_ref()?.view().set
    }

    /// What is wrong with the pool's credential, short of GitHub's opinion of it.
    pub fn problem(&self) -> Option<Problem> {
        self.problem.clone()
    }

    pub fn next_read(&self, pool: &Pool) -> Timestamp {
        let Some((_, read_at)) = self.read_for.as_ref().filter(|(mark, _)| *mark == spec_mark(pool)) else {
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
        let error = self.subscriptions.get(&pool.registry()).and_then(|subscription| subscription.reading().error);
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
        if pool.mode != Mode::Deleted && (now >= self.next_read(pool) || !in_use.is_subset(&self.read_in)) {
            let was_refreshed = self.read_for.as_ref().is_some_and(|((.., refresh), _)| *refresh != pool.refresh);
            self.bad_reads = if self.is_broken(pool) { self.bad_reads.saturating_add(1) } else { 0 };
            (self.read_for, self.read_in) = (Some((spec_mark(pool), now)), in_use.clone());
            match operator.access.credential(&operator.cluster, pool).await {
                Ok(credential) => {
                    changed = self.subscribe(operator, pool, &credential, &in_use) || self.barred;
                    (self.problem, self.barred) = (None, false);
                }
                // A blip of the API server is no reason to stop using what was read before.
                Err(AccessError::Unreadable(error))
                    if error.kind() == FaultKind::Unsure && self.client(&pool.registry()).is_some() => {}
                Err(error) => (self.problem, self.barred) = (Some(error.problem()), true),
            }
            if was_refreshed {
                self.subscriptions.values().for_each(|subscription| subscription.list_now());
            }
        }

        self.read_in.retain(|registry| in_use.contains(registry));
        self.subscriptions.retain(|registry, _| in_use.contains(registry));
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
            if !self.subscriptions.get(registry).is_some_and(|held| is_fine(held)) {
                let client = Client::new(account, scope, registry.api);
                let subscription =
                    operator.rosters.subscribe(client, &pool.key, &pool.names.stem, waker(operator, pool));
                changed |= self.subscriptions.insert(registry.clone(), subscription.into()).is_some();
            }
        }
        changed
    }

    async fn follow_scale_set(&mut self, operator: &Operator, pool: &Pool, now: Timestamp) {
        // A deleted pool starts no feed, and the one that it has may be waiting to delete its set.
        if pool.mode == Mode::Deleted {
            return self.take_no_more_jobs();
        }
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
        let client = self.client(&pool.registry()).filter(|_| pool.registration == Registration::ScaleSet).cloned();
        if let (Some(feed), Some(client)) = (&self.feed, &client)
            && Arc::ptr_eq(&feed.client, client)
            && feed.spec == spec
        {
            return feed.set_capacity(capacity);
        }

        self.retired_feeds.extend(self.feed.take().inspect(|feed| feed.set_capacity(0)));
        let Some(client) = client else { return };
        // With new labels or a new credential it is still the same set, which allows one session.
        let is_same_set = |feed: &mut Feed| {
            (feed.client.account.endpoint(), &feed.client.scope) == (client.account.endpoint(), &client.scope)
                && feed.spec.name.eq_ignore_ascii_case(&spec.name)
                && feed.spec.group_name() == spec.group_name()
        };
        let mut unclosed = None;
        for feed in self.retired_feeds.extract_if(.., is_same_set).collect::<Vec<_>>() {
            unclosed = feed.close().await.or(unclosed);
        }
        let owner = operator.cluster.identity.clone();
        self.feed = Some(Feed::start(client, spec, owner, capacity, unclosed, waker(operator, pool)));
    }

    pub fn inputs(&self, pods: Vec<Arc<PodFacts>>, neighbours: Neighbours) -> Inputs {
        let view = |subscription: &Subscription| RegistryView {
            reading: subscription.reading(),
            stems: subscription.stems_in_namespace(),
        };
        // The view is read first, so that no statistics are newer than the messages that came with them.
        let feed = self.feed.as_ref().map(Feed::view);
        Inputs {
            pods,
            neighbours,
            registries: self
                .subscriptions
                .iter()
                .map(|(registry, subscription)| (registry.clone(), view(subscription)))
                .collect(),
            feed,
            job_events: self.feed.iter().chain(&self.retired_feeds).flat_map(Feed::take_events).collect(),
            barred: self.barred,
        }
    }

    /// Jobs that this pool will make no pod for are better left to another cluster's set.
    pub fn take_no_more_jobs(&self) {
        self.feed.iter().for_each(|feed| feed.set_capacity(0));
    }

    pub fn want_listings_within(&self, max_age: SignedDuration) {
        self.subscriptions.values().for_each(|subscription| subscription.want_within(max_age));
    }

    /// Moves the scale set of a deleted pool to those that are due to be deleted.
    pub fn retire_feed(&mut self) {
        self.retired_feeds.extend(self.feed.take());
    }

    /// Deletes the scale sets that the pool has left. Returns whether that is done.
    pub async fn delete_retired_sets(&mut self) -> bool {
        for feed in std::mem::take(&mut self.retired_feeds) {
            if feed.has_running_jobs() {
                self.retired_feeds.push(feed);
                continue;
            }
            match feed.delete_set().await {
                Err(error) if !error.is_lasting() => self.retired_feeds.push(feed),
                result => {
                    if let Err(error) = result {
                        tracing::warn!(
                            set = feed.spec.name,
                            "{error}; GitHub deletes an unused scale set after seven days"
                        );
                    }
                    feed.close().await;
                }
            }
        }
        self.retired_feeds.is_empty()
    }

    pub async fn close(&mut self) {
        self.retire_feed();
        futures::future::join_all(self.retired_feeds.drain(..).map(Feed::close)).await;
    }
}

fn spec_mark(pool: &Pool) -> SpecMark {
    (pool.uid.clone(), pool.generation, pool.refresh.clone())
}

fn waker(operator: &Operator, pool: &Pool) -> Wake {
    let (watches, key) = (operator.watches.clone(), pool.key.clone());
    Arc::new(move || watches.pools.wake(&key))
}
