//! What really goes on in a pod: its container, the runner program in it, and the job guard.

use std::{ops::RangeInclusive, sync::Arc};

use gar_operator::pod::{ContainerState, Deletion, Disruption, Exit, Obstacle, PodFacts};
use serde_json::Value;

use crate::{
    api_server::{drop_nulls, facts_of, uid_of},
    faults::Fault,
    github::Job,
    job_hooks::Inside,
    model::{MINUTE, Millis, Model, Name, SECOND, SiteId},
    spec::{Image, Kind, Shape},
    volumes::Defect,
};

pub struct Pod {
    pub site: SiteId,
    /// Pods are numbered in the order of their creation.
    pub number: u64,
    /// Its metadata and spec as they were written.
    pub object: Value,
    /// What the API server says of it: the object, and what has been reported of it since.
    pub facts: Arc<PodFacts>,
    pub shape: Shape,
    /// The shape that it stands in for: garo's pods are adopted as they are.
    pub counts_as: Shape,
    pub has_hook: bool,
    pub is_deaf: bool,
    pub has_had_job: bool,
    /// Whether its worker has outlived its job, so that the hook waits for it.
    is_hung: bool,
    /// From a backup. Its runner may be the original's, and is not deregistered.
    pub is_restored: bool,
    pub program: Program,
    pub job: Option<Job>,
    /// Of its last job.
    pub event: &'static str,
    /// The number of what the container hooks made for its last job.
    pub job_objects: Option<u64>,
    pub inside: Inside,
    pub claim: Option<Name>,
    /// That of its volume.
    pub defect: Option<Defect>,
    pub stop: Option<Stop>,
    /// Counts the container's ends, each of which cancels whatever it was about to do.
    run: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    NotRunning,
    /// It runs, and has no working connection to GitHub.
    Unconnected,
    Listening,
    /// The node is gone, and nobody will report on the pod again.
    Lost,
}

#[derive(Clone, Copy)]
pub struct Stop {
    pub grace: Millis,
    /// Whether the manual promised a job in it `drainTimeout`.
    pub was_guarded: bool,
    /// Whether the hook has begun to wait.
    pub is_draining: bool,
}

impl Pod {
    pub fn new(site: SiteId, mut object: Value, shape: Shape) -> Self {
        drop_nulls(&mut object);
        object["metadata"]["uid"] = uid_of(&object).into();
        let mut volumes = object["spec"]["volumes"].as_array().into_iter().flatten();
        Self {
            site,
            number: 0,
            facts: facts_of(&object).into(),
            shape,
            counts_as: shape,
            has_hook: object["spec"]["containers"][0]["lifecycle"]["preStop"].is_object(),
            claim: volumes.find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).map(Name::from),
            object,
            is_deaf: false,
            has_had_job: false,
            is_hung: false,
            is_restored: false,
            program: Program::NotRunning,
            job: None,
            event: "",
            job_objects: None,
            inside: Inside::default(),
            defect: None,
            stop: None,
            run: 0,
        }
    }

    pub fn has_working_hook(&self) -> bool {
        self.has_hook && self.shape.image != Image::Deaf
    }

    pub fn is_live(&self) -> bool {
        !self.facts.terminating && !self.facts.container.is_over()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.program, Program::Unconnected | Program::Listening)
    }
}

impl Model {
    /// Schedules a step of the container's present run.
    pub fn in_pod(
        &mut self,
        name: &Name,
        delay: RangeInclusive<Millis>,
        step: impl FnOnce(&mut Self, &Name) + 'static,
    ) {
        let run = self.pods[name].run;
        let name = name.clone();
        self.after(delay, move |model| {
            if model.pods.get(&name).is_some_and(|pod| pod.run == run) {
                step(model, &name);
            }
        });
    }

    pub fn pod(&mut self, name: &Name) -> &mut Pod {
        self.pods.get_mut(name).unwrap()
    }

    pub fn set_container(&mut self, name: &Name, container: ContainerState) {
        if self.pods[name].facts.container != container {
            self.note(format_args!("pod {name} is {container:?}"));
            let has_ended = container.is_over() && !self.pods[name].facts.has_ended;
            self.update_pod(name, |facts| {
                facts.ready = container == ContainerState::Running;
                facts.has_ended = container.is_over();
                facts.container = container;
            });
            if has_ended {
                self.free_quota(self.pods[name].site);
            }
        }
    }

    /// The kubelet or the scheduler reports this status, as Kubernetes writes it.
    pub fn report_status(&mut self, name: &Name, status: Value) {
        let pod = self.pod(name);
        let mut object = pod.object.clone();
        object["status"] = status;
        let read = facts_of(&object);
        if read.container != ContainerState::Running {
            pod.program = Program::NotRunning;
            pod.job = None;
        } else if !pod.is_running() {
            pod.program = Program::Unconnected;
        }
        self.update_pod(name, |facts| {
            facts.node = (facts.node.is_some() || read.has_node()).then(|| "node".into());
            facts.container = read.container;
            facts.disruption = read.disruption;
            facts.has_ended = read.has_ended;
            facts.has_mounted_volumes = read.has_mounted_volumes;
            facts.ready = read.ready;
            facts.is_unreachable = read.is_unreachable;
            facts.unreachable_since = read.unreachable_since;
            facts.last_crash = read.last_crash;
            facts.report = read.report;
        });
    }

