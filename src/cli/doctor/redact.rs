//! No credential that `doctor` reads is ever in a message. But an admission policy or a kubelet can
//! quote the pod, and people do write secrets into templates.

use serde_json::Value;

/// Shorter values are words such as `true`, which a message has for other reasons too.
const SHORTEST_SECRET: usize = 8;

/// `text` without the values of the variables, or the commands and arguments, in a pool's `spec`.
pub(super) fn redact(text: &str, spec: &str) -> String {
    let spec: Value = serde_json::from_str(spec).unwrap_or_default();
    let mut values = Vec::new();
    collect(&spec, &mut values);
    // A value that is public in the spec anyway, such as the organization, is needed to read the report.
    let is_public = |value: &str| spec.as_object().into_iter().flatten().any(|(_, field)| field == value);
    values.retain(|value| value.len() >= SHORTEST_SECRET && !is_public(value));
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.into_iter().fold(text.to_owned(), |text, value| text.replace(value, "[redacted]"))
}

fn collect<'a>(node: &'a Value, values: &mut Vec<&'a str>) {
    let list = |field| node.get(field).and_then(Value::as_array).into_iter().flatten();
    values.extend(list("env").filter_map(|variable| variable["value"].as_str()));
    values.extend(list("command").chain(list("args")).filter_map(Value::as_str));
    match node {
        Value::Object(fields) => fields.values().for_each(|field| collect(field, values)),
        Value::Array(items) => items.iter().for_each(|item| collect(item, values)),
        _ => {}
    }
}

#[test]
fn what_a_template_passes_to_its_containers_is_hidden() {
    let spec = r#"{"organization": "acme-labs", "podTemplateSpec": {"spec": {"initContainers": [{
        "args": ["--password=swordfish"],
        "env": [{"value": "swordfish"}, {"value": "true"}, {"value": "acme-labs"}]}]}}}"#;
    let redacted = redact("acme-labs: true, swordfish, --password=swordfish", spec);
    assert_eq!(redacted, "acme-labs: true, [redacted], [redacted]");
}
