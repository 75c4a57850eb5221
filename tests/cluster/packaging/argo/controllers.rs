//! Argo CD's real controllers, and a git repository that holds the charts.
//!
//! The application controller binds 0.0.0.0, so start these only in a network namespace.

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::control_plane::{ControlPlane, Kubectl, Options, User};
use testbed::process::{Process, Scratch, free_port, tail};
use testbed::repository;
use testbed::wait::eventually;

use crate::packaging::tools::{Tool, output};

pub const TOOLS: [&str; 4] = ["control-plane", "helm3", "argocd", "redis"];
const NAMESPACE: &str = "argocd";

pub struct ArgoCd {
    processes: Vec<(String, Process)>,
    /// In Argo CD's namespace.
    pub kubectl: Kubectl,
    pub plane: Arc<ControlPlane>,
    /// The repo server finds Helm and git on this tool's path.
    helm: Tool,
}

impl ArgoCd {
    /// On a control plane of its own, which lacks the operator's CRD.
    pub async fn start() -> Result<Self> {
        let scratch = Scratch::new()?;
        let crds = [crd("Application"), crd("AppProject"), crd("ApplicationSet")];
        let crds = scratch.write("crds.json", crds.map(|crd| crd.to_string()).concat())?;
        let plane: Arc<_> = ControlPlane::start(Options::default(), &[&crds]).await?.into();
        plane.create_namespace(NAMESPACE).await?;
        let kubectl = plane.kubectl().in_namespace(NAMESPACE);
        kubectl.apply(&settings().map(|object| object.to_string()).concat()).await?;

        let mut argo = Self { processes: Vec::new(), kubectl, plane, helm: Tool::new("helm3", "helm")? };
        argo.create_repository().await?;
        argo.start_programs().await?;
        Ok(argo)
    }

    pub fn repository_url(&self) -> String {
        format!("file://{}", self.repository().display())
    }

    /// Commits a change to one file.
    pub async fn commit(&self, file: &str, change: impl FnOnce(String) -> String) -> Result<()> {
        let path = self.repository().join(file);
        std::fs::write(&path, change(std::fs::read_to_string(&path)?))?;
        self.git(&["commit", "--all", "--message=Change"]).await
    }

