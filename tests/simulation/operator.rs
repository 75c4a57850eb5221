//! One operator process. It runs passes when, and as, `src/operator` does.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
    rc::Rc,
};

use gar_operator::{
    execute::{Outcome, execute},
    github::Registry,
    observe::{Inputs, Memory, RegistryView, Snapshot, observe},
    plan::{Action, Afterlife, Plan, SHORTEST_AFTERLIFE, plan},
};
use jiff::Timestamp;

use crate::{
    api_server::StoredSpec,
    calls::Calls,
    feed::Feed,
    model::{MINUTE, Millis, Model, Name, SECOND, SiteId},
    roster::Roster,
    spec::{Kind, Shape},
};

#[derive(Default)]
pub struct Process {
    /// Changes whenever the memory is lost.
    pub id: u64,
    pub starts_at: Millis,
    pub skew: Millis,
    /// The pool as the watch shows it.
    pub seen: Option<StoredSpec>,
    pub rosters: BTreeMap<Registry, Roster>,
    pub feed: Option<Feed>,
    pub has_answer: bool,
    /// Whether any listing has shown it a runner whose pod it had in sight.
    pub has_matched: bool,
    /// The templates of those pods.
    pub matched_shapes: Vec<Shape>,
    pub next_pass: NextPass,
    memory: Memory,
    /// The generation for which the credential was read, and when to read it again.
    credential_read: (i64, Millis),
    deleted_at: Option<Timestamp>,
}

impl Process {
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum NextPass {
    #[default]
    WhenWoken,
    At(Millis),
    /// Nothing has changed and nothing is due, so this pass should find nothing to do.
    Unprompted,
}

/// What the model has told a pass.
#[derive(Default)]
pub struct Pass {
    pub began: Millis,
    pub told: Option<StoredSpec>,
    pub inputs: Rc<Inputs>,
    /// Whether GitHub's last direct answer about a runner was "busy", and when it gave it.
    pub answers: BTreeMap<Name, (bool, Millis)>,
    /// Live pods whose runner it has deregistered.
    pub stripped: Vec<Name>,
}

pub async fn pass(model: Rc<RefCell<Model>>, site: SiteId) {
    let (told, snapshot, plan) = model.borrow_mut().begin_pass(site);
    let calls = Calls { model, site, told };
    let outcomes = execute(&calls.told.pool, &plan.actions, &calls).await;
    calls.model.borrow_mut().end_pass(site, &calls.told, &snapshot, &plan, &outcomes);
}

impl Model {
    pub fn operator_clock(&mut self, site: SiteId) -> Timestamp {
        self.clock(self.sites[site].process.skew)
    }

    pub fn wake(&mut self, site: SiteId) {
        self.wake_at(site, self.now);
    }

    fn wake_at(&mut self, site: SiteId, time: Millis) {
        let process = &mut self.sites[site].process;
        process.next_pass = match process.next_pass {
            _ if process.seen.is_none() => NextPass::WhenWoken,
            NextPass::At(earlier) => NextPass::At(earlier.min(time)),
            NextPass::WhenWoken | NextPass::Unprompted => NextPass::At(time),
        };
    }

    pub fn show_spec(&mut self, site: SiteId) {
        let here = &mut self.sites[site];
        let is_up = self.now >= here.process.starts_at;
        if is_up && (here.process.seen.is_some() || !here.stored.is_deleted()) {
            here.process.seen = Some(here.stored.clone());
            self.wake(site);
            self.forgive_failed_starts(site);
        }
    }

    /// The next process may be on another node, with another clock.
    pub fn crash(&mut self, site: SiteId) {
        let longest = self.pick(&[10 * SECOND, 30 * SECOND, 4 * MINUTE]);
        let starts_at = self.now + self.random.i64(5 * SECOND..=longest);
        let skew = if self.one_in(4) { self.random.i64(-10 * MINUTE..=10 * MINUTE) } else { 0 };
        self.note(format_args!("site {site}'s operator dies; the next one's clock is {} s ahead", skew / SECOND));
        self.sites[site].process = Process { id: self.serial(), starts_at, skew, ..Process::default() };
        self.at(starts_at, move |model| model.show_spec(site));
    }

    fn begin_pass(&mut self, site: SiteId) -> (StoredSpec, Snapshot, Plan) {
        let process = &mut self.sites[site].process;
        let told = process.seen.clone().unwrap();
        let was_unprompted = std::mem::take(&mut process.next_pass) == NextPass::Unprompted;
        self.connect_links(site, &told);
        let inputs = Rc::new(self.inputs(site));
        self.sites[site].pass = Pass { began: self.now, told: Some(told.clone()), inputs, ..Pass::default() };
        self.record_sightings(site);

        let now = self.operator_clock(site);
        let here = &mut self.sites[site];
        let snapshot = observe(&told.pool, &here.pass.inputs, &mut here.process.memory, now);
        let plan = plan(&told.pool, &snapshot, now);
        here.process.rosters.values_mut().for_each(|roster| roster.max_age = plan.look_within.as_millis() as Millis);
        self.note(format_args!("site {site} passes: {}", Summary(&snapshot, &plan)));
        self.judge_pass(site, was_unprompted, &plan.actions);
        self.race_removals(&plan.actions);
        (told, snapshot, plan)
    }

