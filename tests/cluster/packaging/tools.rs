//! Helm, argocd and promtool, kept away from the user's own configuration.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::TestEnv;
use testbed::control_plane::{ControlPlane, User};
use testbed::env::Launch;
use testbed::process::Scratch;
use testbed::repository;
use tokio::process::Command;

use super::manifests::{items, text};

pub const OPERATOR_CHART: &str = "charts/gar-operator";
pub const POOL_CHART: &str = "charts/gar-pool";
pub const CRD: &str = "githubactionrunners.garo.tietoevry.com";

/// A program that runs at the top of the repository, with an empty home.
pub struct Tool {
    program: &'static str,
    path: Vec<PathBuf>,
    pub home: Scratch,
    kubeconfig: PathBuf,
}

impl Tool {
    pub fn new(group: &str, program: &'static str) -> Result<Self> {
        let home = Scratch::new()?;
        Ok(Self { program, path: vec![repository::tools(group)?], kubeconfig: home.write("kubeconfig", "")?, home })
    }

    /// Helm 3 and Helm 4.
    pub fn helms() -> Result<[Self; 2]> {
        Ok([Self::new("helm3", "helm")?, Self::new("helm4", "helm")?])
    }

    /// Makes it the cluster's administrator.
    pub fn on(mut self, plane: &ControlPlane) -> Self {
        self.kubeconfig = plane.kubeconfig(User::Admin);
        self.path.push(plane.bin().to_owned());
        self
    }

    /// Any program, in this tool's surroundings.
    pub fn command(&self, program: &str) -> Result<Command> {
        let system = ["/usr/bin", "/bin"].map(PathBuf::from);
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", std::env::join_paths(self.path.iter().chain(&system))?)
            .env("HOME", self.home.path())
            .env("KUBECONFIG", &self.kubeconfig)
            .current_dir(repository::path(""))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        Ok(command)
    }

    pub async fn run(&self, args: &[&str]) -> Result<String> {
        output(self.command(self.program)?.args(args)).await
    }

    /// Writes a file in the tool's home, and returns its path.
    pub fn file(&self, name: &str, content: impl ToString) -> Result<String> {
        let path = self.home.write(name, content.to_string())?;
        Ok(path.display().to_string())
    }

    /// Runs Helm with these values.
    pub async fn with_values(&self, args: &[&str], values: &Value) -> Result<String> {
        let file = self.file("values.yaml", values)?;
        self.run(&[args, &["--values", &file]].concat()).await
    }

    /// `helm template` for a release `gar` in `namespace`.
    pub async fn render(&self, chart: &str, namespace: &str, values: &Value) -> Result<String> {
        let args = ["template", "gar", chart, "--namespace", namespace];
        self.with_values(&args, values).await
    }
}

/// Returns stdout. A failure's message holds stdout and stderr.
pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    let args: Vec<_> = command.as_std().get_args().collect();
    ensure!(output.status.success(), "{args:?}:\n{stdout}{stderr}");
    Ok(stdout.into_owned())
}

/// What a node would start for this Deployment: its arguments and variables, as its service account.
pub async fn deployed(env: &TestEnv, name: &str) -> Result<Launch> {
    let kubectl = env.kubectl();
    let deployment: Value = serde_json::from_str(&kubectl.run(&["get", "deployment", name, "-o=json"]).await?)?;
    let pod = &deployment["spec"]["template"]["spec"];
    let token = kubectl.run(&["create", "token", text(&pod["serviceAccountName"])]).await?;
    let kubeconfig = env.kubeconfig(name, token.trim());

    let mut launch = env.operator().env("KUBECONFIG", kubeconfig).env("WATCH_NAMESPACE", "");
    let container = &pod["containers"][0];
    // The environment picks free ports.
    for argument in items(&container["args"]).map(text).filter(|argument| !argument.contains("-addr=")) {
        launch = launch.arg(argument);
    }
    for variable in items(&container["env"]) {
        launch = launch.env(text(&variable["name"]), text(&variable["value"]));
    }
    Ok(launch)
}
