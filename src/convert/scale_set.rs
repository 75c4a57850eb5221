//! An `AutoscalingRunnerSet`, or the values of the chart that makes one, as a `ScaleSet` pool.

use serde_json::{Map, Value, json};

use super::{
    Source, manifest,
    pod::{self, add, mount, set_default, set_variable},
    use_secret,
};
use crate::{
    github::{APP_ID_KEY, APP_KEY_KEY},
    pool::MAX_POOL_SIZE,
};

const RUNNER_IMAGE: &str = "ghcr.io/actions/actions-runner:latest";

pub(super) fn from_resource(source: &mut Source, secrets: &[Value]) -> Result<Value, String> {
    let metadata = source.metadata("metadata.")?;
    let mut spec = scale_set(source, "spec.", "runnerScaleSetLabels", None)?;
    let secret: String = source.take("spec.githubConfigSecret").ok_or("it has no githubConfigSecret")?;
    use_secret(source, &mut spec, &secret, secrets);
    let mut pod = Pod::take(source, "spec.");
    let account = pod.spec["serviceAccountName"].as_str().unwrap_or_default();
    for made_by_chart in [account, &secret].into_iter().filter(|name| name.contains("-gha-rs-")) {
        source.note(format!("{made_by_chart} goes with ARC's Helm release: make a copy that the pool can keep"));
    }
    pod.use_proxy(source, "spec.proxy");
    spec["podTemplateSpec"] = pod.into_template();
    Ok(manifest(metadata, spec))
}

pub(super) fn from_values(source: &mut Source, release: Option<&str>, secrets: &[Value]) -> Result<Value, String> {
    let name = source.peek("runnerScaleSetName").as_str().filter(|name| !name.is_empty()).or(release);
    let name = name.ok_or("it has no runnerScaleSetName, so give the Helm release's name with --name")?;
    // A scale set's name can have capitals, dots and underscores, and `runs-on` must stay as it is.
    let set_name = name.to_owned();
    let name = name.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    source.name = Some(name.clone());
    source.namespace = source.take("namespaceOverride");
    let metadata = source.metadata("")?;
    let mut spec = scale_set(source, "", "scaleSetLabels", Some(set_name))?;
    match source.take::<String>("githubConfigSecret") {
        Some(secret) => use_secret(source, &mut spec, &secret, secrets),
        None => refer_to_new_secret(source, &mut spec, &format!("{name}-github")),
    }
    let mut pod = Pod::take(source, "");
    set_default(&mut pod.runner, "image", RUNNER_IMAGE);
    pod.use_container_mode(source, &mut spec);
    pod.use_proxy(source, "proxy");
    pod.trust_certificate(source);
    spec["podTemplateSpec"] = pod.into_template();
    Ok(manifest(metadata, spec))
}

/// The fields that the resource, under `prefix`, has in common with the values.
fn scale_set(
    source: &mut Source,
    prefix: &str,
    labels_field: &str,
    default_name: Option<String>,
) -> Result<Value, String> {
    let field = |name: &str| format!("{prefix}{name}");
    let url = source.take::<String>(&field("githubConfigUrl")).and_then(|url| url::Url::parse(&url).ok());
    let url = url.ok_or("githubConfigUrl is not a URL")?;
    let mut spec = match url.path().trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        ["enterprises", enterprise] => json!({ "enterprise": enterprise }),
        [organization, repository] => json!({ "organization": organization, "repository": repository }),
        [organization] if !organization.is_empty() => json!({ "organization": organization }),
        _ => return Err("githubConfigUrl names no organization, repository or enterprise".into()),
    };
    // Even for github.com, so that the Secret goes there whichever GitHub the operator has.
    spec["githubUrl"] = url.origin().ascii_serialization().into();
    spec["registration"] = "ScaleSet".into();
    spec["runnerGroup"] = json!(source.take::<String>(&field("runnerGroup")));

    let set_name = source.take::<String>(&field("runnerScaleSetName")).or(default_name).or(source.name.clone());
    if let Some(labels) = source.take::<Vec<String>>(&field(labels_field)) {
        spec["labels"] = set_name.iter().cloned().chain(labels).collect();
    }
    spec["scaleSetName"] = json!(set_name.filter(|name| Some(name) != source.name.as_ref()));

    // ARC's minRunners are kept idle, on top of those that have a job.
    spec["minRunners"] = 0.into();
    spec["minIdle"] = json!(source.take::<u64>(&field("minRunners")).filter(|idle| *idle > 0));
    let max = source.take(&field("maxRunners")).unwrap_or_else(|| {
        source
            .note(format!("it has no maxRunners, which a pool needs: lower {MAX_POOL_SIZE} to what the cluster holds"));
        MAX_POOL_SIZE
    });
    spec["maxRunners"] = max.into();
    Ok(spec)
}

