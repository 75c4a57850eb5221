//! A runner holds a slot and does no work, while its pod or GitHub says that all is well.

use std::time::Duration;

use testbed::Operator;
use testbed::github::{BusySign, JobSpec};
use testbed::kubelet::{Mishap, Play};

use super::*;

/// The default `drainTimeout`.
const FULL_GRACE: i64 = 3600;

/// A pool of one whose first pod plays so, and has a job that the operator has seen.
async fn busy_pool_of_one(pool: Pool, play: Play) -> (TestEnv, Operator, JobId, String) {
    let env = TestEnv::new().await;
    env.github.configure(|settings| settings.scale_sets.busy_sign = BusySign::Flag);
    env.kubelet.play(play);
    let operator = env.operator().start().await;
    env.apply(&impatient(pool).with(json!({"maxRunners": 1}))).await;
    let (job, pod) = start_job(&env, "pool").await;
    env.kubelet.play(Play::Normal);
    env.wait_for("pool", "one busy", |pool| pool.count("busy") == 1).await;
    (env, operator, job, pod)
}

async fn is_named(env: &TestEnv, pod: &str) {
    assert!(env.says("pool", "RunnerStalled", pod).await.is("Degraded"));
}

async fn next_job_runs_in_the_freed_slot(env: &TestEnv) {
    start_job(env, "pool").await;
    assert_eq!(env.kubelet.pod_counts("pool").peak, 1);
}

async fn a_lost_node_frees_its_slot(pool: Pool, loss: Mishap) {
    let (env, _operator, _, pod) = busy_pool_of_one(pool, Play::Normal).await;
    env.kubelet.strike(&pod, loss);
    is_named(&env, &pod).await;
    grace_of(&env, &pod).await;
    // Until GitHub gives up on the lost job, it assigns a scale set of one no other.
    env.github.configure(|github| github.quirks.lost_job_silence = std::time::Duration::ZERO);
    next_job_runs_in_the_freed_slot(&env).await;
    assert!(env.github.runner(&pod).is_some_and(|runner| runner.busy && !runner.online));
}

#[tokio::test]
async fn a_busy_pod_whose_phase_is_unknown_is_named_and_gives_up_its_slot() {
    a_lost_node_frees_its_slot(Pool::jit("pool"), Mishap::NodeLossWithUnknownPhase).await;
}

#[tokio::test]
async fn a_busy_pod_whose_node_is_not_ready_is_named_and_gives_up_its_slot() {
    a_lost_node_frees_its_slot(Pool::scale_set("pool"), Mishap::NodeLoss).await;
}

#[tokio::test]
async fn a_busy_runner_that_only_github_calls_offline_is_named_and_keeps_its_job() {
    let (env, _operator, job, pod) = busy_pool_of_one(Pool::jit("pool"), Play::Normal).await;
    env.github.alter_runner(&pod, |runner| runner.shown_offline = true);
    is_named(&env, &pod).await;
    let is_kept = async || env.pool("pool").await.pod_names() == [pod.clone()];
    env.holds("the pod outlasts the startupTimeout", Duration::from_secs(9), is_kept).await;
    succeeds(&env, job).await;
    env.wait_for("pool", "the stall is over", |pool| pool.has_settled_at(1) && !pool.is("RunnerStalled")).await;
}

#[tokio::test]
async fn a_worker_that_hangs_after_a_completed_job_gets_seconds_of_grace() {
    let (env, _operator, job, pod) = busy_pool_of_one(Pool::scale_set("pool"), Play::HangsAfterJob).await;
    succeeds(&env, job).await;
    assert_eq!(grace_of(&env, &pod).await, 15);
    next_job_runs_in_the_freed_slot(&env).await;
}

#[tokio::test]
async fn a_hung_worker_with_no_word_of_its_job_keeps_its_grace_and_not_its_slot() {
    let (env, _operator, job, pod) = busy_pool_of_one(Pool::jit("pool"), Play::HangsAfterJob).await;
    succeeds(&env, job).await;
    next_job_runs_in_the_freed_slot(&env).await;
    assert_eq!(grace_of(&env, &pod).await, FULL_GRACE);
}

#[tokio::test]
async fn a_runner_that_stays_busy_after_its_job_is_named_and_gives_up_its_slot() {
    let (env, _operator, job, pod) = busy_pool_of_one(Pool::scale_set("pool"), Play::HangsAfterJob).await;
    env.github.alter_runner(&pod, |runner| runner.stays_busy = true);
    succeeds(&env, job).await;
    is_named(&env, &pod).await;
    assert_eq!(grace_of(&env, &pod).await, FULL_GRACE);
    next_job_runs_in_the_freed_slot(&env).await;
}

async fn a_job_gets_past_a_runner_that_takes_none(max: usize) {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::TakesNoJob);
    let _operator = env.operator().start().await;
    env.apply(&impatient(sized(Pool::scale_set("pool"), 0, max))).await;
    let job = env.github.queue_job(JobSpec::on(&["pool"]));
    let deaf = env.wait_for("pool", "a runner online", |pool| pool.online() == 1).await.pod_names().remove(0);
    // The stall ends when the job is taken, and has to last until it is seen.
    env.kubelet.play(Play::SlowStart(Duration::from_secs(3)));

    // In a full pool the runner is replaced at once, and only the notice remains.
    assert!(env.says("pool", "RunnerStalled", &deaf).await.is("Degraded") || max == 1);
    env.eventually("the job runs", async || env.github.job(job).state == JobState::Running).await;
    is_gone(&env, &deaf).await;
    env.is_well("pool", 1).await;
    assert!(env.kubelet.pod_counts("pool").peak <= max);
}

#[tokio::test]
async fn an_idle_runner_that_leaves_a_job_waiting_is_named_and_replaced() {
    a_job_gets_past_a_runner_that_takes_none(3).await;
}

#[tokio::test]
async fn an_idle_runner_that_leaves_a_job_waiting_makes_room_in_a_full_pool() {
    a_job_gets_past_a_runner_that_takes_none(1).await;
}
