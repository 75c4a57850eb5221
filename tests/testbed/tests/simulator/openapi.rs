//! The simulator's answers against GitHub's published OpenAPI description.

use serde_json::{Value, json};
use testbed::github::{Access, App, GitHub, JobSpec, RUNNER_VERSION, RunSpec, Runner, TOKEN};

use crate::client::*;

struct Description(Value);

impl Description {
    /// Checks an answer to `template`, and returns it.
    fn check(&self, method: &str, template: &str, answer: Answer) -> Answer {
        let call = format!("{method} {template} {}", answer.status);
        let documented = &self.0["paths"][template][method.to_lowercase()]["responses"];
        let response = self.resolve(&documented[answer.status.to_string()]);
        assert!(response.is_object(), "{call} is not documented: {}", answer.text);
        match response.pointer("/content/application~1json/schema") {
            Some(schema) => assert_eq!(self.flaws(schema, &answer.body, ""), [""; 0], "{call}"),
            None => assert_eq!(answer.text, "", "{call}"),
        }
        answer
    }

    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().map_or(node, |path| self.resolve(self.0.pointer(&path[1..]).unwrap()))
    }

    /// Stricter than OpenAPI: a field that the schema does not have is a flaw.
    fn flaws(&self, schema: &Value, value: &Value, at: &str) -> Vec<String> {
        let schema = self.resolve(schema);
        if value.is_null() && schema["nullable"] == true {
            return Vec::new();
        }
        let parts: Vec<_> = match schema["allOf"].as_array() {
            Some(parts) => parts.iter().map(|part| self.resolve(part)).collect(),
            None => vec![schema],
        };
        let mut flaws = Vec::new();
        for part in &parts {
            if !has_type(value, part) || part["enum"].as_array().is_some_and(|all| !all.contains(value)) {
                flaws.push(format!("{at} is {value}"));
            }
            let required = part["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            flaws.extend(required.filter(|key| value.get(key).is_none()).map(|key| format!("{at}/{key} is missing")));
        }
        for item in value.as_array().into_iter().flatten() {
            flaws.extend(self.flaws(&schema["items"], item, &format!("{at}/*")));
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            match parts.iter().find_map(|part| part["properties"].get(key)) {
                Some(schema) => flaws.extend(self.flaws(schema, field, &format!("{at}/{key}"))),
                None => flaws.push(format!("{at}/{key} is unknown")),
            }
        }
        flaws
    }
}

fn has_type(value: &Value, schema: &Value) -> bool {
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("string"), Some("date-time")) => value.as_str().is_some_and(|t| t.parse::<jiff::Timestamp>().is_ok()),
        (Some("string"), Some("uri")) => value.as_str().is_some_and(|t| reqwest::Url::parse(t).is_ok()),
        (Some("string"), _) => value.is_string(),
        (Some("integer"), _) => value.is_i64(),
        (Some("number"), _) => value.is_number(),
        (Some("boolean"), _) => value.is_boolean(),
        (Some("array"), _) => value.is_array(),
        (Some("object"), _) => value.is_object(),
        _ => false,
    }
}

fn description() -> Option<Description> {
    let file = testbed::repository::reference("github-openapi-subset.json")?;
    Some(Description(serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()))
}

