//! `refresh`, which can wait for the operator's answer and report how the pool then is.

use std::time::Duration;

use clap::Args;
use jiff::SignedDuration;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{
    Result,
    inspection::is_reported,
    output::span,
    request::{Pools, Request},
};
use crate::{
    cluster::Cluster,
    crd::{DEGRADED, GoDuration, READY, StoredPool, keys},
    fault::FaultKind,
    pool::PoolKey,
    problem::{Reason, Severity},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The status echoes a refresh once the runners are listed. Other failed calls are retried at the same time, and may
/// end a little later.
const PROBLEM_LASTS: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(super) struct Refresh {
    /// Wait until the operator has read GitHub again, and fail unless the pool becomes ready.
    #[arg(long)]
    wait: bool,
    /// How long to wait.
    #[arg(long, value_name = "DURATION", default_value = "2m", requires = "wait")]
    #[arg(value_parser = |text: &str| GoDuration(text.into()).parse())]
    timeout: SignedDuration,
    #[command(flatten)]
    pools: Pools,
}

impl Refresh {
    pub async fn run(self) -> Result {
        let Self { wait, timeout, pools } = self;
        if !wait {
            return pools.ask(Request::Refresh).await;
        }
        pools.ask_and(Request::Refresh, async |session, pool| outcome(&session.cluster, pool, timeout).await).await
    }
}

async fn outcome(cluster: &Cluster, pool: &PoolKey, timeout: SignedDuration) -> Result<String> {
    let api = cluster.api::<StoredPool>(&pool.namespace);
    let began = Instant::now();
    let mut troubled_since = None;
    loop {
        let progress = match cluster.read("read pool", &pool.name, api.get(&pool.name)).await {
            Ok(stored) => Progress::of(&stored),
            Err(error) if matches!(error.kind(), FaultKind::Unsure | FaultKind::Throttled { .. }) => {
                Progress::Waiting(error.to_string())
            }
            Err(error) => return Err(error.into()),
        };
        let has_problem = matches!(progress, Progress::Stalled(_) | Progress::Degraded(_));
        troubled_since = has_problem.then(|| troubled_since.unwrap_or_else(Instant::now));
        let is_late = began.elapsed() >= timeout.unsigned_abs();
        let is_final = is_late || troubled_since.is_some_and(|since| since.elapsed() >= PROBLEM_LASTS);
        match progress {
            Progress::Ready => return Ok("refreshed: Ready".into()),
            Progress::Degraded(why) if is_final => return Ok(format!("refreshed: Ready, and degraded by {why}")),
            Progress::Stalled(why) if is_final => return Err(format!("refreshed, and stalled by {why}").into()),
            Progress::Waiting(why) if is_late => return Err(format!("timed out after {}: {why}", span(timeout)).into()),
            _ => sleep(LOOK_EVERY).await,
        }
    }
}

enum Progress {
    Waiting(String),
    Stalled(String),
    Degraded(String),
    Ready,
}

impl Progress {
    /// This goes by the annotation as it is now, since the answer to someone else's later request answers this one too.
    fn of(pool: &StoredPool) -> Self {
        let status = &pool.status;
        let cause = |kind| {
            let condition = status.condition(kind)?;
            Some(format!("{}: {}", condition.reason, condition.message))
        };
        let holding = |kind| cause(kind).filter(|_| status.holds(kind) == Some(true));
        let is_echoed = status.last_handled_refresh.is_some()
            && status.last_handled_refresh.as_ref() == pool.annotations().get(keys::REFRESH);
        if !is_reported(pool) || !is_echoed {
            let known = holding(DEGRADED).filter(|_| is_reported(pool)).map(|why| format!(". It last reported {why}"));
            let words =
                "the operator has not answered. `doctor` shows whether one runs, and whether the CRD is current";
            return Self::Waiting(words.to_owned() + &known.unwrap_or_default());
        }
        // The condition `Stalled` can come a minute later.
        let is_blocked = status.condition(READY).is_some_and(|ready| {
            ready.reason.parse::<Reason>().is_ok_and(|reason| reason.severity() == Severity::Blocking)
        });
        match (cause(READY).filter(|_| is_blocked), holding(READY), holding(DEGRADED)) {
            (Some(why), ..) => Self::Stalled(why),
            (_, None, _) => Self::Waiting(format!("refreshed, and not ready. {}", cause(READY).unwrap_or_default())),
            (.., Some(why)) => Self::Degraded(why),
            (.., None) => Self::Ready,
        }
    }
}
