//! The [`World`] that the executor acts on. Each call travels, lands among other events, and travels back.

use std::{cell::RefCell, ops::RangeInclusive, rc::Rc, sync::Arc};

use futures::channel::oneshot;
use gar_operator::{
    crd::keys,
    execute::{Fault as CallFault, FaultKind, World},
    github::{self, Deregistration, Failure, JitRunner, Operation, Registry, Runner, Scope, Token},
    observe::TemplateCheck,
    pod::{PodFacts, WatchedPod},
    problem::Reason,
};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api_server::StoredSpec,
    faults::Fault,
    github::{Maker, TOKEN_LIFE},
    kubelet::Pod,
    model::{Millis, Model, Name, SECOND, SiteId},
    operator::Process,
};

/// How long the operator waits for an answer.
const DEADLINE: Millis = 15 * SECOND;

pub struct Calls {
    pub model: Rc<RefCell<Model>>,
    pub site: SiteId,
    pub told: StoredSpec,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

pub fn github_error(operation: Operation, failure: Failure) -> github::Error {
    github::Error { operation, scope: Scope::Organization("acme".into()), failure }
}

pub fn no_answer() -> Failure {
    Failure::Unavailable("no answer".into())
}

fn fault(kind: FaultKind) -> CallFault {
    CallFault { kind, problem: Reason::KubernetesRefused.because("simulated") }
}

impl Model {
    /// Of one direction of a call.
    pub fn latency(&self) -> RangeInclusive<Millis> {
        if self.lasts(Fault::SlowCalls) { 10..=4 * SECOND } else { 2..=100 }
    }

    pub fn github_failure(&mut self, site: SiteId, registry: &Registry) -> Option<Failure> {
        if self.lasts(Fault::GitHubOutage) {
            Some(no_answer())
        } else if self.lasts(Fault::RateLimit) {
            let wait = SignedDuration::from_millis(self.weather.end_of(Fault::RateLimit) - self.now);
            Some(Failure::RateLimited { until: self.operator_clock(site) + wait })
        } else {
            self.is_forbidden(registry).then(|| Failure::Forbidden("no access".into()))
        }
    }

    fn create_pod(&mut self, pod: Pod, max: usize, asked_at: Millis) {
        let (name, site) = (pod.facts.name.clone(), pod.site);
        self.note(format_args!("pod {name} is created"));
        self.tally.pods += 1;
        self.insert_pod(pod);
        self.judge_creation(site, max, asked_at);
        let slowest = if self.one_in(8) { 40 * SECOND } else { 5 * SECOND };
        self.in_pod(&name, 50..=slowest, Model::start_container);
    }
}

impl Calls {
    async fn call<T: 'static>(
        &self,
        access: Access,
        land: impl FnOnce(&mut Model) -> Result<T, CallFault> + 'static,
    ) -> Result<T, CallFault> {
        let (site, (reply, answer)) = (self.site, oneshot::channel());
        let latency = self.model.borrow().latency();
        self.model.borrow_mut().after(latency, move |model| {
            model.count_call(site, access == Access::Write);
            let is_lost = model.lasts(Fault::LostReplies) && model.one_in(3);
            let result = if is_lost && model.one_in(3) { Err(fault(FaultKind::Unsure)) } else { land(model) };
            if access == Access::Write && model.lasts(Fault::CrashAfterWrite) && model.one_in(3) {
                model.weather.end(Fault::CrashAfterWrite);
                model.crash(site);
            }
            model.after(if is_lost { 10..=DEADLINE } else { model.latency() }, move |model| {
                let result = if is_lost { Err(fault(FaultKind::Unsure)) } else { result };
                model.sites[site].process.has_answer |= reply.send(result).is_ok();
            });
        });
        answer.await.unwrap()
    }

    async fn kubernetes<T: 'static>(
        &self,
        access: Access,
        land: impl FnOnce(&mut Model) -> Result<T, FaultKind> + 'static,
    ) -> Result<T, CallFault> {
        let land =
            |model: &mut Model| if model.lasts(Fault::ApiServerOutage) { Err(FaultKind::Unsure) } else { land(model) };
        self.call(access, move |model| land(model).map_err(fault)).await
    }

    async fn github<T: 'static>(
        &self,
        access: Access,
        registry: &Registry,
        land: impl FnOnce(&mut Model, &Registry) -> Result<T, Failure> + 'static,
    ) -> Result<T, CallFault> {
        let (site, registry) = (self.site, registry.clone());
        if !self.model.borrow().sites[site].process.rosters.contains_key(&registry) {
            return Err(fault(FaultKind::Overtaken));
        }
        self.call(access, move |model| {
            let result = model.github_failure(site, &registry).map_or_else(|| land(model, &registry), Err);
            Ok(result.map_err(|failure| github_error(Operation::LookUpRunner, failure))?)
        })
        .await
    }
}

impl World for Calls {
    fn new_pod_name(&self) -> String {
        self.told.pool.names.new_pod(&mut self.model.borrow_mut().random)
    }

    async fn inherited_pods(&self) -> Result<Vec<Name>, CallFault> {
        let site = self.site;
        self.kubernetes(Access::Read, move |model| {
            let pods = model.pods.values().filter(|pod| pod.site == site && !pod.facts.terminating);
            Ok(pods.map(|pod| pod.facts.name.clone()).collect())
        })
        .await
    }

