//! The task that holds a scale set's session, mends it when it breaks, and publishes the demand.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use http::Method;
use jiff::SignedDuration;
use tokio::{sync::watch, time::sleep};

use super::{ListenerState, ListenerStatus, SetSpec, Shared, UnclosedSession};
use crate::{
    backoff::backoff,
    clock,
    github::{
        Client, Error, Failure, Operation,
        poller::Wake,
        scale_set::{
            JobEvent, assignments::Assignments, offers::Offers, pacing::Pacing, session::Session,
            statistics::Statistics, wire::Contents,
        },
    },
};

/// GitHub holds a poll for about 50 s, and has been seen to take 88.
const MAX_POLL: Duration = Duration::from_secs(120);
/// Keeps a server that answers at once from making the poll spin.
const MIN_QUIET_POLL: Duration = Duration::from_millis(500);
const MAX_RETRY: SignedDuration = SignedDuration::from_secs(30);
const MAX_STANDBY_RETRY: SignedDuration = SignedDuration::from_secs(8);
const MAX_UNREPORTED_WAIT: SignedDuration = SignedDuration::from_secs(10);
/// Events only speed up what listings show anyway, so a backlog beyond this is dropped.
const MAX_EVENTS: usize = 2000;
/// How many messages are remembered, so that a second delivery is recognised.
const MAX_RECENT_MESSAGES: usize = 64;

pub(super) struct ListenerTask {
    client: Arc<Client>,
    spec: SetSpec,
    owner: String,
    shared: Arc<Shared>,
    capacity: watch::Receiver<usize>,
    wake: Wake,
    session: Option<Session>,
    unclosed: Option<UnclosedSession>,
    /// The set that `statistics` are of. It outlasts a session.
    last_set: Option<u64>,
    statistics: Statistics,
    /// Their fingerprints, newest first.
    recent_messages: VecDeque<u64>,
    /// Whether a change of the labels got no clear answer.
    labels_need_retry: bool,
    /// The longest that GitHub has held a quiet poll, which says how soon silence is a stall.
    longest_hold: Option<Duration>,
    failures: u32,
}

impl ListenerTask {
    pub fn new(
        client: Arc<Client>,
        spec: SetSpec,
        owner: String,
        shared: Arc<Shared>,
        capacity: watch::Receiver<usize>,
        wake: Wake,
    ) -> Self {
        Self {
            client,
            spec,
            owner,
            shared,
            capacity,
            wake,
            session: None,
            unclosed: None,
            last_set: None,
            statistics: Statistics::default(),
            recent_messages: VecDeque::new(),
            labels_need_retry: false,
            longest_hold: None,
            failures: 0,
        }
    }

    pub async fn run(mut self, predecessor: impl Future<Output = Option<UnclosedSession>>) -> Option<UnclosedSession> {
        self.unclosed = predecessor.await;
        self.shared.stop.clone().run_until_cancelled(self.listen()).await;
        let Some(session) = self.session else { return self.unclosed };
        let failure = session.close(&self.client.service).await.err()?;
        tracing::debug!(set = self.spec.name, %failure, "the session was not closed");
        Some(UnclosedSession(session))
    }

    async fn listen(&mut self) {
        loop {
            let result = self.connect_and_poll().await;
            self.failures = self.failures.saturating_add(1);
            self.longest_hold = None;
            let wait = match result {
                Ok(()) => {
                    self.publish(|view| view.state = ListenerState::StandingBy);
                    backoff(self.failures, MAX_STANDBY_RETRY)
                }
                Err(error) => {
                    tracing::debug!(set = self.spec.name, %error, "the job feed broke");
                    let until = error.retry_at().map(|until| until.duration_since(clock::now()));
                    // One broken poll is routine, and mended before anyone need know, unless GitHub asks for a wait.
                    if self.failures > 1 || until > Some(MAX_UNREPORTED_WAIT) {
                        self.publish(|view| view.state = ListenerState::Down(error));
                    }
                    let asked_for = until.unwrap_or_default().max(SignedDuration::ZERO);
                    sleep(asked_for.unsigned_abs()).await;
                    (backoff(self.failures, MAX_RETRY) - asked_for).max(SignedDuration::ZERO)
                }
            };
            tokio::time::timeout(wait.unsigned_abs(), self.shared.retry.notified()).await.ok();
        }
    }

