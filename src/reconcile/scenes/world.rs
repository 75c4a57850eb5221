//! The API server and GitHub as the real executor finds them in a scene. Every call takes effect at once.

use std::cell::RefCell;

use k8s_openapi::api::core::v1::Secret;

use super::{cluster::merge, *};
use crate::{
    execute::{World, execute},
    github::{Deregistration, JitRunner, Token},
    pod::cache::Claim,
    state::TemplateCheck,
};

impl Scene {
    pub(super) fn carry_out(&mut self, plan: &Plan) {
        let pool = self.planned_for.clone();
        self.core.begin(&pool, &plan.actions, self.now);
        let (slow, quick): (Vec<_>, Vec<_>) = plan
            .actions
            .iter()
            .cloned()
            .partition(|action| self.cluster.is_slow.is_some_and(|is_slow| is_slow(action)));
        self.cluster.slow_actions.extend(slow.into_iter().map(|action| (pool.clone(), action)));
        for outcome in self.perform(&pool, &quick) {
            // Only a reconcile tells the namespace's quota queue.
            if self.cluster.quota.is_some() {
                self.late_outcomes.push((pool.clone(), outcome));
            } else {
                self.core.state.take_in(&pool, &outcome, self.now);
            }
        }
    }

    /// The slow actions take effect. The core hears of it once the result is put in `late_outcomes`.
    pub(super) fn land_slow_actions(&mut self) -> Vec<(Arc<Pool>, Outcome)> {
        self.cluster.is_slow = None;
        let mut outcomes = Vec::new();
        for (pool, action) in std::mem::take(&mut self.cluster.slow_actions) {
            outcomes.extend(self.perform(&pool, &[action]).into_iter().map(|outcome| (pool.clone(), outcome)));
        }
        outcomes
    }

    fn perform(&mut self, pool: &Pool, actions: &[Action]) -> Vec<Outcome> {
        let outcomes = futures::executor::block_on(execute(pool, actions, &SceneWorld(RefCell::new(self))));
        for effect in outcomes.iter().flat_map(|outcome| &outcome.effects) {
            if let Effect::Stopped { cause, .. } = effect {
                self.cluster.removals.push(*cause);
            }
        }
        outcomes
    }
}

struct SceneWorld<'a>(RefCell<&'a mut Scene>);

impl SceneWorld<'_> {
    fn admit(&self, manifest: &Value) -> Result<(), Fault> {
        let scene = self.0.borrow();
        let full = scene.cluster.quota.filter(|limit| scene.pods.len() >= *limit);
        let message = match (scene.cluster.refusal, full) {
            (Some((text, message)), _) if manifest.to_string().contains(text) => message.into(),
            (_, Some(limit)) => {
                format!("exceeded quota: team, requested: pods=1, used: pods={limit}, limited: pods={limit}")
            }
            _ => return Ok(()),
        };
        Err(crate::pod::refusal(&message))
    }

    fn reach_github(&self) -> Result<(), Fault> {
        let scene = self.0.borrow();
        if scene.github_is_down {
            return Err(Fault { kind: FaultKind::Unsure, problem: scene.error().problem() });
        }
        Ok(())
    }
}

