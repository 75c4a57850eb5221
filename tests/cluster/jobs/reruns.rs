//! `rerunLostJobs`.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{
    Operator, Pool, PoolView, TestEnv,
    env::LEASE,
    github::{
        Access, App, Conclusion, Effect, Fault, JobSpec, LoggedRequest, ORGANIZATION, Reply, Route, RunId, RunSpec,
    },
    kubelet::{Mishap, Play},
};

use super::losses::{Running, end_silence, entry, job, latest, run_of, start};

pub fn pool(name: &str, policy: Value) -> Pool {
    Pool::scale_set(name).with(json!({"maxRunners": 20, "rerunLostJobs": policy}))
}

pub async fn serving(pool: Pool) -> (TestEnv, Operator) {
    let env = TestEnv::new().await;
    let operator = env.operator().start().await;
    env.apply(&pool).await;
    (env, operator)
}

/// Waits until the job's re-run is in this state, and returns its message.
pub async fn rerun_is(env: &TestEnv, job: &Running, state: &str) -> String {
    let (pool, rerun) =
        (job.pod.split('-').next().unwrap(), |pool: &PoolView| pool.failed_job(&job.pod)["rerun"].clone());
    let what = format!("the re-run of {} is {state}", env.github.job(job.job).spec.name);
    let pool = env.wait_for(pool, &what, |pool| rerun(pool)["state"] == state).await;
    rerun(&pool)["message"].as_str().unwrap_or_default().to_owned()
}

pub async fn lose(env: &TestEnv, job: &Running) {
    env.force_delete(&job.pod).await;
    entry(env, job.pod.split('-').next().unwrap(), &job.pod).await;
}

pub fn requests_to_rerun(env: &TestEnv) -> Vec<LoggedRequest> {
    env.github.requests().into_iter().filter(|request| request.route.is_rerun()).collect()
}

pub async fn succeeds_in_attempt(env: &TestEnv, run: RunId, attempt: usize) {
    env.eventually(&format!("attempt {attempt} has begun"), async || env.github.run(run).attempt >= attempt).await;
    env.github.run(run).jobs.iter().for_each(|job| env.github.finish_job(job.id));
    env.eventually("the run succeeds", async || env.github.run(run).conclusion == Some(Conclusion::Success)).await;
    assert_eq!(env.github.run(run).attempt, attempt);
}

#[tokio::test]
async fn lost_jobs_wait_for_the_end_of_their_run_and_run_again_together() {
    let (env, operator) = serving(pool("pool", json!({}))).await;
    let [first, second, slow] = start(&env, run_of([job("first"), job("second"), job("slow")])).await;
    // As when the credential is being rotated.
    env.github.inject(Fault::answer(Reply::error(401, "Bad credentials")).on(Route::GetRun).times(1));
    lose(&env, &first).await;
    env.remove_node_of(&second.pod).await;
    rerun_is(&env, &second, "Owed").await;
    end_silence(&env);
    let free = || env.github.requests_to(Route::GetRun).iter().filter(|read| read.status == Some(304)).count();
    let wanted = free() + 3;
    env.eventually("the open run is read at no cost", async || free() >= wanted).await;
    assert!(requests_to_rerun(&env).is_empty());

    env.github.finish_job(slow.job);
    rerun_is(&env, &first, "Done").await;
    rerun_is(&env, &second, "Done").await;
    env.event("pool", "Job \"first\" of ci.yaml in acme/widgets runs again").await;
    let calls = || env.github.requests().iter().filter(|request| request.route.is_about_runs()).count();
    let when_done = calls();
    succeeds_in_attempt(&env, first.run, 2).await;
    env.readings(2).await;
    assert_eq!(env.github.run(first.run).repeated(), ["first", "second"]);
    assert_eq!((requests_to_rerun(&env).len(), calls()), (1, when_done));
    assert!(!operator.log().contains("Actions: write"));
}