    /// Polls until something breaks. `Ok` means that someone else holds the session.
    async fn connect_and_poll(&mut self) -> Result<(), Error> {
        let client = self.client.clone();
        self.resume().await.map_err(client.failed(Operation::RefreshSession))?;
        let mut is_reopened = false;
        loop {
            if self.session.is_none() {
                self.connect().await.map_err(client.failed(Operation::OpenSession))?;
            }
            let Some(session) = &self.session else { return Ok(()) };
            let set = session.set;
            // A set that takes no jobs may be deleted once it counts none, so there a lower count has to last.
            if is_reopened
                && *self.capacity.borrow() > 0
                && let Some(fresh) = session.demand()
            {
                self.statistics.read_message(fresh);
            }
            if self.last_set.replace(set) != Some(set) {
                self.statistics = Statistics::default();
                self.recent_messages.clear();
                self.shared.published.lock().assignments = Assignments::default();
            }
            self.read_session();
            self.check_labels(set).await.map_err(client.failed(Operation::WriteScaleSet))?;
            self.publish(|view| view.set = Some(set));
            self.publish_demand(Vec::new());
            self.poll().await.map_err(client.failed(Operation::PollJobs))?;

            self.unclosed = self.session.take().map(UnclosedSession);
            is_reopened = true;
        }
    }

    /// Keeps the session that we have, unless GitHub says that it is gone.
    async fn resume(&mut self) -> Result<(), Failure> {
        let Some(session) = &mut self.session else { return Ok(()) };
        match session.refresh(&self.client.service).await {
            Err(Failure::NotFound | Failure::Refused { .. }) => {
                // If GitHub does still hold it, it would shut this listener out.
                self.unclosed = self.session.take().map(UnclosedSession);
                self.publish(|view| view.set = None);
                Ok(())
            }
            other => other,
        }
    }

    async fn connect(&mut self) -> Result<(), Failure> {
        let _no_deletion = self.shared.set_lock.lock().await;
        let service = &self.client.service;
        let group = service.group_id(self.spec.group.as_deref()).await?;
        let set = service.find_or_create_set(&self.spec.name, group, &self.spec.labels).await?;
        if let Some(UnclosedSession(session)) = &self.unclosed
            && matches!(session.close(service).await, Ok(()) | Err(Failure::NotFound))
        {
            self.unclosed = None;
        }
        self.session = Session::open(service, set.id, &self.owner).await?;
        if self.session.is_none() {
            self.shared.published.lock().view.set = None;
        }
        Ok(())
    }

