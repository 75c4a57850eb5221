//! Runs a watcher for ever: backs off when it fails, lists in place of a watch that keeps failing, and says how it
//! is doing.

#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use jiff::SignedDuration;
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    backoff::Backoff,
    cluster::{self, Cluster, Listed, MIN_WORKING_WATCH, Selector, WatchProgress, Watched},
    crd::HOW_TO_INSTALL,
    problem::{Problem, Reason},
};

const MAX_BACKOFF: SignedDuration = SignedDuration::from_secs(15);
/// How long watches may fail in silence, so that no pool turns unready over a restart of the API server.
/// After that, lists at this interval stand in for them.
const MAX_SILENT_FAILURE: Duration = Duration::from_secs(60);

pub(super) enum Health {
    Listed,
    Watching,
    Broken(Problem),
}

pub(super) async fn follow<K: Listed>(
    cluster: &Cluster,
    selector: Selector<'_>,
    mut apply: impl FnMut(Event<K>),
    tell: impl Fn(Health),
) {
    let mut watch_failures = Failures::default();
    // Each round is a new watcher, which begins with a list.
    loop {
        let mut watcher = pin!(cluster.watcher(selector));
        let mut list_failures = Failures::default();
        let mut listed_at = Instant::now();
        let mut is_first_watch = true;
        let mut works_at = None;
        loop {
            let watched = tokio::select! {
                biased;
                () = async { sleep_until(works_at.unwrap_or(listed_at)).await }, if works_at.is_some() => {
                    Watched::Progress(WatchProgress::Advanced)
                }
                Some(watched) = watcher.next() => watched,
            };
            match watched {
                Watched::Event(Event::InitDone) => {
                    apply(Event::InitDone);
                    listed_at = Instant::now();
                    tell(Health::Listed);
                }
                Watched::Event(event) => apply(event),
                Watched::Progress(WatchProgress::Opened) => works_at = Some(Instant::now() + MIN_WORKING_WATCH),
                Watched::Progress(WatchProgress::Advanced) => {
                    works_at = None;
                    is_first_watch = false;
                    watch_failures = Failures::default();
                    tell(Health::Watching);
                }
                Watched::ListFailed(error) => list_failures.back_off(&error, list_failures.count > 0, &tell).await,
                // It is routine for a resource version to expire, unless the list has only just given it.
                Watched::WatchFailed { error, .. } if error.is_gone() && !is_first_watch => break,
                Watched::WatchFailed { error, can_resume } => {
                    works_at = None;
                    is_first_watch = false;
                    let is_lasting = watch_failures.since.is_some_and(|since| since.elapsed() >= MAX_SILENT_FAILURE);
                    watch_failures.back_off(&error, is_lasting, &tell).await;
                    if !can_resume || (is_lasting && listed_at.elapsed() >= MAX_SILENT_FAILURE) {
                        break;
                    }
                }
            }
        }
    }
}

/// Failures in a row.
#[derive(Default)]
struct Failures {
    count: u32,
    since: Option<Instant>,
    last: Option<Problem>,
}

impl Failures {
    async fn back_off(&mut self, error: &cluster::Error, is_lasting: bool, tell: &impl Fn(Health)) {
        let problem = cannot_watch(error);
        if self.last.replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!("{problem}");
        }
        if is_lasting || matches!(error.code(), Some(401 | 403)) {
            tell(Health::Broken(problem));
        }
        self.count = self.count.saturating_add(1);
        self.since.get_or_insert_with(Instant::now);
        sleep(
            Backoff::up_to(MAX_BACKOFF).after(self.count).unsigned_abs().max(error.retry_after().unwrap_or_default()),
        )
        .await;
    }
}

fn cannot_watch(error: &cluster::Error) -> Problem {
    let cure = match error.code() {
        Some(429) => return error.problem(),
        Some(401 | 403) => "Check the operator's RBAC.",
        Some(404) => HOW_TO_INSTALL,
        _ => "The operator keeps trying.",
    };
    Reason::KubernetesRefused.because(format!("{}. {cure}", error.to_string().trim()))
}
