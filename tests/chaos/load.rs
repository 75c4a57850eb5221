//! Jobs in waves, so that every pool keeps growing to its maximum and shrinking again.

use std::time::Duration;

use testbed::github::{GitHub, JobSpec, RunSpec};
use tokio::time::{Instant, sleep_until};

use crate::POOLS;

/// Jobs for each pool in each second of a wave. Ten minutes make 2,400.
const JOBS_PER_SECOND: [usize; 3] = [4, 2, 2];
const WAVE_SECONDS: u64 = 20;

pub async fn queue_jobs(github: &GitHub, duration: Duration, seed: u64) {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    for second in (0..duration.as_secs()).filter(|second| (second / WAVE_SECONDS).is_multiple_of(2)) {
        sleep_until(began + Duration::from_secs(second)).await;
        for (pool, jobs) in POOLS.into_iter().zip(JOBS_PER_SECOND) {
            for _ in 0..jobs {
                // Many end between two listings. A few outlast a fault, and a short grace period.
                let millis = if random.u8(..40) == 0 { random.u64(15_000..30_000) } else { random.u64(100..4_000) };
                start_run(github, pool, Duration::from_millis(millis));
            }
        }
    }
}

/// A pull request's run of one job, on a branch of its own so that no later run supersedes it.
pub fn start_run(github: &GitHub, pool: &str, duration: Duration) {
    let branch = format!("branch-{:x}", fastrand::u64(..));
    let job = JobSpec::on(&[pool]).lasting(duration).on_event("pull_request");
    github.start_run(RunSpec::of([job]).on_branch(&branch));
}
