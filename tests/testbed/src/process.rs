//! Processes and directories that never outlive the process that made them.
//!
//! `Drop` is not enough: a static is never dropped, and SIGKILL runs no code. So each resource has
//! a shell beside it that reads from a pipe. The kernel closes the pipe however this process ends,
//! and the shell then cleans up.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, kill_process};

pub use rustix::process::Signal;

/// Runs a shell command once this process has ended, unless dropped before.
struct LastWill(Child);

impl LastWill {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "last-will"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C goes to the whole foreground group, and the shell has to survive it.
            .process_group(0)
            .spawn()
            .map(Self)
            .context("starting /bin/sh")
    }
}

impl Drop for LastWill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary directory.
pub struct Scratch {
    dir: tempfile::TempDir,
    _will: LastWill,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("gar-testbed-").tempdir()?;
        // The pause lets the processes that write here be killed first.
        let _will = LastWill::new(r#"sleep 1; rm -rf -- "$1""#, dir.path())?;
        Ok(Self { dir, _will })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }
}

/// A child process whose output goes to a file. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
    will: Option<LastWill>,
}

impl Process {
    /// Starts `command`, appending its stdout and stderr to `log`.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let output = File::options().create(true).append(true).open(&log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .with_context(|| format!("starting {}", command.get_program().display()))?;
        let mut process = Self { child, log, will: None };
        process.will = Some(LastWill::new(r#"kill -KILL "$1""#, process.id().to_string())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// In user space and in the kernel.
    pub fn cpu_time(&self) -> Result<Duration> {
        // `/proc` counts in hundredths of a second, whatever the kernel's own tick.
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let (_, after_name) = stat.rsplit_once(") ").context("a process name in /proc")?;
        let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    /// Sends a signal, unless the process has ended and its id may be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        self.will = None;
        Some(status)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.will = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The last `lines` lines of a log.
pub fn tail(log: &str, lines: usize) -> String {
    let all: Vec<_> = log.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// A port below the range that the kernel hands out, so that no outgoing connection takes it
/// before the server binds it, or while the server restarts. Ports go in turn for the same reason.
pub fn free_port() -> u16 {
    const FIRST: u16 = 12_000;
    const PORTS: u16 = 1 << 14;
    // Each process starts somewhere else.
    static TURN: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..).into());
    std::iter::repeat_with(|| FIRST + TURN.fetch_add(1, Ordering::Relaxed) % PORTS)
        .take(1000)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .expect("a free port on the loopback interface")
}
