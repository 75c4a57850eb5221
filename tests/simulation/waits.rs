//! The promises about waiting: every wait has an end, and nothing slow holds up a job's pod.

use strum::IntoEnumIterator;

use crate::{
    calls::HANDOVER_DEADLINE,
    faults::Fault,
    invariants::Check,
    kubelet::Program,
    model::{MINUTE, Millis, Model, Name, SECOND, SiteId},
    spec::{Image, Kind},
};

/// A creation takes three calls, and a new leader two more.
const TIME_TO_CREATE: Millis = 3 * SECOND;
/// The manual lets a full pool wait so long for the volume of a pod that has just ended.
const TIME_TO_HAND_OVER: Millis = 5 * SECOND;
/// From the end of the faults: the longest `startupTimeout`, the listings around it, and a refused removal before.
pub const TIME_TO_END_A_WAIT: Millis = 30 * MINUTE;

impl Model {
    /// A listener has just told its pool that so many jobs are assigned.
    pub fn expect_pods(&mut self, site: SiteId, assigned: usize) {
        let has_cache = self.sites[site].stored.spec.shape.has_cache;
        let time = TIME_TO_CREATE + if has_cache { TIME_TO_HAND_OVER + HANDOVER_DEADLINE } else { 0 };
        let ended_jobs = self.sites[site].ended_jobs;
        self.after(time..=time, move |model| model.judge_pods(site, assigned, ended_jobs));
    }

    fn judge_pods(&mut self, site: SiteId, assigned: usize, ended_jobs: u32) {
        let is_only_slow = |fault| {
            matches!(fault, Fault::HangingDeletes | Fault::SlowListings | Fault::SchedulingGates | Fault::HangingClaims)
        };
        let has_excuse = Fault::iter().any(|fault| self.weather.has_seen(fault) && !is_only_slow(fault));
        let here = &self.sites[site];
        if has_excuse || here.stored.spec.shape.image != Image::Good {
            return;
        }
        let pods = self.pods_of(site).count();
        // The job after one that has ended is announced anew, and is judged from then.
        let has_ended_job =
            here.ended_jobs > ended_jobs || self.pods_of(site).any(|pod| pod.has_had_job && pod.job.is_none());
        if pods >= assigned.min(here.queue.len()) || has_ended_job {
            return;
        }
        // A pod holds its slot for a moment after its job, and the next cannot be made before.
        match here.slot_freed_at + TIME_TO_CREATE - self.now {
            left @ 1.. => self.after(left..=left, move |model| model.judge_pods(site, assigned, ended_jobs)),
            _ => self.fail(Check::SlowCallsDelayNoPod, format!("site {site} has {pods} pods for {assigned} jobs")),
        }
    }

    /// The job ends, and GitHub goes on showing its runner as online and busy.
    pub fn stick_busy_flag(&mut self, name: &Name) {
        self.note(format_args!("runner {name} stays busy"));
        let runner = self.runners.get_mut(name).unwrap();
        runner.holds_job = false;
        runner.sticks_busy = true;
        self.pod(name).program = Program::Unconnected;
    }

    /// Whether the operator was told that the pod's job is over, with the set's statistics out of its sight or wrong.
    pub fn is_misled_twice(&self, site: SiteId, name: &Name) -> bool {
        let here = &self.sites[site];
        let has_left_set =
            here.reconcile.told.as_ref().is_some_and(|told| told.pool.runner_scope() != self.runners[name].scope);
        here.process.completions.contains(name) && (has_left_set || self.weather.has_seen(Fault::LostJobMessages))
    }

    /// Where the operator had two sources it must have acted by now. Where it had one, a person does.
    pub fn end_waits(&mut self) {
        let is_stuck = |name: &&Name| self.runners.get(*name).is_some_and(|runner| runner.sticks_busy);
        let stuck = self.pods.iter().filter(|(name, pod)| pod.is_live() && pod.is_running() && is_stuck(name));
        for name in stuck.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let pod = &self.pods[&name];
            let here = &self.sites[self.pods[&name].site];
            let has_two_sources = here.process.completions.contains(&name)
                && pod.counts_as == here.stored.spec.shape
                && pod.shape.kind == Kind::ScaleSet
                && pod.has_working_hook()
                && here.stored.spec.guard
                && !here.stored.is_deleted()
                && here.pace.edits == 0
                && !self.weather.has_seen(Fault::LostJobMessages)
                && !self.weather.has_seen(Fault::FalseCompletion)
                && !self.weather.has_seen(Fault::WrongStatistics)
                && !self.weather.has_seen(Fault::WebhookReplacesLabels);
            if has_two_sources {
                self.fail(Check::EveryWaitEnds, format!("{name} still holds its slot after its job"));
            }
            self.runners.remove(&name);
            self.exit(&name, 0);
        }
    }
}
