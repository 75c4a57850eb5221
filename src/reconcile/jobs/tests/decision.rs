use jiff::Timestamp;
use serde_json::json;

use crate::{
    crd::FailedJob,
    fixtures::{defaults, pool},
    github::{
        Endpoint,
        workflows::{Conclusion, EndedRun, JobId, NewerRun, RerunOf},
    },
    reconcile::jobs::{
        decision::{RerunDecision, Standing, decide, standing},
        failures::was_cancelled_after_loss,
        reruns::may_rerun_for,
    },
};

/// Each job is its name, its runner, its conclusion and its attempt. Its id is its place in the list.
fn run(jobs: &[(&str, &str, &str, usize)]) -> EndedRun {
    let job = |(id, (name, runner, conclusion, attempt))| {
        let job =
            json!({ "id": id, "name": name, "runner_name": runner, "conclusion": conclusion, "run_attempt": attempt });
        serde_json::from_value(job).unwrap()
    };
    EndedRun {
        attempt: jobs.iter().map(|job| job.3).fold(1, usize::max),
        conclusion: Some(Conclusion::Failure),
        event: "pull_request".into(),
        workflow_file: "ci.yaml".into(),
        newer_run: NewerRun::None,
        jobs: jobs.iter().copied().enumerate().map(job).collect(),
    }
}

fn second(second: i64) -> Option<Timestamp> {
    Timestamp::from_second(second).ok()
}

/// A job's name, which is also its runner's, its conclusion, and the seconds at which it was created, began and ended.
type Timed = (&'static str, &'static str, [i64; 3]);

fn timed(jobs: &[Timed]) -> EndedRun {
    let mut run = run(&Vec::from_iter(jobs.iter().map(|&(name, conclusion, _)| (name, name, conclusion, 1))));
    for (job, (.., times)) in run.jobs.iter_mut().zip(jobs) {
        [job.created_at, job.started_at, job.completed_at] = times.map(second);
        job.has_steps = true;
    }
    run
}

fn loss(pod: &str, ended_at: i64) -> FailedJob {
    let loss = json!({
        "pod": pod, "repository": "acme/app", "run": 7, "cause": "NodeLost", "endedAt": second(ended_at),
        "rerun": { "state": "Owed" },
    });
    serde_json::from_value(loss).unwrap()
}

/// A run that has lost its one job in each of these attempts.
fn lost_in(attempts: &[usize]) -> EndedRun {
    run(&Vec::from_iter(attempts.iter().map(|&attempt| ("test", "lost-1", "failure", attempt))))
}

fn decision(run: &EndedRun) -> RerunDecision {
    let policy = pool(json!({ "registration": "ScaleSet", "rerunLostJobs": { "workflows": ["ci.*"] } })).rerun_policy;
    decide(run, &policy.unwrap(), |runner| runner.contains("lost"))
}

#[track_caller]
fn assert_skipped(run: &EndedRun, words: &str) {
    let decision = decision(run);
    assert!(matches!(&decision, RerunDecision::Skip(why) if why.contains(words)), "{decision:?}");
}

const LOST: (&str, &str, &str, usize) = ("test (linux)", "lost-1", "failure", 1);

#[test]
fn losses_alone_are_run_again_with_what_fail_fast_cancelled() {
    let jobs =
        [LOST, ("lint", "lost-2", "failure", 1), ("test (mac)", "b", "cancelled", 1), ("ship", "", "skipped", 1)];
    assert_eq!(decision(&run(&jobs)), RerunDecision::Rerun(RerunOf::FailedJobs));
}

#[test]
fn a_job_that_failed_by_itself_is_never_repeated() {
    for conclusion in ["failure", "timed_out", "unheard_of"] {
        let own = ("lint", "a", conclusion, 1);
        assert_eq!(decision(&run(&[own, LOST])), RerunDecision::Rerun(RerunOf::Job(JobId(1))));
        assert_skipped(&run(&[own, LOST, ("docs", "lost-2", "failure", 1)]), "by hand");
        // The lost job alone would leave its sibling cancelled.
        assert_skipped(&run(&[own, LOST, ("test (mac)", "b", "cancelled", 1)]), "by hand");
    }
}

#[test]
fn a_persons_will_a_newer_run_and_the_policy_each_forbid_it() {
    assert_skipped(&EndedRun { conclusion: Some(Conclusion::Cancelled), ..run(&[LOST]) }, "was cancelled");
    assert_skipped(&run(&[LOST, ("lint", "a", "cancelled", 1)]), "by a person");
    assert_skipped(&EndedRun { newer_run: NewerRun::Found(11), ..run(&[LOST]) }, "#11, has superseded");
    assert_skipped(&EndedRun { workflow_file: "deploy.yaml".into(), ..run(&[LOST]) }, "deploy.yaml is not among");
    assert_eq!(decision(&lost_in(&[1, 2])), RerunDecision::Rerun(RerunOf::FailedJobs));
    assert_skipped(&lost_in(&[1, 2, 3]), "maxReruns is 2");
}

