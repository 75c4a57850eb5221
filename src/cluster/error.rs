//! A failed call to the Kubernetes API, and what it means for a pool.

use std::time::Duration;

use kube::core::Status;

use super::quota_conflict;
use crate::{
    clock::{self, Instant},
    fault::{Fault, FaultKind},
    problem::{Problem, Reason, with_causes},
    text::printable,
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {}: {}", printable(.name), printable(&.cause.to_string()))]
pub struct Error {
    action: &'static str,
    name: String,
    cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{}", .0.message)]
    Answer(Box<Status>),
    #[error("{0}")]
    NoAnswer(String),
    #[error("its answer cannot be decoded: {0}")]
    Undecodable(String),
    #[error("this replica is no longer the leader")]
    NotLeader,
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        match error {
            // kube takes any JSON object for a status, be it a gateway's error or an event that it cannot decode.
            kube::Error::Api(status) if status.code == 0 => match status.message.as_str() {
                "" => Self::Undecodable("it has another shape".into()),
                message => Self::Undecodable(format!("it is no Kubernetes status, and says: {message}")),
            },
            kube::Error::Api(status) => Self::Answer(status),
            kube::Error::SerdeError(error) => Self::Undecodable(error.to_string()),
            kube::Error::Service(error) => Self::NoAnswer(with_causes(&*error)),
            other => Self::NoAnswer(with_causes(&other)),
        }
    }
}

impl Error {
    pub(super) fn new(action: &'static str, name: &str, cause: impl Into<Cause>) -> Self {
        Self { action, name: name.into(), cause: cause.into() }
    }

    pub(super) fn is_unanswered(&self) -> bool {
        matches!(self.cause, Cause::NoAnswer(_))
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Answer(status) => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the API server no longer has the history that was asked for.
    pub fn is_gone(&self) -> bool {
        self.code() == Some(410)
    }

    fn is_quota_conflict(&self) -> bool {
        self.status().is_some_and(quota_conflict::is_reported_by)
    }

    /// Whether the call failed only because the object, its namespace or this replica's leadership changed meanwhile.
    pub fn is_overtaken(&self) -> bool {
        let is_stale = |status: &Status| {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            matches!(status.code, 404 | 409)
                || causes
                    .into_iter()
                    .any(|cause| cause.reason == "NamespaceTerminating" || cause.field == "metadata.uid")
        };
        matches!(self.cause, Cause::NotLeader) || (self.status().is_some_and(is_stale) && !self.is_quota_conflict())
    }

    /// For how long a 429 asks the caller to wait. A quota that too many write at once calls for a wait too.
    pub fn retry_after(&self) -> Option<Duration> {
        let status = self.status().filter(|status| status.code == 429 || self.is_quota_conflict())?;
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        Some(Duration::from_secs(seconds.clamp(1, super::retry_after::MAX_SECONDS).into()))
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_after().map(|wait| clock::now() + wait.try_into().unwrap_or(jiff::SignedDuration::MAX))
    }

    pub fn kind(&self) -> FaultKind {
        if let Some(until) = self.retry_at() {
            return FaultKind::Throttled { until };
        }
        match self.code() {
            _ if self.is_overtaken() => FaultKind::Overtaken,
            // An admission webhook that cannot be reached gives a 500, but the call went no further.
            Some(500) if self.to_string().contains("failed calling webhook") => FaultKind::Refused,
            None | Some(408 | 500..) => FaultKind::Unsure,
            Some(_) => FaultKind::Refused,
        }
    }

    pub fn problem(&self) -> Problem {
        if self.is_quota_conflict() {
            return Reason::KubernetesThrottled.because(format!(
                "{self}. The operator keeps trying. If this lasts, find what else keeps writing that ResourceQuota."
            ));
        }
        if self.retry_after().is_some() {
            return Reason::KubernetesThrottled.because(format!(
                "{self}. The operator waits as long as it is asked to. If this lasts, give its service account a \
                 FlowSchema with more room."
            ));
        }
        let cure = match self.code() {
            Some(401 | 403) => "Check the operator's RBAC, and this namespace's quotas and admission policies.",
            _ => "The operator keeps trying. If this lasts, check the API server.",
        };
        Reason::KubernetesRefused.because(format!("{self}. {cure}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { kind: error.kind(), problem: error.problem() }
    }
}

#[test]
fn a_gateways_error_keeps_its_message_and_leaves_the_outcome_unsure() {
    let answer = serde_json::from_str(r#"{"message": "Endpoint request timed out"}"#).unwrap();
    let error = Error::new("create pod", "runner", kube::Error::Api(answer));
    assert!(error.to_string().ends_with("Endpoint request timed out"), "{error}");
    assert_eq!((error.code(), error.kind()), (None, FaultKind::Unsure));
}
