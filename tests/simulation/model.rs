//! The whole simulated world, its clock, and the events that are yet to happen in it.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    ops::RangeInclusive,
    sync::Arc,
};

use gar_operator::{clock::Instant, crd::PoolStatus, pool::Names, reconcile::SharedState};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use strum::IntoEnumIterator;

use crate::{
    api_server::{PodWatch, StoredSpec},
    checkpoint::Checkpoint,
    faults::{Fault, Weather},
    github::{Job, Registered},
    hooks::Hooks,
    invariants::{Breach, Check, Limit},
    job_hooks::Reports,
    kubelet::Pod,
    listener::ScaleSet,
    process::{Process, Reconcile, Task},
    rollouts::Rollouts,
    runs::Runs,
    safety::Pace,
    script::{Journal, Script},
    volumes::{Defects, StoredClaim},
};

/// A time since the history began, or a duration.
pub type Millis = i64;
pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
const BEGINNING: Millis = 1_800_000_000 * SECOND;

/// Of a pod, and of its runner.
pub type Name = Arc<str>;
pub type SiteId = usize;
type Event = Box<dyn FnOnce(&mut Model)>;

pub struct Model {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub sites: Vec<Site>,
    pub pods: BTreeMap<Name, Pod>,
    pub runners: BTreeMap<Name, Registered>,
    pub claims: BTreeMap<Name, StoredClaim>,
    pub defects: Defects,
    /// Sites of one namespace share an operator, and so this.
    pub shared: SharedState,
    pub runs: Runs,
    pub reports: Reports,
    pub weather: Weather,
    /// Whether REST and the scale-set service list each other's runners. GitHub promises neither.
    pub listings_overlap: bool,
    /// Actions that a reconcile has just begun.
    pub begun: Vec<Task>,
    pub breach: Option<Breach>,
    pub tally: Tally,
    pub trace: Trace,
    /// `None` in a random history.
    pub script: Option<Script>,
    /// Only a scene keeps one.
    pub journal: Journal,
    events: BTreeMap<(Millis, u64), Event>,
    serial: u64,
}

/// One pool, with the operator that serves it.
pub struct Site {
    pub name: &'static str,
    pub namespace_uid: &'static str,
    pub names: Names,
    pub stored: StoredSpec,
    /// Every spec that it has had, by generation.
    pub versions: BTreeMap<i64, StoredSpec>,
    pub status: PoolStatus,
    pub secrets: BTreeMap<String, Secret>,
    pub disruption_budget: Option<serde_json::Value>,
    pub queue: Vec<Job>,
    pub ended_jobs: u32,
    /// When a runner container last ended after a job, and so freed a slot of a full pool.
    pub slot_freed_at: Millis,
    /// By the URL of their scope.
    pub scale_sets: BTreeMap<Arc<str>, ScaleSet>,
    pub hooks: Hooks,
    pub rollouts: Rollouts,
    pub checkpoint: Checkpoint,
    pub watch: PodWatch,
    pub process: Process,
    /// How far the wall clock is ahead where the operator runs.
    pub wall_clock_skew: Millis,
    /// The last reconcile. While a call lands, it is the one that planned the call.
    pub reconcile: Reconcile,
    pub pace: Pace,
}

