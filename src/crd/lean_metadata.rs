//! Decodes the metadata that the operator reads. Above all it leaves out `managedFields`, which is half
//! of a pod's text, and can be too deep to decode in a pool. Of labels, annotations, finalizers and owners it
//! keeps only those that can matter, since anyone who may edit the object can add thousands.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::keys;
use crate::bounded;

/// The longest value that the operator writes has less than half this length.
const MAX_VALUE: usize = 2048;
const MAX_FINALIZERS: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<KnownKeys>,
    annotations: Option<KnownKeys>,
    #[serde(deserialize_with = "known_finalizers")]
    finalizers: Vec<String>,
    #[serde(deserialize_with = "controller")]
    owner_references: Vec<OwnerReference>,
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let lean = Metadata::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: lean.name,
        namespace: lean.namespace,
        uid: lean.uid,
        resource_version: lean.resource_version,
        generation: lean.generation,
        creation_timestamp: lean.creation_timestamp,
        deletion_timestamp: lean.deletion_timestamp,
        deletion_grace_period_seconds: lean.deletion_grace_period_seconds,
        labels: lean.labels.map(|known| known.0),
        annotations: lean.annotations.map(|known| known.0),
        finalizers: Some(lean.finalizers).filter(|kept| !kept.is_empty()),
        owner_references: Some(lean.owner_references).filter(|kept| !kept.is_empty()),
        ..ObjectMeta::default()
    })
}

fn is_known(key: &str) -> bool {
    keys::READ.contains(&key)
}

fn known_finalizers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    bounded::matching(deserializer, MAX_FINALIZERS, |finalizer: &String| is_known(finalizer))
}

/// An object has at most one owner that is its controller.
fn controller<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OwnerReference>, D::Error> {
    let mut owners = bounded::matching(deserializer, 1, |owner: &OwnerReference| owner.controller == Some(true))?;
    for OwnerReference { api_version, kind, name, uid, .. } in &mut owners {
        for text in [api_version, kind, name, uid] {
            *text = bounded::cut(std::mem::take(text), MAX_VALUE);
        }
    }
    Ok(owners)
}

#[derive(Default)]
struct KnownKeys(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for KnownKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for KnownKeys {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if is_known(&key) {
                self.0.insert(key, bounded::cut(entries.next_value()?, MAX_VALUE));
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
