//! What the operator keeps of a live pod.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};

use super::{
    ContainerState, Deletion, Disruption, Exit, Obstacle, RUNNER_CONTAINER, Report, Requests, RunnerResources,
    SidecarExit, Wait, WatchedPod, guard, job_hooks,
    marks::{self, Marks},
    secrets::JIT_CONFIG_KEY,
    wire::Container,
};
use crate::{
    crd::{GithubActionRunner, Registration, keys},
    github::{RunnerScope, scale_set::Job},
    pool::{Placement, Pool, container_jobs::REQUIRE_VARIABLE, patterns::hash_in},
};

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub name: Arc<str>,
    pub uid: String,
    pub resource_version: String,
    /// The value of the pool label. Empty if the pod has none.
    pub pool_label: Arc<str>,
    pub owner: Owner,
    pub created_at: Timestamp,
    /// `None` on a pod of garo's that is not yet adopted.
    pub stamp: Option<Stamp>,
    pub scale_set: Option<Arc<str>>,
    /// Whether a runner was once seen with the pod's name.
    pub noted_as_matched: bool,
    pub marks: Marks,
    /// The pod's job, as its annotations name it.
    pub job: Option<Box<Job>>,
    pub wait: Option<Box<Wait>>,
    /// What the job hooks said of the job, once the runner container has ended.
    pub report: Option<Box<Report>>,
    pub has_job_hooks: bool,
    /// The hash of the `allowJobs` that it enforces.
    pub allow_jobs: Option<Box<str>>,
    /// That of the rules of its cache. `None` if it mounts its volume's files as they are, or has no cache.
    pub cache_rules: Option<Box<str>>,
    pub placement: Placement,
    pub node: Option<Arc<str>>,
    pub requests: Requests,
    pub runner_resources: RunnerResources,
    pub container: ContainerState,
    /// When the runner container ended, by its node's clock.
    pub exited_at: Option<Timestamp>,
    pub sidecar_exit: Option<Box<SidecarExit>>,
    pub disruption: Option<Disruption>,
    pub deletion: Option<Deletion>,
    /// The end of a grace period that began while the runner container ran.
    pub drain_deadline: Option<Timestamp>,
    /// Since when the pod has been kept for its logs, by the wall clock.
    pub kept_since: Option<Timestamp>,
    /// Whether every container has ended for good, sidecars too.
    pub has_ended: bool,
    /// Whether the pod is known to have got past the mounting of its volumes.
    pub has_mounted_volumes: bool,
    pub ready: bool,
    /// Whether the pod's node has stopped reporting, so that its status is only the last that was known.
    pub is_unreachable: bool,
    /// When the node controller found that, by its clock. The watch can show it much later.
    pub unreachable_since: Option<Timestamp>,
    pub terminating: bool,
    pub has_garo_finalizer: bool,
    pub has_guard_hook: bool,
    pub grace_period: SignedDuration,
    /// Whether the kubelet starts the runner container again, on the same disk, when it ends well.
    pub restarts_in_place: bool,
    /// Whether the variables of the common images make the runner take one job only.
    pub declares_ephemeral: bool,
    /// Whether its runner is sure to refuse a job without `container:`. `None` if it is told nothing of that, as in
    /// the pods of release a1ccd4b.
    pub requires_job_container: Option<bool>,
    pub has_jit_config: bool,
    /// How often the runner container had been restarted when it last ended, unless it ended well.
    pub last_crash: Option<(u32, Exit)>,
    /// Whether the kubelet found the runner container gone when it last ended, as after a reboot.
    pub has_vanished: bool,
}

/// The pod's controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    None,
    Pool { uid: Arc<str>, name: Arc<str> },
    Other,
}

/// What the operator noted on a pod that it made or adopted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub revision: Arc<str>,
    pub registration: Registration,
    pub scope: RunnerScope,
    pub runner_id: Option<u64>,
}

