//! What a pool says of its scale sets and their listeners.

use super::retired::{RetiredScaleSet, ScaleSets};
use crate::{
    github::scale_set::ListenerState,
    pool::{Pool, PoolKey},
    problem::{Problem, Reason, some_of},
    reconcile::{
        actions::{ActionKey, Actions},
        context::Context,
        shared::SharedState,
    },
};

impl ScaleSets {
    pub fn problems(&self, Context { pool, observed, actions, .. }: Context, shared: &SharedState) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(listener) = &observed.listener {
            let holder = self.current().and_then(|set| shared.session_holder(set));
            problems.extend(wrong_labels(pool, &listener.status.dropped_labels, &listener.surplus_labels));
            problems.extend(of_listener(pool, &listener.status.state, holder));
        }
        let empty = self.retired().iter().filter(|set| set.empty_since.is_some());
        problems.extend(empty.filter_map(|set| undeletable(set, actions)));
        problems
    }
}

/// `holder` is the pool of this operator that holds the set's session, if any does.
fn of_listener(pool: &Pool, state: &ListenerState, holder: Option<&PoolKey>) -> Option<Problem> {
    let set = &pool.scale_set_name;
    match state {
        ListenerState::Connecting | ListenerState::Live(_) => None,
        ListenerState::StandingBy if let Some(holder) = holder => Some(Reason::ScaleSetTaken.because(format!(
            "Pool {holder} already serves scale set {set}, so the jobs that are meant for this pool run there. Give one \
             of the two another scaleSetName."
        ))),
        ListenerState::StandingBy => Some(Reason::StandingBy.because(format!(
            "Another operator holds the session of scale set {set}, or one that died has not yet timed out. This pool \
             takes over when it frees. To run beside it instead, set another scaleSetName."
        ))),
        ListenerState::Down(error) if error.is_lasting() => Some(error.problem()),
        ListenerState::Down(error) => Some(Reason::JobFeedDown.because(format!(
            "The job queue cannot be read: {error}. The pool keeps its runners and reconnects by itself. If GitHub is \
             up, check that the proxy lets a request stay open for two minutes."
        ))),
    }
}

/// How the labels of the pool's scale set differ from the pool's.
fn wrong_labels(pool: &Pool, missing: &[String], surplus: &[String]) -> Option<Problem> {
    let mut faults = Vec::new();
    if !missing.is_empty() {
        faults.push(format!("does not have the labels {}, so no job that asks for them comes here", some_of(missing)));
    }
    if !surplus.is_empty() {
        faults.push(format!("has the surplus labels {}, so jobs that ask for them come here", some_of(surplus)));
    }
    (!faults.is_empty()).then(|| {
        Reason::LabelsDropped.because(format!(
            "Scale set {} {}. Enterprise Server needs 3.21, or 3.18 with custom labels enabled; otherwise choose a new \
             scaleSetName.",
            pool.scale_set_name,
            faults.join(". It ")
        ))
    })
}

fn undeletable(set: &RetiredScaleSet, actions: &Actions) -> Option<Problem> {
    let cause = match &set.listener.state {
        ListenerState::Down(error) => error.problem(),
        _ => actions.retry(&ActionKey::ScaleSet(set.id.clone()))?.fault.as_ref()?.problem.clone(),
    };
    Some(Reason::ScaleSetUndeletable.because(format!(
        "The pool has left scale set {}, and cannot delete it. The set takes no jobs. It is retried for an hour, \
             and GitHub deletes an unused one after seven days. The last attempt: {cause}",
        set.id.key
    )))
}
