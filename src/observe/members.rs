//! Gives each of the pool's pods its one state.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    Clock, Inputs, Member, Memory, Outdated, Sight, State, Trouble, WhichSet, history,
    track::{Activity, Birth, Lineage, Track},
};
use crate::{
    crd::Registration,
    pod::{Life, Obstacle, Owner, PodFacts},
    pool::{Pool, names::Origin},
};

/// How long a patch counts as made while the watch does not show it.
const PATCH_LAG: SignedDuration = SignedDuration::from_secs(10);
/// How long a JIT config's Secret may be missing when we did not write it ourselves.
const CONFIG_LAG: SignedDuration = SignedDuration::from_secs(15);
/// GitHub drops an ephemeral runner as its job ends. Its container ends, and is seen to, within this time.
const LAST_STEPS: SignedDuration = SignedDuration::from_secs(20);
/// How long a running container ordinarily takes to bring its runner online. It is under the default period.
const ORDINARY_REGISTRATION: SignedDuration = SignedDuration::from_secs(45);
/// How long an ordinary start takes at most.
const ORDINARY_START: SignedDuration = SignedDuration::from_mins(2);

/// How long a pod may wait without an error before that counts against the pool.
pub fn patience(pool: &Pool) -> SignedDuration {
    (pool.startup_timeout / 2).min(ORDINARY_START)
}

pub(super) fn observe(pool: &Pool, inputs: &Inputs, memory: &mut Memory, clock: &Clock) -> Vec<Member> {
    let now = clock.now;
    let pods: Vec<_> = inputs.pods.iter().filter(|pod| belongs(pool, pod)).collect();
    history::update(pool, &pods, inputs, memory, now);

    let registry = pool.registry();
    for track in memory.tracks.values_mut() {
        let abandoned = track.registry != registry
            && inputs.registries.get(&track.registry).is_none_or(|view| view.reading.is_refused());
        track.unreadable_since = abandoned.then(|| track.unreadable_since.unwrap_or(now));
    }
    let joined = || pods.iter().filter_map(|pod| Some((*pod, memory.tracks.get(&pod.name)?)));
    // One pod of each lineage carries the note, and hands it on when it leaves.
    let stays = |pod: &PodFacts| !pod.terminating && !pod.life.is_over();
    let mut noted: BTreeSet<&Lineage> =
        joined().filter(|(pod, track)| track.match_is_noted && stays(pod)).map(|(_, track)| &track.lineage).collect();
    let members = joined().map(|(pod, track)| Member {
        should_note_match: track.was_matched
            && !track.registration.is_ephemeral()
            && stays(pod)
            && noted.insert(&track.lineage),
        ..member(pool, pod, track, inputs, memory, clock)
    });
    members.collect()
}

/// The pool label alone proves nothing: anyone can put it on a pod.
fn belongs(pool: &Pool, pod: &PodFacts) -> bool {
    match &pod.owner {
        Owner::Pool { name, .. } => **name == pool.key.name,
        Owner::None => match pool.names.origin(&pod.name) {
            Origin::ThisNamespace { stem } => pool.names.stems().contains(&stem),
            origin => origin == Origin::Garo,
        },
        Owner::Other => false,
    }
}

fn member(pool: &Pool, pod: &Arc<PodFacts>, track: &Track, inputs: &Inputs, memory: &Memory, clock: &Clock) -> Member {
    let revision = match &pod.stamp {
        Some(stamp) => Some(&*stamp.revision),
        None => Some(&*pool.revision).filter(|_| track.registration == pool.registration),
    };
    let created_at = match track.birth {
        Birth::Witnessed => track.first_seen,
        Birth::Unknown => pod.created_at.min(track.first_seen),
    };
    let is_recent = |patched_at: Timestamp| !clock.has_reached(patched_at + PATCH_LAG);
    let has_working_hook = pod.has_guard_hook
        && !pool.drain_timeout.is_zero()
        && revision.is_none_or(|revision| !memory.broken_hooks.contains(revision));
    let mut member = Member {
        pod: pod.clone(),
        state: State::Busy,
        runner: track.runner.clone(),
        registry: track.registry.clone(),
        registration: track.registration,
        created_at,
        sight: sight(track, inputs),
        needs_adoption: (pod.stamp.is_none() || pod.owner == Owner::None) && !track.adopted_at.is_some_and(is_recent),
        guarded: has_working_hook && pod.grace_period >= pool.drain_timeout,
        has_working_hook,
        outdated: if revision != Some(&*pool.revision) {
            Some(Outdated::Revision)
        } else {
            pool.max_runner_age.filter(|age| clock.has_reached(created_at + *age)).map(|_| Outdated::Age)
        },
        name_is_trusted: track.registration.is_ephemeral() || memory.matched.contains(&track.lineage),
        should_note_match: false,
        is_established: track.stayed_idle || track.was_busy(),
        set: (track.registration == Registration::ScaleSet).then(|| {
            let is_current =
                track.registry == pool.registry() && pod.scale_set.as_deref() == pool.scale_set().as_deref();
            if is_current { WhichSet::Current } else { WhichSet::Former }
        }),
        reuses_disk: pod.restarts_in_place && (pod.declares_ephemeral || track.was_ephemeral),
        job: track.job.as_deref().cloned(),
        job_is_over: track.job_is_over,
        marking: match track.marked {
            Some((marking, at)) if marking != pod.marks.marking() && is_recent(at) => marking,
            _ => pod.marks.marking(),
        },
    };
    // Under a name of its own it may be in a job, which only the guard would protect.
    let may_time_out = member.name_is_trusted || (member.guarded && !memory.matched.is_empty());
    member.state = state(pool, &member, track, may_time_out, clock);
    member
}

