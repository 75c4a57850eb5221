//! The scale set that a pool serves, and those that it has left and is to delete.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    github::scale_set::{ListenerState, ListenerStatus, SetSpec},
    pool::Pool,
    reconcile::{context::Clock, observed::Listener},
};

/// After this a set that cannot be deleted is left to GitHub, which deletes an unused one after seven days.
const MAX_TIME_TO_DELETE: SignedDuration = SignedDuration::from_hours(1);
/// GitHub counts a job that was killed as running for about ten minutes.
const MAX_TIME_COUNTED: SignedDuration = SignedDuration::from_mins(12);
/// A cluster that is between two sessions has opened the next by then.
const TIME_TO_TAKE_SESSION: SignedDuration = SignedDuration::from_mins(1);

/// The id is the same for every credential and set of labels, since a set allows one session whatever those are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleSetId {
    pub scope_url: Arc<str>,
    /// The set's group and name.
    pub key: Arc<str>,
}

impl ScaleSetId {
    /// `None` unless it is a `ScaleSet` pool.
    pub fn of(pool: &Pool) -> Option<Self> {
        Some(Self { key: pool.scale_set()?.into(), scope_url: pool.endpoint.scope_url(&pool.scope).into() })
    }
}

/// What a pool does about the session of a set that it has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Session {
    /// The pool keeps the listener, which reports how the pool's last jobs in the set end.
    Kept,
    /// The pool has been deleted, and has closed the session so that a cluster which stands by can serve the set.
    HandedOver,
    /// The pool's runners have gone. It asks for the session again, and deletes the set if nobody has taken it.
    Reclaimed,
    /// The reclaimed set counts a job, which is another cluster's or was killed. The session is left free until then.
    Released { until: Instant },
}

/// A set that takes no more jobs for the pool.
#[derive(Clone, Debug)]
pub(super) struct RetiredScaleSet {
    pub id: ScaleSetId,
    pub spec: SetSpec,
    pub session: Session,
    pub listener: ListenerStatus,
    /// Whether the last holder of its session that this process knows of is the pool. A new listener does not know.
    was_held: bool,
    /// Since when the set has had no job, and the pool no pod that may be in it.
    pub empty_since: Option<Instant>,
    /// Since when only the statistics of its present session have kept the set from being deleted.
    counts_jobs_since: Option<Instant>,
    first_released_at: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct ScaleSets {
    current: Option<(ScaleSetId, SetSpec)>,
    /// As [`RetiredScaleSet::was_held`], of the current set.
    was_held: bool,
    retired: Vec<RetiredScaleSet>,
}

impl ScaleSets {
    pub fn current(&self) -> Option<&ScaleSetId> {
        self.current.as_ref().map(|(id, _)| id)
    }

    pub(super) fn retired(&self) -> &[RetiredScaleSet] {
        &self.retired
    }

    /// Retires the current set, unless it is `next`.
    pub(super) fn switch_to(&mut self, next: Option<(ScaleSetId, SetSpec)>) {
        let left = std::mem::replace(&mut self.current, next);
        self.retired.extend(left.map(|(id, spec)| RetiredScaleSet {
            id,
            spec,
            session: Session::Kept,
            listener: ListenerStatus::default(),
            was_held: self.was_held,
            empty_since: None,
            counts_jobs_since: None,
            first_released_at: None,
        }));
        let is_current = |set: &mut RetiredScaleSet| self.current.as_ref().is_some_and(|(id, _)| *id == set.id);
        self.was_held = self.retired.extract_if(.., is_current).last().is_some_and(|set| set.was_held);
    }

    /// Gives up every session. The pool may not delete a set whose session it did not hold.
    pub(super) fn hand_over(&mut self) {
        self.switch_to(None);
        self.retired.retain(|set| set.session != Session::Kept || set.was_held);
        for set in self.retired.iter_mut().filter(|set| set.session == Session::Kept) {
            set.session = Session::HandedOver;
        }
    }

