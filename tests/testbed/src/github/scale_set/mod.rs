//! Runner scale sets: their state, and the test's control over it.

mod queue;
mod service;
mod sessions;

use std::collections::VecDeque;

use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) use queue::JobEvent;
pub(super) use service::answer;

use super::wire::{Outcome, Reply};
use super::world::{DEFAULT_GROUP, World};
use super::{GitHub, JobState, Scope};
use crate::random_text;
use queue::{Envelope, News};
use sessions::Session;

/// Far from 1, so that no client can rely on where ids begin.
const FIRST_MESSAGE_ID: u64 = 100_000_001;

pub(super) struct ScaleSet {
    id: u64,
    scope: Scope,
    name: String,
    group: u64,
    labels: Vec<String>,
    disable_update: bool,
    created: Timestamp,
    session: Option<Session>,
    /// What the latest poll declared.
    capacity: Option<usize>,
    news: Vec<News>,
    unacknowledged: VecDeque<Envelope>,
    last_acknowledged: Option<Envelope>,
    next_message_id: u64,
    loses_next_message: bool,
    /// Polls that began before this last rose are never answered.
    stalls: u32,
}

/// A scale set as a test sees it.
#[derive(Clone, Debug)]
pub struct ScaleSetView {
    pub id: u64,
    pub name: String,
    pub group: u64,
    pub labels: Vec<String>,
    pub session_id: Option<String>,
    pub session_owner: Option<String>,
    pub is_polled: bool,
    pub capacity: Option<usize>,
}

/// Scale sets. Methods that take a name look in all scopes, and panic if they need one that is absent.
impl GitHub {
    /// Adds a set to the default group, as another program might have, and returns its id.
    pub fn add_scale_set(&self, scope: impl Into<Scope>, name: &str) -> u64 {
        self.world.lock().add_set(scope.into(), name, DEFAULT_GROUP)
    }

    pub fn scale_sets(&self) -> Vec<ScaleSetView> {
        self.world.lock().scale_sets.values().map(ScaleSet::view).collect()
    }

    pub fn scale_set(&self, name: &str) -> Option<ScaleSetView> {
        self.scale_sets().into_iter().find(|set| set.name == name)
    }

    /// Deletes a set, as GitHub does with one that is long unused.
    pub fn delete_scale_set(&self, name: &str) {
        let id = self.alter_set(name, |set| set.id);
        self.world.lock().remove_set(id);
    }

    /// Ends the session without a word to its holder.
    pub fn lose_session(&self, name: &str) {
        self.alter_set(name, |set| set.session = None);
    }

    /// Gives the session to a holder elsewhere, who stays alive until [`Self::lose_session`].
    pub fn hold_session(&self, name: &str, owner: &str) {
        self.alter_set(name, |set| set.session = Some(Session::held_elsewhere(owner)));
    }

    /// The polls that are open now stay open and never answer. New ones work.
    pub fn stall_polls(&self, name: &str) {
        self.alter_set(name, |set| set.stalls += 1);
    }

    /// Sends the message that was acknowledged last once more, under its old id.
    pub fn redeliver(&self, name: &str) {
        self.alter_set(name, |set| {
            let again = set.last_acknowledged.clone().expect("an acknowledged message");
            set.unacknowledged.push_front(again);
        });
    }

    /// The next message is never sent, whatever jobs it tells of. The statistics stay right.
    pub fn lose_next_message(&self, name: &str) {
        self.alter_set(name, |set| set.loses_next_message = true);
    }

    /// The statistics stay as they are now for as long as this session lasts. Its messages stay right.
    pub fn freeze_statistics(&self, name: &str) {
        let id = self.alter_set(name, |set| set.id);
        let statistics = self.world.lock().statistics(id);
        self.alter_set(name, |set| set.session.as_mut().expect("a session").frozen_statistics = Some(statistics));
    }

    fn alter_set<T>(&self, name: &str, change: impl FnOnce(&mut ScaleSet) -> T) -> T {
        let mut world = self.world.lock();
        world.poll_bell.notify_waiters();
        let set = world.scale_sets.values_mut().find(|set| set.name == name);
        change(set.unwrap_or_else(|| panic!("no scale set is named {name}")))
    }
}

