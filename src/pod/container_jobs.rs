//! Sets up the container hooks of the official image, which run a `container:` job in a pod of its own.

use serde_json::json;

use super::{
    docker::WORK,
    marks,
    template::{JobPodTemplate, Template},
};
use crate::{
    crd::{ContainerJobs, keys},
    pool::{Pool, container_jobs::REQUIRE_VARIABLE},
};

pub(crate) const HOOKS_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOKS";
const HOOKS_WITH_VOLUME: &str = "/home/runner/k8s/index.js";
const HOOKS_WITHOUT_VOLUME: &str = "/home/runner/k8s-novolume/index.js";
/// The hooks mount the claim `<pod>-work`, which is what Kubernetes calls that of an ephemeral volume of this name.
const WORK_VOLUME: &str = "work";
const TEMPLATE_VOLUME: &str = "job-pod-template";
const TEMPLATE_DIRECTORY: &str = "/etc/job-pod-template";
const TEMPLATE_FILE: &str = "template.yaml";
const PULL_SECRETS: &str = "imagePullSecrets";

pub(super) fn add(
    Template { metadata, spec, .. }: &mut Template,
    pool: &Pool,
    settings: &ContainerJobs,
    name: &str,
) -> serde_json::Result<()> {
    let mut job_pod: JobPodTemplate =
        settings.pod_template.clone().map(serde_json::from_value).transpose()?.unwrap_or_default();
    let job_pod_has_secrets = settings.pod_template.as_ref().is_some_and(|it| !it["spec"][PULL_SECRETS].is_null());
    let can_pull_runner_image = job_pod_has_secrets || !spec.rest.contains_key(PULL_SECRETS);
    marks::mark_job_pod(&mut job_pod.metadata);
    job_pod.metadata.labels.insert(keys::JOB_POD_OF.into(), pool.names.label.clone());
    // The downward API makes a file of the annotation, so there is no ConfigMap to make or to remove. JSON is YAML.
    metadata.annotations.insert(keys::JOB_POD_TEMPLATE.into(), serde_json::to_string(&job_pod)?);
    let annotation = json!({ "fieldPath": format!("metadata.annotations['{}']", keys::JOB_POD_TEMPLATE) });
    spec.volumes.push(json!({ "name": TEMPLATE_VOLUME, "downwardAPI": { "items": [{ "path": TEMPLATE_FILE, "fieldRef": annotation }] } }));

    if let Some(mut claim) = settings.work_volume.clone().filter(|claim| claim.is_object()) {
        if claim["accessModes"].is_null() {
            claim["accessModes"] = json!(["ReadWriteOnce"]);
        }
        spec.volumes.push(json!({ "name": WORK_VOLUME, "ephemeral": { "volumeClaimTemplate": { "spec": claim } } }));
        spec.runner().mount(WORK_VOLUME, WORK);
        spec.default_fs_group();
    }
    let runner = spec.runner();
    runner.mount(TEMPLATE_VOLUME, TEMPLATE_DIRECTORY);
    runner.default_env("ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE", &format!("{TEMPLATE_DIRECTORY}/{TEMPLATE_FILE}"));
    runner.default_env("ACTIONS_RUNNER_POD_NAME", name);
    runner.default_env(REQUIRE_VARIABLE, &pool.requires_job_container.to_string());
    runner.default_env(
        HOOKS_VARIABLE,
        if settings.work_volume.is_some() { HOOKS_WITH_VOLUME } else { HOOKS_WITHOUT_VOLUME },
    );
    // Without a volume the hooks copy the runner's tools from an image, by default one that a mirror may not have.
    if can_pull_runner_image
        && let Some(image) = runner.rest.get("image").and_then(|image| image.as_str()).map(String::from)
    {
        runner.default_env("ACTIONS_RUNNER_IMAGE", &image);
    }
    Ok(())
}
