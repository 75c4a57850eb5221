//! Logs what a reconcile saw and did, and chooses which of it deserves a Kubernetes Event.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    fault::FaultKind,
    pod::Exit,
    pool::Pool,
    problem::{Reason, some_of},
    state::{Cause, Effect, Outcome, PodFailure, PoolEvent},
};

#[derive(Debug)]
pub struct Note {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// Whether it may be dropped when one of the same reason has just been sent.
    pub may_be_dropped: bool,
}

impl Note {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message, may_be_dropped: true }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message, may_be_dropped: true }
    }

    pub(super) fn about_job(is_warning: bool, reason: &'static str, message: String) -> Self {
        Self { is_warning, reason, message, may_be_dropped: false }
    }
}

/// One mishap gets one Event. If it ended a job, that is the job's own.
pub fn of_event(pool: &Pool, event: &PoolEvent) -> Option<Note> {
    let note = match event {
        PoolEvent::PodFailed { trouble: PodFailure::Crashed(Exit { out_of_memory: true, .. }), .. } => return None,
        PoolEvent::PodFailed { pod, trouble, .. } => Note::warning("PodFailed", trouble.problem(pod).message),
        PoolEvent::OutOfMemory { pod, exit, .. } => Note::warning(
            Reason::OutOfMemory.into(),
            format!("The runner in pod {pod} ended with {exit}. Raise its memory limit."),
        ),
        PoolEvent::Lingering { pod } => Note::warning(
            "StuckTerminating",
            format!(
                "Pod {pod} has no job but is still terminating. Most likely its image has no /bin/sh for the job guard \
                 and ignores SIGTERM, or its node is gone. A live node kills it after drainTimeout ({:#}).",
                pool.drain_timeout
            ),
        ),
        _ => return None,
    };
    tracing::warn!(reason = note.reason, "{}", note.message);
    let had_job =
        matches!(event, PoolEvent::PodFailed { had_job: true, .. } | PoolEvent::OutOfMemory { had_job: true, .. });
    (!had_job).then_some(note)
}

/// One note for each kind of thing done. The end of an ephemeral pod is routine, and gets none.
pub fn of_outcomes(outcomes: &[Outcome], target: usize) -> Vec<Note> {
    let mut created = Vec::new();
    let mut removed = BTreeMap::<Cause, Vec<&Arc<str>>>::new();
    for Outcome { subject, effects, fault } in outcomes {
        for effect in effects {
            log(effect);
            match effect {
                Effect::Created(pod) => created.push(pod),
                Effect::Stopped { pod: name, cause, .. } | Effect::Pruned { runner: name, cause } => {
                    removed.entry(*cause).or_default().push(name);
                }
                _ => {}
            }
        }
        // A fault that matters becomes a problem of the pool, which is logged once.
        if let Some(fault) = fault.as_ref().filter(|fault| fault.kind != FaultKind::Overtaken) {
            tracing::debug!(?subject, "{}", fault.problem);
        }
    }
    let scaled_up = (!created.is_empty())
        .then(|| Note::normal("Scaling", format!("Created {} for a target of {target}.", some_of(created))));
    let removals = removed.into_iter().filter_map(|(cause, names)| {
        let names = some_of(names);
        match cause {
            Cause::Surplus => Some(Note::normal("Scaling", format!("Removed {names} for a target of {target}."))),
            Cause::Outdated
            | Cause::TooOld
            | Cause::NodeLost
            | Cause::Stalled
            | Cause::Unschedulable
            | Cause::LeftFallback
            | Cause::VolumeUnusable => Some(Note::normal("Replaced", format!("Removed {names}: {cause}."))),
            Cause::Orphan | Cause::Unclaimed => {
                Some(Note::normal("Pruned", format!("Deregistered {names}: {cause}, with no pod.")))
            }
            _ => None,
        }
    });
    scaled_up.into_iter().chain(removals).collect()
}

fn log(effect: &Effect) {
    match effect {
        Effect::Created(pod) => tracing::info!(%pod, "created a pod"),
        Effect::Adopted(pod) => tracing::info!(%pod, "adopted a pod"),
        Effect::Kept { pod, .. } => tracing::info!(%pod, "kept a failed pod for its logs"),
        Effect::Stopped { pod, cause, .. } => tracing::info!(%pod, %cause, "removed a pod"),
        Effect::Spared { pod, .. } => tracing::info!(%pod, "kept a pod after a second look at its runner"),
        Effect::Pruned { runner, cause } => tracing::info!(%runner, %cause, "deregistered a runner"),
        Effect::ClaimDeleted(claim) => tracing::info!(%claim, "deleted a cache volume"),
        Effect::TokenRenewed(_) => tracing::info!("renewed the registration token"),
        Effect::ScaleSetDeleted(id) => tracing::info!(set = %id.key, "deleted a scale set"),
        _ => {}
    }
}
