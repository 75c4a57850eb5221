//! Where runners are registered.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Made from the path of its web URL: `acme`, `acme/widgets` or `enterprises/acme-corp`. Names are
/// held in lower case, because GitHub ignores their case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Scope {
    Organization(String),
    Repository(String, String),
    Enterprise(String),
}

impl Scope {
    pub fn owner(&self) -> &str {
        let (Self::Organization(owner) | Self::Repository(owner, _) | Self::Enterprise(owner)) = self;
        owner
    }

    /// Whether a runner registered here may take a job of `other`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Organization(name), Self::Repository(owner, _)) => name == owner,
            _ => self == other,
        }
    }

    pub(super) fn api_path(&self) -> String {
        match self {
            Self::Organization(_) => format!("/orgs/{self}"),
            Self::Repository(..) => format!("/repos/{self}"),
            Self::Enterprise(_) => format!("/{self}"),
        }
    }
}

impl From<&str> for Scope {
    fn from(path: &str) -> Self {
        let path = path.trim_matches('/').to_lowercase();
        match path.split_once('/') {
            Some(("enterprises", name)) => Self::Enterprise(name.into()),
            Some((owner, name)) => Self::Repository(owner.into(), name.into()),
            None => Self::Organization(path),
        }
    }
}

impl From<String> for Scope {
    fn from(path: String) -> Self {
        path.as_str().into()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Organization(name) => f.write_str(name),
            Self::Repository(owner, name) => write!(f, "{owner}/{name}"),
            Self::Enterprise(name) => write!(f, "enterprises/{name}"),
        }
    }
}
