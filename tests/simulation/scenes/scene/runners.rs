//! What a scene does at the model's GitHub.

use std::{cell::RefMut, collections::BTreeSet};

use gar_operator::{
    github::{
        RunnerScope,
        scale_set::{Demand, JobEvent, ListenerState, ListenerStatus},
    },
    reconcile::ScaleSetId,
};

use super::Scene;
use crate::{
    github::{Job, Maker, Registered},
    kubelet::Program,
    model::{Name, SiteId},
    script::SUBJECT,
};

#[derive(Default)]
pub(super) struct Answered {
    pollers: BTreeSet<RunnerScope>,
    /// Each with whether it only deletes its set.
    listeners: BTreeSet<(ScaleSetId, bool)>,
}

/// A listener that holds its session and has these statistics.
pub fn live(assigned: u32, running: u32) -> ListenerStatus {
    let state = ListenerState::Live(Demand { assigned, running, available: 0 });
    ListenerStatus { state, set: Some(1), ..ListenerStatus::default() }
}

pub fn standing_by() -> ListenerStatus {
    ListenerStatus { state: ListenerState::StandingBy, ..ListenerStatus::default() }
}

impl Scene {
    /// In the pool's scope. Its name says who made it.
    pub fn add_runner(&mut self, name: &str, online: bool, busy: bool) {
        self.change(|model| {
            let pool = model.sites[SUBJECT].stored.pool.clone();
            let maker = match name {
                _ if model.pods.contains_key(name) || name.starts_with(&pool.names.prefixes()[0]) => {
                    Maker::Pool(SUBJECT)
                }
                _ if name.starts_with("pool-pod-") => Maker::Garo,
                _ if name.starts_with("lookalike") => Maker::Lookalike,
                _ => Maker::Stranger,
            };
            model.register(&name.into(), pool.runner_scope(), maker, false);
        });
        if online {
            self.bring_online(name);
        }
        self.set_busy(name, busy);
    }

    pub fn runner(&mut self, name: &str) -> RefMut<'_, Registered> {
        RefMut::map(self.model_mut(), |model| model.runners.get_mut(name).unwrap())
    }

    /// It registers first if it has to.
    pub fn bring_online(&mut self, name: &str) {
        if !self.is_registered(name) {
            self.add_runner(name, false, false);
        }
        self.runner(name).connected = true;
        let mut model = self.model_mut();
        if let Some(pod) = model.pods.get_mut(name).filter(|pod| pod.is_running()) {
            pod.program = Program::Listening;
            model.forgive_failed_starts(SUBJECT);
        }
    }

    /// The runner takes a job or is rid of it, and no message says so.
    pub fn set_busy(&mut self, name: &str, busy: bool) {
        self.runner(name).holds_job = busy;
        self.change(|model| match model.pods.get_mut(name) {
            Some(pod) if busy && pod.is_running() => {
                model.start_job(&name.into(), Job { length: None, started_at: 0, run: None });
            }
            Some(pod) => pod.job = None,
            None => {}
        });
    }

    pub(super) fn hand_out_jobs(&mut self) {
        while self.waiting_jobs > 0
            && let Some(name) = self.runner_names_if(|runner| runner.connected && !runner.holds_job).first()
        {
            self.set_busy(name, true);
            self.waiting_jobs -= 1;
        }
    }

    /// GitHub drops the runner, and its job is over. The pod does not notice.
    pub fn lose_registration(&mut self, name: &str) {
        self.change(|model| {
            if let Some(pod) = model.pods.get_mut(name).filter(|pod| pod.is_running()) {
                pod.job = None;
                pod.program = Program::Unconnected;
            }
            model.runners.remove(name);
        });
    }

    /// A runner that takes one job ends well, and GitHub drops it.
    pub fn finish_only_job(&mut self, name: &str) {
        self.lose_registration(name);
        self.exit(name, 0);
    }

    /// Listings lack the runner until it is given to [`Scene::show_runner`].
    pub fn hide_runner(&mut self, name: &str) -> Registered {
        self.model_mut().runners.remove(name).unwrap()
    }

    pub fn show_runner(&mut self, runner: Registered) {
        self.model_mut().runners.insert(runner.name().clone(), runner);
    }

    /// A listener passes on a message about a job.
    pub fn tell(&mut self, message: JobEvent) {
        self.model_mut().sites[SUBJECT].process.updates.job_events.push(message);
    }

    /// Each poller and listener that has not yet answered in this second does. Returns whether there was any.
    pub(super) fn show_github(&mut self, site: SiteId, answered: &mut Answered) -> bool {
        let model = &mut *self.history.model.borrow_mut();
        let mut has_news = false;
        for scope in model.sites[site].process.pollers.keys().cloned().collect::<Vec<_>>() {
            if answered.pollers.insert(scope.clone()) {
                model.list_now(site, &scope, self.listing_takes, self.listing_is_cheap);
                has_news = true;
            }
        }
        let status = if site == SUBJECT { self.listener.clone() } else { live(0, 0) };
        for (id, listener) in &mut model.sites[site].process.listeners {
            has_news |= answered.listeners.insert((id.clone(), listener.only_deletes));
            listener.status = status.clone();
            listener.assigned_by_messages = self.assigned_by_messages;
        }
        has_news
    }

    /// In the order of their registration.
    pub fn runner_names_if(&self, matches: impl Fn(&Registered) -> bool) -> Vec<Name> {
        let model = self.model();
        let mut runners: Vec<_> = model.runners.values().filter(|runner| matches(runner)).collect();
        runners.sort_by_key(|runner| runner.id());
        runners.into_iter().map(|runner| runner.name().clone()).collect()
    }

    pub fn is_registered(&self, name: &str) -> bool {
        self.model().runners.contains_key(name)
    }

    pub fn runner_count(&self) -> usize {
        self.model().runners.len()
    }

    pub fn online(&self) -> usize {
        self.model().runners.values().filter(|runner| runner.connected).count()
    }
}