impl Model {
    pub fn new(seed: u64, trace: Trace) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            now: 0,
            listings_overlap: random.bool(),
            random,
            sites: Vec::new(),
            pods: BTreeMap::new(),
            runners: BTreeMap::new(),
            claims: BTreeMap::new(),
            defects: Defects::default(),
            shared: SharedState::default(),
            runs: Runs::default(),
            reports: Reports::default(),
            weather: Weather::default(),
            begun: Vec::new(),
            breach: None,
            tally: Tally::default(),
            trace,
            script: None,
            journal: Journal::default(),
            events: BTreeMap::new(),
            serial: 0,
        }
    }

    /// A number that has not been used before, for ids and versions.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn at(&mut self, time: Millis, event: impl FnOnce(&mut Self) + 'static) {
        let order = self.serial();
        self.events.insert((time.max(self.now), order), Box::new(event));
    }

    /// Something that happens by itself. In a scene nothing does, since the scene says what happens and when.
    pub fn after(&mut self, delay: RangeInclusive<Millis>, event: impl FnOnce(&mut Self) + 'static) {
        if self.script.is_none() {
            self.send(delay, event);
        }
    }

    /// Something that arrives over the network. In a scene that takes no time.
    pub fn send(&mut self, delay: RangeInclusive<Millis>, event: impl FnOnce(&mut Self) + 'static) {
        let delay = if self.script.is_some() { 0 } else { self.random.i64(delay) };
        self.at(self.now + delay, event);
    }

    pub fn next_event_at(&self) -> Millis {
        self.events.first_key_value().map_or(Millis::MAX, |((time, _), _)| *time)
    }

    pub fn run_next_event(&mut self) {
        if let Some(((time, _), event)) = self.events.pop_first() {
            self.now = time;
            event(self);
        }
    }

    /// What a clock that is `skew` ahead shows. As on a real one, no two readings are the same, except in a scene.
    pub fn clock(&mut self, skew: Millis) -> Timestamp {
        let tick = SignedDuration::from_nanos(if self.script.is_some() { 0 } else { self.serial() as i64 });
        Timestamp::UNIX_EPOCH + (SignedDuration::from_millis(BEGINNING + self.now + skew) + tick)
    }

    /// The first millisecond at which the clock of a site's operator has reached `time`.
    pub fn time_of(&self, site: SiteId, time: Instant) -> Millis {
        time.as_wall_time().as_millisecond() + 1 - BEGINNING - self.sites[site].process.skew
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(..n) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn note(&mut self, text: fmt::Arguments) {
        if let Trace::Kept(lines) = &mut self.trace {
            lines.push(format!("{:>4}:{:06.3} {text}", self.now / MINUTE, (self.now % MINUTE) as f64 / 1000.0));
        }
    }

    pub fn fail(&mut self, check: Check, detail: String) {
        self.note(format_args!("BREACH of {check:?}: {detail}"));
        self.breach.get_or_insert(Breach { check, detail });
    }
}

/// Histories run without one, and a failing seed is played again with it.
pub enum Trace {
    Off,
    Kept(Vec<String>),
}

impl Trace {
    pub fn lines(&self) -> &[String] {
        match self {
            Self::Off => &[],
            Self::Kept(lines) => lines,
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub reconciles: u64,
    pub pods: u64,
    pub jobs: u64,
    pub reruns: u64,
    pub check_runs: u64,
    pub refusals: u64,
    /// Those that the operator removed.
    pub hook_objects: u64,
    pub lost_job_pods: u64,
    /// Those with the hooks, whose creation was judged by the room that it left.
    pub runners_under_quota: u64,
    pub warm_starts: u64,
    /// Pods that got one in a history with no other fault, where they are judged.
    pub bad_volumes: u64,
    pub skipped_removals: u64,
    /// These two count only in histories with no other fault, where they are judged.
    pub failed_canaries: u64,
    pub halts_by_jobs: u64,
    pub faults: BTreeMap<Fault, u64>,
    pub limits: BTreeMap<Limit, u64>,
    pub simulated: Millis,
    pub slowest_recovery: Millis,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.reconciles += other.reconciles;
        self.pods += other.pods;
        self.jobs += other.jobs;
        self.reruns += other.reruns;
        self.check_runs += other.check_runs;
        self.refusals += other.refusals;
        self.hook_objects += other.hook_objects;
        self.lost_job_pods += other.lost_job_pods;
        self.runners_under_quota += other.runners_under_quota;
        self.warm_starts += other.warm_starts;
        self.bad_volumes += other.bad_volumes;
        self.skipped_removals += other.skipped_removals;
        self.failed_canaries += other.failed_canaries;
        self.halts_by_jobs += other.halts_by_jobs;
        self.simulated += other.simulated;
        self.slowest_recovery = self.slowest_recovery.max(other.slowest_recovery);
        other.faults.iter().for_each(|(fault, count)| *self.faults.entry(*fault).or_default() += count);
        other.limits.iter().for_each(|(limit, count)| *self.limits.entry(*limit).or_default() += count);
    }

    pub fn faults_never_injected(&self) -> Vec<Fault> {
        Fault::iter().filter(|fault| !self.faults.contains_key(fault)).collect()
    }
}

impl Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reconciles, pods, warm_starts, bad_volumes, jobs, reruns, limits, .. } = self;
        let faults = self.faults.values().sum::<u64>();
        let hours = self.simulated / (60 * MINUTE);
        writeln!(
            out,
            "{reconciles} reconciles, {pods} pods ({warm_starts} with a used volume, {bad_volumes} judged with a bad one), {jobs} jobs ({reruns} re-runs) and {faults} faults in {hours} simulated hours"
        )?;
        writeln!(
            out,
            "judged: {} canaries that did not start, {} halts by jobs",
            self.failed_canaries, self.halts_by_jobs
        )?;
        writeln!(out, "slowest return to rest: {} minutes", self.slowest_recovery / MINUTE)?;
        write!(out, "known limits met: {limits:?}")
    }
}
