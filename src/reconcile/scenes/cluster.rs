//! Scenes that run by themselves: each second the pods move on, the core reconciles, and its plan is carried out.

use k8s_openapi::api::core::v1::Secret;

use super::*;

/// Long enough for a new runner to count as established at the default period.
const TIME_TO_SETTLE: i64 = 70;

/// What becomes of a new pod, a second after it is created.
#[derive(Clone, Default)]
pub(super) enum Start {
    #[default]
    ComesOnline,
    /// It gets this status, and keeps it.
    Stays(Value),
    NeverRegisters,
    RegistersUnderOwnName,
    /// It exits with this code, and was never online.
    Exits(i32),
    /// It comes online, and exits with this code a second later.
    GivesUp(i32),
}

impl Start {
    pub fn unschedulable() -> Self {
        let condition =
            json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no nodes" });
        Self::Stays(json!({ "phase": "Pending", "conditions": [condition] }))
    }

    pub fn waiting(reason: &str, message: &str) -> Self {
        let state = json!({ "waiting": { "reason": reason, "message": message } });
        Self::Stays(json!({ "phase": "Pending", "containerStatuses": [{ "name": "runner", "state": state }] }))
    }
}

#[derive(Default)]
pub(super) struct Cluster {
    // What the test sets.
    pub start: Start,
    /// For pods with the fallback's placement.
    pub fallback_start: Start,
    /// What admission says to every pod, or to those that have this in their manifest.
    pub refusal: Option<(&'static str, &'static str)>,
    /// The most pods that a ResourceQuota allows.
    pub quota: Option<usize>,
    pub ignores_sigterm: bool,
    /// Whether GitHub fails to delete runners.
    pub fails_deregistrations: bool,
    /// The ids of the runners that it always fails to delete.
    pub undeletable: BTreeSet<u64>,
    pub disruption_budget: Option<Value>,
    /// Jobs that the next idle runners take.
    pub waiting_jobs: usize,
    /// What a mutating webhook does to a pod.
    pub on_creation: Option<fn(&mut Value)>,
    pub on_patch: Option<fn(&mut Value)>,
    /// These actions stay in flight until [`Scene::land_slow_actions`].
    pub is_slow: Option<fn(&Action) -> bool>,

    // What has happened.
    pub creations: Vec<Timestamp>,
    pub removals: Vec<Cause>,
    /// Of each deletion, in seconds.
    pub graces: Vec<i64>,
    pub patches: usize,
    pub dry_runs: usize,
    pub slow_actions: Vec<(Arc<Pool>, Action)>,
    pub registrations: u64,
    pub deregistrations: usize,
    pub deleted_sets: Vec<String>,
    pub secrets: BTreeMap<String, Secret>,
    pub claims: BTreeMap<String, Value>,
    /// The most pods at once that had neither ended nor been deleted.
    pub peak_pods: usize,
    pub peak_runners: usize,
    pub fewest_online: usize,
    giving_up: Vec<(String, i32)>,
}

impl Scene {
    /// A pool that has come to rest with `size` runners. `fewest_online` counts from here.
    pub(super) fn running(spec: Value, size: usize) -> Self {
        let mut scene = Self::new(spec);
        scene.run(TIME_TO_SETTLE);
        assert!(scene.has_settled_at(size), "{:?}", scene.status);
        scene.cluster.fewest_online = size;
        scene
    }

    pub(super) fn starting(spec: Value, start: Start) -> Self {
        let mut scene = Self::new(spec);
        scene.cluster.start = start;
        scene
    }

