//! When the status echoes a `refresh`: once it describes what GitHub said after the request.

use kube::ResourceExt;

use crate::{
    clock::Instant,
    crd::{PoolStatus, keys},
    github::poller::Reading,
    reconcile::inputs::Inputs,
};

#[derive(Default)]
pub(crate) struct Refresh {
    pending: Option<Pending>,
    /// The last request that was handled. It is kept here too, since a write of the status can fail.
    handled: Option<String>,
}

struct Pending {
    request: String,
    since: Instant,
    /// The last listing's end and the failures since, when a listing was asked for.
    asked_after: Option<(Option<Instant>, u32)>,
}

impl Refresh {
    /// Writes the last request that has been handled to `status`, and returns whether to list at once. Without a
    /// `reading` there is no valid spec or no credential, and so nothing to ask GitHub.
    pub fn follow(&mut self, inputs: &Inputs, reading: Option<&Reading>, status: Option<&mut PoolStatus>) -> bool {
        let request = inputs.stored.annotations().get(keys::REFRESH);
        let earlier = self.handled.take().or_else(|| inputs.status.last_handled_refresh.clone());
        let progress = match (request.filter(|request| Some(*request) != earlier.as_ref()), reading) {
            (Some(new), Some(reading)) => self.progress(new, reading, inputs.now),
            _ => {
                self.pending = None;
                Progress::Handled
            }
        };
        self.handled = if progress == Progress::Handled { request.cloned() } else { earlier };
        if let Some(status) = status {
            status.last_handled_refresh.clone_from(&self.handled);
        }
        progress == Progress::NeedsListing
    }

    /// No request is handled until the credential has been read.
    pub fn postpone(&mut self, inputs: &Inputs, status: Option<&mut PoolStatus>) {
        self.pending = None;
        if let Some(status) = status {
            status.last_handled_refresh = self.handled.clone().or_else(|| inputs.status.last_handled_refresh.clone());
        }
    }

    fn progress(&mut self, request: &str, reading: &Reading, now: Instant) -> Progress {
        self.pending.take_if(|pending| pending.request != request);
        let pending =
            self.pending.get_or_insert_with(|| Pending { request: request.into(), since: now, asked_after: None });
        let attempt = (reading.listed_at, reading.failures);
        let is_listed = reading.listing.as_ref().is_some_and(|listing| listing.taken_at >= pending.since);
        if is_listed || (reading.keeps_failing() && pending.asked_after.is_some_and(|last| last != attempt)) {
            return Progress::Handled;
        }
        // A listing that was under way is too old, and the poller takes it for the one that was asked for.
        if pending.asked_after.map(|(listed_at, _)| listed_at) == Some(reading.listed_at) {
            return Progress::AwaitsListing;
        }
        pending.asked_after = Some(attempt);
        Progress::NeedsListing
    }
}

#[derive(PartialEq)]
enum Progress {
    NeedsListing,
    AwaitsListing,
    Handled,
}
