//! What the runner's hook makes of a listener's log. `tests/node` runs the whole hook.

use std::process::Command;

use super::{RUNNER_SCRIPT, compact};

const CREDENTIALS: &str = "CredentialManager] Creating type OAuth";
const SESSION: &str = "BrokerMessageListener] Attempt to create session.";
const LISTENING: &str = "Terminal] WRITE LINE: Listening for Jobs";
const RECONNECTED: &str = "BrokerMessageListener] Connection to Broker Server recreated.";
const ACKNOWLEDGING: &str = "BrokerMessageListener] Acknowledging runner request '1'.";
const BUSY: &str = "BrokerMessageListener] Received job status event. JobState: Busy";
const ONLINE: &str = "BrokerMessageListener] Received job status event. JobState: Online";
const SKIPPING: &str = "Runner] Skipping message Job. Another runner has it.";

fn job_state(lines: &[&str]) -> String {
    let script = compact(RUNNER_SCRIPT);
    let function = &script[script.find("job_state() {").unwrap()..script.find("claimed() (").unwrap()];
    let log: String = lines.iter().map(|line| format!("[2026-01-01 00:00:00Z INFO {line}\n")).collect();
    let script = format!(r#"{function} printf %s "$1" | job_state ''"#);
    let output = Command::new("sh").args(["-c", &script, "sh", &log]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[track_caller]
fn check(start: &[&str], cases: &[(&[&str], &str)]) {
    for (lines, state) in cases {
        assert_eq!(job_state(&[start, lines].concat()), *state, "{lines:#?}");
    }
}

#[test]
fn loading_credentials_is_an_offer_unless_another_line_explains_it() {
    check(
        &[CREDENTIALS, SESSION, CREDENTIALS, LISTENING],
        &[
            (&[], "idle"),
            (&[CREDENTIALS], "busy"),
            (&[ACKNOWLEDGING], "busy"),
            (&[CREDENTIALS, SKIPPING], "idle"),
            (&[CREDENTIALS, BUSY, ONLINE], "idle"),
            (&[CREDENTIALS, RECONNECTED], "idle"),
            (&[CREDENTIALS, RECONNECTED, CREDENTIALS], "busy"),
            (&[CREDENTIALS, SESSION, CREDENTIALS, SESSION, CREDENTIALS], "idle"),
            (&[CREDENTIALS, CREDENTIALS, "Runner] OAuth token claims check passed."], "idle"),
        ],
    );
}

#[test]
fn neither_a_failed_poll_nor_the_end_of_the_last_job_hides_a_job() {
    check(
        &[LISTENING, CREDENTIALS, BUSY],
        &[
            (&[CREDENTIALS, RECONNECTED, CREDENTIALS, RECONNECTED], "busy"),
            (&[CREDENTIALS, RECONNECTED, ONLINE], "idle"),
            (&[CREDENTIALS, ONLINE], "busy"),
            (&[ACKNOWLEDGING, ONLINE], "busy"),
        ],
    );
}

#[test]
fn the_older_listener_has_an_offer_only_after_a_message() {
    const MESSAGE: &str = "MessageListener] Message '2' received from session 'a'.";
    check(
        &[CREDENTIALS, "MessageListener] Attempt to create session.", LISTENING, CREDENTIALS],
        &[
            (&[], "idle"),
            (&[CREDENTIALS, "MessageListener] No message retrieved from session 'a'.", CREDENTIALS], "idle"),
            (&[MESSAGE, CREDENTIALS], "busy"),
            (&[MESSAGE, CREDENTIALS, SKIPPING, CREDENTIALS], "idle"),
        ],
    );
}

#[test]
fn the_end_of_a_log_that_shows_only_polls_settles_nothing() {
    check(&[], &[(&[], ""), (&[CREDENTIALS], ""), (&[CREDENTIALS, RECONNECTED], "")]);
}
