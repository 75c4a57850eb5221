//! From the manifests and values of Actions Runner Controller (ARC) to pools.
//!
//! A converter takes each field that it carries over out of its [`Source`], and whatever remains is
//! reported. So a field that ARC adds tomorrow is not dropped silently either.

mod autoscaler;
mod pod;
mod runner_deployment;
mod scale_set;
mod source;
#[cfg(test)]
mod tests;

use kube::Resource;
use serde_json::{Value, json};

use self::source::Source;
use crate::{
    crd::{GithubActionRunner, StoredPool},
    github::{APP_ID_KEY, APP_KEY_KEY, Endpoint},
    pool::{Defaults, Pool},
};

#[derive(Default)]
pub struct Converted {
    pub pools: Vec<Value>,
    /// What was not carried over, and what the user has to do. None quotes a Secret's value.
    pub notes: Vec<String>,
    /// How many pools could not be made.
    pub failures: usize,
}

/// The objects in YAML or JSON text, with lists opened.
pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    fn open(document: Value) -> Vec<Value> {
        match document {
            Value::Array(items) => items.into_iter().flat_map(open).collect(),
            mut list if list["items"].is_array() => open(list["items"].take()),
            object => vec![object],
        }
    }
    // Kubernetes reads `defaultMode: 0755` as octal. A snippet could show a credential.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let documents = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())?;
    Ok(open(Value::Array(documents)))
}

/// `release` names the pool of a values file that does not.
pub fn convert(documents: Vec<Value>, release: Option<&str>) -> Converted {
    let secrets: Vec<_> = documents.iter().filter(|document| document["kind"] == "Secret").cloned().collect();
    let (mut autoscalers, others): (Vec<_>, Vec<_>) =
        documents.into_iter().map(Source::new).partition(|source| source.kind == "HorizontalRunnerAutoscaler");
    let mut converted = Converted::default();
    for mut source in others {
        let mut autoscaler = None;
        let pool = match source.kind.as_str() {
            "RunnerDeployment" => {
                autoscaler = autoscalers.extract_if(.., |autoscaler| autoscaler::scales(autoscaler, &source)).next();
                runner_deployment::convert(&mut source, autoscaler.as_mut(), &secrets)
            }
            "AutoscalingRunnerSet" => scale_set::from_resource(&mut source, &secrets),
            "" if source.peek("githubConfigUrl").is_string() => scale_set::from_values(&mut source, release, &secrets),
            "RunnerSet" | "Runner" => Err("there is no equivalent; write it as a RunnerDeployment first".into()),
            _ => {
                converted.notes.push(format!("{source}: not converted; keep it if the runners need it"));
                continue;
            }
        };
        match pool.and_then(validated) {
            Ok(pool) => {
                converted.pools.push(pool);
                converted.notes.extend([source].into_iter().chain(autoscaler).flat_map(Source::into_notes));
            }
            Err(why) => {
                converted.failures += 1;
                converted.notes.push(format!("{source}: cannot be converted: {why}"));
            }
        }
    }
    let unused = |autoscaler| format!("{autoscaler}: not converted; its RunnerDeployment is not in the input");
    converted.notes.extend(autoscalers.iter().map(unused));
    converted
}

fn manifest(metadata: Value, spec: Value) -> Value {
    let (version, kind) = (GithubActionRunner::api_version(&()), GithubActionRunner::kind(&()));
    json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec })
}

fn validated(mut pool: Value) -> Result<Value, String> {
    drop_nulls(&mut pool);
    let stored: StoredPool = serde_json::from_value(pool.clone()).map_err(|error| error.to_string())?;
    let endpoint = Endpoint::from_web_url("https://github.com").map_err(|error| error.to_string())?;
    Pool::parse(&stored, "", &Defaults { endpoint, keep_evicted_pods: false }).map_err(|error| error.to_string())?;
    Ok(pool)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Points `spec` at ARC's Secret of this name. A token works where it is; an App's keys have other names here.
fn use_secret(source: &mut Source, spec: &mut Value, name: &str, secrets: &[Value]) {
    let secret = secrets.iter().find(|secret| secret["metadata"]["name"] == name);
    let has =
        |key: &str| secret.is_some_and(|secret| !secret["data"][key].is_null() || !secret["stringData"][key].is_null());
    let add_keys =
        format!("add {APP_ID_KEY} and {APP_KEY_KEY}, with the values of github_app_id and github_app_private_key");
    if has("github_app_id") && !has("github_token") {
        spec["appRef"] = json!({ "name": name });
        return source.note(format!("Secret {name} holds an App: {add_keys}"));
    }
    spec["tokenRef"] = json!({ "name": name, "key": "github_token" });
    if secret.is_none() {
        source.note(format!("Secret {name} is taken to hold a token. If it holds an App, use appRef and {add_keys}"));
    }
}
