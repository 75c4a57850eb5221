//! What to delete at GitHub: runners with no pod, and scale sets that the pool has left.

use super::{Action, ActionQueue};
use crate::{
    github::scale_set::ListenerState,
    pool::Pool,
    state::{Cause, StrayKind},
};

pub(super) fn add_runners(pool: &Pool, queue: &mut ActionQueue) {
    for stray in &queue.snapshot.strays {
        let Some(grace) = stray.kind.grace(pool) else { continue };
        let cause = match stray.kind {
            StrayKind::Departed => Cause::PodGone,
            StrayKind::Orphan => Cause::Orphan,
            StrayKind::Unclaimed => Cause::Unclaimed,
        };
        if stray.seen_for.is_some_and(|seen_for| seen_for >= grace) {
            queue.add(Action::Prune { runner: stray.runner.clone(), registry: stray.registry.clone(), cause });
        }
    }
}

pub(super) fn add_scale_sets(queue: &mut ActionQueue) {
    for set in &queue.snapshot.retired_scale_sets {
        if set.empty_since.is_some() && matches!(set.listener.state, ListenerState::Live(_)) {
            queue.add(Action::DeleteScaleSet(set.id.clone()));
        }
    }
}
