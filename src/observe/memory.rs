//! What a pool's passes hand on to each other: writes that the watch has not shown, waits, and history.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Happening, Starts, TemplateCheck, Trouble,
    starts::Estimate,
    strays::{Departure, Suspicion},
    track::{Birth, Lineage, Track},
};
use crate::{
    backoff::backoff,
    execute::{Effect, Fault, FaultKind, Outcome},
    github::Registry,
    pod::{Exit, secrets::TokenSecret},
    pool::{Pool, names::Origin},
};

/// How long the watch may take to show a new pod before the API server is asked about it.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);
/// A request whose answer was lost may still be on its way for this long.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(30);
/// A retry that nobody has made this long after it was due is no longer wanted.
const UNWANTED: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub struct Memory {
    /// Boxed, because half of a map's slots are empty.
    pub(super) tracks: BTreeMap<Arc<str>, Box<Track>>,
    pub(super) unseen: BTreeMap<Arc<str>, Unseen>,
    pub(super) departures: BTreeMap<Arc<str>, Departure>,
    pub(super) suspicions: BTreeMap<Arc<str>, Suspicion>,
    pub(super) retries: BTreeMap<Subject, Retry>,
    pub(super) starts: Starts,
    pub(super) estimate: Estimate,
    pub(super) token: Option<TokenKnowledge>,
    pub(super) template_check: TemplateCheck,
    pub(super) cache_is_trusted: bool,
    pub(super) creation_works: bool,
    /// The kinds of pod of which one has matched a runner by name.
    pub(super) matched: BTreeSet<Lineage>,
    /// Revisions whose hook let an idle pod use up its grace period.
    pub(super) broken_hooks: BTreeSet<String>,
    pub(super) last_out_of_memory: Option<(Arc<str>, Exit, Timestamp)>,
    pub(super) happenings: Vec<Happening>,
    last_spec: Option<SpecVersion>,
}

#[derive(Debug, PartialEq)]
struct SpecVersion {
    uid: String,
    generation: i64,
    revision: String,
    refresh: Option<String>,
}

#[derive(Debug)]
pub(super) struct Unseen {
    pub registry: Registry,
    pub since: Timestamp,
    pub birth: Birth,
    pub verify_at: Timestamp,
}

/// What an action is about. Each subject backs off by itself, so one failure delays nothing else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Creation,
    Token,
    Template,
    Marks(Arc<str>),
    Pod(Arc<str>),
    Runner(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Retry {
    pub failures: u32,
    pub at: Timestamp,
    /// `None` when nothing went wrong, but a closer look spoke against the action.
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug)]
pub struct TokenKnowledge {
    pub secret: TokenSecret,
    pub read_at: Timestamp,
    /// When this process last wrote it.
    pub renewed_at: Option<Timestamp>,
}

impl Memory {
    /// Ends every wait, because what caused it may have changed.
    pub fn retry_now(&mut self) {
        self.retries.clear();
    }

    /// Spares the API server a dry run of a template that an earlier process has checked.
    pub fn trust_template(&mut self, pool: &Pool) {
        self.follow_spec(pool);
        self.template_check = TemplateCheck::Passed;
    }

    /// Every registry in which the pool has, or may have left, a runner.
    pub fn registries(&self) -> BTreeSet<&Registry> {
        let of_pods = self.tracks.values().map(|track| &track.registry);
        let of_unseen = self.unseen.values().map(|unseen| &unseen.registry);
        of_pods.chain(of_unseen).chain(self.departures.values().map(|departure| &departure.registry)).collect()
    }

    /// The names of runners whose pod has ended or not yet shown, and that may still be registered.
    pub fn awaited_runners(&self) -> impl Iterator<Item = &str> {
        self.departures.keys().chain(self.unseen.keys()).map(|name| &**name)
    }

    pub(super) fn begin_pass(&mut self, pool: &Pool, now: Timestamp) {
        self.follow_spec(pool);
        self.retries.retain(|_, retry| now < retry.at + UNWANTED);
    }

    fn follow_spec(&mut self, pool: &Pool) {
        let spec = SpecVersion {
            uid: pool.uid.clone(),
            generation: pool.generation,
            revision: pool.revision.clone(),
            refresh: pool.refresh.clone(),
        };
        if let Some(last) = self.last_spec.take().filter(|last| *last != spec) {
            self.retry_now();
            if (&last.uid, &last.revision, &last.refresh) != (&spec.uid, &spec.revision, &spec.refresh) {
                self.starts = Starts::default();
                self.token = None;
                self.last_out_of_memory = None;
                self.template_check = TemplateCheck::Due;
                self.creation_works = false;
            }
        }
        self.last_spec = Some(spec);
    }