/// A credential that is written in the values is never printed.
fn refer_to_new_secret(source: &mut Source, spec: &mut Value, name: &str) {
    let keys = if source.peek("githubConfigSecret.github_app_private_key").is_string() {
        spec["appRef"] = json!({ "name": name });
        &format!("{APP_ID_KEY} and {APP_KEY_KEY}")
    } else {
        spec["tokenRef"] = json!({ "name": name, "key": "github_token" });
        "github_token"
    };
    source.note(format!("the credential is not printed: create Secret {name} with {keys}"));
}

struct Pod {
    metadata: Option<Value>,
    spec: Value,
    runner: Value,
    sidecars: Vec<Value>,
}

impl Pod {
    fn take(source: &mut Source, prefix: &str) -> Self {
        let mut sidecars = source.take_list(&format!("{prefix}template.spec.containers"));
        let metadata = source.take(&format!("{prefix}template.metadata"));
        let spec = source.take::<Map<_, _>>(&format!("{prefix}template.spec")).unwrap_or_default().into();
        pod::note_grace_period(source, &spec);
        Self { metadata, spec, runner: pod::take_container(&mut sidecars, "runner"), sidecars }
    }

    fn use_container_mode(&mut self, source: &mut Source, pool: &mut Value) {
        let mode = source.take::<String>("containerMode.type").unwrap_or_default();
        match mode.as_str() {
            "" => {}
            "dind" => pool["docker"] = json!({}),
            "kubernetes" => {
                pod::use_container_jobs(pool, &mut self.runner);
                self.share_work_volume(source.take("containerMode.kubernetesModeWorkVolumeClaim"), pool);
            }
            "kubernetes-novolume" => pod::use_container_jobs(pool, &mut self.runner),
            _ => source.note(format!("not carried over: containerMode.type, as {mode} is not known")),
        }
        match self.spec["serviceAccountName"] {
            Value::Null if mode.starts_with("kubernetes") => source.note(
                "ARC's chart made a service account and a Role for the container hooks: make those of \
                 examples/container-hooks.yaml, and set serviceAccountName",
            ),
            // In place of the chart's account that has no rights.
            Value::Null => set_default(&mut self.spec, "automountServiceAccountToken", false),
            _ => {}
        }
    }

    /// As in ARC, the template's own volume or mount named `work` wins.
    fn share_work_volume(&mut self, claim: Option<Value>, pool: &mut Value) {
        let is_own = pod::has(&self.spec, "volumes", "work") || pod::has(&self.runner, "volumeMounts", "work");
        match claim {
            Some(claim) if !is_own => pool["containerJobs"]["workVolume"] = claim,
            claim => {
                pod::use_hooks_at(&mut self.runner, "/home/runner/k8s/index.js");
                if let Some(claim) = claim {
                    add(&mut self.spec, "volumes", pod::work_claim(claim));
                }
                mount(&mut self.runner, "work", "/home/runner/_work");
            }
        }
    }

    fn use_proxy(&mut self, source: &mut Source, proxy: &str) {
        if source.peek(proxy).as_object().is_some_and(|proxy| !proxy.is_empty()) {
            source.note("the proxy is set for the runners only: the operator has its own, in its chart's values");
        }
        for scheme in ["http", "https"] {
            if let Some(url) = source.take::<String>(&format!("{proxy}.{scheme}.url")) {
                set_variable(&mut self.runner, &format!("{scheme}_proxy"), url);
            }
        }
        if let Some(hosts) = source.take::<Vec<String>>(&format!("{proxy}.noProxy")) {
            set_variable(&mut self.runner, "no_proxy", hosts.join(","));
        }
    }

    fn trust_certificate(&mut self, source: &mut Source) {
        const VOLUME: &str = "github-server-tls-cert";
        if source.peek("githubServerTLS.certificateFrom").is_null() {
            return;
        }
        source.note("give the operator the certificate of githubServerTLS too, as its chart's caBundle");
        let Some(directory) = source.take::<String>("githubServerTLS.runnerMountPath") else { return };
        let [name, key] = ["name", "key"].map(|field| {
            source
                .take::<String>(&format!("githubServerTLS.certificateFrom.configMapKeyRef.{field}"))
                .unwrap_or_default()
        });
        let path = format!("{}/{key}", directory.trim_end_matches('/'));
        add(&mut self.spec, "volumes", json!({ "name": VOLUME, "configMap": { "name": name } }));
        add(&mut self.runner, "volumeMounts", json!({ "name": VOLUME, "mountPath": path, "subPath": key }));
        set_variable(&mut self.runner, "NODE_EXTRA_CA_CERTS", path);
        set_variable(&mut self.runner, "RUNNER_UPDATE_CA_CERTS", 1);
    }

    fn into_template(mut self) -> Value {
        self.spec["containers"] = [self.runner].into_iter().chain(self.sidecars).collect();
        json!({ "metadata": self.metadata, "spec": self.spec })
    }
}
