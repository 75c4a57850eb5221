//! A pool cannot read another server through the operator.

use axum::http::StatusCode;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use serde_json::json;
use testbed::control_plane::User;
use testbed::env::operator_binary;
use testbed::github::{Fault, GitHub, Reply, Route};
use testbed::{Pool, TestEnv};

use super::unhurried;

const PRIVATE: &str = "for-insiders-only";

/// The address of a server on loopback that always gives this answer, with private words in its headers too.
async fn other_server(status: u16, body: String) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let headers = ["location", "www-authenticate", "activityid", "etag"].map(|name| (name, format!("/{PRIVATE}")));
    let answer = (StatusCode::from_u16(status).unwrap(), headers, body);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async move || answer)).into_future());
    url
}

#[tokio::test]
async fn another_servers_answer_shows_only_its_status() {
    let env = TestEnv::new().await;
    let like_kubernetes = json!({"kind": "Status", "message": PRIVATE}).to_string();
    let answers = [
        (200, json!({"total_count": PRIVATE}).to_string(), "GitHubUnavailable", "200"),
        (302, PRIVATE.into(), "ScopeNotFound", "redirect"),
        (401, PRIVATE.into(), "CredentialRejected", "401"),
        (403, like_kubernetes.clone(), "PermissionDenied", "403"),
        (404, PRIVATE.into(), "GitHubUnavailable", "404"),
        (500, like_kubernetes.clone(), "GitHubUnavailable", "500"),
    ];
    let mut cases = Vec::new();
    for (status, body, reason, words) in answers {
        cases.push((Pool::jit(&format!("rest-{status}")), other_server(status, body).await, reason, words));
    }

    // A server that plays GitHub names the other one as its scale-set service, or as its job queue.
    let named = other_server(500, like_kubernetes).await;
    // Its claims are {"exp":4000000000}.
    let service = json!({"url": named, "token": "e30.eyJleHAiOjQwMDAwMDAwMDB9.x"});
    let queue = json!({"sessionId": "1", "messageQueueUrl": named, "messageQueueAccessToken": "queue-token"});
    let mut githubs = Vec::new();
    for (name, route, body, reason) in [
        ("service", Route::AdminToken, service, "GitHubUnavailable"),
        ("queue", Route::CreateSession, queue, "JobFeedDown"),
    ] {
        let github = GitHub::start().await.unwrap();
        github.inject(Fault::answer(Reply::json(200, body)).on(route));
        cases.push((Pool::scale_set(name), github.url().to_string(), reason, "500"));
        githubs.push(github);
    }

    let operator = env.operator().env("RUST_LOG", "trace").start().await;
    for (pool, url, ..) in &cases {
        env.apply(&unhurried(pool.clone()).with(json!({"githubUrl": url}))).await;
    }
    for (pool, _, reason, words) in &cases {
        env.says(pool.name(), reason, words).await;
        env.event(pool.name(), reason).await;
    }

    let run = async |subcommand| {
        let mut command = tokio::process::Command::new(operator_binary());
        command.env_clear().env("KUBECONFIG", env.kubeconfig("admin", &env.plane.token(User::Admin)));
        let output = command.env("GITHUB_V3_API_URL", env.github.api_url()).arg(subcommand).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let all = Default::default();
    let events = Api::<Event>::namespaced(env.client.clone(), &env.namespace);
    for (place, text) in [
        ("the log", operator.log()),
        ("an Event", json!(events.list(&all).await.unwrap()).to_string()),
        ("a pool", json!(env.pools().list(&all).await.unwrap()).to_string()),
        ("doctor", run("doctor").await),
        ("status", run("status").await),
    ] {
        assert!(text.contains("not in GitHub's form"), "{place} does not tell of the failure: {text}");
        assert_eq!(text.lines().find(|line| line.contains(PRIVATE)), None, "{place}");
    }
}
