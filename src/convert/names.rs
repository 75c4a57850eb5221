//! The names that Kubernetes accepts, and that no two pools may share.

use serde_json::Value;

use super::input::may_share_namespace;

/// A scale set's name can have capitals, dots and underscores.
pub(super) fn for_pool(scale_set: &str) -> Option<String> {
    let name = scale_set.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    Some(name.trim_matches('-').to_owned()).filter(|name| !name.is_empty())
}

pub(super) fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |character| matches!(character, 'a'..='z' | '0'..='9' | '-'))
}

fn is_word(text: &str, is_legal: impl Fn(char) -> bool) -> bool {
    let is_end = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_end) && text.ends_with(is_end) && text.chars().all(is_legal)
}

pub(super) fn check(pool: &Value, others: &[Value]) -> Result<(), String> {
    fn key(pool: &Value) -> (&str, Option<&str>) {
        (pool["metadata"]["name"].as_str().unwrap_or_default(), pool["metadata"]["namespace"].as_str())
    }
    let (name, namespace) = key(pool);
    if name.len() > 253 || !name.split('.').all(is_dns_label) {
        return Err(format!("{name:?} is not a name: use up to 253 lower-case letters, digits, dashes and dots"));
    }
    if let Some(namespace) = namespace.filter(|namespace| namespace.len() > 63 || !is_dns_label(namespace)) {
        return Err(format!("{namespace:?} is not a namespace: use up to 63 lower-case letters, digits and dashes"));
    }
    if others.iter().map(key).any(|(other, its)| other == name && may_share_namespace(namespace, its)) {
        return Err(format!("the input has a pool {name} already: convert this one apart, and rename its pool"));
    }
    Ok(())
}
