//! Gives each of the pool's pods its one state.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use super::{
    Runners,
    alteration::{Alteration, SentPatch},
    failure::PodFailure,
    history,
    pod_record::{Creator, PodRecord},
    progress::{Pickup, Startup},
    runner_pod::{Outdated, PodState, RunnerPod, Unfit, Unplaced, Visibility, WhichSet},
    runner_record::Activity,
    templates::{Lineage, Templates},
};
use crate::{
    clock::Instant,
    crd::Registration,
    github::poller::Reading,
    pod::{ContainerState, Obstacle, Owner, PodFacts},
    pool::{AllowJobs, Cache, Mode, Pool, patterns::hash_in},
    reconcile::{
        context::{Clock, Context},
        observed::Observed,
    },
};

/// Kueue gates every pod for a moment.
pub(crate) const ORDINARY_ADMISSION: SignedDuration = SignedDuration::from_secs(3);
/// How long a JIT config's Secret may be missing when this process did not write it.
const CONFIG_LAG: SignedDuration = SignedDuration::from_secs(15);
/// GitHub drops an ephemeral runner as its job ends. Its container ends, and is seen to, within this time.
const LAST_STEPS: SignedDuration = SignedDuration::from_secs(20);
/// How long a running container ordinarily takes to bring its runner online. It is under the default period.
const ORDINARY_REGISTRATION: SignedDuration = SignedDuration::from_secs(45);
/// How long an ordinary start takes at most.
const ORDINARY_START: SignedDuration = SignedDuration::from_mins(2);
/// With less grace than this, a hook protects a job less well than deregistering its runner first does.
const MIN_GRACE_FOR_A_JOB: SignedDuration = SignedDuration::from_mins(10);

/// How long a pod may wait without an error before that counts against the pool.
pub(crate) fn patience(pool: &Pool) -> SignedDuration {
    (pool.startup_timeout / 2).min(ORDINARY_START)
}

pub(super) fn runner_pods(context: Context, pods: &[Arc<PodFacts>], state: &mut Runners) -> Vec<RunnerPod> {
    let Context { pool, clock, observed, .. } = context;
    let own_scope = pool.runner_scope();
    for record in state.pods.values_mut() {
        let is_abandoned = record.scope != own_scope && observed.reading(&record.scope).is_none_or(Reading::is_refused);
        record.unreadable_since = if is_abandoned { record.unreadable_since.or(Some(clock.now)) } else { None };
    }
    if state.templates.has_failed_starts() {
        state.pods.values().filter_map(|record| history::lasts_at(record)).for_each(|at| clock.requeue_at(at));
    }
    let recorded = || pods.iter().filter_map(|pod| Some((pod, state.pods.get(&pod.name)?)));
    // One pod of each lineage has the annotation that records a match. When it leaves, another gets the annotation.
    let stays = |pod: &PodFacts| !pod.terminating && !pod.container.is_over();
    let with_note = recorded().filter(|(pod, record)| record.runner.match_is_noted() && stays(pod));
    let mut noted: BTreeSet<&Lineage> = with_note.map(|(_, record)| &record.lineage).collect();
    let runners = recorded().map(|(pod, record)| RunnerPod {
        should_note_match: record.runner.was_matched()
            && !record.runner.registration.is_ephemeral()
            && stays(pod)
            && noted.insert(&record.lineage),
        ..joined(context, record, &state.templates)
    });
    runners.collect()
}