    /// `null` if there is none.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        let found = self.kubectl.run(&["get", kind, name, "--ignore-not-found", "-o=json"]).await;
        serde_json::from_str(&found.expect("an answer")).unwrap_or_default()
    }

    pub async fn is_synced_and_healthy(&self, application: &str) {
        eventually(&format!("{application} is Synced and Healthy"), async || {
            let status = &self.get("application", application).await["status"];
            status["sync"]["status"] == "Synced"
                && status["health"]["status"] == "Healthy"
                && status["operationState"]["phase"] == "Succeeded"
        })
        .await;
    }

    fn repository(&self) -> PathBuf {
        self.helm.home.path().join("repository")
    }

    async fn create_repository(&self) -> Result<()> {
        std::fs::create_dir(self.repository())?;
        output(self.helm.command("cp")?.args(["-RL", "charts"]).arg(self.repository())).await?;
        self.git(&["init", "--initial-branch=main"]).await?;
        self.git(&["add", "."]).await?;
        self.git(&["commit", "--message=Add the charts"]).await
    }

    async fn git(&self, args: &[&str]) -> Result<()> {
        let author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        output(self.helm.command("git")?.current_dir(self.repository()).args(author).args(args)).await?;
        Ok(())
    }

    async fn start_programs(&mut self) -> Result<()> {
        let (redis_port, repo_port) = (free_port(), free_port());
        let redis = format!("--redis=127.0.0.1:{redis_port}");
        let repo_server = format!("127.0.0.1:{repo_port}");
        let argocd = repository::tools("argocd")?.join("argocd").display().to_string();

        let mut command = self.command(&repository::tools("redis")?.join("redis-server").display().to_string())?;
        command.args(["--bind", "127.0.0.1", "--port", &redis_port.to_string(), "--save", ""]);
        self.spawn("redis", command)?;
        listens(redis_port).await;

        let mut command = self.command(&argocd)?;
        command.args(["--address=127.0.0.1", &format!("--port={repo_port}"), "--disable-tls", &redis]);
        command.args(["--metrics-address=127.0.0.1", &format!("--metrics-port={}", free_port())]);
        command.arg("--revision-cache-expiration=1s");
        self.spawn("argocd-repo-server", command)?;
        listens(repo_port).await;

        let mut command = self.command(&argocd)?;
        command.args(["--namespace", NAMESPACE, "--repo-server", &repo_server, "--repo-server-plaintext", &redis]);
        command.args([&format!("--metrics-port={}", free_port()), "--persist-resource-health"]);
        self.spawn("argocd-application-controller", command)?;

        let mut command = self.command(&argocd)?;
        command.args(["--namespace", NAMESPACE, "--argocd-repo-server", &repo_server, "--repo-server-plaintext"]);
        command.args(["metrics", "probe", "webhook"].map(|flag| format!("--{flag}-addr=127.0.0.1:{}", free_port())));
        self.spawn("argocd-applicationset-controller", command)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let home = self.helm.home.path();
        let kubeconfig = self.plane.kubeconfig_text(&self.plane.token(User::Admin), NAMESPACE);
        let kubeconfig_path = home.join("admin.kubeconfig");
        // A program that was started earlier may be reading it.
        if !kubeconfig_path.exists() {
            std::fs::write(&kubeconfig_path, kubeconfig)?;
        }
        let mut command = self.helm.command(program)?.into_std();
        command.current_dir(home).env("KUBECONFIG", kubeconfig_path);
        // `https://kubernetes.default.svc` is then the cluster of the kubeconfig.
        command.env("ARGOCD_FAKE_IN_CLUSTER", "true").env("ARGOCD_GPG_ENABLED", "false");
        // By default it is at one path in /tmp, whatever TMPDIR says.
        command.env("ARGOCD_ASK_PASS_SOCK", home.join("ask-pass.sock"));
        for variable in
            ["TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_GNUPGHOME", "ARGOCD_PLUGINSOCKFILEPATH"]
        {
            let dir = home.join(variable.to_lowercase());
            std::fs::create_dir_all(&dir)?;
            command.env(variable, dir);
        }
        Ok(command)
    }

    fn spawn(&mut self, name: &str, mut command: Command) -> Result<()> {
        // The `argocd` program is whichever of its components this names.
        command.env("ARGOCD_BINARY_NAME", name);
        let process = Process::spawn(&mut command, self.helm.home.path().join(format!("{name}.log")))?;
        self.processes.push((name.into(), process));
        Ok(())
    }
}

impl Drop for ArgoCd {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let statuses = r#"-o=jsonpath={range .items[*]}{.metadata.name}{": "}{.status}{"\n"}{end}"#;
            let statuses = self.kubectl.run_blocking(&["get", "applications,applicationsets", statuses]);
            eprintln!("--- applications\n{}", statuses.unwrap_or_else(|error| error.to_string()));
            for (name, process) in &self.processes {
                eprintln!("--- {name}\n{}", tail(&process.log(), 20));
            }
        }
    }
}

async fn listens(port: u16) {
    eventually(&format!("port {port} listens"), async || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()).await;
}

/// Accepts any fields, where Argo CD's own CRD describes them.
fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema});
    // The other kinds' status is written with the object.
    if kind == "ApplicationSet" {
        version["subresources"] = json!({"status": {}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.argoproj.io")},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    })
}

/// What an installation of Argo CD has from the start.
fn settings() -> [Value; 3] {
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let key = json!({"server.secretkey": "only-for-this-test"});
    let allows_all = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm")}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": key}),
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default"), "spec": allows_all}),
    ]
}
