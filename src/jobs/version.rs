//! The version of a pool's runners, and a warning before GitHub stops serving it.

use jiff::{SignedDuration, Timestamp};

use super::{Call, Observation};
use crate::{
    crd::RunnerVersionStatus,
    github::{Error, RunnerVersion},
    observe::{Clock, Outdated},
    problem::{Problem, Reason},
};

const WARNING_TIME: SignedDuration = SignedDuration::from_hours(14 * 24);
/// The client asks GitHub only once a day.
const READ_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub(super) struct VersionWatch {
    /// It is kept in the status, since a pool at zero has no runner to ask.
    pub status: Option<RunnerVersionStatus>,
    /// The version that was last asked about, and when.
    asked: Option<(RunnerVersion, Timestamp)>,
}

impl VersionWatch {
    pub fn follow(&mut self, seen: &Observation, clock: &Clock) -> Option<Call> {
        let revision = &seen.pool.revision;
        self.status.take_if(|status| status.revision != *revision);
        let current = seen.snapshot.members.iter().filter(|member| member.outdated != Some(Outdated::Revision));
        let oldest = current.filter_map(|member| seen.listing?.version_of(member.runner.as_ref()?)).min();
        let version = oldest.or_else(|| self.status.as_ref()?.version.parse().ok())?;

        let text = version.to_string();
        if self.status.as_ref().is_none_or(|status| status.version != text) {
            self.status = Some(RunnerVersionStatus { version: text, expires_at: None, revision: revision.clone() });
            self.asked = None;
        }
        let is_due = self.asked.is_none_or(|(asked, at)| asked != version || clock.has_reached(at + READ_INTERVAL));
        (is_due && seen.may_call).then(|| {
            self.asked = Some((version, clock.now));
            Call::ReadVersionExpiry(version)
        })
    }

    /// A call that fails changes nothing, and is repeated with the next.
    pub fn take_answer(&mut self, version: RunnerVersion, result: Result<Option<Timestamp>, Error>) {
        if let (Some(status), Ok(expiry)) =
            (self.status.as_mut().filter(|it| it.version == version.to_string()), result)
        {
            status.expires_at = expiry;
        }
    }

    pub fn problem(&self, wall_time: Timestamp) -> Option<Problem> {
        let RunnerVersionStatus { version, expires_at, .. } = self.status.as_ref()?;
        let date = expires_at.filter(|at| at.duration_since(wall_time) <= WARNING_TIME)?.strftime("%Y-%m-%d");
        Some(Reason::RunnerVersionExpiring.because(format!(
            "GitHub gives no jobs to runner version {version} from {date}. Use a newer image. With a moving tag, set \
             imagePullPolicy: Always and run `gar-operator restart`."
        )))
    }
}
