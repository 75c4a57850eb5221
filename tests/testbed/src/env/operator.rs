//! The real operator binary, as a child process.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use crate::process::{Process, Signal, free_port, tail};
use crate::wait::{PATIENCE, until};

/// `$GAR_OPERATOR_BIN`, else the binary that cargo built beside this program.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("GAR_OPERATOR_BIN") {
        return path.into();
    }
    let this = std::env::current_exe().expect("the path of this program");
    // A test is one level down, in `deps`.
    let mut beside = this.ancestors().skip(1).take(2).map(|dir| dir.join("gar-operator"));
    beside.find(|path| path.is_file()).expect("gar-operator is built: run `cargo build --workspace`")
}

/// An operator that is about to start. Its environment holds nothing but what is set here.
#[must_use]
pub struct Launch {
    command: Command,
    log: PathBuf,
}

impl Launch {
    pub fn new(log: PathBuf) -> Self {
        let mut command = Command::new(binary());
        command.env_clear();
        Self { command, log }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.command.arg(argument);
        self
    }

    /// Makes it a replica, which acts only while it holds the [`LEASE`](super::LEASE).
    pub fn elected(self) -> Self {
        self.arg("--enable-leader-election")
    }

    /// Sets a hard limit on its heap, past which it aborts, and on its open files.
    pub fn capped(mut self, heap_bytes: u64, files: u64) -> Self {
        let mut command = Command::new("prlimit");
        command.args([format!("--data={heap_bytes}"), format!("--nofile={files}"), "--core=0".into(), "--".into()]);
        command.arg(self.command.get_program()).args(self.command.get_args());
        command.env_clear().envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        self.command = command;
        self
    }

    /// Starts it, and waits until it answers `/healthz`.
    pub async fn start(self) -> Operator {
        let mut operator = self.spawn();
        let healthy = until(PATIENCE, async || match operator.process.exit_status() {
            Some(_) => Some(false),
            None => (operator.probe("/healthz").await == Some(200)).then_some(true),
        });
        assert!(healthy.await == Some(true), "the operator did not start:\n{}", tail(&operator.log(), 20));
        operator
    }

    /// Starts it without waiting, as when it is expected to exit.
    pub fn spawn(mut self) -> Operator {
        let [metrics, probes] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        self.command.args(["--metrics-addr", &metrics, "--health-probe-addr", &probes]);
        let process = Process::spawn(&mut self.command, self.log).expect("the operator's process");
        Operator { process, metrics, probes }
    }
}

/// A running operator. Dropping it sends SIGKILL.
#[must_use = "dropping the operator kills it"]
pub struct Operator {
    process: Process,
    metrics: String,
    probes: String,
}

impl Operator {
    pub fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    /// Sends SIGTERM, and waits for it to exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.exited().await
    }

    /// Sends SIGKILL, and waits for it to exit.
    pub async fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.exited().await;
    }

    /// Sends SIGSTOP.
    pub fn freeze(&mut self) {
        self.process.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.process.signal(Signal::CONT);
    }

    pub async fn exited(&mut self) -> ExitStatus {
        until(PATIENCE, async || self.process.exit_status()).await.expect("the operator exits")
    }

    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        self.process.cpu_time()
    }

    /// The bytes in memory that are not its program's, by Linux's account.
    pub fn heap(&self) -> u64 {
        self.memory_figure("RssAnon:")
    }

    /// The most bytes that it has had in memory, its program's included.
    pub fn peak_memory(&self) -> u64 {
        self.memory_figure("VmHWM:")
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).expect("a running operator").count()
    }

    fn memory_figure(&self, name: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).expect("a running operator");
        let kib = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
        kib.map(|kib: u64| kib << 10).expect("a figure in kB")
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The lines of the text log at level `WARN` or `ERROR`, and any panic.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint = |line: &&str| [" WARN ", " ERROR ", "panicked"].iter().any(|s| line.contains(s));
        self.log().lines().filter(is_complaint).map(str::to_owned).collect()
    }

    /// The status of `/healthz` or `/readyz`. `None` if there is no answer.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        Some(get(&self.probes, path).await.ok()?.status().as_u16())
    }

    pub async fn leads(&self) -> bool {
        self.metric("gar_leader", &[]).await == Some(1.0)
    }

    /// As `host:port`.
    pub fn metrics_address(&self) -> &str {
        &self.metrics
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> String {
        let response = get(&self.metrics, "/metrics").await.expect("an answer from /metrics");
        response.text().await.expect("the text of /metrics")
    }

    /// The sum of the series of this name that have all these labels. `None` if there are none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let text = self.metrics().await;
        let samples = text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| labels.iter().all(|(k, v)| series.contains(&format!(r#"{k}="{v}""#))))
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }
}

async fn get(address: &str, path: &str) -> reqwest::Result<reqwest::Response> {
    crate::http_client().get(format!("http://{address}{path}")).timeout(PATIENCE).send().await
}