#[tokio::test]
async fn what_a_person_or_the_job_itself_has_decided_is_not_run_again() {
    let (env, _operator) = serving(pool("pool", json!({"workflows": ["ci.*"]}))).await;
    let ([hungry], [cancelled], [superseded], [deploy], [by_hand]) = tokio::join!(
        start(&env, run_of([job("hungry")])),
        start(&env, run_of([job("cancelled")])),
        start(&env, run_of([job("superseded")])),
        start(&env, run_of([job("deploy")]).of_workflow("deploy.yaml")),
        start(&env, run_of([job("by-hand")])),
    );
    // Kubernetes gives up on a pod whose runner works on.
    env.kubelet.play(Play::CutOff);
    let [survivor] = start(&env, run_of([job("survivor")])).await;
    env.kubelet.play(Play::Normal);
    env.kubelet.strike(&hungry.pod, Mishap::OutOfMemory);
    for job in [&cancelled, &superseded, &deploy, &by_hand, &survivor] {
        lose(&env, job).await;
    }
    env.github.finish_job(survivor.job);
    env.github.cancel_run(cancelled.run);
    env.github.start_run(run_of([JobSpec::on(&["elsewhere"]).named("superseded")]));

    // The person is quicker than the operator, and the second attempt fails by itself.
    env.github.inject(Fault::status(502).on(Route::GetRun).matching(&by_hand.run.0.to_string()));
    end_silence(&env);
    env.eventually("the run ends", async || env.github.run(by_hand.run).conclusion.is_some()).await;
    env.github.rerun_failed_jobs(by_hand.run);
    let [again] = latest(&env, by_hand.run).await;
    env.kubelet.strike(&again.pod, Mishap::Crash);
    env.github.heal();

    for (job, why) in [
        (&cancelled, "The run was cancelled"),
        (&superseded, "A newer run"),
        (&deploy, "deploy.yaml is not among rerunLostJobs.workflows"),
        (&by_hand, "already been run again"),
        (&survivor, "succeeded all the same"),
    ] {
        let message = rerun_is(&env, job, "Skipped").await;
        assert!(message.contains(why), "{message}");
        env.event("pool", &format!("is not run again. {message}")).await;
    }
    assert_eq!(entry(&env, "pool", &hungry.pod).await["rerun"], Value::Null);
    assert!(!env.github.requests().iter().any(|request| request.uri.contains(&hungry.run.0.to_string())));
    assert!(requests_to_rerun(&env).is_empty());
}

#[tokio::test]
async fn honest_failures_beside_a_loss_are_not_repeated_and_the_siblings_of_a_matrix_are() {
    let (env, _operator) = serving(pool("pool", json!({}))).await;
    let matrix = RunSpec { fail_fast: true, ..run_of([job("test (a)"), job("test (b)")]) };
    let ([alone, bad, hungry], [one, other, worse], [leg, _]) = tokio::join!(
        start(&env, run_of([job("alone"), job("bad").failing(), job("hungry")])),
        start(&env, run_of([job("one"), job("other"), job("worse").failing()])),
        start(&env, matrix),
    );
    env.kubelet.strike(&hungry.pod, Mishap::OutOfMemory);
    [bad.job, worse.job].into_iter().for_each(|job| env.github.finish_job(job));
    for job in [&alone, &one, &other, &leg] {
        lose(&env, job).await;
    }
    // Neither another branch nor another workflow supersedes a pull request's run.
    env.github.start_run(run_of([JobSpec::on(&["elsewhere"]).named("alone")]).of_workflow("other.yaml"));
    end_silence(&env);

    assert!(rerun_is(&env, &alone, "Done").await.contains("run again alone"));
    for job in [&one, &other] {
        assert!(rerun_is(&env, job, "Skipped").await.contains("Re-run the lost ones by hand"));
    }
    rerun_is(&env, &leg, "Done").await;
    assert_eq!(env.github.run(alone.run).repeated(), ["alone"]);
    assert_eq!(env.github.run(leg.run).repeated(), ["test (a)", "test (b)"]);
    assert_eq!((env.github.run(one.run).attempt, requests_to_rerun(&env).len()), (1, 2));
}

#[tokio::test]
async fn a_run_that_is_lost_every_time_stops_at_max_reruns() {
    let (env, _operator) = serving(pool("pool", json!({}))).await;
    end_silence(&env);
    let run = env.github.start_run(run_of([job("unlucky")])).id;
    for (attempt, state) in (1..).zip(["Done", "Done", "Skipped"]) {
        let [job] = latest(&env, run).await;
        assert_eq!(env.github.job(job.job).attempt, attempt);
        lose(&env, &job).await;
        assert_eq!(rerun_is(&env, &job, state).await.contains("maxReruns is 2"), state == "Skipped");
    }
    assert_eq!(requests_to_rerun(&env).len(), 2);
}

#[tokio::test]
async fn a_run_that_lost_jobs_in_two_pools_runs_again_once_and_both_say_so() {
    let (env, _operator) = serving(pool("pool", json!({}))).await;
    env.apply(&pool("other", json!({}))).await;
    let [here, there] = start(&env, run_of([job("here"), JobSpec::on(&["other"]).named("there")])).await;
    lose(&env, &here).await;
    lose(&env, &there).await;
    end_silence(&env);
    succeeds_in_attempt(&env, here.run, 2).await;
    assert_eq!(env.github.run(here.run).repeated(), ["here", "there"]);
    for (name, job) in [("pool", &here), ("other", &there)] {
        let message = |pool: &PoolView| pool.failed_job(&job.pod)["rerun"]["message"].clone();
        let pool = env.wait_for(name, "the re-run is settled", |pool| message(pool).is_string()).await;
        assert!(message(&pool).as_str().unwrap().contains("run again"), "{}", message(&pool));
    }
}