impl World for SceneWorld<'_> {
    fn new_pod_name(&self) -> String {
        self.0.borrow_mut().name()
    }

    async fn inherited_pods(&self) -> Result<Vec<Arc<str>>, Fault> {
        Ok(self.0.borrow().pod_names().into_iter().map(Arc::from).collect())
    }

    async fn get_pod(&self, name: &str) -> Result<Option<PodFacts>, Fault> {
        Ok(self.0.borrow().pods.iter().find(|pod| pod.name() == name).map(TestPod::facts))
    }

    async fn create_pod(&self, manifest: Value) -> Result<String, Fault> {
        self.admit(&manifest)?;
        let (mut scene, mut pod) = (self.0.borrow_mut(), TestPod(manifest));
        let (uid, now) = (pod.name().to_owned(), scene.now);
        merge(&mut pod.0, &json!({ "metadata": { "uid": uid, "creationTimestamp": now.to_string() } }));
        scene.cluster.on_creation.inspect(|mutate| mutate(&mut pod.0));
        scene.pods.push(pod);
        scene.cluster.creations.push(now);
        Ok(uid)
    }

    async fn check_pod(&self, manifest: Value) -> Result<TemplateCheck, Fault> {
        self.0.borrow_mut().cluster.dry_runs += 1;
        self.admit(&manifest).map(|()| TemplateCheck::Passed)
    }

    async fn patch_pod(&self, name: &str, patch: &Value) -> Result<(), Fault> {
        let mut scene = self.0.borrow_mut();
        scene.cluster.patches += 1;
        merge(&mut scene.pod(name).0, patch);
        scene.cluster.on_patch.inspect(|mutate| mutate(&mut scene.pod(name).0));
        Ok(())
    }

    async fn delete_pod(&self, pod: &PodFacts, grace: Option<SignedDuration>, _: bool) -> Result<(), Fault> {
        self.0.borrow_mut().cluster.graces.push(grace.unwrap_or(pod.grace_period).as_secs());
        self.0.borrow_mut().delete_pod(&pod.name);
        Ok(())
    }

    async fn get_secret(&self, name: &str) -> Result<Option<Secret>, Fault> {
        Ok(self.0.borrow().cluster.secrets.get(name).cloned())
    }

    async fn write_secret(&self, secret: &Secret) -> Result<(), Fault> {
        self.0.borrow_mut().cluster.secrets.insert(secret.metadata.name.clone().unwrap(), secret.clone());
        Ok(())
    }

    async fn registration_token(&self) -> Result<Token, Fault> {
        self.reach_github()?;
        let now = self.0.borrow().now;
        Ok(Token { value: "token".into(), issued_at: now, expires_at: now + SignedDuration::from_hours(1) })
    }

    async fn register(&self, name: &str) -> Result<JitRunner, Fault> {
        self.reach_github()?;
        let mut scene = self.0.borrow_mut();
        scene.add_runner(name, false, false);
        Ok(JitRunner { id: scene.runner(name).id, config: "config".into() })
    }

    async fn look_up(&self, _: &RunnerScope, name: &str, _: Option<u64>) -> Result<Option<Arc<Runner>>, Fault> {
        self.reach_github()?;
        let scene = self.0.borrow();
        Ok(scene.runners.iter().find(|runner| &*runner.name == name).map(|runner| scene.as_shown(runner)))
    }

    async fn deregister(&self, _: &RunnerScope, id: u64) -> Result<Deregistration, Fault> {
        self.reach_github()?;
        let mut scene = self.0.borrow_mut();
        scene.cluster.deregistrations += 1;
        if scene.cluster.fails_deregistrations || scene.cluster.undeletable.contains(&id) {
            return Err(Fault { kind: FaultKind::Unsure, problem: scene.error().problem() });
        }
        let runners = &mut scene.runners;
        if runners.iter().any(|runner| runner.id == id && runner.busy) {
            return Ok(Deregistration::RefusedBusy);
        }
        runners.retain(|runner| runner.id != id);
        Ok(Deregistration::Done)
    }

    async fn list_claims(&self) -> Result<Vec<Claim>, Fault> {
        let scene = self.0.borrow();
        let listed = scene.cluster.claims.values().map(|claim| serde_json::from_value(claim.clone()).unwrap());
        Ok(listed.filter_map(|claim| Claim::of(&scene.pool, &claim)).collect())
    }

    async fn create_claim(&self, mut claim: Value) -> Result<(), Fault> {
        let mut scene = self.0.borrow_mut();
        claim["metadata"]["creationTimestamp"] = scene.now.to_string().into();
        scene.cluster.claims.insert(claim["metadata"]["name"].as_str().unwrap().into(), claim);
        Ok(())
    }

    async fn patch_claim(&self, name: &str, patch: Value) -> Result<(), Fault> {
        let patch: json_patch::Patch = serde_json::from_value(patch).unwrap();
        json_patch::patch(self.0.borrow_mut().cluster.claims.get_mut(name).unwrap(), &patch).unwrap();
        Ok(())
    }

    async fn delete_claim(&self, name: &str) -> Result<(), Fault> {
        self.0.borrow_mut().cluster.claims.remove(name);
        Ok(())
    }

    async fn get_disruption_budget(&self) -> Result<Option<Value>, Fault> {
        Ok(self.0.borrow().cluster.disruption_budget.clone())
    }

    async fn create_disruption_budget(&self, manifest: Value) -> Result<(), Fault> {
        self.0.borrow_mut().cluster.disruption_budget = Some(manifest);
        Ok(())
    }

    async fn patch_disruption_budget(&self, _: Value) -> Result<(), Fault> {
        unreachable!("no scene alters the budget")
    }

    async fn delete_disruption_budget(&self) -> Result<(), Fault> {
        self.0.borrow_mut().cluster.disruption_budget = None;
        Ok(())
    }

    async fn delete_scale_set(&self, id: &ScaleSetId) -> Result<(), Fault> {
        self.reach_github()?;
        self.0.borrow_mut().cluster.deleted_sets.push(id.key.to_string());
        Ok(())
    }
}
