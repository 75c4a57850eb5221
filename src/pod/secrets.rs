//! The two Secrets that reach runner pods: a pool's registration token, and one pod's JIT config.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{ResourceExt, api::ObjectMeta};
use secrecy::{ExposeSecret, SecretString};

use super::manifest::owner_reference;
use crate::{clock::Instant, crd::keys, github::Token, pool::Pool};

pub const JIT_CONFIG_KEY: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";
const TOKEN_KEY: &str = "RUNNER_TOKEN";

/// The Secret is owned by the pod of the same name, so that it is deleted with the pod.
pub fn jit_config(pool: &Pool, pod: &str, pod_uid: &str, config: &SecretString) -> Secret {
    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        name: pod.into(),
        uid: pod_uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    // Kubelets do not watch an immutable Secret.
    Secret { immutable: Some(true), ..secret(pool, pod, owner, JIT_CONFIG_KEY, config) }
}

/// `<pool>-regtoken`. It keeps whatever else was added to the Secret that it `replaces`, and its owners:
/// under `OwnerReferencesPermissionEnforcement`, changing those takes the right to delete Secrets.
pub fn registration_token(pool: &Pool, token: &Token, replaces: Option<Secret>) -> Secret {
    let new = secret(pool, &pool.names.token_secret, owner_reference(pool), TOKEN_KEY, &token.value);
    let mut secret = replaces.unwrap_or_else(|| new.clone());
    secret.labels_mut().extend(new.labels().clone());
    secret.data.get_or_insert_default().extend(new.data.into_iter().flatten());
    secret.annotations_mut().extend([
        (keys::TOKEN_EXPIRY.into(), token.expires_at.as_wall_time().as_second().to_string()),
        (keys::SCOPE.into(), pool.endpoint.scope_url(&pool.scope)),
    ]);
    secret
}

fn secret(pool: &Pool, name: &str, owner: OwnerReference, key: &str, value: &SecretString) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            namespace: Some(pool.key.namespace.clone()),
            labels: Some(BTreeMap::from([(keys::POOL.into(), pool.names.label.clone())])),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        data: Some(BTreeMap::from([(key.into(), ByteString(value.expose_secret().into()))])),
        ..Secret::default()
    }
}

/// Whether a pool can use the Secret `<pool>-regtoken`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenSecret {
    /// Missing, emptied, or made for another scope.
    Unusable,
    /// Someone else's Secret has the name.
    Taken,
    /// garo made it, and did not note for which scope. Or an earlier pool of this name owns it, and the garbage
    /// collector is about to delete it.
    Inherited {
        expires_at: Instant,
    },
    Current {
        expires_at: Instant,
    },
}

impl TokenSecret {
    pub fn read(pool: &Pool, secret: Option<&Secret>) -> Self {
        let Some(secret) = secret else { return Self::Unusable };
        let ours = owner_reference(pool);
        let is_garbage = match secret.owner_references().iter().find(|owner| owner.controller == Some(true)) {
            Some(owner) if owner.uid == ours.uid => false,
            Some(owner) if (&owner.kind, &owner.name) == (&ours.kind, &ours.name) => true,
            None if secret.labels().get(keys::POOL) == Some(&pool.names.label) => false,
            _ => return Self::Taken,
        };
        let has_token =
            secret.data.as_ref().and_then(|data| data.get(TOKEN_KEY)).is_some_and(|token| !token.0.is_empty());
        let expiry = secret.annotations().get(keys::TOKEN_EXPIRY).and_then(|seconds| seconds.parse().ok());
        match (
            expiry.and_then(|seconds| Timestamp::from_second(seconds).ok()).map(Instant::presume),
            secret.annotations().get(keys::SCOPE),
        ) {
            (Some(expires_at), None) if has_token => Self::Inherited { expires_at },
            (Some(expires_at), Some(scope)) if has_token && *scope == pool.endpoint.scope_url(&pool.scope) => {
                if is_garbage {
                    Self::Inherited { expires_at }
                } else {
                    Self::Current { expires_at }
                }
            }
            _ => Self::Unusable,
        }
    }
}
