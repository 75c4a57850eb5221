//! Which GitHub, and which scope in it.

use std::fmt::{self, Display};

use url::Url;

use crate::crd::Registration;

/// One GitHub: github.com, a GHE.com tenant or an Enterprise Server. Neither URL ends in a slash.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    api: String,
    web: String,
}

/// No variant quotes the URL, which may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("is not a URL such as https://github.example.com")]
    Syntax,
    #[error("may have no user, password, query or fragment")]
    Extras,
    #[error("must be the address of GitHub itself, with no owner or other path")]
    Path,
}

impl Endpoint {
    pub fn from_web_url(text: &str) -> Result<Self, UrlError> {
        let url = parse_url(text)?;
        match url.path().trim_end_matches('/') {
            "" | "/api/v3" => Ok(Self::at(&url, "/api/v3")),
            _ => Err(UrlError::Path),
        }
    }

    pub fn from_api_url(text: &str) -> Result<Self, UrlError> {
        let url = parse_url(text)?;
        match url.path().trim_end_matches('/') {
            // As garo did, take a bare host to be an Enterprise Server's.
            "" if !url.host_str().is_some_and(|host| host.starts_with("api.")) => Ok(Self::at(&url, "/api/v3")),
            path => Ok(Self::at(&url, path)),
        }
    }

    /// GitHub's own hosts serve the API on a subdomain; any other serves it at `api_path`.
    fn at(url: &Url, api_path: &str) -> Self {
        let host = url.host_str().unwrap_or_default();
        let site = host.strip_prefix("api.").or(host.strip_prefix("www.")).unwrap_or(host);
        if site == "github.com" || site.ends_with(".ghe.com") {
            return Self { api: format!("https://api.{site}"), web: format!("https://{site}") };
        }
        let origin = url.origin().ascii_serialization();
        let web = if api_path.is_empty() { origin.replacen("://api.", "://", 1) } else { origin.clone() };
        Self { api: origin + api_path, web }
    }

    pub fn scope_url(&self, scope: &Scope) -> String {
        format!("{}/{scope}", self.api)
    }

    /// The scope of a URL that [`Self::scope_url`] made, unless that was on another GitHub.
    pub fn scope_of(&self, scope_url: &str) -> Option<Scope> {
        let path: Vec<_> = scope_url.strip_prefix(&self.api)?.strip_prefix('/')?.split('/').collect();
        match path[..] {
            ["orgs", name] => Some(Scope::Organization(Scope::name(name)?)),
            ["repos", owner, name] => Some(Scope::Repository { owner: Scope::name(owner)?, name: Scope::name(name)? }),
            ["enterprises", name] => Some(Scope::Enterprise(Scope::name(name)?)),
            _ => None,
        }
    }

    pub(super) fn web_url(&self, scope: &Scope) -> String {
        match scope {
            Scope::Repository { owner, name } => format!("{}/{owner}/{name}", self.web),
            _ => format!("{}/{}", self.web, scope.owner()),
        }
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.api.starts_with("https:")
    }
}

/// The API's base URL.
impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.api)
    }
}

fn parse_url(text: &str) -> Result<Url, UrlError> {
    let url = Url::parse(text.trim()).map_err(|_| UrlError::Syntax)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(UrlError::Syntax);
    }
    if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
        return Err(UrlError::Extras);
    }
    Ok(url)
}

/// The owner of a set of runners. Every name has passed [`Scope::name`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Organization(String),
    Repository { owner: String, name: String },
    Enterprise(String),
}

impl Scope {
    /// A GitHub name in lower case, if `text` is one. No such name can escape its place in a URL.
    pub fn name(text: &str) -> Option<String> {
        let legal = text.len() <= 100
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && text.bytes().any(|byte| byte != b'.');
        legal.then(|| text.to_ascii_lowercase())
    }

    /// The account that an App is installed on, and that an allow-list names.
    pub fn owner(&self) -> String {
        match self {
            Self::Organization(owner) | Self::Repository { owner, .. } => owner.clone(),
            Self::Enterprise(_) => self.to_string(),
        }
    }

