//! Which credential a pool may use, and where it is read from.

mod directory;
mod keys;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    str::FromStr,
};

use self::keys::Values;
pub use self::keys::{KEYS, operator_credential};
use crate::{
    cluster::{self, Cluster},
    github::{APP_ID_KEY, APP_KEY_KEY, Credential, Scope},
    pool::{CredentialSource, Pool},
    problem::{Problem, Reason},
};

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// A failed read says nothing about the credential, so the last one that was read stays in use.
    #[error(transparent)]
    Unreadable(cluster::Error),
    #[error(transparent)]
    Unusable(#[from] Problem),
}

/// The operator's own credential, and who may use it.
#[derive(Default)]
pub struct Access {
    /// A mounted Secret with one file for each variable. It wins over the variables, and can change.
    pub directory: Option<PathBuf>,
    pub allowed_owners: Option<AllowedOwners>,
}

impl Access {
    pub async fn credential(&self, cluster: &Cluster, pool: &Pool) -> Result<Credential, AccessError> {
        let (name, token_key) = match &pool.credential {
            CredentialSource::Operator => {
                self.check_owner(pool, &pool.scope)?;
                return Ok(self.operator_credential().await?);
            }
            CredentialSource::Token { secret, key } => (secret, Some(key)),
            CredentialSource::App { secret } => (secret, None),
        };
        let secret = cluster.shared_secret(&pool.key.namespace, name).await.map_err(AccessError::Unreadable)?;
        let secret = secret.ok_or_else(|| {
            let keys = token_key.map_or(format!("keys {APP_ID_KEY} and {APP_KEY_KEY}"), |key| format!("key {key}"));
            let namespace = &pool.key.namespace;
            Reason::SecretMissing
                .because(format!("There is no Secret {name} in namespace {namespace}. Create it, with the {keys}."))
        })?;
        let data = secret.data.as_ref().unwrap_or(const { &BTreeMap::new() });
        Ok(keys::pool_credential(name, data, token_key.map(String::as_str))?)
    }

    /// A pool's own credential is its own business; the operator's may be limited by namespace.
    pub fn check_owner(&self, pool: &Pool, scope: &Scope) -> Result<(), Problem> {
        let namespace = &pool.key.namespace;
        let owner = scope.owner();
        match &self.allowed_owners {
            Some(allowed) if pool.credential == CredentialSource::Operator && !allowed.allows(namespace, &owner) => {
                Err(Reason::OwnerNotAllowed.because(format!(
                    "Pools in namespace {namespace} may not use the operator's credential for {owner}. Set tokenRef or \
                     appRef, or have the owner added to the operator's allowed owners."
                )))
            }
            _ => Ok(()),
        }
    }

    async fn operator_credential(&self) -> Result<Credential, Problem> {
        let files = match &self.directory {
            Some(directory) => directory::read(directory.clone()).await?,
            None => Values::new(),
        };
        let variable = |key: &str| Some((key.to_owned(), std::env::var_os(key)?.into_encoded_bytes()));
        operator_credential(&files, &KEYS.into_iter().filter_map(variable).collect())
    }
}

/// The owners that each namespace may use the operator's credential for: `team-a=acme,acme-labs;*=sandbox`.
#[derive(Clone, Debug)]
pub struct AllowedOwners(BTreeMap<String, BTreeSet<String>>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not NAMESPACE=OWNER,OWNER")]
pub struct AllowedOwnersError(String);

impl AllowedOwners {
    fn allows(&self, namespace: &str, owner: &str) -> bool {
        [namespace, "*"]
            .into_iter()
            .filter_map(|key| self.0.get(key))
            .any(|owners| owners.contains(owner) || owners.contains("*"))
    }
}

impl FromStr for AllowedOwners {
    type Err = AllowedOwnersError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut allowed = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (namespace, owners) = entry.split_once('=').ok_or_else(|| AllowedOwnersError(entry.into()))?;
            allowed
                .entry(namespace.trim().to_owned())
                .or_default()
                .extend(owners.split(',').map(|owner| owner.trim().to_lowercase()));
        }
        Ok(Self(allowed))
    }
}

#[test]
fn owners_are_allowed_by_namespace() {
    let allowed: AllowedOwners = "a = Acme, enterprises/big; *=sandbox; root=*".parse().unwrap();
    for (namespace, owner) in
        [("a", "acme"), ("a", "enterprises/big"), ("a", "sandbox"), ("b", "sandbox"), ("root", "any")]
    {
        assert!(allowed.allows(namespace, owner), "{namespace} {owner}");
    }
    assert!(!allowed.allows("b", "acme") && !allowed.allows("a", "big"));
    assert!("acme".parse::<AllowedOwners>().is_err());
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn rules_allow_nothing_that_they_do_not_name(rules in "(a|b|acme|other|[=,; ]){0,12}") {
        if let Ok(allowed) = rules.parse::<AllowedOwners>() {
            let is_named = rules.split(';').any(|rule| rule.trim_start().starts_with('b') && rule.contains("acme"));
            proptest::prop_assert!(is_named || !allowed.allows("b", "acme"));
        }
    }
}
