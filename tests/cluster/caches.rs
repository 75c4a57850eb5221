//! The claims of a pool's cache, from job to job. No volume is bound: `tests/node` has real ones.

use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use testbed::{
    Operator, Pool, PoolView, TestEnv,
    env::BUSY_LABEL,
    github::{JobId, JobSpec},
    kubelet::{Mishap, Play},
};

const LENT_TO: &str = "garo.tietoevry.com/lent-to";

fn cached() -> Pool {
    Pool::scale_set("pool").with(json!({"repository": "widgets", "cache": {"size": "1Gi", "paths": ["~/.npm"]}}))
}

async fn serving(pool: Pool) -> (TestEnv, Operator) {
    let (env, operator, _) = TestEnv::running(pool, 0).await;
    // After a kill, the next operator waits so long for the job queue.
    env.github.configure(|github| github.scale_sets.dead_session_timeout = Duration::from_secs(1));
    (env, operator)
}

fn push() -> JobSpec {
    JobSpec::on(&["pool"])
}

fn claims(env: &TestEnv) -> Api<PersistentVolumeClaim> {
    Api::namespaced(env.client.clone(), &env.namespace)
}

struct Run {
    job: JobId,
    pod: String,
    /// Empty if the pod has none.
    claim: String,
}

fn claim_of(pod: &Value) -> String {
    let mut volumes = pod["spec"]["volumes"].as_array().unwrap().iter();
    volumes.find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()).unwrap_or_default().into()
}

async fn running(env: &TestEnv, job: JobId) -> Run {
    let pod = async || Some(env.pods().get(&env.github.job(job).runner_name?).await.unwrap());
    env.eventually("the job's pod is marked busy", async || {
        pod().await.is_some_and(|pod| pod.labels().contains_key(BUSY_LABEL))
    })
    .await;
    let pod = pod().await.unwrap();
    Run { job, pod: pod.name_any(), claim: claim_of(&json!(pod)) }
}

async fn start(env: &TestEnv, job: JobSpec) -> Run {
    running(env, env.github.queue_job(job)).await
}

/// Ends the job, and waits until its volume is free.
async fn give_back(env: &TestEnv, run: &Run) {
    env.github.finish_job(run.job);
    let holder =
        async || claims(env).get(&run.claim).await.expect("a claim that is kept").annotations()[LENT_TO].clone();
    env.eventually(&format!("{} is free", run.claim), async || holder().await.is_empty()).await;
    assert!(!env.pool("pool").await.has_pod(&run.pod), "a volume is free only once its pod has gone");
}

async fn goes(env: &TestEnv, claim: &str) {
    env.eventually(&format!("{claim} has gone"), async || claims(env).get_opt(claim).await.unwrap().is_none()).await;
}

async fn status_is(env: &TestEnv, [volumes, lent, warm, cold]: [u64; 4]) {
    let wanted = json!({"volumes": volumes, "lent": lent, "warmStarts": warm, "coldStarts": cold});
    env.wait_for("pool", &wanted.to_string(), |pool| pool.status()["cache"] == wanted).await;
}