fn joined(context: Context, record: &PodRecord, templates: &Templates) -> RunnerPod {
    let Context { pool, clock, observed, actions } = context;
    let pod = &record.facts;
    let registration = record.runner.registration;
    let revision = match &pod.stamp {
        // The pod's name has another namespace's tag, so its runner would not be known again as an orphan.
        Some(_) if record.alteration == Some(Alteration::Restored) => None,
        // An earlier release made the pod, with the same revision, and it would run a step beside the hooks' token.
        Some(_)
            if pool.container_jobs.is_some()
                && record.creator == Creator::Unknown
                && pod.requires_job_container.is_none() =>
        {
            None
        }
        Some(stamp) => Some(&*stamp.revision),
        None if registration == pool.registration => Some(&*pool.revision),
        None => None,
    };
    let is_current = revision.is_some_and(|revision| pool.template_of(revision).is_some());
    let created_at = match record.creator {
        Creator::ThisProcess | Creator::Throttled | Creator::Unconfirmed => record.first_seen,
        Creator::Unknown => Instant::presume(pod.created_at).min(record.first_seen),
    };
    let is_recent = |patch: SentPatch| !clock.has_come(patch.expires_at());
    let too_old_at = pool.max_runner_age.filter(|_| is_current).map(|age| created_at + age);
    too_old_at.inspect(|at| clock.requeue_at(*at));
    let lacks_identity = pod.stamp.is_none()
        || pod.owner == Owner::None
        || matches!(record.alteration, Some(Alteration::Label | Alteration::Annotations));
    let has_working_hook = pod.has_guard_hook
        && !pool.drain_timeout.is_zero()
        && revision.is_none_or(|revision| !templates.broken_hooks.contains(revision));
    // A grace period that the template does not set is the `drainTimeout` of when the pod was made.
    let has_earlier_drain_timeout =
        is_current && !revision.map_or(pool, |revision| pool.for_revision(revision)).template_sets_grace;
    let grace_is_for_a_job =
        has_earlier_drain_timeout || pod.grace_period >= pool.drain_timeout.min(MIN_GRACE_FOR_A_JOB);
    let is_canary = revision.is_some_and(|revision| pool.is_canary(revision));
    // A template is the last working one only if one of its runners has been online.
    let is_of_last_working = pool.canary.is_some() && is_current && !is_canary && record.lineage != Lineage::Garo;
    let mut joined = RunnerPod {
        pod: pod.clone(),
        state: PodState::Busy,
        runner: record.runner.last.clone(),
        scope: record.scope.clone(),
        registration,
        created_at,
        placement: record.placement(pool),
        unplaced: record.unplaced.map(|it| it.what),
        is_probe: false,
        is_canary,
        visibility: visibility(record, observed),
        needs_adoption: lacks_identity && !record.adopted.is_some_and(is_recent),
        alteration: record.alteration,
        stays_altered: record.alteration.is_some_and(Alteration::is_final)
            || (lacks_identity && record.adopted.is_some_and(|patch| patch.repeats > 0)),
        stall: None,
        // A template can carry the annotation too.
        kept_since: record.kept_since.filter(|_| pod.container.is_over()),
        is_being_removed: actions.is_removing(&pod.name),
        guarded: has_working_hook && pod.grace_period >= pool.drain_timeout,
        relies_on_hook: has_working_hook && grace_is_for_a_job,
        outdated: if !is_current {
            Some(Outdated::Revision)
        } else if too_old_at.is_some_and(|at| clock.now >= at) {
            Some(Outdated::Age)
        } else {
            None
        },
        unfit: unfit(revision.map_or(pool, |revision| pool.for_revision(revision)), record, is_current),
        name_is_trusted: registration.is_ephemeral()
            || is_of_last_working
            || templates.has_matched(pool, &record.lineage),
        should_note_match: false,
        is_established: record.pickup != Pickup::Undecided,
        set: (registration == Registration::ScaleSet).then(|| {
            let is_current =
                record.scope == pool.runner_scope() && pod.scale_set.as_deref() == pool.scale_set().as_deref();
            if is_current { WhichSet::Current } else { WhichSet::Former }
        }),
        reuses_disk: pod.restarts_in_place && (pod.declares_ephemeral || record.runner.was_ephemeral),
        job: record.runner.job().cloned(),
        wait: record.wait.clone(),
        job_is_over: record.runner.job_is_over(),
        has_outlived_job: record.has_no_job || (record.runner.was_busy() && record.runner.is_absent()),
        marking: match record.marked {
            Some((marking, patch)) if marking != pod.marks.marking() && is_recent(patch) => marking,
            _ => pod.marks.marking(),
        },
    };
    // If its runner has another name than the pod, it may be in a job that only the guard would protect.
    let may_time_out = joined.name_is_trusted || (joined.guarded && !templates.matched.is_empty());
    joined.state = pod_state(pool, &joined, record, may_time_out, clock);
    joined
}

