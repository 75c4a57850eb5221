//! A container's environment, resolved as the kubelet does. ConfigMaps and `envFrom.prefix` are ignored.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, Pod, Secret, SecretKeySelector};
use kube::{Api, Client, ResourceExt};

pub(super) type Environment = BTreeMap<String, String>;

/// The error is the kubelet's message for `CreateContainerConfigError`.
pub(super) async fn resolve(client: &Client, pod: &Pod, container: &Container) -> Result<Environment, String> {
    let sources = Sources { client, pod };
    let mut environment = Environment::new();
    for secret in container.env_from.iter().flatten().filter_map(|from| from.secret_ref.as_ref()) {
        environment.extend(or_optional(sources.secret(&secret.name).await, secret.optional)?.unwrap_or_default());
    }
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => sources.value(source).await?,
            None => Some(expand(variable.value.as_deref().unwrap_or_default(), &environment)),
        };
        environment.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(environment)
}

/// Replaces `$(NAME)` by an earlier variable's value, and `$$` by `$`.
fn expand(value: &str, earlier: &Environment) -> String {
    let expand_part = |part: &str| {
        let replace = |text: String, (name, value): (_, &String)| text.replace(&format!("$({name})"), value);
        earlier.iter().fold(part.to_owned(), replace)
    };
    value.split("$$").map(expand_part).collect::<Vec<_>>().join("$")
}

fn or_optional<T>(found: Result<T, String>, optional: Option<bool>) -> Result<Option<T>, String> {
    if optional == Some(true) { Ok(found.ok()) } else { found.map(Some) }
}

struct Sources<'a> {
    client: &'a Client,
    pod: &'a Pod,
}

impl Sources<'_> {
    async fn value(&self, source: &EnvVarSource) -> Result<Option<String>, String> {
        let Some(SecretKeySelector { name, key, optional }) = &source.secret_key_ref else {
            return Ok(match source.field_ref.as_ref().map(|field| field.field_path.as_str()) {
                Some("metadata.name") => Some(self.pod.name_any()),
                Some("metadata.namespace") => Some(self.namespace()),
                _ => None,
            });
        };
        let missing = || format!("couldn't find key {key} in Secret {}/{name}", self.namespace());
        or_optional(self.secret(name).await.and_then(|mut values| values.remove(key).ok_or_else(missing)), *optional)
    }

    async fn secret(&self, name: &str) -> Result<Environment, String> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &self.namespace());
        let secret = secrets.get(name).await.map_err(|_| format!(r#"secret "{name}" not found"#))?;
        let data = secret.data.into_iter().flatten();
        Ok(data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())).collect())
    }

    fn namespace(&self) -> String {
        self.pod.namespace().unwrap_or_default()
    }
}
