//! What every test starts from: a namespace on the node, and a GitHub that its pods can reach.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, thread};

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::{Api, Client};
use serde_json::{Value, json};
use testbed::github::{GitHub, JobId, JobSpec, JobState, ORGANIZATION, Registration};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// How long an idle pod may take to go.
const PROMPTLY: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(150);

pub struct Stage {
    pub namespace: String,
    pub github: GitHub,
    pub pods: Api<Pod>,
}

/// A job that runs until it is told to finish.
pub struct RunningJob {
    pub id: JobId,
    pub pod: String,
}

impl Stage {
    pub async fn new(namespace: &str) -> Self {
        // Only node.sh sets this, so no test can run against the cluster of someone's kubeconfig.
        let node = env::var("NODE_ADDRESS").expect("these tests are run by `make e2e`");
        let github = GitHub::start_on(SocketAddr::new(node.parse().unwrap(), 0)).await.unwrap();
        let client = Client::try_default().await.unwrap();
        run("kubectl", &["create", "namespace", namespace], "").await;
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        until("the namespace admits pods", async || accounts.get("default").await.is_ok()).await;
        Self { namespace: namespace.to_owned(), github, pods: Api::namespaced(client, namespace) }
    }

    /// `arguments` are split at spaces.
    pub async fn kubectl(&self, arguments: &str) -> String {
        self.kubectl_with_input(arguments, "").await
    }

    pub async fn apply(&self, object: &Value) {
        self.kubectl_with_input("apply --filename -", &object.to_string()).await;
    }

    async fn kubectl_with_input(&self, arguments: &str, input: &str) -> String {
        let mut all = vec!["--namespace", &self.namespace];
        all.extend(arguments.split(' '));
        run("kubectl", &all, input).await
    }

    /// Registers a persistent runner whose label is its name, and returns its config.
    pub fn register(&self, name: &str) -> String {
        let registration = Registration {
            token: self.github.registration_token(ORGANIZATION),
            name: name.to_owned(),
            labels: vec![name.to_owned()],
            ..Registration::default()
        };
        self.github.register(&registration).unwrap()
    }

    pub async fn create_pod(&self, name: &str, mut spec: Value) {
        spec["tolerations"] = tolerations();
        let pod = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        self.pods.create(&Default::default(), &pod).await.unwrap();
    }

    pub async fn delete_pod(&self, name: &str) {
        self.pods.delete(name, &Default::default()).await.unwrap();
    }

    pub async fn pod(&self, name: &str) -> Option<Pod> {
        self.pods.get_opt(name).await.unwrap()
    }

    pub async fn is_terminating(&self, name: &str) -> bool {
        let pod = self.pod(name).await;
        pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some())
    }

    pub async fn await_log(&self, pod: &str, text: &str) {
        let log = async || self.pods.logs(pod, &Default::default()).await.unwrap_or_default();
        until(&format!("{pod} logs {text:?}"), async || log().await.contains(text)).await;
    }

    /// Waits until the runner's hook is waiting for a job, in a pod that has the guard's volume.
    pub async fn await_hook(&self, pod: &str) {
        let script = "until [ -e /var/run/job-guard/heartbeat ]; do sleep 1; done";
        let exec = ["exec", "--namespace", &self.namespace, pod, "--container", "runner", "--", "sh", "-c", script];
        run("kubectl", &exec, "").await;
    }

    pub async fn await_pool_says(&self, text: &str) {
        let conditions = async || self.kubectl("get gar --output jsonpath={.items[*].status.conditions}").await;
        until(&format!("the pool says {text:?}"), async || conditions().await.contains(text)).await;
    }

    /// Fails unless the pods are gone within 30 s of now.
    pub async fn assert_go_promptly(&self, pods: &[impl AsRef<str>]) {
        self.assert_go_within(PROMPTLY, pods).await;
    }

    pub async fn assert_go_within(&self, limit: Duration, pods: &[impl AsRef<str>]) {
        let start = Instant::now();
        for pod in pods.iter().map(AsRef::as_ref) {
            until(&format!("{pod} is gone"), async || self.pod(pod).await.is_none()).await;
            let took = start.elapsed();
            assert!(took < limit, "{pod} took {took:?} to go");
            println!("{}: {pod} was gone after {took:.1?}", self.namespace);
        }
    }

    pub async fn start_job(&self, label: &str) -> RunningJob {
        let id = self.github.queue_job(JobSpec::on(&[label]));
        self.await_job(id, JobState::Running).await;
        RunningJob { id, pod: self.github.job(id).runner_name.unwrap() }
    }

    /// Fails unless the job was still running, and succeeds.
    pub async fn finish(&self, job: &RunningJob) {
        assert_eq!(self.github.job(job.id).state, JobState::Running, "on {}", job.pod);
        self.github.finish_job(job.id);
        self.await_job(job.id, JobState::Succeeded).await;
    }

    /// Fails at once if the job is killed.
    pub async fn await_job(&self, id: JobId, state: JobState) {
        until(&format!("{id:?} is {state:?}"), async || {
            let job = self.github.job(id);
            assert!(!job.is_killed(), "{job:?}");
            job.state == state
        })
        .await;
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if thread::panicking() {
            for what in ["pods", "events --sort-by lastTimestamp", "gar --output yaml"] {
                println!("{}", kubectl_now(&format!("get --namespace {} {what}", self.namespace)));
            }
            println!("{:?}", self.github.runners());
        }
        kubectl_now(&format!("delete namespace {} --wait=false", self.namespace));
    }
}

/// One test cordons the node, which must not hold up the others.
pub fn tolerations() -> Value {
    json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
}

/// An ordinary sidecar that ends as soon as it gets SIGTERM.
pub fn sidecar() -> Value {
    json!({
        "name": "sidecar",
        "image": "localhost/busybox:test",
        "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
    })
}

/// Waits longer than `TestEnv` does, since real containers are slow.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) {
    testbed::wait::within(PATIENCE, what, holds).await;
}

/// Returns stdout, and fails if the program does.
pub async fn run(program: &str, arguments: &[&str], input: &str) -> String {
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await;
    let output = output.unwrap_or_else(|_| panic!("{program} {arguments:?} hangs")).unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} {arguments:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// For `Drop`, which can neither wait nor fail.
pub fn kubectl_now(arguments: &str) -> String {
    let output = std::process::Command::new("kubectl").args(arguments.split(' ')).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
