//! The files and command lines of the three programs.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{ControlPlane, User, audit};
use crate::pki::ServerIdentity;
use crate::process::{Process, Scratch, free_port};

const CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount,resourcequota,pvc-protection";

impl ControlPlane {
    pub(super) fn write_files(&self, identity: &ServerIdentity) -> Result<()> {
        let dir = &self.dir;
        dir.write("ca.crt", &identity.authority)?;
        dir.write("apiserver.crt", &identity.certificate)?;
        dir.write("apiserver.key", &identity.key)?;
        let signer = rcgen::KeyPair::generate()?;
        dir.write("accounts.key", signer.serialize_pem())?;
        dir.write("accounts.pub", signer.public_key_pem())?;
        dir.write("audit-policy.json", audit::policy().to_string())?;

        let mut tokens = String::new();
        for (user, group) in [(User::Admin, "system:masters"), (User::Operator, "operators")] {
            let (name, token) = (user.name(), self.token(user));
            tokens += &format!("{token},{name},{name},{group}\n");
            std::fs::write(self.kubeconfig(user), self.kubeconfig_text(&token, "default"))?;
        }
        dir.write("tokens.csv", tokens)?;
        Ok(())
    }

    pub(super) fn api_server(&self) -> Command {
        let ip = self.address.ip();
        let mut command = command(&self.bin, "kube-apiserver", &self.dir);
        command.args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--bind-address={ip}"),
            &format!("--advertise-address={ip}"),
            &format!("--secure-port={}", self.address.port()),
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // As OpenShift has it.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--profiling=false",
            // Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
        ]);
        if self.options.audit {
            command.args([
                "--audit-policy-file=audit-policy.json",
                "--audit-log-path=audit.log",
                "--audit-log-maxsize=10000",
            ]);
        }
        command.args(&self.options.api_server_flags);
        command
    }

    pub(super) fn start_controller_manager(&self) -> Result<()> {
        let mut command = command(&self.bin, "kube-controller-manager", &self.dir);
        command.args([
            &format!("--kubeconfig={}", self.kubeconfig(User::Admin).display()),
            &format!("--controllers={CONTROLLERS}"),
            "--root-ca-file=ca.crt",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            // A namespace whose pods have a long grace period is looked at again only at each sync.
            "--namespace-sync-period=5s",
        ]);

        let log = self.dir().join("controller-manager.log");
        *self.controller_manager.lock() = Some(Process::spawn(&mut command, log)?);
        Ok(())
    }
}

pub(super) fn start_etcd(bin: &Path, dir: &Scratch) -> Result<(Process, String)> {
    let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let mut command = command(bin, "etcd", dir);
    command.args([
        "--data-dir=etcd",
        &format!("--listen-client-urls={clients}"),
        &format!("--advertise-client-urls={clients}"),
        &format!("--listen-peer-urls={peers}"),
        &format!("--initial-advertise-peer-urls={peers}"),
        &format!("--initial-cluster=default={peers}"),
        "--unsafe-no-fsync",
    ]);
    Ok((Process::spawn(&mut command, dir.path().join("etcd.log"))?, clients))
}

fn command(bin: &Path, program: &str, dir: &Scratch) -> Command {
    let mut command = Command::new(bin.join(program));
    // Collecting garbage half as often trades memory for the CPU that tests are short of.
    command.env_clear().env("GOGC", "200").current_dir(dir.path());
    command
}
