//! A `RunnerDeployment` or `RunnerSet` as a `Token` pool that runs the same image.
//!
//! Those images register themselves from variables that ARC's controller sets, and need its volumes.
//! The template spells both out.

use serde_json::{Value, json};

use super::{
    Source, autoscaler, claims, credential, labels, manifest,
    pod::{self, Pod, add, mount, set_default, set_variable},
};
use crate::pool::{
    Names,
    container_jobs::{REQUIRE_VARIABLE, is_surely_true},
};

const RUNNER_IMAGE: &str = "summerwind/actions-runner:latest";
const HOME: &str = "/runner";
const DOCKER_HOST: &str = "unix:///run/docker.sock";
/// The fields that mean the same in a pod's spec.
const POD_FIELDS: [&str; 17] = [
    "affinity",
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "securityContext",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
];
/// The lists that the conversion adds to.
const LISTS: [&str; 5] = ["env", "envFrom", "initContainers", "volumes", "volumeMounts"];

fn is_set(source: &Source) -> bool {
    source.kind == "RunnerSet"
}

/// The path of a runner's setting. A `RunnerSet` has them beside its template, which is a plain pod's.
fn at(source: &Source, field: &str) -> String {
    if is_set(source) { format!("spec.{field}") } else { format!("spec.template.spec.{field}") }
}

pub(super) fn convert(
    source: &mut Source,
    autoscaler: Option<&mut Source>,
    documents: &[Value],
) -> Result<Value, String> {
    let metadata = source.metadata(&["metadata."])?;
    let mut spec = json!({ "runnerGroup": source.take::<String>(&at(source, "group")) });
    let mut pod = if is_set(source) { pod_of_set(source) } else { pod_of_deployment(source) };
    pod.spec["restartPolicy"] = "Never".into();
    let runner = &mut pod.runner;
    if let Some(image) = source.take::<String>(&at(source, "image")) {
        runner["image"] = image.into();
    }
    set_default(runner, "image", RUNNER_IMAGE);
    // As in ARC: on a node that has it cached, a moving tag would grow too old for GitHub.
    set_default(runner, "imagePullPolicy", "Always");
    register(source, &mut spec, runner)?;
    use_credential(source, &mut spec, runner, documents);

    let work = source.take::<String>(&at(source, "workDir")).unwrap_or_else(|| format!("{HOME}/_work"));
    set_variable(runner, "RUNNER_WORKDIR", &work);
    let medium: Option<Value> = source.take(&at(source, "volumeStorageMedium"));
    let limit: Option<Value> = source.take(&at(source, "volumeSizeLimit"));
    // A limit of zero means no volume.
    if limit.as_ref().is_none_or(|limit| *limit != 0 && *limit != "0") {
        let volume = json!({ "name": "runner", "emptyDir": { "medium": medium, "sizeLimit": limit } });
        add(&mut pod.spec, "volumes", volume);
        mount(runner, "runner", HOME);
    }
    let daemon = pod::take_container(&mut pod.sidecars, "docker");
    run_containers(source, &mut spec, &mut pod.spec, runner, daemon, &work);
    pod.sidecars.extend(source.take_list(&at(source, "sidecarContainers")));
    if spec["containerJobs"].is_object() && !pod.has_account() {
        pod::note_hooks_account(source);
    }
    claims::convert(source, &mut spec, &mut pod)?;
    labels::of_runner(source, &mut pod);
    pod.finish(source, &mut spec);

    let replicas = source.take::<u64>("spec.replicas").unwrap_or(1);
    match autoscaler {
        Some(autoscaler) => autoscaler::convert(autoscaler, &mut spec)?,
        None => {
            spec["minRunners"] = replicas.into();
            spec["maxRunners"] = replicas.into();
        }
    }
    Ok(manifest(metadata, spec))
}

fn pod_of_deployment(source: &mut Source) -> Pod {
    let mut sidecars = source.take_list(&at(source, "containers"));
    let mut runner = pod::take_container(&mut sidecars, "runner");
    inherit(source, &mut runner, ["imagePullPolicy", "resources", "env", "envFrom"].map(|field| (field, field)));
    let own_mounts = runner["volumeMounts"].as_array().cloned().unwrap_or_default();
    runner["volumeMounts"] = own_mounts.into_iter().chain(source.take_list(&at(source, "volumeMounts"))).collect();
    let mut spec = json!({});
    inherit(source, &mut spec, POD_FIELDS.map(|field| (field, field)));
    Pod { metadata: source.take("spec.template.metadata").unwrap_or_default(), spec, runner, sidecars }
}

