//! A runner's version, and until when GitHub serves it.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    str::FromStr,
};

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Client, Error, Failure, Operation, transport::take_turn};
use crate::clock;

const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunnerVersion([u16; 3]);

#[derive(Debug, thiserror::Error)]
#[error("it is not a version such as 2.336.0")]
pub struct VersionError;

impl FromStr for RunnerVersion {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let numbers: Result<Vec<u16>, _> = text.splitn(3, '.').map(str::parse).collect();
        numbers.ok().and_then(|numbers| numbers.try_into().ok()).map(Self).ok_or(VersionError)
    }
}

impl Display for RunnerVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(out, "{major}.{minor}.{patch}")
    }
}

/// What a credential has been told of each version, and when.
#[derive(Default)]
pub(super) struct Expiries(tokio::sync::Mutex<BTreeMap<RunnerVersion, (clock::Instant, Option<Timestamp>)>>);

impl Client {
    /// When GitHub stops giving jobs to this version. It is asked once a day. `None` also where it will not say.
    pub(crate) async fn version_expiry(&self, version: RunnerVersion) -> Result<Option<Timestamp>, Error> {
        #[derive(Deserialize)]
        struct Schedule {
            runtime_deprecates_at: Option<Timestamp>,
        }

        let read = async {
            let mut known = take_turn(&self.account.expiries.0).await?;
            let now = clock::now();
            known.retain(|_, (asked_at, _)| now < *asked_at + MAX_AGE);
            if let Some((_, expiry)) = known.get(&version) {
                return Ok(*expiry);
            }
            let path = format!("{}/actions/runners/deprecations/{version}", self.scope);
            let request = self.account.request(Operation::ReadRunnerVersion, Method::GET, &path);
            let expiry = match self.account.call(&self.scope, &request).await {
                Ok(response) => response.json::<Schedule>()?.runtime_deprecates_at,
                // Enterprise Server lacks the endpoint, and which permission an App needs for it is unknown.
                Err(Failure::NotFound | Failure::Forbidden(_) | Failure::Refused { .. }) => None,
                Err(failure) => return Err(failure),
            };
            known.insert(version, (now, expiry));
            Ok(expiry)
        };
        read.await.map_err(self.failed(Operation::ReadRunnerVersion))
    }
}

#[test]
fn versions_are_ordered_by_their_numbers() {
    let version = |text: &str| text.parse::<RunnerVersion>().ok();
    assert!(version("2.99.0").is_some() && version("2.99.0") < version("2.336.0"));
    assert_eq!(["", "2.336", "2.336.0.1", "2.336.0/../x"].map(version), [None; 4]);
}