    /// The rights that managing runners takes here.
    pub fn needed_permission(&self) -> &'static str {
        match self {
            Self::Organization(_) => {
                "the organization permission \"Self-hosted runners: read and write\", or admin:org on a classic token"
            }
            Self::Repository { .. } => {
                "the repository permission \"Administration: read and write\", or repo on a classic token"
            }
            Self::Enterprise(_) => "a classic token with manage_runners:enterprise; GitHub accepts no App here",
        }
    }
}

/// The scope's path in the API.
impl Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Organization(name) => write!(out, "orgs/{name}"),
            Self::Repository { owner, name } => write!(out, "repos/{owner}/{name}"),
            Self::Enterprise(name) => write!(out, "enterprises/{name}"),
        }
    }
}

/// The interface through which a runner is listed and deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Api {
    Rest,
    /// The REST API does not promise to list a scale set's runners.
    ScaleSet,
}

/// Where a runner is registered. During a rollout a pool's pods can be in several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunnerScope {
    pub scope_url: std::sync::Arc<str>,
    pub api: Api,
}

impl RunnerScope {
    pub fn new(scope_url: String, registration: Registration) -> Self {
        let api = if registration == Registration::ScaleSet { Api::ScaleSet } else { Api::Rest };
        Self { scope_url: scope_url.into(), api }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn web_and_api_urls_name_the_same_github() {
        for (web, api) in [
            ("https://github.com", "https://api.github.com"),
            ("https://acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://git.example.com:8443", "https://git.example.com:8443/api/v3"),
        ] {
            let expected = Ok(Endpoint { api: api.into(), web: web.into() });
            assert_eq!(Endpoint::from_web_url(&format!("{web}/")), expected);
            assert_eq!(Endpoint::from_api_url(&format!("{api}/")), expected);
            assert_eq!(Endpoint::from_api_url(web), expected);
        }
        assert_eq!(Endpoint::from_web_url("https://www.github.com"), Endpoint::from_web_url("https://github.com"));
    }

    #[test]
    fn other_urls_are_refused() {
        assert_eq!(Endpoint::from_web_url("github.com"), Err(UrlError::Syntax));
        assert_eq!(Endpoint::from_web_url("https://me:pw@github.com"), Err(UrlError::Extras));
        assert_eq!(Endpoint::from_web_url("https://github.com/acme"), Err(UrlError::Path));
    }

    #[test]
    fn a_scope_url_of_another_github_is_not_read() {
        let endpoint = Endpoint::from_web_url("https://github.com").unwrap();
        assert_eq!(endpoint.scope_of("https://api.github.com.example.com/orgs/acme"), None);
    }

    proptest! {
        #[test]
        fn an_accepted_url_keeps_its_host_and_takes_a_scope(text in r"https?://[a-c.:@\\%?#/\[\]18 ]{1,10}(/api/v3)?/?") {
            if let Ok(endpoint) = Endpoint::from_web_url(&text) {
                let called = Url::parse(&endpoint.scope_url(&Scope::Organization("acme".into()))).unwrap();
                prop_assert_eq!(called.origin(), Url::parse(text.trim()).unwrap().origin());
                prop_assert_eq!((called.path(), called.query(), called.username()), ("/api/v3/orgs/acme", None, ""));
            }
        }

        #[test]
        fn no_name_escapes_its_place_in_a_url(text in "[a-zA-Z./?#%\\\\@ _-]{0,6}") {
            if let Some(name) = Scope::name(&text) {
                let endpoint = Endpoint::from_web_url("https://github.com").unwrap();
                let scope = Scope::Repository { owner: "acme".into(), name };
                let url = Url::parse(&endpoint.scope_url(&scope)).unwrap();
                prop_assert_eq!(url.path(), format!("/{scope}"));
                prop_assert_eq!(endpoint.scope_of(url.as_str()), Some(scope));
            }
        }
    }
}
