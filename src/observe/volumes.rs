//! Follows each cache volume's pod, and says what becomes of the volume when that pod has gone.

use jiff::SignedDuration;

use super::{Clock, Inputs, RunnerPod, State, patience};
use crate::{
    crd::Registration,
    github::scale_set::{JobEvent, JobResult},
    pod::{Life, Obstacle, cache::Claim},
    pool::{Cache, Pool},
    state::{PodFailure, PodRecord, PoolState, Usage, Volume, VolumeState},
};

/// A job does not wait long for room beside a warm volume. A new one may take a while to be made.
const MAX_UNSCHEDULABLE_WARM: SignedDuration = SignedDuration::from_secs(15);
/// GitHub's word on a job can come after its pod has gone.
const MAX_WAIT_FOR_RESULT: SignedDuration = SignedDuration::from_secs(10);
/// What the scheduler says of a volume that is out of reach. It says so only of a node that has room, so a full cluster
/// costs no volume.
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
fn usage_by(cache: &Cache, record: &PodRecord) -> Usage {
    let (pod, runner) = (&record.facts, &record.runner);
    let was_unused = record.ran_no_job && !runner.was_busy();
    let event = runner.job().or(pod.job.as_deref()).map(|job| &*job.event);
    let has_ended_well = if runner.registration.is_ephemeral() || !record.was_stopped_idle {
        matches!(pod.life, Life::Exited(exit) if exit.is_clean()) && !record.was_deleted_in_run
    } else {
        // GitHub can call the runner of a lost node idle, though its job died with that node.
        !runner.is_busy() && !record.has_crashed && !pod.is_unreachable
    };
    if was_unused || (has_ended_well && cache.is_kept_after(event)) {
        Usage::Keep { was_used: !was_unused }
    } else {
        Usage::Discard
    }
}

/// `gone` are the records of the pods that have gone since the last snapshot.
pub(super) fn observe(
    pool: &Pool,
    inputs: &Inputs,
    members: &mut [RunnerPod],
    gone: &[PodRecord],
    state: &mut PoolState,
    clock: &Clock,
) {
    let PoolState { volumes, pods, expectations, .. } = state;
    volumes.failure.take_if(|(until, _)| clock.has_reached(*until));
    if pool.cache.is_some() {
        volumes.first_wanted.get_or_insert(clock.now);
        // It has the volumes followed after `cache` is taken out of the spec, even if no pod ever started with one.
        volumes.status.get_or_insert_default();
    }
    let (mut new_owed, mut stuck_when_new) = (0, None);
    for volume in volumes.by_claim.values_mut() {
        let VolumeState::Lent { pod, usage } = &volume.state else { continue };
        let (pod, mut usage) = (pod.clone(), *usage);
        let record = pods.get(&pod).map(Box::as_ref).or_else(|| gone.iter().find(|record| record.facts.name == pod));
        if let Some(record) = record {
            if usage != Usage::Unusable {
                usage = pool.cache.as_ref().map_or(Usage::Discard, |cache| usage_by(cache, record));
            }
            if record.facts.life.is_over() || (record.termination.is_requested() && !record.runner.is_busy()) {
                volume.pod_done_at.get_or_insert(clock.now);
            }
        }
        volume.job_result = volume.job_result.or_else(|| result_of(&pod, inputs));
        if let Some(member) = members.iter_mut().find(|member| member.pod.name == pod)
            && let Some(stuck) = why_stuck(pool, member, volume, clock)
        {
            member.state = State::Failed(PodFailure::VolumeUnusable);
            volume.pod_done_at.get_or_insert(clock.now);
            let earlier = volume.stuck_pod.replace(pod.clone());
            if earlier.as_ref() != Some(&pod) {
                if stuck == Stuck::Unplaced || earlier.is_some() {
                    usage = Usage::Unusable;
                }
                if volume.is_made_for(&pod) {
                    stuck_when_new = Some(pod.clone());
                } else {
                    new_owed += 1;
                }
            }
        }
        // The pods of an earlier leader are not all known until they have been asked for.
        let has_gone = !pods.contains_key(&pod) && !expectations.contains(&pod) && expectations.include_inherited;
        let is_kept_for_logs = record.is_some_and(|record| record.kept_since.is_some());
        volume.state = match usage {
            Usage::Discard | Usage::Unusable if has_gone || is_kept_for_logs => VolumeState::ToDiscard,
            // A runner exits with 0 after a job that was cancelled, or whose process ran out of memory, too.
            Usage::Keep { was_used: true } if has_gone && pool.registration == Registration::ScaleSet => {
                let deadline = *volume.pod_done_at.get_or_insert(clock.now) + MAX_WAIT_FOR_RESULT;
                match volume.job_result {
                    Some(JobResult::Succeeded | JobResult::Failed) => VolumeState::ToReturn { pod, was_used: true },
                    None if !clock.has_reached(deadline) => VolumeState::Lent { pod, usage },
                    _ => VolumeState::ToDiscard,
                }
            }
            Usage::Keep { was_used } if has_gone => VolumeState::ToReturn { pod, was_used },
            _ => VolumeState::Lent { pod, usage },
        };
    }
    volumes.new_owed += new_owed;
    if let Some(pod) = stuck_when_new {
        volumes.fail(&format!("pod {pod} could not be placed with a new one."), clock.now);
    }
}

fn result_of(pod: &str, inputs: &Inputs) -> Option<JobResult> {
    inputs.job_events.iter().find_map(|event| match event {
        JobEvent::Completed { runner, result, .. } if **runner == *pod => Some(*result),
        _ => None,
    })
}

fn why_stuck(pool: &Pool, member: &RunnerPod, volume: &Volume, clock: &Clock) -> Option<Stuck> {
    let (State::Starting { since, .. }, Life::Pending(obstacle)) = (&member.state, &member.pod.life) else {
        return None;
    };
    let is_new = volume.is_made_for(&member.pod.name);
    let (stuck, max_wait) = match obstacle {
        Obstacle::Unschedulable(why) if blames_volume(why, &volume.claim, is_new) => {
            (Stuck::Unplaced, if is_new { patience(pool) } else { MAX_UNSCHEDULABLE_WARM.min(patience(pool)) })
        }
        // The scheduler has chosen a node, and waits for the volume to be made there.
        Obstacle::None if !member.pod.has_node() => (Stuck::Unplaced, patience(pool)),
        Obstacle::None if !is_new && !member.pod.has_mounted_volumes => (Stuck::Unmounted, patience(pool)),
        _ => return None,
    };
    clock.has_reached(*since + max_wait).then_some(stuck)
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
