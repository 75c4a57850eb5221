//! `status` and `plan`, and kubectl's habits.

use std::{process::Stdio, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use testbed::{
    Pool, TestEnv,
    env::BUSY_LABEL,
    github::{ORGANIZATION, Runner},
    kubelet::{POOL_LABEL, Play},
    wait::PATIENCE,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Shell, assert_line, has_line};

#[tokio::test]
async fn status_shows_each_runner_with_its_job_or_why_it_is_still_there() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::scale_set("sets").with(json!({"repository": "widgets"}))).await;
    env.apply(&Pool::jit("linux").with(json!({"labels": ["build"], "minRunners": 3, "maxRunners": 10}))).await;
    env.settled("linux", 3).await;
    env.run_jobs(1, "build").await;
    env.run_jobs(1, "sets").await;
    let pool = env.wait_for("linux", "a busy runner", |pool| pool.count("busy") == 1).await;
    let busy = &pool.runners.iter().find(|runner| runner.busy).unwrap().name;
    let orphan = format!("{}-x7k2mq", busy.rsplit_once('-').unwrap().0);
    env.github.add_runner(Runner::new(ORGANIZATION, &orphan));
    env.github.add_runner(Runner::new(ORGANIZATION, "linux-pod-8fj2k").idle());
    env.github.add_runner(Runner::new(ORGANIZATION, "laptop").idle());
    env.wait_for("linux", "both strays", |pool| pool.count("orphans") == 1 && pool.is("UnclaimedRunners")).await;

    let shell = Shell::admin(&env);
    let text = shell.run(&["status", "linux"]).await.success();
    println!("{text}");
    assert_line(&text, &["/linux", "Ready", "orgs/acme", "3 to 10 runners"]);
    assert_line(&text, &[busy, "busy", "Running"]);
    assert_line(&text, &["idle", "Running", "online"]);
    assert_line(&text, &[&orphan, "orphan", "offline", "pruned after 5m"]);
    assert_line(&text, &["linux-pod-8fj2k", "unclaimed", "another cluster's"]);
    assert_line(&text, &["UnclaimedRunners:", "pruneUnclaimed"]);
    assert!(!text.contains("laptop") && !text.contains("sets") && !text.contains('\u{1b}'), "{text}");

    let names_job =
        |pod: &k8s_openapi::api::core::v1::Pod| pod.annotations().contains_key("garo.tietoevry.com/job-name");
    env.wait_for("sets", "a pod that names its job", |pool| pool.pods.iter().any(names_job)).await;
    let runners = shell.item(&["status", "sets"]).await["runners"].take();
    let busy = runners.as_array().unwrap().iter().find(|row| row["state"] == "busy").expect("a busy runner");
    assert!(busy["job"].as_str().unwrap().starts_with("acme/widgets: "), "{runners}");
    let yaml: serde_json::Value =
        serde_saphyr::from_str(&shell.run(&["status", "-o", "yaml"]).await.success()).unwrap();
    assert_eq!(yaml["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn watching_prints_each_change() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool")).await;
    env.settled("pool", 1).await;
    let mut watch = Shell::admin(&env).command(&["status", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut see = async |state: &str| {
        let search = async { while !has_line(&lines.next_line().await.unwrap().unwrap(), &["pool-", state]) {} };
        tokio::time::timeout(PATIENCE, search).await.unwrap_or_else(|_| panic!("never saw a runner that is {state}"));
    };
    see("idle").await;
    env.run_jobs(1, "pool").await;
    see("busy").await;
}

#[tokio::test]
async fn a_user_who_cannot_read_the_secret_sees_the_pods_and_is_told_what_is_missing() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with(json!({"minRunners": 2}))).await;
    env.settled("pool", 2).await;
    env.run_jobs(1, "pool").await;
    let is_marked = |pod: &k8s_openapi::api::core::v1::Pod| pod.labels().contains_key(BUSY_LABEL);
    let pool = env.wait_for("pool", "a pod marked busy", |pool| pool.pods.iter().any(is_marked)).await;

    let viewer = Shell::tenant(&env, &["get", "list"], &["pods", "githubactionrunners"]).await;
    let text = viewer.run(&["status"]).await.success();
    assert_line(&text, &[&pool.pods.iter().find(|pod| is_marked(pod)).unwrap().name_any(), "busy", "Running"]);
    assert_line(&text, &["Not shown:", "GitHub's side", "cannot read Secret github", "forbidden"]);
    assert_line(&text, &["Not shown:", "orphans", "cannot read namespace"]);
    assert_eq!(viewer.item(&["plan"]).await["steps"], json!([]));
    let report = viewer.run(&["doctor"]).await.success();
    assert_line(&report, &["skip", "GitHub", "cannot read Secret github"]);
    assert_line(&report, &["skip", "pod", "the right to create pods"]);
}

