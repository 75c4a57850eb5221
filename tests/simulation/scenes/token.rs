//! The registration token of a `Token` pool.

use gar_operator::reconcile::TokenAction;

use super::*;

#[test]
fn a_token_for_the_last_scope_is_not_taken_for_the_new_one() {
    let mut scene = Scene::running(json!({}), 1);
    scene.script.holds = Some(|action| matches!(action, Action::Token(TokenAction::Read)));
    scene.run_until(61, |scene| scene.held() > 0);
    let outcomes = scene.release_unreported();
    scene.edit(json!({ "organization": "other" }));
    scene.run(1);
    scene.report(outcomes);
    assert_eq!(scene.after(1).creations(), 0);
}

#[test]
fn a_token_whose_expiry_was_noted_by_a_clock_ahead_of_this_one_is_renewed() {
    let mut scene = Scene::running(json!({}), 1);
    scene.store_token(SignedDuration::from_mins(90));
    assert!(matches!(scene.after(60).actions[..], [Action::Token(TokenAction::Renew)]));
}
