//! What a scene reads of the operator's plans, calls and status.

use gar_operator::{
    crd::READY,
    problem::Reason,
    reconcile::{Action, Next, Removal, RunnerAction, RunnerEvent, ScaleSetId, ScalingAction},
};
use serde_json::json;

use super::Scene;
use crate::{
    model::SECOND,
    script::{Call, SUBJECT},
};

/// Of one step.
#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub target: usize,
}

impl Plan {
    fn each<'a, T>(&'a self, pick: impl Fn(&'a Action) -> Option<T>) -> Vec<T> {
        self.actions.iter().filter_map(pick).collect()
    }

    pub fn creations(&self) -> usize {
        let pods = |action: &Action| match action {
            Action::Scaling(ScalingAction::Create(creation)) => creation.pods.len(),
            _ => 0,
        };
        self.actions.iter().map(pods).sum()
    }

    pub fn removals(&self) -> Vec<&Removal> {
        self.each(|action| if let Action::Runners(RunnerAction::Remove(it)) = action { Some(it) } else { None })
    }

    pub fn prunes(&self) -> Vec<&str> {
        self.each(|action| if let Action::Orphans(prune) = action { Some(&*prune.runner.name) } else { None })
    }

    pub fn set_deletions(&self) -> Vec<ScaleSetId> {
        self.each(|action| if let Action::ScaleSets(delete) = action { Some(delete.0.clone()) } else { None })
    }
}

pub fn is_removal(action: &Action) -> bool {
    matches!(action, Action::Runners(RunnerAction::Remove(_)))
}

pub fn is_prune(action: &Action) -> bool {
    matches!(action, Action::Orphans(_))
}

pub fn is_set_deletion(action: &Action) -> bool {
    matches!(action, Action::ScaleSets(_))
}

impl Scene {
    /// But for `AtMaxRunners`, which any job brings to a pool of one.
    pub fn reasons(&self) -> Vec<Reason> {
        self.status.problems().map(|(reason, _)| reason).filter(|reason| *reason != Reason::AtMaxRunners).collect()
    }

    /// Whether the pool has this condition with these words.
    pub fn says(&self, reason: Reason, words: &str) -> bool {
        self.status.problems().any(|(found, message)| found == reason && message.contains(words))
    }

    pub fn is(&self, condition: &str) -> bool {
        self.status.holds(condition) == Some(true)
    }

    /// The messages of the Events that the pool has been given for what happened to its pods.
    pub fn warnings(&self) -> Vec<String> {
        let pool = self.pool();
        self.events.iter().filter_map(|event| event.note(&pool)).map(|note| note.message).collect()
    }

    pub fn failed_pods(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, RunnerEvent::PodFailed { .. })).count()
    }

    /// Whether the pool has just so many pods, each with its runner online, and its status agrees.
    pub fn has_settled_at(&self, size: usize) -> bool {
        let reported = self.status.idle.unwrap_or(0) + self.status.busy.unwrap_or(0);
        self.is(READY) && [self.pods().len(), self.pod_names().len(), self.online(), reported] == [size; 4]
    }

    /// Whether it has settled at `size` with none of the `old` pods.
    pub fn has_replaced(&self, old: &[String], size: usize) -> bool {
        self.has_settled_at(size) && !old.iter().any(|name| self.has_pod(name))
    }

    /// The second at which the operator has asked to be woken.
    pub fn wakes_at(&self) -> i64 {
        let Next::At(time) = self.next else { panic!("{:?}", self.next) };
        self.model().time_of(SUBJECT, time) / SECOND
    }

    /// How old the operator lets a listing get, in seconds.
    pub fn max_listing_age(&self) -> i64 {
        self.model().sites[SUBJECT].process.pollers[&self.pool().runner_scope()].max_age.as_secs()
    }

    /// The second of each call of this kind.
    pub fn times_of(&self, kind: Call) -> Vec<i64> {
        self.model().journal.calls.iter().filter(|(_, call)| *call == kind).map(|(at, _)| at / SECOND).collect()
    }

    pub fn count(&self, kind: Call) -> usize {
        self.times_of(kind).len()
    }

    fn calls<T>(&self, pick: impl Fn(&Call) -> Option<T>) -> Vec<T> {
        self.model().journal.calls.iter().filter_map(|(_, call)| pick(call)).collect()
    }

    /// Of each deletion of a pod, in seconds.
    pub fn graces(&self) -> Vec<i64> {
        self.calls(|call| if let Call::DeletePod { grace } = call { Some(grace.as_secs()) } else { None })
    }

    /// The runner's id for each attempt.
    pub fn deregistrations(&self) -> Vec<u64> {
        self.calls(|call| if let Call::Deregister(id) = call { Some(*id) } else { None })
    }

    /// The set's group and name for each attempt.
    pub fn set_deletions(&self) -> Vec<String> {
        self.calls(|call| if let Call::DeleteScaleSet(id) = call { Some(id.key.to_string()) } else { None })
    }

    pub fn forget_calls(&mut self) {
        self.model_mut().journal.calls.clear();
    }

    /// Ends the scene, and counts the failed starts in a row by what one more costs: the wait for the next pod is a
    /// second, and doubles for each that came before.
    pub fn failed_starts(mut self) -> u32 {
        self.edit(json!({ "minRunners": 1, "maxRunners": 10 }));
        let last = self.add_pod();
        self.after(0);
        self.erase_pods_but(&last);
        self.set_status(&last, json!({ "phase": "Failed", "reason": "Evicted" }));
        assert_eq!(self.after(1).creations(), 0);
        let wait = (1..=300_u32).find(|_| self.after(1).creations() > 0).expect("no pod follows");
        assert!(wait.is_power_of_two(), "{wait} s is no back-off");
        wait.ilog2()
    }

    fn erase_pods_but(&mut self, kept: &str) {
        self.pod_names_if(|pod| &*pod.name != kept).iter().for_each(|pod| self.erase_pod(pod));
    }
}
