//! The [`Environment`] of the reconcile core. It answers from the model, and decides nothing.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeSet,
    mem::take,
    ops::DerefMut,
    rc::Rc,
    sync::Arc,
};

use futures::FutureExt;
use gar_operator::{
    crd::PoolStatus,
    fault::Fault as CallFault,
    github::{RunnerScope, poller::Reading, scale_set::ListenerStatus},
    observe::{Inputs, ScopeView},
    plan::{Action, Plan},
    pod::PodFacts,
    pool::{Defaults, Pool, PoolKey},
    problem::{Problem, Reason},
    state::{Outcome, ScaleSetId, SharedState},
    testing::{
        CacheStatus, ConnectError, Connected, CredentialHolder, Environment, Listeners, Next, Reconciled, perform,
    },
};
use jiff::{SignedDuration, Timestamp};

use crate::{
    api_server::StoredSpec,
    calls::{Access, Calls},
    faults::Fault,
    model::{Millis, Model, SiteId},
    process::{NextReconcile, Reconcile, Task},
    spec::defaults,
};

struct Simulated {
    calls: Calls,
    seen: StoredSpec,
    defaults: Defaults,
    status: PoolStatus,
    /// When this reconcile began, if nothing had asked for it.
    unprompted_at: Option<Millis>,
}

pub async fn reconcile(model: Rc<RefCell<Model>>, site: SiteId) {
    let (mut reconciler, mut env) = {
        let Model { now, sites, .. } = &mut *model.borrow_mut();
        let here = &mut sites[site];
        let seen = here.process.seen.clone().unwrap();
        let calls = Calls { model: model.clone(), site, spec: seen.spec, reconcile: None };
        let unprompted_at = (take(&mut here.process.next_reconcile) == NextReconcile::Unprompted).then_some(*now);
        let status = here.status.clone();
        (take(&mut here.process.reconciler), Simulated { calls, seen, defaults: defaults(), status, unprompted_at })
    };
    for placement in env.with(|model, site| take(&mut model.sites[site].process.lost_jobs)) {
        reconciler.note_lost_job(placement, env.now());
    }
    let seen = env.seen.clone();
    let Reconciled { status, next, .. } = reconciler.reconcile(&seen.object, &mut env).await;

    let model = &mut *model.borrow_mut();
    model.sites[site].process.reconciler = reconciler;
    if let Some(status) = status
        && !model.lasts(Fault::ApiServerOutage)
    {
        model.sites[site].status = status;
    }
    model.judge_result(site, &seen);
    match next {
        Next::At(time) => model.wake_at(site, model.time_of(site, time).max(model.now)),
        Next::WhenWoken => {}
        Next::Forget(ending) => model.forget_pool(site, &ending),
    }
}

impl Simulated {
    fn with<T>(&self, act: impl FnOnce(&mut Model, SiteId) -> T) -> T {
        act(&mut self.calls.model.borrow_mut(), self.calls.site)
    }
}

impl Environment for Simulated {
    fn now(&self) -> Timestamp {
        self.with(Model::operator_clock)
    }

    fn wall_time(&self) -> Timestamp {
        self.with(|model, site| model.clock(model.sites[site].wall_clock_skew))
    }

    fn random(&self) -> fastrand::Rng {
        self.with(|model, _| model.random.fork())
    }

    fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    fn pod_cache(&self) -> CacheStatus {
        self.with(|model, site| {
            let watch = &mut model.sites[site].watch;
            watch.has_listed |= watch.backlog.is_empty();
            if watch.has_listed { CacheStatus::Synced } else { CacheStatus::Listing }
        })
    }

    fn pods(&self) -> Vec<Arc<PodFacts>> {
        self.with(|model, site| model.sites[site].watch.cache.values().cloned().collect())
    }

    async fn namespace_uid(&self) -> Result<String, CallFault> {
        let site = self.calls.site;
        self.calls.kubernetes(Access::Read, move |model| Ok(model.sites[site].namespace_uid.into())).await
    }

