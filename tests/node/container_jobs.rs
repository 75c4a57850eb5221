//! `containerJobs`, with a stand-in for GitHub's container hooks.

use serde_json::{Value, json};
use testbed::github::JobSpec;

use crate::operator::Release;
use crate::stage::{RunningJob, run, tolerations, until};

const HOOKS: &str = include_str!("container_hooks.sh");

/// Applies a pool whose job pods have this spec, and whose runners have the rights that the hooks ask for.
async fn start_pool(namespace: &str, drain_timeout: Option<&str>, mut job_pod: Value) -> Release {
    let release = Release::namespaced(namespace).await;
    release.kubectl("create serviceaccount hooks").await;
    release.kubectl("create role hooks --verb get,list,create,delete --resource pods,pods/exec,secrets,jobs").await;
    release.kubectl(&format!("create rolebinding hooks --role hooks --serviceaccount {namespace}:hooks")).await;
    let class = release.local_volumes(2).await;

    let metadata = json!({"labels": {"drain": namespace}});
    job_pod["tolerations"] = tolerations();
    let mut pool = release.pool("pool");
    let spec = &mut pool["spec"];
    (spec["registration"], spec["minRunners"], spec["maxRunners"]) = ("ScaleSet".into(), 0.into(), 1.into());
    if let Some(timeout) = drain_timeout {
        spec["drainTimeout"] = timeout.into();
    }
    spec["containerJobs"] = json!({
        "workVolume": {"storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}},
        "podTemplate": {"metadata": metadata, "spec": job_pod},
    });
    let template = &mut spec["podTemplateSpec"];
    template["metadata"] = metadata;
    template["spec"]["serviceAccountName"] = "hooks".into();
    template["spec"]["containers"] = json!([
        {"name": "runner", "image": "localhost/runner:kubectl", "env": [{"name": "STAND_IN_STEP", "value": HOOKS}]},
    ]);
    release.apply(&pool).await;
    release
}

/// Returns a job whose step has run in its own pod, and that pod's name.
async fn start_job(namespace: &str, drain_timeout: Option<&str>) -> (Release, RunningJob, String) {
    let job_pod = json!({"containers": [{"name": "$job", "env": [{"name": "GREETING", "value": "hello"}]}]});
    let release = start_pool(namespace, drain_timeout, job_pod).await;
    let job = release.start_job("pool").await;
    let job_pod = format!("{}-workflow", job.pod);
    let log = release.kubectl(&format!("logs {}", job.pod)).await;
    assert!(log.contains("hooks: /home/runner/k8s/index.js"), "{log}");
    assert!(log.contains(&format!("hello from {job_pod}: written by the runner")), "{log}");
    (release, job, job_pod)
}

/// The names of all that a runner and its hooks can leave.
async fn objects_of(release: &Release, runner: &str) -> Vec<String> {
    let all = release.kubectl("get pods,jobs,secrets,pvc --output name").await;
    all.lines().filter(|name| name.contains(runner)).map(str::to_owned).collect()
}

#[tokio::test]
async fn a_job_runs_in_a_pod_marked_busy_with_no_token_and_nothing_is_left_of_a_killed_runner() {
    let (release, job, job_pod) = start_job("hooks-killed", None).await;
    let marks = json!(release.pod(&job_pod).await.unwrap().metadata);
    assert_eq!(marks["labels"]["garo.tietoevry.com/busy"], "true");
    assert_eq!(marks["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(marks["annotations"]["karpenter.sh/do-not-disrupt"], "true");
    let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    release.kubectl(&format!("exec {} -- test -e {token}", job.pod)).await;
    release.kubectl(&format!("exec {job_pod} -- test ! -e {token}")).await;
    let made = objects_of(&release, &job.pod).await.join("\n").replace(&job.pod, "");
    for object in ["pod/-workflow", "job.batch/-step-1", "pod/-step-1-", "secret/-secret-1", "claim/-work"] {
        assert!(made.contains(object), "no {object} in:\n{made}");
    }
    // The scheduler refuses a pod for the moment that its claim takes to be made.
    assert_eq!(release.kubectl("get events --field-selector reason=Unschedulable --output name").await, "");

    release.kubectl(&format!("delete pod {} --force", job.pod)).await;

    until("nothing is left", async || objects_of(&release, &job.pod).await.is_empty()).await;
}

/// A `preStop` hook is no cure: the kubelet would stop the job's services at once, and would go on waiting for the hook
/// after the hooks had deleted the pod.
#[tokio::test]
async fn the_operators_disruption_budget_carries_the_jobs_pod_through_a_drain() {
    let (release, job, job_pod) = start_job("hooks-drain", None).await;
    until("the budget counts the pods of the job and of its container action", async || {
        release.kubectl("get poddisruptionbudgets --output jsonpath={.items[*].status.currentHealthy}").await == "2"
    })
    .await;

    let drain = release.kubectl("drain node --pod-selector drain=hooks-drain --force --delete-emptydir-data");
    tokio::join!(drain, async {
        until("the runner's pod is evicted", async || release.is_terminating(&job.pod).await).await;
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": job_pod}});
        let evict = format!("! kubectl create --raw /api/v1/namespaces/hooks-drain/pods/{job_pod}/eviction -f - 2>&1");
        let refusal = run("sh", &["-c", &evict], &eviction.to_string()).await;
        assert!(refusal.contains("would violate the pod's disruption budget"), "{refusal}");
        release.kubectl(&format!("exec {job_pod} -- true")).await;
        release.finish(&job).await;
    });
    release.kubectl("uncordon node").await;
}

#[tokio::test]
async fn with_no_drain_timeout_a_drain_evicts_the_jobs_pod_at_once() {
    let (release, job, job_pod) = start_job("hooks-no-wait", Some("0s")).await;
    assert_eq!(release.kubectl("get poddisruptionbudgets --output name").await, "");

    // The runner's pod stays, so it is not the clean-up that removes the job's.
    let job_pods = "drain=hooks-no-wait,garo.tietoevry.com/job-pod-of=pool,runner-pod";
    release.kubectl(&format!("drain node --pod-selector {job_pods} --force --grace-period 1 --timeout 1m")).await;
    release.kubectl("uncordon node").await;

    assert!(release.pod(&job_pod).await.is_none());
    assert!(release.pod(&job.pod).await.is_some() && !release.is_terminating(&job.pod).await);
}

#[tokio::test]
async fn a_jobs_pod_that_fits_no_node_is_named_on_the_pool() {
    let release = start_pool("hooks-no-room", None, json!({"nodeSelector": {"disk": "none"}})).await;

    release.github.queue_job(JobSpec::on(&["pool"]));

    release.await_pool_says("fits on no node").await;
}
