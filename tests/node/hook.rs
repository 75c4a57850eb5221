//! The guard's two scripts in hand-made pods, with no operator.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::github::{JobSpec, JobState};

use crate::stage::{Stage, sidecar, until};

pub const RUNNER_SCRIPT: &str = include_str!("../../src/pod/guard/runner.sh");
const SIDECAR_SCRIPT: &str = include_str!("../../src/pod/guard/sidecar.sh");

/// A guarded pod whose persistent runner has the pod's name, as its name and as its label.
pub struct RunnerPod<'a> {
    stage: &'a Stage,
    name: &'a str,
    spec: Value,
}

impl<'a> RunnerPod<'a> {
    /// With no privileges.
    pub fn new(stage: &'a Stage, name: &'a str, shell: &str) -> Self {
        let mut runner = json!({
            "name": "runner",
            "image": format!("localhost/runner:{shell}"),
            "command": ["/home/runner/run.sh"],
            "env": [{"name": "ACTIONS_RUNNER_INPUT_JITCONFIG", "value": stage.register(name)}],
        });
        guard(&mut runner, RUNNER_SCRIPT);
        let spec = json!({
            "terminationGracePeriodSeconds": 3600,
            "containers": [runner],
            "volumes": [{"name": "job-guard", "emptyDir": {}}],
        });
        Self { stage, name, spec }
    }

    fn runner(&mut self) -> &mut Value {
        &mut self.spec["containers"][0]
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        push(&mut self.runner()["env"], json!({"name": name, "value": value}));
        self
    }

    /// Leaves SIGTERM with no way to reach the listener.
    pub fn deaf(self) -> Self {
        self.env("RUNNER_MANUALLY_TRAP_SIG", "")
    }

    fn command(mut self, script: &str) -> Self {
        self.runner()["command"] = json!(["bash", "-c", script]);
        self
    }

    fn own_hook(mut self, script: &str) -> Self {
        for word in ["sh", "-c", script] {
            push(&mut self.runner()["lifecycle"]["preStop"]["exec"]["command"], word.into());
        }
        self
    }

    fn with_sidecar(mut self) -> Self {
        let mut sidecar = sidecar();
        guard(&mut sidecar, SIDECAR_SCRIPT);
        // Another user than the runner's, which shares only the heartbeat.
        sidecar["securityContext"]["runAsUser"] = 1002.into();
        sidecar["securityContext"]["readOnlyRootFilesystem"] = true.into();
        push(&mut self.spec["containers"], sidecar);
        self
    }

    fn with(mut self, field: &str) -> Self {
        self.spec[field] = true.into();
        self
    }

    pub async fn create(self) {
        self.stage.create_pod(self.name, self.spec).await;
    }

    pub async fn start(self) {
        let (stage, name) = (self.stage, self.name);
        self.create().await;
        until(&format!("{name} is online and ready"), async || {
            let status = stage.pod(name).await.unwrap().status.unwrap_or_default();
            let running = status.phase.as_deref() == Some("Running");
            running && stage.github.runner(name).unwrap().online
        })
        .await;
    }
}

