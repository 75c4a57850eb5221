//! How a listener gets its scale set and its session.

use http::Method;

use super::{
    UnclosedSession,
    task::{ListenerTask, NoSession},
};
use crate::github::{Failure, scale_set::session::Session};

impl ListenerTask {
    /// After a break, keeps the session unless the queue has turned it away, or both polls and refreshes keep failing.
    pub(super) async fn resume(&mut self) {
        let Some(session) = &self.session else { return };
        let is_lost = session.is_lost || {
            let is_refused =
                matches!(self.try_refresh().await, Err(Failure::NotFoundAtService | Failure::Refused { .. }));
            is_refused && self.failures > 1
        };
        if is_lost {
            // If GitHub still holds the old session, that would lock this listener out.
            self.unclosed = self.session.take().map(UnclosedSession);
            self.publish(|view| view.set = None);
        }
    }

    pub(super) async fn connect(&mut self) -> Result<Result<Session, NoSession>, Failure> {
        let _no_deletion = self.shared.set_lock.lock().await;
        let service = &self.client.service;
        let group = match service.group_id(self.spec.group.as_deref()).await {
            Err(Failure::NoSuchGroup { .. }) if !self.may_create => return Ok(Err(NoSession::SetAbsent)),
            group => group?,
        };
        let set = match service.find_set(&self.spec.name, group).await? {
            Some(set) => set,
            None if self.may_create => service.create_set(&self.spec.name, group, &self.spec.labels).await?,
            None => return Ok(Err(NoSession::SetAbsent)),
        };
        if let Some(UnclosedSession(session)) = &self.unclosed
            && session.close(service).await.is_ok()
        {
            self.unclosed = None;
        }

        let client = self.client.clone();
        let owner = self.owner.clone();
        let opening = tokio::spawn(async move { Session::open(&client.service, set.id, &owner).await });
        let opened = self.opening.insert(opening).await;
        self.opening = None;
        let session = opened.map_err(|_| Failure::Unavailable("the operator is stopping".into()))??;
        self.confirm_session(session.is_some());
        if session.is_none() {
            self.shared.published.lock().view.set = None;
        }
        Ok(session.ok_or(NoSession::HeldElsewhere))
    }

    /// Only the session's holder may change the set. Enterprise Server can drop labels without a word.
    pub(super) async fn check_labels(&mut self, id: u64) -> Result<(), Failure> {
        let lacking = |wanted: &[String], present: &[String]| -> Vec<String> {
            wanted.iter().filter(|label| !present.iter().any(|has| has.eq_ignore_ascii_case(label))).cloned().collect()
        };
        let service = &self.client.service;
        let wanted = &self.spec.labels;
        let mut present = service.labels(id).await?;
        self.labels_need_retry = false;
        // github.com is reported to heed only PUT. GitHub's own client knows only PATCH.
        for method in [Method::PUT, Method::PATCH] {
            if lacking(wanted, &present).is_empty() && lacking(&present, wanted).is_empty() {
                break;
            }
            let is_put = method == Method::PUT;
            match service.relabel_set(method, id, wanted).await {
                Ok(()) => present = service.labels(id).await?,
                // Jobs still come by the labels that the set has, so the listener goes on.
                Err(
                    Failure::Refused { .. }
                    | Failure::NotFoundAtService
                    | Failure::Forbidden(_)
                    | Failure::Malformed(_),
                ) => {}
                // A server that does not know PUT may answer so every time, which must not stop the listener.
                Err(Failure::Unavailable(_)) if is_put => self.labels_need_retry = true,
                Err(failure) => return Err(failure),
            }
        }
        self.shared.published.lock().surplus_labels = lacking(&present, wanted);
        self.publish(|view| view.dropped_labels = lacking(wanted, &present));
        Ok(())
    }
}
