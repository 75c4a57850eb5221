//! `registration: ScaleSet`: scaling on the real queue, and who holds the set.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use testbed::{
    Pool, TestEnv,
    env::{BUSY_LABEL, Parts},
    github::{BusySign, Fault, Flow, JobSpec, JobState, ORGANIZATION, Route},
    kubelet::Play,
};

use super::{all_succeed, busy_pod, nothing_leaked, short_job};

/// Listings, a second apart, that outlast the 10 s for which any deleted pool keeps its set.
const PAST_THE_CLEANUP: usize = 12;

fn from_zero(max: usize) -> Pool {
    Pool::scale_set("pool").with(json!({"maxRunners": max, "scaleDownDelay": "1s", "orphanGracePeriod": "2s"}))
}

async fn env_with(flow: Flow) -> TestEnv {
    let env = TestEnv::new().await;
    env.github.configure(|settings| settings.scale_sets.flow = flow);
    env
}

async fn runs_a_burst(flow: Flow) {
    let env = env_with(flow).await;
    let operator = env.operator().start().await;
    // The long period shows that the listener drives the pool, and no timer.
    env.apply(&from_zero(20).with(json!({"reconciliationPeriod": "1m"}))).await;
    env.settled("pool", 0).await;
    assert_eq!(env.kubelet.pod_counts("pool").created, 0);
    env.github.queue_jobs(200, short_job("pool"));
    all_succeed(&env).await;
    nothing_leaked(&env, 0).await;
    let counts = env.kubelet.pod_counts("pool");
    assert!(counts.peak <= 20 && counts.created <= 220, "{counts:?}");
    assert_eq!(operator.complaints(), [""; 0]);
}

#[tokio::test]
async fn two_hundred_jobs_run_from_zero_on_github_com() {
    runs_a_burst(Flow::Direct).await;
}

#[tokio::test]
async fn two_hundred_jobs_run_from_zero_on_an_enterprise_server() {
    runs_a_burst(Flow::Acquire).await;
}

#[tokio::test]
async fn a_slow_pod_is_kept_while_its_job_waits() {
    for flow in [Flow::Direct, Flow::Acquire] {
        let env = env_with(flow).await;
        env.kubelet.play(Play::SlowStart(Duration::from_secs(6)));
        let _operator = env.operator().start().await;
        env.apply(&from_zero(5)).await;
        env.run_jobs(1, "pool").await;
        assert_eq!(env.kubelet.pod_counts("pool").created, 1);
    }
}

async fn survives_the_leaders_death(flow: Flow) {
    let env = env_with(flow).await;
    env.github.configure(|settings| settings.scale_sets.dead_session_timeout = Duration::from_secs(20));
    let mut leader = env.operator().elected().start().await;
    env.apply(&from_zero(10)).await;
    env.settled("pool", 0).await;
    let _standby = env.operator().elected().start().await;
    env.github.queue_jobs(60, JobSpec::on(&["pool"]).lasting(Duration::from_millis(500)));
    env.eventually("the burst is under way", async || env.github.count_jobs(JobState::Succeeded) >= 5).await;
    leader.kill().await;
    assert!(env.github.count_jobs(JobState::Succeeded) < 60);
    all_succeed(&env).await;
    nothing_leaked(&env, 0).await;
    assert!(env.kubelet.pod_counts("pool").peak <= 10);
}

#[tokio::test]
async fn killing_the_leader_in_mid_burst_loses_no_job_on_github_com() {
    survives_the_leaders_death(Flow::Direct).await;
}

#[tokio::test]
async fn killing_the_leader_in_mid_burst_loses_no_job_on_an_enterprise_server() {
    survives_the_leaders_death(Flow::Acquire).await;
}

#[tokio::test]
async fn a_job_message_marks_its_pod_with_cleaned_text() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    let name = format!("build\u{1b}[2J\n{}", "x".repeat(300_000));
    env.github.queue_job(JobSpec { name, ..JobSpec::on(&["pool"]) });
    let note = |key: &str| format!("garo.tietoevry.com/job-{key}");
    let is_noted = |pool: &testbed::PoolView| pool.pods.iter().any(|pod| pod.annotations().contains_key(&note("name")));
    let pod = env.wait_for("pool", "a pod names its job", is_noted).await.pods.remove(0);
    let notes = pod.annotations();
    assert_eq!(notes[&note("repository")], "acme/widgets");
    assert!(notes[&note("name")].starts_with("build [2J x") && notes[&note("name")].len() == 250);
    assert!(!notes[&note("workflow")].is_empty() && notes[&note("run")].parse::<u64>().is_ok());
}