impl From<&WatchedPod> for PodFacts {
    fn from(pod: &WatchedPod) -> Self {
        let runner_name = pod.annotations().get(keys::RUNNER_CONTAINER).map_or(RUNNER_CONTAINER, String::as_str);
        let containers = &pod.spec.containers;
        let runner = containers.iter().find(|container| container.name == runner_name).or(containers.first());
        let status =
            runner.and_then(|runner| pod.status.container_statuses.iter().find(|status| status.name == runner.name));
        let last_exit = status.and_then(|status| match (&status.state.terminated, &status.last_state.terminated) {
            (Some(now), _) => Some((status.restart_count, Exit::of(now))),
            (None, last) => {
                let restarted = u32::from(status.state.running.is_some());
                Some((status.restart_count.saturating_sub(restarted), Exit::of(last.as_ref()?)))
            }
        });
        let last_end =
            status.and_then(|status| status.state.terminated.as_ref().or(status.last_state.terminated.as_ref()));
        let variable = |name| runner?.variable(name);
        let container = ContainerState::of(pod, status);
        let deletion = Deletion::of(pod);
        let unready = pod.status.condition("Ready", "False");
        let drain_deadline = match deletion {
            Some(Deletion::Graceful { deadline }) if !container.is_over() => Some(deadline),
            _ => None,
        };
        Self {
            name: pod.name_any().into(),
            uid: pod.uid().unwrap_or_default(),
            resource_version: pod.resource_version().unwrap_or_default(),
            pool_label: pod.pool_label().into(),
            owner: owner(pod),
            created_at: pod.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            stamp: stamp(pod),
            scale_set: pod.annotations().get(keys::SCALE_SET).map(|set| set.as_str().into()),
            noted_as_matched: pod.annotations().contains_key(keys::MATCHED),
            marks: Marks::read(pod.labels(), pod.annotations()),
            job: marks::job(pod.annotations()).map(Box::new),
            wait: pod.annotations().get(keys::JOB_WAIT).and_then(|wait| wait.parse().ok()).map(Box::new),
            report: status.and_then(|status| Report::of(status.state.terminated.as_ref()?)).map(Box::new),
            has_job_hooks: runner.is_some_and(Container::has_job_hooks),
            allow_jobs: variable(job_hooks::RULES_VARIABLE).map(|rules| hash_in(rules).into()),
            cache_rules: variable(job_hooks::CACHE_VARIABLE).map(|rules| hash_in(rules).into()),
            placement: if pod.labels().contains_key(keys::FALLBACK) { Placement::Fallback } else { Placement::Primary },
            node: pod.spec.node_name.as_deref().map(Arc::from),
            requests: Requests::of(&pod.spec),
            runner_resources: runner.map(RunnerResources::of).unwrap_or_default(),
            container,
            exited_at: status.and_then(|status| status.state.terminated.as_ref()?.finished_at),
            sidecar_exit: status.and_then(|runner| SidecarExit::of(pod, runner)).map(Box::new),
            disruption: Disruption::of(pod),
            deletion,
            drain_deadline,
            kept_since: pod.annotations().get(keys::KEPT_SINCE).and_then(|time| time.parse().ok()),
            has_ended: matches!(pod.status.phase.as_str(), "Succeeded" | "Failed"),
            has_mounted_volumes: pod.status.condition("PodReadyToStartContainers", "True").is_some()
                || pod.status.all_containers().any(|it| it.state.running.is_some() || it.state.terminated.is_some()),
            ready: pod.status.condition("Ready", "True").is_some(),
            is_unreachable: is_unreachable(pod),
            unreachable_since: unready.filter(|_| is_unreachable(pod)).and_then(|it| it.last_transition_time),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            has_garo_finalizer: pod.finalizers().iter().any(|finalizer| finalizer == keys::GARO_FINALIZER),
            has_guard_hook: runner.is_some_and(|runner| guard::is_in(&runner.lifecycle)),
            grace_period: SignedDuration::from_secs(
                pod.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
            ),
            restarts_in_place: matches!(pod.spec.restart_policy.as_deref(), None | Some("Always")),
            requires_job_container: runner.and_then(requires_job_container),
            declares_ephemeral: runner.is_some_and(declares_ephemeral),
            has_jit_config: variable(JIT_CONFIG_KEY).or(variable(job_hooks::WITHHELD_CONFIG_VARIABLE)).is_some(),
            last_crash: last_exit.filter(|(_, exit)| !exit.is_clean()),
            has_vanished: last_end
                .is_some_and(|end| matches!(end.reason.as_str(), "Unknown" | "ContainerStatusUnknown")),
        }
    }
}

impl PodFacts {
    /// Whether the pod may run a job's steps beside the token of the container hooks.
    pub fn may_expose_token(&self, pool: &Pool) -> bool {
        self.requires_job_container.map_or(pool.container_jobs.is_some(), |is_required| !is_required)
    }

