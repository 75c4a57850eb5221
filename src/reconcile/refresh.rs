//! When the status echoes a `refresh`: once it describes what GitHub said after the request.

use jiff::Timestamp;

use super::{Environment, Work};

#[derive(Default)]
pub(super) struct Refresh {
    pending: Option<Pending>,
    /// The status forgets it if its write fails.
    handled: Option<String>,
}

struct Pending {
    request: String,
    since: Timestamp,
    /// The last listing's end and the failures since, when a listing was asked for.
    asked_after: Option<(Option<Timestamp>, u32)>,
}

impl Refresh {
    /// The request for the status of a reconcile that began at `began`. Without `work` there is no valid spec, and so
    /// nothing to ask GitHub.
    pub fn last_handled(
        &mut self,
        request: Option<&String>,
        work: Option<&Work>,
        began: Timestamp,
        env: &mut impl Environment,
    ) -> Option<String> {
        self.handled = self.follow(request, work, began, env);
        self.handled.clone()
    }

    fn follow(
        &mut self,
        request: Option<&String>,
        work: Option<&Work>,
        began: Timestamp,
        env: &mut impl Environment,
    ) -> Option<String> {
        let earlier = self.handled.take().or_else(|| env.status().last_handled_refresh.clone());
        let reading = work.filter(|it| !it.inputs.barred).and_then(|it| it.inputs.reading(&it.pool.runner_scope()));
        let (Some(new), Some(reading)) = (request.filter(|request| Some(*request) != earlier.as_ref()), reading) else {
            self.pending = None;
            return request.cloned();
        };
        self.pending.take_if(|pending| pending.request != *new);
        let pending =
            self.pending.get_or_insert_with(|| Pending { request: new.clone(), since: began, asked_after: None });

        let attempt = (reading.listed_at, reading.failures);
        let is_listed = reading.listing.as_ref().is_some_and(|listing| listing.taken_at >= pending.since);
        if is_listed || (reading.keeps_failing() && pending.asked_after.is_some_and(|last| last != attempt)) {
            return Some(new.clone());
        }
        // A listing that was under way is too old, and the poller takes it for the one that was asked for.
        if pending.asked_after.map(|(listed_at, _)| listed_at) != Some(reading.listed_at) {
            pending.asked_after = Some(attempt);
            env.list_now();
        }
        earlier
    }
}