#[test]
fn the_approval_of_a_forks_run_uses_up_no_rerun() {
    assert_eq!(decision(&lost_in(&[2, 3])), RerunDecision::Rerun(RerunOf::FailedJobs));
    assert_skipped(&lost_in(&[2, 3, 4]), "has had 3 attempts");
    let listed =
        run(&[("test", "", "action_required", 1), ("test", "a", "failure", 2), ("test", "lost", "failure", 3)]);
    assert_eq!(decision(&listed), RerunDecision::Rerun(RerunOf::FailedJobs));
}

#[test]
fn only_a_run_that_failed_runs_again_and_one_that_may_deploy_only_if_it_is_known_to_be_the_newest() {
    assert_skipped(&EndedRun { conclusion: Some(Conclusion::Success), ..run(&[LOST]) }, "succeeded");
    for conclusion in [None, Some(Conclusion::Other)] {
        assert_skipped(&EndedRun { conclusion, ..run(&[LOST]) }, "does not say that the run failed");
    }
    let unlisted = EndedRun { newer_run: NewerRun::Unknown, ..run(&[LOST]) };
    assert_eq!(decision(&unlisted), RerunDecision::Rerun(RerunOf::FailedJobs));
    assert_skipped(&EndedRun { event: "push".into(), ..unlisted }, "a newer one may have deployed");
}

#[test]
fn a_cancelled_run_runs_again_only_if_the_loss_explains_every_cancellation() {
    let decide = |jobs: &[Timed]| decision(&EndedRun { conclusion: Some(Conclusion::Cancelled), ..timed(jobs) });
    let lost = ("test (lost)", "cancelled", [0, 0, 1000]);
    let rerun = RerunDecision::Rerun(RerunOf::FailedJobs);
    assert_eq!(decide(&[lost]), rerun);
    for (name, ended, runs_again) in
        [("test (b)", 1010, true), ("test (b)", 500, false), ("test (b)", 2000, false), ("lint", 1010, false)]
    {
        assert_eq!(decide(&[lost, (name, "cancelled", [0, 0, ended])]) == rerun, runs_again, "{name} at {ended}");
    }
}

#[test]
fn a_job_that_had_begun_and_is_cancelled_long_after_its_runner_went_was_cancelled_by_someone() {
    let mut ended = timed(&[("a", "cancelled", [0, 0, 1000]), ("b", "failure", [0, 0, 1000])]);
    let losses = [loss("a", 1050), loss("a", 990), loss("a", 700), loss("b", 700)];
    assert_eq!(losses.map(|loss| was_cancelled_after_loss(&ended, &loss)), [false, false, true, false]);
    ended.jobs[0].has_steps = false;
    assert!(!was_cancelled_after_loss(&ended, &loss("a", 100)));
}

#[test]
fn only_a_job_that_waited_for_the_loss_is_taken_for_its_summary() {
    const LOSSES: [Timed; 2] = [("test (lost 1)", "failure", [0, 0, 590]), ("test (lost 2)", "failure", [0, 0, 600])];
    const SLOW: Timed = ("slow", "success", [0, 0, 900]);
    let cases: [(&[Timed], bool); 10] = [
        (&[("summary", "failure", [601, 700, 900])], true),
        (&[("summary", "failure", [601, 602, 605]), SLOW], true),
        (&[("summary", "failure", [601, 602, 605]), ("gate", "failure", [606, 607, 610])], true),
        (&[SLOW, ("summary", "failure", [901, 950, 955])], true),
        (&[("fails later", "failure", [0, 0, 700])], false),
        (&[("waited for a runner", "failure", [0, 601, 605])], false),
        (&[("test (next)", "failure", [601, 602, 605])], false),
        (&[SLOW, ("needs slow", "failure", [901, 902, 1200])], false),
        (&[SLOW, ("needs slow", "failure", [901, 902, 905]), ("slower", "success", [0, 0, 2000])], false),
        (&[("own", "failure", [0, 0, 10]), ("summary", "failure", [601, 602, 605])], false),
    ];
    for (others, runs_again) in cases {
        let decision = decision(&timed(&[&LOSSES, others].concat()));
        assert_eq!(decision == RerunDecision::Rerun(RerunOf::FailedJobs), runs_again, "{others:?}: {decision:?}");
    }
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
    let counts = |policy, github: &Endpoint, ended: &EndedRun| {
        let owner = pool(json!({ "registration": "ScaleSet", "rerunLostJobs": policy }));
        may_rerun_for(&owner, &loss("lost-1", 0), github, ended)
    };
    let github = defaults().endpoint;
    let ended = lost_in(&[1, 2]);
    let policies = [json!({}), json!(null), json!({ "workflows": ["test.yaml"] }), json!({ "maxReruns": 1 })];
    assert_eq!(policies.map(|policy| counts(policy, &github, &ended)), [true, false, false, false]);
    assert!(!counts(json!({}), &Endpoint::from_web_url("https://other.test").unwrap(), &ended));
    assert!(counts(json!({ "maxReruns": 1 }), &github, &lost_in(&[2])));
    assert!(!counts(json!({}), &github, &timed(&[("lost-1", "cancelled", [0, 0, 300])])));

    let push = EndedRun { event: "push".into(), ..ended };
    assert_eq!([json!({}), json!({ "workflows": ["*"] })].map(|policy| counts(policy, &github, &push)), [false, true]);
}
