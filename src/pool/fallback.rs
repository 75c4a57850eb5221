//! A pool's second placement.

use jiff::SignedDuration;
use serde_json::json;

use super::{PodTemplate, SpecError, names, parse::duration};
use crate::crd::{PoolSpec, keys};

const DEFAULT_AFTER: SignedDuration = SignedDuration::from_mins(3);
/// The scheduler is given this long at least.
const MIN_AFTER: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// The placement that the pool's template has.
    #[default]
    Primary,
    Fallback,
}

#[derive(Clone, Debug)]
pub struct Fallback {
    pub after: SignedDuration,
}

impl Fallback {
    /// Also returns the pool's template with this placement. That has a revision of its own, so that editing the
    /// fallback replaces no other pods. The pool's template must have been checked.
    pub(super) fn parse(spec: &PoolSpec, primary_revision: &str) -> Result<Option<(Self, PodTemplate)>, SpecError> {
        let Some(written) = &spec.fallback else { return Ok(None) };
        let mut placement = json!({
            "nodeSelector": written.node_selector,
            "tolerations": written.tolerations,
            "affinity": written.affinity,
        });
        placement.sort_all_objects();
        let fields: Vec<_> =
            placement.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).collect();
        if fields.is_empty() {
            return Err(SpecError::new(
                "fallback",
                "set nodeSelector, tolerations or affinity; an empty one lifts the template's",
            ));
        }
        let mut template = spec.pod_template_spec.0.clone();
        let labels = template.pointer("/metadata/labels").filter(|labels| labels.is_object()).cloned();
        if !template["metadata"].is_object() {
            template["metadata"] = json!({});
        }
        template["metadata"]["labels"] = labels.unwrap_or_default();
        template["metadata"]["labels"][keys::FALLBACK] = "true".into();
        for (field, value) in &fields {
            template["spec"][field.as_str()] = (*value).clone();
        }
        let after = duration("fallback.after", written.after.as_ref())?.unwrap_or(DEFAULT_AFTER).max(MIN_AFTER);
        let revision = names::hash(&json!([primary_revision, fields]).to_string(), 10).into();
        Ok(Some((Self { after }, PodTemplate { placement: Placement::Fallback, revision, json: template.to_string() })))
    }
}

#[test]
fn each_field_that_is_set_replaces_the_templates_and_no_primary_pod_is_replaced() {
    use crate::fixtures::{pool, try_pool};

    let spot = json!({ "nodeSelector": { "kind": "spot", "os": "linux" }, "tolerations": [{ "key": "spot" }], "containers": [{ "name": "r" }] });
    let with = |fallback| json!({ "podTemplateSpec": { "metadata": null, "spec": spot }, "fallback": fallback });
    let on_demand = pool(with(json!({ "nodeSelector": { "kind": "on-demand" } })));
    let template = on_demand.template_for(Placement::Fallback);
    let pod: serde_json::Value = serde_json::from_str(&template.json).unwrap();
    assert_eq!(
        (&pod["spec"]["nodeSelector"], &pod["spec"]["tolerations"]),
        (&json!({ "kind": "on-demand" }), &spot["tolerations"])
    );
    assert_eq!(on_demand.revision, pool(with(json!(null))).revision);
    assert_eq!(&*template.revision, "s8tqzjl5hm", "an upgrade would replace every such pod");
    assert!(pool(with(json!({ "nodeSelector": {} }))).template_of(&template.revision).is_none());
    assert!(try_pool(with(json!({ "after": "1m" }))).unwrap_err().to_string().starts_with("spec.fallback: set"));
}
