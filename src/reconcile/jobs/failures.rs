//! Why each job of a run's last attempt did not succeed.
//!
//! GitHub says neither who cancelled a job nor which jobs it needs, so both are read from names and times.

use jiff::{SignedDuration, Timestamp};

use crate::{
    crd::FailedJob,
    github::workflows::{Conclusion, EndedRun, RunJob},
};

/// For the differences between the clocks that time a job's end: GitHub's, its runner's and the operator's.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_mins(1);
/// GitHub gives a job five minutes to obey a cancellation.
const MAX_TIME_TO_CANCEL: SignedDuration = SignedDuration::from_mins(5);
/// A job that only looks at the results of others takes no longer.
const MAX_SUMMARY_TIME: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Failures<'a> {
    pub lost: Vec<&'a RunJob>,
    /// Whether `fail-fast` cancelled other jobs in the matrix of a lost one.
    pub has_cancelled_siblings: bool,
    /// Whether a job failed that is neither lost nor a summary of the loss.
    pub has_own_failure: bool,
    /// Whether the run or a job was cancelled, and neither a loss nor `fail-fast` explains it.
    pub has_other_cancellation: bool,
    /// Whether a job succeeded that can have waited for a lost one, by `continue-on-error` or `if: always()`.
    pub has_later_success: bool,
}

impl<'a> Failures<'a> {
    /// `is_lost` knows the runners that the cluster lost.
    pub fn of(run: &'a EndedRun, is_lost: impl Fn(&str) -> bool) -> Self {
        let (lost, others): (Vec<_>, Vec<_>) =
            run.failed_jobs().partition(|job| job.runner_name.as_deref().is_some_and(&is_lost));
        let (cancelled, mut failed): (Vec<_>, Vec<_>) = others.into_iter().partition(|job| is_cancelled(job));
        let is_explained = |job: &&RunJob| lost.iter().chain(&failed).any(|cause| failed_fast(job, cause));
        let is_only_run_cancelled =
            run.conclusion == Some(Conclusion::Cancelled) && !run.failed_jobs().any(is_cancelled);
        let has_other_cancellation = is_only_run_cancelled || !cancelled.iter().all(is_explained);

        let mut harmed = lost.clone();
        harmed.extend(cancelled.iter().filter(|job| lost.iter().any(|lost| is_sibling(job, lost))));
        let has_cancelled_siblings = harmed.len() > lost.len();
        let has_later_success = passed_jobs(run).any(|job| harmed.iter().any(|other| came_after(job, other)));
        // One summary can need another.
        failed.sort_by_key(|job| job.created_at);
        let has_own_failure = !failed.into_iter().all(|job| {
            let is_summary = sums_up(job, &harmed, run);
            harmed.push(job);
            is_summary
        });
        Self { lost, has_cancelled_siblings, has_own_failure, has_other_cancellation, has_later_success }
    }
}

/// Whether someone cancelled a lost job while GitHub still waited for its runner.
///
/// A runner that shuts down reports `cancelled` before it goes. Of one that goes without a word, GitHub says `failure`,
/// unless the job had not begun.
pub(super) fn was_cancelled_after_loss(run: &EndedRun, loss: &FailedJob) -> bool {
    let is_late = |at: Timestamp| at.duration_since(loss.ended_at) > CLOCK_MARGIN;
    run.failed_jobs()
        .filter(|job| job.runner_name.as_ref() == Some(&loss.pod))
        .any(|job| is_cancelled(job) && job.has_steps && job.completed_at.is_some_and(is_late))
}

fn is_cancelled(job: &RunJob) -> bool {
    job.conclusion == Some(Conclusion::Cancelled)
}

/// The names of a matrix's jobs differ only in their brackets.
fn is_sibling(job: &RunJob, other: &RunJob) -> bool {
    let names = job.name.split_once(" (").zip(other.name.split_once(" ("));
    names.is_some_and(|((matrix, _), (other, _))| matrix == other)
}

/// Whether `fail-fast` can have cancelled `job` because of `cause`.
fn failed_fast(job: &RunJob, cause: &RunJob) -> bool {
    let delay = job.completed_at.zip(cause.completed_at).map(|(end, cause)| end.duration_since(cause));
    is_sibling(job, cause)
        && delay.is_none_or(|delay| (-CLOCK_MARGIN..=MAX_TIME_TO_CANCEL + CLOCK_MARGIN).contains(&delay))
}

fn passed_jobs(run: &EndedRun) -> impl Iterator<Item = &RunJob> {
    run.latest_jobs().filter(|job| job.conclusion == Some(Conclusion::Success))
}

/// Whether GitHub created `job` once `other` had ended, as it does a job that needs the other.
fn came_after(job: &RunJob, other: &RunJob) -> bool {
    job.created_at.is_some_and(|created_at| {
        other.created_at.is_some_and(|at| at < created_at) && other.completed_at.is_some_and(|at| at <= created_at)
    })
}

/// Whether `job` waited for one of the `harmed`, as a summary with `if: always()` does. GitHub creates a job when the
/// last that it needs has ended, however long it then waits for a runner.
fn sums_up(job: &RunJob, harmed: &[&RunJob], run: &EndedRun) -> bool {
    if job.conclusion != Some(Conclusion::Failure) {
        return false;
    }
    let came_after = |other: &RunJob| came_after(job, other);
    // With `max-parallel`, the end of a matrix's job makes way for the next.
    if harmed.iter().any(|other| is_sibling(job, other)) {
        return false;
    }
    let last_harm = harmed.iter().filter(|other| came_after(other)).filter_map(|other| other.completed_at).max();
    let Some(last_harm) = last_harm else { return false };
    let may_follow_a_success = passed_jobs(run).any(|other| came_after(other) && other.completed_at >= Some(last_harm));
    let took = job.completed_at.zip(job.started_at).map(|(end, start)| end.duration_since(start));
    // It may need only the job that passed. Then it must look like a summary in every other way.
    !may_follow_a_success || (took.is_some_and(|took| took <= MAX_SUMMARY_TIME) && passed_jobs(run).all(came_after))
}