    /// Takes in what a pass did. `now` is when it ended.
    pub fn record(&mut self, pool: &Pool, outcomes: &[Outcome], now: Timestamp) {
        let mut setbacks = BTreeMap::new();
        for Outcome { subject, effects, fault } in outcomes {
            effects.iter().for_each(|effect| self.apply(pool, effect, now));
            if fault.is_some() || effects.iter().any(|effect| matches!(effect, Effect::Spared { .. })) {
                setbacks.insert(subject, fault);
            }
        }
        if setbacks.contains_key(&Subject::Creation) {
            self.creation_works = false;
        }
        for outcome in outcomes.iter().filter(|outcome| !setbacks.contains_key(&outcome.subject)) {
            self.retries.remove(&outcome.subject);
        }
        for (subject, fault) in setbacks {
            let failures = self.retries.get(subject).map_or(1, |retry| retry.failures.saturating_add(1));
            let longest = pool.period.clamp(SignedDuration::from_secs(5), SignedDuration::from_mins(1));
            // A stray runner holds nothing back, so it can wait longer.
            let longest = if matches!(subject, Subject::Runner(_)) { longest * 5 } else { longest };
            let at = match fault.as_ref().map(|fault| fault.kind) {
                Some(FaultKind::Throttled { until }) => until,
                _ => now + backoff(failures, longest),
            };
            self.retries.insert(subject.clone(), Retry { failures, at, fault: fault.clone() });
        }
    }

    fn apply(&mut self, pool: &Pool, effect: &Effect, now: Timestamp) {
        let unseen = |birth, wait| Unseen { registry: pool.registry(), since: now, birth, verify_at: now + wait };
        match effect {
            Effect::Inherited(names) => {
                self.cache_is_trusted = true;
                for name in names.iter().filter(|name| matches!(pool.names.origin(name), Origin::ThisNamespace { .. }))
                {
                    if !self.tracks.contains_key(name) {
                        self.unseen.entry(name.clone()).or_insert(unseen(Birth::Unknown, WATCH_LAG));
                    }
                }
            }
            Effect::Created(name) => {
                self.creation_works = true;
                self.unseen.insert(name.clone(), unseen(Birth::Witnessed, WATCH_LAG));
            }
            Effect::PerhapsCreated(name) => {
                self.unseen.insert(name.clone(), unseen(Birth::Unknown, IN_FLIGHT));
            }
            Effect::NotCreated(name) => {
                let registry = self.unseen.remove(name).map_or_else(|| pool.registry(), |unseen| unseen.registry);
                self.departures.insert(name.clone(), Departure::new(registry, now));
            }
            Effect::PodExists(name) => {
                self.unseen.entry(name.clone()).and_modify(|unseen| unseen.verify_at = now + WATCH_LAG * 2);
                self.departures.remove(name);
                self.suspicions.entry(name.clone()).and_modify(|suspicion| suspicion.clear(now));
            }
            Effect::Adopted(name) => self.with_track(name, |track| track.adopted_at = Some(now)),
            Effect::MatchNoted(name) => self.with_track(name, |track| track.match_is_noted = true),
            Effect::Marked { pod, marking } => self.with_track(pod, |track| track.marked = Some((*marking, now))),
            Effect::Spared { pod, runner } => self.with_track(pod, |track| match runner {
                Some(runner) => track.read(Some(runner), now),
                None => {
                    track.saw_busy(now);
                    track.read_at = now;
                }
            }),
            // A `Token` pod that restarts before it is deleted registers anew.
            Effect::Deregistered(name) => {
                self.with_track(name, |track| track.deregistered = track.registration.is_ephemeral());
            }
            Effect::Stopped { pod, failed_start, .. } => self.stopped(pod, failed_start.as_ref(), now),
            Effect::Pruned { runner, .. } => {
                self.departures.remove(runner);
                self.suspicions.insert(runner.clone(), Suspicion::settled(now));
            }
            Effect::StillBusy(runner) => {
                self.departures.entry(runner.clone()).and_modify(|departure| departure.since = now);
                self.suspicions.entry(runner.clone()).and_modify(|suspicion| suspicion.clear(now));
            }
            Effect::TokenRead(secret) => {
                let renewed_at = self.token.filter(|known| known.secret == *secret).and_then(|known| known.renewed_at);
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at });
            }
            Effect::TokenRenewed(secret) => {
                self.token = Some(TokenKnowledge { secret: *secret, read_at: now, renewed_at: Some(now) });
            }
            Effect::TemplateChecked(check) => self.template_check = check.clone(),
        }
    }

    fn with_track(&mut self, pod: &str, change: impl FnOnce(&mut Track)) {
        if let Some(track) = self.tracks.get_mut(pod) {
            change(track);
        }
    }

    fn stopped(&mut self, pod: &Arc<str>, failed_start: Option<&Trouble>, now: Timestamp) {
        let Some(track) = self.tracks.get_mut(pod) else { return };
        track.stop_requested = true;
        if let Some(trouble) = failed_start {
            let created_at = track.first_seen;
            self.fail_start(pod, created_at, trouble.clone(), now);
        }
    }

    pub(super) fn fail_start(&mut self, pod: &Arc<str>, created_at: Timestamp, trouble: Trouble, now: Timestamp) {
        self.starts.fail(pod, created_at, &trouble, now);
        self.happenings.push(Happening::PodFailed { pod: pod.clone(), trouble });
    }
}