    pub(super) fn run(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.move_pods_on();
            let plan = self.after(1);
            self.carry_out(&plan);
            let live =
                self.pods.iter().map(TestPod::facts).filter(|pod| !pod.terminating && !pod.life.is_over()).count();
            let (online, cluster) = (self.online(), &mut self.cluster);
            cluster.peak_pods = cluster.peak_pods.max(live);
            cluster.peak_runners = cluster.peak_runners.max(self.runners.len());
            cluster.fewest_online = cluster.fewest_online.min(online);
        }
    }

    /// Returns how many seconds it took, which must be `max_seconds` at most.
    #[track_caller]
    pub(super) fn run_until(&mut self, max_seconds: i64, is_reached: impl Fn(&Self) -> bool) -> i64 {
        for second in 1..=max_seconds {
            self.run(1);
            if is_reached(self) {
                return second;
            }
        }
        panic!("not reached in {max_seconds} s, with {:?} and {:?}", self.pod_names(), self.status);
    }

    fn move_pods_on(&mut self) {
        for (name, code) in std::mem::take(&mut self.cluster.giving_up) {
            self.exit(&name, code);
        }
        for pod in self.pods.iter().map(TestPod::facts).collect::<Vec<_>>() {
            let has_job = self.runners.iter().any(|runner| runner.name == pod.name && runner.busy && runner.online);
            if pod.terminating && !has_job && !self.cluster.ignores_sigterm {
                self.lose_pod(&pod.name);
            } else if self.pod(&pod.name).0["status"].is_null() {
                self.start_pod(&pod.name);
            }
        }
        let idle = self.runners.iter_mut().filter(|runner| runner.online && !runner.busy);
        for runner in idle.take(self.cluster.waiting_jobs) {
            runner.busy = true;
            self.cluster.waiting_jobs -= 1;
        }
    }

    fn start_pod(&mut self, name: &str) {
        self.pod(name).set_runner(json!({ "running": {} }));
        let is_primary = self.pod(name).facts().placement == Placement::Primary;
        match if is_primary { &self.cluster.start } else { &self.cluster.fallback_start }.clone() {
            Start::ComesOnline => self.bring_online(name),
            Start::Stays(status) => self.pod(name).0["status"] = status,
            Start::NeverRegisters => {}
            Start::RegistersUnderOwnName => self.bring_online(&format!("own-name-{}", self.cluster.registrations)),
            Start::Exits(code) => self.exit(name, code),
            Start::GivesUp(code) => {
                self.bring_online(name);
                self.cluster.giving_up.push((name.into(), code));
            }
        }
    }

    /// Every pod without a node starts afresh, as `start` now says.
    pub(super) fn schedule_again(&mut self) {
        for pod in self.pods.iter_mut().filter(|pod| !pod.facts().has_node()) {
            merge(&mut pod.0, &json!({ "spec": { "schedulingGates": null }, "status": null }));
        }
    }

    pub(super) fn bring_online(&mut self, name: &str) {
        if !self.is_registered(name) {
            self.add_runner(name, false, false);
        }
        self.runner(name).online = true;
    }

    fn take_offline(&mut self, name: &str) {
        self.runners.iter_mut().filter(|runner| &*runner.name == name).for_each(|runner| runner.online = false);
    }

    /// The runner container ends. The pod's phase stays `Running`, as it does beside a sidecar.
    pub(super) fn exit(&mut self, name: &str, code: i32) {
        self.pod(name).set_runner(json!({ "terminated": { "exitCode": code } }));
        self.take_offline(name);
    }

    pub(super) fn delete_pod(&mut self, name: &str) {
        self.pod(name).0["metadata"]["deletionTimestamp"] = self.now.to_string().into();
    }

    pub(super) fn lose_pod(&mut self, name: &str) {
        self.pods.retain(|pod| pod.name() != name);
        self.take_offline(name);
    }

    pub(super) fn lose_node(&mut self, pod: &str) {
        self.cluster.ignores_sigterm = true;
        self.pod(pod).0["status"]["conditions"] =
            json!([{ "type": "Ready", "status": "False" }, { "type": "ContainersReady", "status": "True" }]);
    }

    pub(super) fn lose_registration(&mut self, name: &str) {
        self.runners.retain(|runner| &*runner.name != name);
    }

    /// A runner that takes one job ends well, and GitHub drops it.
    pub(super) fn finish_only_job(&mut self, name: &str) {
        self.exit(name, 0);
        self.lose_registration(name);
    }

    pub(super) fn edit(&mut self, fields: Value) {
        merge(&mut self.spec, &fields);
        self.pool = Pool { generation: self.pool.generation + 1, ..pool(self.spec.clone()) };
    }

    /// The operator's process is replaced, and all that it held in memory is lost.
    pub(super) fn restart(&mut self) {
        self.core = Reconciler::default();
        self.scopes.clear();
        self.capacities.clear();
        self.reading = Reading::default();
    }

    pub(super) fn pod(&mut self, name: &str) -> &mut TestPod {
        self.pods.iter_mut().find(|pod| pod.name() == name).unwrap()
    }

    pub(super) fn runner(&mut self, name: &str) -> &mut Runner {
        self.runners.iter_mut().find(|runner| &*runner.name == name).unwrap()
    }

    /// Of the pods that are not being deleted, oldest first.
    pub(super) fn pod_names(&self) -> Vec<String> {
        let kept = self.pods.iter().filter(|pod| pod.0["metadata"]["deletionTimestamp"].is_null());
        kept.map(|pod| pod.name().into()).collect()
    }

    pub(super) fn has_pod(&self, name: &str) -> bool {
        self.pods.iter().any(|pod| pod.name() == name)
    }

    pub(super) fn is_registered(&self, name: &str) -> bool {
        self.runners.iter().any(|runner| &*runner.name == name)
    }

    pub(super) fn online(&self) -> usize {
        self.runners.iter().filter(|runner| runner.online).count()
    }

    /// Whether the pool has just so many pods, each with its runner online, and its status agrees.
    pub(super) fn has_settled_at(&self, size: usize) -> bool {
        let reported = self.status.idle.unwrap_or(0) + self.status.busy.unwrap_or(0);
        self.is(READY) && [self.pods.len(), self.pod_names().len(), self.online(), reported] == [size; 4]
    }

    /// Whether it has settled at `size` with none of the `old` pods.
    pub(super) fn has_replaced(&self, old: &[String], size: usize) -> bool {
        self.has_settled_at(size) && !old.iter().any(|name| self.has_pod(name))
    }
}

impl TestPod {
    pub(super) fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }
}

pub(super) fn template(image: &str, restart_policy: &str) -> Value {
    json!({ "spec": { "restartPolicy": restart_policy, "containers": [{ "name": "runner", "image": image }] } })
}

/// JSON merge patch.
pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return target.clone_from(patch) };
    for (key, value) in fields {
        if !value.is_null() {
            merge(&mut target[key], value);
        } else if let Some(object) = target.as_object_mut() {
            object.remove(key);
        }
    }
}