#[tokio::test]
async fn a_volume_is_lent_again_after_a_push_and_discarded_after_a_pull_request_or_a_kill() {
    let (env, operator) = serving(cached()).await;
    let first = start(&env, push()).await;
    let claim = json!(claims(&env).get(&first.claim).await.unwrap());
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "1Gi");
    assert_eq!(claim["metadata"]["annotations"][LENT_TO], first.pod);
    give_back(&env, &first).await;
    status_is(&env, [1, 0, 0, 1]).await;

    let untrusted = start(&env, push().on_event("pull_request")).await;
    assert_eq!(untrusted.claim, first.claim);
    status_is(&env, [1, 1, 1, 1]).await;
    for (name, label, value) in [
        ("gar_cache_volumes", ("state", "lent"), 1.0),
        ("gar_cache_volumes", ("state", "free"), 0.0),
        ("gar_cache_starts_total", ("start", "warm"), 1.0),
        ("gar_cache_starts_total", ("start", "cold"), 1.0),
    ] {
        env.eventually(&format!("{name} {label:?}"), async || operator.metric(name, &[label]).await == Some(value))
            .await;
    }
    env.github.finish_job(untrusted.job);
    goes(&env, &first.claim).await;

    let (crashed, deleted) = (start(&env, push()).await, start(&env, push()).await);
    assert!(![&first.claim, &deleted.claim, ""].contains(&crashed.claim.as_str()));
    env.kubelet.strike(&crashed.pod, Mishap::OutOfMemory);
    env.force_delete(&deleted.pod).await;
    goes(&env, &crashed.claim).await;
    goes(&env, &deleted.claim).await;

    // Its runner exits with 0, though the job was stopped in the middle of whatever it wrote.
    let cancelled = start(&env, push()).await;
    env.github.cancel_run(env.github.job(cancelled.job).run);
    goes(&env, &cancelled.claim).await;
}

async fn has_ended(env: &TestEnv, pod: &str) {
    let phase = async || env.pods().get(pod).await.unwrap().status.unwrap().phase.unwrap();
    env.eventually(&format!("{pod} has ended"), async || phase().await == "Succeeded").await;
}

#[tokio::test]
async fn a_restart_costs_only_the_volume_of_a_job_whose_end_no_operator_saw() {
    let (env, mut operator) = serving(cached()).await;
    let (free, unseen, lasting) = (start(&env, push()).await, start(&env, push()).await, start(&env, push()).await);
    give_back(&env, &free).await;
    status_is(&env, [3, 2, 0, 3]).await;

    operator.kill().await;
    env.github.finish_job(unseen.job);
    has_ended(&env, &unseen.pod).await;
    env.force_delete(&unseen.pod).await;
    let _operator = env.operator().start().await;
    goes(&env, &unseen.claim).await;

    assert_eq!(start(&env, push()).await.claim, free.claim);
    give_back(&env, &lasting).await;
    status_is(&env, [2, 1, 1, 3]).await;
}

#[tokio::test]
async fn a_pod_that_ended_while_no_operator_ran_keeps_its_volume_only_if_it_names_a_trusted_event() {
    let (env, mut operator) = serving(cached()).await;
    env.edit("pool", json!({"minIdle": 1})).await;
    let (trusted, untrusted) = (start(&env, push()).await, start(&env, push().on_event("pull_request")).await);
    let pods = env.settled("pool", 3).await.pods;
    let spare = pods.iter().find(|pod| ![&trusted.pod, &untrusted.pod].contains(&&pod.name_any())).unwrap();

    // The spare's job begins and ends unseen. GitHub assigns it only while a poll is open.
    env.readings(2).await;
    operator.freeze();
    env.github.queue_job(push().on_event("pull_request"));
    env.github.finish_jobs();
    for pod in &pods {
        has_ended(&env, &pod.name_any()).await;
    }
    operator.kill().await;
    env.edit("pool", json!({"minIdle": 0})).await;
    let _operator = env.operator().start().await;
    goes(&env, &untrusted.claim).await;
    goes(&env, &claim_of(&json!(spare))).await;
    give_back(&env, &trusted).await;
}

#[tokio::test]
async fn the_most_recently_used_goes_first_and_volumes_go_after_max_idle_and_with_the_pool() {
    let (env, _operator) = serving(cached()).await;
    let runs = [start(&env, push()).await, start(&env, push()).await, start(&env, push()).await];
    for index in [2, 0, 1] {
        give_back(&env, &runs[index]).await;
    }
    status_is(&env, [3, 0, 0, 3]).await;
    let (next, after) = (start(&env, push()).await, start(&env, push()).await);
    assert_eq!([&next.claim, &after.claim], [&runs[1].claim, &runs[0].claim]);

    env.edit("pool", json!({"cache": {"maxIdle": "2s"}})).await;
    goes(&env, &runs[2].claim).await;
    status_is(&env, [2, 2, 2, 3]).await;

    env.delete("pool").await;
    env.eventually("the pool has gone", async || env.pool("pool").await.object.is_null()).await;
    env.github.finish_jobs();
    goes(&env, &next.claim).await;
    goes(&env, &after.claim).await;
}

