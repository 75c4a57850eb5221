//! Keeps the `Retry-After` of a 429. kube's errors have no headers, and priority and fairness answers in plain text.

use std::time::Duration;

use http::{Response, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, Full};
use kube::client::DynBody;
use serde_json::json;

/// A longer wait is taken for a mistake.
pub(super) const MAX_SECONDS: u32 = 300;

/// The wait that an answer asks for.
pub(super) fn of<B>(response: &Response<B>) -> Option<Duration> {
    let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(MAX_SECONDS).into()))
}

/// Gives a 429 the body of a Kubernetes status, which has a field for the wait.
pub(super) fn copy_into_status(response: Response<Box<DynBody>>) -> Response<Box<DynBody>> {
    let (StatusCode::TOO_MANY_REQUESTS, Some(wait)) = (response.status(), of(&response)) else { return response };
    let status = json!({
        "status": "Failure",
        "code": 429,
        "message": "the API server has too many requests",
        "details": { "retryAfterSeconds": wait.as_secs() },
    });
    response.map(|_| Box::new(Full::from(status.to_string()).map_err(Into::into)) as Box<DynBody>)
}

#[test]
fn the_header_of_a_plain_text_429_becomes_the_errors_wait() {
    let body = Box::new(Full::from("Too many requests").map_err(Into::into)) as Box<DynBody>;
    let response = copy_into_status(Response::builder().status(429).header(RETRY_AFTER, "7").body(body).unwrap());
    let text = futures::FutureExt::now_or_never(response.into_body().collect()).unwrap().unwrap().to_bytes();
    let error = super::Error::new("read", "x", kube::Error::Api(serde_json::from_slice(&text).unwrap()));
    assert_eq!(error.retry_after(), Some(Duration::from_secs(7)));
}
