//! Checks `containerJobs`, and works out whether a job without `container:` is refused.

use serde::Deserialize;
use serde_json::Value;

use super::{
    SpecError,
    template::{Template, check_job_pod_template},
};
use crate::crd::{ContainerJobs, PoolSpec};

pub(crate) const REQUIRE_VARIABLE: &str = "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER";

pub(super) fn parse(spec: &PoolSpec) -> Result<Option<ContainerJobs>, SpecError> {
    let Some(written) = &spec.container_jobs else { return Ok(None) };
    if spec.docker.is_some() {
        return Err(SpecError::new(
            "containerJobs",
            "the hooks take Docker's place, so set containerJobs or docker, not both",
        ));
    }
    let mut volumes = spec.pod_template_spec.0["spec"]["volumes"].as_array().into_iter().flatten();
    if written.work_volume.is_some() && volumes.any(|volume| volume["name"] == "work") {
        return Err(SpecError::new(
            "containerJobs.workVolume",
            "it makes the volume `work`, so take that out of podTemplateSpec",
        ));
    }
    if let Some(template) = &written.pod_template {
        check_job_pod_template(template).map_err(|why| SpecError::new("containerJobs.podTemplate", why))?;
    }
    Ok(Some(written.clone()))
}

/// The template's own variable wins over the field, as it does in the pod.
pub(super) fn requires_job_container(spec: &PoolSpec) -> bool {
    let Ok(mut template) = Template::deserialize(&spec.pod_template_spec.0) else { return false };
    let own: Vec<_> = template.spec.runner().env.iter().filter(|it| it["name"] == REQUIRE_VARIABLE).collect();
    if own.is_empty() {
        spec.container_jobs.as_ref().is_some_and(|it| it.require_job_container != Some(false))
    } else {
        own.into_iter().all(is_surely_true)
    }
}

/// A value from a ConfigMap, or with a `$(NAME)` in it, cannot be known here, and so counts as false.
pub(crate) fn is_surely_true(variable: &Value) -> bool {
    variable["value"]
        .as_str()
        .is_some_and(|value| ["1", "true", "$true"].iter().any(|word| value.eq_ignore_ascii_case(word)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::pool;

    #[test]
    fn steps_can_read_secrets_unless_a_job_container_is_surely_required() {
        let set = |value: &str| json!({ "name": REQUIRE_VARIABLE, "value": value });
        let unknown =
            json!({ "name": REQUIRE_VARIABLE, "valueFrom": { "configMapKeyRef": { "name": "c", "key": "k" } } });
        let off = json!({ "requireJobContainer": false });
        for (settings, env, can_read) in [
            (json!(null), json!([set("false")]), false),
            (json!({}), json!([]), false),
            (json!({}), json!([set("True")]), false),
            (off.clone(), json!([set("1")]), false),
            (off, json!([]), true),
            (json!({ "requireJobContainer": true }), json!([set("false")]), true),
            (json!({}), json!([set("yes")]), true),
            (json!({}), json!([set("$(OTHER)")]), true),
            (json!({}), json!([set("true"), set("")]), true),
            (json!({}), json!([unknown]), true),
        ] {
            let containers = json!([{ "name": "side", "env": [set("true")] }, { "name": "runner", "env": env }]);
            let spec =
                json!({ "containerJobs": settings, "podTemplateSpec": { "spec": { "containers": containers } } });
            assert_eq!(pool(spec.clone()).steps_can_read_secrets(), can_read, "{spec}");
        }
    }

    #[test]
    fn an_unset_requirement_is_no_part_of_the_revision() {
        let unset = pool(json!({ "containerJobs": {} }));
        assert_eq!(json!(unset.container_jobs), json!({}), "an upgrade would replace every pod");
        assert_ne!(pool(json!({ "containerJobs": { "requireJobContainer": false } })).revision, unset.revision);
    }
}
