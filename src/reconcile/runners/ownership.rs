//! Which pods are the pool's, whatever has become of their labels and owners.

use std::{collections::HashSet, sync::Arc};

use super::{Runners, unwatched::UnwatchedPod};
use crate::{
    pod::{Owner, PodFacts},
    pool::{Pool, names::Origin},
    reconcile::context::Context,
};

/// Returns the pods that the watch shows, and those that are read by name because it does not. A pod that is deleted
/// can lose its label and run on, so one that another subject `must_follow` stays until it is known to have gone.
pub(super) fn pods(
    context: Context,
    state: &mut Runners,
    must_follow: impl Fn(&Arc<str>) -> bool,
) -> Vec<Arc<PodFacts>> {
    let Context { pool, clock, observed, actions } = context;
    let watched: HashSet<&str> = observed.pods.iter().map(|pod| &*pod.name).collect();
    let mut being_removed = Vec::new();
    let vanished = state.pods.iter().filter(|(name, _)| !watched.contains(&***name));
    for (name, record) in
        vanished.filter(|(name, record)| record.may_still_exist() || (!record.is_gone && must_follow(name)))
    {
        // The outcome of the pod's removal will say whether it has gone, without another call.
        if actions.is_removing(name) && !state.unwatched.contains_key(name) {
            being_removed.push(record.facts.clone());
        } else {
            state
                .unwatched
                .entry(name.clone())
                .or_insert_with(|| UnwatchedPod::vanished(record.facts.clone(), clock.now));
        }
    }
    state.unwatched.retain(|name, pod| !watched.contains(&**name) && belongs(pool, &pod.facts));
    let unwatched = state.unwatched.values().map(|pod| &pod.facts);
    observed.pods.iter().filter(|pod| belongs(pool, pod)).chain(unwatched).cloned().chain(being_removed).collect()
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
