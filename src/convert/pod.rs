//! Edits of a pod as JSON. Like ARC's own, each gives way to what the user wrote.

use serde_json::{Value, json};

/// Adds `item` to the list `field` of `owner`, unless one there has its name.
pub(super) fn add(owner: &mut Value, field: &str, item: Value) {
    match &mut owner[field] {
        Value::Array(items) if items.iter().any(|other| other["name"] == item["name"]) => {}
        Value::Array(items) => items.push(item),
        unset => *unset = json!([item]),
    }
}

pub(super) fn set_default(owner: &mut Value, field: &str, value: impl Into<Value>) {
    if owner[field].is_null() {
        owner[field] = value.into();
    }
}

pub(super) fn set_variable(container: &mut Value, name: &str, value: impl ToString) {
    add(container, "env", json!({ "name": name, "value": value.to_string() }));
}

pub(super) fn mount(container: &mut Value, volume: &str, path: &str) {
    add(container, "volumeMounts", json!({ "name": volume, "mountPath": path }));
}

/// Takes the container of this name out of the list, or makes one.
pub(super) fn take_container(containers: &mut Vec<Value>, name: &str) -> Value {
    let found = containers.extract_if(.., |container| container["name"] == name).next();
    found.unwrap_or_else(|| json!({ "name": name }))
}

/// ARC's Kubernetes container modes, which refuse a job that has no container.
pub(super) fn use_container_jobs(pool: &mut Value, runner: &mut Value) {
    pool["containerJobs"] = json!({});
    set_variable(runner, "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", true);
}

/// Overrides the script that `containerJobs` would choose.
pub(super) fn use_hooks_at(runner: &mut Value, script: &str) {
    set_variable(runner, "ACTIONS_RUNNER_CONTAINER_HOOKS", script);
}

pub(super) fn has(owner: &Value, field: &str, name: &str) -> bool {
    owner[field].as_array().is_some_and(|items| items.iter().any(|item| item["name"] == name))
}

pub(super) fn note_grace_period(source: &mut super::source::Source, pod_spec: &Value) {
    if !pod_spec["terminationGracePeriodSeconds"].is_null() {
        source.note("terminationGracePeriodSeconds cuts the job guard's wait short: consider drainTimeout instead");
    }
}

pub(super) fn work_claim(claim: Value) -> Value {
    json!({ "name": "work", "ephemeral": { "volumeClaimTemplate": { "spec": claim } } })
}
