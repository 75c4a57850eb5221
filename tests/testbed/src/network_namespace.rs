//! Running one test in a network namespace that has only loopback, for programs that bind 0.0.0.0.

use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Process, Scratch};
use crate::wait::{PATIENCE, until};

/// Names the namespace that the test was started in. It is set only for the second process.
const OUTER: &str = "GAR_OUTER_NETWORK_NAMESPACE";

/// Starts this test binary again in a new namespace, where `test` (its full name) runs `body`.
///
/// Nothing can be installed there, so the groups of `tools` are installed first. Where no namespace
/// can be made, the test reports itself skipped, or fails if `$CI` is set.
pub async fn isolate(test: &str, tools: &[&str], body: impl Future<Output = Result<()>>) -> Result<()> {
    let namespace = std::fs::read_link("/proc/self/ns/net").context("reading the network namespace")?;
    if let Some(outer) = std::env::var_os(OUTER) {
        ensure!(outer != namespace, "the test is still in the network namespace that it was started in");
        return body.await;
    }
    if let Err(error) = probe() {
        ensure!(std::env::var_os("CI").is_none(), "{test} needs a network namespace: {error:#}");
        // `eprintln!` would be swallowed by the test harness.
        writeln!(std::io::stderr(), "skipped {test}: it needs a network namespace: {error:#}")?;
        return Ok(());
    }
    for group in tools {
        crate::repository::tools(group)?;
    }

    let scratch = Scratch::new()?;
    let mut command = unshare();
    command.arg(std::env::current_exe()?).args(["--exact", test, "--nocapture"]).env(OUTER, namespace);
    let mut process = Process::spawn(&mut command, scratch.path().join("test.log"))?;
    let status = until(PATIENCE * 10, async || process.exit_status()).await;
    let log = process.log();
    ensure!(status.is_some_and(|status| status.success()), "in its network namespace:\n{log}");
    // A name that matches no test succeeds too.
    ensure!(log.contains(" 1 passed;"), "no test is named {test}:\n{log}");
    Ok(())
}

fn probe() -> Result<()> {
    let output = unshare().arg("true").output().context("running unshare")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Runs the arguments that are added, with loopback up.
fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "sh", "-c", r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#, "sh"]);
    command
}
