//! The job feed mends itself.

use std::time::Duration;

use serde_json::json;
use testbed::{
    Operator, Pool, TestEnv,
    github::{BusySign, Effect, Fault, Flow, GitHub, Reply, Route, ScaleSetSettings},
    kubelet::Play,
};

use super::{all_succeed, busy_pod, nothing_leaked, short_job};

/// A pool at zero whose poll GitHub has held, and let go, at least once.
async fn listening(change: impl FnOnce(&mut ScaleSetSettings)) -> (TestEnv, Operator) {
    let env = TestEnv::new().await;
    env.github.configure(|settings| {
        settings.scale_sets.hold = Duration::from_secs(1);
        change(&mut settings.scale_sets);
    });
    let operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool").with(json!({"scaleDownDelay": "1s"}))).await;
    env.eventually("a second poll", async || env.github.requests_to(Route::Poll).len() >= 2).await;
    (env, operator)
}

async fn recovers_from(faults: &[fn(&GitHub)], change: impl FnOnce(&mut ScaleSetSettings)) {
    let (env, _operator) = listening(change).await;
    for fault in faults {
        env.eventually("a poll is open", async || env.github.scale_set("pool").is_some_and(|set| set.is_polled)).await;
        fault(&env.github);
        env.github.queue_jobs(2, short_job("pool"));
        all_succeed(&env).await;
    }
    nothing_leaked(&env, 0).await;
}

const FAULTS: [fn(&GitHub); 4] = [
    GitHub::expire_access_tokens,
    |github| github.lose_session("pool"),
    |github| github.redeliver("pool"),
    |github| github.delete_scale_set("pool"),
];

#[tokio::test]
async fn dead_tokens_a_lost_session_redelivery_and_a_deleted_set_stop_no_job() {
    recovers_from(&FAULTS, |_| {}).await;
}

#[tokio::test]
async fn the_feed_mends_itself_with_every_reported_oddity_switched_on() {
    recovers_from(&FAULTS, |settings| {
        settings.flow = Flow::Acquire;
        settings.empty_poll_is_200 = true;
        settings.lost_session_is_expired = true;
        settings.honours_capacity = false;
        settings.last_message_id_hides = true;
        settings.fresh_statistics_on_redelivery = true;
        settings.repeated_acknowledgement_status = 404;
        settings.job_started_lag = Duration::from_secs(1);
        settings.busy_delete_status = 409;
        settings.absent_delete_status = 404;
        settings.refuses_to_delete_busy_set = true;
        settings.listed_by_rest = false;
        settings.byte_order_mark = true;
        settings.camel_case_setting = true;
        settings.numeric_status = true;
        settings.busy_sign = BusySign::Status;
        settings.current_set_statistics = true;
        settings.sends_queue_time = true;
    })
    .await;
}

#[tokio::test]
async fn a_poll_that_stalls_silently_is_given_up() {
    recovers_from(&[|github| github.stall_polls("pool")], |_| {}).await;
}

#[tokio::test]
async fn lost_messages_and_a_lost_pod_leave_no_job_queued() {
    let (env, _operator) = listening(|settings| settings.flow = Flow::Acquire).await;
    env.kubelet.play(Play::Rejected);
    env.github.lose_next_message("pool");
    env.github.queue_jobs(3, short_job("pool"));
    env.eventually("a pod is lost", async || env.kubelet.pod_counts("pool").created > 0).await;
    assert!(!env.github.requests_to(Route::AcquirableJobs).is_empty(), "only asking can have found the offers");
    env.kubelet.play(Play::Normal);
    all_succeed(&env).await;
    nothing_leaked(&env, 0).await;
}

