//! A scale set's job feed, as far as a pass sees it: statistics, and messages about jobs.

use gar_operator::github::{
    Api, Operation,
    scale_set::{Demand, FeedState, FeedView, Job, JobEvent, JobResult},
};

use crate::{
    calls::{github_error, no_answer},
    faults::Fault,
    github::Maker,
    model::{Millis, Model, Name, SECOND, SiteId},
    spec::Kind,
};

const QUIET_POLL: Millis = 50 * SECOND;
const RETRY: Millis = 15 * SECOND;

/// Messages wait at GitHub while nobody polls.
#[derive(Default)]
pub struct Mailbox(Vec<JobEvent>);

#[derive(Default)]
pub struct Feed {
    pub view: FeedView,
    pub events: Vec<JobEvent>,
    pub poll_at: Millis,
}

impl Model {
    pub fn post_job_start(&mut self, site: SiteId, runner: &Name) {
        self.post(site, runner, |runner| JobEvent::Started { runner, job: Job::default(), waited: None });
    }

    pub fn post_job_end(&mut self, site: SiteId, runner: &Name) {
        self.post(site, runner, |runner| JobEvent::Completed { runner, result: JobResult::Succeeded, took: None });
    }

    fn post(&mut self, site: SiteId, runner: &Name, message: impl FnOnce(String) -> JobEvent) {
        let in_set = self.runners.get(runner).is_some_and(|it| it.registry.api == Api::ScaleSet);
        if in_set && !self.lasts(Fault::LostJobMessages) {
            self.sites[site].mailbox.0.push(message(runner.to_string()));
        }
        self.poll_feed_soon(site);
    }

    pub fn poll_feed_soon(&mut self, site: SiteId) {
        let is_silent = self.lasts(Fault::LostJobMessages);
        if let Some(feed) = self.sites[site].process.feed.as_mut().filter(|_| !is_silent) {
            feed.poll_at = feed.poll_at.min(self.now + self.random.i64(20..=SECOND));
        }
    }

    pub fn poll_feed(&mut self, site: SiteId) {
        let shape = self.sites[site].pass.told.as_ref().unwrap().spec.shape;
        let registry = shape.registry();
        let in_set = self.runners.values().filter(|it| it.maker == Maker::Pool(site) && it.registry == registry);
        let running = in_set.filter(|runner| runner.holds_job).count() as u32;
        let demand = Demand { assigned: running + self.sites[site].queue.len() as u32, running, available: 0 };
        let failure = self.github_failure(site, &registry);
        let failure = failure.or_else(|| self.lasts(Fault::FeedOutage).then(no_answer));

        let here = &mut self.sites[site];
        let Some(feed) = here.process.feed.as_mut().filter(|_| shape.kind == Kind::ScaleSet) else { return };
        feed.poll_at = self.now + if failure.is_some() { RETRY } else { QUIET_POLL };
        match failure {
            Some(failure) => feed.view.state = FeedState::Down(github_error(Operation::PollJobs, failure)),
            None => {
                (feed.view.state, feed.view.set) = (FeedState::Live(demand), Some(1));
                feed.events.append(&mut here.mailbox.0);
            }
        }
        self.wake(site);
    }
}
