//! A pool's `cache`, once it is valid.

use jiff::SignedDuration;
use serde_json::json;

use super::{Pool, SpecError, limits::at_most, names, parse::duration};
use crate::{
    crd::{PoolSpec, Registration},
    github::Scope,
};

/// The home of the official image's user.
pub(crate) const HOME: &str = "/home/runner";
pub(crate) const DOCKER_STORE: &str = "/var/lib/docker";
/// Only people who may push can cause these events.
const TRUSTED_EVENTS: [&str; 4] = ["push", "schedule", "workflow_dispatch", "merge_group"];
const DEFAULT_MAX_IDLE: SignedDuration = SignedDuration::from_hours(72);
const MAX_ENTRIES: usize = 64;
const MAX_TEXT_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct Cache {
    pub size: String,
    pub storage_class: Option<String>,
    /// Absolute, sorted and with no slash at the end.
    pub paths: Vec<String>,
    pub docker: bool,
    /// `None` is any event, seen or not.
    pub keep_after: Option<Vec<String>>,
    pub max_idle: SignedDuration,
    /// A hash of all that decides who may be lent a volume. Volumes of another revision are discarded.
    pub revision: String,
}

impl Cache {
    pub(super) fn parse(spec: &PoolSpec, pool: &Pool) -> Result<Option<Self>, SpecError> {
        let Some(written) = &spec.cache else { return Ok(None) };
        let size = written.size.trim().to_owned();
        if !size.starts_with(|first: char| first.is_ascii_digit()) || size.len() > MAX_TEXT_BYTES || size.contains(' ')
        {
            return Err(SpecError::new("cache.size", "is not a quantity such as 50Gi"));
        }
        let paths = paths(written.paths.as_deref().unwrap_or_default())?;
        let docker = written.docker.unwrap_or(false);
        if paths.is_empty() && !docker {
            return Err(SpecError::new("cache", "set paths or docker, or nothing would live on the volume"));
        }
        let docker_mounts = spec.docker.as_ref().map(|docker| docker.volume_mounts.as_deref().unwrap_or_default());
        if docker && docker_mounts.is_none_or(|mounts| mounts.iter().any(|mount| mount["mountPath"] == DOCKER_STORE)) {
            return Err(SpecError::new(
                "cache.docker",
                format!("needs `docker`, with no volume of its own at {DOCKER_STORE}"),
            ));
        }
        if !matches!(pool.scope, Scope::Repository { .. }) && written.share_across_repositories != Some(true) {
            let why =
                "must be true in a pool for more than one repository, since any job may be lent what another's left";
            return Err(SpecError::new("cache.shareAcrossRepositories", why));
        }
        let keep_after = keep_after(written.keep_after.as_deref(), pool.registration)?;
        let storage_class = written.storage_class_name.clone();
        at_most("cache.storageClassName", storage_class.as_ref().map_or(0, String::len), MAX_TEXT_BYTES, "bytes")?;
        let borrowers = json!([pool.uid, pool.endpoint.scope_url(&pool.scope), keep_after, size, storage_class]);
        Ok(Some(Self {
            revision: names::hash(&borrowers.to_string(), 10),
            max_idle: duration("cache.maxIdle", written.max_idle.as_ref())?.unwrap_or(DEFAULT_MAX_IDLE),
            size,
            storage_class,
            paths,
            docker,
            keep_after,
        }))
    }
}

