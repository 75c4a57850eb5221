//! Pages that come slowly or break off, on a virtual clock.

use std::io;

use axum::{Router, body::Body, response::IntoResponse};
use futures::stream;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use super::*;

const PAGES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    BreaksOff,
    Hangs,
    Throttled,
}

struct Listing {
    outcome: Result<(), Error>,
    visited: Vec<String>,
    /// Each page that was asked for, and in which second.
    asked: Vec<(usize, u64)>,
}

/// Each page holds one pod, which is named for it. The first attempts at page 1 meet `faults`.
async fn list(faults: &'static [Fault]) -> Listing {
    let began = Instant::now();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let server = Router::new().fallback(async move |uri: Uri| {
        let mut query = url::form_urlencoded::parse(uri.query().unwrap().as_bytes());
        let number: usize = query.find(|(key, _)| key == "continue").map_or(0, |(_, token)| token.parse().unwrap());
        log.lock().push((number, began.elapsed().as_secs()));
        let attempts = log.lock().iter().filter(|(page, _)| *page == number).count();
        let token = if number + 1 == PAGES { String::new() } else { (number + 1).to_string() };
        let metadata = json!({"continue": token, "resourceVersion": "7"});
        let page = json!({"metadata": metadata, "items": [{"metadata": {"name": number.to_string()}}]}).to_string();
        let first_half = stream::iter([Ok(page[..page.len() / 2].to_owned())]);
        let fault = if number == 1 { faults.get(attempts - 1) } else { None };
        match fault {
            None => page.into_response(),
            Some(Fault::Throttled) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")]).into_response(),
            Some(Fault::Hangs) => Body::from_stream(first_half.chain(stream::pending())).into_response(),
            Some(Fault::BreaksOff) => {
                let broken = stream::iter([Err(io::Error::other("the connection broke"))]);
                Body::from_stream(first_half.chain(broken)).into_response()
            }
        }
    });
    let all = Selector { namespace: None, labels: None };
    let mut visited = Vec::new();
    let outcome = Cluster::answered_by(server).list(all, |pod: Pod| visited.push(pod.name_any())).await;
    Listing { outcome, visited, asked: asked.lock().clone() }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_fails_is_fetched_again_and_no_other_is() {
    let Listing { outcome, visited, asked } = list(&[Fault::BreaksOff, Fault::Throttled, Fault::Hangs]).await;
    outcome.unwrap();
    assert_eq!(visited, ["0", "1", "2", "3"]);
    assert_eq!(asked, [(0, 0), (1, 0), (1, 1), (1, 8), (1, 74), (2, 74), (3, 74)]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_keeps_failing_fails_the_list() {
    let always = [(&[Fault::BreaksOff; PAGE_RETRIES + 1], "the connection broke"), (&[Fault::Hangs; _], "within 65 s")];
    for (faults, cause) in always {
        let Listing { outcome, visited, .. } = list(faults).await;
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains("cannot list pods") && message.contains(cause), "{message}");
        assert_eq!(visited, ["0"]);
    }
}

#[tokio::test]
async fn pages_of_large_objects_shrink_and_then_grow_again() {
    const PODS: usize = 500;
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let server = Router::new().fallback(async move |uri: Uri| {
        let number = |name| {
            let mut query = url::form_urlencoded::parse(uri.query().unwrap().as_bytes());
            query.find(|(key, _)| key == name).map_or(0, |(_, value)| value.parse().unwrap())
        };
        let start = number("continue");
        let end = PODS.min(number("continue") + number("limit"));
        log.lock().push(number("limit"));
        // The first pod is larger than a page may be.
        let padding = |index| " ".repeat(if index == 0 { 9 << 20 } else { 0 });
        let pods = (start..end).map(|index| format!(r#"{{"metadata":{{"name":"{index}"}}{}}}"#, padding(index)));
        let metadata = json!({"continue": (end < PODS).then(|| end.to_string()), "resourceVersion": "7"});
        format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, pods.collect::<Vec<_>>().join(","))
    });
    let all = Selector { namespace: None, labels: None };
    let mut visited = Vec::new();
    Cluster::answered_by(server).list(all, |pod: Pod| visited.push(pod.name_any())).await.unwrap();
    assert!(visited.into_iter().eq((0..PODS).map(|index| index.to_string())));
    assert_eq!(*asked.lock(), [200, 25, 3, 1, 1, 2, 4, 8, 16, 32, 64, 128, 200, 200]);
}