#[tokio::test]
async fn a_runner_that_took_no_job_gives_its_volume_back_and_volumes_go_with_the_field() {
    let spare = json!({"minRunners": 1, "scaleDownDelay": "0s"});
    let (env, _operator, pool) = TestEnv::running(cached().with(spare), 1).await;
    let claim = claim_of(&json!(pool.pods[0]));
    env.edit("pool", json!({"minRunners": 0})).await;
    status_is(&env, [1, 0, 0, 1]).await;
    assert_eq!(claims(&env).get(&claim).await.unwrap().annotations()[LENT_TO], "");

    env.edit("pool", json!({"cache": null})).await;
    goes(&env, &claim).await;
    env.wait_for("pool", "no cache in the status", |pool| pool.status()["cache"].is_null()).await;
}

#[tokio::test]
async fn a_pod_that_cannot_be_placed_or_started_with_its_volume_makes_way_for_one_with_a_new_volume() {
    let case = async |play| {
        let (env, operator) = serving(cached().with(json!({"startupTimeout": "12s"}))).await;
        let first = start(&env, push()).await;
        give_back(&env, &first).await;
        status_is(&env, [1, 0, 0, 1]).await;

        env.kubelet.play(play);
        let job = env.github.queue_job(push());
        let has_status = |pool: &PoolView| json!(pool.pods)[0]["status"]["conditions"].is_array();
        let stuck = env.wait_for("pool", "a pod that waits", has_status).await.pods.remove(0);
        env.kubelet.play(Play::Normal);
        assert_eq!(claim_of(&json!(stuck)), first.claim);
        if play == Play::Unschedulable {
            let message = "0/1 nodes are available: 1 node(s) had volume node affinity conflict.";
            let patch =
                Patch::Strategic(json!({"status": {"conditions": [{"type": "PodScheduled", "message": message}]}}));
            env.pods().patch_status(&stuck.name_any(), &PatchParams::default(), &patch).await.unwrap();
        }

        assert!(![&first.claim, ""].contains(&running(&env, job).await.claim.as_str()));
        if play == Play::Unschedulable {
            goes(&env, &first.claim).await;
        } else {
            // A slow pull looks the same, so the volume gets one more chance.
            status_is(&env, [2, 1, 1, 2]).await;
        }
        assert_eq!(operator.metric("gar_removals_total", &[("reason", "volume_unusable")]).await, Some(1.0));
        env.is_well("pool", 1).await;
    };
    // Another zone, and an attachment that a lost node holds.
    tokio::join!(case(Play::Unschedulable), case(Play::SlowStart(Duration::from_hours(1))));
}

#[tokio::test]
async fn without_the_right_on_claims_or_room_in_their_quota_jobs_run_cold_and_the_pool_says_why() {
    let case = async |has_right, words| {
        let env = TestEnv::new().await;
        let launch = if has_right {
            env.create_quota("claims", "persistentvolumeclaims=0").await;
            env.operator()
        } else {
            env.operator_without("list", &["persistentvolumeclaims"]).await
        };
        let _operator = launch.start().await;
        env.apply(&cached()).await;
        assert_eq!(start(&env, push()).await.claim, "");
        let pool = env.says("pool", "CacheUnavailable", words).await;
        assert!(pool.is("Ready"), "{}", pool.status());
        status_is(&env, [0, 0, 0, 1]).await;
    };
    tokio::join!(case(false, "cannot list resource \"persistentvolumeclaims\""), case(true, "exceeded quota"));
}
