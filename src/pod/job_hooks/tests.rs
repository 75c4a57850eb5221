//! The scripts as a pod has them, around a `run.sh` of a few lines. `tests/node` runs them with a runner and a kernel.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{TestPod, manifest, pool},
    pod::{Report, ReportedResult},
};

/// It logs and calls the hooks as the runner does.
const RUN_SH: &str = r#"#!/bin/bash
cd "${0%/*}"
[[ -e .env ]] && while IFS= read -r line; do [[ $line == A*=* ]] && export "$line"; done <.env
log() { echo "[$(date -u '+%F %T')Z INFO $1] $2" >>_diag/Runner_1.log; }
log Terminal 'WRITE LINE: 2026-01-01 00:00:09Z: Listening for Jobs'
log Terminal 'WRITE LINE: 2026-01-01 00:00:09Z: Running job: Unit tests'
bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED"; echo "started: $?"
eval "$STEP"
bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"; echo "completed: $?"
log JobDispatcher "Worker finished for job 1. Code: ${CODE:-100}"
log JobDispatcher "finish job request for job 1 with result: ${RESULT:-Succeeded}"
log JobDispatcher 'Stop renew job request for job 1.'
"#;

/// The runner's directory, and its container's variables.
struct Container {
    home: tempfile::TempDir,
    command: Vec<String>,
    env: BTreeMap<String, String>,
}

