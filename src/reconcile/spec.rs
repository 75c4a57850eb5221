//! Parses each version of a stored pool once, and keeps the last that was valid.

use std::sync::Arc;

use kube::ResourceExt;

use super::Environment;
use crate::{
    crd::{StoredPool, keys},
    pool::{Mode, Pool},
    problem::Problem,
};

#[derive(Default)]
pub(super) struct SpecCache {
    last_valid: Option<Arc<Pool>>,
    /// The last object that was parsed, and what came of it.
    last: Option<(Arc<StoredPool>, Parsed)>,
    /// By the pool's UID, because a pool that is made anew may be in a namespace that was made anew.
    namespace_uid: Option<(Option<String>, String)>,
}

#[derive(Clone)]
pub(super) enum Parsed {
    Valid(Arc<Pool>),
    /// The last valid spec stands in, paused or deleted.
    StandIn(Arc<Pool>, Problem),
    Blocked(Problem),
}

impl SpecCache {
    pub fn has_been_valid(&self) -> bool {
        self.last_valid.is_some()
    }

    pub async fn parse(&mut self, stored: &Arc<StoredPool>, env: &impl Environment) -> Parsed {
        if let Some((source, parsed)) = self.last.as_mut().filter(|(source, _)| parses_alike(source, stored)) {
            // The store holds the new one anyway, so this frees the old.
            *source = stored.clone();
            return parsed.clone();
        }
        let namespace_uid = match self.namespace_uid.take_if(|(pool_uid, _)| *pool_uid == stored.metadata.uid) {
            Some((_, uid)) => uid,
            None => match env.namespace_uid().await {
                Ok(uid) => uid,
                Err(fault) => return self.without_spec(stored, fault.problem),
            },
        };
        let (_, namespace_uid) = self.namespace_uid.insert((stored.uid(), namespace_uid));
        let parsed = match Pool::parse(stored, namespace_uid, env.defaults()) {
            Ok(pool) => Parsed::Valid(self.last_valid.insert(pool.into()).clone()),
            Err(error) => self.without_spec(stored, error.into()),
        };
        self.last.insert((stored.clone(), parsed)).1.clone()
    }

    /// The spec of an earlier pool of this name serves only to clean up.
    fn without_spec(&self, stored: &StoredPool, problem: Problem) -> Parsed {
        let is_deleted = stored.metadata.deletion_timestamp.is_some();
        match &self.last_valid {
            Some(last) if is_deleted || stored.metadata.uid.as_ref() == Some(&last.uid) => {
                let mode = if is_deleted { Mode::Deleted } else { Mode::Paused };
                let generation = stored.metadata.generation.unwrap_or_default();
                Parsed::StandIn(Pool { mode, generation, ..Pool::clone(last) }.into(), problem)
            }
            _ => Parsed::Blocked(problem),
        }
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