fn pod_of_set(source: &mut Source) -> Pod {
    // A StatefulSet must have these, and they do nothing for a runner.
    for field in ["spec.selector", "spec.serviceName"] {
        source.take::<Value>(field);
    }
    let mut pod = Pod::take(source, "spec.template");
    // ARC uses it in this mode only.
    if *source.peek("spec.containerMode") == "kubernetes"
        && let Some(account) = source.take::<String>("spec.serviceAccountName")
    {
        pod.spec["serviceAccountName"] = account.into();
    }
    pod
}

fn use_credential(source: &mut Source, spec: &mut Value, runner: &mut Value, documents: &[Value]) {
    match source.take::<String>(&at(source, "githubAPICredentialsFrom.secretRef.name")) {
        Some(secret) => {
            credential::use_secret(source, spec, &secret, documents);
            if let Some(url) = credential::github_url(source, &secret, documents) {
                set_variable(runner, "GITHUB_URL", format!("{url}/"));
                spec["githubUrl"] = url.into();
                return;
            }
        }
        None => source.note("it used ARC's own credential: give the operator one, or set tokenRef or appRef"),
    }
    source.note(
        "unless its GitHub is github.com, set GITHUB_URL in the runner container; and unless it is the operator's, set \
         githubUrl before you apply the pool, or its credential goes to the wrong GitHub",
    );
}

/// Fills each field that `owner` does not set from the runner spec's. One that loses is reported.
fn inherit<const N: usize>(source: &mut Source, owner: &mut Value, fields: [(&str, &str); N]) {
    for (field, from) in fields {
        let is_malformed = LISTS.contains(&field) && !source.peek(&at(source, from)).is_array();
        if !is_malformed && (owner[field].is_null() || owner[field] == json!({})) {
            owner[field] = source.take(&at(source, from)).filter(|value| *value != json!({})).unwrap_or_default();
        }
    }
}

fn register(source: &mut Source, spec: &mut Value, runner: &mut Value) -> Result<(), String> {
    if let Some(repository) = source.take::<String>(&at(source, "repository")) {
        let (owner, name) = repository.split_once('/').ok_or("its repository is not OWNER/NAME")?;
        spec["organization"] = owner.into();
        spec["repository"] = name.into();
        set_variable(runner, "RUNNER_REPO", &repository);
    } else if let Some(organization) = source.take::<String>(&at(source, "organization")) {
        set_variable(runner, "RUNNER_ORG", &organization);
        spec["organization"] = organization.into();
    } else {
        let enterprise: String =
            source.take(&at(source, "enterprise")).ok_or("it has no organization, repository or enterprise")?;
        set_variable(runner, "RUNNER_ENTERPRISE", &enterprise);
        spec["enterprise"] = enterprise.into();
    }
    if let Some(labels) = source.take::<Vec<String>>(&at(source, "labels")) {
        set_variable(runner, "RUNNER_LABELS", labels.join(","));
        spec["labels"] = labels.into();
    }
    // The image reads the first variable; the runner program and the operator read the second.
    if source.take(&at(source, "ephemeral")).unwrap_or(true) {
        set_variable(runner, "RUNNER_EPHEMERAL", true);
        set_variable(runner, "ACTIONS_RUNNER_INPUT_EPHEMERAL", true);
    }
    let token = Names::new(source.name.as_deref().unwrap_or_default(), "").token_secret;
    let others = runner["envFrom"].as_array().cloned().unwrap_or_default();
    runner["envFrom"] = others.into_iter().chain([json!({ "secretRef": { "name": token } })]).collect();
    Ok(())
}