    fn status(&self) -> &PoolStatus {
        &self.status
    }

    fn credential_holder(&self) -> Option<CredentialHolder> {
        self.with(|model, _| model.lasts(Fault::CredentialInNamespace).then_some(CredentialHolder::Operator))
    }

    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }

    fn shared(&mut self) -> impl DerefMut<Target = SharedState> {
        RefMut::map(self.calls.model.borrow_mut(), |model| &mut model.shared)
    }

    fn wake(&mut self, pool: &PoolKey) {
        self.with(|model, _| {
            let site =
                model.sites.iter().position(|site| site.name == pool.name && site.namespace_uid == pool.namespace);
            model.wake(site.unwrap());
        });
    }

    async fn connect(&mut self, _: &Pool, scopes: &BTreeSet<RunnerScope>) -> Result<Connected, ConnectError> {
        let read = self.calls.kubernetes(Access::Read, |model| Ok(model.lasts(Fault::CredentialRemoved)));
        let is_removed = read.await.map_err(ConnectError::Unreadable)?;
        self.with(|model, site| {
            let process = &mut model.sites[site].process;
            process.lacks_credential = is_removed;
            if is_removed {
                return Err(ConnectError::Unusable(Reason::SecretMissing.because("simulated")));
            }
            scopes.iter().for_each(|scope| _ = process.pollers.entry(scope.clone()).or_default());
            Ok(Connected::WithSameCredential)
        })
    }

    fn retain_scopes(&mut self, pool: &Pool, scopes: &BTreeSet<RunnerScope>) {
        self.with(|model, site| {
            let pollers = &mut model.sites[site].process.pollers;
            pollers.retain(|scope, _| scopes.contains(scope));
            model.index.insert(pool, pollers.keys().map(|scope| scope.scope_url.clone()));
        });
    }

    fn reading(&self, scope: &RunnerScope) -> Option<Reading> {
        self.with(|model, site| Some(model.sites[site].process.pollers.get(scope)?.schedule.reading().clone()))
    }

    fn list_within(&mut self, max_age: SignedDuration) {
        self.with(|model, site| model.sites[site].process.pollers.values_mut().for_each(|it| it.max_age = max_age));
    }

    fn list_now(&mut self) {
        self.with(|model, site| {
            for poller in model.sites[site].process.pollers.values_mut() {
                poller.call.retry_now();
                poller.schedule.list_now();
            }
        });
    }

    fn run_listeners(&mut self, listeners: Listeners) {
        self.with(|model, site| model.run_listeners(site, listeners));
    }

    fn listener_status(&self, id: &ScaleSetId) -> Option<ListenerStatus> {
        self.with(|model, site| Some(model.sites[site].process.listeners.get(id)?.status.clone()))
    }

    fn surplus_labels(&self, _: &ScaleSetId) -> Vec<String> {
        Vec::new()
    }

    fn assigned_by_messages(&self, id: &ScaleSetId) -> usize {
        self.with(|model, site| model.sites[site].process.listeners.get(id).map_or(0, |it| it.assigned_by_messages))
    }

    fn reopen_session(&mut self, id: &ScaleSetId) {
        self.with(|model, site| {
            model.note(format_args!("site {site} opens a new session"));
            model.count_call(site, true);
            model.sites[site].process.listeners.get_mut(id).unwrap().miscount = None;
            model.poll_soon(site);
        });
    }

    fn take_inputs(&mut self, pool: &Pool) -> Inputs {
        let (inputs, spec) = self.with(|model, site| {
            let here = &mut model.sites[site];
            let seen = Some(&here.versions[&pool.generation])
                .filter(|seen| !seen.spec.is_invalid && seen.pool.uid == pool.uid);
            let told = seen.or(here.process.last_valid.as_ref()).unwrap().clone();
            here.process.last_valid = Some(told.clone());
            let inputs = model.inputs(site).into();
            model.sites[site].reconcile = Reconcile {
                began: model.now,
                told: Some(told.clone()),
                inputs,
                saw_credential: model.lasts(Fault::CredentialInNamespace),
                ..Reconcile::default()
            };
            model.record_sightings(site);
            let listeners = model.sites[site].process.listeners.values_mut();
            let job_events: Vec<_> = listeners.flat_map(|listener| take(&mut listener.events)).collect();
            model.record_completions(site, &job_events);
            (Inputs { job_events, neighbours: model.neighbours(site).collect(), ..model.inputs(site) }, told.spec)
        });
        self.calls.spec = spec;
        inputs
    }

    fn start(&mut self, pool: &Arc<Pool>, plan: &Plan) {
        self.with(|model, site| {
            model.note(format_args!("site {site} has a target of {}", plan.target));
            plan.actions.iter().for_each(|action| model.note(format_args!("site {site} plans {}", Brief(action))));
            model.judge_plan(site, &self.seen, self.unprompted_at == Some(model.now), &plan.actions);
            model.race_removals(&plan.actions);
            for action in &plan.actions {
                let reconcile = Some(Rc::new(model.sites[site].reconcile.clone().into()));
                let calls = Calls { model: self.calls.model.clone(), reconcile, ..self.calls };
                let life = Rc::downgrade(&model.sites[site].process.life);
                model.begun.push(Task { site, life, future: act(pool.clone(), action.clone(), calls).boxed_local() });
            }
        });
    }

    fn take_outcomes(&mut self) -> Vec<(Arc<Pool>, Outcome)> {
        self.with(|model, site| take(&mut model.sites[site].process.outcomes))
    }
}

