//! What happens around jobs: ephemeral runners, marks and scale-down, rollouts, scale sets, schedules.

mod ephemeral;
mod job_feed;
mod protection;
mod rollouts;
mod scale_sets;
mod schedules;

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use testbed::{
    Bed,
    bed::BUSY_LABEL,
    github::{JobId, JobSpec, JobState},
    kubelet::POOL_LABEL,
};

fn short_job(label: &str) -> JobSpec {
    JobSpec::on(&[label]).lasting(Duration::from_millis(100))
}

/// Waits until every job queued so far has succeeded.
async fn all_succeed(bed: &Bed) {
    for count in 1..=bed.github.jobs().len() {
        bed.eventually(&format!("{count} jobs have succeeded"), async || {
            assert_eq!(bed.github.killed_jobs().len(), 0, "a job was killed");
            bed.github.count_jobs(JobState::Succeeded) >= count
        })
        .await;
    }
}

/// Starts one job, and returns it with its pod once that is marked busy.
async fn busy_pod(bed: &Bed, label: &str) -> (JobId, Pod) {
    let job = bed.run_jobs(1, label).await[0];
    let name = bed.github.job(job).runner_name.unwrap();
    bed.eventually("the pod is marked busy", async || {
        bed.pods().get(&name).await.unwrap().labels().contains_key(BUSY_LABEL)
    })
    .await;
    (job, bed.pods().get(&name).await.unwrap())
}

/// Waits until `pool` has `size` runners, and neither GitHub nor the namespace holds anything more.
async fn nothing_leaked(bed: &Bed, size: usize) {
    bed.eventually("registrations and Secrets match the pods", async || {
        let secrets = bed.secrets().list(&ListParams::default().labels(POOL_LABEL)).await.unwrap().items;
        bed.pool("pool").await.has_settled_at(size) && bed.github.runners().len() == size && secrets.len() == size
    })
    .await;
}
