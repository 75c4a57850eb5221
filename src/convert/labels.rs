//! The labels that ARC puts on its pods, which spread rules and affinities select.

use serde_json::{Map, Value, json};

use super::{Source, names::is_label_value, pod::Pod, source::is_tools, values::merge};
use crate::crd::keys;

const SET_NAME: &str = "actions.github.com/scale-set-name";
const SET_NAMESPACE: &str = "actions.github.com/scale-set-namespace";
/// These labels get their values from the release or the controller, so the input does not have them.
const UNKNOWABLE: [&str; 5] =
    [SET_NAMESPACE, "app.kubernetes.io/version", "app.kubernetes.io/managed-by", "helm.sh/chart", "pod-template-hash"];
/// The value of each of these labels is the name of the pod's owner, which becomes the pool's name.
const OWNERS: [&str; 2] = ["runner-deployment-name", "runnerset-name"];
const OTHERS_OF_RUNNERS: [&str; 4] = [
    "actions-runner",
    "actions-runner-controller/inject-registration-token",
    "runner-template-hash",
    "pod-template-hash",
];

/// Gives a scale set's pod the labels of the set, and those of ARC's that its spec refers to. `inherited` is the
/// metadata of the objects between the set and the pod, each of which gives way to what was there before.
pub(super) fn of_scale_set(
    source: &mut Source,
    pod: &mut Pod,
    pool: &Value,
    (set_name, set_labels): (&str, Map<String, Value>),
    inherited: [Value; 2],
) {
    let arcs = [
        (SET_NAME, Some(set_name)),
        (SET_NAMESPACE, source.namespace.as_deref()),
        ("actions.github.com/enterprise", pool["enterprise"].as_str()),
        ("actions.github.com/organization", pool["organization"].as_str()),
        ("actions.github.com/repository", pool["repository"].as_str()),
        ("app.kubernetes.io/part-of", Some("gha-runner-scale-set")),
        ("app.kubernetes.io/component", Some("runner")),
        ("actions-ephemeral-runner", Some("True")),
    ];
    let arcs: Map<_, _> = arcs
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|value| is_label_value(value))?.into())))
        .collect();
    let spec = pod.spec_text();
    let is_wanted = |key: &str| key == SET_NAME || spec.contains(key);
    let mut labels: Map<_, _> = set_labels.into_iter().filter(|(key, _)| !is_tools(key) || is_wanted(key)).collect();
    labels.extend(arcs.into_iter().filter(|(key, _)| is_wanted(key)));

    let mut metadata = json!({});
    for more in inherited.into_iter().rev().chain([json!({ "labels": labels }), pod.metadata.take()]) {
        let fields = more.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null());
        merge(&mut metadata, fields.map(|(name, field)| (name.clone(), field.clone())).collect::<Map<_, _>>().into());
    }
    note_lost(source, UNKNOWABLE.into_iter().filter(|key| spec.contains(key) && metadata["labels"][key].is_null()));
    source.note(format!(
        "of ARC's own labels, the pod has only {SET_NAME} and those that its template refers to: check what else \
         selects runner pods, such as a NetworkPolicy"
    ));
    pod.metadata = metadata;
}

/// ARC's older controller manages any pod with one of its labels, so here the rules change and the labels do not.
pub(super) fn of_runner(source: &mut Source, pod: &mut Pod) {
    let mut rules = String::new();
    for field in ["topologySpreadConstraints", "affinity"] {
        if let Some(rule) = pod.spec.get_mut(field) {
            rules += &rule.to_string();
            select_pool(rule);
        }
    }
    let is_selected = |key: &&str| rules.contains(&format!("\"{key}\""));
    for key in OWNERS.into_iter().filter(is_selected) {
        source.note(format!("the template's rules select {} in place of ARC's label {key}", keys::POOL));
    }
    note_lost(source, OTHERS_OF_RUNNERS.into_iter().filter(is_selected));
}

fn select_pool(rule: &mut Value) {
    match rule {
        Value::Object(fields) => {
            fields.values_mut().for_each(select_pool);
            if let Some(name) = OWNERS.iter().find_map(|key| fields.remove(*key)) {
                fields.insert(keys::POOL.into(), name);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(select_pool),
        Value::String(key) if OWNERS.contains(&key.as_str()) => *key = keys::POOL.into(),
        _ => {}
    }
}

fn note_lost<'a>(source: &mut Source, lost: impl Iterator<Item = &'a str>) {
    for key in lost {
        source.note(format!("the template refers to ARC's label {key}, which the pod lacks: use {}", keys::POOL));
    }
}
