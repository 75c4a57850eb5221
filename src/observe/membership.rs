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
    let mut being_removed = Vec::new();
    // A pod that is deleted can lose its label and run on, and must keep its volume until it is known to have gone.
    let holds_volume = |name| state.volumes.by_claim.values().any(|volume| volume.holder() == Some(name));
    let vanished = state.pods.iter().filter(|(name, _)| !watched.contains(&***name));
    for (name, record) in
        vanished.filter(|(name, record)| record.may_still_exist() || (!record.is_gone && holds_volume(*name)))
    {
        // The outcome of its removal will say whether it has gone, at the cost of no call.
        if state.in_flight.is_removing(name) && !state.unwatched.contains_key(name) {
            being_removed.push(record.facts.clone());
        } else {
            state.unwatched.entry(name.clone()).or_insert_with(|| UnwatchedPod::vanished(record.facts.clone(), now));
        }
    }
    state.unwatched.retain(|name, pod| !watched.contains(&**name) && belongs(pool, &pod.facts));
    let unwatched = state.unwatched.values().map(|pod| &pod.facts);
    inputs.pods.iter().filter(|pod| belongs(pool, pod)).chain(unwatched).cloned().chain(being_removed).collect()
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