    /// Whether the pod runs a runner, or still may.
    pub fn is_live(&self) -> bool {
        !self.terminating && !self.container.is_over()
    }

    pub fn has_node(&self) -> bool {
        self.node.is_some()
            || !matches!(
                self.container,
                ContainerState::Pending(Obstacle::None | Obstacle::Gated(_) | Obstacle::Unschedulable(_))
            )
    }

    pub fn out_of_memory(&self) -> Option<(u32, Exit)> {
        self.last_crash.filter(|(_, exit)| exit.out_of_memory)
    }

    /// Keeps what `earlier` showed, since a pod's later states do not tell whether its deletion, its runner's end
    /// or a sidecar's came first.
    pub fn remember(&mut self, earlier: &Self) {
        if earlier.uid == self.uid {
            self.drain_deadline = self.drain_deadline.or(earlier.drain_deadline);
            self.sidecar_exit = self.sidecar_exit.take().or_else(|| earlier.sidecar_exit.clone());
        }
    }

    /// Most pods of a pool have the same labels and annotations, so they share the text. Thousands of copies would add
    /// up.
    pub fn share_text_with(&mut self, sibling: &Self) {
        fn share<T: Clone + PartialEq>(own: &mut T, siblings: &T) {
            if own == siblings {
                own.clone_from(siblings);
            }
        }
        share(&mut self.pool_label, &sibling.pool_label);
        share(&mut self.node, &sibling.node);
        share(&mut self.owner, &sibling.owner);
        share(&mut self.scale_set, &sibling.scale_set);
        if let (Some(own), Some(siblings)) = (&mut self.stamp, &sibling.stamp) {
            share(&mut own.revision, &siblings.revision);
            share(&mut own.scope, &siblings.scope);
        }
    }

    /// The pod as it would be if it still had the annotations of `known`. It is the same `Arc` if it has.
    pub(crate) fn with_stamp_of(self: &Arc<Self>, known: &Self) -> Arc<Self> {
        let Some(stamp) = &known.stamp else { return self.clone() };
        let runner_id = self.stamp.as_ref().and_then(|own| own.runner_id).or(stamp.runner_id);
        let is_alike = |own: &Stamp| {
            own.revision == stamp.revision && own.registration == stamp.registration && own.scope == stamp.scope
        };
        if self.stamp.as_ref().is_some_and(is_alike) && self.scale_set == known.scale_set {
            return self.clone();
        }
        let stamp = Some(Stamp { runner_id, ..stamp.clone() });
        Self { stamp, scale_set: known.scale_set.clone(), ..Self::clone(self) }.into()
    }
}

/// The node controller turns `Ready` off and leaves the rest. A readiness gate does so too, but gives a message.
fn is_unreachable(pod: &WatchedPod) -> bool {
    let status = &pod.status;
    let is_unready = status.condition("Ready", "False").is_some_and(|ready| ready.message.is_empty());
    status.phase == "Unknown" || (is_unready && status.condition("ContainersReady", "True").is_some())
}

fn owner(pod: &WatchedPod) -> Owner {
    match pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        None => Owner::None,
        Some(owner) if owner.kind == GithubActionRunner::kind(&()) => {
            Owner::Pool { uid: owner.uid.as_str().into(), name: owner.name.as_str().into() }
        }
        Some(_) => Owner::Other,
    }
}

fn stamp(pod: &WatchedPod) -> Option<Stamp> {
    let note = |key| pod.annotations().get(key);
    let registration = note(keys::REGISTRATION)?.parse().ok()?;
    Some(Stamp {
        revision: note(keys::REVISION)?.as_str().into(),
        registration,
        scope: RunnerScope::new(note(keys::SCOPE)?.clone(), registration),
        runner_id: note(keys::RUNNER_ID).and_then(|id| id.parse().ok()),
    })
}

fn requires_job_container(runner: &Container) -> Option<bool> {
    runner.variable(REQUIRE_VARIABLE).map(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

fn declares_ephemeral(runner: &Container) -> bool {
    runner.env.iter().any(|variable| match variable.name.as_str() {
        // myoung34's image takes any value for yes, even "false".
        "EPHEMERAL" => !variable.value.is_empty(),
        "ACTIONS_RUNNER_INPUT_EPHEMERAL" => variable.value.eq_ignore_ascii_case("true"),
        _ => false,
    })
}
