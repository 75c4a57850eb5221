//! Follows each cache volume's pod, and says what becomes of the volume when that pod has gone.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Volumes,
    claim::Claim,
    volume::{Usage, Volume, VolumeState},
};
use crate::{
    crd::Registration,
    github::scale_set::{JobEvent, JobResult},
    pod::{ContainerState, Obstacle, PodFacts},
    pool::Cache,
    reconcile::{
        actions::ActionKey,
        advice::{Advice, Replacement},
        context::{Clock, Context},
        observed::Observed,
        runners::{Cause, PodFailure, PodHistory, PodState, RunnerEvent, RunnerPod, Runners, patience},
    },
};

/// A pod does not wait long for a node that can reach its warm volume. A new volume may take a while to be made.
const MAX_UNSCHEDULABLE_WARM: SignedDuration = SignedDuration::from_secs(15);
/// GitHub's message about a job's result can come after its pod has gone.
const MAX_WAIT_FOR_RESULT: SignedDuration = SignedDuration::from_secs(10);
/// What the scheduler says of a volume that is out of reach. It says so only of a node that the pod would fit on, so a
/// full cluster costs no volume.
const OUT_OF_REACH: [&str; 4] =
    ["volume node affinity", "persistentvolume's node affinity", "volume zone", "max volume count"];
const NOT_PROVIDED: [&str; 3] = ["unbound", "persistent volumes to bind", "enough free storage"];

/// Why a pod that has a volume does not start.
#[derive(Clone, Copy, PartialEq)]
enum Stuck {
    Unplaced,
    /// A kubelet can show a slow pull in the same way, so the volume may not be to blame.
    Unmounted,
}

/// What the end of this pod would mean for its volume.
fn usage_by(cache: &Cache, history: &PodHistory) -> Usage {
    let is_trusted = |events: &Vec<String>| events.iter().any(|event| Some(&**event) == history.job_event.as_deref());
    if history.had_no_job || (history.has_ended_well && cache.keep_after.as_ref().is_none_or(is_trusted)) {
        Usage::Keep { was_used: !history.had_no_job }
    } else {
        Usage::Discard
    }
}

impl Volumes {
    pub fn advise(
        &mut self,
        context: Context,
        all: &[RunnerPod],
        runners: &Runners,
        events: &[RunnerEvent],
        advice: &mut Advice,
    ) {
        let Context { pool, clock, actions, .. } = context;
        self.failure.take_if(|(until, _)| clock.now >= *until);
        self.failure.as_ref().inspect(|(until, _)| clock.requeue_at(*until));
        if pool.cache.is_some() {
            self.first_wanted.get_or_insert(clock.now);
            // With a status, the volumes are still followed after `cache` is taken out of the spec, even if no pod ever
            // started with one.
            self.status.get_or_insert_default();
            // A volume is kept only if its idle runner is seen to have had no job.
            advice.confirm_idle = true;
        }
        let mut stuck_when_new = None;
        for volume in self.by_claim.values_mut() {
            let VolumeState::Lent { pod, usage } = volume.state.clone() else { continue };
            let history = runners.history_of(&pod).or_else(|| last_history(&pod, events));
            volume.follow_container(&pod, context.observed);
            let mut usage = volume.follow_pod(context, &pod, usage, history.as_ref());
            if let Some(runner) = all.iter().find(|runner| runner.pod.name == pod)
                && let Some(stuck) = why_stuck(context, runner, volume)
            {
                let problem = super::unavailable(&format!("pod {pod} could not be placed or started with its own."));
                advice.replace(runner, Replacement::Now(PodFailure::Advised { cause: Cause::VolumeUnusable, problem }));
                volume.pod_done_at.get_or_insert(clock.now);
                let earlier = volume.stuck_pod.replace(pod.clone());
                if earlier.as_ref() != Some(&pod) {
                    if stuck == Stuck::Unplaced || earlier.is_some() {
                        usage = Usage::Unusable;
                    }
                    if volume.is_made_for(&pod) {
                        stuck_when_new = Some(pod.clone());
                    } else {
                        self.new_owed += 1;
                    }
                }
            }
            // The pods of an earlier leader are not all known until they have been asked for.
            let has_gone = !runners.may_have_pod(&pod) && runners.knows_all_pods();
            let is_kept_for_logs = history.is_some_and(|history| history.is_kept);
            volume.state = match usage {
                Usage::Discard | Usage::Unusable if has_gone || is_kept_for_logs => VolumeState::ToDiscard,
                Usage::Keep { was_used: true } if has_gone && pool.registration == Registration::ScaleSet => {
                    volume.after_job(pod, clock)
                }
                // A runner that was stopped as idle can have taken a job at that moment, and been killed in it.
                Usage::Keep { was_used: true } if has_gone && !volume.has_seen_exit => VolumeState::ToDiscard,
                Usage::Keep { was_used } if has_gone => VolumeState::ToReturn { pod, was_used },
                _ => VolumeState::Lent { pod, usage },
            };
        }
        if let Some(pod) = stuck_when_new {
            self.fail(&format!("pod {pod} could not be placed with a new one."), clock.now);
        }
        let failures = actions.failures(|key| matches!(key, ActionKey::Claims | ActionKey::Claim(_)));
        advice.show(failures.map(|cause| super::unavailable(&cause.message)));
        advice.show(self.failure.as_ref().map(|(_, problem)| problem.clone()));
    }
}