#[tokio::test]
async fn plan_previews_the_switch_from_garo_and_the_operator_then_does_it() {
    let env = TestEnv::new().await;
    let waits = json!({"minRunners": 3, "orphanGracePeriod": "2s"});
    env.apply(&Pool::token("pool").with(waits)).await;
    let token = env.github.registration_token(ORGANIZATION);
    let garos = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "pool-pod-aaaaa", "labels": {POOL_LABEL: "pool"}},
        "spec": {"containers": [{"name": "runner", "image": "runner", "env": [{"name": "RUNNER_TOKEN", "value": token}]}]},
    });
    env.kubectl().apply(&garos.to_string()).await.unwrap();
    env.github.add_runner(Runner::new(ORGANIZATION, "pool-pod-ghost"));
    let is_running = |pod: &k8s_openapi::api::core::v1::Pod| json!(pod.status)["phase"] == "Running";
    let before =
        env.wait_for("pool", "garo's runner", |pool| pool.online() == 1 && pool.pods.iter().all(is_running)).await;

    let text = Shell::admin(&env).run(&["plan"]).await.success();
    println!("{text}");
    assert_line(&text, &["size 1, target 3"]);
    assert_line(&text, &["now", "renew", "pool-regtoken"]);
    assert_line(&text, &["now", "adopt", "pool-pod-aaaaa"]);
    assert_line(&text, &["now", "create", "2 pods"]);
    assert_line(&text, &["within 2s", "deregister", "pool-pod-ghost", "has no pod"]);
    assert!(!text.contains("remove"), "{text}");
    let after = env.pool("pool").await;
    assert_eq!((&after.object, after.pods[0].annotations()), (&before.object, before.pods[0].annotations()));
    assert!(after.pods.len() == 1 && env.secrets().get_opt("pool-regtoken").await.unwrap().is_none());
    assert!(env.github.requests().iter().all(|request| request.method == "GET"));

    let _operator = env.operator().start().await;
    assert!(env.settled("pool", 3).await.has_pod("pool-pod-aaaaa"));
    env.eventually("the ghost is pruned", async || env.github.runner("pool-pod-ghost").is_none()).await;
    assert_line(&Shell::admin(&env).run(&["plan"]).await.success(), &["Nothing to do."]);

    env.edit("pool", json!({"minRunners": 2, "scaleDownDelay": "1h", "deletionOrder": "LeastRecent"})).await;
    let text = Shell::admin(&env).run(&["plan"]).await.success();
    assert_line(&text, &["within 1h", "remove", "above its target"]);
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_with_kubectls_flags() {
    let env = TestEnv::new().await;
    env.apply(&Pool::token("pool")).await;
    std::os::unix::fs::symlink(testbed::env::operator_binary(), env.scratch.path().join("kubectl-gar")).unwrap();
    let kubectl = Shell::admin(&env).program(&env.plane.bin().join("kubectl")).env("PATH", env.scratch.path());

    assert_line(&kubectl.run(&["gar", "status"]).await.success(), &["/pool", "Not yet seen by the operator"]);
    let elsewhere = kubectl.run(&["gar", "-n", "kube-public", "status"]).await;
    assert_eq!((elsewhere.code, elsewhere.stderr.as_str()), (0, "No pools in namespace kube-public.\n"));
    kubectl.run(&["gar", "status", "typo"]).await.fails_with("no pool typo");
    kubectl.run(&["gar", "status", "--context", "typo"]).await.fails_with("typo");
    let bare = kubectl.run(&["gar"]).await;
    assert!(bare.code == 2 && bare.stderr.contains("Usage: kubectl gar"), "{bare:?}");
    assert!(kubectl.run(&["gar", "completions", "bash"]).await.success().contains("--all-namespaces"));

    let config = env.scratch.path().join("admin.kubeconfig");
    let flagged = Shell::bare().run(&["pause", "pool", "--kubeconfig", config.to_str().unwrap()]).await;
    assert_eq!(flagged.success(), "pool pool paused\n");
}