fn guard(container: &mut Value, script: &str) {
    container["lifecycle"] = json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", script, "job-guard"]}}});
    container["volumeMounts"] = json!([{"name": "job-guard", "mountPath": "/var/run/job-guard"}]);
    container["securityContext"] = json!({
        "runAsNonRoot": true,
        "runAsUser": 1001,
        "capabilities": {"drop": ["ALL"]},
    });
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

async fn keeps_a_job_and_its_sidecar(shell: &str, shared_processes: bool) {
    let stage = Stage::new(&format!("hook-{shell}")).await;
    let stopped_long_ago = "echo 1 >/var/run/job-guard/stopped; exec ./run.sh";
    for name in ["busy", "idle"] {
        let pod = RunnerPod::new(&stage, name, shell).command(stopped_long_ago).with_sidecar();
        if shared_processes { pod.with("shareProcessNamespace") } else { pod.deaf() }.start().await;
    }
    let job = stage.start_job("busy").await;

    stage.delete_pod("busy").await;
    stage.delete_pod("idle").await;
    stage.assert_go_promptly(&["idle"]).await;

    // Longer than a sidecar waits with no heartbeat.
    stage.kubectl("exec busy --container sidecar -- sleep 13").await;
    stage.finish(&job).await;
    stage.assert_go_promptly(&["busy"]).await;
}

#[tokio::test]
async fn dash_keeps_a_job_and_its_sidecar_under_a_wrapper_that_ignores_sigterm() {
    keeps_a_job_and_its_sidecar("dash", false).await;
}

#[tokio::test]
async fn busybox_keeps_a_job_and_its_sidecar_in_a_shared_process_namespace() {
    keeps_a_job_and_its_sidecar("busybox", true).await;
}

#[tokio::test]
async fn a_pod_that_sees_the_nodes_processes_neither_awaits_nor_stops_its_neighbours() {
    let stage = Stage::new("hook-host-pid").await;
    for name in ["busy", "idle", "leaving"] {
        RunnerPod::new(&stage, name, "dash").with("hostPID").start().await;
    }
    let job = stage.start_job("busy").await;

    stage.delete_pod("leaving").await;
    stage.assert_go_promptly(&["leaving"]).await;

    stage.finish(&job).await;
    stage.finish(&stage.start_job("idle").await).await;
    assert_eq!(stage.github.runner("idle").unwrap().connections, 1);
}

#[tokio::test]
async fn a_runner_with_jobs_waiting_stops_after_its_current_one() {
    let stage = Stage::new("hook-back-to-back").await;
    let pod = RunnerPod::new(&stage, "runner", "dash").deaf();
    pod.env("STAND_IN_ROUND_TRIP_MS", "1000").start().await;
    let first = stage.start_job("runner").await;
    let [second, third] = [(); 2].map(|()| stage.github.queue_job(JobSpec::on(&["runner"])));
    stage.finish(&first).await;
    stage.await_job(second, JobState::Running).await;

    stage.delete_pod("runner").await;
    stage.await_hook("runner").await;
    stage.github.finish_job(second);

    stage.await_job(second, JobState::Succeeded).await;
    stage.assert_go_promptly(&["runner"]).await;
    assert_eq!(stage.github.job(third).state, JobState::Queued);
}

#[tokio::test]
async fn a_job_that_has_no_worker_yet_is_awaited() {
    let stage = Stage::new("hook-no-worker").await;
    let pod = RunnerPod::new(&stage, "runner", "dash").env("STAND_IN_LOG", "credentials");
    pod.env("STAND_IN_ROUND_TRIP_MS", "6000").start().await;
    let job = stage.github.queue_job(JobSpec::on(&["runner"]).lasting(Duration::ZERO));
    stage.await_log("runner", "Running job").await;

    stage.delete_pod("runner").await;
    assert_eq!(stage.github.job(job).state, JobState::Acquired);

    stage.await_job(job, JobState::Succeeded).await;
    stage.assert_go_promptly(&["runner"]).await;
}

/// Deletes the pod when its log shows `moment`, which comes before the worker.
async fn keeps_a_job_from(moment: &str, pod: RunnerPod<'_>) {
    let stage = pod.stage;
    pod.start().await;
    let job = stage.github.queue_job(JobSpec::on(&["runner"]).lasting(Duration::ZERO));
    stage.await_log("runner", moment).await;

    stage.delete_pod("runner").await;
    stage.await_hook("runner").await;
    assert!(!matches!(stage.github.job(job).state, JobState::Running | JobState::Succeeded), "the hook came late");

    stage.await_job(job, JobState::Succeeded).await;
    stage.assert_go_promptly(&["runner"]).await;
}

#[tokio::test]
async fn a_job_whose_acknowledgement_timed_out_is_awaited() {
    let stage = Stage::new("hook-acknowledgement").await;
    let pod = RunnerPod::new(&stage, "runner", "busybox").env("STAND_IN_FAULT", "acknowledgement-times-out");
    pod.env("STAND_IN_ROUND_TRIP_MS", "4000").start().await;
    let job = stage.github.queue_job(JobSpec::on(&["runner"]).lasting(Duration::ZERO));
    // GitHub has handed the job over, and its answer is on the way.
    stage.await_job(job, JobState::Acquired).await;

    stage.delete_pod("runner").await;

    stage.await_job(job, JobState::Succeeded).await;
    stage.assert_go_promptly(&["runner"]).await;
}

#[tokio::test]
async fn a_job_whose_first_renewal_is_slow_is_awaited() {
    let stage = Stage::new("hook-slow-renewal").await;
    let pod = RunnerPod::new(&stage, "runner", "dash").env("STAND_IN_FAULT", "slow-renewal");
    keeps_a_job_from("Running job", pod).await;
}

/// The log says that there is a job, but 16 MB and one file ago.
async fn keeps_a_job_behind_megabytes_of_log(shell: &str) {
    let stage = Stage::new(&format!("hook-long-log-{shell}")).await;
    let script = r#"
        noise() { printf '   at Some.Type.MethodAsync(CancellationToken token) %0110d\n' {1..50000}; }
        ./run.sh &
        until grep -qs 'Running job' _diag/*; do sleep 0.1; done
        for log in _diag/* _diag/Runner_next.log; do noise >>"$log"; done
        echo buried
        until grep -q Online _diag/Runner_2*; do sleep 1; done
        echo 'JobState: Online' >>_diag/Runner_next.log
        wait
    "#;
    let pod = RunnerPod::new(&stage, "runner", shell).deaf().env("STAND_IN_FAULT", "slow-renewal");
    keeps_a_job_from("buried", pod.command(script)).await;
}

#[tokio::test]
async fn dash_keeps_a_job_behind_megabytes_of_log() {
    keeps_a_job_behind_megabytes_of_log("dash").await;
}

#[tokio::test]
async fn busybox_keeps_a_job_behind_megabytes_of_log() {
    keeps_a_job_behind_megabytes_of_log("busybox").await;
}

#[tokio::test]
async fn the_log_of_a_listener_that_died_in_a_job_does_not_hold_the_pod() {
    let stage = Stage::new("hook-old-log").await;
    RunnerPod::new(&stage, "runner", "dash").start().await;
    let script = "echo 'JobState: Busy' >_diag/Runner_0.log; printf '%099999d\\n' 0 >>$(echo _diag/Runner_2*)";
    let exec = ["exec", "--namespace", &stage.namespace, "runner", "--", "sh", "-c", script];
    crate::stage::run("kubectl", &exec, "").await;

    stage.delete_pod("runner").await;
    stage.assert_go_promptly(&["runner"]).await;
}

#[tokio::test]
async fn a_log_that_wrongly_shows_a_job_holds_the_pod_for_two_minutes_at_most() {
    let stage = Stage::new("hook-stale-log").await;
    let script = "mkdir _diag; echo 'JobState: Busy' >_diag/Runner_stale.log; exec ./run.sh";
    RunnerPod::new(&stage, "runner", "busybox").command(script).start().await;

    stage.delete_pod("runner").await;
    stage.assert_go_within(Duration::from_secs(140), &["runner"]).await;
}

#[tokio::test]
async fn pods_without_a_listener_go_promptly() {
    let stage = Stage::new("hook-no-listener").await;
    RunnerPod::new(&stage, "crashing", "dash").command("exit 1").with_sidecar().create().await;
    // This one ignores SIGTERM, and starts its listener only after the hook has come and gone. The loop that
    // the hook leaves rewrites `stopped` at each look, so a listener that starts right after one has time to connect.
    // The heartbeat is no sign: a hook with nothing to wait for can end before its first beat.
    let late = r#"
        echo waiting
        until read -r by_hook </var/run/job-guard/stopped; do sleep 0.1; done 2>/dev/null
        until read -r by_loop </var/run/job-guard/stopped && ((by_loop > by_hook)); do sleep 0.1; done
        ./run.sh
    "#;
    RunnerPod::new(&stage, "late", "dash").deaf().command(late).create().await;
    stage.await_log("late", "waiting").await;
    until("the runner has crashed and its sidecar runs", async || {
        let status = stage.pod("crashing").await.unwrap().status.unwrap_or_default();
        let containers = status.container_statuses.unwrap_or_default();
        matches!(&containers[..], [runner, sidecar] if runner.restart_count > 0 && sidecar.ready)
    })
    .await;

    stage.delete_pod("crashing").await;
    stage.delete_pod("late").await;

    stage.assert_go_promptly(&["crashing", "late"]).await;
    assert_eq!(stage.github.runner("late").unwrap().connections, 1);
}

/// Bash does this by accident, when SIGTERM reaches it just as its child ends.
#[tokio::test]
async fn a_wrapper_that_awaits_every_process_is_not_held_by_the_guards_own() {
    let stage = Stage::new("hook-orphans").await;
    let wrapper = "./run.sh; while pidof sh; do sleep 1; done";
    RunnerPod::new(&stage, "runner", "busybox").command(wrapper).start().await;

    stage.delete_pod("runner").await;
    stage.assert_go_promptly(&["runner"]).await;
}

#[tokio::test]
async fn no_job_is_taken_while_the_templates_own_hook_runs() {
    let stage = Stage::new("hook-own").await;
    let hook = "echo cleaning up >/proc/1/fd/1; sleep 8";
    RunnerPod::new(&stage, "runner", "dash").own_hook(hook).start().await;

    stage.delete_pod("runner").await;
    stage.await_log("runner", "cleaning up").await;
    let job = stage.github.queue_job(JobSpec::on(&["runner"]));

    stage.assert_go_promptly(&["runner"]).await;
    assert_eq!(stage.github.job(job).state, JobState::Queued);
}

#[tokio::test]
async fn an_own_hook_that_stops_the_listener_and_awaits_it_ends() {
    let stage = Stage::new("hook-own-waits").await;
    let hook = "kill -INT `pidof Runner.Listener`; while pidof Runner.Listener; do sleep 1; done";
    RunnerPod::new(&stage, "runner", "busybox").deaf().own_hook(hook).start().await;

    stage.delete_pod("runner").await;
    stage.assert_go_promptly(&["runner"]).await;
}
