//! Parses each version of a stored pool once, and keeps the last that was valid.

use std::sync::Arc;

use kube::ResourceExt;

use super::Environment;
use crate::{
    crd::{StoredPool, keys},
    pool::Pool,
    problem::Problem,
};

#[derive(Default)]
pub(super) struct SpecCache {
    /// With the object that it was parsed from.
    last_valid: Option<(Arc<Pool>, Arc<StoredPool>)>,
    /// By the pool's UID, because a pool that is made anew may be in a namespace that was made anew.
    namespace_uid: Option<(Option<String>, String)>,
}

impl SpecCache {
    pub fn last_valid(&self) -> Option<&Arc<Pool>> {
        self.last_valid.as_ref().map(|(pool, _)| pool)
    }

    pub async fn parse(&mut self, stored: &Arc<StoredPool>, env: &impl Environment) -> Result<Arc<Pool>, Problem> {
        if let Some((pool, source)) = self.last_valid.as_mut().filter(|(_, source)| parses_alike(source, stored)) {
            // The store holds the new one anyway, so this frees the old.
            *source = stored.clone();
            return Ok(pool.clone());
        }
        let namespace_uid = match self.namespace_uid.take_if(|(pool_uid, _)| *pool_uid == stored.metadata.uid) {
            Some((_, uid)) => uid,
            None => env.namespace_uid().await.map_err(|fault| fault.problem)?,
        };
        let (_, namespace_uid) = self.namespace_uid.insert((stored.uid(), namespace_uid));
        let pool = Arc::new(Pool::parse(stored, namespace_uid, env.defaults())?);
        self.last_valid = Some((pool.clone(), stored.clone()));
        Ok(pool)
    }
}

/// Compares all that parsing reads. That includes the spec's text, since a CRD upgrade can change what is read of one
/// generation.
fn parses_alike(one: &StoredPool, other: &StoredPool) -> bool {
    one.metadata.uid == other.metadata.uid
        && one.metadata.generation == other.metadata.generation
        && one.metadata.deletion_timestamp.is_some() == other.metadata.deletion_timestamp.is_some()
        && one.spec == other.spec
        && [keys::REFRESH, keys::RESTART].iter().all(|key| one.annotations().get(*key) == other.annotations().get(*key))
}