#[tokio::test]
async fn status_shows_the_pods_of_every_page_under_their_own_pool() {
    let env = TestEnv::new().await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let _operator = env.operator().start().await;
    for (pool, size) in [("large", 199), ("small", 2)] {
        env.apply(&Pool::token(pool).with(json!({"minRunners": size, "maxRunners": size}))).await;
        env.wait_for(pool, "every pod", |pool| pool.pods.len() == size).await;
    }
    let text = Shell::admin(&env).run(&["status"]).await.success();
    let (large, small) = text.split_once("/small").unwrap();
    let rows = |text: &str, pool: &str| text.lines().filter(|line| line.starts_with(pool)).count();
    assert_eq!([rows(large, "large-"), rows(large, "small-"), rows(small, "small-")], [199, 0, 2]);
}

#[tokio::test]
async fn status_does_not_take_a_neighbours_runner_for_an_unclaimed_one() {
    let env = TestEnv::new().await;
    for pool in ["a", "b"] {
        env.apply(&Pool::token(pool).with(json!({"labels": ["shared"]}))).await;
    }
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b-pod-aaaaa", "labels": {POOL_LABEL: "b"}},
        "spec": {"containers": [{"name": "runner", "image": "runner"}]},
    });
    env.kubectl().apply(&pod.to_string()).await.unwrap();
    for runner in ["b-pod-aaaaa", "ghost"] {
        env.github.add_runner(Runner::new(ORGANIZATION, runner).idle().labelled(["shared"]));
    }
    let text = Shell::admin(&env).run(&["status", "a"]).await.success();
    assert_line(&text, &["ghost", "unclaimed"]);
    assert!(!text.contains("b-pod-aaaaa"), "{text}");
}

#[tokio::test]
async fn a_deleted_pools_orphans_are_shown_under_no_other_pool() {
    let (env, mut operator, gone) = TestEnv::running(Pool::token("gone"), 1).await;
    let (shell, left) = (Shell::admin(&env), gone.pod_names().remove(0));
    operator.kill().await;
    env.delete("gone").await;
    env.wait_for("gone", "no pods", |pool| pool.pods.is_empty()).await;
    env.github.remove_runner(&left);
    let own = left.replacen("gone", "kept", 1);
    for runner in [&left, &own] {
        env.github.add_runner(Runner::new(ORGANIZATION, runner));
    }
    env.apply(&Pool::token("kept")).await;

    let named = shell.run(&["status", "kept"]).await.success();
    assert!(has_line(&named, &[&own, "orphan"]) && !named.contains(&left), "{named}");
    let whole = shell.run(&["status"]).await.success();
    println!("{whole}");
    let (pools, rest) = whole.split_once("Left by deleted pools").unwrap();
    assert!(!pools.contains(&left) && has_line(rest, &[&left, "orphan"]) && !rest.contains(&own), "{whole}");
    let json: serde_json::Value = serde_json::from_str(&shell.run(&["status", "-o=json"]).await.success()).unwrap();
    assert_eq!(json["ofDeletedPools"][&env.namespace][0]["name"], left);
    assert!(!json["items"].to_string().contains(&left), "{json}");
    assert_line(&shell.run(&["plan"]).await.success(), &["deregister", &left, "a deleted pool left it"]);
    shell.run(&["drop", &format!("pod/{left}")]).await.success();
    assert!(env.github.runner(&left).is_none());
}

#[tokio::test]
async fn a_status_that_no_operator_has_written_counts_for_nothing() {
    let env = TestEnv::new().await;
    let shell = Shell::admin(&env);
    env.apply(&Pool::scale_set("pool")).await;
    assert_eq!(env.pool("pool").await.status()["observedGeneration"], -1);
    let condition = |kind| {
        let time = "2026-01-01T00:00:00Z";
        json!({"type": kind, "status": "True", "reason": kind, "message": "stale", "lastTransitionTime": time})
    };
    let conditions = ["Ready", "Degraded", "SecretMissing"].map(condition);
    for seen in [-1, 0] {
        let patch = json!({"status": {"observedGeneration": seen, "queued": 4, "conditions": conditions}}).to_string();
        env.kubectl().run(&["patch", "gar/pool", "--subresource=status", "--type=merge", "-p", &patch]).await.unwrap();
        let status = shell.run(&["status"]).await.success();
        assert_line(&status, &["Not yet seen by the operator"]);
        let plan = shell.run(&["plan"]).await.success();
        assert_line(&plan, &["Planned without", "the job queue"]);
        let doctor = shell.run(&["doctor"]).await.stdout;
        assert_line(&doctor, &["FAIL", "status", "no operator has reported"]);
        for text in [status, plan, doctor] {
            assert!(!text.contains("stale") && !text.contains("4 queued"), "{text}");
        }
        shell.run(&["refresh", "pool", "--wait", "--timeout=1s"]).await.fails_with("has not answered");
    }
}
