//! The operator as a pod, installed by the chart, and pools for it to serve.

use std::ops::Deref;
use std::thread;

use serde_json::{Value, json};
use testbed::github::{ORGANIZATION, TOKEN};
use testbed::repository;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::stage::{RunningJob, Stage, kubectl_now, run, sidecar, tolerations, until};

/// The names of the two pools of [`Release::start_pools`], which are also their labels.
pub const POOLS: [&str; 2] = ["token", "jit"];

/// An operator that serves every namespace cannot share the cluster with another.
static CLUSTER: RwLock<()> = RwLock::const_new(());
static CRD: OnceCell<()> = OnceCell::const_new();

enum Turn {
    Namespace { _shared: RwLockReadGuard<'static, ()> },
    Cluster { _alone: RwLockWriteGuard<'static, ()> },
}

/// A Helm release that serves a [`Stage`] from a namespace of its own.
pub struct Release {
    stage: Stage,
    /// The name of the release and of its namespace.
    pub name: String,
    turn: Turn,
}

/// What [`Release::start_pools`] left running: one job and one idle pod in each pool.
pub struct Workload {
    pub jobs: Vec<RunningJob>,
    pub idle: Vec<String>,
}

impl Release {
    /// With Roles in the stage's namespace alone.
    pub async fn namespaced(namespace: &str) -> Self {
        Self::install(namespace, Turn::Namespace { _shared: CLUSTER.read().await }).await
    }

    /// With a ClusterRole. The test has to [`uninstall`](Self::uninstall) it.
    pub async fn cluster_wide(namespace: &str) -> Self {
        Self::install(namespace, Turn::Cluster { _alone: CLUSTER.write().await }).await
    }

    async fn install(namespace: &str, turn: Turn) -> Self {
        let release = Self { stage: Stage::new(namespace).await, name: format!("{namespace}-operator"), turn };
        CRD.get_or_init(install_crd).await;
        let own_namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {
            "name": release.name,
            "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
        }});
        release.apply(&own_namespace).await;
        let secret = format!("--from-literal=GITHUB_TOKEN={TOKEN}");
        run("kubectl", &["create", "secret", "generic", "github", "--namespace", &release.name, &secret], "").await;
        release.upgrade(&[]).await;
        release
    }

    /// Installs or upgrades, with `settings` as for `--set`, and waits for the operator's pods.
    pub async fn upgrade(&self, settings: &[&str]) {
        let mut values = json!({
            "image": {"repository": "localhost/gar-operator", "tag": "test"},
            "replicaCount": 1,
            "crds": {"install": false},
            "github": {"apiEndpoint": self.github.api_url(), "tokenSecret": "github"},
            "tolerations": tolerations(),
        });
        if let Turn::Namespace { .. } = self.turn {
            values["clusterScoped"] = false.into();
            values["watchNamespace"] = self.namespace.as_str().into();
        }
        let chart = chart();
        let mut arguments = vec!["upgrade", &self.name, &chart, "--install", "--values", "-"];
        arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
        self.helm(&arguments, &values.to_string()).await;
    }

    pub async fn rollback(&self) {
        self.helm(&["rollback", &self.name], "").await;
    }

    pub async fn uninstall(&self) {
        self.helm(&["uninstall", &self.name], "").await;
        self.await_operator_pods(0).await;
    }

    async fn helm(&self, arguments: &[&str], input: &str) {
        run("helm", &[arguments, &["--namespace", &self.name, "--wait"]].concat(), input).await;
    }

    /// Waits until the operator has exactly this many pods, and returns their names.
    pub async fn await_operator_pods(&self, count: usize) -> Vec<String> {
        let mut names = Vec::new();
        until(&format!("the operator has {count} pods"), async || {
            let list = run("kubectl", &["get", "pods", "--namespace", &self.name, "--output", "name"], "").await;
            names = list.lines().map(str::to_owned).collect();
            names.len() == count
        })
        .await;
        names
    }

    /// A pool of two runners. `token` has a sidecar and a wrapper that ignores SIGTERM; `jit` is as
    /// short as a pool can be.
    pub fn pool(&self, name: &str) -> Value {
        let (registration, containers) = if name == "token" {
            let runner = json!({
                "name": "runner",
                "image": "localhost/runner:busybox",
                "command": ["/home/runner/register-and-run.sh"],
                "env": [
                    {"name": "ACTIONS_RUNNER_INPUT_URL", "value": self.github.url()},
                    {"name": "RUNNER_MANUALLY_TRAP_SIG", "value": ""},
                ],
                "envFrom": [{"secretRef": {"name": "token-regtoken"}}],
            });
            ("Token", json!([runner, sidecar()]))
        } else {
            ("JIT", json!([{"name": "runner", "image": "localhost/runner:dash"}]))
        };
        json!({
            "apiVersion": "garo.tietoevry.com/v1alpha1",
            "kind": "GithubActionRunner",
            "metadata": {"name": name},
            "spec": {
                "organization": ORGANIZATION,
                "registration": registration,
                "labels": [name],
                "minRunners": 2,
                "maxRunners": 2,
                "reconciliationPeriod": "2s",
                "scaleDownDelay": "2s",
                "podTemplateSpec": {"spec": {"containers": containers, "tolerations": tolerations()}},
            },
        })
    }

    /// Applies both pools, each after `change` to its spec.
    pub async fn apply_pools(&self, change: impl Fn(&mut Value)) {
        let pools = POOLS.map(|name| {
            let mut pool = self.pool(name);
            change(&mut pool["spec"]);
            pool
        });
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": pools})).await;
    }

    /// Starts a `Token` pool and a `JIT` pool, and a job in each.
    pub async fn start_pools(&self, change: impl Fn(&mut Value)) -> Workload {
        self.apply_pools(change).await;
        until("four runners are online", async || self.idle_runners().len() == 4).await;
        self.kubectl("wait --for condition=Ready gar --all --timeout 2m").await;
        self.kubectl("wait --for condition=Ready pods --all --timeout 2m").await;
        let jobs = futures::future::join_all(POOLS.map(|pool| self.start_job(pool))).await;
        Workload { jobs, idle: self.idle_runners() }
    }

    /// Fails unless both pools run a new job to its end.
    pub async fn assert_pools_serve(&self) {
        let serve = async |pool| self.finish(&self.start_job(pool).await).await;
        futures::future::join_all(POOLS.map(serve)).await;
    }

    pub fn idle_runners(&self) -> Vec<String> {
        let runners = self.github.runners().into_iter();
        runners.filter(|runner| runner.online && !runner.busy).map(|runner| runner.name).collect()
    }
}

impl Deref for Release {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let name = &self.name;
        if thread::panicking() {
            println!("{}", kubectl_now(&format!("get pods --namespace {name}")));
            let selector = format!("app.kubernetes.io/instance={name}");
            println!("{}", kubectl_now(&format!("logs --namespace {name} --selector {selector} --tail 100")));
        }
        kubectl_now(&format!("delete deployments --all --namespace {name}"));
    }
}

fn chart() -> String {
    repository::path("charts/gar-operator").display().to_string()
}

/// Only one release can own the CRD. It stays when that release goes.
async fn install_crd() {
    run("helm", &["install", "crd", &chart(), "--set", "replicaCount=0", "--wait"], "").await;
    run("helm", &["uninstall", "crd"], "").await;
}
