use serde_json::json;

use crate::{
    fixtures::{defaults, pool},
    github::{
        Endpoint,
        workflows::{EndedRun, JobId, RerunOf, RunRef},
    },
    jobs::{
        decision::{Decision, Standing, decide, standing},
        may_rerun_for,
    },
};

/// Each job is its name, its runner, its conclusion and its attempt. Its id is its place in the list.
fn run(jobs: &[(&str, &str, &str, usize)]) -> EndedRun {
    let job = |(id, (name, runner, conclusion, attempt))| {
        let job =
            json!({ "id": id, "name": name, "runner_name": runner, "conclusion": conclusion, "run_attempt": attempt });
        serde_json::from_value(job).unwrap()
    };
    let jobs = jobs.iter().copied().enumerate().map(job).collect();
    EndedRun { attempt: 1, was_cancelled: false, workflow_file: "ci.yaml".into(), is_superseded: false, jobs }
}

fn decision(run: &EndedRun) -> Decision {
    let policy = pool(json!({ "registration": "ScaleSet", "rerunLostJobs": { "workflows": ["ci.*"] } })).rerun_policy;
    decide(run, &policy.unwrap(), |runner| runner.starts_with("lost"))
}

#[track_caller]
fn assert_skipped(run: &EndedRun, words: &str) {
    let decision = decision(run);
    assert!(matches!(&decision, Decision::Skip(why) if why.contains(words)), "{decision:?}");
}

const LOST: (&str, &str, &str, usize) = ("test (linux)", "lost-1", "failure", 1);

#[test]
fn losses_alone_are_run_again_with_what_fail_fast_cancelled() {
    let jobs =
        [LOST, ("lint", "lost-2", "failure", 1), ("test (mac)", "b", "cancelled", 1), ("ship", "", "skipped", 1)];
    assert_eq!(decision(&run(&jobs)), Decision::Rerun(RerunOf::FailedJobs));
}

#[test]
fn a_job_that_failed_by_itself_is_never_repeated() {
    for conclusion in ["failure", "timed_out"] {
        let own = ("lint", "a", conclusion, 1);
        assert_eq!(decision(&run(&[own, LOST])), Decision::Rerun(RerunOf::Job(JobId(1))));
        assert_skipped(&run(&[own, LOST, ("docs", "lost-2", "failure", 1)]), "by hand");
    }
}

#[test]
fn a_persons_will_a_newer_run_and_the_policy_each_forbid_it() {
    assert_skipped(&EndedRun { was_cancelled: true, ..run(&[LOST]) }, "was cancelled");
    assert_skipped(&run(&[LOST, ("lint", "a", "cancelled", 1)]), "by a person");
    assert_skipped(&EndedRun { is_superseded: true, ..run(&[LOST]) }, "superseded");
    assert_skipped(&EndedRun { workflow_file: "deploy.yaml".into(), ..run(&[LOST]) }, "deploy.yaml is not among");
    assert_eq!(decision(&run(&[("test", "lost-1", "failure", 2)])), Decision::Rerun(RerunOf::FailedJobs));
    assert_skipped(&run(&[("test", "lost-1", "failure", 3)]), "maxReruns is 2");
}

#[test]
fn a_runners_job_is_that_of_the_first_attempt_that_lists_it() {
    let ended = run(&[
        LOST,
        ("lint", "a", "success", 1),
        ("test (linux)", "lost-1", "failure", 2),
        ("docs", "b", "failure", 2),
    ]);
    let standings = ["lost-1", "a", "b", "c"].map(|runner| standing(&ended, runner));
    assert_eq!(standings, [Standing::Overtaken, Standing::Succeeded, Standing::Failed, Standing::Unconfirmed]);
}

#[test]
fn another_pools_loss_counts_only_if_that_pool_would_run_it_again() {
    let (id, ended) = (RunRef::new("acme/app", 7).unwrap(), run(&[("test", "lost-1", "failure", 2)]));
    let counts = |policy, github: &Endpoint| {
        may_rerun_for(&pool(json!({ "registration": "ScaleSet", "rerunLostJobs": policy })), github, &id, &ended)
    };
    let policies = [json!({}), json!(null), json!({ "workflows": ["test.yaml"] }), json!({ "maxReruns": 1 })];
    assert_eq!(policies.map(|policy| counts(policy, &defaults().endpoint)), [true, false, false, false]);
    assert!(!counts(json!({}), &Endpoint::from_web_url("https://other.test").unwrap()));
}
