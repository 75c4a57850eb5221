//! A document that is being converted, and what is left of it.

use std::fmt::{self, Display};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::problem::excerpt;

/// They say nothing that the user chose.
const SERVERS_FIELDS: [&str; 10] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.uid",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.creationTimestamp",
    "metadata.managedFields",
    "metadata.finalizers",
    "metadata.selfLink",
];
/// With such a label or annotation, the pool would look like another tool's to prune or to count.
const TOOLS_MARKS: [&str; 7] = [
    "app.kubernetes.io/",
    "helm.sh/",
    "meta.helm.sh/",
    "argocd.argoproj.io/",
    "kubectl.kubernetes.io/",
    "actions.github.com/",
    "actions-runner",
];

/// Paths have dots between fields and indexes: `spec.metrics.0.type`.
pub(super) struct Source {
    pub kind: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    rest: Value,
    notes: Vec<String>,
}

impl Source {
    pub fn new(document: Value) -> Self {
        let kind = document["kind"].as_str().unwrap_or_default().into();
        let mut source = Self { kind, name: None, namespace: None, rest: document, notes: Vec::new() };
        source.name = source.take("metadata.name");
        source.namespace = source.take("metadata.namespace");
        for field in SERVERS_FIELDS {
            source.take::<Value>(field);
        }
        source
    }

    pub fn peek(&self, path: &str) -> &Value {
        self.rest.pointer(&pointer(path)).unwrap_or(&Value::Null)
    }

    /// Removes a field and returns it. One of another type than `T` stays, to be reported.
    pub fn take<T: DeserializeOwned>(&mut self, path: &str) -> Option<T> {
        let field = self.rest.pointer_mut(&pointer(path)).filter(|field| !is_empty(field))?;
        // Helm's values often have numbers and booleans in quotes.
        let unquoted = || serde_json::from_str(field.as_str()?).ok();
        let value = T::deserialize(&*field).ok().or_else(unquoted)?;
        *field = Value::Null;
        Some(value)
    }

    pub fn take_list(&mut self, path: &str) -> Vec<Value> {
        let objects: Vec<Map<String, Value>> = self.take(path).unwrap_or_default();
        objects.into_iter().map(Value::Object).collect()
    }

    /// The pool's metadata, with the labels and annotations under `prefix`.
    pub fn metadata(&mut self, prefix: &str) -> Result<Value, String> {
        let mut metadata = json!({ "name": self.name.as_ref().ok_or("it has no name")?, "namespace": self.namespace });
        for part in ["labels", "annotations"] {
            let Some(Value::Object(marks)) = self.rest.pointer_mut(&pointer(&format!("{prefix}{part}"))) else {
                continue;
            };
            let is_tools = |(key, _): &(String, Value)| TOOLS_MARKS.iter().any(|tool| key.starts_with(tool));
            let (tools, users): (Map<_, _>, Map<_, _>) = std::mem::take(marks).into_iter().partition(is_tools);
            *marks = tools;
            metadata[part] = json!(Some(users).filter(|users| !users.is_empty()));
        }
        Ok(metadata)
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn into_notes(self) -> Vec<String> {
        let mut left = Vec::new();
        leftovers(&self.rest, "", &mut left);
        let left = left.into_iter().map(|path| format!("not carried over: {path}"));
        self.notes.iter().cloned().chain(left).map(|note| excerpt(&format!("{self}: {note}"), 1000)).collect()
    }
}

impl Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind.is_empty() { "values" } else { &self.kind };
        match &self.name {
            Some(name) => write!(out, "{kind} {name}"),
            None => out.write_str(kind),
        }
    }
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

/// Charts and Go write these for what is unset.
fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn leftovers(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            fields.iter().for_each(|(name, field)| leftovers(field, &format!("{path}{dot}{name}"), found));
        }
        Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_null()) => {
            items.iter().enumerate().for_each(|(index, item)| leftovers(item, &format!("{path}[{index}]"), found));
        }
        value if is_empty(value) => {}
        _ => found.push(path.into()),
    }
}
