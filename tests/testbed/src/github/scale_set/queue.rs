//! A scale set's message queue, and how jobs are assigned through it.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::service::{bad_request, list};
use super::uuid;
use crate::github::wire::{Outcome, Reply, Request};
use crate::github::world::World;
use crate::github::{Flow, GitHub, Job, JobId, JobState};

const MESSAGES_PER_ENVELOPE: usize = 50;
const MAX_REQUEUES: u32 = 3;

#[derive(Clone, Copy)]
pub enum JobEvent {
    Available,
    Assigned,
    Started,
    /// With its result.
    Completed(&'static str),
}

/// A job message that is not yet in an envelope.
pub(super) struct News {
    message: Value,
    due: Instant,
    ends_open_poll: bool,
}

#[derive(Clone)]
pub(super) struct Envelope {
    id: u64,
    body: String,
    statistics: Value,
}

pub(super) async fn poll(github: &GitHub, request: &Request, id: u64) -> Outcome {
    let (bell, settings, stalls, open) = {
        let mut world = github.world.lock();
        let open = world.queue_session(id, request)?.polls.clone();
        let set = world.set(id)?;
        set.capacity = request.header("x-scalesetmaxcapacity").and_then(|n| n.parse().ok());
        let stalls = set.stalls;
        (world.poll_bell.clone(), world.settings.scale_sets.clone(), stalls, open)
    };
    let began = Instant::now();
    let deadline = tokio::time::Instant::from_std(began) + settings.hold;
    loop {
        let news = bell.notified();
        {
            let mut world = github.world.lock();
            if world.set(id)?.stalls != stalls {
                break;
            }
            world.queue_session(id, request)?;
            if let Some(reply) = world.next_message(id, request, began)? {
                return Ok(reply);
            } else if deadline <= tokio::time::Instant::now() {
                return Ok(Reply::empty(if settings.empty_poll_is_200 { 200 } else { 202 }));
            }
        }
        let _ = tokio::time::timeout_at(deadline, news).await;
    }
    // GitHub's end of a stalled connection is gone, so it no longer keeps the session alive.
    drop(open);
    std::future::pending().await
}

impl World {
    fn next_message(&mut self, id: u64, request: &Request, poll_began: Instant) -> Outcome<Option<Reply>> {
        self.assign_jobs(id);
        let settings = self.settings.scale_sets.clone();
        let seen = if settings.last_message_id_hides { request.parameter("lastMessageId") } else { None };
        let set = self.set(id)?;
        let waiting = set.unacknowledged.iter().find(|envelope| Some(envelope.id) > seen).cloned();
        let envelope = match waiting {
            Some(old) if settings.fresh_statistics_on_redelivery => {
                Some(Envelope { statistics: self.statistics(id), ..old })
            }
            None => self.seal_envelope(id, poll_began)?,
            old => old,
        };
        Ok(envelope.map(|Envelope { id, body, statistics }| {
            let kind = "RunnerScaleSetJobMessages";
            Reply::json(200, json!({"messageId": id, "messageType": kind, "body": body, "statistics": statistics}))
        }))
    }

    /// Puts the news that is due into an envelope. What does not fit is lost.
    fn seal_envelope(&mut self, id: u64, poll_began: Instant) -> Outcome<Option<Envelope>> {
        let now = Instant::now();
        let news = &mut self.set(id)?.news;
        if !news.iter().any(|it| it.due <= if it.ends_open_poll { now } else { poll_began }) {
            return Ok(None);
        }
        let mut messages: Vec<_> = news.extract_if(.., |it| it.due <= now).map(|it| it.message).collect();
        if std::mem::take(&mut self.set(id)?.loses_next_message) {
            return Ok(None);
        }
        let statistics = self.statistics(id);
        let set = self.set(id)?;
        // An offer that was lost could never be acquired, so offers wait for the next envelope.
        let overflow = messages.split_off(messages.len().min(MESSAGES_PER_ENVELOPE));
        let offers = overflow.into_iter().filter(|message| message["messageType"] == "JobAvailable");
        set.news.extend(offers.map(|message| News { message, due: now, ends_open_poll: true }));
        let envelope = Envelope { id: set.next_message_id, body: json!(messages).to_string(), statistics };
        set.next_message_id += 1;
        set.unacknowledged.push_back(envelope.clone());
        Ok(Some(envelope))
    }

    /// Hands the set as many queued jobs as its capacity allows.
    fn assign_jobs(&mut self, id: u64) {
        let set = &self.scale_sets[&id];
        let load = self.load(id);
        let capacity = if self.settings.scale_sets.honours_capacity { set.capacity } else { None };
        let room = capacity.unwrap_or(usize::MAX).saturating_sub(load.offered + load.assigned + load.running);
        let fits =
            |job: &&Job| job.state == JobState::Queued && self.fits(&job.spec, &set.scope, set.group, &set.labels);
        for job in self.jobs.waiting().filter(fits).take(room).map(|job| job.id).collect::<Vec<_>>() {
            self.jobs[job].scale_set = Some(id);
            match self.settings.scale_sets.flow {
                Flow::Direct => self.assign(job),
                Flow::Acquire => {
                    self.jobs[job].state = JobState::Offered;
                    self.announce(job, JobEvent::Available);
                }
            }
        }
    }

    fn assign(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        job.state = JobState::Assigned;
        job.assigned_at = Some(Timestamp::now());
        self.announce(id, JobEvent::Assigned);
        self.job_bell.notify_waiters();
    }