#[test]
fn the_check_finds_missing_unknown_and_mistyped_fields() {
    let Some(description) = description() else { return };
    let runner = json!({"id": "1", "name": "a", "os": "Linux", "status": "online", "labels": [{}], "mood": 1});
    let mut flaws = description.flaws(&json!({"$ref": "#/components/schemas/runner"}), &runner, "");
    flaws.sort();
    assert_eq!(flaws, ["/busy is missing", r#"/id is "1""#, "/labels/*/name is missing", "/mood is unknown"]);
}

#[tokio::test]
async fn answers_about_runners_fit_the_description_in_every_scope() {
    let Some(description) = description() else { return };
    let github = GitHub::start().await.unwrap();
    github.configure(|github| github.deprecations = Some([(RUNNER_VERSION.into(), jiff::Timestamp::now())].into()));
    for (scope, path, template) in [
        ("acme", "/orgs/acme", "/orgs/{org}"),
        ("acme/widgets", "/repos/acme/widgets", "/repos/{owner}/{repo}"),
        ("enterprises/acme-corp", "/enterprises/acme-corp", "/enterprises/{enterprise}"),
    ] {
        let check = async |method, route: &str, id: u64, body: Value| {
            let url = format!("{}{path}/actions/{}", github.api_url(), route.replace("{runner_id}", &id.to_string()));
            let url = url.replace("{version}", RUNNER_VERSION);
            let answer = send(request(method, &url, TOKEN).json(&body)).await;
            description.check(method, &format!("{template}/actions/{route}"), answer).status
        };
        let idle = github.add_runner(Runner::new(scope, "idle").labelled(["gpu"]).idle());
        let busy = github.add_runner(Runner::new(scope, "busy").busy());
        let jit = |group| json!({"name": "jit", "runner_group_id": group, "labels": ["a"]});
        for (method, route, id, body, status) in [
            ("POST", "runners/registration-token", 0, Value::Null, 201),
            ("POST", "runners/generate-jitconfig", 0, jit(99), 404),
            ("POST", "runners/generate-jitconfig", 0, jit(1), 201),
            ("POST", "runners/generate-jitconfig", 0, jit(1), 409),
            ("POST", "runners/generate-jitconfig", 0, json!({}), 422),
            ("GET", "runners", 0, Value::Null, 200),
            ("GET", "runners/{runner_id}", idle, Value::Null, 200),
            ("GET", "runners/deprecations/{version}", 0, Value::Null, 200),
            ("DELETE", "runners/{runner_id}", idle, Value::Null, 204),
            ("DELETE", "runners/{runner_id}", busy, Value::Null, 422),
        ] {
            assert_eq!(check(method, route, id, body).await, status);
        }
    }
}

#[tokio::test]
async fn answers_about_groups_apps_and_limits_fit_the_description() {
    let Some(description) = description() else { return };
    let github = GitHub::start().await.unwrap();
    let app = App::generate(7);
    let installation = github.install_app(&app, "acme", Access::Write);
    github.grant_actions(installation, Access::Write);
    let mint = format!("/app/installations/{installation}/access_tokens");
    let jwt = jwt(&app, -60, 540);
    for (token, method, path, template) in [
        (TOKEN, "GET", "/orgs/acme/actions/runner-groups", "/orgs/{org}/actions/runner-groups"),
        (
            TOKEN,
            "GET",
            "/enterprises/acme-corp/actions/runner-groups",
            "/enterprises/{enterprise}/actions/runner-groups",
        ),
        (TOKEN, "GET", "/rate_limit", "/rate_limit"),
        (&jwt, "GET", "/app/installations", "/app/installations"),
        (&jwt, "GET", "/orgs/acme/installation", "/orgs/{org}/installation"),
        (&jwt, "GET", "/users/acme/installation", "/users/{username}/installation"),
        (&jwt, "GET", "/repos/acme/widgets/installation", "/repos/{owner}/{repo}/installation"),
        (&jwt, "POST", &mint, "/app/installations/{installation_id}/access_tokens"),
    ] {
        let answer = description.check(method, template, call_as(&github, token, method, path).await);
        assert!(matches!(answer.status, 200 | 201), "{path}");
    }
}

#[tokio::test]
async fn answers_about_runs_fit_the_description_at_every_stage() {
    let Some(description) = description() else { return };
    let github = GitHub::start().await.unwrap();
    let run = github.start_run(RunSpec::of([JobSpec::on(&["self-hosted"]).failing()])).id.0.to_string();
    let check = async |method, route: &str, job: &Value, status| {
        let path = (route.replace("{run_id}", &run).replace("{job_id}", &job.to_string()))
            .replace("{attempt_number}", "1")
            .replace("{workflow_id}", "ci.yaml");
        let answer = call(&github, method, &format!("{ACTIONS}/{path}")).await;
        let answer = description.check(method, &format!("/repos/{{owner}}/{{repo}}/actions/{route}"), answer);
        assert_eq!(answer.status, status, "{route}");
        answer.body
    };
    let latest_job = async || {
        for route in
            ["runs", "runs/{run_id}", "runs/{run_id}/attempts/{attempt_number}/jobs", "workflows/{workflow_id}/runs"]
        {
            check("GET", route, &Value::Null, 200).await;
        }
        check("GET", "runs/{run_id}/jobs", &Value::Null, 200).await["jobs"][0]["id"].clone()
    };
    let runner = online(&github, "runner");
    for rerun in ["runs/{run_id}/rerun-failed-jobs", "jobs/{job_id}/rerun"] {
        latest_job().await;
        runner.claim().unwrap();
        check("POST", "jobs/{job_id}/rerun", &latest_job().await, 403).await;
        runner.finish();
        check("POST", rerun, &latest_job().await, 201).await;
    }
}
