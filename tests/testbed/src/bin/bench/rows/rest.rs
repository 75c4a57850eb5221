//! What pools cost while nothing happens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::{try_join, try_join_all};
use jiff::Timestamp;
use testbed::control_plane::ControlPlane;
use testbed::github::{Limits, Route};
use tokio::time::sleep;

use super::{listing_starts, rate, spends_quota};
use crate::Effort;
use crate::figure::Figure;
use crate::load::Kind;
use crate::site::Site;

const POOLS: usize = 100;
const RUNNERS_PER_POOL: usize = 10;
/// New runners are looked at more often for a while.
const CALMING: Duration = Duration::from_secs(30);
/// Long enough for two listings at the default period.
const WATCH: Duration = Duration::from_secs(150);

pub async fn measure(plane: &Arc<ControlPlane>, effort: Effort) -> Result<Vec<Figure>> {
    let pools = effort.size(POOLS);
    let runners = pools * RUNNERS_PER_POOL;
    let runs = |pools| try_join_all((0..effort.runs).map(move |_| run(plane, pools, runners)));
    let (many, one) = try_join(runs(pools), runs(1)).await?;

    let figure = |title: &str, runs: &[Run], value: fn(&Run) -> f64| Figure::new(title, runs.iter().map(value));
    let title = format!("{pools} pools, {runners} runners: writes but Lease and token renewals");
    let listings = figure("  listing calls a minute", &many, |run| run.listing_calls_per_minute);
    let of_one = figure("  the same with all runners in one pool", &one, |run| run.listing_calls_per_minute);
    // The period runs from the end of a listing, so the two rates never agree to the last digit.
    let ratio = listings.over(&of_one, "  ratio").at_most(1.05);
    Ok(vec![
        figure(&title, &many, |run| run.writes as f64).never(),
        figure("  Kubernetes reads a minute", &many, |run| run.reads_per_minute),
        figure("  primary quota spent but on token renewals", &many, |run| run.quota as f64).never(),
        listings,
        of_one,
        ratio,
    ])
}

struct Run {
    writes: usize,
    reads_per_minute: f64,
    quota: usize,
    listing_calls_per_minute: f64,
}

async fn run(plane: &Arc<ControlPlane>, pools: usize, runners: usize) -> Result<Run> {
    let site = Site::new(plane).await?;
    let (_kubelet, _operator) = (site.kubelet(), site.operator()?.arg("--enable-leader-election").start().await);
    let size = runners / pools;
    // The kinds that share the REST API's listing and its quota.
    let kinds = [Kind::Token, Kind::Jit].into_iter().cycle().take(pools);
    site.apply(kinds.enumerate().map(|(number, kind)| kind.pool(&format!("pool-{number}"), size, size))).await?;
    site.idle(runners).await?;
    site.github.configure(|settings| settings.limits = Limits::default());
    sleep(CALMING).await;

    let (mut ledger, began) = (site.ledger()?, Timestamp::now());
    sleep(WATCH).await;
    let calls = site.github_calls(began);
    let [first, .., last] = listing_starts(&calls)[..] else { bail!("fewer than two listings at rest") };
    let reads = ledger.entries()?.iter().filter(|entry| !entry.is_write() && entry.object.resource != "leases").count();
    Ok(Run {
        writes: ledger.writes()?.filter(|write| !write.object.name.ends_with("-regtoken")).count(),
        reads_per_minute: 60.0 * reads as f64 / WATCH.as_secs_f64(),
        quota: calls.iter().filter(|call| spends_quota(call) && call.route != Route::RegistrationToken).count(),
        listing_calls_per_minute: 60.0
            * rate(calls.iter().filter(|call| call.route == Route::ListRunners), first, last),
    })
}
