//! Field types whose schema is written by hand.

use std::borrow::Cow;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Ten years: beyond any real use, and far from overflowing a timestamp.
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(87_600);

/// A duration in Go's syntax. It stays text until the pool is validated, because garo's CRD stores
/// any string here.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct GoDuration(pub String);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration such as 90s, 5m or 1h30m")]
    Syntax(String),
    #[error("{0:?} is negative")]
    Negative(String),
    #[error("{0:?} is longer than ten years")]
    TooLong(String),
}

impl GoDuration {
    pub fn parse(&self) -> Result<SignedDuration, DurationError> {
        let text = || self.0.clone();
        let parsed: kube::core::Duration = self.0.parse().map_err(|_| DurationError::Syntax(text()))?;
        if parsed.is_negative() {
            return Err(DurationError::Negative(text()));
        }
        SignedDuration::try_from(std::time::Duration::from(parsed))
            .ok()
            .filter(|duration| *duration <= MAX_DURATION)
            .ok_or_else(|| DurationError::TooLong(text()))
    }
}

/// Implements `JsonSchema` with a literal schema.
macro_rules! schema {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(GoDuration, {
    "type": "string",
    "maxLength": 64,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^[+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))*)$')",
        "message": "must be a duration such as 90s, 5m or 1h30m, and not negative",
    }],
});

/// A number of spare runners, or a percentage such as `"25%"`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum MinIdle {
    Count(usize),
    Text(String),
}

// No CEL rule: before 1.34 one on an int-or-string is costed as if the text filled a whole request,
// which in a list is over the budget. `minimum` applies to a number and `pattern` to a text.
schema!(MinIdle, {
    "x-kubernetes-int-or-string": true,
    "minimum": 0,
    "pattern": "^[0-9]{1,5}%?$",
});

/// A pod template as raw JSON, so that fields newer than this binary pass through.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct PodTemplate(pub Value);

schema!(PodTemplate, {
    "type": "object",
    "x-kubernetes-preserve-unknown-fields": true,
    "x-kubernetes-validations": [{
        "rule": "has(self.spec) && has(self.spec.containers) && size(self.spec.containers) > 0",
        "message": "spec.containers needs at least one container",
    }],
    "properties": {
        "spec": {
            "description": "The pod's spec; see `kubectl explain pod.spec`.",
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "containers": {
                    "description": "The runner container and its sidecars.",
                    "type": "array",
                    "items": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
                },
            },
        },
    },
});

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

pub(super) fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "items": any_object(generator) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<SignedDuration, DurationError> {
        GoDuration(text.into()).parse()
    }

    #[test]
    fn go_durations_parse() {
        for (text, millis) in [("0", 0), ("0m", 0), ("", 0), ("1h30m", 5_400_000), ("1.5s", 1_500), ("250ms", 250)] {
            assert_eq!(parse(text), Ok(SignedDuration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn bad_durations_are_named() {
        assert_eq!(parse("1d"), Err(DurationError::Syntax("1d".into())));
        assert_eq!(parse("30"), Err(DurationError::Syntax("30".into())));
        assert_eq!(parse("-5m"), Err(DurationError::Negative("-5m".into())));
        assert_eq!(parse("100000h"), Err(DurationError::TooLong("100000h".into())));
    }

    proptest! {
        #[test]
        fn any_text_is_refused_or_in_range(text in "[-+]?([0-9.]{0,30}(ns|µs|ms|s|m|h|\\PC)?){0,4}") {
            if let Ok(duration) = parse(&text) {
                prop_assert!(!duration.is_negative() && duration <= MAX_DURATION);
            }
        }
    }
}
