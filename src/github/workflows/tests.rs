use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    wire::{JobPage, Run, RunPage},
    *,
};

#[test]
fn only_a_repositorys_bare_name_makes_a_run() {
    let repository = |text| RunRef::new(text, 7).map(|run| run.repository());
    assert_eq!(repository("Acme/App").as_deref(), Some("acme/app"));
    assert_eq!(["acme", "acme/../x", "acme/app?x=1", "/"].map(repository), [const { None }; 4]);
    assert_eq!(
        ["a/b/.github/workflows/ci.yaml@refs/heads/x", ".github/workflows/ci.yaml"].map(workflow_file),
        ["ci.yaml"; 2]
    );
}

/// Run 5, of a push to `main`, with the fields of `changes` on top.
fn run(changes: Value) -> Run {
    let mut run = json!({
        "id": 1, "run_number": 5, "workflow_id": 1, "path": "ci.yaml", "event": "push", "head_branch": "main",
        "head_repository": { "id": 1 }, "created_at": "2026-01-01T00:00:00Z",
    });
    json_patch::merge(&mut run, &changes);
    serde_json::from_value(run).unwrap()
}

#[test]
fn a_run_that_may_deploy_is_superseded_by_any_later_one_that_may_and_a_pull_request_only_by_its_own() {
    let olders = ["push", "pull_request_target", "pull_request"].map(|event| run(json!({ "event": event })));
    for (newer, expected) in [
        (json!({}), [true, true, false]),
        (json!({ "event": "workflow_dispatch" }), [true, true, false]),
        (json!({ "event": "pull_request_target" }), [true, true, false]),
        (json!({ "head_branch": "v1.0.1" }), [true, true, false]),
        (json!({ "workflow_id": 2 }), [false; 3]),
        (json!({ "event": "merge_group" }), [false; 3]),
        (json!({ "event": "pull_request" }), [false, false, true]),
        (json!({ "event": "pull_request", "head_branch": "other" }), [false; 3]),
        (json!({ "event": "pull_request", "head_repository": { "id": 2 } }), [false; 3]),
    ] {
        let supersedes =
            |run_number| olders.each_ref().map(|older| Run { run_number, ..run(newer.clone()) }.supersedes(older));
        assert_eq!([6, 5, 4].map(supersedes), [expected, [false; 3], [false; 3]], "{newer}");
    }
}

#[test]
fn values_that_github_adds_or_leaves_out_fail_no_page() {
    let jobs = json!([
        { "id": 1, "name": "a", "status": "dozing", "conclusion": "teleported", "runner_name": "", "steps": null },
        { "id": 2, "name": "b", "conclusion": null, "runner_name": null, "completed_at": null, "steps": [] },
    ]);
    let JobPage { jobs, .. } = serde_json::from_value(json!({ "total_count": 2, "jobs": jobs })).unwrap();
    assert_eq!([jobs[0].conclusion, jobs[1].conclusion], [Some(Conclusion::Other), None]);
    assert!(jobs.iter().all(|job| job.runner_name.is_none() && !job.has_steps));
    assert_eq!(run(json!({ "status": "dozing", "conclusion": "stale" })).conclusion, Some(Conclusion::Other));
}

/// A body that was recorded from github.com.
fn recorded<T: DeserializeOwned>(name: &str) -> Option<T> {
    let file = testbed::repository::reference(&format!("recorded/{name}"))?;
    Some(serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap())
}

#[test]
fn a_recorded_run_of_a_fork_is_attempt_2_and_no_push_to_a_branch_of_that_name_supersedes_it() {
    let Some(fork) = recorded::<Run>("rest-run-fork-attempt-2.json") else { return };
    assert_eq!((fork.run_attempt, fork.conclusion, &*fork.event), (2, Some(Conclusion::Success), "pull_request"));
    assert_eq!((workflow_file(&fork.path), fork.head_branch.as_deref()), ("fast-workflow.yml", Some("main")));
    let later = |event, repository: u64| {
        let head = json!({ "id": repository });
        run(json!({ "run_number": 79, "workflow_id": 6_820_790, "event": event, "head_repository": head }))
    };
    let others = [later("push", 348_674_220), later("pull_request", 348_674_220), later("pull_request", 525_745_693)];
    assert_eq!(others.map(|other| other.supersedes(&fork)), [false, false, true]);
}

#[test]
fn recorded_lists_of_runs_that_never_began_are_read() {
    for (name, numbers, is_superseded) in [
        ("rest-runs-fork-action-required.json", [21, 12, 78, 6], false),
        ("rest-workflow-runs-startup-failure.json", [4, 3, 2, 1], true),
    ] {
        let Some(RunPage { workflow_runs: runs }) = recorded(name) else { return };
        assert_eq!(runs.iter().map(|run| run.run_number).collect::<Vec<_>>(), numbers);
        assert!(runs.iter().all(|run| run.conclusion == Some(Conclusion::Other)), "{name}");
        assert_eq!(runs[0].supersedes(&runs[1]), is_superseded, "{name}");
    }
}

#[test]
fn recorded_jobs_with_no_attempt_are_of_the_first() {
    let Some(JobPage { total_count, jobs }) = recorded("rest-jobs-filter-all-2021.json") else { return };
    assert_eq!((total_count, jobs.len()), (2, 2));
    let job = &jobs[1];
    assert_eq!((job.id, &*job.name, job.run_attempt), (JobId(2_270_858_630), "job1", 1));
    assert_eq!((job.conclusion, job.runner_name.as_deref()), (Some(Conclusion::Success), Some("my runner")));
    assert_eq!((job.created_at, job.completed_at, job.has_steps), (None, "2021-04-05T15:42:59Z".parse().ok(), true));
}
