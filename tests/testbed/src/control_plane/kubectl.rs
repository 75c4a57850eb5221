//! kubectl, tied to one kubeconfig.

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use anyhow::{Result, ensure};
use tokio::io::AsyncWriteExt;

#[derive(Clone)]
pub struct Kubectl {
    pub(super) program: PathBuf,
    pub(super) kubeconfig: PathBuf,
    pub(super) home: PathBuf,
    pub(super) namespace: Option<String>,
}

impl Kubectl {
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// Returns stdout. A failure's message holds stderr.
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        self.run_with_input(args, "").await
    }

    /// `kubectl apply` of YAML or JSON.
    pub async fn apply(&self, manifest: &str) -> Result<String> {
        self.run_with_input(&["apply", "-f", "-"], manifest).await
    }

    pub async fn run_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = tokio::process::Command::from(self.command(args))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // If kubectl stops reading, its exit status says why.
        let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
        stdout(args, tokio::join!(feed, child.wait_with_output()).1?)
    }

    /// [`run`](Self::run) for where nothing can be awaited.
    pub fn run_blocking(&self, args: &[&str]) -> Result<String> {
        stdout(args, self.command(args).arg("--request-timeout=10s").output()?)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("KUBECONFIG", &self.kubeconfig)
            .args(self.namespace.iter().map(|name| format!("--namespace={name}")))
            .args(args);
        command
    }
}

fn stdout(args: &[&str], output: Output) -> Result<String> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl {}: {}", args.join(" "), stderr.trim());
    Ok(String::from_utf8(output.stdout)?)
}
