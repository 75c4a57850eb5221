//! `docker: {}` with a real dockerd.

use serde_json::{Value, json};

use crate::operator::Release;
use crate::stage::until;

/// Reaches the daemon in each way that a job can. The last is how the runner starts a `container:` job.
const STEP: &str = r#"
    docker version --format 'by DOCKER_HOST: {{.Server.Os}}'
    docker --host unix:///run/dind/docker.sock version --format 'by its own path: {{.Server.Os}}'
    env -u DOCKER_HOST docker version --format 'by default: {{.Server.Os}}' || true
    tar -C / -c bin $(cd / && echo lib*) | docker import - job
    echo 'the work directory is shared' >/home/runner/_work/file
    docker run --rm --network none -v /var/run/docker.sock:/var/run/docker.sock -v /home/runner/_work:/__w job \
        sh -c "cat /__w/file; docker version --format 'from a container: {{.Server.Os}}'"
"#;

/// A pool's `docker`. The image has no iptables, and e2e.sh removes the cgroups under `k8s.io`.
pub fn settings(cgroup: &str) -> Value {
    let args = ["--iptables=false", "--bridge=none", &format!("--cgroup-parent=/k8s.io/{cgroup}")];
    json!({"image": "localhost/dind:test", "args": args})
}

#[tokio::test]
async fn a_scale_sets_job_reaches_docker_from_a_container_and_outlives_its_pods_deletion() {
    let release = Release::namespaced("docker").await;
    let mut pool = release.pool("docker");
    let spec = &mut pool["spec"];
    spec["registration"] = "ScaleSet".into();
    spec["minRunners"] = 0.into();
    spec["docker"] = settings("docker");
    // The sidecar brings the guard's own mount under /var/run.
    spec["podTemplateSpec"]["spec"]["containers"] = json!([
        {"name": "runner", "image": "localhost/runner:docker", "env": [{"name": "STAND_IN_STEP", "value": STEP}]},
        crate::stage::sidecar(),
    ]);
    release.apply(&pool).await;
    release.kubectl("wait --for condition=Ready gar/docker --timeout 2m").await;

    let job = release.start_job("docker").await;

    let log = release.kubectl(&format!("logs {} --container runner", job.pod)).await;
    for way in ["by DOCKER_HOST", "by its own path", "by default", "from a container"] {
        assert!(log.contains(&format!("{way}: linux")), "no daemon {way}:\n{log}");
    }
    assert!(log.contains("the work directory is shared"), "{log}");

    let docker_answers = format!("exec {} --container runner -- docker version", job.pod);
    release.kubectl(&format!("exec {} --container dind -- kill 1", job.pod)).await;
    until("the daemon has started again", async || {
        let status = release.pod(&job.pod).await.unwrap().status.unwrap_or_default();
        let containers = status.init_container_statuses.unwrap_or_default();
        containers.iter().any(|container| container.restart_count > 0 && container.started == Some(true))
    })
    .await;
    release.kubectl(&docker_answers).await;

    release.delete_pod(&job.pod).await;
    release.await_hook(&job.pod).await;
    release.kubectl(&docker_answers).await;
    release.finish(&job).await;
    release.assert_go_promptly(&[&job.pod]).await;
}
