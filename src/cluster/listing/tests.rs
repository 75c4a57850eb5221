//! Pages that come slowly or break off, on a virtual clock.

use std::{io, sync::Arc};

use axum::{Router, body::Body, http::Uri};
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

/// It holds one pod, which is named for the page.
fn page(number: usize, place: Metadata) -> String {
    let token = if number + 1 < PAGES { (number + 1).to_string() } else { String::new() };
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

/// The second half of each page takes [`PAGE_TIME`], and that of page 1 breaks off so many times.
async fn list(place: Metadata, breaks: usize) -> Listing {
    let (began, asked) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    let server = Router::new().fallback(async move |uri: Uri| {
        let mut query = url::form_urlencoded::parse(uri.query().unwrap().as_bytes());
        let number = query.find(|(key, _)| key == "continue").map_or(0, |(_, token)| token.parse().unwrap());
        log.lock().push((number, began.elapsed().as_secs()));
        let is_broken = number == 1 && log.lock().iter().filter(|(page, _)| *page == 1).count() <= breaks;
        let mut head = page(number, place);
        let tail = head.split_off(head.len() / 2);
        let tail = async move {
            sleep(PAGE_TIME).await;
            if is_broken { Err(io::Error::other("the connection broke")) } else { Ok(tail) }
        };
        Body::from_stream(stream::iter([Ok(head)]).chain(stream::once(tail)))
    });
    let (all, mut visited) = (Selector { namespace: None, labels: None }, Vec::new());
    let outcome = Cluster::answered_by(server).list(all, |pod: Pod| visited.push(pod.name_any())).await;
    Listing { outcome, visited, asked: asked.lock().clone() }
}

#[tokio::test(start_paused = true)]
async fn a_page_is_asked_for_as_soon_as_its_token_is_known() {
    for (place, seconds) in [(Metadata::First, [0, 0, 10, 10]), (Metadata::Last, [0, 10, 20, 30])] {
        let Listing { outcome, visited, asked } = list(place, 0).await;
        assert_eq!(outcome.unwrap(), "7");
        assert_eq!(visited, ["0", "1", "2", "3"]);
        assert_eq!(asked, seconds.into_iter().enumerate().collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_breaks_off_is_fetched_again_and_no_other_is() {
    for place in [Metadata::First, Metadata::Last] {
        let Listing { outcome, visited, asked } = list(place, PAGE_RETRIES).await;
        assert_eq!(outcome.unwrap(), "7");
        assert_eq!(visited, ["0", "1", "2", "3"]);
        assert_eq!(asked.len(), PAGES + PAGE_RETRIES);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_keeps_breaking_off_fails_the_list() {
    let Listing { outcome, visited, .. } = list(Metadata::First, PAGE_RETRIES + 1).await;
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("cannot list pods") && message.contains("the connection broke"), "{message}");
    assert_eq!(visited, ["0"]);
}