    async fn get_pod(&self, name: &str) -> Result<Option<PodFacts>, CallFault> {
        let (site, name) = (self.site, Name::from(name));
        self.kubernetes(Access::Read, move |model| {
            let pod = model.pods.get(&name).filter(|pod| model.share_namespace(pod.site, site));
            Ok(pod.map(|pod| PodFacts::clone(&pod.facts)))
        })
        .await
    }

    async fn create_pod(&self, manifest: Value) -> Result<String, CallFault> {
        let mut facts = PodFacts::from(&WatchedPod::deserialize(&manifest).unwrap());
        facts.uid = format!("uid-{}", facts.name);
        let (uid, max, asked_at) = (facts.uid.clone(), self.told.spec.max, self.model.borrow().now);
        let has_hook = manifest["spec"]["containers"][0]["lifecycle"]["preStop"].is_object();
        let mut pod = Pod::new(self.site, facts, self.told.spec.shape, has_hook);
        self.kubernetes(Access::Write, move |model| {
            if model.lasts(Fault::RefusedPods) {
                return Err(FaultKind::Refused);
            }
            if model.lasts(Fault::LateCreations) && model.random.bool() {
                let Process { id, skew, .. } = model.sites[pod.site].process;
                model.after(SECOND..=DEADLINE, move |model| {
                    // A successor takes the Lease only after the requests of the last leader have timed out.
                    let process = &model.sites[pod.site].process;
                    if process.id == id {
                        pod.is_unforeseen = process.skew > skew;
                        model.create_pod(pod, max, asked_at);
                    }
                });
                return Err(FaultKind::Unsure);
            }
            model.create_pod(pod, max, asked_at);
            Ok(uid)
        })
        .await
    }

    async fn check_pod(&self, _: Value) -> Result<TemplateCheck, CallFault> {
        self.kubernetes(Access::Read, |_| Ok(TemplateCheck::Passed)).await
    }

    async fn patch_pod(&self, name: &str, patch: &Value) -> Result<(), CallFault> {
        let (site, name, metadata) = (self.site, Name::from(name), patch["metadata"].clone());
        let shape = self.told.spec.shape;
        self.kubernetes(Access::Write, move |model| {
            model.judge_patch(site, &name, metadata["labels"].get(keys::BUSY).map(Value::is_string));
            model.patch_pod(&name, &metadata)?;
            if metadata["annotations"][keys::REVISION].is_string() && shape.kind.uses_token() {
                model.pod(&name).counts_as = shape;
            }
            Ok(())
        })
        .await
    }

    async fn delete_pod(
        &self,
        pod: &PodFacts,
        grace: Option<SignedDuration>,
        if_unchanged: bool,
    ) -> Result<(), CallFault> {
        let (site, name, version) = (self.site, pod.name.clone(), pod.resource_version.clone());

        self.kubernetes(Access::Write, move |model| {
            let Some(pod) = model.pods.get(&name) else { return Ok(()) };
            if if_unchanged && pod.facts.resource_version != version {
                return Err(FaultKind::Overtaken);
            }
            model.judge_deletion(site, &name);
            model.terminate(&name, grace.map(|grace| grace.as_secs() * SECOND));
            Ok(())
        })
        .await
    }

    async fn get_secret(&self, name: &str) -> Result<Option<Secret>, CallFault> {
        let (site, name) = (self.site, name.to_owned());
        self.kubernetes(Access::Read, move |model| Ok(model.sites[site].secrets.get(&name).cloned())).await
    }

    async fn write_secret(&self, secret: &Secret) -> Result<(), CallFault> {
        let (site, secret) = (self.site, secret.clone());
        self.kubernetes(Access::Write, move |model| match model.lasts(Fault::RefusedSecrets) {
            true => Err(FaultKind::Refused),
            false => model.write_secret(site, secret),
        })
        .await
    }

    async fn registration_token(&self) -> Result<Token, CallFault> {
        let site = self.site;
        self.github(Access::Write, &self.told.spec.shape.registry(), move |model, registry| {
            let issued_at = model.operator_clock(site);
            let expires_at = issued_at + SignedDuration::from_millis(TOKEN_LIFE);
            Ok(Token { value: model.mint_token(registry).into(), issued_at, expires_at })
        })
        .await
    }

    async fn register(&self, name: &str) -> Result<JitRunner, CallFault> {
        let (site, name) = (self.site, Name::from(name));
        let process = self.model.borrow().sites[site].process.id;
        self.github(Access::Write, &self.told.spec.shape.registry(), move |model, registry| {
            let runner = model.register(&name, registry.clone(), Maker::Pool(site), true);
            runner.witness = Some(process);
            Ok(JitRunner { id: runner.id(), config: runner.id().to_string().into() })
        })
        .await
    }

    async fn look_up(&self, registry: &Registry, name: &str, _: Option<u64>) -> Result<Option<Arc<Runner>>, CallFault> {
        let (site, name) = (self.site, Name::from(name));
        self.github(Access::Read, registry, move |model, registry| {
            let runner = model.runners.get_mut(&name).filter(|it| it.is_listed_in(registry, model.listings_overlap));
            let shown = runner.map(|runner| runner.show(model.now, registry.api));
            model.record_answer(site, &name, shown.as_ref().is_some_and(|runner| runner.busy));
            Ok(shown)
        })
        .await
    }

    async fn deregister(&self, registry: &Registry, id: u64) -> Result<Deregistration, CallFault> {
        let site = self.site;
        self.github(Access::Write, registry, move |model, registry| match model.lasts(Fault::FailingDeletes) {
            true => Err(no_answer()),
            false => model.delete_runner(site, registry, id),
        })
        .await
    }
}
