//! Logs what a reconcile saw and did, and chooses which of it deserves a Kubernetes Event.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    fault::FaultKind,
    problem::{Category, Reason, Severity, some_of},
    reconcile::{
        actions::{Effect, Outcome},
        cache::CacheEffect,
        outputs::Work,
        runners::{Cause, RunnerEffect},
        token::TokenEffect,
    },
};

#[derive(Debug)]
pub struct Note {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// Whether the Event may be dropped when one of the same reason has just been sent.
    pub may_be_dropped: bool,
}

impl Note {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message, may_be_dropped: true }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message, may_be_dropped: true }
    }

    /// Logs a problem that the status has just gained, and returns its Event if it gets one.
    pub fn of_problem(reason: Reason, message: String) -> Option<Self> {
        let is_warning = !matches!(reason.category(), Category::LackOfCapacity | Category::Intended);
        if is_warning && reason != Reason::OutOfMemory {
            tracing::warn!(%reason, blocking = reason.severity() == Severity::Blocking, "{message}");
        } else {
            tracing::info!(%reason, "{message}");
        }
        // In a small pool, the first of these reasons comes with every job. The second already has the Event of its pod
        // or job.
        let has_event = !matches!(reason, Reason::AtMaxRunners | Reason::OutOfMemory);
        has_event.then(|| Self { is_warning, reason: reason.into(), message, may_be_dropped: true })
    }

    pub(crate) fn about_job(is_warning: bool, reason: &'static str, message: String) -> Self {
        Self { is_warning, reason, message, may_be_dropped: false }
    }
}

impl Work {
    /// Logs what the step saw and did, and returns the Events for that.
    pub fn notes(&self) -> Vec<Note> {
        let mut notes = self.jobs.notes(&self.pool);
        notes.splice(..0, self.events.iter().filter_map(|event| event.note(&self.pool)));
        notes.extend(of_outcomes(&self.outcomes, self.target));
        notes
    }
}

/// One note for each kind of thing done. The end of an ephemeral pod is routine, and gets none.
fn of_outcomes(outcomes: &[Outcome], target: usize) -> Vec<Note> {
    let mut created = Vec::new();
    let mut removed = BTreeMap::<Cause, Vec<&Arc<str>>>::new();
    for outcome in outcomes {
        outcome.effects.iter().for_each(log);
        for effect in outcome.runner_effects() {
            match effect {
                RunnerEffect::Created(pod) => created.push(pod),
                RunnerEffect::Stopped { pod: name, cause, .. } | RunnerEffect::Pruned { runner: name, cause } => {
                    removed.entry(*cause).or_default().push(name);
                }
                _ => {}
            }
        }
        // A fault that matters becomes a problem of the pool, which is logged once.
        if let Some(fault) = outcome.fault().filter(|fault| fault.kind != FaultKind::Overtaken) {
            tracing::debug!(key = ?outcome.key, "{}", fault.problem);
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
        Effect::Runners(RunnerEffect::Created(pod)) => tracing::info!(%pod, "created a pod"),
        Effect::Runners(RunnerEffect::Adopted(pod)) => tracing::info!(%pod, "adopted a pod"),
        Effect::Runners(RunnerEffect::Kept { pod, .. }) => tracing::info!(%pod, "kept a failed pod for its logs"),
        Effect::Runners(RunnerEffect::Stopped { pod, cause, .. }) => tracing::info!(%pod, %cause, "removed a pod"),
        Effect::Runners(RunnerEffect::Spared { pod, .. }) => {
            tracing::info!(%pod, "kept a pod after a second look at its runner");
        }
        Effect::Runners(RunnerEffect::Pruned { runner, cause }) => {
            tracing::info!(%runner, %cause, "deregistered a runner");
        }
        Effect::Cache(CacheEffect::Deleted(claim)) => tracing::info!(%claim, "deleted a cache volume"),
        Effect::Token(TokenEffect::Renewed(_)) => tracing::info!("renewed the registration token"),
        Effect::ScaleSetDeleted(id) => tracing::info!(set = %id.key, "deleted a scale set"),
        _ => {}
    }
}