fn paths(written: &[String]) -> Result<Vec<String>, SpecError> {
    let path = |text: &String| {
        at_most("cache.paths", text.len(), MAX_TEXT_BYTES, "bytes in a path")?;
        let path =
            text.trim().strip_prefix("~/").map_or_else(|| text.trim().to_owned(), |rest| format!("{HOME}/{rest}"));
        let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
        let tidy = format!("/{}", parts.join("/"));
        if !path.starts_with('/') || parts.contains(&"..") || path.contains(['$', '*', ':']) {
            Err(SpecError::new("cache.paths", format!("{text:?} is not a directory such as ~/.npm or /opt/tools")))
        } else if parts.is_empty() || format!("{HOME}/").starts_with(&format!("{tidy}/")) {
            Err(SpecError::new("cache.paths", format!("{text:?} would hide the runner itself; name a directory in it")))
        } else {
            Ok(tidy)
        }
    };
    at_most("cache.paths", written.len(), MAX_ENTRIES, "paths")?;
    let mut paths = written.iter().map(path).collect::<Result<Vec<_>, _>>()?;
    paths.sort();
    paths.dedup();
    Ok(paths)
}

fn keep_after(written: Option<&[String]>, registration: Registration) -> Result<Option<Vec<String>>, SpecError> {
    let mut events = written.map_or(TRUSTED_EVENTS.map(String::from).into(), |events| {
        events.iter().map(|event| event.trim().to_lowercase()).filter(|event| !event.is_empty()).collect::<Vec<_>>()
    });
    at_most("cache.keepAfter", events.iter().map(String::len).sum(), MAX_ENTRIES * MAX_TEXT_BYTES, "bytes")?;
    if events.iter().any(|event| event == "*") {
        return Ok(None);
    }
    if registration != Registration::ScaleSet {
        let why =
            r#"only a ScaleSet pool sees a job's event. Set ["*"] if every job here may write what later ones run"#;
        return Err(SpecError::new("cache.keepAfter", why));
    }
    events.sort();
    events.dedup();
    Ok(Some(events))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::try_pool;

    fn cache(mut fields: Value, mut spec: Value) -> Result<Cache, SpecError> {
        fields["size"] = fields.get("size").cloned().unwrap_or("1Gi".into());
        fields["paths"] = fields.get("paths").cloned().unwrap_or(json!(["/opt/tools"]));
        spec["cache"] = fields;
        spec["repository"] = spec.get("repository").cloned().unwrap_or("app".into());
        spec["registration"] = spec.get("registration").cloned().unwrap_or("ScaleSet".into());
        Ok(try_pool(spec)?.cache.unwrap())
    }

    #[test]
    fn paths_as_people_write_them_are_tidied() {
        let paths =
            cache(json!({ "paths": [" ~/.npm/", "/opt//./tools", "/home/runner/.npm"] }), json!({})).unwrap().paths;
        assert_eq!(paths, ["/home/runner/.npm", "/opt/tools"]);
    }

    #[test]
    fn what_is_unsafe_or_useless_is_refused_by_name() {
        for (field, fields, spec) in [
            ("cache.size", json!({ "size": "large" }), json!({})),
            ("cache", json!({ "paths": [] }), json!({})),
            ("cache.paths", json!({ "paths": ["node_modules"] }), json!({})),
            ("cache.paths", json!({ "paths": ["~/../x"] }), json!({})),
            ("cache.paths", json!({ "paths": ["~/"] }), json!({})),
            ("cache.docker", json!({ "docker": true }), json!({})),
            ("cache.shareAcrossRepositories", json!({}), json!({ "repository": null })),
            ("cache.keepAfter", json!({}), json!({ "registration": "JIT" })),
        ] {
            assert_eq!(cache(fields, spec).unwrap_err().field, field);
        }
    }

    #[test]
    fn a_volume_outlasts_a_new_path_but_not_a_change_in_who_is_trusted() {
        let revision = |fields, spec| cache(fields, spec).unwrap().revision;
        let base = revision(json!({}), json!({}));
        assert_eq!(base, "vkgrpbfvnx", "an upgrade would discard every volume");
        assert_eq!(revision(json!({ "paths": ["/other"], "maxIdle": "1h" }), json!({})), base);
        assert_ne!(revision(json!({ "keepAfter": ["*"] }), json!({})), base);
        assert_ne!(revision(json!({}), json!({ "repository": "other" })), base);
    }
}
