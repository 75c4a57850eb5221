//! What a proxy in front of the API server can do to a watch, on a virtual clock.

use std::{cell::RefCell, io, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Answer {
    EmptyList,
    StaysOpen,
    Never,
    EndsAtOnce,
    EndsWithBookmark,
    BreaksAfterBookmark,
    Expired,
    Refused(u16),
}

impl Answer {
    async fn at(self, second: u64) -> Response {
        let event = |kind, object| format!("{}\n", json!({"type": kind, "object": object}));
        let metadata = json!({"resourceVersion": second.to_string()});
        let bookmark = event("BOOKMARK", json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        match self {
            Self::EmptyList => {
                json!({"metadata": {"resourceVersion": "first"}, "items": []}).to_string().into_response()
            }
            Self::StaysOpen => Body::from_stream(stream::pending::<io::Result<String>>()).into_response(),
            Self::Never => std::future::pending().await,
            Self::EndsAtOnce => ().into_response(),
            Self::EndsWithBookmark => bookmark.into_response(),
            Self::BreaksAfterBookmark => {
                let reset = stream::once(sleep(Duration::from_millis(1))).map(|()| Err(io::Error::other("reset")));
                Body::from_stream(stream::iter([Ok(bookmark)]).chain(reset)).into_response()
            }
            Self::Expired => {
                event("ERROR", json!({"status": "Failure", "message": "too old", "code": 410})).into_response()
            }
            Self::Refused(code) => {
                let status = json!({"status": "Failure", "message": "not now", "code": code});
                (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response()
            }
        }
    }
}

/// The seconds at which each kind of update came.
#[derive(Debug, Default)]
struct Story {
    listed: Vec<u64>,
    watching: Vec<u64>,
    broken: Vec<u64>,
    last_problem: String,
}

/// Follows pods for four minutes. Each call is answered by the second at which it comes.
async fn story(
    list: impl FnMut(u64) -> Answer + Send + 'static,
    watch: impl FnMut(u64) -> Answer + Send + 'static,
) -> Story {
    let began = Instant::now();
    let now = move || began.elapsed().as_secs();
    let script = Arc::new(Mutex::new((list, watch)));
    let proxy = Router::new().fallback(move |uri: Uri| {
        let (list, watch) = &mut *script.lock();
        let answer = if uri.to_string().contains("watch=true") { watch(now()) } else { list(now()) };
        answer.at(now())
    });
    let cluster = Cluster::answered_by(proxy);

    let story = RefCell::new(Story::default());
    let tell = |update| {
        let mut story = story.borrow_mut();
        match update {
            Health::Listed => story.listed.push(now()),
            Health::Watching => story.watching.push(now()),
            Health::Broken(problem) => {
                story.broken.push(now());
                story.last_problem = problem.to_string();
            }
        }
    };
    let following = follow::<Pod>(&cluster, Selector { namespace: None, labels: None }, drop, tell);
    timeout(Duration::from_mins(4), following).await.unwrap_err();
    story.into_inner()
}

#[tokio::test(start_paused = true)]
async fn lists_stand_in_for_a_watch_that_never_works_and_the_cause_is_told() {
    for (answer, cause) in [
        (Answer::Refused(502), "not now"),
        (Answer::Never, "no answer within 15 s"),
        (Answer::EndsAtOnce, "ended at once"),
    ] {
        let story = story(|_| Answer::EmptyList, move |_| answer).await;
        assert!(story.last_problem.contains(cause) && story.watching.is_empty(), "{answer:?}: {story:?}");
        assert!((60..=100).contains(&story.broken[0]), "{answer:?}: {story:?}");
        let is_paced = story.listed.windows(2).all(|pair| (60..=120).contains(&(pair[1] - pair[0])));
        assert!(story.listed.len() >= 3 && is_paced, "{answer:?}: {story:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_watch_that_brings_update_has_worked() {
    for answer in [Answer::EndsWithBookmark, Answer::BreaksAfterBookmark] {
        let story = story(|_| Answer::EmptyList, move |_| answer).await;
        assert_eq!((story.listed, story.broken), (vec![0], vec![]));
        assert!((239..=241).contains(&story.watching.len()), "{answer:?}: one a second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_is_told_at_once_and_lists_stand_in_for_it() {
    let story = story(|_| Answer::EmptyList, |_| Answer::Refused(403)).await;
    assert_eq!((story.broken[0], story.listed), (0, vec![0, 75, 135, 195]));
    assert!(story.last_problem.contains("RBAC"), "{}", story.last_problem);
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_the_api_server_is_no_problem_even_if_one_list_fails() {
    let mut lists = [Answer::EmptyList, Answer::Refused(503)].into_iter();
    let mut once_back = [Answer::Expired].into_iter();
    let watch = move |second| match second {
        ..30 => Answer::Refused(503),
        _ => once_back.next().unwrap_or(Answer::StaysOpen),
    };
    let story = story(move |_| lists.next().unwrap_or(Answer::EmptyList), watch).await;
    assert_eq!((story.listed, story.watching, story.broken), (vec![0, 31], vec![36], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_expired_when_new_does_not_make_lists_spin() {
    for answer in [Answer::Expired, Answer::Refused(410)] {
        let story = story(|_| Answer::EmptyList, move |_| answer).await;
        assert_eq!(story.listed[..7], [0, 1, 3, 7, 15, 30, 45]);
        assert_eq!(story.broken[0], 60);
    }
}
