//! No credential that `doctor` reads is ever in a message. But an admission policy or a kubelet can
//! quote the pod, and people do write secrets into templates.

use serde_json::Value;

/// Shorter values are words such as `true`, which a message has for other reasons too.
const MIN_SECRET: usize = 8;

const MASK: &str = "[redacted]";

/// `text` without the values of the variables, or the commands and arguments, in a pool's `spec`.
pub(super) fn redact(text: &str, spec: &str) -> String {
    let spec: Value = serde_json::from_str(spec).unwrap_or_default();
    let mut values = Vec::new();
    collect(&spec, &mut values);
    // A message has a value on one line, perhaps with escapes, and so not always whole.
    let is_break = |character: char| character.is_whitespace() || "\"\\".contains(character);
    values.extend(values.clone().into_iter().flat_map(|value| value.split(is_break)));
    // A value that is public in the spec anyway, such as the organization, is needed to read the report.
    let is_public = |value: &str| spec.as_object().into_iter().flatten().any(|(_, field)| field == value);
    values.retain(|value| value.len() >= MIN_SECRET && !is_public(value));
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.into_iter().fold(text.to_owned(), |text, value| without_cut_start(&text.replace(value, MASK), value))
}

/// A long message is cut, and can end in the first part of a value.
fn without_cut_start(text: &str, value: &str) -> String {
    let mut starts = (MIN_SECRET..value.len().min(text.len())).rev().filter_map(|length| value.get(..length));
    let cut = starts.find(|start| text.contains(&format!("{start}...")));
    cut.map_or_else(|| text.to_owned(), |start| text.replace(start, MASK))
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
fn a_value_is_hidden_on_one_line_and_cut_short() {
    let spec = r#"{"env": [{"value": "first-line\nsecond-line"}, {"value": "a-very-long-password"}]}"#;
    assert_eq!(redact("first-line second-line, a-very-long...", spec), "[redacted] [redacted], [redacted]...");
}

#[test]
fn what_a_template_passes_to_its_containers_is_hidden() {
    let spec = r#"{"organization": "acme-labs", "podTemplateSpec": {"spec": {"initContainers": [{
        "args": ["--password=swordfish"],
        "env": [{"value": "swordfish"}, {"value": "true"}, {"value": "acme-labs"}]}]}}}"#;
    let redacted = redact("acme-labs: true, swordfish, --password=swordfish", spec);
    assert_eq!(redacted, "acme-labs: true, [redacted], [redacted]");
}