    /// Only the session's holder may change the set. Enterprise Server can drop labels without a word.
    async fn check_labels(&mut self, id: u64) -> Result<(), Failure> {
        let lacking = |wanted: &[String], present: &[String]| -> Vec<String> {
            wanted.iter().filter(|label| !present.iter().any(|has| has.eq_ignore_ascii_case(label))).cloned().collect()
        };
        let (service, wanted) = (&self.client.service, &self.spec.labels);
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
                Err(Failure::Refused { .. } | Failure::NotFound | Failure::Forbidden(_) | Failure::Malformed(_)) => {}
                // A server that does not know PUT may answer so every time, which must not stop the listener.
                Err(Failure::Unavailable(_)) if is_put => self.labels_need_retry = true,
                Err(failure) => return Err(failure),
            }
        }
        self.shared.published.lock().surplus_labels = lacking(&present, wanted);
        self.publish(|view| view.dropped_labels = lacking(wanted, &present));
        Ok(())
    }

    /// `Ok` means that another session is wanted.
    async fn poll(&mut self) -> Result<(), Failure> {
        let client = self.client.clone();
        let service = &client.service;
        let mut unacknowledged = None;
        let (mut offers, mut brought) = (Offers::default(), 0);
        let (mut pacing, mut pause) = (Pacing::default(), None);
        while let Some(session) = &mut self.session {
            let capacity = *self.capacity.borrow_and_update();
            let demand = self.statistics.demand();
            if offers.should_ask(demand, capacity, std::mem::take(&mut brought)) {
                offers.replace_unless_empty(session.open_offers(service).await?);
            }
            let taken = offers.take(demand, capacity);
            if !taken.is_empty() {
                session.acquire(service, &taken).await?;
            }
            if let Some(message) = unacknowledged.take() {
                session.acknowledge(service, message).await?;
                if std::mem::take(&mut self.failures) > 0 {
                    self.publish_demand(Vec::new());
                }
            }

            if let Some(pause) = pause.take() {
                sleep(pause).await;
            }

            let capacity = *self.capacity.borrow();
            let Some(session) = &mut self.session else { break };
            let started = Instant::now();
            let deadline =
                self.longest_hold.map_or(MAX_POLL, |hold| (hold * 2 + Duration::from_secs(10)).min(MAX_POLL));
            let message = tokio::select! {
                message = session.poll(service, capacity, deadline) => message?,
                Ok(()) = self.capacity.changed() => continue,
                () = self.shared.reopen.notified() => break,
            };
            match message {
                Some(message) if !self.recent_messages.contains(&message.fingerprint()) => {
                    self.recent_messages.truncate(MAX_RECENT_MESSAGES - 1);
                    self.recent_messages.push_front(message.fingerprint());
                    if let Some(demand) = message.statistics {
                        self.statistics.read_message(demand);
                        offers.follow_statistics(demand);
                    }
                    let contents = message.open();
                    pause = pacing.pause_after(&contents, Instant::now());
                    let Contents { offers: offered, events, assignments } = contents;
                    self.shared.published.lock().assignments.read(assignments, Instant::now());
                    brought = offered.len();
                    offers.add(offered);
                    unacknowledged = Some(message.message_id);
                    self.publish_demand(events);
                    continue;
                }
                // Its events have been counted, and its statistics may be as old as they are.
                Some(redelivered) => {
                    offers.add(redelivered.open().offers);
                    unacknowledged = Some(redelivered.message_id);
                }
                None if started.elapsed() >= MIN_QUIET_POLL => {
                    self.longest_hold = self.longest_hold.max(Some(started.elapsed()));
                }
                None => {}
            }
            sleep(MIN_QUIET_POLL.saturating_sub(started.elapsed())).await;
            // A message may have been lost, and only a refresh has statistics that would show it.
            session.refresh(service).await?;
            let set = session.set;
            self.read_session();
            if unacknowledged.is_none() {
                offers.follow_statistics(self.statistics.demand());
            }
            if self.labels_need_retry {
                self.check_labels(set).await?;
            }
            if unacknowledged.is_none() {
                self.failures = 0;
            }
            self.publish_demand(Vec::new());
        }
        Ok(())
    }

    fn read_session(&mut self) {
        if let Some(reading) = self.session.as_ref().and_then(Session::demand) {
            self.statistics.read_session(reading, Instant::now());
        }
    }

    fn publish_demand(&self, events: Vec<JobEvent>) {
        let mut published = self.shared.published.lock();
        // While polls or acknowledgements keep failing, a session that opens does not make the listener live.
        let keeps_failing = self.failures > 0
            && matches!(published.view.state, ListenerState::Down(Error { operation: Operation::PollJobs, .. }));
        let room = MAX_EVENTS.saturating_sub(published.events.len());
        published.events.extend(events.into_iter().take(room));
        published.view.last_success = Some(clock::now());
        if !keeps_failing {
            published.view.state = ListenerState::Live(self.statistics.demand());
        }
        (self.wake)();
    }

    fn publish(&self, change: impl FnOnce(&mut ListenerStatus)) {
        change(&mut self.shared.published.lock().view);
        (self.wake)();
    }
}
