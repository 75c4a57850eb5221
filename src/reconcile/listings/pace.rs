//! How often the pool needs a listing: once a period at rest, and more often while it is changing.

use jiff::SignedDuration;

use crate::{
    clock::Instant,
    pod::ContainerState,
    pool::{Mode, Pool},
    reconcile::{
        advice::Advice,
        context::{Clock, Context},
        demand::Queue,
        runners::{PodState, RunnerPod, Runners, Stray, Visibility, WhichSet, lingers_at, patience},
        subjects::Decision,
    },
};

const SOON: SignedDuration = SignedDuration::from_secs(1);
const BRISK: SignedDuration = SignedDuration::from_secs(5);
/// With the time that the listing takes, a spare runner that takes a job is noticed within 10 s.
const WATCHFUL: SignedDuration = SignedDuration::from_secs(8);
/// A runner that has just started has ordinarily taken a waiting job by then.
const TIME_TO_TAKE_JOB: SignedDuration = SignedDuration::from_secs(10);

/// `awaits_version` is whether a listing has to catch a runner while it lives, to show its version.
pub(crate) fn max_listing_age(
    context: Context,
    decision: &Decision,
    runners: &Runners,
    advice: &Advice,
    awaits_version: bool,
) -> SignedDuration {
    let Context { pool, clock, observed, .. } = context;
    let Decision { snapshot, demand, sizing, starts, .. } = decision;
    let Some(listing) = observed.current_listing(&pool.runner_scope()) else { return pool.period };
    // Three listings during a wait, so that its end is noticed soon.
    let during = |wait: SignedDuration| wait / 3;
    let awaits_pruning =
        |stray: &Stray| !stray.was_refused && stray.seen_for.is_some() && stray.seen_for < stray.kind.grace(pool);
    let grows_by_spares = matches!(demand.queue, Queue::Estimated(_)) && sizing.can_grow;
    // A pod's exit can be seen before the message that its job is over. No listing would find that job a runner.
    let may_place_job = matches!(demand.queue, Queue::Known { unplaced: 1.., .. })
        && !demand.has_mismatch
        && snapshot.runners.iter().any(RunnerPod::is_serving);
    let max_ages = [
        runners.awaits_listing().then_some(SOON),
        (starts.failed.failures > 0 && starts.unproven + starts.undecided > 0).then_some(BRISK),
        (matches!(demand.queue, Queue::Estimated(1..)) && sizing.can_grow).then_some(BRISK),
        (may_place_job || advice.awaits_listing).then_some(BRISK),
        (listing.is_cheap() && grows_by_spares && snapshot.runners.iter().any(RunnerPod::is_idle)).then_some(WATCHFUL),
        sizing.has_excess.then(|| during(pool.scale_down_delay)),
        snapshot.strays.iter().any(awaits_pruning).then(|| during(pool.orphan_grace_period)),
    ];
    // While a scale set's jobs run well, its messages say what a listing would, and sooner.
    let hears_messages =
        matches!(demand.queue, Queue::Known { .. }) && starts.failed.failures == 0 && pool.mode != Mode::Deleted;
    let is_told =
        |runner: &RunnerPod| hears_messages && !awaits_version && is_told_by_messages(runner, demand.queue, clock);
    let untold = snapshot.runners.iter().filter(|runner| !is_told(runner));
    let for_pods = untold.map(|runner| for_pod(pool, runner, clock.now));
    let has_jobs = hears_messages && snapshot.runners.iter().any(RunnerPod::is_busy);
    let least = if has_jobs { BRISK.min(pool.period) } else { SOON };
    max_ages.into_iter().chain(for_pods).flatten().fold(pool.period, SignedDuration::min).max(least).max(SOON)
}

/// Whether a message has told of the runner's job, or is about to.
fn is_told_by_messages(runner: &RunnerPod, queue: Queue, clock: &Clock) -> bool {
    match runner.state {
        // A runner that one listing has lacked is looked for again, in case its pod hangs.
        PodState::Busy => runner.job.is_some() && runner.visibility == Visibility::Unlisted,
        PodState::Starting { since, .. } if runner.set == Some(WhichSet::Current) && queue.waiting() > 0 => {
            runner.pod.container == ContainerState::Running && !clock.has_come(since + TIME_TO_TAKE_JOB)
        }
        _ => false,
    }
}

fn for_pod(pool: &Pool, runner: &RunnerPod, now: Instant) -> Option<SignedDuration> {
    let is_running = runner.pod.container == ContainerState::Running;
    match runner.state {
        // Whether this runner is about to get a job decides how the pool grows, unless the queue is known.
        PodState::Idle { since, .. } if !runner.is_established && (runner.set.is_none() || runner.is_canary) => {
            Some((now.duration_since(since) / 2).min(BRISK))
        }
        PodState::Idle { .. } | PodState::Busy
            if matches!(runner.visibility, Visibility::Unlisted | Visibility::Doubtful) =>
        {
            Some(BRISK)
        }
        // The longer a runner has failed to appear, the less likely the next second brings it.
        PodState::Starting { since, .. } if is_running => Some(now.duration_since(since) / 8),
        PodState::Starting { .. } if runner.unplaced.is_some() => None,
        PodState::Starting { .. } => Some(patience(pool) / 2),
        PodState::Leaving { busy: false, since, .. } if is_running && now < lingers_at(pool, since) + BRISK * 2 => {
            Some(BRISK)
        }
        _ => None,
    }
}
