//! What to do about the lost jobs of a run that has ended. It is decided once for each run and attempt.

use super::failures::Failures;
use crate::{
    github::workflows::{Conclusion, EndedRun, NewerRun, RerunOf, may_deploy},
    pool::RerunPolicy,
};

pub(super) const CANCELLED_WITH_MATRIX: &str = "It was cancelled with its matrix, in which another job failed.";

/// What GitHub says of the job that a lost runner had.
#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    /// It failed or was cancelled in the run's last attempt.
    Failed,
    Unconfirmed,
    Succeeded,
    /// A later attempt has been made.
    Overtaken,
}

#[derive(Debug, PartialEq)]
pub(super) enum RerunDecision {
    Rerun(RerunOf),
    Skip(String),
}

pub(super) fn standing(run: &EndedRun, runner: &str) -> Standing {
    let own = run.jobs.iter().filter(|job| job.runner_name.as_deref() == Some(runner));
    match own.min_by_key(|job| job.run_attempt) {
        None => Standing::Unconfirmed,
        Some(job) if !job.has_failed() => Standing::Succeeded,
        Some(job) if job.run_attempt < run.attempt => Standing::Overtaken,
        Some(_) => Standing::Failed,
    }
}

/// Why a pool's `rerunLostJobs` forbids the re-run, if it does.
pub(super) fn forbidden_by(policy: &RerunPolicy, run: &EndedRun) -> Option<String> {
    // A fork's run waits for approval as attempt 1, in which nothing runs.
    let has_first_run = run.jobs.iter().any(|job| job.run_attempt == 1 && job.runner_name.is_some());
    let attempts = run.attempt.saturating_sub(usize::from(!has_first_run));
    policy.why_not(&run.workflow_file, &run.event).or_else(|| {
        (attempts > policy.max_reruns).then(|| {
            format!("The run has had {attempts} attempts, and rerunLostJobs.maxReruns is {}.", policy.max_reruns)
        })
    })
}

/// Why no pool may run it again, whatever its `rerunLostJobs` allows.
fn danger(run: &EndedRun) -> Option<String> {
    Some(match (run.conclusion, run.newer_run) {
        (Some(Conclusion::Success), _) => "The run has succeeded all the same.".into(),
        (None | Some(Conclusion::Skipped | Conclusion::Neutral | Conclusion::Other), _) => {
            "GitHub does not say that the run failed.".into()
        }
        (_, NewerRun::Found(number)) => format!("A newer run of the same workflow, #{number}, has superseded it."),
        (_, NewerRun::Unknown) if may_deploy(&run.event) => {
            "It is not among the latest runs that GitHub lists, so a newer one may have deployed. Re-run it by hand if \
             none has."
                .into()
        }
        _ => return None,
    })
}

/// `is_lost` knows the runners that the cluster lost.
pub(super) fn decide(run: &EndedRun, policy: &RerunPolicy, is_lost: impl Fn(&str) -> bool) -> RerunDecision {
    if let Some(why) = danger(run).or_else(|| forbidden_by(policy, run)) {
        return RerunDecision::Skip(why);
    }
    let failures = Failures::of(run, is_lost);
    let why = match failures.lost[..] {
        _ if failures.has_other_cancellation => "The run was cancelled, perhaps by a person.",
        [] => CANCELLED_WITH_MATRIX,
        _ if may_deploy(&run.event) && failures.has_later_success => {
            "A job that may need the lost one has succeeded since, and GitHub would run that again too. Re-run it by \
             hand if that is safe."
        }
        _ if run.failed_jobs().count() == failures.lost.len() => return RerunDecision::Rerun(RerunOf::FailedJobs),
        // GitHub knows which jobs depend on it, so a summary need not be told from a job that failed by itself.
        [only] if !failures.has_cancelled_siblings => return RerunDecision::Rerun(RerunOf::Job(only.id)),
        _ if !failures.has_own_failure => return RerunDecision::Rerun(RerunOf::FailedJobs),
        _ => {
            "Other jobs of the run failed by themselves, and GitHub runs again either one job or all that failed. \
             Re-run the lost ones by hand."
        }
    };
    RerunDecision::Skip(why.into())
}
