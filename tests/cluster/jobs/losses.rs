//! Jobs that are about to be lost, and GitHub's giving up on them.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::Value;
use testbed::{
    TestEnv,
    env::BUSY_LABEL,
    github::{JobId, JobSpec, JobState, RunId, RunSpec},
};

/// A job that runs in a pod which is marked busy.
pub struct Running {
    pub run: RunId,
    pub job: JobId,
    pub pod: String,
}

pub fn job(name: &str) -> JobSpec {
    JobSpec::on(&["pool"]).named(name)
}

/// Of a pull request whose branch is named after its first job, so that no other run supersedes it.
pub fn run_of<const N: usize>(jobs: [JobSpec; N]) -> RunSpec {
    let branch = jobs[0].name.clone();
    RunSpec::of(jobs).on_branch(&branch).on_event("pull_request")
}

pub async fn start<const N: usize>(env: &TestEnv, run: RunSpec) -> [Running; N] {
    latest(env, env.github.start_run(run).id).await
}

/// Waits until the run's last `N` jobs run.
pub async fn latest<const N: usize>(env: &TestEnv, run: RunId) -> [Running; N] {
    let jobs = || *env.github.run(run).jobs.iter().map(|job| job.id).collect::<Vec<_>>().last_chunk::<N>().unwrap();
    for index in 0..N {
        env.eventually(&format!("job {index} of {run:?} runs in a pod that is marked busy"), async || {
            let job = env.github.job(jobs()[index]);
            job.state == JobState::Running
                && env.pods().get(&job.runner_name.unwrap()).await.unwrap().labels().contains_key(BUSY_LABEL)
        })
        .await;
    }
    jobs().map(|job| Running { run, job, pod: env.github.job(job).runner_name.unwrap() })
}

/// Ends GitHub's ten minutes of silence about lost jobs, now and from now on.
pub fn end_silence(env: &TestEnv) {
    env.github.configure(|github| {
        github.quirks.lost_job_silence = Duration::ZERO;
        github.quirks.dead_runner_stays_busy = Duration::ZERO;
    });
}

/// Waits for the pod's entry in `status.failedJobs`.
pub async fn entry(env: &TestEnv, pool: &str, pod: &str) -> Value {
    let pool = env.wait_for(pool, &format!("an entry for {pod}"), |pool| !pool.failed_job(pod).is_null()).await;
    pool.failed_job(pod).clone()
}
