//! GitHub will not change or delete a scale set.

use std::time::Duration;

use serde_json::json;
use testbed::github::{Effect, Fault, Route};
use testbed::{Pool, TestEnv};

#[tokio::test]
async fn a_set_whose_labels_cannot_be_written_still_gets_jobs() {
    let (env, _operator, _) = TestEnv::running(Pool::scale_set("pool"), 0).await;
    env.github.inject(Fault::status(500).on(Route::ReplaceSet));
    env.edit("pool", json!({"labels": ["pool", "big"]})).await;
    env.says("pool", "LabelsDropped", "not have the labels big,").await;
    env.run_jobs(1, "pool").await;

    env.github.heal();
    env.wait_for("pool", "the labels are right", |pool| !pool.is("LabelsDropped")).await;
    assert_eq!(env.github.scale_set("pool").unwrap().labels, ["pool", "big"]);
}

#[tokio::test]
async fn a_former_set_that_cannot_be_deleted_is_named_and_tried_again() {
    let (env, _operator, _) = TestEnv::running(Pool::scale_set("pool"), 0).await;
    env.github.inject(Fault::status(500).on(Route::DeleteSet));
    env.edit("pool", json!({"scaleSetName": "renamed"})).await;
    env.says("pool", "ScaleSetUndeletable", "500").await;
    env.run_jobs(1, "renamed").await;

    env.github.heal();
    env.wait_for("pool", "it is over", |pool| !pool.is("ScaleSetUndeletable")).await;
    assert!(env.github.scale_set("pool").is_none());
}

#[tokio::test]
async fn a_former_set_is_not_made_anew_while_the_answer_to_its_deletion_is_late() {
    const DELAY: Duration = Duration::from_secs(6);
    let (env, _operator, _) = TestEnv::running(Pool::scale_set("pool"), 0).await;
    env.github.inject(Fault::new(Effect::DelayReply(DELAY)).on(Route::DeleteSet));
    env.edit("pool", json!({"scaleSetName": "renamed"})).await;
    let is_gone = async || env.github.scale_set("pool").is_none();
    env.eventually("the former set goes", is_gone).await;
    env.holds("it stays gone", DELAY + Duration::from_secs(2), is_gone).await;
}