    /// Returns whether any set had been handed over.
    pub fn reclaim(&mut self) -> bool {
        let mut has_reclaimed = false;
        for set in self.retired.iter_mut().filter(|set| set.session == Session::HandedOver) {
            set.session = Session::Reclaimed;
            set.empty_since = None;
            has_reclaimed = true;
        }
        has_reclaimed
    }

    pub(super) fn note_holders(&mut self, listeners: &BTreeMap<ScaleSetId, Listener>) {
        let current = self.current.as_ref().map(|(id, _)| (id, &mut self.was_held));
        for (id, was_held) in self.retired.iter_mut().map(|set| (&set.id, &mut set.was_held)).chain(current) {
            match listeners.get(id).map(|listener| &listener.status) {
                Some(ListenerStatus { set: Some(_), .. }) => *was_held = true,
                Some(ListenerStatus { state: ListenerState::StandingBy, .. }) => *was_held = false,
                Some(_) | None => {}
            }
        }
    }

    pub(super) fn read_listeners(&mut self, listeners: &BTreeMap<ScaleSetId, Listener>) {
        for set in &mut self.retired {
            // The listener that was just given up can still be there.
            let is_wanted = |listener: &&Listener| match set.session {
                Session::Kept => true,
                Session::HandedOver | Session::Released { .. } => false,
                Session::Reclaimed => listener.is_for_deletion,
            };
            set.listener = listeners.get(&set.id).filter(is_wanted).map(|it| it.status.clone()).unwrap_or_default();
            // No listener is started for a set that is only kept, so without one it could never be deleted.
            set.was_held &= set.session != Session::Kept || listeners.contains_key(&set.id);
        }
    }

    /// Once the retired sets are empty, lets go of each that is not this pool's to delete, or cannot be deleted.
    pub(super) fn let_go(&mut self, has_former_pods: bool, expects_pods: bool, clock: &Clock) {
        let now = clock.now;
        self.retired.retain_mut(|set| {
            // Another cluster's runners may have jobs in it too.
            let has_jobs = set.listener.has_running_jobs();
            if has_former_pods || has_jobs {
                set.empty_since = None;
            } else if !expects_pods {
                // A pod that is expected after this was made for another set.
                set.empty_since.get_or_insert(now);
            }
            let is_anothers = match set.session {
                Session::Kept => set.empty_since.is_some() && !set.was_held,
                Session::HandedOver => return true,
                Session::Reclaimed if has_jobs => {
                    set.session = Session::Released { until: now + TIME_TO_TAKE_SESSION };
                    now >= *set.first_released_at.get_or_insert(now) + MAX_TIME_COUNTED
                }
                Session::Reclaimed => matches!(set.listener.state, ListenerState::StandingBy),
                Session::Released { until } => {
                    set.session = if now < until { set.session } else { Session::Reclaimed };
                    set.empty_since = None;
                    false
                }
            };
            if let Session::Released { until } = set.session {
                clock.requeue_at(until);
            }
            !is_anothers && set.empty_since.is_none_or(|since| now < since + MAX_TIME_TO_DELETE)
        });
    }

    /// The retired sets whose statistics have for long counted jobs that none of the pool's pods can have.
    pub(super) fn take_doubtful(
        &mut self,
        has_former_pods: bool,
        max_time: SignedDuration,
        now: Instant,
    ) -> Vec<ScaleSetId> {
        let mut doubtful = Vec::new();
        for set in &mut self.retired {
            let is_kept = !has_former_pods && set.listener.has_running_jobs();
            set.counts_jobs_since = is_kept.then(|| set.counts_jobs_since.unwrap_or(now));
            doubtful.extend(set.counts_jobs_since.take_if(|since| now >= *since + max_time).map(|_| set.id.clone()));
        }
        doubtful
    }

    /// Whether a set is still to be deleted.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    pub fn forget(&mut self, id: &ScaleSetId) {
        self.retired.retain(|set| set.id != *id);
    }
}