    fn connect_links(&mut self, site: SiteId, told: &StoredSpec) {
        let here = &mut self.sites[site];
        let (process, own) = (&mut here.process, told.pool.registry());
        let mut in_use: BTreeSet<_> = process.memory.registries().into_iter().cloned().collect();
        if in_use.is_empty() {
            in_use.extend(here.watch.cache.values().filter_map(|pod| Some(pod.stamp.as_ref()?.registry.clone())));
        }
        let follows_set = told.spec.shape.kind == Kind::ScaleSet && process.rosters.contains_key(&own);
        let same_set = here.pass.told.as_ref().is_some_and(|last| last.pool.scope == told.pool.scope);
        process.feed.take_if(|_| !(follows_set && same_set));
        in_use.insert(own);

        let (generation, read_at) = process.credential_read;
        let is_new = |registry| !process.rosters.contains_key(registry);
        if !told.is_deleted()
            && (generation != told.pool.generation || self.now >= read_at || in_use.iter().any(is_new))
        {
            process.credential_read = (told.pool.generation, self.now + told.spec.period.min(MINUTE));
            process.deleted_at = None;
            for registry in &in_use {
                process.rosters.entry(registry.clone()).or_insert_with(Roster::new);
            }
            if told.spec.shape.kind == Kind::ScaleSet {
                process.feed.get_or_insert_with(|| Feed { poll_at: self.now + 300, ..Feed::default() });
            }
        }
        process.rosters.retain(|registry, _| in_use.contains(registry));
    }

    fn inputs(&mut self, site: SiteId) -> Inputs {
        let feed = self.sites[site].process.feed.as_mut();
        let (feed, job_events) = feed.map(|feed| (feed.view.clone(), std::mem::take(&mut feed.events))).unzip();
        let view = |(registry, roster): (&Registry, &Roster)| {
            let neighbours = (0..self.sites.len()).filter(|other| self.share_namespace(site, *other));
            let readers =
                neighbours.map(|other| &self.sites[other]).filter(|it| it.process.rosters.contains_key(registry));
            let stems = readers.map(|reader| reader.names.stem.clone()).collect();
            (registry.clone(), RegistryView { reading: roster.reading.clone(), stems })
        };
        Inputs {
            pods: self.sites[site].watch.cache.values().cloned().collect(),
            neighbours: self
                .pods
                .values()
                .filter(|pod| pod.site != site && self.share_namespace(pod.site, site))
                .map(|pod| pod.facts.name.clone())
                .collect(),
            registries: self.sites[site].process.rosters.iter().map(view).collect(),
            feed,
            job_events: job_events.unwrap_or_default(),
            ..Inputs::default()
        }
    }

    fn end_pass(&mut self, site: SiteId, told: &StoredSpec, snapshot: &Snapshot, plan: &Plan, outcomes: &[Outcome]) {
        let now = self.operator_clock(site);
        self.sites[site].process.memory.record(&told.pool, outcomes, now);
        for Outcome { subject, fault, .. } in outcomes {
            if let Some(fault) = fault {
                self.note(format_args!("site {site} fails at {subject:?}: {:?}", fault.kind));
            }
        }
        self.judge_outcomes(site, outcomes);

        let wait = if outcomes.is_empty() { plan.wake_at.duration_since(now).as_millis() as Millis + 1 } else { 0 };
        let latest = match told.is_deleted() {
            true => self.now + SHORTEST_AFTERLIFE.as_millis() as Millis,
            false => self.sites[site].process.credential_read.1,
        };
        self.wake_at(site, latest.min(self.now + wait).max(self.now));
        let (is_done, gives_up) =
            if told.is_deleted() { self.afterlife(site, told, snapshot, now) } else { (false, false) };
        if is_done || gives_up {
            self.note(format_args!("site {site} forgets its deleted pool"));
            let Process { id, skew, seen, .. } = std::mem::take(&mut self.sites[site].process);
            let successor = seen.filter(|seen| !seen.is_deleted());
            // One that ends early answers for what it leaves.
            let id = if successor.is_some() || gives_up { self.serial() } else { id };
            self.sites[site].process = Process { id, skew, seen: successor, ..Process::default() };
            self.wake(site);
        }
    }

    /// Whether its deleted pool has nothing left to do, and whether it gives up.
    fn afterlife(&mut self, site: SiteId, told: &StoredSpec, snapshot: &Snapshot, now: Timestamp) -> (bool, bool) {
        let here = &mut self.sites[site];
        let deleted_at = *here.process.deleted_at.get_or_insert(now);
        let afterlife = Afterlife::of(&told.pool, &here.pass.inputs, snapshot, &here.process.memory, deleted_at, now);
        (afterlife.is_done, afterlife.is_overdue)
    }
}

struct Summary<'a>(&'a Snapshot, &'a Plan);

impl Display for Summary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(snapshot, plan) = self;
        write!(out, "target {},", plan.target)?;
        for member in &snapshot.members {
            write!(out, " {}={}", member.pod.name.rsplit('-').next().unwrap_or_default(), <&str>::from(&member.state))?;
        }
        plan.actions.iter().try_for_each(|action| write!(out, " -> {}", describe(action)))
    }
}

pub fn describe(action: &Action) -> String {
    match action {
        Action::Adopt { pod, .. } => format!("Adopt {}", pod.name),
        Action::Mark { pod, busy, .. } => format!("Mark {} busy={busy}", pod.name),
        Action::Remove(removal) => format!("Remove {} ({})", removal.pod.name, removal.cause),
        Action::Prune { runner, cause, .. } => format!("Prune {} ({cause})", runner.name),
        other => format!("{other:?}"),
    }
}
