//! Runner registrations.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::world::{DEFAULT_GROUP, World};
use super::{JobId, Kill, RUNNER_VERSION, Scope};
use crate::random_text;

pub(super) const DEFAULT_LABELS: [&str; 3] = ["self-hosted", "Linux", "X64"];

const MAX_NAME: usize = 64;

/// A registration as it really is. What the API shows may differ.
#[derive(Clone, Debug, Serialize)]
pub struct Runner {
    pub id: u64,
    pub scope: Scope,
    pub name: String,
    pub labels: Vec<String>,
    pub group: u64,
    pub scale_set: Option<u64>,
    pub ephemeral: bool,
    pub jit: bool,
    pub online: bool,
    pub busy: bool,
    pub job: Option<JobId>,
    /// How often a runner program has connected as this runner.
    pub connections: u32,
    /// `None` until a program has connected.
    pub version: Option<String>,

    /// Fault: deleting it gives 500.
    pub undeletable: bool,
    /// Fault: listings omit it, though look-ups find it.
    pub unlisted: bool,
    /// Fault: it is shown offline while it takes jobs.
    pub shown_offline: bool,
    /// Fault: it is shown idle, and can be deleted, while it runs a job.
    pub shown_idle: bool,
    /// Fault: it stays registered and busy after its job has ended.
    pub stays_busy: bool,

    #[serde(skip)]
    pub(super) registered: Instant,
    /// When it last took a job or was last disconnected.
    #[serde(skip)]
    pub(super) changed: Instant,
    #[serde(skip)]
    pub(super) died_busy: bool,
    #[serde(skip)]
    pub(super) secret: String,
    /// Rung for the program connected as this runner.
    #[serde(skip)]
    pub(super) bell: Arc<Notify>,
}

impl Runner {
    /// An offline, persistent runner with the default labels, for [`super::GitHub::add_runner`].
    pub fn new(scope: impl Into<Scope>, name: &str) -> Self {
        Self {
            id: 0,
            scope: scope.into(),
            name: name.to_owned(),
            labels: DEFAULT_LABELS.map(String::from).into(),
            group: DEFAULT_GROUP,
            scale_set: None,
            ephemeral: false,
            jit: false,
            online: false,
            busy: false,
            job: None,
            connections: 0,
            version: None,
            undeletable: false,
            unlisted: false,
            shown_offline: false,
            shown_idle: false,
            stays_busy: false,
            registered: Instant::now(),
            changed: Instant::now(),
            died_busy: false,
            secret: random_text(24),
            bell: Arc::default(),
        }
    }

    pub fn idle(self) -> Self {
        Self { online: true, version: Some(RUNNER_VERSION.to_owned()), ..self }
    }

    pub fn busy(self) -> Self {
        Self { busy: true, ..self.idle() }
    }

    pub fn undeletable(self) -> Self {
        Self { undeletable: true, ..self }
    }

    pub fn labelled(mut self, labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        for label in labels.into_iter().map(Into::into) {
            if !self.labels.iter().any(|known| known.eq_ignore_ascii_case(&label)) {
                self.labels.push(label);
            }
        }
        self
    }

    /// A JIT runner has no labels but those it is given.
    pub(super) fn just_in_time(self) -> Self {
        Self { ephemeral: true, jit: true, labels: Vec::new(), ..self }
    }

    pub(super) fn shown_online(&self) -> bool {
        self.online && !self.shown_offline
    }

    /// The files that let a program connect as this runner, encoded as a JIT config.
    pub(super) fn config(&self, server_url: &str) -> String {
        let encode = |file: Value| BASE64_STANDARD.encode(file.to_string());
        let runner = json!({
            "agentId": self.id,
            "agentName": self.name,
            "poolId": self.group,
            "ephemeral": self.ephemeral,
            "serverUrl": server_url,
            "gitHubUrl": format!("{server_url}/{}", self.scope),
        });
        encode(json!({
            ".runner": encode(runner),
            ".credentials": encode(json!({"secret": self.secret})),
            // Brings the whole to the real size of about 4 KiB.
            ".credentials_rsaparams": encode(json!({"d": self.secret.repeat(80)})),
        }))
    }
}

/// The runner id and secret in a config.
pub(super) fn read_config(config: &str) -> Option<(u64, String)> {
    let decode = |text: &str| serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(text).ok()?).ok();
    let files = decode(config)?;
    let file = |name: &str| decode(files[name].as_str()?);
    Some((file(".runner")?["agentId"].as_u64()?, file(".credentials")?["secret"].as_str()?.into()))
}

