//! Pools for the operator to serve, and their jobs.

use serde_json::{Value, json};
use testbed::github::ORGANIZATION;

use crate::stage::{RunningJob, Stage, sidecar, tolerations, until};

/// The names of the two pools of [`Stage::start_pools`], which are also their labels.
pub const POOLS: [&str; 2] = ["token", "jit"];

/// What [`Stage::start_pools`] left running: one job and one idle pod in each pool.
pub struct Workload {
    pub jobs: Vec<RunningJob>,
    pub idle: Vec<String>,
}

impl Stage {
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
