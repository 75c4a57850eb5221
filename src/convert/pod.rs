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

/// ARC's `kubernetes` container mode, in which the script `hooks` runs each job container as a pod.
pub(super) fn use_container_hooks(runner: &mut Value, hooks: &str) {
    set_variable(runner, "ACTIONS_RUNNER_CONTAINER_HOOKS", hooks);
    set_variable(runner, "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", true);
    let pod_name = json!({ "fieldRef": { "fieldPath": "metadata.name" } });
    add(runner, "env", json!({ "name": "ACTIONS_RUNNER_POD_NAME", "valueFrom": pod_name }));
}

pub(super) fn note_grace_period(source: &mut super::source::Source, pod_spec: &Value) {
    if !pod_spec["terminationGracePeriodSeconds"].is_null() {
        source.note("terminationGracePeriodSeconds cuts the job guard's wait short: consider drainTimeout instead");
    }
}

pub(super) fn work_claim(claim: Value) -> Value {
    json!({ "name": "work", "ephemeral": { "volumeClaimTemplate": { "spec": claim } } })
}
