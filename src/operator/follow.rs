//! Lists and watches one kind of object for ever, and says when it cannot.

use std::time::Duration;

use jiff::SignedDuration;
use kube::runtime::watcher::Event;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    backoff::backoff,
    cluster::{self, Cluster, Listed, Selector},
    crd::HOW_TO_INSTALL,
    problem::{Problem, Reason},
};

/// Keeps a proxy that ends every watch at once from making the loop spin.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
/// A watch that stays open this long has worked, however it ends.
const TIME_TO_PROVE: Duration = Duration::from_secs(10);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(15);
/// A minute's worth, so that no pool turns unready over a restart of the API server.
const ROUTINE_WATCH_FAILURES: u32 = 7;
const ROUTINE_LIST_FAILURES: u32 = 1;
const GONE: u16 = 410;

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
    let (mut resume_from, mut failures, mut last_problem) = (None, 0_u32, None);
    loop {
        let (began, is_resumed, mut opened_at) = (Instant::now(), resume_from.is_some(), None);
        let attempt = async {
            let version = match &mut resume_from {
                Some(version) => version,
                unlisted => {
                    apply(Event::Init);
                    let version = cluster.list(selector, |object| apply(Event::InitApply(object))).await?;
                    apply(Event::InitDone);
                    tell(News::Listed);
                    unlisted.insert(version)
                }
            };
            let on_open = || {
                opened_at = Some(Instant::now());
                tell(News::Watching);
            };
            cluster.watch(selector, version, on_open, &mut apply).await
        }
        .await;

        let has_worked = attempt.is_ok() || opened_at.is_some_and(|at| at.elapsed() >= TIME_TO_PROVE);
        if has_worked {
            (failures, last_problem) = (0, None);
        }
        match attempt {
            Ok(()) => {}
            // It is routine for a version to expire, unless it is new.
            Err(error) if error.code() == Some(GONE) && (is_resumed || has_worked) => resume_from = None,
            Err(error) => {
                let problem = cannot_watch(&error);
                if last_problem.replace(problem.clone()).as_ref() != Some(&problem) {
                    tracing::warn!("{problem}");
                }
                // An error among the events would come again from the same version.
                resume_from.take_if(|_| error.code() == Some(GONE) || (opened_at.is_some() && !error.is_unanswered()));
                failures = failures.saturating_add(1);
                let routine = if resume_from.is_some() { ROUTINE_WATCH_FAILURES } else { ROUTINE_LIST_FAILURES };
                if failures > routine || matches!(error.code(), Some(401 | 403)) {
                    tell(News::Broken(problem));
                }
                sleep(backoff(failures, LONGEST_RETRY).unsigned_abs()).await;
            }
        }
        sleep_until(began + SHORTEST_ATTEMPT).await;
    }
}

fn cannot_watch(error: &cluster::Error) -> Problem {
    let cure = match error.code() {
        Some(401 | 403) => "Check the operator's RBAC.",
        Some(404) => HOW_TO_INSTALL,
        _ => "The operator keeps trying.",
    };
    Reason::KubernetesRefused.because(format!("{}. {cure}", error.to_string().trim()))
}