impl Container {
    fn of(mut spec: Value) -> Self {
        spec["registration"] = "ScaleSet".into();
        let pod = manifest(spec, "pool-x", Some(1));
        let runner = &pod["spec"]["containers"][0];
        let text = |value: &Value| value.as_str().unwrap_or("from elsewhere").replace("$$", "$");
        let variables = runner["env"].as_array().unwrap().iter();
        let mut container = Self {
            home: tempfile::tempdir().unwrap(),
            command: runner["command"].as_array().unwrap().iter().map(text).collect(),
            env: variables.map(|variable| (text(&variable["name"]), text(&variable["value"]))).collect(),
        };
        *container.command.last_mut().unwrap() = container.write("run.sh", RUN_SH);
        fs::set_permissions(container.path("run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        container.write("bin/Runner.Listener", "");
        container.write("_diag/other", "");
        for (variable, file) in [
            ("GAR_REPORT_FILE", "termination-log"),
            ("GAR_WAIT_FILE", "wait"),
            ("GITHUB_STEP_SUMMARY", "summary"),
            ("GITHUB_EVENT_PATH", "event.json"),
        ] {
            container.env.insert(variable.into(), container.write(file, ""));
        }
        container.set(&[("GITHUB_REPOSITORY", "acme/app"), ("GITHUB_RUN_ID", "7"), ("GITHUB_EVENT_NAME", "push")]);
        container
    }

    fn set(&mut self, variables: &[(&str, &str)]) {
        self.env.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    fn write(&self, file: &str, text: &str) -> String {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
        self.path(file).to_str().unwrap().into()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn output(&self, command: &[String]) -> Output {
        let mut process = Command::new(&command[0]);
        process.args(&command[1..]).env_clear().env("PATH", env!("PATH")).envs(&self.env);
        process.current_dir(self.home.path()).output().unwrap()
    }

    /// The exit code, and all that was printed.
    fn run(&self) -> (i32, String) {
        let Output { status, stdout, stderr } = self.output(&self.command);
        (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
    }

    /// Runs `script` with the hooks' functions, and without the wrapper.
    fn call(&self, script: &str) -> String {
        let (functions, _) = self.env[SCRIPT_VARIABLE].split_once("\ngar_home=").unwrap();
        let script = format!("{functions}\ngar_directory=. gar_rules=$GAR_ALLOW_JOBS\n{script}");
        String::from_utf8(self.output(&["/bin/bash".into(), "-c".into(), script]).stdout).unwrap()
    }

    fn report(&self) -> Option<Report> {
        Report::of(&serde_json::from_value(json!({ "message": self.read("termination-log") })).unwrap())
    }
}

#[test]
fn only_a_one_job_pod_that_runs_run_sh_gets_the_hooks() {
    let has_hooks = |registration, runner: Value, annotations: Value| {
        let template = json!({ "metadata": { "annotations": annotations }, "spec": { "containers": [runner] } });
        let pool = pool(json!({ "registration": registration, "podTemplateSpec": template }));
        TestPod::of(&pool, "a").facts().has_job_hooks
    };
    let plain = || json!({ "name": "runner" });
    assert!(has_hooks("JIT", plain(), json!({})));
    assert!(has_hooks(
        "ScaleSet",
        json!({ "name": "r", "command": ["/home/runner/run.sh"], "args": ["-x"] }),
        json!({})
    ));
    assert!(!has_hooks("Token", plain(), json!({})));
    assert!(!has_hooks("JIT", plain(), json!({ keys::JOB_HOOKS: "false" })));
    assert!(!has_hooks("JIT", json!({ "name": "runner", "command": ["/scripts/run.sh"] }), json!({})));
}

#[test]
fn each_ending_is_reported_and_only_a_crash_changes_the_exit_code() {
    for (variable, value, result, code) in [
        ("RESULT", "SucceededWithIssues", ReportedResult::Passed, 0),
        ("RESULT", "Failed", ReportedResult::Failed, 0),
        ("RESULT", "Canceled", ReportedResult::Cancelled, 0),
        ("CODE", "137", ReportedResult::Crashed, 1),
        ("STEP", "exit 0", ReportedResult::Crashed, 1),
        ("STEP", "exit 143", ReportedResult::Crashed, 143),
    ] {
        let mut container = Container::of(json!({}));
        container.set(&[(variable, value), ("GITHUB_RUN_ATTEMPT", "2"), ("GITHUB_REF", "refs/heads/a\nrun=8")]);
        assert_eq!(container.run().0, code, "{value}");
        let report = container.report().unwrap();
        assert_eq!((report.result, report.attempt), (Some(result), Some(2)), "{value}");
        let names = [report.job.repository, report.job.name, report.job.run, report.git_ref.unwrap()];
        assert_eq!(names, ["acme/app", "Unit tests", "7", "refs/heads/a run=8"]);
    }
}

#[test]
fn a_job_that_is_cancelled_before_its_worker_starts_is_cancelled_unless_its_listener_dies() {
    let stopped = "JobDispatcher] Stop renew job request for job 1.";
    for (last, result, code) in [(stopped, ReportedResult::Cancelled, 0), ("", ReportedResult::Crashed, 1)] {
        let lines = ["Terminal] Running job: Unit tests", "JobDispatcher] Job cancellation request 1 received.", last];
        let log = lines.map(|line| format!("[2027-01-15 08:00:00Z INFO {line}\n")).concat();
        let container = Container::of(json!({}));
        let log = container.write("_diag/to-log", &log);
        container.write("run.sh", &format!("#!/bin/bash\ncp {log} $(dirname {log})/Runner_1.log"));
        assert_eq!((container.run().0, container.report().unwrap().result), (code, Some(result)));
    }
}

#[test]
fn a_runner_that_had_no_job_reports_none_whatever_its_image_has_logged() {
    let container = Container::of(json!({}));
    let old_log = container.write("_diag/Runner_0.log", "[2020-01-01 00:00:00Z INFO Terminal] Running job: old\n");
    fs::File::open(old_log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    container.write("run.sh", "#!/bin/bash\nexit 7");
    assert_eq!((container.run(), container.report()), ((7, String::new()), None));
}

#[test]
fn run_sh_starts_as_it_would_without_the_wrapper() {
    let mut container = Container::of(json!({ "allowJobs": { "forks": false } }));
    container.set(&[("odd.name", "kept")]);
    container.write("run.sh", "#!/bin/bash\ngrep SigIgn /proc/self/status; env | grep -i -e gar_ -e odd -e jitconfig");
    let (_, printed) = container.run();
    let mut lines: Vec<_> = printed.lines().collect();
    let ignored = u64::from_str_radix(lines.remove(0).trim_start_matches("SigIgn:\t"), 16).unwrap();
    let inherited = container.call("grep SigIgn /proc/self/status");
    assert_eq!(inherited, format!("SigIgn:\t{ignored:016x}\n"));
    lines.sort_unstable();
    assert_eq!(lines, ["ACTIONS_RUNNER_INPUT_JITCONFIG=from elsewhere", "odd.name=kept"]);
}

#[test]
fn the_users_hooks_run_after_ours_and_keep_their_results() {
    let mut container = Container::of(json!({}));
    let started = container.write("own/started.sh", "echo from the file; false; echo unreached");
    let completed = container.write("own/completed.sh", "echo from the variable");
    container.set(&[("ACTIONS_RUNNER_HOOK_JOB_STARTED", "/overridden.sh")]);
    container.set(&[("ACTIONS_RUNNER_HOOK_JOB_COMPLETED", &completed)]);
    container.write(".env", &format!("\u{feff}ACTIONS_RUNNER_HOOK_JOB_STARTED={started}\r\nLANG=C"));
    let (_, log) = container.run();
    assert!(log.starts_with("Pool: ci/pool\n") && log.contains("\nfrom the file\nstarted: 1\n"), "{log}");
    assert!(log.ends_with("\nfrom the variable\ncompleted: 0\n"), "{log}");
    assert!(container.read(".env").contains("\r\nLANG=C\n"));
}

#[test]
fn nothing_that_a_job_does_to_our_files_fails_it() {
    let mut container = Container::of(json!({}));
    container.set(&[("STEP", "echo 'exit 3; (' >_job-hooks/job; rm summary; mkdir summary")]);
    let (code, log) = container.run();
    assert!(code == 0 && log.ends_with("completed: 0\n"), "{log}");
}

#[test]
fn shell_options_that_the_image_exports_reach_run_sh_and_break_no_hook() {
    for options in ["pipefail", "nounset:noclobber"] {
        let mut container = Container::of(json!({}));
        container.set(&[("SHELLOPTS", options), ("STEP", "echo $SHELLOPTS")]);
        let (code, log) = container.run();
        assert!(code == 0 && log.contains("started: 0\n") && log.ends_with("completed: 0\n"), "{log}");
        assert!(options.split(':').all(|option| log.contains(option)), "{log}");
        assert_eq!(container.report().unwrap().result, Some(ReportedResult::Passed));
    }
}

#[test]
fn the_wait_for_a_runner_ends_when_it_takes_the_job_and_not_at_the_hook() {
    let container = Container::of(json!({}));
    let times = "gar_created_at=86300 gar_started_at=86398 online_at=00:00:02";
    let wait = |taken_at| container.call(&format!("{times} taken_at={taken_at}; estimate_wait; echo $wait"));
    assert!(wait("00:00:03").starts_with("for this runner, which took 103 s to start, 98 s of them for its pod"));
    assert_eq!(wait("00:08:02"), "none for this runner to start; it had been idle for 480 s\n");
}

#[test]
fn a_pod_that_cannot_have_the_hooks_runs_without_them_unless_it_has_rules() {
    let prints_config = "#!/bin/bash\necho \"config: $ACTIONS_RUNNER_INPUT_JITCONFIG$ACTIONS_RUNNER_HOOK_JOB_STARTED\"";
    let run = |spec: &Value, lost: &str| {
        let mut container = Container::of(spec.clone());
        container.write("run.sh", prints_config);
        if container.env.remove(lost).is_none() {
            container.write("_job-hooks", "in the way");
        }
        let (code, log) = container.run();
        (code, log.contains("config: from elsewhere"), log)
    };
    let rules = json!({ "allowJobs": { "forks": false } });
    for lost in [SCRIPT_VARIABLE, "its directory"] {
        let (code, _, log) = run(&json!({}), lost);
        assert!(code == 0 && log.starts_with("config: from elsewhere\n"), "{log}");
    }
    for lost in [SCRIPT_VARIABLE, RULES_VARIABLE, "its directory"] {
        let (_, has_config, log) = run(&rules, lost);
        assert!(!has_config, "{lost}: {log}");
    }
    assert!(run(&rules, "its directory").2.contains("allowJobs cannot be enforced"));
}

/// Why the job is refused, or nothing.
fn refusal(rules: Value, event_name: &str, git_ref: &str, event: Value) -> String {
    let mut container = Container::of(json!({ "allowJobs": rules }));
    container.set(&[("GITHUB_EVENT_NAME", event_name), ("GITHUB_REF", git_ref), ("GITHUB_REPOSITORY", "Acme/App")]);
    container.write("event.json", &serde_json::to_string_pretty(&event).unwrap());
    container.call(r#"is_allowed || printf %s "${refusal:-unreadable}""#)
}

fn pull_request(head: Value) -> Value {
    let own = json!({ "repo": { "full_name": "acme/app" } });
    let title = "\n    \"head\": {\n      \"repo\": {\n        \"full_name\": \"acme/app\"";
    let labels = json!([{ "full_name": "acme/app" }]);
    let head = json!({ "repo": head, "user": { "full_name": "acme/app" } });
    let request = json!({ "base": own, "head": head, "labels": labels, "number": 5, "title": title });
    json!({ "pull_request": request, "repository": { "fork": true, "full_name": "acme/app" } })
}

#[test]
fn a_fork_is_known_by_its_head_under_every_event_and_so_is_what_cannot_be_read() {
    let repository = |name| json!({ "full_name": name, "owner": { "login": "acme" } });
    let after_run = |name| json!({ "workflow_run": { "head_repository": repository(name) } });
    for (event_name, event, is_refused) in [
        ("push", json!({}), false),
        ("pull_request", pull_request(repository("acme/app")), false),
        ("pull_request", pull_request(repository("eve/app")), true),
        ("pull_request", pull_request(repository("acme/app-fork")), true),
        ("pull_request", pull_request(Value::Null), true),
        ("pull_request", Value::Null, true),
        ("pull_request_target", pull_request(repository("eve/app")), true),
        ("pull_request_review", pull_request(repository("eve/app")), true),
        ("workflow_run", after_run("acme/app"), false),
        ("workflow_run", after_run("eve/app"), true),
    ] {
        let why = refusal(json!({ "forks": false }), event_name, "refs/heads/main", event.clone());
        assert_eq!(why.contains("fork"), is_refused, "{event_name} {event}: {why}");
    }
}

#[test]
fn a_job_must_match_each_list_and_a_fork_never_passes_for_a_branch() {
    let refs = ["refs/heads/main", "refs/tags/v*", "refs/heads/+(a)", "refs/heads/$HOME"];
    let rules = json!({ "events": ["Push", "pull_request*"], "refs": refs, "repositories": ["ACME/a*"] });
    let fork = pull_request(json!({ "full_name": "eve/app" }));
    for (event_name, git_ref, why) in [
        ("push", "refs/heads/main", ""),
        ("push", "refs/tags/v1/rc", ""),
        ("push", "refs/heads/+(a)", ""),
        ("push", "refs/heads/$HOME", ""),
        ("push", "refs/heads/aa", "refs/heads/aa is not among allowJobs.refs"),
        ("push", "refs/heads/Main", "refs/heads/Main is not among allowJobs.refs"),
        ("push", "refs/tags/main", "refs/tags/main is not among allowJobs.refs"),
        ("push", "", " is not among allowJobs.refs"),
        ("schedule", "refs/heads/main", "schedule is not among allowJobs.events"),
        ("pull_request_target", "refs/heads/main", "refs/pull/5/merge is not among allowJobs.refs"),
    ] {
        assert_eq!(refusal(rules.clone(), event_name, git_ref, fork.clone()), why);
    }
    let others = refusal(json!({ "repositories": ["acme/deploy"] }), "push", "refs/heads/main", json!({}));
    assert_eq!(others, "acme/app is not among allowJobs.repositories");
}

/// The files of a cgroup of version 2, with counters that have run this many times.
fn write_v2(container: &Container, directory: &str, times: u64, anonymous: u64) {
    let stat = format!(
        "anon {anonymous}\nfile 1073741824\nkernel 9000000\nshmem 1048576\nanon_thp 7\nshmem_thp 7\nactive_anon 7\n"
    );
    let cpu = [("usage_usec", 30_000_000), ("user_usec", 1), ("nr_periods", 600), ("nr_throttled", 450)];
    for (file, text) in [
        ("memory.stat", stat),
        ("memory.max", "209715200\n".into()),
        ("memory.events", "low 0\noom 3\noom_kill 1\noom_group_kill 5\n".into()),
        ("cpu.max", "50000 100000\n".into()),
        ("cpu.stat", cpu.map(|(key, value)| format!("{key} {}\n", value * times)).concat()),
    ] {
        container.write(&format!("{directory}/{file}"), &text);
    }
}

/// What the hooks print for a job during which each of `later` replaces the cgroup's directory in turn.
fn measured(container: &Container, directory: &str, later: &[&str]) -> String {
    let samples: String = later.iter().map(|next| format!("cp -r {next}/. {directory}; measure\n")).collect();
    container.call(&format!(
        "find_cgroup cgroup membership; begin_measuring; show_start\n{samples}milliseconds=60000; show_use; advise"
    ))
}

#[test]
fn cgroup_v2_gives_the_jobs_own_figures_without_file_cache_also_in_a_privileged_container() {
    for (membership, directory) in [("0::/\n", "cgroup"), ("0::/kubepods/pod1/c\n", "cgroup/kubepods/pod1/c")] {
        let container = Container::of(json!({}));
        container.write("membership", membership);
        container.write("cgroup/cpu.stat", "usage_usec 1\n");
        write_v2(&container, directory, 1, 10 << 20);
        write_v2(&container, "peak-time", 1, 189 << 20);
        write_v2(&container, "end", 2, 20 << 20);
        let log = measured(&container, directory, &["peak-time", "end"]);
        for line in [
            "Limits: CPU 500m, memory 200 MiB",
            "Memory: 190 MiB at the peak, without file cache",
            "CPU: 30.0 s in 60.0 s, or 0.5 cores; throttled in 75% of its periods",
            "- Memory reached 190 of 200 MiB. At the limit the job is killed.",
            "- The limit of 500m CPU held the job back in 75% of its periods. More would speed it up.",
        ] {
            assert!(log.lines().any(|printed| printed == line), "{line} is not in\n{log}");
        }
    }
}

#[test]
fn no_limit_and_no_cgroup_are_said_and_need_no_advice() {
    let container = Container::of(json!({}));
    container.write("membership", "0::/\n");
    let log = measured(&container, "cgroup", &[]);
    assert!(
        log.contains("CPU not known") && log.ends_with("not measured, since the container has no cgroup to read\n")
    );
    write_v2(&container, "cgroup", 1, 10 << 20);
    container.write("cgroup/memory.max", "max\n");
    container.write("cgroup/cpu.max", "max 100000\n");
    let log = measured(&container, "cgroup", &["cgroup-unchanged"]);
    assert!(log.contains("Limits: CPU none, memory none") && !log.contains("\n- "), "{log}");
}

#[test]
fn only_a_long_wait_gets_a_summary_and_an_odd_annotation_is_not_printed() {
    for (annotation, is_shown, has_summary) in [
        ("at least 119.9 s: GitHub 0.5 s, start-up 2.0 s", true, false),
        ("120.0 s", true, true),
        ("999 s ##[error]", false, false),
    ] {
        let mut container = Container::of(json!({}));
        container.set(&[("STEP", &format!("echo '{annotation}' >wait")), ("DOCKER_HOST", "unix:///elsewhere")]);
        let (_, log) = container.run();
        assert!(log.contains("Wait: for this runner") && log.contains("Docker's containers and builds: not measured"));
        assert_eq!(log.contains(&format!("Wait: {annotation}\n")), is_shown, "{log}");
        assert_eq!(container.read("summary").contains("- Long wait"), has_summary, "{annotation}");
    }
}

/// The key and the trust that the cache's sidecar is told.
fn first_word(cache: &Value, event_name: &str, git_ref: &str, mut event: Value) -> String {
    let mut cache = cache.clone();
    (cache["size"], cache["paths"]) = ("1Gi".into(), json!(["/opt/tools"]));
    let mut container = Container::of(json!({ "cache": cache }));
    container.set(&[("GITHUB_EVENT_NAME", event_name), ("GITHUB_REF", git_ref), ("GITHUB_REPOSITORY_ID", "9")]);
    if event_name != "schedule" {
        event["repository"]["default_branch"] = "trunk".into();
    }
    container.write("event.json", &serde_json::to_string_pretty(&event).unwrap());
    container.call(r#"tell_sidecar() { printf %s "$1 $2"; }; gar_cache=$GAR_CACHE; ask_for_cache"#)
}

#[test]
fn only_a_trusted_event_on_a_trusted_branch_may_write_the_cache() {
    let fork = || pull_request(json!({ "full_name": "eve/app", "default_branch": "evil" }));
    let own = || pull_request(json!({ "full_name": "acme/app" }));
    let after_fork = json!({ "workflow_run": { "head_repository": { "full_name": "eve/app" } } });
    let default = json!({});
    let lax =
        json!({ "keepAfter": ["push", "pull_request_target", "workflow_run"], "branches": ["trunk", "release/*"] });
    let everyone = json!({ "keepAfter": ["*"] });
    for (cache, event_name, git_ref, event, is_trusted) in [
        (&default, "push", "refs/heads/trunk", json!({}), true),
        (&default, "schedule", "refs/heads/trunk", json!({ "schedule": "0 0 * * *" }), true),
        (&default, "merge_group", "refs/heads/gh-readonly-queue/trunk/pr-1-abc", json!({}), true),
        (&default, "merge_group", "refs/heads/gh-readonly-queue/other/pr-1-abc", json!({}), false),
        (&default, "push", "refs/heads/gh-readonly-queue/trunk/pr-1-abc", json!({}), false),
        (&default, "push", "refs/heads/main", json!({}), false),
        (&default, "push", "refs/tags/trunk", json!({}), false),
        (&default, "push", "refs/heads/evil", json!({ "forkee": { "default_branch": "evil" } }), false),
        (&default, "issue_comment", "refs/heads/trunk", json!({}), false),
        (&default, "pull_request", "refs/pull/5/merge", own(), false),
        (&lax, "push", "refs/heads/release/1", json!({}), true),
        (&lax, "push", "refs/tags/release/1", json!({}), false),
        (&lax, "pull_request_target", "refs/heads/trunk", own(), false),
        (&lax, "pull_request_target", "refs/heads/trunk", fork(), false),
        (&lax, "workflow_run", "refs/heads/trunk", after_fork, false),
        (&everyone, "pull_request", "refs/pull/5/merge", fork(), true),
    ] {
        let expected = format!("acme@app@9 {}trusted", if is_trusted { "" } else { "un" });
        assert_eq!(first_word(cache, event_name, git_ref, event), expected, "{cache} {event_name} {git_ref}");
    }
    let shared = json!({ "shareAcrossRepositories": true });
    assert_eq!(first_word(&shared, "push", "refs/heads/trunk", json!({})), "shared trusted");
}
