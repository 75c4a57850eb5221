//! Docker-in-Docker as a native sidecar: up before the runner, and stopped only after it.

use serde_json::json;

use super::template::Spec;
use crate::crd::Docker;

const DEFAULT_IMAGE: &str = "docker:dind";
const SOCKET_DIRECTORY: &str = "/run/dind";
const HOST: &str = "unix:///run/dind/docker.sock";
/// The `docker` group of the official runner image.
const GROUP: &str = "--group=123";
/// Jobs bind-mount these two into their containers, so the daemon needs them at the runner's paths.
const WORK: &str = "/home/runner/_work";
const EXTERNALS: &str = "/home/runner/externals";

pub(super) fn add(spec: &mut Spec, settings: &Docker) {
    let is_work =
        |mount: &&serde_json::Value| mount["mountPath"].as_str().map(|path| path.trim_end_matches('/')) == Some(WORK);
    let work = spec.runner().volume_mounts.iter().find(is_work).cloned().unwrap_or_else(|| {
        spec.add_empty_dir("dind-work");
        spec.runner().mount("dind-work", WORK);
        json!({ "name": "dind-work", "mountPath": WORK })
    });
    spec.add_empty_dir("dind-socket");
    spec.add_empty_dir("dind-externals");
    let runner = spec.runner();
    runner.mount("dind-socket", SOCKET_DIRECTORY);
    runner.default_env("DOCKER_HOST", HOST);

    let copy_externals = json!({
        "name": "dind-externals",
        "image": runner.rest.get("image"),
        "imagePullPolicy": runner.rest.get("imagePullPolicy"),
        "resources": runner.rest.get("resources"),
        "securityContext": runner.rest.get("securityContext"),
        "command": ["/bin/sh", "-c", format!("[ ! -d {EXTERNALS} ] || cp -R {EXTERNALS}/. /externals")],
        "volumeMounts": [{ "name": "dind-externals", "mountPath": "/externals" }],
    });
    let mut args = vec!["dockerd".to_owned(), format!("--host={HOST}"), GROUP.to_owned()];
    args.extend(settings.args.iter().flatten().cloned());
    let daemon = json!({
        "name": "dind",
        "image": settings.image.as_deref().unwrap_or(DEFAULT_IMAGE),
        "args": args,
        "env": [{ "name": "DOCKER_HOST", "value": HOST }],
        "restartPolicy": "Always",
        "resources": settings.resources,
        "securityContext": { "privileged": true, "runAsUser": 0, "runAsNonRoot": false },
        "startupProbe": {
            "exec": { "command": ["docker", "info"] },
            "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120,
        },
        "volumeMounts": [
            work,
            { "name": "dind-socket", "mountPath": SOCKET_DIRECTORY },
            { "name": "dind-externals", "mountPath": EXTERNALS },
        ],
    });
    spec.init_containers.extend([copy_externals, daemon]);
}
