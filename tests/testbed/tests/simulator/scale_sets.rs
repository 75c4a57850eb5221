//! The scale-set service.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::github::{BusySign, Connection, Flow, GitHub, JobSpec, JobState, ORGANIZATION, ScaleSetSettings};
use testbed::wait::eventually;

use crate::client::*;

const SETS: &str = "_apis/runtime/runnerscalesets";
const AGENTS: &str = "_apis/distributedtask/pools/0/agents";

/// A client that has created the set `set` and holds its session.
struct Listener {
    github: GitHub,
    admin: Value,
    set: String,
    session: Value,
}

impl Listener {
    async fn start(switches: impl FnOnce(&mut ScaleSetSettings)) -> Self {
        let github = GitHub::start().await.unwrap();
        github.configure(|settings| {
            settings.scale_sets.hold = Duration::from_millis(50);
            switches(&mut settings.scale_sets);
        });
        let trade = testbed::http_client()
            .post(format!("{}/actions/runner-registration", github.api_url()))
            .header("authorization", format!("RemoteAuth {}", github.registration_token(ORGANIZATION)))
            .json(&json!({"url": format!("{}/acme", github.url()), "runner_event": "register"}));
        let mut this = Self { github, admin: send(trade).await.body, set: String::new(), session: Value::Null };
        let labels = json!([{"type": "System", "name": "set"}, {"type": "System", "name": "extra"}]);
        let set = this.call("POST", SETS, json!({"name": "set", "runnerGroupId": 1, "labels": labels})).await;
        this.set = format!("{SETS}/{}", set.body["id"]);
        this.session = this.open_session().await.body;
        this
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Answer {
        let url = format!("{}{path}?api-version=6.0-preview", text(&self.admin["url"]));
        send(request(method, &url, text(&self.admin["token"])).json(&body)).await
    }

    async fn open_session(&self) -> Answer {
        self.call("POST", &format!("{}/sessions", self.set), json!({"ownerName": "me"})).await
    }

    async fn on_session(&self, method: &str) -> Answer {
        let path = format!("{}/sessions/{}", self.set, text(&self.session["sessionId"]));
        self.call(method, &path, Value::Null).await
    }

    fn queue_request(&self, method: &str, url: &str) -> reqwest::RequestBuilder {
        request(method, url, text(&self.session["messageQueueAccessToken"]))
    }

    fn poll(&self, capacity: usize) -> impl Future<Output = Answer> + use<> {
        let url = text(&self.session["messageQueueUrl"]);
        send(self.queue_request("GET", url).header("x-scalesetmaxcapacity", capacity))
    }

    /// Polls and acknowledges. Returns the job messages and `totalAssignedJobs`.
    async fn receive(&self, capacity: usize) -> (Vec<Value>, u64) {
        let envelope = self.poll(capacity).await.body;
        let url = text(&self.session["messageQueueUrl"]).replace('?', &format!("/{}?", envelope["messageId"]));
        send(self.queue_request("DELETE", &url)).await.assert(204, "");
        let assigned = envelope["statistics"]["totalAssignedJobs"].as_u64().unwrap();
        (serde_json::from_str(text(&envelope["body"])).unwrap(), assigned)
    }

    async fn acquire(&self, ids: Value) -> Answer {
        let url = format!("{}{}/acquirejobs?api-version=6.0-preview", text(&self.admin["url"]), self.set);
        send(self.queue_request("POST", &url).json(&ids)).await
    }

    async fn runner(&self, name: &str) -> Connection {
        let path = format!("{}/generatejitconfig", self.set);
        let created = self.call("POST", &path, json!({"name": name})).await.body;
        self.github.connect(text(&created["encodedJITConfig"])).unwrap()
    }

    fn queue(&self, jobs: usize) {
        self.github.queue_jobs(jobs, JobSpec::on(&["set"]));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn kinds(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| text(&message["messageType"])).collect()
}

#[tokio::test]
async fn github_com_assigns_jobs_up_to_the_polls_capacity() {
    let listener = Listener::start(|_| {}).await;
    listener.queue(2);
    listener.poll(0).await.assert(202, "");
    let (messages, assigned) = listener.receive(1).await;
    assert_eq!((kinds(&messages), assigned), (vec!["JobAssigned"], 1));
    assert_eq!(messages[0]["runnerRequestId"], 0);
    listener.acquire(json!([1])).await.assert(404, "page not found");

    let runner = listener.runner("a").await;
    runner.acquire().await;
    let agent = format!("{AGENTS}/{}", runner.id);
    listener.call("DELETE", &agent, Value::Null).await.assert(400, "JobStillRunningException");
    runner.finish();
    let (messages, assigned) = listener.receive(1).await;
    assert_eq!((kinds(&messages), assigned), (vec!["JobStarted", "JobCompleted", "JobAssigned"], 1));
    assert_eq!(messages[0]["runnerName"], "a");
    listener.call("GET", &agent, Value::Null).await.assert(404, "AgentNotFoundException");
}

#[tokio::test]
async fn enterprise_server_assigns_only_what_is_acquired() {
    let listener = Listener::start(|switches| switches.flow = Flow::Acquire).await;
    listener.queue(2);
    let (offers, assigned) = listener.receive(5).await;
    assert_eq!((kinds(&offers), assigned), (vec!["JobAvailable"; 2], 0));

    let won = listener.acquire(json!([offers[1]["runnerRequestId"], 999])).await.body;
    assert_eq!(won["value"], json!([offers[1]["runnerRequestId"]]));
    let (messages, assigned) = listener.receive(5).await;
    assert_eq!((kinds(&messages), assigned), (vec!["JobAssigned"], 1));
    let left = listener.call("GET", &format!("{}/acquirablejobs", listener.set), Value::Null).await;
    assert_eq!(left.body["count"], 1);
}

#[tokio::test]
async fn a_backlog_is_truncated_while_the_statistics_stay_right() {
    let listener = Listener::start(|_| {}).await;
    listener.queue(120);
    let (messages, assigned) = listener.receive(200).await;
    assert_eq!((messages.len(), assigned), (50, 120));
    listener.poll(200).await.assert(202, "");
}

#[tokio::test]
async fn an_unacknowledged_message_comes_back_even_to_a_new_session() {
    let mut listener = Listener::start(|_| {}).await;
    listener.queue(1);
    listener.poll(5).await.assert(200, "100000001");
    listener.on_session("DELETE").await.assert(204, "");
    listener.session = listener.open_session().await.body;
    listener.poll(5).await.assert(200, "100000001");

    listener.receive(5).await;
    listener.poll(5).await.assert(202, "");
    listener.github.redeliver("set");
    listener.poll(5).await.assert(200, "100000001");
}

#[tokio::test]
async fn a_session_is_exclusive_until_its_holder_has_been_dead_long_enough() {
    let listener = Listener::start(|switches| switches.hold = Duration::from_hours(1)).await;
    let github = &listener.github;
    listener.open_session().await.assert(409, "SessionConflictException");

    let poll = tokio::spawn(listener.poll(5));
    eventually("the poll is open", async || github.scale_set("set").unwrap().is_polled).await;
    github.configure(|settings| settings.scale_sets.dead_session_timeout = Duration::ZERO);
    listener.open_session().await.assert(409, "SessionConflictException");
    poll.abort();
    eventually("a successor gets in", async || listener.open_session().await.status == 200).await;
    listener.on_session("PATCH").await.assert(404, "RunnerAdminException");
}

#[tokio::test]
async fn tokens_expire_and_sessions_and_sets_get_lost() {
    let mut listener = Listener::start(|switches| switches.queue_token_lifetime = Duration::ZERO).await;
    let github = listener.github.clone();
    listener.poll(5).await.assert(401, "");
    github.configure(|settings| settings.scale_sets.queue_token_lifetime = Duration::from_hours(1));
    listener.session = listener.on_session("PATCH").await.body;
    listener.poll(5).await.assert(202, "");

    github.lose_session("set");
    listener.poll(5).await.assert(401, "");
    github.configure(|settings| settings.scale_sets.lost_session_is_expired = true);
    listener.poll(5).await.assert(400, "SessionExpiredException");
    github.delete_scale_set("set");
    listener.open_session().await.assert(404, "RunnerScaleSetNotFoundException");
    github.expire_access_tokens();
    listener.open_session().await.assert(401, "InvalidTokenException");
}

#[tokio::test]
async fn a_stalled_poll_misses_what_the_next_one_gets() {
    let listener = Listener::start(|switches| switches.hold = Duration::from_hours(1)).await;
    let stalled = tokio::spawn(listener.poll(5));
    eventually("the poll is open", async || listener.github.scale_set("set").unwrap().is_polled).await;
    listener.github.stall_polls("set");
    listener.queue(1);
    assert_eq!(listener.receive(5).await.1, 1);
    assert!(!stalled.is_finished());
}

#[tokio::test]
async fn an_untaken_assignment_is_requeued_three_times() {
    let listener = Listener::start(|switches| {
        switches.assignment_timeout = Duration::ZERO;
        switches.hold = Duration::from_hours(1);
    })
    .await;
    listener.queue(1);
    let mut seen = Vec::new();
    while seen.len() < 8 {
        seen.extend(listener.receive(5).await.0);
    }
    assert_eq!(kinds(&seen), ["JobAssigned", "JobCompleted"].repeat(4));
    assert_eq!(listener.github.count_jobs(JobState::Cancelled), 1);
}

#[tokio::test]
async fn reported_oddities_can_be_switched_on() {
    let listener = Listener::start(|switches| {
        switches.multiple_labels = false;
        switches.listed_by_rest = false;
        switches.honours_capacity = false;
        (switches.camel_case_setting, switches.numeric_status, switches.empty_poll_is_200) = (true, true, true);
        switches.job_started_lag = Duration::from_hours(1);
    })
    .await;
    let github = &listener.github;
    assert_eq!(github.scale_set("set").unwrap().labels, ["set"]);
    listener.queue(1);
    assert_eq!(listener.receive(0).await.1, 1);
    let runner = listener.runner("a").await;
    runner.acquire().await;
    let empty = listener.poll(5).await;
    assert_eq!((empty.status, empty.text.as_str()), (200, ""));

    assert_eq!(call(github, "GET", RUNNERS).await.body["total_count"], 0);
    listener.call("GET", AGENTS, Value::Null).await.assert(200, r#""status":2"#);
    github.configure(|settings| settings.scale_sets.byte_order_mark = true);
    let set = listener.call("GET", &listener.set, Value::Null).await.text;
    assert!(set.starts_with('\u{feff}') && set.contains("runnerSetting"));
}

#[tokio::test]
async fn by_default_only_messages_and_sessions_tell_of_a_job() {
    let listener = Listener::start(|_| {}).await;
    listener.queue(1);
    assert_eq!(listener.receive(5).await.0[0]["queueTime"], "0001-01-01T00:00:00Z");
    let runner = listener.runner("a").await;
    runner.acquire().await;
    let running = |answer: Answer| answer.body["statistics"]["totalRunningJobs"].as_u64();
    assert_eq!(running(listener.on_session("PATCH").await), Some(1));
    assert_eq!(running(listener.call("GET", &listener.set, Value::Null).await), Some(0));
    let agent = async || listener.call("GET", AGENTS, Value::Null).await.body["value"][0].take();
    assert_eq!(agent().await.get("busy"), None);

    listener.github.configure(|settings| {
        settings.scale_sets.busy_sign = BusySign::Flag;
        settings.scale_sets.current_set_statistics = true;
    });
    assert_eq!(running(listener.call("GET", &listener.set, Value::Null).await), Some(1));
    assert_eq!(agent().await["busy"], true);
}

#[tokio::test]
async fn put_changes_labels_and_patch_does_not() {
    let listener = Listener::start(|_| {}).await;
    for (method, labels) in [("PATCH", &["set", "extra"][..]), ("PUT", &["new"])] {
        let body = json!({"labels": [{"type": "System", "name": "new"}]});
        listener.call(method, &listener.set, body).await.assert(200, "");
        assert_eq!(listener.github.scale_set("set").unwrap().labels, labels);
    }
}

#[tokio::test]
async fn the_start_of_a_job_waits_for_the_next_poll() {
    for is_prompt in [false, true] {
        let listener = Listener::start(|switches| {
            switches.hold = Duration::from_secs(3);
            switches.job_started_ends_poll |= is_prompt;
        })
        .await;
        listener.queue(1);
        listener.receive(5).await;
        let runner = listener.runner("a").await;
        let held = tokio::spawn(listener.poll(5));
        eventually("the poll is open", async || listener.github.scale_set("set").unwrap().is_polled).await;
        runner.acquire().await;
        assert_eq!(held.await.unwrap().status, if is_prompt { 200 } else { 202 });
        assert_eq!(kinds(&listener.receive(5).await.0), ["JobStarted"]);
    }
}

#[tokio::test]
async fn a_refresh_can_lack_the_queue_or_answer_404_while_polls_work() {
    let listener = Listener::start(|switches| switches.refresh_names_queue = false).await;
    let refreshed = listener.on_session("PATCH").await;
    assert!(refreshed.status == 200 && !refreshed.text.contains("messageQueue"));
    listener.github.configure(|settings| settings.scale_sets.refresh_is_404 = true);
    listener.on_session("PATCH").await.assert(404, "RunnerAdminException");
    listener.poll(5).await.assert(202, "");
}