fn unfit(pool: &Pool, record: &PodRecord, is_current: bool) -> Option<Unfit> {
    // With older rules the pod would run a job that the pool refuses, or refuse one that it allows.
    let rules = pool.allow_jobs.as_ref().map(AllowJobs::text).map(hash_in);
    // The cache's rules are no part of the revision. A pod that admission has altered would be replaced for ever.
    let cache_rules = pool.cache.as_ref().and_then(Cache::rules).map(hash_in);
    let has_other_cache_rules = pool.cache.is_some()
        && record.facts.cache_rules.as_deref() != cache_rules
        && record.alteration != Some(Alteration::JobHooks);
    let has_other_rules = !is_current && record.facts.allow_jobs.as_deref() != rules;
    if has_other_rules || has_other_cache_rules {
        return Some(if has_other_rules && rules.is_some() { Unfit::BreaksRules } else { Unfit::OtherRules });
    }
    (record.has_lost_sidecar && pool.mode != Mode::Paused).then_some(Unfit::LostSidecar)
}

fn visibility(record: &PodRecord, observed: &Observed) -> Visibility {
    let read_at = record.runner.read_at();
    match (record.unreadable_since, observed.current_listing(&record.scope)) {
        (Some(since), _) => Visibility::Abandoned { since },
        (None, None) => Visibility::Lost,
        (None, Some(_)) if read_at == Instant::MIN => Visibility::Unlisted,
        (None, Some(_)) if record.runner.is_in_doubt() => Visibility::Doubtful,
        (None, Some(_)) => Visibility::Current(read_at),
    }
}

fn pod_state(pool: &Pool, joined: &RunnerPod, record: &PodRecord, may_time_out: bool, clock: &Clock) -> PodState {
    let pod = &joined.pod;
    let runner = &record.runner;
    // A container that is known to be dead overrules GitHub, whose flags can outlive it by hours.
    let can_work = matches!(pod.container, ContainerState::Running | ContainerState::Pending(_));
    let is_busy = can_work && runner.is_busy();

    let stopped = record.termination.is_requested() || pod.terminating;
    if stopped || matches!(&pod.owner, Owner::Pool { uid, .. } if **uid != pool.uid) {
        return PodState::Leaving {
            // A lost node never confirms the end of its pods, so a runner that goes offline counts as no longer busy.
            busy: is_busy && runner.is_connected() && !record.has_no_job,
            since: record.termination.idle_since().unwrap_or(clock.now),
            stopped,
        };
    }
    if pod.container.is_over() {
        return PodFailure::of_ended(&pod.container).map_or(PodState::Finished, PodState::Failed);
    }
    let is_current = matches!(joined.visibility, Visibility::Current(_));
    if runner.registration.is_ephemeral() && runner.is_absent() && is_current {
        // A JIT runner's whole job can fall between two listings, and the kubelet may have yet to show any of it.
        let may_have_run = runner.registration == Registration::Jit && pod.has_node();
        match runner.last_busy.max(runner.absent_since.filter(|_| may_have_run)).map(|seen| seen + LAST_STEPS) {
            Some(ends_by) if clock.now < ends_by => clock.requeue_at(ends_by),
            _ => return PodState::Failed(PodFailure::RegistrationGone),
        }
    }
    match runner.activity {
        _ if is_busy => PodState::Busy,
        Activity::Idle { since, readings } if can_work => PodState::Idle { since, readings },
        _ => not_online(pool, joined, record, may_time_out, clock),
    }
}

