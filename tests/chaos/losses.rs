//! The cluster takes a tenth of the `ScaleSet` pool's busy pods.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::api::DeleteParams;
use testbed::TestEnv;
use testbed::github::{JobId, JobState};
use testbed::kubelet::Mishap;
use tokio::time::sleep;

const ONE_IN: usize = 10;
const INTERVAL: Duration = Duration::from_millis(100);

/// Goes on for ever, and notes in `struck` each job whose pod it takes. A job that is run again is not spared.
pub async fn take_pods(env: &TestEnv, struck: &mut BTreeSet<JobId>) -> ! {
    let mut seen = BTreeSet::new();
    loop {
        let jobs = env.github.jobs();
        let begun = jobs.iter().filter(|job| job.scale_set.is_some() && job.acquired_at.is_some());
        // A job may end before its pod is taken, so only those that died count.
        let killed = jobs.iter().filter(|job| struck.contains(&job.id) && job.state != JobState::Succeeded).count();
        let is_due = killed < begun.clone().count() / ONE_IN;
        let fresh: Vec<_> = begun.filter(|job| job.state == JobState::Running && seen.insert(job.id)).collect();
        if let Some(job) = fresh.first().filter(|_| is_due) {
            let pod = job.runner_name.as_deref().expect("a job that runs");
            struck.insert(job.id);
            if struck.len().is_multiple_of(2) {
                env.kubelet.strike(pod, Mishap::Eviction);
            } else {
                // The API server may be down.
                let _ = env.pods().delete(pod, &DeleteParams::default().grace_period(0)).await;
            }
        }
        sleep(INTERVAL).await;
    }
}
