//! A spec that is too large to hold, and the few bytes that are held in its place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A pool holds a few copies of its template, and a burst holds one for each pod that waits to be created.
const MAX_BYTES: usize = 256 << 10;
/// Decoded, a value of five bytes can take 700.
const MAX_VALUES: usize = 20_000;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Oversize {
    /// The field that takes up the most.
    pub field: String,
    pub why: String,
}

/// The CRD has no field `oversize`, so no stored spec looks like this.
#[derive(Deserialize, Serialize)]
struct StandIn {
    oversize: Oversize,
    /// This field is kept because `pause` reads it back.
    paused: bool,
}

impl Oversize {
    /// Why a spec, or the one that it stands in for, is refused.
    pub fn of(spec: &str) -> Option<Self> {
        StandIn::of(spec).or_else(|| serde_json::from_str(spec).ok()).map(|stand_in| stand_in.oversize)
    }

    /// What to hold in place of `spec`, if that is too large.
    pub(super) fn stand_in(spec: &str) -> Option<String> {
        serde_json::to_string(&StandIn::of(spec)?).ok()
    }
}

impl StandIn {
    fn of(spec: &str) -> Option<Self> {
        type Measure = fn(&str) -> usize;
        let limits: [(Measure, _, _); 2] = [(str::len, MAX_BYTES, "bytes"), (count_values, MAX_VALUES, "values")];
        let (measure, limit, unit) = limits.into_iter().find(|(measure, limit, _)| measure(spec) > *limit)?;
        let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(spec).unwrap_or_default();
        let largest = fields.iter().max_by_key(|(_, value)| measure(value.get()));
        let oversize = Oversize {
            field: largest.map_or("*", |(field, _)| field).to_owned(),
            why: format!("it brings the spec to {} {unit} of JSON, over the limit of {limit}", measure(spec)),
        };
        Some(Self { oversize, paused: fields.get("paused").is_some_and(|paused| paused.get() == "true") })
    }
}

/// The strings, numbers, lists and objects in JSON text, at any depth. An empty list or object counts twice.
pub(crate) fn count_values(json: &str) -> usize {
    let mut count = 1;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[test]
fn values_are_counted_outside_strings_only() {
    assert_eq!(count_values(r#"{"a,[":[1,"\",{","\\"],"b":{"c":null}}"#), 7);
}
