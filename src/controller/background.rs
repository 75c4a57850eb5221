//! Work that a reconcile begins and does not wait for. Each result asks for another reconcile, which takes it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::github::poller::Wake;

/// Dropping it ends the work where it is.
pub(super) struct Background<T> {
    tasks: JoinSet<()>,
    results: Arc<Mutex<Vec<T>>>,
}

pub(super) struct Results<T> {
    results: Arc<Mutex<Vec<T>>>,
    wake: Wake,
}

impl<T> Results<T> {
    pub fn push(&self, result: T) {
        self.results.lock().push(result);
        (self.wake)();
    }
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self { tasks: JoinSet::new(), results: Arc::default() }
    }
}

impl<T> Background<T> {
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&mut self, wake: Wake, work: impl FnOnce(Results<T>) -> F) {
        self.tasks.spawn(work(Results { results: self.results.clone(), wake }).in_current_span());
    }

    pub fn take_results(&mut self) -> Vec<T> {
        while self.tasks.try_join_next().is_some() {}
        std::mem::take(&mut self.results.lock())
    }

    /// How many tasks had not ended when the results were last taken, or have begun since.
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}