#[tokio::test]
async fn an_existing_set_is_adopted_and_runs_on_follows_the_name_and_labels() {
    let env = TestEnv::new().await;
    let id = env.github.add_scale_set(ORGANIZATION, "from-arc");
    let _operator = env.operator().start().await;
    env.apply(&from_zero(5).with(json!({"scaleSetName": "from-arc"}))).await;
    env.github.queue_job(short_job("from-arc"));
    all_succeed(&env).await;
    env.edit("pool", json!({"labels": ["linux", "big"]})).await;
    env.github.queue_job(JobSpec::on(&["big", "linux"]).lasting(Duration::ZERO));
    all_succeed(&env).await;
    assert_eq!(env.github.scale_sets().iter().map(|set| set.id).collect::<Vec<_>>(), [id]);
}

#[tokio::test]
async fn jobs_in_a_former_set_do_not_hide_the_queue_of_the_new_one() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    env.run_jobs(2, "pool").await;
    env.edit("pool", json!({"scaleSetName": "renamed"})).await;
    env.run_jobs(1, "renamed").await;
    env.github.finish_jobs();
    all_succeed(&env).await;
    env.eventually("the former set goes", async || env.github.scale_set("pool").is_none()).await;
}

#[tokio::test]
async fn the_pod_of_a_cancelled_job_goes() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let job = env.github.queue_job(short_job("pool"));
    env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await;
    env.github.cancel_job(job);
    nothing_leaked(&env, 0).await;
}

#[tokio::test]
async fn labels_that_github_does_not_add_or_remove_are_named() {
    let (env, _operator, _) = TestEnv::running(from_zero(5).with(json!({"labels": ["pool", "old"]})), 0).await;
    env.github.configure(|settings| settings.scale_sets.put_changes_labels = false);
    env.edit("pool", json!({"labels": ["pool"]})).await;
    env.says("pool", "LabelsDropped", "surplus labels old,").await;
    env.edit("pool", json!({"labels": ["pool", "old", "big"]})).await;
    env.says("pool", "LabelsDropped", "not have the labels big,").await;

    env.github.configure(|settings| settings.scale_sets.patch_changes_labels = true);
    env.edit("pool", json!({"labels": ["new"]})).await;
    env.eventually("PATCH is tried too", async || env.github.scale_set("pool").unwrap().labels == ["new"]).await;
    env.wait_for("pool", "the labels are right", |pool| !pool.is("LabelsDropped")).await;
}

#[tokio::test]
async fn any_sign_of_a_job_in_the_runner_list_marks_its_pod() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    env.github.configure(|settings| settings.scale_sets.job_started_lag = Duration::from_hours(1));
    for sign in [BusySign::Flag, BusySign::Status, BusySign::AssignedRequest] {
        env.github.configure(|settings| settings.scale_sets.busy_sign = sign);
        busy_pod(&env, "pool").await;
    }
}

#[tokio::test]
async fn with_no_sign_of_a_job_githubs_refusal_spares_its_pod_and_the_idle_one_goes() {
    let (env, _operator, _) = TestEnv::running(from_zero(5).with(json!({"minRunners": 2})), 2).await;
    env.github.configure(|settings| settings.scale_sets.job_started_lag = Duration::from_hours(1));
    let job = env.run_jobs(1, "pool").await[0];
    let working = env.github.job(job).runner_name.unwrap();
    // A rollout tries every pod that is not known to be busy.
    env.apply(&from_zero(5).image("ghcr.io/actions/actions-runner:next")).await;
    env.wait_for("pool", "only the pod with the job is left, and is marked", |pool| {
        pool.pod_names() == [working.as_str()] && pool.pods.iter().any(|pod| pod.labels().contains_key(BUSY_LABEL))
    })
    .await;
    env.github.finish_job(job);
    all_succeed(&env).await;
}

#[tokio::test]
async fn labels_that_an_enterprise_server_drops_are_named() {
    let env = TestEnv::new().await;
    env.github.configure(|settings| settings.scale_sets.multiple_labels = false);
    let _operator = env.operator().start().await;
    env.apply(&from_zero(5).with(json!({"labels": ["linux", "big"]}))).await;
    let pool = env.reports("pool", "LabelsDropped").await;
    let message = pool.message("LabelsDropped");
    assert!(message.contains("labels linux, big,") && message.contains("surplus labels pool,"), "{message}");
}