    pub(super) fn requeue(&mut self, id: JobId) {
        let job = &mut self.jobs[id];
        job.state = JobState::Queued;
        job.scale_set = None;
        job.assigned_at = None;
        self.job_bell.notify_waiters();
    }

    pub(super) fn acknowledge(&mut self, request: &Request, id: u64, message: &str) -> Outcome {
        self.queue_session(id, request)?;
        let message: u64 = message.parse().map_err(bad_request)?;
        let repeated = self.settings.scale_sets.repeated_acknowledgement_status;
        let set = self.set(id)?;
        let index = set.unacknowledged.iter().position(|envelope| envelope.id == message);
        set.last_acknowledged = set.unacknowledged.remove(index.ok_or(Reply::empty(repeated))?);
        Ok(Reply::empty(204))
    }

    pub(super) fn acquire_jobs(&mut self, request: &Request, id: u64) -> Outcome {
        if self.settings.scale_sets.flow == Flow::Direct {
            let is_text = self.settings.scale_sets.plain_text_404;
            return Err(if is_text { Reply::raw(404, "text/plain", "404 page not found") } else { Reply::empty(404) });
        }
        self.queue_session(id, request)?;
        let wanted: Vec<JobId> = request.json().map_err(bad_request)?;
        let won: Vec<_> = self.offers(id).map(|job| job.id).filter(|job| wanted.contains(job)).collect();
        won.iter().for_each(|&job| self.assign(job));
        Ok(list(won.iter().map(|job| json!(job))))
    }

    pub(super) fn acquirable_jobs(&self, id: u64) -> Reply {
        let offers: Vec<_> = self.offers(id).map(|job| self.message(job, JobEvent::Available)).collect();
        if offers.is_empty() { Reply::empty(204) } else { list(offers) }
    }

    fn offers(&self, id: u64) -> impl Iterator<Item = &Job> {
        self.jobs.waiting().filter(move |job| job.state == JobState::Offered && job.scale_set == Some(id))
    }

    /// Tells the job's scale set, if it has one.
    pub fn announce(&mut self, id: JobId, event: JobEvent) {
        let Some(set) = self.jobs[id].scale_set else { return };
        let message = self.message(&self.jobs[id], event);
        let settings = &self.settings.scale_sets;
        let news = match event {
            JobEvent::Started => News {
                message,
                due: Instant::now() + settings.job_started_lag,
                ends_open_poll: settings.job_started_ends_poll,
            },
            _ => News { message, due: Instant::now(), ends_open_poll: true },
        };
        if let Some(set) = self.scale_sets.get_mut(&set) {
            set.news.push(news);
            self.poll_bell.notify_waiters();
        }
    }

    fn message(&self, job: &Job, event: JobEvent) -> Value {
        let time = |time: Option<Timestamp>| match time {
            Some(time) => (time + self.settings.clock_offset).to_string(),
            None => "0001-01-01T00:00:00Z".to_owned(),
        };
        let run = &self.runs[job.run];
        let full_name = run.repository.to_string();
        let (owner, repository) = full_name.split_once('/').expect("a repository's name");
        let (kind, result) = match event {
            JobEvent::Available => ("JobAvailable", None),
            JobEvent::Assigned => ("JobAssigned", None),
            JobEvent::Started => ("JobStarted", None),
            JobEvent::Completed(result) => ("JobCompleted", Some(result)),
        };
        let is_direct = self.settings.scale_sets.flow == Flow::Direct;
        let mut message = json!({
            "messageType": kind,
            "runnerRequestId": if is_direct { 0 } else { job.id.0 },
            "jobId": uuid(job.id.0 as u128),
            "ownerName": owner,
            "repositoryName": repository,
            "jobWorkflowRef": format!("{full_name}/{}@refs/heads/{}", run.path(), run.spec.branch),
            "jobDisplayName": job.spec.name,
            "workflowRunId": run.id,
            "eventName": job.spec.event,
            "requestLabels": job.spec.labels,
            "queueTime": time(self.settings.scale_sets.sends_queue_time.then_some(job.queued_at)),
            "scaleSetAssignTime": time(job.assigned_at),
            "runnerAssignTime": time(job.acquired_at),
            "finishTime": time(job.concluded_at),
        });
        if matches!(event, JobEvent::Started | JobEvent::Completed(_)) {
            message["runnerId"] = job.runner_id.unwrap_or(0).into();
            message["runnerName"] = job.runner_name.clone().unwrap_or_default().into();
        }
        if let Some(result) = result {
            message["result"] = result.into();
        }
        message
    }

    pub fn age_scale_sets(&mut self) {
        let cutoff = Timestamp::now() - self.settings.scale_sets.assignment_timeout;
        let untaken = self.jobs.waiting().filter(|job| job.assigned_at.is_some_and(|at| at < cutoff));
        for job in untaken.map(|job| job.id).collect::<Vec<_>>() {
            if self.jobs[job].requeues == MAX_REQUEUES {
                self.cancel_job(job);
            } else {
                self.announce(job, JobEvent::Completed("canceled"));
                self.jobs[job].requeues += 1;
                self.requeue(job);
            }
        }
        for set in self.scale_sets.values_mut() {
            if let Some(session) = set.session.as_mut().filter(|session| session.is_polled()) {
                session.touch();
                if !set.news.is_empty() {
                    self.poll_bell.notify_waiters();
                }
            }
        }
    }
}
