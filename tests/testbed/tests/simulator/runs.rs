//! Runs, attempts and re-runs, and runners' versions.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::github::{Access, App, Conclusion, GitHub, Grant, JobSpec, RunId, RunSpec, TOKEN};
use testbed::wait::eventually;

use crate::client::*;

fn job(name: &str) -> JobSpec {
    JobSpec::on(&["self-hosted"]).named(name)
}

fn path(run: RunId, rest: &str) -> String {
    format!("{ACTIONS}/runs/{}{rest}", run.0)
}

fn work_off(github: &GitHub, runner: &str) {
    let runner = online(github, runner);
    while runner.claim().is_some() {
        runner.finish();
    }
}

/// These fields of each item of a listing.
fn columns(items: &Value, fields: &[&str]) -> Value {
    items.as_array().unwrap().iter().map(|item| Value::from_iter(fields.iter().map(|&at| item[at].clone()))).collect()
}

#[tokio::test]
async fn a_rerun_repeats_what_failed_and_carries_the_rest_over() {
    let github = GitHub::start().await.unwrap();
    let run = github.start_run(RunSpec::of([job("good"), job("bad").failing()])).id;
    let rerun = async || call(&github, "POST", &path(run, "/rerun-failed-jobs")).await;
    rerun().await.assert(403, "already running");
    work_off(&github, "first");
    rerun().await.assert(201, "{}");

    let all = call(&github, "GET", &path(run, "/jobs?filter=all")).await.body["jobs"].clone();
    let expected = json!([
        ["good", 1, "success", "first"],
        ["bad", 1, "failure", "first"],
        ["good", 2, "success", "first"],
        ["bad", 2, null, null],
    ]);
    assert_eq!(columns(&all, &["name", "run_attempt", "conclusion", "runner_name"]), expected);
    assert_ne!(all[0]["id"], all[2]["id"]);
    assert_eq!(call(&github, "GET", &path(run, "/jobs")).await.body["jobs"], json!([all[2], all[3]]));
    assert_eq!(call(&github, "GET", &path(run, "/attempts/1/jobs")).await.body["jobs"], json!([all[0], all[1]]));
    call(&github, "GET", &path(run, "/attempts/3/jobs")).await.assert(404, "Not Found");
    let page = call(&github, "GET", &path(run, "/jobs?filter=all&per_page=3")).await;
    assert!(page.header("link").contains(r#"/jobs?filter=all&per_page=3&page=2>; rel="next""#));

    work_off(&github, "second");
    let rerun_job = async |job: &Value| call(&github, "POST", &format!("{ACTIONS}/jobs/{}/rerun", job["id"])).await;
    rerun_job(&all[1]).await.assert(403, "current attempt");
    rerun_job(&all[2]).await.assert(201, "{}");
    assert_eq!(github.run(run).repeated(), ["bad", "good"]);

    let sound = github.start_run(RunSpec::of([job("good")])).id;
    work_off(&github, "third");
    call(&github, "POST", &path(sound, "/rerun-failed-jobs")).await.assert(403, "cannot be retried");
}

#[tokio::test]
async fn a_run_does_not_change_until_github_gives_up_on_its_lost_job() {
    let github = GitHub::start().await.unwrap();
    let run = github.start_run(RunSpec { fail_fast: true, ..RunSpec::of([job("lost"), job("sibling")]) });
    let runner = online(&github, "runner");
    github.finish_job(runner.claim().unwrap());
    runner.work().await;
    let url = github.api_url() + &path(run.id, "");
    let before = send(request("GET", &url, TOKEN)).await;
    let again = async || send(request("GET", &url, TOKEN).header("if-none-match", before.header("etag"))).await;
    drop(runner);
    assert_eq!((&before.body["status"], again().await.status), (&json!("in_progress"), 304));

    github.configure(|github| github.quirks.lost_job_silence = Duration::ZERO);
    eventually("the run ends", async || again().await.body["conclusion"] == "failure").await;
    let jobs = call(&github, "GET", &path(run.id, "/jobs")).await.body["jobs"].clone();
    assert_eq!(columns(&jobs, &["conclusion"]), json!([["failure"], ["cancelled"]]));
    assert_eq!(jobs[0]["steps"][0]["status"], "in_progress");
}

#[tokio::test]
async fn a_person_cancels_a_run_and_a_workflow_lists_its_newest_first() {
    let github = GitHub::start().await.unwrap();
    let start = |file, branch| github.start_run(RunSpec::of([job("a")]).of_workflow(file).on_branch(branch)).id;
    let (old, new) = (start("ci.yaml", "main"), start("ci.yaml", "main"));
    let other = start("ci.yaml", "other");
    start("other.yaml", "main");
    let runner = online(&github, "runner");
    runner.claim().unwrap();
    github.cancel_run(old);
    assert_eq!((github.run(old).conclusion, runner.job()), (Some(Conclusion::Cancelled), None));

    let workflow = &call(&github, "GET", &path(old, "")).await.body["workflow_id"];
    let list = async |query| {
        let listed = call(&github, "GET", &format!("{ACTIONS}/workflows/{workflow}/runs{query}")).await.body;
        columns(&listed["workflow_runs"], &["id", "run_number"])
    };
    assert_eq!(list("").await, json!([[other, 3], [new, 2], [old, 1]]));
    assert_eq!([list("?branch=main").await, list("?event=push").await], [json!([]), json!([])], "not yet indexed");
}

#[tokio::test]
async fn a_shutdown_cancels_a_job_and_its_matrix_and_a_rerun_of_that_job_brings_back_only_its_dependants() {
    let github = GitHub::start().await.unwrap();
    let jobs =
        [job("lost"), job("sibling"), job("ship").needing(&["lost"]), job("all").summing_up(&["lost", "sibling"])];
    let run = github.start_run(RunSpec { fail_fast: true, ..RunSpec::of(jobs) }).id;
    let listed = async || call(&github, "GET", &path(run, "/jobs")).await.body["jobs"].clone();
    let conclusions = async || columns(&listed().await, &["conclusion"]);
    assert_eq!(columns(&listed().await, &["name"]), json!([["lost"], ["sibling"]]));
    let lost = online(&github, "spot").claim().unwrap();
    github.report_shutdown(lost);
    work_off(&github, "first");
    assert_eq!(conclusions().await, json!([["cancelled"], ["cancelled"], ["skipped"], ["failure"]]));

    call(&github, "POST", &format!("{ACTIONS}/jobs/{}/rerun", listed().await[0]["id"])).await.assert(201, "{}");
    work_off(&github, "second");
    assert_eq!(conclusions().await, json!([["success"], ["cancelled"], ["success"], ["failure"]]));
    github.rerun_failed_jobs(run);
    work_off(&github, "third");
    assert_eq!(github.run(run).conclusion, Some(Conclusion::Success));
}

#[tokio::test]
async fn a_large_page_of_jobs_fails_a_required_workflow_is_not_found_and_a_forks_run_begins_as_attempt_2() {
    let github = GitHub::start().await.unwrap();
    let spec = RunSpec { is_required: true, is_from_fork: true, ..RunSpec::of(vec![job("a"); 88]) };
    let run = github.start_run(spec).id;
    call(&github, "GET", &path(run, "/jobs?per_page=100")).await.assert(502, "Server Error");
    call(&github, "GET", &path(run, "/jobs?per_page=30")).await.assert(200, r#""total_count":88"#);

    let shown = call(&github, "GET", &path(run, "")).await.body;
    assert_eq!(shown["run_attempt"], 2);
    assert_ne!(shown["head_repository"]["id"], shown["repository"]["id"]);
    call(&github, "GET", &format!("{ACTIONS}/workflows/{}/runs", shown["workflow_id"])).await.assert(404, "Not Found");
    assert_eq!(call(&github, "GET", &format!("{ACTIONS}/runs")).await.body["workflow_runs"], json!([shown]));
}

#[tokio::test]
async fn runs_need_the_actions_permission() {
    let github = GitHub::start().await.unwrap();
    let run = github.start_run(RunSpec::of([job("bad").failing()])).id;
    work_off(&github, "runner");
    github.add_token("classic", Grant { actions: Access::None, ..Grant::default() });
    let hidden = call_as(&github, "classic", "GET", &path(run, "")).await;
    assert_eq!((hidden.status, hidden.header("x-oauth-scopes")), (404, "admin:org, manage_runners:enterprise"));
    assert!(call(&github, "GET", "/rate_limit").await.header("x-oauth-scopes").ends_with(", repo"));

    let app = App::generate(7);
    let installation = github.install_app(&app, "acme", Access::Write);
    let mint = format!("/app/installations/{installation}/access_tokens");
    for (actions, shown, statuses) in [
        (Access::None, None, [403, 403]),
        (Access::Read, Some("read"), [200, 403]),
        (Access::Write, Some("write"), [200, 201]),
    ] {
        github.grant_actions(installation, actions);
        let minted = call_as(&github, &jwt(&app, -60, 540), "POST", &mint).await.body;
        let token = minted["token"].as_str().unwrap();
        let read = call_as(&github, token, "GET", &path(run, "")).await;
        let write = call_as(&github, token, "POST", &path(run, "/rerun-failed-jobs")).await;
        assert_eq!((minted["permissions"]["actions"].as_str(), [read.status, write.status]), (shown, statuses));
        assert!(!read.headers.contains_key("x-oauth-scopes"));
    }
}

#[tokio::test]
async fn a_runner_has_a_version_once_it_has_connected_and_github_may_know_its_end() {
    let github = GitHub::start().await.unwrap();
    github.configure(|github| github.runner_version = "2.400.0".into());
    let config = jit_config(&github, "runner").await.body;
    assert_eq!(config["runner"]["version"], Value::Null);
    let _runner = github.connect(config["encoded_jit_config"].as_str().unwrap()).unwrap();
    call(&github, "GET", RUNNERS).await.assert(200, r#""version":"2.400.0""#);

    let ask = async || call(&github, "GET", &format!("{RUNNERS}/deprecations/2.400.0")).await;
    ask().await.assert(200, r#""runtime_deprecates_at":null"#);
    let date = "2030-01-02T00:00:00Z";
    github.configure(|github| github.deprecations = Some([("2.400.0".into(), date.parse().unwrap())].into()));
    ask().await.assert(200, date);
    github.configure(|github| github.deprecations = None);
    ask().await.assert(404, "Not Found");
}
