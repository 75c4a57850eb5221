use jiff::Timestamp;
use serde_json::json;

use crate::{crd::RerunState, reconcile::jobs::Jobs};

fn owing(count: usize, ended_at: Timestamp) -> Jobs {
    let job = json!({ "pod": "a", "cause": "NodeLost", "endedAt": ended_at, "rerun": { "state": "Owed" } });
    Jobs::new("uid", &serde_json::from_value(json!({ "failedJobs": vec![job; count] })).unwrap())
}

#[test]
fn a_status_can_hold_any_time() {
    let is_before = |ended_at| owing(20, ended_at).is_before_memory(Timestamp::UNIX_EPOCH);
    assert_eq!([Timestamp::MIN, Timestamp::MAX].map(is_before), [false, true]);
}

#[test]
fn a_pool_that_is_replaced_says_what_it_owed() {
    let rerun = owing(1, Timestamp::UNIX_EPOCH).abandon().remove(0).rerun.unwrap();
    assert_eq!((rerun.state, rerun.message.as_deref()), (RerunState::Skipped, Some("The pool was deleted.")));
}