async fn act(pool: Arc<Pool>, action: Action, calls: Calls) {
    let report = |outcome: Outcome| {
        let (model, site) = (&mut *calls.model.borrow_mut(), calls.site);
        if let Some(fault) = &outcome.fault {
            model.note(format_args!("site {site} fails at {:?}: {:?}", outcome.subject, fault.kind));
        }
        model.judge_outcome(&calls.reconcile.as_ref().unwrap().borrow(), &outcome);
        model.sites[site].process.outcomes.push((pool.clone(), outcome));
        model.wake(site);
    };
    perform(&pool, action, &calls, report).await;
}

impl Model {
    fn inputs(&self, site: SiteId) -> Inputs {
        let here = &self.sites[site];
        let views = here.process.pollers.iter().map(|(scope, poller)| {
            let stems = self.index.siblings(here.namespace_uid, &scope.scope_url);
            (scope.clone(), ScopeView { reading: poller.schedule.reading().clone(), stems })
        });
        Inputs { pods: here.watch.cache.values().cloned().collect(), registries: views.collect(), ..Inputs::default() }
    }

    fn neighbours(&self, site: SiteId) -> impl Iterator<Item = Arc<str>> {
        let pods = self.pods.values().filter(move |pod| {
            pod.site != site && self.share_namespace(pod.site, site) && !pod.facts.pool_label.is_empty()
        });
        pods.map(|pod| pod.facts.name.clone())
    }
}

/// An action in a few words.
pub struct Brief<'a>(pub &'a Action);

impl std::fmt::Display for Brief<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            Action::CreatePods { pods, .. } => write!(out, "Create {} {:?}", pods.len(), pods[0].template.placement),
            Action::Adopt { pod, .. } => write!(out, "Adopt {}", pod.name),
            Action::NoteMatch(pod) => write!(out, "NoteMatch {}", pod.name),
            Action::Mark { pod, busy, .. } => write!(out, "Mark {} busy={busy}", pod.name),
            Action::Remove(removal) => write!(out, "Remove {} ({})", removal.pod.name, removal.cause),
            Action::Prune { runner, cause, .. } => write!(out, "Prune {} ({cause})", runner.name),
            other => write!(out, "{other:?}"),
        }
    }
}
