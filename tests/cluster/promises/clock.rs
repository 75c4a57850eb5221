//! The wall clock is set while the operator runs.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use testbed::repository;

use super::*;

/// Only the `faketime` program knows where its library is.
fn libfaketime() -> String {
    let faketime = repository::tools("faketime").unwrap().join("faketime");
    let output = Command::new(faketime).args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[tokio::test]
async fn listings_and_jobs_go_on_when_the_clock_is_set_back_an_hour() {
    let env = TestEnv::new().await;
    let offset = env.scratch.write("offset", "+0").unwrap();
    let operator = (env.operator().env("LD_PRELOAD", libfaketime()))
        .env("FAKETIME_TIMESTAMP_FILE", &offset)
        .env("FAKETIME_CACHE_DURATION", "1")
        .env("DONT_FAKE_MONOTONIC", "1")
        .start()
        .await;
    env.apply(&Pool::jit("pool").with(json!({"minIdle": 1, "scaleDownDelay": "1s"}))).await;
    env.settled("pool", 1).await;

    std::fs::rename(env.scratch.write("staged", "-3600").unwrap(), offset).unwrap();
    env.readings(5).await;
    // Only a listing shows this pool a job.
    let (job, pod) = start_job(&env, "pool").await;
    env.wait_for("pool", "one busy and one idle", |pool| pool.has_settled_at(2) && pool.count("busy") == 1).await;
    succeeds(&env, job).await;
    is_gone(&env, &pod).await;
    env.is_well("pool", 1).await;

    let log = operator.log();
    let logged_at = log.lines().rev().find_map(|line| line.split(' ').next()?.parse::<Timestamp>().ok()).unwrap();
    assert!(Timestamp::now().duration_since(logged_at) >= SignedDuration::from_hours(1), "the clock was not set");
}