/// How jobs run containers: through hooks, a daemon in the runner, a daemon beside it, or not at all.
fn run_containers(
    source: &mut Source,
    pool: &mut Value,
    pod: &mut Value,
    runner: &mut Value,
    daemon: Value,
    work: &str,
) {
    let has_docker = source.take(&at(source, "dockerEnabled")).unwrap_or(true);
    let is_within = source.take(&at(source, "dockerdWithinRunnerContainer")).unwrap_or(false);
    if *source.peek(&at(source, "containerMode")) == "kubernetes" {
        source.take::<Value>(&at(source, "containerMode"));
        // This controller puts its own value after the user's, so it always requires a job container.
        if pod::remove(runner, "env", REQUIRE_VARIABLE).is_some_and(|own| !is_surely_true(&own)) {
            source.note(format!("not carried over: {REQUIRE_VARIABLE}, which ARC overrode with true"));
        }
        pod::use_container_jobs(source, pool, runner);
        // These images have the hooks and the work directory elsewhere than `workVolume` expects them.
        pod::use_hooks_at(runner, "/runner/k8s/index.js");
        set_variable(runner, "ACTIONS_RUNNER_REQUIRE_SAME_NODE", true);
        let namespace = json!({ "fieldRef": { "fieldPath": "metadata.namespace" } });
        add(runner, "env", json!({ "name": "ACTIONS_RUNNER_JOB_NAMESPACE", "valueFrom": namespace }));
        if let Some(claim) = source.take(&at(source, "workVolumeClaimTemplate")) {
            add(pod, "volumes", pod::claim_volume("work", claim));
            mount(runner, "work", work);
        }
    } else if is_within {
        let privileged = selinux_options(pod).is_null();
        set_default(runner, "securityContext", json!({ "privileged": privileged }));
        if let Some(context) = runner["securityContext"].as_object_mut() {
            context.insert("privileged".into(), privileged.into());
        }
        set_variable(runner, "DOCKER_ENABLED", true);
        set_variable(runner, "DOCKERD_IN_RUNNER", true);
        if let Some(mtu) = source.take::<u64>(&at(source, "dockerMTU")) {
            set_variable(runner, "MTU", mtu);
            set_variable(runner, "DOCKERD_ROOTLESS_ROOTLESSKIT_MTU", mtu);
        }
        if let Some(mirror) = source.take::<String>(&at(source, "dockerRegistryMirror")) {
            set_variable(runner, "DOCKER_REGISTRY_MIRROR", mirror);
        }
    } else if has_docker {
        return add_daemon(source, pod, runner, daemon, work);
    }
    if daemon != json!({ "name": "docker" }) {
        source.note("not carried over: the container docker, since the runner uses no Docker sidecar");
    }
}

/// ARC makes no container privileged in a pod that has these.
fn selinux_options(pod: &Value) -> &Value {
    &pod["securityContext"]["seLinuxOptions"]
}

/// The pool's `docker` field shares the official image's directories, and these images have others.
fn add_daemon(source: &mut Source, pod: &mut Value, runner: &mut Value, mut daemon: Value, work: &str) {
    let fields =
        [("env", "dockerEnv"), ("resources", "dockerdContainerResources"), ("volumeMounts", "dockerVolumeMounts")];
    inherit(source, &mut daemon, fields);
    set_default(&mut daemon, "image", "docker:dind");
    let context = match selinux_options(pod) {
        Value::Null => json!({ "privileged": true }),
        options => json!({ "privileged": false, "seLinuxOptions": options }),
    };
    set_default(&mut daemon, "securityContext", context);
    // As a native sidecar it stops when the runner has, and not before.
    daemon["restartPolicy"] = "Always".into();

    // The id of the `docker` group in ARC's runner images depends on their Ubuntu release.
    let is_newer = |image: &str| image.contains("22.04") || image.contains("24.04");
    set_variable(
        &mut daemon,
        "DOCKER_GROUP_GID",
        if runner["image"].as_str().is_some_and(is_newer) { 121 } else { 1001 },
    );
    let mut args = vec![json!("dockerd"), json!(format!("--host={DOCKER_HOST}")), json!("--group=$(DOCKER_GROUP_GID)")];
    args.extend(daemon["args"].as_array().cloned().unwrap_or_default());
    if let Some(mtu) = source.take::<u64>(&at(source, "dockerMTU")) {
        args.push(json!(format!("--mtu={mtu}")));
        set_variable(&mut daemon, "DOCKERD_ROOTLESS_ROOTLESSKIT_MTU", mtu);
    }
    args.extend(
        source.take::<String>(&at(source, "dockerRegistryMirror")).map(|url| json!(format!("--registry-mirror={url}"))),
    );
    daemon["args"] = args.into();

    let socket_limit = source.take(&at(source, "dockerVarRunVolumeSizeLimit")).unwrap_or(json!("1M"));
    add(pod, "volumes", json!({ "name": "work", "emptyDir": {} }));
    add(pod, "volumes", json!({ "name": "var-run", "emptyDir": { "medium": "Memory", "sizeLimit": socket_limit } }));
    for container in [&mut *runner, &mut daemon] {
        for (volume, path) in [("runner", HOME), ("work", work), ("var-run", "/run")] {
            mount(container, volume, path);
        }
    }
    set_variable(runner, "DOCKER_ENABLED", true);
    set_variable(runner, "DOCKER_HOST", DOCKER_HOST);
    add(pod, "initContainers", daemon);
}