fn sight(track: &Track, inputs: &Inputs) -> Sight {
    match (track.unreadable_since, inputs.current_listing(&track.registry)) {
        (Some(since), _) => Sight::Abandoned { since },
        (None, None) => Sight::Lost,
        // Either the listing is older than the pod, or it is the first to lack the runner.
        (None, Some(_)) if track.read_at == Timestamp::MIN || (track.misses > 0 && !track.is_absent()) => {
            Sight::Doubtful
        }
        (None, Some(_)) => Sight::Current(track.read_at),
    }
}

fn state(pool: &Pool, member: &Member, track: &Track, may_time_out: bool, clock: &Clock) -> State {
    let pod = &member.pod;
    // A container that is known to be dead overrules GitHub, whose flags can outlive it by hours.
    let can_work = matches!(pod.life, Life::Running | Life::Pending(_));
    let is_busy = can_work && matches!(track.activity, Activity::Busy { .. });

    let stopped = pod.terminating || track.stop_requested;
    if stopped || matches!(&pod.owner, Owner::Pool { uid, .. } if **uid != pool.uid) {
        // So does going offline, for a pod whose node may never confirm its end.
        return State::Leaving {
            busy: is_busy && track.is_connected(),
            since: track.leaving_since.unwrap_or(clock.now),
            stopped,
        };
    }
    if pod.life.is_over() {
        return Trouble::of_ended(&pod.life).map_or(State::Finished, State::Failed);
    }
    let is_current = matches!(member.sight, Sight::Current(_));
    let is_ending = || track.last_busy.is_some_and(|seen| !clock.has_reached(seen + LAST_STEPS));
    if track.registration.is_ephemeral() && track.is_absent() && is_current && !is_ending() {
        return State::Failed(Trouble::RegistrationGone);
    }
    match track.activity {
        _ if is_busy => State::Busy,
        Activity::Idle { since, readings } if can_work => State::Idle { since, readings },
        _ => not_online(pool, member, track, may_time_out, clock),
    }
}

fn not_online(pool: &Pool, member: &Member, track: &Track, may_time_out: bool, clock: &Clock) -> State {
    let life = &member.pod.life;
    let offline_since = match track.activity {
        Activity::Offline { since } => since,
        Activity::Idle { .. } | Activity::Busy { .. } => track.down_since.unwrap_or(clock.now),
    };
    let since = offline_since.max(track.running_since.unwrap_or(offline_since));
    // Measured between readings, so that no time passes while GitHub cannot be read.
    let seen_for = |start: Timestamp| match member.sight {
        Sight::Current(read_at) => read_at.duration_since(start),
        _ => SignedDuration::MIN,
    };
    if *life == Life::Pending(Obstacle::ConfigAwaited)
        && track.birth == Birth::Unknown
        && clock.has_reached(since + CONFIG_LAG)
    {
        return State::Failed(Trouble::ConfigLost);
    }
    let (trouble, is_plain) = match life {
        Life::Pending(obstacle) => {
            (Trouble::NotStarting(obstacle.clone()), !matches!(obstacle, Obstacle::None | Obstacle::ConfigAwaited))
        }
        Life::Restarting(exit) if exit.is_clean() && member.reuses_disk && track.proven => (Trouble::NotOnline, false),
        Life::Restarting(exit) if exit.is_clean() => (Trouble::EndedWithoutJob, false),
        Life::Restarting(exit) => (Trouble::Crashed(*exit), true),
        _ if may_time_out => (Trouble::NotOnline, false),
        _ => (Trouble::NeverMatched, false),
    };
    // It may be working under another name. Yet a corrected template must replace it, even with no room beside it.
    let is_kept = trouble == Trouble::NeverMatched && member.outdated != Some(Outdated::Revision);
    if seen_for(offline_since) >= pool.startup_timeout && !is_kept {
        return State::Failed(trouble);
    }
    // The kubelet makes a container that ends after each job wait ever longer. That is no fault.
    let between_jobs = member.reuses_disk && track.was_matched && !is_plain;
    let usual = if *life == Life::Running { ORDINARY_REGISTRATION.min(patience(pool)) } else { patience(pool) };
    let worth_a_word = is_plain || (seen_for(since) >= usual && !between_jobs);
    State::Starting { since, trouble: worth_a_word.then_some(trouble) }
}
