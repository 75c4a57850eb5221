//! Compares what each source says about a pod with the others, so that none is believed for ever. If one source
//! disagrees, the pod is stalled and the pool reports that. It takes two for the pod to count as failed.

use jiff::SignedDuration;

use super::{
    Runners,
    event::RunnerEvent,
    failure::PodFailure,
    join::patience,
    pod_record::PodRecord,
    runner_pod::{PodState, RunnerPod, Visibility, WhichSet},
};
use crate::{
    backoff::Backoff,
    clock::Instant,
    problem::{Problem, Reason},
    reconcile::{context::Context, lasting::Lasting},
};

/// Each replacement that takes no job either is given twice as long, up to this many times the usual.
const MAX_PATIENCE_FACTOR: i32 = 32;

/// Why a pod that seems to work may not. Any of these is ordinary for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The pod's node has stopped reporting.
    NodeLost,
    OfflineInJob,
    BusyAfterJob,
    /// The pod's runner is idle while a job waits.
    TakesNoJob,
    /// The pod's pool was deleted, and the garbage collector leaves it.
    NotCollected,
}

impl Stall {
    pub fn problem(self, pod: &str) -> Problem {
        Reason::RunnerStalled.because(match self {
            Self::NodeLost => format!(
                "The node of pod {pod} has stopped reporting. The pod is replaced if its runner is idle, or stays offline \
                 for startupTimeout. Check the node."
            ),
            Self::OfflineInJob => format!(
                "GitHub lists the runner of pod {pod} as busy and offline. The pod runs, and may have a job, so it is \
                 kept. If `kubectl logs {pod}` shows none, delete the pod."
            ),
            Self::BusyAfterJob => format!(
                "By GitHub's word the job in pod {pod} is over, yet its runner stays busy. The pod is replaced after \
                 startupTimeout if it is guarded and no job is counted for it. Otherwise, if `kubectl logs {pod}` shows \
                 no job, delete the pod."
            ),
            Self::TakesNoJob => format!(
                "The runner of pod {pod} is online and idle, and does not take the job that waits. It is replaced. If \
                 this recurs, check in the next pod's log that it can reach all of GitHub's hosts."
            ),
            Self::NotCollected => format!(
                "Pod {pod} belongs to a deleted pool of this name, and holds a slot until Kubernetes' garbage collector \
                 removes it. Check kube-controller-manager, or delete the pod."
            ),
        })
    }
}

/// The evidence from the pool's demand that runners which seem to work do not.
pub(crate) struct QueueEvidence {
    /// Whether a job waits although a runner is free.
    pub is_job_untaken: bool,
    /// Since when every running job that the statistics count has been on a runner that is known to have one.
    pub all_placed_since: Option<Instant>,
    /// How often runners were replaced for taking no job, since one last did or none waited.
    pub replacements: u32,
}

pub(super) fn judge(context: Context, runners: &mut [RunnerPod], evidence: &QueueEvidence, state: &mut Runners) {
    let Context { pool, clock, .. } = context;
    let backoff = Backoff::new(patience(pool), patience(pool) * MAX_PATIENCE_FACTOR);
    let time_to_take_job = backoff.after(evidence.replacements.saturating_add(1));
    let mut is_replacing = false;
    for joined in runners {
        let Some(record) = state.pods.get_mut(&joined.pod.name) else { continue };
        record.takes_no_job &= joined.is_idle();
        // This is measured between readings, so that no time passes while GitHub cannot be read.
        let read_at = match joined.visibility {
            Visibility::Current(read_at) => read_at,
            _ if joined.is_leaving() => clock.now,
            _ => Instant::MIN,
        };
        let suspected = suspect(joined, record, evidence.is_job_untaken);
        let Some(Lasting { what: stall, since }) = Lasting::follow(&mut record.stall, suspected, clock.now) else {
            continue;
        };
        let has_lasted = |wait: SignedDuration| read_at >= since + wait;
        if stall == Stall::TakesNoJob {
            let is_newly_stalled = !record.takes_no_job && has_lasted(time_to_take_job);
            record.takes_no_job |= is_newly_stalled;
            is_replacing |= is_newly_stalled;
            joined.stall = record.takes_no_job.then_some(stall);
            continue;
        }
        joined.stall = has_lasted(patience(pool)).then_some(stall);
        let has_second_source = match stall {
            Stall::NodeLost => !record.runner.is_connected(),
            // The pod's hook has the last word, and waits if a job does run.
            Stall::BusyAfterJob => {
                let counts_no_job = evidence.all_placed_since.is_some_and(|since| read_at >= since + patience(pool));
                joined.guarded && (!joined.job_is_over || (counts_no_job && joined.set == Some(WhichSet::Current)))
            }
            Stall::OfflineInJob | Stall::TakesNoJob | Stall::NotCollected => false,
        };
        if has_second_source && has_lasted(pool.startup_timeout) {
            joined.state = PodState::Failed(PodFailure::Stalled(stall));
        }
    }
    state.events.extend(is_replacing.then_some(RunnerEvent::TookNoJob));
}

fn suspect(joined: &RunnerPod, record: &PodRecord, is_job_untaken: bool) -> Option<Stall> {
    let runner = &record.runner;
    match joined.state {
        PodState::Leaving { stopped: false, .. } => Some(Stall::NotCollected),
        PodState::Leaving { .. } | PodState::Finished | PodState::Failed(_) => None,
        // A pod that never matched a runner may be working under another name.
        _ if joined.pod.is_unreachable && runner.was_matched() && (joined.is_idle() || !runner.is_connected()) => {
            Some(Stall::NodeLost)
        }
        PodState::Busy | PodState::Idle { .. } if runner.is_busy_after_job() => Some(Stall::BusyAfterJob),
        PodState::Busy if !runner.is_connected() && !runner.is_absent() => Some(Stall::OfflineInJob),
        PodState::Idle { .. } if record.takes_no_job || (is_job_untaken && joined.set == Some(WhichSet::Current)) => {
            Some(Stall::TakesNoJob)
        }
        _ => None,
    }
}
