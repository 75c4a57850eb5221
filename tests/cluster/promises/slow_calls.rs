//! A job's pod waits for no removal, no other pool and no listing. Each test shows that a job runs while the slow
//! calls are still unanswered.

use std::time::Duration;

use testbed::env::Parts;
use testbed::github::{Effect, Fault, LoggedRequest, ORGANIZATION, Route, Runner};

use super::*;

const SLOW: Duration = Duration::from_secs(10);

fn answered(requests: &[LoggedRequest]) -> usize {
    requests.iter().filter(|request| request.status.is_some()).count()
}

async fn orphans_delay_no_job(pool: Pool, route: Route) {
    let (env, _operator, pool) = TestEnv::running(pool.with(json!({"minIdle": 1, "orphanGracePeriod": "1s"})), 1).await;
    env.github.inject(Fault::new(Effect::Delay(SLOW)).on(route));
    env.github.add_orphans(&pool.runners[0].clone().undeletable(), 64);
    env.eventually("pruning has begun", async || !env.github.requests_to(route).is_empty()).await;

    // The second job needs a new pod.
    env.run_jobs(2, "pool").await;
    assert_eq!(answered(&env.github.requests_to(route)), 0, "the job waited for a deletion");
}

#[tokio::test]
async fn orphans_whose_deletion_is_slow_to_fail_delay_no_job_of_a_scale_set() {
    orphans_delay_no_job(Pool::scale_set("pool"), Route::DeleteAgent).await;
}

#[tokio::test]
async fn orphans_whose_deletion_is_slow_to_fail_delay_no_job_of_a_jit_pool() {
    orphans_delay_no_job(Pool::jit("pool"), Route::DeleteRunner).await;
}

#[tokio::test]
async fn a_slow_webhook_in_one_namespace_delays_no_job_in_another() {
    const BURSTING: [&str; 4] = ["a", "b", "c", "d"];
    let env = TestEnv::new().await;
    let slow = TestEnv::from(Parts { github: Some(env.github.clone()), ..Parts::default() }).await;
    let webhook = slow.webhook().await;
    let _operator =
        env.operator().env("WATCH_NAMESPACE", format!("{},{}", env.namespace, slow.namespace)).start().await;
    env.apply(&Pool::scale_set("pool")).await;
    // A pool that has made a pod makes many at once.
    for name in BURSTING {
        slow.apply(&sized(Pool::jit(name), 1, 50)).await;
    }
    for name in BURSTING {
        slow.settled(name, 1).await;
    }
    env.settled("pool", 0).await;

    webhook.delay(SLOW);
    futures::future::join_all(BURSTING.map(|name| slow.edit(name, json!({"minRunners": 50})))).await;
    env.eventually("creations wait", async || webhook.reviews().delayed >= BURSTING.len()).await;
    env.readings(3).await;

    env.run_jobs(1, "pool").await;
    assert_eq!(webhook.reviews().released, 0, "the job waited for another namespace's pods");
}

#[tokio::test]
async fn a_pool_has_a_status_and_runs_jobs_during_a_first_listing_of_minutes() {
    const PAGES: usize = 30;
    let env = TestEnv::new().await;
    for number in 0..PAGES * 100 {
        env.github.add_runner(Runner::new(ORGANIZATION, &format!("foreign-{number}")));
    }
    env.github.inject(Fault::new(Effect::Delay(Duration::from_secs(8))).on(Route::ListRunners));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool")).await;

    let (job, _) = start_job(&env, "pool").await;
    assert!(env.reports("pool", "ListingSlow").await.is_observed());
    assert!(answered(&env.github.requests_to(Route::ListRunners)) < PAGES);

    env.github.heal();
    env.wait_for("pool", "the listing is in", |pool| pool.count("busy") == 1 && !pool.is("ListingSlow")).await;
    succeeds(&env, job).await;
}

#[tokio::test]
async fn a_scale_set_runs_jobs_before_its_first_listing_is_in() {
    let env = TestEnv::new().await;
    env.github.inject(Fault::new(Effect::Delay(SLOW)).on(Route::ListAgents));
    let _operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool")).await;
    env.run_jobs(2, "pool").await;
    let listings = env.github.requests_to(Route::ListAgents);
    assert_eq!((listings.is_empty(), answered(&listings)), (false, 0));
}
