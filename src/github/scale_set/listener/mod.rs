//! A scale set's listener, as its pool sees and steers it.

mod task;

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::task::ListenerTask;
use super::{Demand, JobEvent, assignments::Assignments, session::Session};
use crate::github::{Client, Error, Operation, poller::Wake};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetSpec {
    pub name: String,
    pub group: Option<String>,
    pub labels: Vec<String>,
}

impl SetSpec {
    pub fn key(&self) -> String {
        set_key(self.group.as_deref(), &self.name)
    }
}

/// Tells a scale set from others in its scope. It is the same for every spelling, and for the unnamed default group.
pub fn set_key(group: Option<&str>, name: &str) -> String {
    format!("{}/{name}", group.unwrap_or("default")).to_lowercase()
}

#[derive(Clone, Debug, Default)]
pub enum ListenerState {
    #[default]
    Connecting,
    Live(Demand),
    /// Someone else holds the session.
    StandingBy,
    Down(Error),
}

#[derive(Clone, Debug, Default)]
pub struct ListenerStatus {
    pub state: ListenerState,
    /// The set whose session this listener holds.
    pub set: Option<u64>,
    /// Labels that were asked for, and that the set does not have.
    pub dropped_labels: Vec<String>,
    pub last_success: Option<Timestamp>,
}

impl ListenerStatus {
    /// Whether jobs run in the set, on this cluster's runners or another's.
    pub fn has_running_jobs(&self) -> bool {
        matches!(self.state, ListenerState::Live(Demand { running: 1.., .. }))
    }
}

#[derive(Default)]
struct Published {
    view: ListenerStatus,
    events: Vec<JobEvent>,
    surplus_labels: Vec<String>,
    assignments: Assignments,
}

/// Between a listener and its task.
#[derive(Default)]
struct Shared {
    published: Mutex<Published>,
    /// Held while the set is made or deleted. A poll can fail before the deletion's answer comes, and must not lead to
    /// a new set.
    set_lock: tokio::sync::Mutex<()>,
    reopen: Notify,
    retry: Notify,
    stop: CancellationToken,
}

/// A session that its listener could not close, as when the credential was revoked. It shuts everyone out
/// until GitHub times it out, unless a successor closes it.
pub struct UnclosedSession(Session);

/// Dropping it closes the session.
pub struct ScaleSetListener {
    pub client: Arc<Client>,
    pub spec: SetSpec,
    shared: Arc<Shared>,
    capacity: watch::Sender<usize>,
    stop_on_drop: DropGuard,
    task: JoinHandle<Option<UnclosedSession>>,
}

impl ScaleSetListener {
    pub fn start(
        client: Arc<Client>,
        spec: SetSpec,
        owner: String,
        capacity: usize,
        unclosed: Option<UnclosedSession>,
        wake: Wake,
    ) -> Self {
        Self::start_after(async { unclosed }, client, spec, owner, capacity, wake)
    }

    /// It connects once the `predecessor` has closed its session, or has failed to.
    pub(crate) fn start_after(
        predecessor: impl Future<Output = Option<UnclosedSession>> + Send + 'static,
        client: Arc<Client>,
        spec: SetSpec,
        owner: String,
        capacity: usize,
        wake: Wake,
    ) -> Self {
        let (shared, capacity) = (Arc::<Shared>::default(), watch::Sender::new(capacity));
        let task = ListenerTask::new(client.clone(), spec.clone(), owner, shared.clone(), capacity.subscribe(), wake);
        let (task, stop_on_drop) = (tokio::spawn(task.run(Box::pin(predecessor))), shared.stop.clone().drop_guard());
        Self { client, spec, shared, capacity, stop_on_drop, task }
    }

    pub fn view(&self) -> ListenerStatus {
        self.shared.published.lock().view.clone()
    }

    /// Labels that the set has, and that were not asked for.
    pub fn surplus_labels(&self) -> Vec<String> {
        self.shared.published.lock().surplus_labels.clone()
    }

    pub(crate) fn assigned_by_messages(&self) -> usize {
        self.shared.published.lock().assignments.count(Instant::now())
    }

    pub fn take_events(&self) -> Vec<JobEvent> {
        std::mem::take(&mut self.shared.published.lock().events)
    }

    /// The most jobs that GitHub may assign to the set.
    pub fn set_capacity(&self, capacity: usize) {
        self.capacity.send_if_modified(|current| std::mem::replace(current, capacity) != capacity);
    }

    /// Closes the session and opens another, for fresh statistics.
    pub(crate) fn reopen_session(&self) {
        self.shared.reopen.notify_one();
    }

    /// Ends its back-off, but no wait that GitHub has asked for.
    pub(crate) fn retry_now(&self) {
        self.shared.retry.notify_one();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.shared.stop.is_cancelled()
    }

    /// Frees the session, so that a successor need not wait for GitHub to time it out.
    pub async fn close(self) -> Option<UnclosedSession> {
        drop(self.stop_on_drop);
        self.task.await.ok().flatten()
    }

    /// Deletes the set, if this listener holds its session, and stops listening.
    pub async fn delete_set(&self) -> Result<(), Error> {
        self.handle().delete_set().await
    }

    pub(crate) fn handle(&self) -> ListenerHandle {
        ListenerHandle { client: self.client.clone(), shared: self.shared.clone() }
    }
}

/// What an action needs of a listener, which it may outlast.
pub(crate) struct ListenerHandle {
    client: Arc<Client>,
    shared: Arc<Shared>,
}

impl ListenerHandle {
    pub fn status(&self) -> ListenerStatus {
        self.shared.published.lock().view.clone()
    }

    pub async fn delete_set(&self) -> Result<(), Error> {
        match self.status() {
            ListenerStatus { set: Some(set), state: ListenerState::Live(_), .. } => {
                let _no_new_set = self.shared.set_lock.lock().await;
                self.client.service.delete_set(set).await.map_err(self.client.failed(Operation::WriteScaleSet))?;
            }
            ListenerStatus { state: ListenerState::Down(error), set: Some(_), .. } => return Err(error),
            _ => {}
        }
        self.shared.stop.cancel();
        Ok(())
    }
}