    pub fn start_container(&mut self, name: &Name) {
        if self.pods[name].facts.terminating || self.meet_defect(name) {
            return;
        }
        let pod = &self.pods[name];
        let site = &self.sites[pod.site];
        let shape = pod.shape;
        let is_new = matches!(pod.facts.container, ContainerState::Pending(_));
        let secret = site.secrets.get(if shape.kind.uses_token() { site.names.token_secret.as_str() } else { name });
        let lacks_node = !pod.facts.has_node()
            && (self.lasts(Fault::NoNodes) || (self.lasts(Fault::NoSpotNodes) && self.is_on_spot(name)));
        let obstacle = match secret {
            _ if lacks_node => Obstacle::Unschedulable("no nodes".into()),
            _ if let Some(obstacle) = self.volume_obstacle(name) => obstacle,
            _ if shape.image == Image::Unpullable => Obstacle::ImagePull("no such image".into()),
            None if shape.kind.uses_token() => Obstacle::Other("no token Secret".into()),
            None => Obstacle::ConfigAwaited,
            Some(secret) => {
                let credential = secret.data.iter().flatten().next().unwrap().1.0.clone();
                self.pod(name).program = Program::Unconnected;
                // The kubelet's reports can lag, but the scheduler has bound the pod before any kubelet sees it.
                if matches!(self.pods[name].facts.container, ContainerState::Pending(Obstacle::Unschedulable(_))) {
                    self.set_container(name, ContainerState::Pending(Obstacle::None));
                }
                if is_new {
                    self.update_pod(name, |facts| facts.node = Some("node".into()));
                }
                self.report_running(name);
                return self.in_pod(name, 2 * SECOND..=6 * SECOND, move |model, name| model.connect(name, &credential));
            }
        };
        if lacks_node && self.is_on_spot(name) {
            self.expect_fallback(name);
        }
        if is_new {
            self.set_container(name, ContainerState::Pending(obstacle));
        }
        self.in_pod(name, 10 * SECOND..=15 * SECOND, Self::start_container);
    }

    fn report_running(&mut self, name: &Name) {
        if self.lasts(Fault::LaggingPodStatus) {
            self.in_pod(name, 20 * SECOND..=3 * MINUTE, |model, name| {
                model.set_container(name, ContainerState::Running);
            });
        } else {
            self.set_container(name, ContainerState::Running);
        }
    }

    fn connect(&mut self, name: &Name, credential: &[u8]) {
        let shape = self.pods[name].shape;
        if shape.image == Image::Mute || (self.lasts(Fault::HangingStarts) && self.random.bool()) {
            return;
        }
        let is_broken = shape.image == Image::Crashing || (self.lasts(Fault::BrokenSpotNodes) && self.is_on_spot(name));
        if is_broken || self.lasts(Fault::GitHubOutage) {
            return self.exit(name, 1);
        }
        if !self.sign_in(name, credential) {
            // The runner program reports a dead JIT config as success.
            return self.exit(name, i32::from(shape.kind.uses_token()));
        }
        self.note(format_args!("runner {name} is online"));
        match shape.image {
            Image::Outdated(code) => self.in_pod(name, SECOND..=5 * SECOND, move |model, name| model.exit(name, code)),
            _ => {
                self.pod(name).program = Program::Listening;
                if self.lasts(Fault::EarlyEvictions) {
                    self.in_pod(name, SECOND..=10 * SECOND, Self::evict);
                } else {
                    self.forgive_failed_starts(self.pods[name].site);
                }
                self.reclaim_soon(name);
                self.dispatch_soon(self.pods[name].site);
            }
        }
    }

    /// What the runner does once its job has ended.
    pub fn after_job(&mut self, name: &Name) {
        let hangs = self.lasts(Fault::HangingWorkers);
        let pod = self.pod(name);
        if pod.shape.kind != Kind::Persistent {
            pod.program = Program::Unconnected;
            pod.is_hung = hangs;
            if !hangs {
                self.in_pod(name, 100..=3 * SECOND, |model, name| model.exit(name, 0));
            }
        } else if pod.stop.is_some_and(|stop| stop.is_draining) {
            self.exit(name, 0);
        }
    }

    fn end_program(&mut self, name: &Name, then: Program, says_goodbye: bool) {
        self.disconnect(name, says_goodbye);
        let pod = self.pod(name);
        pod.program = then;
        pod.is_hung = false;
        pod.run += 1;
    }

