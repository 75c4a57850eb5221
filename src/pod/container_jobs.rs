//! Sets up the container hooks of the official image, which run a `container:` job in a pod of its own.

use serde_json::json;

use super::{
    docker::WORK,
    job_pod_template,
    template::{Container, Template},
};
use crate::{
    crd::{ContainerJobs, keys},
    pool::{Pool, container_jobs::REQUIRE_VARIABLE},
};

pub(crate) const HOOKS_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOKS";
pub(crate) const TEMPLATE_VARIABLE: &str = "ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE";
const IMAGE_VARIABLE: &str = "ACTIONS_RUNNER_IMAGE";
/// What the hooks take when the variable is not set.
const DEFAULT_IMAGE: &str = "ghcr.io/actions/actions-runner:latest";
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
    let job_pod_has_secrets = settings.pod_template.as_ref().is_some_and(|it| !it["spec"][PULL_SECRETS].is_null());
    let can_pull_runner_image = job_pod_has_secrets || !spec.rest.contains_key(PULL_SECRETS);
    // The downward API makes a file of the annotation, so there is no ConfigMap to make or to remove. JSON is YAML.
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
    runner.default_env(TEMPLATE_VARIABLE, &job_pod_template_file());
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
        runner.default_env(IMAGE_VARIABLE, &image);
    }

    let mut job_pod = job_pod_template::of(pool, settings)?;
    if value_of(runner, HOOKS_VARIABLE, "") == Some(HOOKS_WITHOUT_VOLUME)
        && let Some(image) = value_of(runner, IMAGE_VARIABLE, DEFAULT_IMAGE)
    {
        job_pod_template::replace_init_container(&mut job_pod.spec, image);
    }
    metadata.annotations.insert(keys::JOB_POD_TEMPLATE.into(), serde_json::to_string(&job_pod)?);
    Ok(())
}

/// Where the runner's container has the template of the job's pod.
pub(crate) fn job_pod_template_file() -> String {
    format!("{TEMPLATE_DIRECTORY}/{TEMPLATE_FILE}")
}

/// `None` if only the kubelet can know it.
fn value_of<'a>(container: &'a Container, name: &str, when_unset: &'a str) -> Option<&'a str> {
    match container.env.iter().rfind(|variable| variable["name"] == name) {
        Some(variable) => variable["value"].as_str().filter(|value| !value.is_empty() && !value.contains('$')),
        None => (!container.rest.contains_key("envFrom")).then_some(when_unset),
    }
}
