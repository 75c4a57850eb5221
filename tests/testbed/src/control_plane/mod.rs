//! A real etcd, kube-apiserver and kube-controller-manager.
//!
//! `$GAR_KUBERNETES_VERSION` chooses the version. Nothing here reads the user's kubeconfig.
//! A control plane belongs to no async runtime, so tests with a runtime each can share one; a
//! [`kube::Client`] cannot be shared so.

mod audit;
mod kubectl;
mod programs;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use audit::AuditEntry;
pub use kubectl::Kubectl;

use crate::pki::ServerIdentity;
use crate::process::{Process, Scratch, free_port, tail};
use crate::repository;
use crate::wait::{PATIENCE, until};

/// The cluster IP of the `kubernetes` Service, which the API server's certificate covers.
const SERVICE_IP: &str = "10.96.0.1";

/// An API server needs seconds of CPU to start, and may share two cores with many others.
const START_UP: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether to record the operator's requests for [`ControlPlane::audit_in`].
    pub audit: bool,
    /// These come last on the command line, so they win.
    pub api_server_flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Admin,
    /// Has the rights in `operator-rbac.yaml`.
    Operator,
}

impl User {
    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Operator => "gar-operator",
        }
    }
}

pub struct ControlPlane {
    // Fields drop in this order: clients before their servers, files last.
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    dir: Scratch,
    bin: PathBuf,
    options: Options,
    address: SocketAddr,
    etcd_url: String,
    authority: String,
    token_secret: String,
}

impl ControlPlane {
    /// Starts etcd and the API server with `crds` installed, then the controller manager. It looks
    /// for new kinds only every 30 s, so it collects garbage late for a CRD installed afterwards.
    pub async fn start(options: Options, crds: &[&Path]) -> Result<Self> {
        let bin = repository::tools("control-plane")?;
        let dir = Scratch::new()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let (etcd, etcd_url) = programs::start_etcd(&bin, &dir)?;
        let host = address.ip().to_string();
        let identity = ServerIdentity::generate([&host, SERVICE_IP, "kubernetes.default.svc"])?;
        let plane = Self {
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            _etcd: etcd,
            dir,
            bin,
            options,
            address,
            etcd_url,
            authority: identity.authority.clone(),
            token_secret: crate::random_text(32),
        };
        plane.write_files(&identity)?;
        plane.start_api_server().await?;
        plane.check_version().await?;
        plane.kubectl().apply(include_str!("operator-rbac.yaml")).await?;
        for crd in crds {
            plane.install_crd(crd).await?;
        }
        plane.start_controller_manager()?;
        Ok(plane)
    }

    /// The API server's own word, such as `v1.29.4`.
    pub async fn version(&self) -> Result<String> {
        Ok(self.client().await?.apiserver_version().await?.git_version)
    }

    async fn check_version(&self) -> Result<()> {
        let asked = std::env::var("GAR_KUBERNETES_VERSION").unwrap_or_default();
        if !asked.is_empty() {
            let version = self.version().await?;
            let rest = version.strip_prefix(&format!("v{asked}"));
            let is_asked = rest.is_some_and(|rest| !rest.starts_with(char::is_numeric));
            ensure!(is_asked, "Kubernetes {asked} was asked for, but {} has {version}", self.bin.display());
        }
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    /// Makes a call of etcd's key-value interface, behind the API server's back.
    pub async fn etcd(&self, call: &str, body: Value) -> Result<Value> {
        let request = crate::http_client().post(format!("{}/v3/kv/{call}", self.etcd_url)).json(&body);
        Ok(request.send().await?.error_for_status()?.json().await?)
    }

    /// Holds kubectl, kubelet and the other programs.
    pub fn bin(&self) -> &Path {
        &self.bin
    }

    /// Holds the logs and `ca.crt`, and goes when the control plane does.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn token(&self, user: User) -> String {
        format!("{}-{}", user.name(), self.token_secret)
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.dir().join(format!("{}.kubeconfig", user.name()))
    }

    /// The text of a kubeconfig for any token, such as a service account's.
    pub fn kubeconfig_text(&self, token: &str, namespace: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let cluster = json!({"server": self.url(), "certificate-authority-data": authority});
        let context = json!({"cluster": "testbed", "user": "testbed", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": context}],
            "current-context": "testbed",
        });
        config.to_string()
    }

    /// An administrator's client for the current runtime.
    pub async fn client(&self) -> Result<Client> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig(User::Admin))?;
        let options = KubeConfigOptions::default();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
        config.proxy_url = None;
        Ok(config.try_into()?)
    }

    /// An administrator's kubectl.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl {
            program: self.bin.join("kubectl"),
            kubeconfig: self.kubeconfig(User::Admin),
            home: self.dir().to_owned(),
            namespace: None,
        }
    }

    /// Creates or replaces a CRD, and waits until it is served.
    pub async fn install_crd(&self, manifest: &Path) -> Result<()> {
        let file = format!("--filename={}", manifest.display());
        let kubectl = self.kubectl();
        kubectl.run(&["apply", "--server-side", "--force-conflicts", &file]).await?;
        // `kubectl wait` fails outright while a new CRD has no conditions yet.
        let wait = ["wait", "--for=condition=Established", &file];
        until(PATIENCE, async || kubectl.run(&wait).await.ok())
            .await
            .with_context(|| format!("{} was never established", manifest.display()))?;
        Ok(())
    }

    /// Creates a namespace, and waits until pods can be created in it.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let client = self.client().await?;
        let namespace: Namespace = serde_json::from_value(json!({"metadata": {"name": name}}))?;
        Api::all(client.clone()).create(&Default::default(), &namespace).await?;
        let accounts = Api::<ServiceAccount>::namespaced(client, name);
        if until(PATIENCE, async || accounts.get("default").await.ok()).await.is_none() {
            let log = self.controller_manager.lock().as_ref().map(Process::log);
            bail!("no default service account:\n{}", tail(&log.unwrap_or_default(), 20));
        }
        Ok(())
    }

    /// The operator's requests so far in one namespace, given [`Options::audit`].
    pub fn audit_in(&self, namespace: &str) -> Result<Vec<AuditEntry>> {
        audit::read(&self.dir().join("audit.log"), &format!(r#""namespace":"{namespace}""#))
    }

    pub fn api_server_cpu_time(&self) -> Result<Duration> {
        self.api_server.lock().as_ref().context("the API server is stopped")?.cpu_time()
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Starts the API server at its old address, in place of one that runs, and waits for it.
    pub async fn start_api_server(&self) -> Result<()> {
        self.stop_api_server();
        let mut process = Process::spawn(&mut self.api_server(), self.dir().join("apiserver.log"))?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(self.authority.as_bytes())?])
            .timeout(PATIENCE)
            .build()?;
        let ready = until(START_UP, async || {
            if process.exit_status().is_some() {
                return Some(false);
            }
            let request = http.get(format!("{}/readyz", self.url()));
            let response = request.bearer_auth(self.token(User::Admin)).send().await.ok()?;
            response.status().is_success().then_some(true)
        });
        if ready.await != Some(true) {
            bail!("kube-apiserver did not become ready:\n{}", tail(&process.log(), 20));
        }
        *self.api_server.lock() = Some(process);
        Ok(())
    }
}
