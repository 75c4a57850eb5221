//! A job's pod that cannot run is named on the pool, and is the job's cause.

use futures::future::join_all;
use kube::{ResourceExt, api::PostParams};
use serde_json::{Value, json};
use testbed::{
    github::JobSpec,
    kubelet::{Mishap, Play},
};

use super::{JOB_IMAGE, create_pod, environment, job_pod, start, with_hooks};

#[tokio::test]
async fn a_job_pod_that_finds_no_node_or_image_or_runs_out_of_memory_is_named_and_is_the_jobs_cause() {
    let env = environment().await;
    let operator = env.operator().start().await;
    let cases = [
        ("huge", Play::Unschedulable, "fits on no node (0/1 nodes", "JobPodUnschedulable"),
        ("refused", Play::Rejected, "fits on no node (OutOfcpu", "JobPodUnschedulable"),
        ("typo", Play::UnpullableImage, "cannot pull an image", "JobImagePullFailed"),
        ("hungry", Play::NeverRegisters, "has run out of memory", "OutOfMemory"),
    ];
    join_all(cases.map(async |(name, play, words, cause)| {
        env.kubelet.play_image(name, play);
        env.apply(&with_hooks(name)).await;
        let (job, runner) = start(&env, JobSpec::on(&[name]).failing()).await;
        let pod = format!("{runner}-workflow");
        create_pod(&env, job_pod(&runner, name)).await;
        if cause == "OutOfMemory" {
            let phase = async || env.pods().get(&pod).await.unwrap().status.unwrap().phase.unwrap();
            env.eventually("the job's pod runs", async || phase().await == "Running").await;
            env.kubelet.strike(&pod, Mishap::OutOfMemory);
        }
        let pool = env.says(name, "JobPodFailing", words).await;
        assert!(pool.message("JobPodFailing").contains(&runner) && pool.is("Ready"), "{}", pool.status());

        // The hooks remove the pod before the job ends.
        env.force_delete(&pod).await;
        env.wait_for(name, "no failing job pod", |pool| !pool.is("JobPodFailing")).await;
        env.github.finish_job(job);
        env.wait_for(name, cause, |pool| pool.failed_job(&runner)["cause"] == cause).await;
        env.event(name, "JobFailed").await;
    }))
    .await;
    assert_eq!(operator.metric("gar_failed_jobs_total", &[]).await, Some(4.0));
}

#[tokio::test]
async fn a_quota_that_refuses_the_hooks_init_container_admits_the_one_that_replaces_it() {
    let env = environment().await;
    let _operator = env.operator().start().await;
    let sized = json!({"containers": [{"name": "$job", "resources": {"limits": {"memory": "1Gi"}}}]});
    env.apply(&with_hooks("pool").with(json!({"containerJobs": {"podTemplate": {"spec": sized}}}))).await;
    let (_, runner) = start(&env, JobSpec::on(&["pool"])).await;
    // There is room for the job's container, and for nothing more.
    env.create_quota("memory", "limits.memory=1Gi").await;
    let annotations = env.pods().get(&runner).await.unwrap().annotations().clone();
    let template: Value = serde_json::from_str(&annotations["garo.tietoevry.com/job-pod-template"]).unwrap();

    let mut pod = job_pod(&runner, JOB_IMAGE);
    pod["spec"]["volumes"] = json!([{"name": "externals", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["resources"] = template["spec"]["containers"][0]["resources"].clone();
    pod["spec"]["initContainers"] = json!([{"name": "fs-init", "image": JOB_IMAGE}]);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let is_refused = async || {
        let answer = env.pods().create(&dry_run, &serde_json::from_value(pod.clone()).unwrap()).await;
        answer.is_err_and(|refusal| refusal.to_string().contains("must specify limits.memory for: fs-init"))
    };
    env.eventually("the quota refuses the hooks' own", is_refused).await;

    pod["spec"]["initContainers"] = template["spec"]["initContainers"].clone();
    assert_eq!(pod["spec"]["initContainers"][0]["name"], "fs-init");
    create_pod(&env, pod).await;
}
