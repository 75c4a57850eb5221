//! Which scale sets a pool listens to, and how many jobs GitHub may assign to each.

use super::{Environment, Listeners, ServedScaleSet, live_pods};
use crate::{
    github::scale_set::SetSpec,
    pool::{Mode, Pool},
    state::{PoolState, RetryKey, ScaleSetId},
};

/// `is_barred` says whether the pool's credential keeps it from registering runners.
pub(super) fn wanted(pool: &Pool, is_barred: bool, state: &mut PoolState, env: &impl Environment) -> Listeners {
    let capacity = match pool.mode {
        // It starts no listener, and keeps the one that it has in order to delete its set.
        Mode::Deleted => return draining(state),
        // Jobs that this pool will make no pod for are better left to another cluster's set.
        _ if is_barred => 0,
        Mode::Paused => live_pods(env),
        Mode::Active => {
            let max = pool.size.at(env.wall_time()).max;
            state.room.reduced.map_or(max, |reduced| max.min(reduced.placed + reduced.extra))
        }
    };
    // A set that the pool returns to while it is being deleted would take its new runners with it.
    let is_being_deleted = |id: &ScaleSetId| state.in_flight.actions.contains(&RetryKey::ScaleSet(id.clone()));
    let id = ScaleSetId::of(pool).filter(|id| env.reading(&pool.runner_scope()).is_some() && !is_being_deleted(id));
    state.scale_sets.switch_to(id);
    let serving = state.scale_sets.current().map(|id| ServedScaleSet {
        id: id.clone(),
        scope: pool.runner_scope(),
        spec: SetSpec {
            name: pool.scale_set_name.clone(),
            group: pool.runner_group.clone(),
            labels: if pool.labels.is_empty() { vec![pool.scale_set_name.clone()] } else { pool.labels.clone() },
        },
        capacity,
    });
    Listeners { serving, draining: retired(state).collect() }
}

/// Every listener stays, and takes no more jobs.
pub(super) fn draining(state: &PoolState) -> Listeners {
    Listeners { serving: None, draining: retired(state).chain(state.scale_sets.current().cloned()).collect() }
}

fn retired(state: &PoolState) -> impl Iterator<Item = ScaleSetId> {
    state.scale_sets.retired().iter().map(|set| set.id.clone())
}
