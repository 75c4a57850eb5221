//! Limits on single fields, far above real use. The CRD does not have them, so that a stored pool stays editable.

use serde_json::Value;

use super::SpecError;
use crate::crd::{PoolSpec, count_values};

/// Labels are counted after they are split at commas. GitHub gives a runner 100.
pub(super) const MAX_LABELS: usize = 256;
/// A `Token` pod has two copies of its labels.
const MAX_LABEL_BYTES: usize = 32 << 10;
/// The job guard adds a hook to each container.
const MAX_CONTAINERS: usize = 100;
const MAX_SCHEDULES: usize = 64;
/// Names are copied into URLs, the status and every pod's annotations.
const MAX_NAME_BYTES: usize = 500;
/// The job's pod's template goes into an annotation of each pod.
const MAX_CONTAINER_JOBS_BYTES: usize = 32 << 10;
/// A pool holds `docker` in decoded form, which takes far more memory than its text.
const MAX_DOCKER_VALUES: usize = 500;

pub(super) fn check(spec: &PoolSpec) -> Result<(), SpecError> {
    at_most("labels", spec.labels.iter().flatten().map(String::len).sum(), MAX_LABEL_BYTES, "bytes")?;

    for field in ["containers", "initContainers"] {
        let count = spec.pod_template_spec.0["spec"].get(field).and_then(Value::as_array).map_or(0, Vec::len);
        at_most(&format!("podTemplateSpec.spec.{field}"), count, MAX_CONTAINERS, "containers")?;
    }
    let docker = serde_json::to_string(&spec.docker).unwrap_or_default();
    at_most("docker", count_values(&docker), MAX_DOCKER_VALUES, "values")?;

    let container_jobs = serde_json::to_string(&spec.container_jobs).unwrap_or_default();
    at_most("containerJobs", container_jobs.len(), MAX_CONTAINER_JOBS_BYTES, "bytes")?;

    let schedules = spec.schedules.as_deref().unwrap_or_default();
    at_most("schedules", schedules.len(), MAX_SCHEDULES, "entries")?;
    for (index, schedule) in schedules.iter().enumerate() {
        at_most(&format!("schedules[{index}].name"), schedule.name.len(), MAX_NAME_BYTES, "bytes")?;
    }

    let names = [
        ("runnerGroup", spec.runner_group.as_ref()),
        ("scaleSetName", spec.scale_set_name.as_ref()),
        ("githubUrl", spec.github_url.as_ref()),
        ("tokenRef.name", spec.token_ref.as_ref().map(|token| &token.name)),
        ("tokenRef.key", spec.token_ref.as_ref().map(|token| &token.key)),
        ("appRef.name", spec.app_ref.as_ref().map(|app| &app.name)),
    ];
    names.into_iter().try_for_each(|(field, name)| at_most(field, name.map_or(0, String::len), MAX_NAME_BYTES, "bytes"))
}

pub(super) fn at_most(field: &str, count: usize, limit: usize, unit: &str) -> Result<(), SpecError> {
    if count <= limit {
        return Ok(());
    }
    Err(SpecError::new(field, format!("it has {count} {unit}, over the limit of {limit}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{stored_pool, try_pool};

    fn template(spec: Value) -> Value {
        json!({ "podTemplateSpec": { "spec": spec } })
    }

    fn window(name: &str) -> Value {
        json!({ "name": name, "start": "1:00", "end": "2:00" })
    }

    #[test]
    fn each_limit_is_allowed_and_one_more_is_refused_by_name() {
        type Spec = fn(usize) -> Value;
        let cases: [(&str, usize, Spec); 9] = [
            ("labels", 256, |n| json!({ "labels": [(0..n).map(|n| format!("l{n},L{n},")).collect::<String>()] })),
            ("labels", 32_768, |n| json!({ "labels": ["l".repeat(n)] })),
            ("podTemplateSpec.spec.containers", 100, |n| {
                template(json!({ "containers": vec![json!({ "name": "c" }); n] }))
            }),
            ("podTemplateSpec.spec.initContainers", 100, |n| {
                template(json!({ "containers": [{ "name": "c" }], "initContainers": vec![json!({}); n] }))
            }),
            ("docker", 500, |n| json!({ "docker": { "args": vec!["-D"; n - 2] } })),
            ("schedules", 64, |n| json!({ "schedules": vec![window("w"); n] })),
            ("schedules[0].name", 500, |n| json!({ "schedules": [window(&"w".repeat(n))] })),
            ("runnerGroup", 500, |n| json!({ "runnerGroup": "g".repeat(n) })),
            ("scaleSetName", 500, |n| json!({ "scaleSetName": "s".repeat(n) })),
        ];
        for (field, limit, spec) in cases {
            try_pool(spec(limit)).unwrap();
            let error = try_pool(spec(limit + 1)).unwrap_err();
            assert!(error.field == field && error.why.ends_with(&format!("limit of {limit}")), "{error}");
        }
    }

    #[test]
    fn a_template_of_100_kb_keeps_its_revision() {
        let env: Vec<_> = (0..2500).map(|n| json!({ "name": format!("VARIABLE_{n}"), "value": "value" })).collect();
        let pool = try_pool(template(json!({ "containers": [{ "name": "runner", "env": env }] }))).unwrap();
        assert!(pool.primary_template().json.len() > 100_000);
        assert_eq!(pool.revision, "nq85zk5pd4");
    }

    #[test]
    fn an_oversized_spec_is_not_held_and_names_its_largest_field() {
        for (spec, field, limit) in [
            (json!({ "labels": ["a,".repeat(180_000)] }), "labels", "bytes of JSON, over the limit of 262144"),
            (template(json!({ "x": vec![0; 20_000] })), "podTemplateSpec", "values of JSON, over the limit of 20000"),
        ] {
            assert!(stored_pool(spec.clone()).spec.len() < 200);
            let error = try_pool(spec).unwrap_err();
            assert!(error.field == field && error.why.ends_with(limit), "{error}");
        }
    }
}
