//! The work: pools with pods of realistic size, and streams of jobs.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::Pool;
use testbed::github::{GitHub, JobId, JobSpec};
use tokio::time::{Instant, sleep_until};

/// The name of the pool, and of its scale set, where a row has only one.
pub const POOL: &str = "bench";
/// The variable from which an ephemeral runner takes its config.
pub const JIT_CONFIG: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Token,
    Jit,
    ScaleSet,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Token, Self::Jit, Self::ScaleSet];

    /// The kinds take turns.
    pub fn nth(pool: usize) -> Self {
        Self::ALL[pool % Self::ALL.len()]
    }

    /// All but its size and its pod has the operator's defaults. Jobs reach it by its name.
    pub fn pool(self, name: &str, least: usize, most: usize) -> Pool {
        let pool = match self {
            Self::Token => Pool::token(name).with(json!({"labels": [name]})),
            Self::Jit => Pool::jit(name),
            Self::ScaleSet => Pool::scale_set(name),
        };
        let mut template = template();
        if self == Self::Token {
            let token = json!([{"secretRef": {"name": format!("{name}-regtoken")}}]);
            template["spec"]["containers"][0]["envFrom"] = token;
        }
        pool.with(json!({
            "minRunners": least,
            "maxRunners": most,
            "reconciliationPeriod": null,
            "podTemplateSpec": template,
        }))
    }

    /// What must exist before a runner can start.
    pub fn resources(self) -> &'static [&'static str] {
        if self == Self::Token { &["pods"] } else { &["pods", "secrets"] }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Token => "Token",
            Self::Jit => "JIT",
            Self::ScaleSet => "ScaleSet",
        })
    }
}

pub fn pool_name(number: usize) -> String {
    format!("pool-{number}")
}

/// A runner with a Docker sidecar, and the settings that a platform team would add.
pub fn template() -> Value {
    let resources = json!({"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"memory": "4Gi"}});
    let mounts = json!([
        {"name": "work", "mountPath": "/home/runner/_work"},
        {"name": "docker", "mountPath": "/run/docker"},
    ]);
    let variables = [
        ("DOCKER_HOST", "unix:///run/docker/docker.sock"),
        ("RUNNER_TOOL_CACHE", "/home/runner/_work/_tool"),
        ("HTTPS_PROXY", "http://proxy.example.com:3128"),
        ("NO_PROXY", "localhost,127.0.0.1,.svc,.cluster.local,.example.com"),
    ];
    let variables = variables.map(|(name, value)| json!({"name": name, "value": value}));
    json!({
        "metadata": {
            "labels": {"app.kubernetes.io/name": "runner", "app.kubernetes.io/part-of": "ci"},
            "annotations": {"example.com/cost-centre": "platform-engineering"},
        },
        "spec": {
            "containers": [
                {
                    "name": "runner",
                    "image": "ghcr.io/actions/actions-runner:latest",
                    "env": variables,
                    "resources": resources,
                    "volumeMounts": mounts,
                },
                {
                    "name": "docker",
                    "image": "docker:dind",
                    "args": ["dockerd", "--host=unix:///run/docker/docker.sock", "--group=123"],
                    "env": variables,
                    "resources": resources,
                    "securityContext": {"privileged": true},
                    "volumeMounts": mounts,
                },
            ],
            "nodeSelector": {"kubernetes.io/os": "linux", "example.com/node-group": "ci"},
            "tolerations": [{"key": "example.com/ci", "operator": "Exists", "effect": "NoSchedule"}],
            "volumes": [{"name": "work", "emptyDir": {}}, {"name": "docker", "emptyDir": {}}],
        },
    })
}

/// The same for a runner that takes one job, and still lacks its config.
pub fn ephemeral_template() -> Value {
    let mut template = template();
    template["spec"]["restartPolicy"] = "Never".into();
    template["spec"]["containers"][0]["command"] = json!(["/home/runner/run.sh"]);
    template
}

/// Queues jobs at independent random times, which are the same in every run.
pub async fn arrive(github: &GitHub, per_second: f64, jobs: impl IntoIterator<Item = JobSpec>) -> Vec<JobId> {
    let (mut random, mut next, mut queued) = (fastrand::Rng::with_seed(1), Instant::now(), Vec::new());
    for job in jobs {
        next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second);
        sleep_until(next).await;
        queued.push(github.queue_job(job));
    }
    queued
}
