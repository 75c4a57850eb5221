//! Which pods are the pool's, whatever has become of their labels and owners.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::Inputs;
use crate::{
    pod::{Owner, PodFacts},
    pool::{Pool, names::Origin},
    state::{PoolState, UnwatchedPod},
};

/// Those that the watch shows, and those that are read by name because it does not.
pub(super) fn pods(pool: &Pool, inputs: &Inputs, state: &mut PoolState, now: Timestamp) -> Vec<Arc<PodFacts>> {
    let watched: HashSet<&str> = inputs.pods.iter().map(|pod| &*pod.name).collect();
    for (name, record) in state.pods.iter().filter(|(name, _)| !watched.contains(&***name)) {
        if record.may_still_exist() && !state.in_flight.is_removing(name) {
            state.unwatched.entry(name.clone()).or_insert_with(|| UnwatchedPod::vanished(record.facts.clone(), now));
        }
    }
    state.unwatched.retain(|name, pod| !watched.contains(&**name) && belongs(pool, &pod.facts));
    let unwatched = state.unwatched.values().map(|pod| &pod.facts);
    inputs.pods.iter().filter(|pod| belongs(pool, pod)).chain(unwatched).cloned().collect()
}

/// The pool label alone proves nothing: anyone can put it on a pod.
fn belongs(pool: &Pool, pod: &PodFacts) -> bool {
    match &pod.owner {
        Owner::Pool { name, .. } if **name == pool.key.name => true,
        _ if pool.names.is_own(&pod.name) => true,
        // A restore from a backup drops the owners.
        Owner::None if *pod.pool_label == pool.names.label => {
            pool.names.origin(&pod.name) == Origin::Garo || (pod.stamp.is_some() && pool.names.is_restored(&pod.name))
        }
        _ => false,
    }
}
