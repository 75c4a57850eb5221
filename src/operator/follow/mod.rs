//! Lists and watches one kind of object for ever, and says when it cannot.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::SignedDuration;
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    backoff::backoff,
    cluster::{self, Cluster, Interruption, Listed, Selector},
    crd::HOW_TO_INSTALL,
    problem::{Problem, Reason},
};

/// Keeps a proxy that ends every watch at once from making the loop spin.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(15);
/// How long watches may fail in silence, so that no pool turns unready over a restart of the API server.
/// After that, lists at this interval stand in for them.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum News {
    Listed,
    Watching,
    Broken(Problem),
}

pub(super) async fn follow<K: Listed>(
    cluster: &Cluster,
    selector: Selector<'_>,
    mut apply: impl FnMut(Event<K>),
    tell: impl Fn(News),
) {
    let mut failures = Failures::default();
    loop {
        let mut version = list(cluster, selector, &mut apply, &tell).await;
        let (listed_at, mut is_new_version) = (Instant::now(), true);
        loop {
            let began = Instant::now();
            let on_proof = || {
                (failures, is_new_version) = (Failures::default(), false);
                tell(News::Watching);
            };
            let must_list = match cluster.watch(selector, &mut version, on_proof, &mut apply).await {
                Ok(()) => false,
                // It is routine for a version to expire, unless it is new.
                Err(Interruption { error, .. }) if error.is_gone() && !is_new_version => true,
                Err(Interruption { error, can_resume }) => {
                    let is_lasting = failures.since.is_some_and(|since| since.elapsed() >= PATIENCE);
                    failures.back_off(&error, is_lasting, &tell).await;
                    !can_resume || (is_lasting && listed_at.elapsed() >= PATIENCE)
                }
            };
            is_new_version = false;
            sleep_until(began + SHORTEST_ATTEMPT).await;
            if must_list {
                break;
            }
        }
    }
}

/// Tries until a list is whole, and returns its resource version.
async fn list<K: Listed>(
    cluster: &Cluster,
    selector: Selector<'_>,
    apply: &mut impl FnMut(Event<K>),
    tell: &impl Fn(News),
) -> String {
    let mut failures = Failures::default();
    loop {
        apply(Event::Init);
        match cluster.list(selector, |object| apply(Event::InitApply(object))).await {
            Ok(version) => {
                apply(Event::InitDone);
                tell(News::Listed);
                return version;
            }
            Err(error) => failures.back_off(&error, failures.count > 0, tell).await,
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
    async fn back_off(&mut self, error: &cluster::Error, is_lasting: bool, tell: &impl Fn(News)) {
        let problem = cannot_watch(error);
        if self.last.replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!("{problem}");
        }
        if is_lasting || matches!(error.code(), Some(401 | 403)) {
            tell(News::Broken(problem));
        }
        self.count = self.count.saturating_add(1);
        self.since.get_or_insert_with(Instant::now);
        sleep(backoff(self.count, LONGEST_RETRY).unsigned_abs().max(error.retry_after().unwrap_or_default())).await;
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