#[tokio::test]
async fn a_second_cluster_stands_by_and_takes_over_when_the_first_shuts_down() {
    let (first, mut active, _) = TestEnv::running(from_zero(5), 0).await;
    let held = first.github.scale_set("pool").unwrap();
    let second = TestEnv::from(Parts { github: Some(first.github.clone()), ..Parts::default() }).await;
    let _standby = second.operator().start().await;
    second.apply(&from_zero(5).with(json!({"minRunners": 1, "labels": ["pool", "other"]}))).await;
    second.reports("pool", "StandingBy").await;
    first.github.queue_job(short_job("pool"));
    all_succeed(&first).await;
    let now = first.github.scale_set("pool").unwrap();
    assert_eq!((&now.session_id, &now.labels), (&held.session_id, &held.labels));
    assert_eq!(second.kubelet.pod_counts("pool").created, 0);

    active.terminate().await;
    assert_eq!(first.github.requests_to(Route::DeleteSession).len(), 1);
    assert!(!second.settled("pool", 1).await.is("StandingBy"));
}

#[tokio::test]
async fn deleting_a_pool_that_stands_by_leaves_the_set_alone() {
    let env = TestEnv::new().await;
    env.github.add_scale_set(ORGANIZATION, "pool");
    env.github.hold_session("pool", "elsewhere");
    let operator = env.operator().start().await;
    env.apply(&from_zero(5)).await;
    env.reports("pool", "StandingBy").await;
    env.delete("pool").await;
    env.eventually("the pool is wound up", async || operator.log().contains("its runners are gone")).await;
    assert_eq!(env.github.scale_set("pool").unwrap().session_owner.as_deref(), Some("elsewhere"));
}

#[tokio::test]
async fn deleting_a_pool_removes_its_set_after_its_last_job() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    let (job, _) = busy_pod(&env, "pool").await;
    env.delete("pool").await;
    env.eventually("its session is free", async || env.github.scale_set("pool").unwrap().session_id.is_none()).await;
    env.github.inject(Fault::status(502).on(Route::DeleteSet).times(1));
    env.github.finish_job(job);
    all_succeed(&env).await;
    env.eventually("the set goes", async || env.github.scale_sets().is_empty()).await;
}

#[tokio::test]
async fn a_set_that_is_left_while_its_new_listener_can_get_no_session_is_deleted_once_it_can() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    let asked = || env.github.requests_to(Route::CreateSession).len();
    env.eventually("it has a session", async || {
        env.github.scale_set("pool").is_some_and(|set| set.session_id.is_some())
    })
    .await;
    let before = asked();
    env.github.inject(Fault::status(502).on(Route::CreateSession));
    env.edit("pool", json!({"labels": ["pool", "new"]})).await;
    env.eventually("a new listener asks for the session", async || asked() > before).await;
    env.edit("pool", json!({"registration": "JIT"})).await;
    env.settled("pool", 1).await;
    env.github.heal();
    env.eventually("the set goes", async || env.github.scale_sets().is_empty()).await;
}

#[tokio::test]
async fn a_pool_recreated_at_once_keeps_its_set() {
    let (env, _operator, _) = TestEnv::running(from_zero(5), 0).await;
    let id = env.github.scale_set("pool").unwrap().id;
    env.delete("pool").await;
    env.readings(1).await;
    env.apply(&from_zero(5)).await;
    env.readings(PAST_THE_CLEANUP).await;
    env.github.queue_job(short_job("pool"));
    all_succeed(&env).await;
    assert_eq!(env.github.scale_set("pool").unwrap().id, id);
    assert!(env.github.requests_to(Route::DeleteSet).is_empty());
}

#[tokio::test]
async fn a_slow_stream_costs_few_calls_for_each_job() {
    const JOBS: usize = 80;
    let pool = Pool::scale_set("pool").with(json!({"maxRunners": JOBS, "reconciliationPeriod": null}));
    let (env, _operator, _) = TestEnv::running(pool, 0).await;
    env.github.configure(|github| github.latency = Duration::from_millis(100));
    let calls = || env.github.requests().iter().filter(|call| call.route != Route::Poll).count();
    let (before, mut random) = (calls(), fastrand::Rng::with_seed(1));
    for _ in 0..JOBS {
        // Two a second, at random.
        tokio::time::sleep(Duration::from_secs_f64(-(1.0 - random.f64()).ln() / 2.0)).await;
        env.github.queue_job(JobSpec::on(&["pool"]).lasting(Duration::from_secs(5)));
    }
    all_succeed(&env).await;
    let for_each = (calls() - before) as f64 / JOBS as f64;
    assert!(for_each <= 2.5, "{for_each} calls for each job");
}
