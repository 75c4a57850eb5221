//! What a failed test prints.

use std::fmt::Write;

use super::TestEnv;
use crate::process::tail;

/// Lists are cut to this many lines.
const LINES: usize = 60;

impl TestEnv {
    /// The pools, pods, runners, jobs and operator logs, for a person to read.
    pub fn report(&self) -> String {
        let kubectl = |args: &[&str]| self.kubectl().run_blocking(args).unwrap_or_else(|error| error.to_string());
        let statuses = r#"-o=jsonpath={range .items[*]}{.metadata.name}{": "}{.status}{"\n"}{end}"#;
        let runners = self.github.runners().into_iter().map(|runner| {
            let (name, online, busy) = (runner.name, runner.online, runner.busy);
            format!("{name} online={online} busy={busy}\n")
        });
        let jobs = self
            .github
            .jobs()
            .into_iter()
            .map(|job| format!("{} {:?} {}\n", job.id.0, job.state, job.runner_name.unwrap_or_default()));
        let requests = self.github.requests().into_iter().map(|request| {
            let status = request.status.map_or("unanswered".to_owned(), |status| status.to_string());
            format!("{:.3} {} {} {status}\n", request.at, request.method, request.uri)
        });

        let mut report = String::new();
        let mut section = |title: &str, text: &str, lines| {
            let _ = writeln!(report, "--- {title}\n{}", tail(text, lines));
        };
        section(&format!("pools in {}", self.namespace), &kubectl(&["get", "gar", statuses]), LINES);
        section("pods", &kubectl(&["get", "pods"]), LINES);
        section("runners", &runners.collect::<String>(), LINES);
        section("jobs", &jobs.collect::<String>(), LINES);
        section("latest requests to GitHub", &requests.collect::<String>(), LINES / 4);
        for (index, log) in self.logs.lock().iter().enumerate() {
            let text = std::fs::read_to_string(log).unwrap_or_default();
            section(&format!("operator {}", index + 1), &text, LINES);
        }
        report
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.report());
        }
    }
}