#[tokio::test]
async fn acknowledgements_that_keep_failing_are_reported() {
    let (env, _operator) = listening(|_| {}).await;
    env.github.inject(Fault::status(502).on(Route::Acknowledge));
    env.github.queue_job(short_job("pool"));
    env.reports("pool", "JobFeedDown").await;
    env.github.heal();
    all_succeed(&env).await;
    env.wait_for("pool", "the feed is back", |pool| !pool.is("JobFeedDown")).await;
}

#[tokio::test]
async fn while_the_feed_is_down_the_pool_keeps_its_runners_and_says_so() {
    let (env, operator) = listening(|_| {}).await;
    env.edit("pool", json!({"minRunners": 2})).await;
    let before = env.settled("pool", 2).await;
    env.github.inject(Fault::status(503).on(Route::Poll));
    env.wait_for("pool", "JobFeedDown", |pool| pool.is("JobFeedDown") && pool.is("Degraded")).await;
    env.edit("pool", json!({"minRunners": 0})).await;
    env.readings(4).await;
    let silence = async || operator.metric("gar_job_feed_age_seconds", &[]).await;
    env.eventually("the feed's age grows", async || silence().await > Some(2.0)).await;
    assert_eq!(env.pool("pool").await.pod_names(), before.pod_names());
    env.github.heal();
    assert!(!env.settled("pool", 0).await.is("JobFeedDown"));
}

#[tokio::test]
async fn one_poll_that_is_told_to_wait_for_minutes_is_reported() {
    let (env, _operator) = listening(|_| {}).await;
    let refusal = Reply::error(429, "Too Many Requests").header("retry-after", 600);
    env.github.inject(Fault::answer(refusal).on(Route::Poll).times(1));
    env.says("pool", "JobFeedDown", "rate limit").await;
}

#[tokio::test]
async fn a_waiting_job_keeps_its_pod_through_quiet_polls_and_a_few_low_readings() {
    let (env, _operator) = listening(|_| {}).await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let job = env.github.queue_job(short_job("pool"));
    let pods = env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await.pod_names();
    let is_kept = async || env.pool("pool").await.pod_names() == pods;
    env.holds("the pod outlasts quiet polls", Duration::from_secs(5), is_kept).await;

    env.github.lose_next_message("pool");
    env.github.cancel_job(job);
    env.holds("a few low readings remove nothing", Duration::from_secs(5), is_kept).await;
}

#[tokio::test]
async fn a_job_and_its_wait_are_counted_once_however_often_its_messages_come() {
    let (env, operator) = listening(|_| {}).await;
    let redeliver = async || {
        let polled_after_a_quiet_one = env.github.requests_to(Route::Poll).len() + 3;
        env.eventually("all is read", async || env.github.requests_to(Route::Poll).len() >= polled_after_a_quiet_one)
            .await;
        let acknowledged = env.github.requests_to(Route::Acknowledge).len();
        env.github.redeliver("pool");
        env.eventually("it is read again", async || env.github.requests_to(Route::Acknowledge).len() > acknowledged)
            .await;
        env.readings(2).await;
    };
    let job = env.run_jobs(1, "pool").await[0];
    redeliver().await;
    env.github.finish_job(job);
    all_succeed(&env).await;
    redeliver().await;
    let jobs = operator.metric("gar_jobs_total", &[("outcome", "succeeded")]).await;
    let waits = operator.metric("gar_job_queue_wait_seconds_count", &[]).await;
    assert_eq!((jobs, waits), (Some(1.0), Some(1.0)));
}

#[tokio::test]
async fn a_plain_text_404_from_acquirejobs_does_not_break_the_feed() {
    let (env, _operator) = listening(|settings| settings.flow = Flow::Acquire).await;
    env.github.inject(Fault::answer(Reply::raw(404, "text/plain", "404 page not found")).on(Route::AcquireJobs));
    env.github.queue_job(short_job("pool"));
    env.eventually("three attempts", async || env.github.requests_to(Route::AcquireJobs).len() >= 3).await;
    assert!(!env.pool("pool").await.is("JobFeedDown"));
    assert!(!env.github.requests_to(Route::Acknowledge).is_empty());
    env.github.heal();
    all_succeed(&env).await;
}

