//! `cache`, on local volumes and with a real dockerd.

use serde_json::{Value, json};
use testbed::github::{JobSpec, JobState};

use crate::operator::Release;
use crate::stage::until;

/// Says what it finds, and then leaves a file in each path and an image. The parents are not on the volume, and
/// have what the runner's image put there.
const STEP: &str = r#"
    echo "user: $(id -u)"
    cd /home/runner
    ls .cargo/bin/cargo
    for path in .cache/go/build .cargo/registry _work/_tool /opt/tools .cache/go .cache .cargo _work; do
        [ ! -e $path/file ] || echo "found $path"
        echo kept >$path/file
    done
    if docker run --rm --pull never --network none kept /bin/busybox true; then echo "found the image"; fi
    tar -C / -c bin/busybox | docker import - kept
    docker run --rm --network none -v /home/runner/_work:/__w kept /bin/busybox cat /__w/_tool/file
    docker run --rm --network none kept /bin/busybox stat -c 'owners: %u:%g' / /bin /bin/busybox
"#;

async fn await_cache(release: &Release, expected: Value) {
    until(&format!("the cache is {expected}"), async || {
        let status = release.kubectl("get gar cache --output jsonpath={.status.cache}").await;
        serde_json::from_str::<Value>(&status).is_ok_and(|status| status == expected)
    })
    .await;
}

/// Runs a job to its end, and returns what it found.
async fn run_job(release: &Release, event: &str) -> Vec<String> {
    let id = release.github.queue_job(JobSpec::on(&["cache"]).on_event(event));
    release.await_job(id, JobState::Running).await;
    let pod = release.github.job(id).runner_name.unwrap();
    let log = release.kubectl(&format!("logs {pod} --container runner")).await;
    assert!(log.contains("user: 1001") && log.contains("The step ended with exit status: 0"), "{log}");
    // The volume's group must not reach the files of images.
    assert_eq!(log.matches("owners: 0:0\n").count(), 3, "{log}");
    release.github.finish_job(id);
    release.await_job(id, JobState::Succeeded).await;
    log.lines().filter_map(|line| line.strip_prefix("found ")).map(str::to_owned).collect()
}

#[tokio::test]
async fn a_job_finds_the_files_and_the_image_of_a_push_but_not_of_a_pull_request() {
    let release = Release::namespaced("cache").await;
    let class = release.local_volumes(2).await;
    let mut pool = release.pool("cache");
    let spec = &mut pool["spec"];
    (spec["registration"], spec["minRunners"], spec["maxRunners"]) = ("ScaleSet".into(), 0.into(), 1.into());
    spec["repository"] = "widgets".into();
    spec["docker"] = crate::docker::settings("cache");
    let paths = ["~/.cache/go/build", "~/.cargo/registry", "~/_work/_tool", "/opt/tools"];
    spec["cache"] = json!({"size": "1Gi", "storageClassName": class, "paths": paths, "docker": true});
    spec["podTemplateSpec"]["spec"]["containers"] = json!([
        {"name": "runner", "image": "localhost/runner:docker", "env": [{"name": "STAND_IN_STEP", "value": STEP}]},
    ]);
    release.apply(&pool).await;

    assert_eq!(run_job(&release, "push").await, [""; 0]);
    await_cache(&release, json!({"volumes": 1, "lent": 0, "warmStarts": 0, "coldStarts": 1})).await;

    let found = run_job(&release, "pull_request").await;
    assert_eq!(found, [".cache/go/build", ".cargo/registry", "_work/_tool", "/opt/tools", "the image"]);
    await_cache(&release, json!({"volumes": 0, "lent": 0, "warmStarts": 1, "coldStarts": 1})).await;

    assert_eq!(run_job(&release, "push").await, [""; 0]);
    await_cache(&release, json!({"volumes": 1, "lent": 0, "warmStarts": 1, "coldStarts": 2})).await;
    let claims = async || release.kubectl("get pvc --output jsonpath={.items[*].status.phase}").await;
    until("only the new claim is left", async || claims().await == "Bound").await;
}
