//! Windows that override a pool's size. Time zones and clock changes are unit-tested.

use k8s_openapi::jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::json;
use testbed::{Pool, TestEnv};

#[tokio::test]
async fn a_window_opens_on_time_shows_in_status_and_leaves_the_spec_alone() {
    let (env, _operator, _) = TestEnv::running(Pool::jit("pool").with(json!({"reconciliationPeriod": "1h"})), 1).await;
    let opens = Timestamp::from_second((Timestamp::now().as_second() + 10) / 60 * 60 + 60).unwrap();
    let closes = opens + SignedDuration::from_hours(2);
    let local = |time: Timestamp| time.to_zoned(TimeZone::get("Asia/Kathmandu").unwrap()).strftime("%H:%M").to_string();
    let window = json!({"name": "warm", "timeZone": "Asia/Kathmandu", "start": local(opens), "end": local(closes), "minRunners": 3});
    env.edit("pool", json!({"schedules": [window]})).await;

    let before =
        env.wait_for("pool", "the next change", |pool| pool.status()["nextScheduleChange"] == opens.to_string()).await;
    assert!(before.status()["activeSchedule"].is_null());
    let after = env.settled("pool", 3).await;
    let late = after.pods[1].metadata.creation_timestamp.as_ref().unwrap().0.duration_since(opens);
    assert!((0..=5).contains(&late.as_secs()), "{late}");
    assert_eq!(after.status()["activeSchedule"], "warm");
    assert_eq!(after.status()["nextScheduleChange"], closes.to_string());
    assert_eq!(after.object["metadata"]["generation"], before.object["metadata"]["generation"]);
}
