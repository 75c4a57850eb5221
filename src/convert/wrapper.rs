//! The objects that install a chart with values: Flux's `HelmRelease` and Argo CD's `Application`.

use serde_json::{Value, json};

use super::{
    credential,
    input::{self, items, parse, text},
    release::Release,
    values::{self, CHART, merge},
};

const CONTROLLER_CHART: &str = "gha-runner-scale-set-controller";

/// The releases of ARC's chart, or of a parent of it, that `object` installs. `places` are where the input's values
/// files have scale sets.
pub(super) fn open(object: &Value, documents: &[Value], places: &[String]) -> Vec<Release> {
    let spec = &object["spec"];
    let releases = match object["kind"].as_str() {
        Some("HelmRelease") => {
            vec![([&spec["chart"]["spec"]["chart"], chart_of(&spec["chartRef"], documents)], flux(object, documents))]
        }
        Some("Application") => {
            // Argo CD ignores `source` beside `sources`.
            let sources = Some(items(&spec["sources"])).filter(|sources| !sources.is_empty());
            let sources = sources.unwrap_or(std::slice::from_ref(&spec["source"])).iter();
            let chart = |source: &Value| if source["chart"].is_null() { "repoURL" } else { "chart" };
            sources.map(|source| ([&source[chart(source)], &source["path"]], argo(object, &source["helm"]))).collect()
        }
        _ => Vec::new(),
    };
    let is_arcs = |(chart, release): &([&Value; 2], Release)| {
        let is = |name| chart.iter().filter_map(|it| it.as_str()).any(|it| it.trim_end_matches('/').ends_with(name));
        // A parent chart can have any name, and all that shows what it is can be in the files that it refers to.
        let may_use_files = !release.missing.is_empty()
            && places.iter().any(|place| !place.is_empty() || values::is_layer(&release.values));
        is(CHART) || !values::scale_sets(&release.values).is_empty() || (may_use_files && !is(CONTROLLER_CHART))
    };
    releases.into_iter().filter(is_arcs).map(|(_, release)| release).collect()
}

/// The chart that an `OCIRepository` or a `HelmChart` names, or else that object's own name.
fn chart_of<'a>(reference: &'a Value, documents: &'a [Value]) -> &'a Value {
    let is_meant = |it: &&Value| it["kind"] == reference["kind"] && it["metadata"]["name"] == reference["name"];
    let mut named = documents.iter().filter(is_meant).flat_map(|it| [&it["spec"]["url"], &it["spec"]["chart"]]);
    named.find(|chart| chart.is_string()).unwrap_or(&reference["name"])
}

fn flux(object: &Value, documents: &[Value]) -> Release {
    let spec = &object["spec"];
    let own_namespace = text(&object["metadata"]["namespace"]);
    let target = text(&spec["targetNamespace"]);
    let default_name = text(&object["metadata"]["name"])
        .map(|name| target.as_ref().map_or(name.clone(), |target| format!("{target}-{name}")));
    let mut release = Release {
        name: text(&spec["releaseName"]).or(default_name),
        namespace: target.or(own_namespace.clone()),
        values: json!({}),
        ..Release::default()
    };
    let mut single_values = Vec::new();
    for reference in items(&spec["valuesFrom"]) {
        let [kind, name] = ["kind", "name"].map(|field| text(&reference[field]).unwrap_or_default());
        let key = text(&reference["valuesKey"]).unwrap_or_else(|| "values.yaml".into());
        let is_meant = |it: &&Value| {
            it["kind"] == *kind && it["metadata"]["name"] == *name && input::is_in(it, own_namespace.as_deref())
        };
        let data = documents.iter().filter(is_meant).find_map(|found| input::data(found, &key));
        match (text(&reference["targetPath"]), data) {
            (Some(path), _) if path.contains("githubConfigSecret.") => {
                let is_in_reach = kind == "Secret" && release.namespace == own_namespace;
                single_values.push((path, credential::kept_in(is_in_reach.then_some(&name), &key)));
            }
            (Some(path), Some(data)) => single_values.push((path, values::typed(data.trim_end()))),
            (None, Some(data)) => release.merge_text(&data, &format!("{kind} {name}")),
            (_, None) => release.missing.push(format!("{key} of {kind} {name}")),
        }
    }
    release.merge(&spec["values"]);
    single_values.into_iter().for_each(|(path, value)| release.set(&path, value));
    let files = items(&spec["chart"]["spec"]["valuesFiles"]).iter().filter_map(text);
    release.missing.extend(files.map(|file| format!("the file {file}")));
    if !items(&spec["postRenderers"]).is_empty() {
        release.notes.push("not carried over: the HelmRelease's postRenderers".into());
    }
    release
}

fn argo(object: &Value, helm: &Value) -> Release {
    let mut release = Release {
        name: text(&helm["releaseName"]).or(text(&object["metadata"]["name"])),
        namespace: text(&object["spec"]["destination"]["namespace"]),
        values: json!({}),
        missing: items(&helm["valueFiles"]).iter().filter_map(text).map(|file| format!("the file {file}")).collect(),
        ..Release::default()
    };
    match (&helm["valuesObject"], &helm["values"]) {
        (Value::Null, Value::String(values)) => release.merge_text(values, "helm.values"),
        (Value::Null, values) | (values, _) => release.merge(values),
    }
    for parameter in items(&helm["parameters"]) {
        let [path, value] = ["name", "value"].map(|field| text(&parameter[field]).unwrap_or_default());
        release.set(&path, if parameter["forceString"] == true { value.into() } else { values::typed(&value) });
    }
    for path in items(&helm["fileParameters"]).iter().filter_map(|parameter| text(&parameter["name"])) {
        if path.contains("githubConfigSecret.") {
            release.set(&path, credential::kept_in(None, ""));
        } else {
            release.notes.push(format!("not carried over: the file parameter {path}"));
        }
    }
    release
}

impl Release {
    fn merge(&mut self, values: &Value) {
        if values.is_object() {
            merge(&mut self.values, values.clone());
        }
    }

    fn merge_text(&mut self, values: &str, origin: &str) {
        match parse(values) {
            Ok(documents) => documents.iter().for_each(|values| self.merge(values)),
            Err(why) => self.unreadable = Some(format!("{origin} is not YAML: {why}")),
        }
    }

    fn set(&mut self, path: &str, value: Value) {
        if values::set(&mut self.values, path, value).is_none() {
            self.unreadable = Some(format!("{path:?} is not the path of a value"));
        }
    }
}