#[tokio::test]
async fn an_owed_rerun_survives_a_restart_and_a_pods_word_alone_reruns_nothing() {
    let (env, mut operator) = serving(pool("pool", json!({}))).await;
    let [lost] = start(&env, run_of([job("lost")])).await;
    let [mislabelled] = start(&env, run_of([job("mislabelled")])).await;
    let [other] = start(&env, run_of([job("other").failing()])).await;
    env.github.finish_job(other.job);
    lose(&env, &lost).await;
    assert!(operator.terminate().await.success());
    let other_run = format!("garo.tietoevry.com/job-run={}", other.run.0);
    env.kubectl().run(&["annotate", "--overwrite", "pod", &mislabelled.pod, &other_run]).await.unwrap();

    let _operator = env.operator().start().await;
    env.readings(2).await;
    lose(&env, &mislabelled).await;
    assert!(rerun_is(&env, &mislabelled, "Skipped").await.contains("does not confirm"));
    end_silence(&env);
    rerun_is(&env, &lost, "Done").await;
    succeeds_in_attempt(&env, lost.run, 2).await;
    assert_eq!(requests_to_rerun(&env).len(), 1);
}

#[tokio::test]
async fn a_job_lost_while_no_operator_ran_runs_again_and_no_failure_of_a_jobs_own_does() {
    let (env, mut operator) = serving(pool("pool", json!({}))).await;
    let ([lost], [hungry], [bad]) = tokio::join!(
        start(&env, run_of([job("lost")])),
        start(&env, run_of([job("hungry")])),
        start(&env, run_of([job("bad").failing()])),
    );
    env.kubelet.strike(&hungry.pod, Mishap::OutOfMemory);
    entry(&env, "pool", &hungry.pod).await;
    env.wait_for("pool", "the failed pod is gone", |pool| !pool.has_pod(&hungry.pod)).await;
    assert!(operator.terminate().await.success());
    env.github.finish_job(bad.job);
    env.eventually("the job fails", async || env.github.run(bad.run).conclusion.is_some()).await;
    env.force_delete(&bad.pod).await;
    env.force_delete(&lost.pod).await;

    let _operator = env.operator().start().await;
    env.github.configure(|github| github.quirks.lost_job_silence = Duration::ZERO);
    rerun_is(&env, &lost, "Done").await;
    succeeds_in_attempt(&env, lost.run, 2).await;
    env.readings(2).await;
    let causes: Vec<_> = env.pool("pool").await.failed_jobs().iter().map(|job| job["cause"].clone()).collect();
    assert_eq!((causes, requests_to_rerun(&env).len()), (vec![json!("OutOfMemory"), json!("ForceDeleted")], 1));
}

#[tokio::test]
async fn a_standby_makes_the_reruns_that_are_owed_and_those_of_jobs_lost_with_no_leader_and_repeats_none() {
    let env = TestEnv::new().await;
    env.github.configure(|github| github.scale_sets.dead_session_timeout = Duration::from_secs(2));
    env.github.configure(|github| github.scale_sets.hold = Duration::from_secs(1));
    let mut leader = env.operator().elected().start().await;
    env.apply(&pool("pool", json!({"maxReruns": 5})).with(json!({"drainTimeout": "3s"}))).await;
    let ([asked], [owed, slow], [unseen], [drained]) = tokio::join!(
        start(&env, run_of([job("asked")])),
        start(&env, run_of([job("owed"), job("slow")])),
        start(&env, run_of([job("unseen")])),
        start(&env, run_of([job("drained")])),
    );
    let [crashed] = start(&env, run_of([job("crashed")])).await;
    let standby = env.operator().elected().start().await;
    env.eventually("the standby is ready", async || standby.probe("/readyz").await == Some(200)).await;
    lose(&env, &owed).await;
    lose(&env, &asked).await;
    env.github.inject(Fault::new(Effect::DelayReply(Duration::from_mins(1))).on(Route::RerunFailedJobs).times(1));
    end_silence(&env);
    env.eventually("GitHub has the request", async || env.github.run(asked.run).attempt == 2).await;

    leader.kill().await;
    env.force_delete(&unseen.pod).await;
    env.kubelet.strike(&crashed.pod, Mishap::Crash);
    env.eventually("the container has ended", async || {
        env.pods().get(&crashed.pod).await.unwrap().status.unwrap().phase.as_deref() == Some("Failed")
    })
    .await;
    env.drain(&crashed.pod).await;
    env.drain(&drained.pod).await;
    env.eventually("the drain is over", async || !env.pool("pool").await.has_pod(&drained.pod)).await;
    env.github.finish_job(slow.job);
    let short_lease = json!({"spec": {"leaseDurationSeconds": 1}}).to_string();
    env.kubectl().run(&["patch", "lease", LEASE, "--patch", &short_lease]).await.unwrap();

    assert_eq!(entry(&env, "pool", &drained.pod).await["cause"], "DrainOutlasted");
    assert_eq!(entry(&env, "pool", &crashed.pod).await["cause"], "Crashed");
    for job in [&asked, &owed, &unseen, &drained] {
        succeeds_in_attempt(&env, job.run, 2).await;
    }
    let is_settled = |job: &Value| job["rerun"].is_null() || job["rerun"]["message"].is_string();
    let pool = env.wait_for("pool", "nothing is owed", |pool| pool.failed_jobs().iter().all(is_settled)).await;
    assert_eq!((pool.failed_jobs().len(), requests_to_rerun(&env).len()), (5, 4));
}