impl Volume {
    fn follow_container(&mut self, pod: &str, observed: &Observed) {
        let has_exited = |pod: &PodFacts| match &pod.container {
            ContainerState::Exited(exit) | ContainerState::Restarting(exit) => !exit.was_killed(),
            _ => false,
        };
        if let Some(gone) = observed.deleted_pods.iter().find(|gone| *gone.name == *pod) {
            self.has_seen_exit = gone.suspect.as_deref().is_none_or(has_exited);
        } else if let Some(cached) = observed.pods.iter().find(|cached| *cached.name == *pod) {
            self.has_seen_exit = has_exited(cached);
        }
    }

    /// Returns what will become of the volume if its pod goes now.
    fn follow_pod(&mut self, context: Context, pod: &str, so_far: Usage, history: Option<&PodHistory>) -> Usage {
        self.job_result = self.job_result.or_else(|| result_of(pod, context.observed));
        let Some(history) = history else { return so_far };
        if history.is_done {
            self.pod_done_at.get_or_insert(context.clock.now);
        }
        match &context.pool.cache {
            _ if so_far == Usage::Unusable => so_far,
            Some(cache) => usage_by(cache, history),
            None => Usage::Discard,
        }
    }

    /// A runner also exits with 0 after a job that was cancelled or ran out of memory, so GitHub's word decides.
    fn after_job(&mut self, pod: Arc<str>, clock: &Clock) -> VolumeState {
        let deadline = *self.pod_done_at.get_or_insert(clock.now) + MAX_WAIT_FOR_RESULT;
        match self.job_result {
            Some(JobResult::Succeeded | JobResult::Failed) => VolumeState::ToReturn { pod, was_used: true },
            None if clock.now < deadline => {
                clock.requeue_at(deadline);
                VolumeState::Lent { pod, usage: Usage::Keep { was_used: true } }
            }
            _ => VolumeState::ToDiscard,
        }
    }
}

/// The history of a pod that has gone since the last step.
fn last_history(pod: &str, events: &[RunnerEvent]) -> Option<PodHistory> {
    events.iter().find_map(|event| match event {
        RunnerEvent::Gone(history) if *history.pod == *pod => Some(history.clone()),
        _ => None,
    })
}

fn result_of(pod: &str, observed: &Observed) -> Option<JobResult> {
    observed.job_events.iter().find_map(|event| match event {
        JobEvent::Completed { runner, result, .. } if **runner == *pod => Some(*result),
        _ => None,
    })
}

fn why_stuck(Context { pool, clock, .. }: Context, runner: &RunnerPod, volume: &Volume) -> Option<Stuck> {
    let (PodState::Starting { since, .. }, ContainerState::Pending(obstacle)) = (&runner.state, &runner.pod.container)
    else {
        return None;
    };
    let is_new = volume.is_made_for(&runner.pod.name);
    let (stuck, max_wait) = match obstacle {
        Obstacle::Unschedulable(why) if blames_volume(why, &volume.claim, is_new) => {
            (Stuck::Unplaced, if is_new { patience(pool) } else { MAX_UNSCHEDULABLE_WARM.min(patience(pool)) })
        }
        // The scheduler has chosen a node, and waits for the volume to be made there.
        Obstacle::None if !runner.pod.has_node() => (Stuck::Unplaced, patience(pool)),
        Obstacle::None if !is_new && !runner.pod.has_mounted_volumes => (Stuck::Unmounted, patience(pool)),
        _ => return None,
    };
    clock.requeue_at(*since + max_wait);
    (clock.now >= *since + max_wait).then_some(stuck)
}

fn blames_volume(message: &str, claim: &Claim, is_new: bool) -> bool {
    let message = message.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    says(&OUT_OF_REACH) || says(&[&claim.name]) || (is_new && says(&NOT_PROVIDED))
}

#[test]
fn only_what_the_scheduler_says_of_the_cache_volume_is_blamed_on_it() {
    let claim = Claim {
        name: "web-cache".into(),
        revision: String::new(),
        lent_to: None,
        created_at: jiff::Timestamp::UNIX_EPOCH,
        last_used: None,
    };
    for (message, when_used, when_new) in [
        ("1 node(s) had volume node affinity conflict", true, true),
        ("1 node(s) didn't match PersistentVolume's node affinity", true, true),
        (r#"persistentvolumeclaim "web-cache" not found"#, true, true),
        ("pod has unbound immediate PersistentVolumeClaims", false, true),
        (r#"persistentvolumeclaim "other" not found"#, false, false),
        ("1 Insufficient ephemeral-storage", false, false),
    ] {
        assert_eq!([false, true].map(|is_new| blames_volume(message, &claim, is_new)), [when_used, when_new]);
    }
}
