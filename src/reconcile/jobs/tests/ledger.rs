use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    clock::Instant,
    crd::JobCause::{self, *},
    fixtures::{TestPod, pool},
    github::{
        Listing, Runner,
        scale_set::{Job, JobEvent, JobResult},
    },
    pod::{ContainerState, Exit, PodFacts},
    reconcile::context::Clock,
    reconcile::jobs::ledger::{Ledger, TrackedPod},
};

const NAME: &str = "a";
const CRASH: Exit = Exit { code: 1, out_of_memory: false };

/// One pod, whose runner is busy and online until a test says otherwise.
struct Story {
    ledger: Ledger,
    now: Instant,
    pod: Option<PodFacts>,
    is_busy: bool,
    is_online: Option<bool>,
    has_outlived_job: bool,
    /// The causes in the records so far.
    ended: Vec<Option<JobCause>>,
    corrected: Vec<Option<JobCause>>,
}

impl Story {
    fn of(registration: &str) -> Self {
        let mut pod = TestPod::of(&pool(json!({ "registration": registration })), NAME).facts();
        pod.scale_set = (registration == "ScaleSet").then(|| "set".into());
        Self {
            ledger: Ledger::default(),
            now: Instant::EPOCH,
            pod: Some(pod),
            is_busy: true,
            is_online: Some(true),
            has_outlived_job: false,
            ended: Vec::new(),
            corrected: Vec::new(),
        }
    }

    fn pod(&mut self) -> &mut PodFacts {
        self.pod.as_mut().unwrap()
    }

    fn complete(&mut self, result: JobResult) {
        self.ledger.read_message(&JobEvent::Completed { runner: NAME.into(), result, took: None }, self.now);
    }

    fn look_after(&mut self, seconds: i64) {
        self.now = self.now + SignedDuration::from_secs(seconds);
        let clock = Clock::new(self.now, self.now.as_wall_time());
        let busy = self.is_busy;
        if let Some(pod) = self.pod.clone().map(Arc::new) {
            let joined = TrackedPod {
                created_at: Instant::EPOCH,
                pod: &pod,
                is_busy: busy,
                is_idle: !busy && self.is_online == Some(true),
                is_persistent: pod.scale_set.is_none(),
                is_unregistered: !busy && self.is_online.is_none(),
                has_dropped_job: false,
                has_outlived_job: self.has_outlived_job,
                is_online: self.is_online,
                listed_at: Some(self.now),
            };
            self.ledger.follow_pod(&joined, &clock);
        }
        let runner =
            |online| Runner { id: 1, name: NAME.into(), online, busy, ephemeral: true, labels: Default::default() };
        let listing = Listing::new(self.now, self.is_online.map(runner).map(Arc::new));
        let records = self.ledger.close(Some(&listing), true, &clock);
        self.ended.extend(records.ended.iter().map(|record| record.cause));
        self.corrected.extend(records.corrected.iter().map(|record| record.cause));
    }
}

#[test]
fn a_failure_on_a_silent_node_is_a_loss_only_if_the_runner_fell_silent_too() {
    for (is_online, seconds, cause) in
        [(Some(true), 600, None), (None, 1, None), (None, 600, Some(NodeLost)), (Some(false), 1, Some(NodeLost))]
    {
        let mut story = Story::of("ScaleSet");
        story.pod().is_unreachable = true;
        story.is_online = is_online;
        story.look_after(0);
        story.look_after(seconds);
        story.complete(JobResult::Failed);
        story.is_busy = false;
        story.is_online = None;
        story.look_after(0);
        assert_eq!(story.ended, [cause], "{is_online:?} for {seconds} s");
    }
}