#[tokio::test]
async fn a_request_whose_reply_is_lost_is_not_repeated_and_one_that_never_arrived_is() {
    let (env, _operator) = serving(pool("pool", json!({"maxReruns": 5}))).await;
    let ([served], [dropped]) =
        tokio::join!(start(&env, run_of([job("served").failing()])), start(&env, run_of([job("dropped")])));
    for (fault, job) in [(Fault::new(Effect::LoseReply), &served), (Fault::status(502), &dropped)] {
        env.github.inject(fault.on(Route::RerunFailedJobs).matching(&job.run.0.to_string()).times(1));
        lose(&env, job).await;
    }
    end_silence(&env);
    rerun_is(&env, &served, "Requested").await;
    // The second attempt fails before the operator looks again, so GitHub would take the same request once more.
    env.eventually("a second attempt", async || env.github.run(served.run).attempt == 2).await;
    let [again] = latest(&env, served.run).await;
    env.github.finish_job(again.job);

    rerun_is(&env, &served, "Done").await;
    rerun_is(&env, &dropped, "Done").await;
    assert_eq!([served.run, dropped.run].map(|run| env.github.run(run).attempt), [2, 2]);
    assert_eq!(requests_to_rerun(&env).len(), 3);
}

#[tokio::test]
async fn two_hundred_owed_runs_cost_one_request_of_quota_each_and_two_readings_a_second() {
    const RUNS: usize = 200;
    let (env, _operator) = serving(pool("pool", json!({})).with(json!({"maxRunners": RUNS}))).await;
    let mut jobs = Vec::new();
    // A message has room for 50 entries, and a job whose start is dropped has no known run.
    while jobs.len() < RUNS {
        jobs.extend(env.run_jobs(25, "pool").await);
        env.wait_for("pool", "all are busy", |pool| pool.count("busy") == jobs.len() as u64).await;
    }
    let (began, pods) = (Instant::now(), jobs.iter().map(|&job| env.github.job(job).runner_name.unwrap()));
    stream::iter(pods).for_each_concurrent(8, async |pod| env.force_delete(&pod).await).await;

    let owed = |pool: &PoolView| pool.failed_jobs().iter().filter(|job| job["rerun"]["state"] == "Owed").count();
    env.wait_for("pool", "all are owed", |pool| owed(pool) == RUNS).await;
    let readings = || env.github.requests_to(Route::GetRun);
    let paid = || readings().iter().filter(|read| read.status == Some(200)).count();
    env.eventually("each run is read", async || paid() >= RUNS).await;
    env.holds("the readings keep their pace", Duration::from_secs(8), async || {
        paid() == RUNS && readings().len() <= RUNS + 2 * began.elapsed().as_secs() as usize
    })
    .await;
    assert!(!env.pool("pool").await.is("RateLimited"));
}

#[tokio::test]
async fn without_the_permission_the_pool_names_it_and_goes_on_and_the_rerun_stays_owed() {
    let (env, app) = (TestEnv::new().await, App::generate(7));
    let installation = env.github.install_app(&app, ORGANIZATION, Access::Write);
    env.put_app_secret("app", &app).await;
    let _operator = env.operator().start().await;
    env.apply(&pool("pool", json!({})).with_app("app")).await;
    end_silence(&env);
    let [lost] = start(&env, run_of([job("lost")])).await;
    lose(&env, &lost).await;
    assert!(env.says("pool", "RerunRefused", "Actions: write").await.is("Ready"));

    env.github.grant_actions(installation, Access::Read);
    let is_refused = |request: &LoggedRequest| request.status == Some(403);
    env.eventually("the re-run is refused", async || requests_to_rerun(&env).iter().any(is_refused)).await;
    env.run_jobs(1, "pool").await;
    rerun_is(&env, &lost, "Owed").await;
    assert!(env.pool("pool").await.message("RerunRefused").contains("Actions: write"));

    env.github.grant_actions(installation, Access::Write);
    rerun_is(&env, &lost, "Done").await;
    env.wait_for("pool", "the problem is over", |pool| !pool.is("RerunRefused")).await;
}
