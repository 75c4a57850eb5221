//! Logs each job that has ended, and words the Events about those that their pod or node ended.

use super::{JobReport, record::JobRecord};
use crate::{
    crd::{FailedJob, JobCause, RerunState},
    github::{scale_set::JobResult, workflows::workflow_file},
    pool::Pool,
    reconcile::status::Note,
};

impl JobReport {
    pub(crate) fn notes(&self, pool: &Pool) -> Vec<Note> {
        self.ended.iter().for_each(|record| log(pool, record));
        // Only the log is told of these, since an Event would land on the new pool.
        self.abandoned.iter().for_each(|job| _ = of_rerun(job));
        self.failed.iter().map(of_failure).chain(self.settled.iter().filter_map(of_rerun)).collect()
    }
}

/// The fields have OpenTelemetry's names, where it has one. Those that are unknown are left out.
fn log(pool: &Pool, record: &JobRecord) {
    let job = record.job.as_ref();
    let run = record.run();
    let result = match (record.cause, record.result) {
        (Some(cause), _) if cause.is_a_loss() => Some("error"),
        (Some(_), _) | (None, JobResult::Failed) => Some("failure"),
        (None, JobResult::Succeeded) => Some("success"),
        (None, JobResult::Canceled) => Some("cancellation"),
        (None, JobResult::Unknown) => None,
    };
    let failed_by_itself = (record.result == JobResult::Failed).then(|| "_OTHER".to_owned());
    tracing::info!(
        vcs.repository.name = job.map(|job| &*job.repository),
        cicd.pipeline.name = job.map(|job| workflow_file(&job.workflow)),
        cicd.pipeline.task.name = job.map(|job| &*job.name),
        cicd.pipeline.run.id = job.map(|job| &*job.run),
        cicd.pipeline.run.url.full = run.map(|run| run.url(&pool.endpoint)),
        cicd.pipeline.task.run.result = result,
        "error.type" = record.cause.map(|cause| cause.to_string()).or(failed_by_itself),
        cicd.worker.name = &*record.pod,
        k8s.namespace.name = pool.key.namespace,
        k8s.pod.name = &*record.pod,
        k8s.node.name = record.node.as_deref(),
        pool = pool.key.name,
        wait_seconds = record.waited.map(|waited| waited.as_secs_f64()),
        duration_seconds = record.took.map(|took| took.as_secs_f64()),
        cpu_request_cores = record.requests.map(|requests| requests.cpu_cores),
        memory_request_bytes = record.requests.map(|requests| requests.memory_bytes as u64),
        "a job ended"
    );
}

fn of_failure(job: &FailedJob) -> Note {
    let why = match job.cause {
        JobCause::OutOfMemory => "it ran out of memory. Raise the memory limit of the runner, or of the job's own pod",
        JobCause::StorageLimit => {
            "it went over its storage limit. Raise the limit on ephemeral storage, or the volume's"
        }
        JobCause::Crashed => {
            "its runner container ended with an error. If it restarts in place, see kubectl logs --previous; \
             otherwise set keepFailedPods to read the next one's log"
        }
        JobCause::JobPodUnschedulable => "the pod of its container fitted on no node. See containerJobs.podTemplate",
        JobCause::JobImagePullFailed => "an image of its container or services could not be pulled",
        JobCause::NodeLost => "its node was lost",
        JobCause::Preempted => "its pod was preempted",
        JobCause::Evicted => "its node was short of resources, and evicted its pod",
        JobCause::ForceDeleted => "its pod was deleted by force",
        JobCause::DrainOutlasted => {
            "its pod was deleted, and it did not finish within the grace period. See drainTimeout"
        }
    };
    let node = job.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
    let message = format!("{} ended in pod {}{node} by {}: {why}. {}", name(job), job.pod, job.cause, link(job));
    Note::about_job(true, "JobFailed", message)
}

fn of_rerun(job: &FailedJob) -> Option<Note> {
    let rerun = job.rerun.as_ref()?;
    let outcome = if rerun.state == RerunState::Done { "runs again" } else { "is not run again" };
    let message = format!("{} {outcome}. {} {}", name(job), rerun.message.as_deref()?, link(job));
    tracing::info!(pod = job.pod, rerun = %rerun.state, "{message}");
    Some(Note::about_job(false, "JobRerun", message))
}

fn name(job: &FailedJob) -> String {
    match (&job.job, &job.workflow, &job.repository) {
        (Some(name), Some(workflow), Some(repository)) => format!("Job \"{name}\" of {workflow} in {repository}"),
        (Some(name), ..) => format!("Job \"{name}\""),
        (None, ..) => "A job".into(),
    }
}

fn link(job: &FailedJob) -> &str {
    job.url.as_deref().unwrap_or_default()
}
