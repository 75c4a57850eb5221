//! Pods that are stuck, refused or evicted slow a pool down, and never stop it.

use std::time::Duration;

use testbed::github::JobSpec;
use testbed::kubelet::Play;

use super::*;

#[tokio::test]
async fn a_stuck_pod_does_not_hold_up_the_probe_after_failed_starts() {
    let (env, _operator, _) = TestEnv::running(sized(Pool::scale_set("pool"), 0, 30), 0).await;
    let created = || env.kubelet.pod_counts("pool").created;
    let queue = |jobs| env.github.queue_jobs(jobs, JobSpec::on(&["pool"]));
    env.kubelet.play(Play::Unschedulable);
    queue(1);
    let stuck =
        env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1 && created() == 1).await.pod_names().remove(0);

    env.kubelet.play(Play::Rejected);
    queue(1);
    env.eventually("three starts fail", async || created() >= 4).await;
    env.kubelet.play(Play::Normal);
    env.wait_for("pool", "the third failure is seen", |pool| pool.pods.len() == 1 || pool.online() > 0).await;

    queue(19);
    env.eventually("20 jobs run", async || env.github.count_jobs(JobState::Running) >= 20).await;
    assert!(env.pool("pool").await.has_pod(&stuck));
}

/// Long enough for a listing to show the runner online.
const LIFE: Duration = Duration::from_secs(2);

async fn evictions_back_off(pool: Pool, jobs: usize) {
    let env = TestEnv::new().await;
    // Until GitHub gives up on a lost job, it assigns a scale set of one no other.
    env.github.configure(|github| github.quirks.lost_job_silence = Duration::ZERO);
    env.kubelet.play(Play::EvictedAfter(LIFE));
    env.github.queue_jobs(jobs, JobSpec::on(&["pool"]));
    let _operator = env.operator().start().await;
    env.apply(&pool).await;

    env.wait_for("pool", "PodsFailing and Degraded", |pool| {
        assert!(env.kubelet.pod_counts("pool").created <= 5, "evictions go unmentioned");
        pool.message("PodsFailing").contains("Evicted") && pool.is("Degraded")
    })
    .await;
    env.eventually("a fourth pod", async || pauses_between_pods(&env).len() >= 3).await;
    let pauses = pauses_between_pods(&env);
    // The third failure in a row is followed by a wait of 4 s.
    assert!(pauses[2] >= LIFE.as_secs_f64() + 3.5, "{pauses:?}");
    assert_eq!(env.github.killed_jobs().is_empty(), jobs == 0);
}

#[tokio::test]
async fn evictions_of_idle_new_pods_back_off_and_degrade_the_pool() {
    evictions_back_off(sized(Pool::jit("pool"), 1, 1), 0).await;
}

#[tokio::test]
async fn evictions_of_busy_new_pods_back_off_and_degrade_the_pool() {
    evictions_back_off(sized(Pool::scale_set("pool"), 0, 1), 20).await;
}
