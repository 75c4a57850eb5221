//! The few fields of a pod that the operator decodes. The rest is skipped unread, which keeps a
//! list of thousands cheap.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{job_hooks, secrets::JIT_CONFIG_KEY};
use crate::{
    bounded,
    crd::{keys, lean_metadata},
    pool::container_jobs::REQUIRE_VARIABLE,
};

/// Longer text is cut, since it would not fit in a condition of the pool anyway.
const MAX_TEXT: usize = 1024;
/// The job hooks' report is shorter.
const MAX_TERMINATION_MESSAGE: usize = 2048;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct WatchedPod {
    #[serde(deserialize_with = "lean_metadata::deserialize")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

impl WatchedPod {
    /// The API server takes a null for a field that is left out.
    pub(crate) fn of_manifest(mut manifest: Value) -> serde_json::Result<Self> {
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Object(fields) => fields.retain(|_, field| {
                    drop_nulls(field);
                    !field.is_null()
                }),
                Value::Array(entries) => entries.iter_mut().for_each(drop_nulls),
                _ => {}
            }
        }
        drop_nulls(&mut manifest);
        serde_json::from_value(manifest)
    }

    /// The value of the pool label, which is empty if the pod has none.
    pub fn pool_label(&self) -> &str {
        self.labels().get(keys::POOL).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub node_name: Option<String>,
    #[serde(deserialize_with = "bounded::first_or_none::<4, _, _>")]
    pub scheduling_gates: Vec<SchedulingGate>,
    pub resources: Requirements,
    pub overhead: Resources,
    pub restart_policy: Option<String>,
    pub termination_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Container {
    pub name: String,
    /// Only the word that shows the job hooks is kept. A webhook may put a program of its own before them.
    #[serde(deserialize_with = "hooks_name")]
    command: Vec<Word>,
    #[serde(deserialize_with = "hooks_name")]
    args: Vec<Word>,
    /// Only the variables that can make a runner ephemeral, or limit the jobs that it runs, are kept.
    #[serde(deserialize_with = "known_variables")]
    pub env: Vec<Variable>,
    pub lifecycle: Option<Lifecycle>,
    pub resources: Requirements,
    #[serde(rename = "restartPolicy")]
    pub restart_policy: Option<String>,
}

impl Container {
    /// Of variables with one name, the last counts.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().rfind(|variable| variable.name == name).map(|variable| variable.value.as_str())
    }

    pub fn has_job_hooks(&self) -> bool {
        self.command.len() + self.args.len() > 0 && self.variable(job_hooks::SCRIPT_VARIABLE).is_some()
    }
}

fn hooks_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Word>, D::Error> {
    bounded::matching(deserializer, 1, |word: &Word| word.0 == job_hooks::NAME)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub requests: Resources,
    pub limits: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    pub cpu: Value,
    pub memory: Value,
    #[serde(rename = "nvidia.com/gpu")]
    pub nvidia_gpus: Option<Box<Value>>,
    #[serde(rename = "amd.com/gpu")]
    pub amd_gpus: Option<Box<Value>>,
}

fn known_variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Variable>, D::Error> {
    bounded::matching(deserializer, 16, |variable: &Variable| {
        matches!(
            variable.name.as_str(),
            "EPHEMERAL"
                | "ACTIONS_RUNNER_INPUT_EPHEMERAL"
                | JIT_CONFIG_KEY
                | REQUIRE_VARIABLE
                | job_hooks::SCRIPT_VARIABLE
                | job_hooks::RULES_VARIABLE
                | job_hooks::CACHE_VARIABLE
                | job_hooks::WITHHELD_CONFIG_VARIABLE
        )
    })
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Clone, Debug, Deserialize)]
struct Hook {
    exec: Option<Exec>,
}

#[derive(Clone, Debug, Deserialize)]
struct Exec {
    #[serde(default, deserialize_with = "bounded::first_or_none::<4, _, _>")]
    command: Vec<Word>,
}

#[derive(Clone, Debug, Deserialize)]
struct Word(#[serde(deserialize_with = "bounded::text::<64, _>")] String);

impl Lifecycle {
    /// The `$0` of a `preStop` hook of the form `sh -c SCRIPT NAME`.
    pub fn script_name(&self) -> Option<&str> {
        Some(&self.pre_stop.as_ref()?.exec.as_ref()?.command.get(3)?.0)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: String,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub phase: String,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub reason: String,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub message: String,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub last_transition_time: Option<Timestamp>,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub reason: String,
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerState {
    pub waiting: Option<Detail>,
    pub running: Option<Detail>,
    pub terminated: Option<Detail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Detail {
    #[serde(deserialize_with = "bounded::text::<MAX_TEXT, _>")]
    pub reason: String,
    #[serde(deserialize_with = "bounded::text::<MAX_TERMINATION_MESSAGE, _>")]
    pub message: String,
    pub exit_code: i32,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl Status {
    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }
}

#[test]
fn little_is_kept_of_a_huge_pod() {
    use serde_json::{Map, json};

    let long = "x".repeat(100_000);
    let mut env = vec![json!({ "name": "OTHER", "value": "1" }); 5000];
    env.push(json!({ "name": "EPHEMERAL", "value": long }));
    let mut notes: Map<_, _> =
        (0..5000).map(|number| (format!("garo.tietoevry.com/{number}"), Value::from(""))).collect();
    notes.insert(keys::POOL.into(), "pool".into());
    notes.insert(keys::SCALE_SET.into(), long.as_str().into());
    let mut owners = vec![json!({ "apiVersion": "v1", "kind": "Other", "name": "other", "uid": "1" }); 5000];
    owners.push(json!({ "apiVersion": long, "kind": long, "name": long, "uid": long, "controller": true }));
    let hook = json!({ "exec": { "command": vec![&long; 10] } });
    let status = json!({ "name": long, "state": { "waiting": { "reason": long, "message": long } } });
    let pod = json!({
        "metadata": { "labels": notes, "annotations": notes, "finalizers": vec!["a/b"; 5000], "ownerReferences": owners },
        "spec": { "containers": [{ "name": "runner", "env": env, "lifecycle": { "preStop": hook, "postStart": hook } }] },
        "status": { "message": long, "containerStatuses": [status] },
    });
    let text = pod.to_string();
    let mut kept = None;
    let heap = allocation_counter::measure(|| kept = serde_json::from_str::<WatchedPod>(&text).ok());
    assert!(heap.bytes_current < 25_000, "{heap:?}");
    let (label, facts) = kept.map(|pod| (pod.pool_label().to_owned(), super::PodFacts::from(&pod))).unwrap();
    assert!(label == "pool" && facts.declares_ephemeral && facts.owner == super::Owner::Other);
}
