//! What to do about the lost jobs of a run that has ended. It is decided once for each run and attempt.

use crate::{
    github::workflows::{Conclusion, EndedRun, RerunOf, RunJob},
    pool::RerunPolicy,
};

/// What GitHub says of the job that a lost runner had.
#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    /// It failed in the run's last attempt.
    Failed,
    Unconfirmed,
    Succeeded,
    /// A later attempt has been made.
    Overtaken,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Rerun(RerunOf),
    Skip(String),
}

pub(super) fn last_attempt(run: &EndedRun) -> usize {
    run.jobs.iter().map(|job| job.run_attempt).fold(run.attempt, usize::max)
}

fn has_failed(job: &RunJob) -> bool {
    !matches!(job.conclusion, Some(Conclusion::Success | Conclusion::Skipped | Conclusion::Neutral))
}

pub(super) fn standing(run: &EndedRun, runner: &str) -> Standing {
    let own = run.jobs.iter().filter(|job| job.runner_name.as_deref() == Some(runner));
    match own.min_by_key(|job| job.run_attempt) {
        None => Standing::Unconfirmed,
        Some(job) if !has_failed(job) => Standing::Succeeded,
        Some(job) if job.run_attempt < last_attempt(run) => Standing::Overtaken,
        Some(_) => Standing::Failed,
    }
}

/// The jobs of the last attempt that did not succeed.
pub(super) fn failures(run: &EndedRun) -> impl Iterator<Item = &RunJob> {
    let attempt = last_attempt(run);
    run.jobs.iter().filter(move |job| job.run_attempt == attempt && has_failed(job))
}

/// `is_lost` knows the runners that the cluster lost.
pub(super) fn decide(run: &EndedRun, policy: &RerunPolicy, is_lost: impl Fn(&str) -> bool) -> Decision {
    let (lost, others): (Vec<_>, Vec<_>) =
        failures(run).partition(|job| job.runner_name.as_deref().is_some_and(&is_lost));
    let (cancelled, own_failures): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|job| job.conclusion == Some(Conclusion::Cancelled));
    // `fail-fast` cancels the other jobs of a matrix, whose names differ only in their brackets.
    let matrix = |job: &RunJob| job.name.split_once(" (").map(|(name, _)| name.to_owned());
    let failed_fast = |job: &&RunJob| {
        matrix(job).is_some() && lost.iter().chain(&own_failures).any(|failed| matrix(failed) == matrix(job))
    };

    Decision::Skip(if !policy.allows(&run.workflow_file) {
        format!("{} is not among rerunLostJobs.workflows.", run.workflow_file)
    } else if run.was_cancelled {
        "The run was cancelled.".into()
    } else if !cancelled.iter().all(failed_fast) {
        "Another job of the run was cancelled, perhaps by a person.".into()
    } else if run.is_superseded {
        "A newer run of the same workflow and branch has superseded it.".into()
    } else if last_attempt(run) > policy.max_reruns {
        format!("The run has had {} attempts, and rerunLostJobs.maxReruns is {}.", last_attempt(run), policy.max_reruns)
    } else {
        match (&lost[..], own_failures.len()) {
            (_, 0) => return Decision::Rerun(RerunOf::FailedJobs),
            ([only], _) => return Decision::Rerun(RerunOf::Job(only.id)),
            _ => {
                "Other jobs of the run failed by themselves, and GitHub runs again either one job or all that failed. \
                  Re-run the lost ones by hand."
                    .into()
            }
        }
    })
}