#[test]
fn a_job_whose_end_github_hears_just_before_its_node_falls_silent_is_lost() {
    for (result, has_exited, seconds, is_lost) in [
        (JobResult::Canceled, false, 50, true),
        (JobResult::Failed, false, 50, true),
        (JobResult::Succeeded, false, 50, false),
        (JobResult::Failed, true, 50, false),
        (JobResult::Canceled, false, 600, false),
    ] {
        for has_outlived_job in [false, true] {
            let mut story = Story::of("ScaleSet");
            story.look_after(0);
            story.complete(result);
            story.is_busy = false;
            story.is_online = None;
            story.has_outlived_job = has_outlived_job;
            if has_exited {
                story.pod().container = ContainerState::Exited(Exit { code: 0, out_of_memory: false });
            }
            story.look_after(1);
            story.pod().is_unreachable = true;
            story.look_after(seconds);
            story.look_after(10);
            let causes: Vec<_> = story.ended.iter().chain(&story.corrected).flatten().copied().collect();
            assert_eq!(causes, Vec::from_iter(is_lost.then_some(NodeLost)), "{result:?} {has_exited} {seconds}");
            assert_eq!(story.ended.len(), 1);
        }
    }
}

#[test]
fn a_container_that_restarts_in_place_gets_a_record_for_its_next_job_and_none_for_a_stale_flag() {
    for takes_a_job in [true, false] {
        let mut story = Story::of("Token");
        story.look_after(0);
        story.pod().container = ContainerState::Restarting(CRASH);
        story.is_online = Some(false);
        story.pod().last_crash = Some((0, CRASH));
        story.look_after(1);
        story.pod().container = ContainerState::Running;
        story.is_online = Some(takes_a_job);
        story.look_after(1);
        story.look_after(1);
        story.is_busy = false;
        story.is_online = Some(true);
        story.look_after(1);
        assert_eq!(story.ended, [Some(Crashed), None][..=usize::from(takes_a_job)]);
    }
}

#[test]
fn a_loss_after_an_early_completion_counts_while_the_runner_is_still_busy() {
    for stays_busy in [true, false] {
        let mut story = Story::of("ScaleSet");
        story.look_after(0);
        story.complete(JobResult::Succeeded);
        story.look_after(1);
        story.pod().container = ContainerState::Exited(CRASH);
        story.pod().has_vanished = true;
        story.look_after(1);
        story.pod = None;
        story.is_busy = stays_busy;
        story.look_after(10);
        story.look_after(10);
        assert_eq!((story.ended, story.corrected), (vec![None], Vec::from_iter(stays_busy.then_some(Some(NodeLost)))));
    }
}

#[test]
fn a_drain_that_the_guard_survived_is_no_loss_however_late_the_message() {
    let mut story = Story::of("ScaleSet");
    story.look_after(0);
    story.pod = None;
    story.ledger.follow_ordinary_deletion(NAME, story.now);
    story.look_after(0);
    story.look_after(30);
    story.complete(JobResult::Failed);
    story.look_after(0);
    assert_eq!(story.ended, [None]);
}

#[test]
fn a_job_whose_pod_was_never_seen_is_lost_once_its_runner_is_silent_unless_the_pod_turns_up() {
    for turns_up in [false, true] {
        let mut story = Story::of("ScaleSet");
        let pod = story.pod.take();
        let job = Job {
            repository: "acme/app".into(),
            workflow: "ci.yaml".into(),
            name: "test".into(),
            run: "7".into(),
            event: "push".into(),
        };
        story.ledger.read_message(&JobEvent::Started { runner: NAME.into(), job, waited: None }, story.now);
        story.look_after(60);
        story.ledger.follow_silent_stray(NAME, story.now, Timestamp::MIN, story.now);
        story.pod = pod.filter(|_| turns_up);
        story.look_after(10);
        assert_eq!(story.ended, Vec::from_iter((!turns_up).then_some(Some(ForceDeleted))));
    }
}

#[test]
fn a_pod_that_is_joined_again_after_its_forced_deletion_has_no_second_job() {
    let mut story = Story::of("Token");
    story.look_after(1);
    let mut deleted = story.pod().clone();
    deleted.terminating = true;
    deleted.deletion = Some(crate::pod::Deletion::Immediate { at: story.now.as_wall_time() });
    let before = story.pod.replace(deleted);
    story.look_after(1);
    story.pod = before;
    (0..2).for_each(|_| story.look_after(1));
    story.pod = None;
    story.look_after(1);
    assert_eq!(story.ended, [Some(ForceDeleted)]);
}