fn not_online(pool: &Pool, joined: &RunnerPod, record: &PodRecord, may_time_out: bool, clock: &Clock) -> PodState {
    let container = &joined.pod.container;
    // Waiting for a node is no failure to start.
    if let (Some(unplaced), ContainerState::Pending(obstacle)) = (record.unplaced, container) {
        if unplaced.what == Unplaced::Gated {
            // From that time on, the pool's status reports the wait.
            clock.requeue_at(unplaced.since + ORDINARY_ADMISSION);
        }
        // The scheduler refuses every pod whose claim is still being made or bound.
        let has_unbound_claim =
            matches!(obstacle, Obstacle::Unschedulable(why) if why.to_lowercase().contains("persistentvolumeclaim"));
        let bound_by = has_unbound_claim.then(|| unplaced.since + patience(pool));
        bound_by.inspect(|at| clock.requeue_at(*at));
        let awaits_claim = bound_by.is_some_and(|at| clock.now < at);
        let is_trouble = unplaced.what == Unplaced::Unschedulable && !awaits_claim;
        let trouble = is_trouble.then(|| PodFailure::NotStarting(obstacle.clone()));
        return PodState::Starting { since: unplaced.since, trouble };
    }
    let offline_since = match record.runner.activity {
        Activity::Offline { since } => since.max(record.last_unplaced),
        Activity::Idle { .. } | Activity::Busy { .. } => record.container_timer.restarting_since().unwrap_or(clock.now),
    };
    let since = offline_since.max(record.container_timer.running_since().unwrap_or(offline_since));
    // This is measured between readings, so that no time passes while GitHub cannot be read.
    let seen_for = |start: Instant| match joined.visibility {
        Visibility::Current(read_at) => read_at.duration_since(start),
        _ => SignedDuration::MIN,
    };
    if *container == ContainerState::Pending(Obstacle::ConfigAwaited) && record.creator != Creator::ThisProcess {
        if clock.now >= since + CONFIG_LAG {
            let was_throttled = record.creator == Creator::Throttled;
            return PodState::Failed(if was_throttled { PodFailure::ConfigThrottled } else { PodFailure::ConfigLost });
        }
        clock.requeue_at(since + CONFIG_LAG);
    }
    let failure = match container {
        ContainerState::Pending(obstacle) => PodFailure::NotStarting(obstacle.clone()),
        ContainerState::Restarting(exit) if !exit.is_clean() => PodFailure::Crashed(*exit),
        ContainerState::Restarting(_) if joined.reuses_disk && record.startup >= Startup::Proven => {
            PodFailure::NotOnline
        }
        ContainerState::Restarting(_) => PodFailure::EndedWithoutJob,
        _ if may_time_out => PodFailure::NotOnline,
        _ => PodFailure::NeverMatched,
    };
    // The pod's runner may be working under another name. Yet a corrected template must replace the pod, even in a full
    // pool, and so must the last working one.
    let has_successor = joined.is_canary || joined.outdated == Some(Outdated::Revision);
    let is_kept = failure == PodFailure::NeverMatched && !has_successor;
    if seen_for(offline_since) >= pool.startup_timeout && !is_kept {
        return PodState::Failed(failure);
    }
    // The kubelet makes a container that ends after each job wait ever longer. That is no fault.
    let is_between_jobs = joined.reuses_disk && record.runner.was_matched();
    let has_error = match &failure {
        PodFailure::NotStarting(obstacle) => !matches!(obstacle, Obstacle::None | Obstacle::ConfigAwaited),
        PodFailure::EndedWithoutJob => !joined.reuses_disk,
        other => matches!(other, PodFailure::Crashed(_)),
    };
    let usual =
        if *container == ContainerState::Running { ORDINARY_REGISTRATION.min(patience(pool)) } else { patience(pool) };
    let is_late = seen_for(since) >= usual && !is_between_jobs;
    PodState::Starting { since, trouble: (has_error || is_late).then_some(failure) }
}