#[derive(Default)]
pub(super) struct Runners {
    pub by_id: BTreeMap<u64, Runner>,
    by_name: BTreeMap<(Scope, String), u64>,
    /// Runners whose registration is gone and whose program was never told.
    pub deaf: HashSet<u64>,
}

impl Runners {
    /// In alphabetical order.
    pub fn of(&self, scope: &Scope) -> impl Iterator<Item = &Runner> {
        (self.by_name.range((scope.clone(), String::new())..))
            .take_while(move |((other, _), _)| other == scope)
            .map(|(_, id)| &self.by_id[id])
    }

    pub fn get(&self, scope: &Scope, id: u64) -> Option<&Runner> {
        self.by_id.get(&id).filter(|runner| runner.scope == *scope)
    }

    pub fn named(&self, scope: &Scope, name: &str) -> Option<&Runner> {
        self.by_name.get(&(scope.clone(), name.to_lowercase())).map(|id| &self.by_id[id])
    }
}

#[derive(Debug)]
pub(super) enum AddError {
    BadName,
    NameTaken,
    NoSuchGroup,
    Full(usize),
}

pub(super) enum DeleteError {
    Absent,
    Busy(String),
    Broken,
}

impl World {
    pub fn add_runner(&mut self, mut runner: Runner) -> Result<&Runner, AddError> {
        let Runner { scope, name, .. } = &runner;
        let limit = self.settings.limits.runners_per_scope;
        if name.is_empty() || name.len() > MAX_NAME {
            return Err(AddError::BadName);
        } else if self.group(scope, runner.group).is_none() {
            return Err(AddError::NoSuchGroup);
        } else if self.runners.named(scope, name).is_some() {
            return Err(AddError::NameTaken);
        } else if let Some(limit) = limit.filter(|&limit| self.runners.of(scope).count() >= limit) {
            return Err(AddError::Full(limit));
        }
        let key = (scope.clone(), name.to_lowercase());
        runner.id = self.next_id();
        self.runners.by_name.insert(key, runner.id);
        Ok(self.runners.by_id.entry(runner.id).or_insert(runner))
    }

    /// Deletes a runner as the API does: only if it is not seen to be busy.
    pub fn delete_runner(&mut self, scope: &Scope, id: u64) -> Result<(), DeleteError> {
        match self.runners.get(scope, id) {
            None => Err(DeleteError::Absent),
            Some(runner) if runner.undeletable => Err(DeleteError::Broken),
            Some(runner) if self.shown_busy(runner) => Err(DeleteError::Busy(runner.name.clone())),
            Some(_) => {
                self.remove_runner(id);
                Ok(())
            }
        }
    }

    /// Removes a registration whatever its state, which kills its job.
    pub fn remove_runner(&mut self, id: u64) {
        let Some(runner) = self.runners.by_id.remove(&id) else { return };
        self.runners.by_name.remove(&(runner.scope.clone(), runner.name.to_lowercase()));
        if let Some(job) = runner.job {
            self.end_job(job, Some(Kill::RunnerDeleted));
        }
        runner.bell.notify_waiters();
    }

    pub fn shown_busy(&self, runner: &Runner) -> bool {
        let quirks = &self.settings.quirks;
        let lag = if runner.ephemeral { Duration::ZERO } else { quirks.busy_lag };
        let lagging = runner.job.is_some() && runner.changed.elapsed() < lag;
        runner.busy && !runner.shown_idle && !lagging
    }

    /// Whether a listing, of either API, includes the runner.
    pub fn listed(&self, runner: &Runner) -> bool {
        let quirks = &self.settings.quirks;
        let too_new = runner.registered.elapsed() < quirks.listing_delay;
        !(quirks.empty_listings || runner.unlisted || too_new)
    }

    pub fn age_runners(&mut self) {
        let quirks = &self.settings.quirks;
        let mut expired = Vec::new();
        for runner in self.runners.by_id.values_mut() {
            if runner.died_busy && runner.changed.elapsed() >= quirks.dead_runner_stays_busy {
                runner.busy = false;
                runner.died_busy = false;
            }
            let old = quirks.idle_jit_lifetime.is_some_and(|age| runner.registered.elapsed() >= age);
            if old && runner.jit && !runner.busy {
                expired.push(runner.id);
            }
        }
        expired.into_iter().for_each(|id| self.remove_runner(id));
    }
}