    pub fn exit(&mut self, name: &Name, code: i32) {
        self.note_drain(name);
        self.end_program(name, Program::NotRunning, code != 137);
        let pod = &self.pods[name];
        let holding_slots = self.pods_of(pod.site).filter(|pod| !pod.facts.has_ended).count();
        if pod.has_had_job && holding_slots >= self.sites[pod.site].stored.spec.max {
            self.sites[pod.site].slot_freed_at = self.now;
        }
        let exit = Exit { code, out_of_memory: false };
        let terminating = pod.facts.terminating;
        let restarts = pod.shape.kind.restarts_in_place();
        let backoff = ((5 * SECOND) << pod.run.min(6)).min(5 * MINUTE);
        // The container's `lastState`, which outlasts its restart.
        let last_crash = (restarts && code != 0).then_some((pod.run, exit));
        Arc::make_mut(&mut self.pod(name).facts).last_crash = last_crash;
        let unreported = if restarts { ContainerState::Restarting(exit) } else { ContainerState::Exited(exit) };
        let container = self.leave_report(name, code).unwrap_or(unreported);
        self.set_container(name, container);
        if terminating {
            self.in_pod(name, 100..=2 * SECOND, Self::erase_pod);
        } else if restarts {
            self.in_pod(name, backoff..=backoff, Self::start_container);
        }
    }

    /// Deletes a pod, with its own grace period unless another is given.
    pub fn terminate(&mut self, name: &Name, grace: Option<Millis>) {
        let site = &self.sites[self.pods[name].site];
        let wants_guard = site.stored.spec.guard && site.reconcile.told.as_ref().is_none_or(|told| told.spec.guard);
        let pod = self.pod(name);
        let grace = grace.unwrap_or(pod.facts.grace_period.as_secs() * SECOND);
        let was_guarded = wants_guard && pod.has_working_hook();
        let stop = pod.stop.get_or_insert(Stop { grace, was_guarded, is_draining: false });
        // A second delete can only shorten the wait.
        stop.grace = stop.grace.min(grace);
        if !pod.facts.terminating {
            self.note(format_args!("pod {name} is deleted with {} s of grace", grace / SECOND));
            let deadline = self.clock(self.weather.api_server_skew + grace);
            self.update_pod(name, |facts| {
                facts.terminating = true;
                facts.deletion = Some(Deletion::Graceful { deadline });
                facts.drain_deadline = (!facts.container.is_over()).then_some(deadline);
            });
        }
        for (delay, step) in [(50..=SECOND, Self::ask_to_stop as fn(&mut Self, &Name)), (grace..=grace, Self::kill)] {
            let name = name.clone();
            self.after(delay, move |model| {
                if model.pods.get(&name).is_some_and(|pod| pod.program != Program::Lost) {
                    step(model, &name);
                }
            });
        }
    }

    pub fn ask_to_stop(&mut self, name: &Name) {
        let pod = self.pod(name);
        match (pod.is_running(), pod.has_working_hook() && (pod.job.is_some() || pod.is_hung), &mut pod.stop) {
            (false, ..) => self.erase_pod(name),
            _ if pod.shape.image == Image::Deaf => {}
            (_, true, Some(stop)) => stop.is_draining = true,
            _ => {
                self.judge_stop(name);
                self.exit(name, 0);
            }
        }
    }

    fn kill(&mut self, name: &Name) {
        self.judge_stop(name);
        self.note_kill(name);
        self.vanish(name);
    }

    /// The pod goes at once, with whatever runs in it.
    pub fn vanish(&mut self, name: &Name) {
        self.end_program(name, Program::NotRunning, false);
        self.erase_pod(name);
    }

    pub fn evict(&mut self, name: &Name) {
        self.end_program(name, Program::NotRunning, false);
        self.note_lost_pod(name);
        Arc::make_mut(&mut self.pod(name).facts).disruption = Some(Disruption::NodePressure);
        self.set_container(name, ContainerState::Failed { evicted: true, why: "Evicted".into() });
        if self.pods[name].facts.terminating {
            self.in_pod(name, 100..=2 * SECOND, Self::erase_pod);
        }
    }

    /// The node controller marks the pod unready.
    pub fn silence_node(&mut self, name: &Name) {
        self.end_program(name, Program::Lost, false);
        self.in_pod(name, 40 * SECOND..=50 * SECOND, |model, name| {
            let now = model.clock(model.weather.api_server_skew);
            model.update_pod(name, |facts| {
                facts.ready = false;
                facts.is_unreachable = true;
                facts.unreachable_since = Some(now);
            });
        });
    }

    /// The same, and then it deletes the pod. The object may stay for ever.
    pub fn lose_node(&mut self, name: &Name) {
        if self.one_in(3) {
            self.report_shutdown(name);
        }
        self.silence_node(name);
        self.in_pod(name, 340 * SECOND..=350 * SECOND, |model, name| model.terminate(name, None));
        if self.random.bool() {
            self.in_pod(name, MINUTE..=8 * MINUTE, Self::erase_pod);
        }
    }
}
