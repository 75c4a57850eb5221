//! Which scale sets a pool listens to, and how many jobs GitHub may assign to each.

use super::{Environment, Listeners, ServedScaleSet, live_pods};
use crate::{
    github::scale_set::SetSpec,
    pool::{Mode, Pool},
    state::{PoolState, RetryKey, ScaleSetId, Session},
};

pub(super) fn wanted(pool: &Pool, takes_no_jobs: bool, state: &mut PoolState, env: &impl Environment) -> Listeners {
    let capacity = match pool.mode {
        Mode::Deleted => {
            state.scale_sets.hand_over(|id| env.listener_status(id).is_some_and(|listener| listener.set.is_some()));
            return draining(state);
        }
        // Jobs that this pool will make no pod for are better left to another cluster's set.
        _ if takes_no_jobs => 0,
        Mode::Paused => live_pods(env),
        Mode::Active => {
            let max = pool.size.at(env.wall_time()).max;
            state.room.reduced.map_or(max, |reduced| max.min(reduced.placed + reduced.extra))
        }
    };
    // A set that the pool returns to while it is being deleted would take its new runners with it.
    let is_being_deleted = |id: &ScaleSetId| state.in_flight.actions.contains(&RetryKey::ScaleSet(id.clone()));
    let id = ScaleSetId::of(pool).filter(|id| env.reading(&pool.runner_scope()).is_some() && !is_being_deleted(id));
    let spec = || SetSpec {
        name: pool.scale_set_name.clone(),
        group: pool.runner_group.clone(),
        labels: if pool.labels.is_empty() { vec![pool.scale_set_name.clone()] } else { pool.labels.clone() },
    };
    state.scale_sets.switch_to(id.clone().map(|id| (id, spec())));
    let serving = id.map(|id| ServedScaleSet { id, scope: pool.runner_scope(), spec: spec(), capacity });
    Listeners { serving, ..of_retired(state) }
}

/// Every listener stays, and takes no more jobs.
pub(super) fn draining(state: &PoolState) -> Listeners {
    let mut listeners = of_retired(state);
    listeners.draining.extend(state.scale_sets.current().cloned());
    listeners
}

fn of_retired(state: &PoolState) -> Listeners {
    let with = |session| state.scale_sets.retired().iter().filter(move |set| set.session == session);
    Listeners {
        serving: None,
        draining: with(Session::Kept).map(|set| set.id.clone()).collect(),
        deleting: with(Session::Reclaimed).map(|set| (set.id.clone(), set.spec.clone())).collect(),
    }
}
