//! The HTTP server: it logs each request, applies faults, and hands over to one of the two APIs.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::response::Response;
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::route::{Call, Target};
use super::wire::{Reply, Request};
use super::{Effect, GitHub, LoggedRequest, Route, control_api, runner_api, scale_set};
use crate::tls::TlsListener;

pub(super) fn serve(github: &GitHub, listener: TcpListener) {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router(github, "http")).into_future());
}

pub(super) fn serve_tls(github: &GitHub, listener: TlsListener) {
    tokio::spawn(axum::serve(listener, router(github, "https")).into_future());
}

fn router(github: &GitHub, scheme: &'static str) -> Router {
    Router::new()
        .fallback(handle)
        .with_state((github.clone(), scheme))
        .nest("/_runner", runner_api::router(github.clone()))
        .nest("/_control", control_api::router(github.clone()))
}

async fn handle(State((github, scheme)): State<(GitHub, &'static str)>, head: Parts, body: Bytes) -> Response {
    let uri = head.uri.to_string();
    let request = read(&github, scheme, head, body);
    let (entry, effect, latency) = {
        let mut world = github.world.lock();
        let authorization = request.header("authorization").and_then(|value| value.split_once(' '));
        let effect = world.faults.iter_mut().find_map(|fault| fault.strike(&request, &uri));
        world.requests.push(LoggedRequest {
            at: Timestamp::now(),
            route: request.call.route,
            method: request.method.clone(),
            uri,
            credential: authorization.unwrap_or_default().1.to_owned(),
            status: None,
        });
        (world.requests.len() - 1, effect, world.settings.latency)
    };

    let _in_flight = InFlight::begin(&github, &request);
    // The way there is half of the latency, and the way back the other half.
    pause(latency / 2).await;
    let mut reply = match &effect {
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Answer(reply)) => reply.clone(),
        Some(Effect::Endless) => Reply::raw(200, "application/json", "["),
        Some(Effect::Delay(delay)) => {
            sleep(*delay).await;
            answer(&github, &request).await
        }
        Some(Effect::DelayReply(delay)) => {
            let reply = answer(&github, &request).await;
            sleep(*delay).await;
            reply
        }
        Some(Effect::LoseReply | Effect::Truncate) | None => answer(&github, &request).await,
    };
    pause(latency / 2).await;

    let mut world = github.world.lock();
    world.requests[entry].status = Some(reply.status);
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&world.now());
    if matches!(effect, Some(Effect::LoseReply | Effect::Truncate)) && matches!(reply.status, 204 | 304) {
        // The body of a 204 or 304 is never read, so it could not cut the connection.
        reply.status = 200;
    }
    reply
        .header("date", date.expect("a date in this era"))
        .header("x-github-request-id", format!("SIM:{entry:08X}"))
        .into_response(|bytes| deliver(bytes, effect))
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

fn read(github: &GitHub, scheme: &str, head: Parts, body: Bytes) -> Request {
    let Query(query): Query<BTreeMap<String, String>> = Query::try_from_uri(&head.uri).unwrap_or_default();
    let (method, path) = (head.method.to_string(), head.uri.path().to_owned());
    let organization = |id| github.world.lock().scope_by_id(id);
    let call = Call::parse(&method, &path, query.contains_key("name"), organization);
    let host = head.headers.get("host").and_then(|host| host.to_str().ok());
    let origin = host.map_or_else(|| github.url(), |host| format!("{scheme}://{host}"));
    Request { call, method, origin, path, query, headers: head.headers, body }
}

async fn answer(github: &GitHub, request: &Request) -> Reply {
    let (Ok(reply) | Err(reply)) = match &request.call.target {
        Target::Service { id, item } => Ok(scale_set::answer(github, request, *id, item).await),
        _ if request.call.route == Route::AdminToken => github.world.lock().admin_token(request),
        _ => github.world.lock().answer_rest(request),
    };
    reply
}

fn deliver(mut bytes: Vec<u8>, effect: Option<Effect>) -> Body {
    let cut = || Err::<Vec<u8>, _>(io::Error::other("connection cut on purpose"));
    match effect {
        // A body that fails at once takes the unsent head with it.
        Some(Effect::LoseReply) => Body::from_stream(stream::iter([cut()])),
        Some(Effect::Truncate) => {
            bytes.truncate(bytes.len() / 2);
            let cut_once_flushed = stream::once(async move {
                sleep(Duration::from_millis(20)).await;
                cut()
            });
            Body::from_stream(stream::iter([Ok(bytes)]).chain(cut_once_flushed))
        }
        Some(Effect::Endless) => {
            let filler = stream::repeat(Bytes::from(vec![b' '; 64 << 10]));
            let body = stream::iter([Bytes::from(bytes)]).chain(filler);
            Body::from_stream(body.map(io::Result::Ok))
        }
        _ => bytes.into(),
    }
}

/// Counts a REST request against the concurrency limit for as long as it is open.
struct InFlight<'a>(&'a GitHub);

impl<'a> InFlight<'a> {
    fn begin(github: &'a GitHub, request: &Request) -> Option<Self> {
        if matches!(request.call.target, Target::Service { .. }) {
            return None;
        }
        github.world.lock().usage.in_flight += 1;
        Some(Self(github))
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.world.lock().usage.in_flight -= 1;
    }
}