/// Waits for so many more polls, through which the pool must stay ready, with no complaint.
async fn stays_well(env: &TestEnv, polls: usize) {
    let wanted = env.github.requests_to(Route::Poll).len() + polls;
    env.eventually("more polls", async || {
        let pool = env.pool("pool").await;
        assert!(pool.is("Ready") && !pool.is("Degraded") && !pool.is("Stalled"));
        env.github.requests_to(Route::Poll).len() >= wanted
    })
    .await;
}

#[tokio::test]
async fn refreshes_that_never_work_cost_no_session_and_no_job() {
    let breakages: [fn(&GitHub); 4] = [
        |github| github.configure(|settings| settings.scale_sets.refresh_is_404 = true),
        |github| github.configure(|settings| settings.scale_sets.refresh_names_queue = false),
        |github| github.inject(Fault::status(500).on(Route::RefreshSession)),
        |github| github.inject(Fault::new(Effect::Hang).on(Route::RefreshSession)),
    ];
    for break_refreshes in breakages {
        let (env, operator) = listening(|_| {}).await;
        env.is_well("pool", 0).await;
        break_refreshes(&env.github);
        stays_well(&env, 4).await;
        env.github.inject(Fault::status(502).on(Route::Poll).times(1));
        stays_well(&env, 3).await;
        env.github.queue_job(short_job("pool"));
        all_succeed(&env).await;
        assert_eq!(env.github.requests_to(Route::CreateSession).len(), 1);
        assert_eq!(operator.complaints(), [""; 0]);
    }
}

#[tokio::test]
async fn a_queue_token_that_no_refresh_renews_is_replaced_with_its_session() {
    let breakages: [fn(&mut ScaleSetSettings); 2] =
        [|settings| settings.refresh_is_404 = true, |settings| settings.refresh_names_queue = false];
    for break_refreshes in breakages {
        let (env, _operator) = listening(break_refreshes).await;
        env.is_well("pool", 0).await;
        env.github.expire_access_tokens();
        stays_well(&env, 4).await;
        env.github.queue_job(short_job("pool"));
        all_succeed(&env).await;
        assert_eq!(env.github.requests_to(Route::CreateSession).len(), 2);
    }
}

#[tokio::test]
async fn the_feed_mends_itself_where_every_refresh_answers_404() {
    recovers_from(&FAULTS, |settings| settings.refresh_is_404 = true).await;
}

#[tokio::test]
async fn a_refresh_that_fails_leaves_the_demand_as_the_last_message_gave_it() {
    let (env, _operator) = listening(|settings| settings.refresh_is_404 = true).await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let job = env.github.queue_job(short_job("pool"));
    env.wait_for("pool", "a pod", |pool| pool.pods.len() == 1).await;
    // The new session's statistics count the job.
    env.github.lose_session("pool");
    env.eventually("a new session", async || env.github.scale_set("pool").unwrap().session_id.is_some()).await;
    env.github.cancel_job(job);
    nothing_leaked(&env, 0).await;
    stays_well(&env, 4).await;
    assert_eq!(env.kubelet.pod_counts("pool").created, 1);
}

#[tokio::test]
async fn a_pod_is_marked_busy_although_the_start_of_its_job_ends_no_poll() {
    let env = TestEnv::new().await;
    env.github.configure(|settings| settings.scale_sets.hold = Duration::from_hours(1));
    env.kubelet.play(Play::SlowStart(Duration::from_secs(3)));
    let _operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool")).await;
    busy_pod(&env, "pool").await;

    // With no job about to start, the poll is left open.
    let polls = || env.github.requests_to(Route::Poll).len();
    env.readings(2).await;
    let before = polls();
    env.holds("no more polls", Duration::from_secs(4), async || polls() <= before + 1).await;
}
