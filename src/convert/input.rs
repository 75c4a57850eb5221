//! The documents of a file, and what a Secret or ConfigMap among them holds.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

/// The objects in YAML or JSON, with lists opened.
pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    fn open(document: Value) -> Vec<Value> {
        match document {
            Value::Array(items) => items.into_iter().flat_map(open).collect(),
            mut list if list["items"].is_array() => open(list["items"].take()),
            object => vec![object],
        }
    }
    let options = serde_saphyr::options! {
        // As Helm and kubectl read `defaultMode: 0755` and a repeated key.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // The parser limits the comments that it keeps.
        emit_comments: false,
        // A snippet could show a credential.
        with_snippet: false,
    };
    let documents: Result<_, _> = serde_saphyr::read_with_options(&mut bytes.as_ref(), options).collect();
    Ok(open(Value::Array(documents.map_err(|error| error.to_string())?)))
}

/// An object that names no namespace may be applied to any.
pub(super) fn may_share_namespace(one: Option<&str>, other: Option<&str>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

pub(super) fn is_in(object: &Value, namespace: Option<&str>) -> bool {
    may_share_namespace(object["metadata"]["namespace"].as_str(), namespace)
}

/// The text under `key` in a Secret or ConfigMap.
pub(super) fn data(object: &Value, key: &str) -> Option<String> {
    text(&object["stringData"][key]).or_else(|| {
        let written = text(&object["data"][key])?;
        if object["kind"] != "Secret" {
            return Some(written);
        }
        String::from_utf8(BASE64_STANDARD.decode(written.split_whitespace().collect::<String>()).ok()?).ok()
    })
}

/// A scalar as a chart's template prints it, unless that is empty.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
