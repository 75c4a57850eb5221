//! Runners and their jobs.

use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use testbed::github::{GitHub, JobSpec, JobState, Kill, ORGANIZATION, Refusal, Registration};
use testbed::wait::eventually;

use crate::client::*;

fn any_job() -> JobSpec {
    JobSpec::on(&["self-hosted"])
}

#[tokio::test]
async fn a_runner_takes_only_jobs_whose_scope_labels_and_group_it_has() {
    let github = GitHub::start().await.unwrap();
    let runner = online(&github, "a");
    github.queue_job(JobSpec::on(&["self-hosted", "gpu"]));
    github.queue_job(any_job().in_scope("other/widgets"));
    github.queue_job(JobSpec { group: Some("special".into()), ..any_job() });
    assert_eq!(runner.acquire().now_or_never(), None);

    let job = github.queue_job(JobSpec::on(&["Self-Hosted", "linux"]).lasting(Duration::from_millis(10)));
    assert_eq!(runner.acquire().await, Some(job));
    let path = format!("{RUNNERS}/{}", runner.id);
    call(&github, "DELETE", &path).await.assert(422, "currently running a job");
    runner.work().await;
    runner.finish();
    assert_eq!(github.job(job).state, JobState::Succeeded);

    call(&github, "DELETE", &path).await.assert(204, "");
    assert_eq!(runner.acquire().await, None);
}

#[tokio::test]
async fn registration_needs_a_live_token_a_free_name_and_a_known_group() {
    let github = GitHub::start().await.unwrap();
    let token = github.registration_token(ORGANIZATION);
    let good = || Registration { token: token.clone(), name: "a".into(), ..Registration::default() };
    let config = github.register(&good()).unwrap();
    let _connection = github.connect(&config).unwrap();
    assert_eq!(github.connect(&config).err(), Some(Refusal::AlreadyConnected));

    assert_eq!(github.register(&good()), Err(Refusal::NameTaken));
    assert_eq!(github.register(&Registration { name: "a".repeat(65), ..good() }), Err(Refusal::BadName));
    assert_eq!(github.register(&Registration { group: Some("x".into()), ..good() }), Err(Refusal::NoSuchGroup));
    assert!(github.register(&Registration { replace: true, ..good() }).is_ok());
    github.configure(|settings| settings.clock_offset = jiff::SignedDuration::from_mins(61));
    assert_eq!(github.register(&good()), Err(Refusal::BadToken));
}

#[tokio::test]
async fn a_jit_config_is_good_for_one_job() {
    let github = GitHub::start().await.unwrap();
    let created = jit_config(&github, "a").await.body;
    assert_eq!((&created["runner"]["status"], &created["runner"]["os"]), (&json!("offline"), &json!("unknown")));
    jit_config(&github, "a").await.assert(409, "Already exists");

    let config = created["encoded_jit_config"].as_str().unwrap();
    let runner = github.connect(config).unwrap();
    github.queue_job(any_job());
    let job = github.queue_job(JobSpec::on(&["jit"]));
    assert_eq!(runner.acquire().await, Some(job), "it has no default labels");
    runner.finish();
    assert_eq!(github.connect(config).err(), Some(Refusal::RegistrationGone));
}

#[tokio::test]
async fn idle_jit_runners_can_expire() {
    let github = GitHub::start().await.unwrap();
    jit_config(&github, "jit").await.assert(201, "");
    let _persistent = online(&github, "persistent");
    github.configure(|settings| settings.quirks.idle_jit_lifetime = Some(Duration::ZERO));
    eventually("the JIT runner goes", async || github.runner("jit").is_none()).await;
    assert!(github.runner("persistent").is_some());
}

#[tokio::test]
async fn a_lagging_busy_flag_lets_a_delete_kill_the_job() {
    let github = GitHub::start().await.unwrap();
    github.configure(|settings| settings.quirks.busy_lag = Duration::from_hours(1));
    let runner = online(&github, "a");
    let job = github.queue_job(any_job());
    runner.acquire().await;

    let path = format!("{RUNNERS}/{}", runner.id);
    call(&github, "GET", &path).await.assert(200, r#""busy":false"#);
    call(&github, "DELETE", &path).await.assert(204, "");
    runner.work().await;
    assert_eq!(github.job(job).state, JobState::Killed(Kill::RunnerDeleted));
}

#[tokio::test]
async fn a_runner_that_dies_in_mid_job_stays_busy_for_a_while() {
    let github = GitHub::start().await.unwrap();
    let runner = online(&github, "a");
    let (job, path) = (github.queue_job(any_job()), format!("{RUNNERS}/{}", runner.id));
    runner.acquire().await;
    drop(runner);
    assert_eq!(github.job(job).state, JobState::Killed(Kill::LostBeforeWorker));
    call(&github, "GET", &path).await.assert(200, "offline");
    call(&github, "DELETE", &path).await.assert(422, "");

    github.configure(|settings| settings.quirks.dead_runner_stays_busy = Duration::ZERO);
    eventually("it can be deleted", async || call(&github, "DELETE", &path).await.status == 204).await;
}

#[tokio::test]
async fn a_runner_can_look_offline_or_lose_its_registration_unawares() {
    let github = GitHub::start().await.unwrap();
    let (shy, deaf) = (online(&github, "shy"), online(&github, "deaf"));
    github.alter_runner("shy", |runner| runner.shown_offline = true);
    github.lose_registration("deaf");
    let job = github.queue_job(any_job());

    assert_eq!(deaf.acquire().now_or_never(), None);
    assert_eq!(shy.acquire().await, Some(job));
    let listing = call(&github, "GET", RUNNERS).await.body;
    assert_eq!((&listing["total_count"], &listing["runners"][0]["status"]), (&json!(1), &json!("offline")));
}

#[tokio::test]
async fn another_process_can_queue_a_job_run_it_and_lose_one() {
    let github = GitHub::start().await.unwrap();
    let post = |path: &str, body: Value| request("POST", &(github.url() + path), "").json(&body);
    let token = github.registration_token(ORGANIZATION);
    send(post("/_runner/register", json!({"token": "wrong"}))).await.assert(403, "BadToken");
    let config = send(post("/_runner/register", json!({"token": token, "name": "a"}))).await.body;
    let mut line = post("/_runner/connect", config).send().await.unwrap();
    let greeting: Value = serde_json::from_slice(&line.chunk().await.unwrap().unwrap()).unwrap();
    let step = |step| post(&format!("/_runner/{}/{step}", greeting["session"]), json!({}));

    send(post("/_control/jobs", json!({"labels": ["linux"], "seconds": 0.01}))).await.assert(200, "[1]");
    send(step("acquire")).await.assert(200, r#"{"job":1}"#);
    send(step("work")).await.assert(204, "");
    send(step("finish")).await.assert(204, "");
    assert_eq!(github.count_jobs(JobState::Succeeded), 1);

    let lost = github.queue_job(any_job());
    send(step("acquire")).await.assert(200, "");
    let working = tokio::spawn(send(step("work")));
    eventually("the job runs", async || github.job(lost).state == JobState::Running).await;
    drop(line);
    working.await.unwrap().assert(404, "");
    assert_eq!(github.job(lost).state, JobState::Killed(Kill::ConnectionLost));
}
