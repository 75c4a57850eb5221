//! How soon a pool that cannot see the queue notices that its spare has a job.

use jiff::SignedDuration;
use serde_json::json;
use testbed::{Pool, TestEnv, github::Route};

#[tokio::test]
async fn a_jit_pool_at_rest_sees_its_spare_taken_within_ten_seconds_and_at_no_quota() {
    let (env, _operator, _) = TestEnv::running(Pool::jit("pool").with(json!({"reconciliationPeriod": null})), 1).await;
    let listings = || env.github.requests_to(Route::ListRunners);
    // A new runner is looked at every five seconds or sooner. The worst time for a job is just after a listing.
    env.eventually("the pool is at rest", async || {
        matches!(&listings()[..], [.., before, last]
            if last.at.duration_since(before.at) > SignedDuration::from_secs(7) && last.status.is_some())
    })
    .await;
    let at_rest = listings();
    assert!(at_rest.iter().rev().take(2).all(|listing| listing.status == Some(304)));

    let job = env.run_jobs(1, "pool").await[0];
    env.settled("pool", 2).await;
    let next_spare = env.github.requests_to(Route::JitConfig)[1].at;
    let took = next_spare.duration_since(env.github.job(job).queued_at);
    println!("the next spare was registered after {took:#}");
    assert!(took < SignedDuration::from_secs(10), "{took:#}");
}
