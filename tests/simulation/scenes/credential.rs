//! Reading a pool's credential, and what goes on without it.

use gar_operator::github::{Failure, Operation, scale_set::ListenerState};

use super::*;

#[test]
fn a_pool_without_its_credential_takes_no_jobs_and_registers_nothing() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.after(1);
    scene.listener = live(1, 0);
    scene.begin(Fault::CredentialRemoved);
    assert_eq!((scene.after(60).creations(), scene.capacities[SET], scene.is(READY)), (0, 0, false));
    scene.end(Fault::CredentialRemoved);
    assert_eq!((scene.after(1).creations(), scene.capacities[SET]), (1, 10));
}

#[test]
fn a_throttled_read_of_the_credential_is_a_wait_that_costs_no_capacity() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.after(1);
    let kind = FaultKind::Throttled { until: scene.in_seconds(90) };
    scene.script.failure = Some((|call| *call == Call::ReadCredential, kind));
    scene.after(60);
    scene.after(29);
    assert_eq!((scene.count(Call::ReadCredential), scene.capacities[SET], scene.is(READY)), (2, 10, true));
    scene.script.failure = None;
    scene.after(1);
    assert_eq!(scene.count(Call::ReadCredential), 3);
}

#[test]
fn a_pool_whose_credential_read_hangs_adds_and_removes_no_runner_until_it_ends() {
    for registration in REGISTRATIONS {
        let spec = json!({ "registration": registration, "minRunners": 2, "orphanGracePeriod": "10s" });
        let mut scene = Scene::running(spec, 2);
        let [sound, dropped] = scene.pod_names().try_into().unwrap();
        let orphan = scene.name();
        scene.script.holds = Some(|action| matches!(action, Action::Credential(_)));
        scene.edit(json!({ "minRunners": 4 }));
        scene.add_runner(&orphan, false, false);
        scene.set_status(&dropped, json!({ "phase": "Failed", "reason": "Evicted" }));
        scene.run(300);
        assert_eq!((scene.held(), scene.creations.len(), scene.pods().len()), (1, 2, 2), "{registration}");
        assert!(scene.is_registered(&orphan), "{registration}");
        scene.release();
        scene.run_until(5, |scene| scene.has_settled_at(4) && !scene.is_registered(&orphan));
        assert!(scene.has_pod(&sound) && !scene.has_pod(&dropped), "{registration}");
    }
}

#[test]
fn a_new_pool_registers_nothing_and_writes_no_status_until_its_credential_is_read() {
    let mut scene = Scene::new(json!({ "registration": "JIT" }));
    scene.script.holds = Some(|action| matches!(action, Action::Credential(_)));
    scene.run(60);
    assert_eq!((scene.count(Call::Register), scene.pods().len(), scene.status.observed_generation), (0, 0, None));
    scene.release();
    scene.run_until(2, |scene| scene.has_settled_at(1));
}

#[test]
fn the_error_of_a_listener_whose_credential_has_been_replaced_is_not_shown() {
    let mut scene = Scene::new(scale_set(json!({})));
    scene.after(1);
    let rejection = crate::calls::github_error(Operation::PollJobs, Failure::Unauthorized("Bad credentials".into()));
    scene.listener.state = ListenerState::Down(rejection);
    scene.after(1);
    assert!(scene.reasons().contains(&Reason::CredentialRejected));
    scene.model_mut().sites[0].process.listeners.values_mut().for_each(|listener| listener.has_old_credential = true);
    scene.after(1);
    assert!(!scene.reasons().contains(&Reason::CredentialRejected));
}

#[test]
fn a_refresh_waits_for_a_read_that_works_and_reads_that_keep_failing_are_shown() {
    let mut scene = Scene::running(json!({ "registration": "JIT" }), 1);
    scene.script.failure = Some((|call| *call == Call::ReadCredential, FaultKind::Unsure));
    scene.refresh("now");
    scene.run(30);
    assert!(scene.says(Reason::KubernetesRefused, "the credential that it read last") && scene.is(READY));
    assert_eq!(scene.status.last_handled_refresh, None);
    scene.script.failure = None;
    scene.run_until(15, |scene| scene.status.last_handled_refresh.as_deref() == Some("now"));
    assert_eq!(scene.reasons(), []);
}
