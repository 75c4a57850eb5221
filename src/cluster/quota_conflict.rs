//! Sends a request again when quota admission could not count it.
//!
//! Admission writes the new use into the ResourceQuota's status. If others keep writing there first, it gives up, and
//! answers the request with the quota's own 409. Nothing was stored, so the same request is safe to repeat.

use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use jiff::SignedDuration;
use kube::{
    client::{Body, DynBody},
    core::Status,
};
use tower::{BoxError, Service, ServiceExt, buffer::Buffer, service_fn, util::BoxService};

use super::Leadership;
use crate::backoff::Backoff;

const MAX_REPEATS: u32 = 5;
/// All pauses together take at most 1.55 s of the call's deadline.
const BACKOFF: Backoff = Backoff::new(SignedDuration::from_millis(50), SignedDuration::from_millis(800));
/// kube's own client queues the same number of requests.
const MAX_QUEUED: usize = 1024;

type Answer = Response<Box<DynBody>>;
type Stack = BoxService<Request<Body>, Answer, BoxError>;

pub(super) fn is_reported_by(status: &Status) -> bool {
    status.code == 409 && status.details.as_ref().is_some_and(|details| details.kind == "resourcequotas")
}

pub(super) fn with_repeats(stack: Stack, leadership: Leadership) -> Stack {
    // The buffer makes the stack cloneable.
    let stack = Buffer::new(stack, MAX_QUEUED);
    BoxService::new(service_fn(move |request| send(stack.clone(), request, leadership.clone())))
}

async fn send(
    mut stack: impl Service<Request<Body>, Response = Answer, Error = BoxError>,
    request: Request<Body>,
    leadership: Leadership,
) -> Result<Answer, BoxError> {
    let (head, body) = request.into_parts();
    for repeat in 1..=MAX_REPEATS {
        let Some(copy) = body.try_clone() else { break };
        let answer = stack.ready().await?.call(Request::from_parts(head.clone(), copy)).await?;
        if answer.status() != StatusCode::CONFLICT {
            return Ok(answer);
        }
        let (answer_head, text) = answer.into_parts();
        let text = text.collect().await?.to_bytes();
        if serde_json::from_slice(&text).is_ok_and(|status| is_reported_by(&status)) {
            // Requests that collided once should not come back together.
            tokio::time::sleep(BACKOFF.after(repeat).unsigned_abs().mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            if leadership.is_held() {
                continue;
            }
        }
        return Ok(Response::from_parts(answer_head, Box::new(Full::from(text).map_err(Into::into))));
    }
    stack.ready().await?.call(Request::from_parts(head, body)).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Secret;
    use kube::{Api, Client};
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::{
        cluster::{Error, Term},
        fault::FaultKind,
    };

    /// Creates a Secret at a server whose first answers are a 409 about `kind`. Returns how often it was sent.
    async fn create(kind: &'static str, conflicts: usize, term: Term) -> (usize, Result<(), Error>) {
        let secret: Secret = serde_json::from_value(json!({ "metadata": { "name": "config" } })).unwrap();
        let sent = Arc::new(Mutex::new(0));
        let counter = sent.clone();
        let server = service_fn(move |request: Request<Body>| {
            *counter.lock() += 1;
            let is_refused = *counter.lock() <= conflicts;
            async move {
                let conflict = json!({ "status": "Failure", "code": 409, "details": { "kind": kind } });
                let (code, text) = match is_refused {
                    true => (409, conflict.to_string().into()),
                    false => (201, request.into_body().collect_bytes().await?),
                };
                let body: Box<DynBody> = Box::new(Full::new(text).map_err(Into::into));
                Ok::<_, BoxError>(Response::builder().status(code).body(body)?)
            }
        });
        let leadership = Leadership::default();
        leadership.set(term);
        let client = Client::new(with_repeats(BoxService::new(server), leadership), "default");
        let created = Api::default_namespaced(client).create(&Default::default(), &secret).await;
        let result = created.map(|created| assert_eq!(created, secret));
        (*sent.lock(), result.map_err(|error| Error::new("create Secret", "config", error)))
    }

    #[tokio::test(start_paused = true)]
    async fn the_same_creation_is_sent_until_the_quota_has_counted_it() {
        assert!(matches!(create("resourcequotas", 5, Term::Unlimited).await, (6, Ok(()))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_conflict_that_lasts_is_a_wait_and_no_lost_race() {
        let (sent, result) = create("resourcequotas", usize::MAX, Term::Unlimited).await;
        let error = result.unwrap_err();
        assert_eq!((sent, error.is_overtaken()), (6, false));
        assert!(matches!(error.kind(), FaultKind::Throttled { .. }));
        assert!(error.problem().message.contains("ResourceQuota"));
    }

    #[tokio::test(start_paused = true)]
    async fn the_objects_own_conflict_is_not_repeated() {
        let (sent, result) = create("secrets", 1, Term::Unlimited).await;
        assert_eq!((sent, result.unwrap_err().kind()), (1, FaultKind::Overtaken));
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_no_longer_leads_repeats_nothing() {
        assert!(matches!(create("resourcequotas", 1, Term::None).await, (1, Err(_))));
    }
}
