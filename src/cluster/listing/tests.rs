//! Pages that come slowly or break off, on a virtual clock.

use std::{io, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use futures::stream;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::*;

const PAGES: usize = 4;
const PAGE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Metadata {
    First,
    /// As in a list of custom resources.
    Last,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    BreaksOff,
    /// It had said that it was the last page.
    BreaksOffAsLast,
    Throttled,
}

/// It holds one pod, which is named for the page.
fn page(number: usize, is_last: bool, place: Metadata) -> String {
    let token = if is_last { String::new() } else { (number + 1).to_string() };
    let metadata = json!({"continue": token, "resourceVersion": "7"});
    let items =
        json!([{"metadata": {"name": number.to_string()}, "spec": {"containers": [], "hostname": "h".repeat(4000)}}]);
    match place {
        Metadata::First => format!(r#"{{"kind":"PodList","metadata":{metadata},"items":{items}}}"#),
        Metadata::Last => format!(r#"{{"items":{items},"metadata":{metadata}}}"#),
    }
}

struct Listing {
    outcome: Result<String, Error>,
    visited: Vec<String>,
    /// Each page that was asked for, with the second.
    asked: Vec<(usize, u64)>,
}

/// The second half of each page takes [`PAGE_TIME`], and the first attempts at page 1 meet `faults`.
async fn list(place: Metadata, faults: &'static [Fault]) -> Listing {
    let (began, asked) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    let server = Router::new().fallback(async move |uri: Uri| {
        let mut query = url::form_urlencoded::parse(uri.query().unwrap().as_bytes());
        let number = query.find(|(key, _)| key == "continue").map_or(0, |(_, token)| token.parse().unwrap());
        log.lock().push((number, began.elapsed().as_secs()));
        let attempts = log.lock().iter().filter(|(page, _)| *page == number).count();
        let fault = faults.get(attempts - 1).copied().filter(|_| number == 1);
        if fault == Some(Fault::Throttled) {
            return (StatusCode::TOO_MANY_REQUESTS, r#"{"status": "Failure", "code": 429}"#).into_response();
        }
        let mut head = page(number, number + 1 == PAGES || fault == Some(Fault::BreaksOffAsLast), place);
        let tail = head.split_off(head.len() / 2);
        let tail = async move {
            sleep(PAGE_TIME).await;
            if fault.is_some() { Err(io::Error::other("the connection broke")) } else { Ok(tail) }
        };
        Body::from_stream(stream::iter([Ok(head)]).chain(stream::once(tail))).into_response()
    });
    let (all, mut visited) = (Selector { namespace: None, labels: None }, Vec::new());
    let outcome = Cluster::answered_by(server).list(all, |pod: Pod| visited.push(pod.name_any())).await;
    Listing { outcome, visited, asked: asked.lock().clone() }
}

#[tokio::test(start_paused = true)]
async fn a_page_is_asked_for_as_soon_as_its_token_is_known() {
    for (place, seconds) in [(Metadata::First, [0, 0, 10, 10]), (Metadata::Last, [0, 10, 20, 30])] {
        let Listing { outcome, visited, asked } = list(place, &[]).await;
        assert_eq!(outcome.unwrap(), "7");
        assert_eq!(visited, ["0", "1", "2", "3"]);
        assert_eq!(asked, seconds.into_iter().enumerate().collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_fails_is_fetched_again_and_no_other_is() {
    for place in [Metadata::First, Metadata::Last] {
        let Listing { outcome, visited, asked } =
            list(place, &[Fault::BreaksOff, Fault::Throttled, Fault::BreaksOff]).await;
        assert_eq!(outcome.unwrap(), "7");
        assert_eq!(visited, ["0", "1", "2", "3"]);
        assert_eq!(asked.len(), PAGES + 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_keeps_breaking_off_fails_the_list() {
    let Listing { outcome, visited, .. } = list(Metadata::First, &[Fault::BreaksOff; PAGE_RETRIES + 1]).await;
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("cannot list pods") && message.contains("the connection broke"), "{message}");
    assert_eq!(visited, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_ends_elsewhere_the_second_time_fails_the_list() {
    let message = list(Metadata::First, &[Fault::BreaksOffAsLast]).await.outcome.unwrap_err().to_string();
    assert!(message.contains("ended elsewhere"), "{message}");
}