impl ScaleSet {
    fn view(&self) -> ScaleSetView {
        let session = self.session.as_ref();
        ScaleSetView {
            id: self.id,
            name: self.name.clone(),
            group: self.group,
            labels: self.labels.clone(),
            session_id: session.map(|session| session.id.clone()),
            session_owner: session.map(|session| session.owner.clone()),
            is_polled: session.is_some_and(Session::is_polled),
            capacity: self.capacity,
        }
    }
}

/// How many of a set's jobs are in each state.
#[derive(Default)]
struct Load {
    offered: usize,
    assigned: usize,
    running: usize,
}

impl World {
    fn add_set(&mut self, scope: Scope, name: &str, group: u64) -> u64 {
        let id = self.next_id();
        let set = ScaleSet {
            id,
            scope,
            name: name.to_owned(),
            group,
            labels: vec![name.to_owned()],
            disable_update: false,
            created: self.now(),
            session: None,
            capacity: None,
            news: Vec::new(),
            unacknowledged: VecDeque::new(),
            last_acknowledged: None,
            next_message_id: FIRST_MESSAGE_ID,
            loses_next_message: false,
            stalls: 0,
        };
        self.scale_sets.insert(id, set);
        id
    }

    /// The set's runners go with it, and its waiting jobs return to the queue.
    fn remove_set(&mut self, id: u64) {
        self.scale_sets.remove(&id);
        let runners = self.runners.by_id.values().filter(|runner| runner.scale_set == Some(id));
        for runner in runners.map(|runner| runner.id).collect::<Vec<_>>() {
            self.remove_runner(runner);
        }
        let jobs = self.jobs.waiting().filter(|job| job.scale_set == Some(id));
        for job in jobs.map(|job| job.id).collect::<Vec<_>>() {
            self.requeue(job);
        }
        self.poll_bell.notify_waiters();
    }

    fn set(&mut self, id: u64) -> Outcome<&mut ScaleSet> {
        self.scale_sets.get_mut(&id).ok_or_else(|| no_such_set(id))
    }

    fn load(&self, id: u64) -> Load {
        let mut load = Load::default();
        for job in self.jobs.all.iter().filter(|job| job.scale_set == Some(id)) {
            match job.state {
                JobState::Offered => load.offered += 1,
                JobState::Assigned => load.assigned += 1,
                JobState::Acquired | JobState::Running => load.running += 1,
                JobState::Killed(_) if job.conclusion.is_none() => load.running += 1,
                _ => {}
            }
        }
        load
    }

    fn statistics(&self, id: u64) -> Value {
        let session = self.scale_sets.get(&id).and_then(|set| set.session.as_ref());
        if let Some(frozen) = session.and_then(|session| session.frozen_statistics.clone()) {
            return frozen;
        }
        let load = self.load(id);
        let runners = || self.runners.by_id.values().filter(|runner| runner.scale_set == Some(id));
        json!({
            "totalAvailableJobs": load.offered,
            "totalAcquiredJobs": 0,
            "totalAssignedJobs": load.assigned + load.running,
            "totalRunningJobs": load.running,
            "totalRegisteredRunners": runners().count(),
            "totalBusyRunners": runners().filter(|runner| runner.busy).count(),
            "totalIdleRunners": runners().filter(|runner| runner.online && !runner.busy).count(),
        })
    }
}

fn no_such_set(id: u64) -> Reply {
    let message = format!("No runner scale set found with identifier {id}.");
    Reply::exception(404, "RunnerScaleSetNotFoundException", message)
}

/// Clients read a token's expiry out of it, so it has to be a JWT. Nobody checks the signature.
fn jwt(expires: Timestamp) -> String {
    let header = json!({"alg": "RS256", "typ": "JWT"}).to_string();
    let claims = json!({"exp": expires.as_second(), "jti": random_text(16)}).to_string();
    [header, claims, random_text(48)].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
