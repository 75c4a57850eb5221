//! Choosing pools as with kubectl.

use serde_json::{Value, json};
use testbed::{Pool, TestEnv};

use super::{Shell, assert_line};

async fn chosen(shell: &Shell, arguments: &[&str]) -> Vec<String> {
    let text = shell.run(&[arguments, &["-o=json"]].concat()).await.stdout;
    let report: Value = serde_json::from_str(&text).unwrap();
    let name = |item: &Value| {
        Some(item["pool"].as_str().or_else(|| item["subject"].as_str()?.strip_prefix("Pool "))?.to_owned())
    };
    report["items"].as_array().unwrap().iter().filter_map(name).collect()
}

#[tokio::test]
async fn a_pool_is_named_in_each_way_that_kubectl_takes() {
    let env = TestEnv::new().await;
    let (shell, kubectl) = (Shell::admin(&env), env.kubectl());
    for name in ["a.b", "gar", "other"] {
        env.apply(&Pool::jit(name)).await;
    }
    for resource in [
        "gar",
        "githubactionrunners",
        "GithubActionRunner",
        "gar.garo",
        "githubactionrunners.garo.tietoevry.com",
        "GithubActionRunner.v1alpha1.garo.tietoevry.com",
    ] {
        let spelling = format!("{resource}/a.b");
        kubectl.run(&["get", &spelling]).await.unwrap();
        assert_eq!(shell.run(&["resume", &spelling]).await.success(), "pool a.b resumed\n");
    }
    let printed = kubectl.run(&["get", "gar", "a.b", "gar", "-o=name"]).await.unwrap();
    for command in ["status", "jobs", "plan", "doctor"] {
        let arguments: Vec<_> = [command].into_iter().chain(printed.lines()).collect();
        assert_eq!(chosen(&shell, &arguments).await, ["a.b", "gar"].map(|name| format!("{}/{name}", env.namespace)));
    }
    shell.run(&["status", "gar", "gar/typo"]).await.fails_with("no pool typo");
    for wrong in ["pod/gar", "ci/gar", "gar.example.com/gar", "gar/", "gar/a/status", "gar?x"] {
        let ran = shell.run(&["pause", wrong]).await;
        assert!(ran.code == 2 && ran.stderr.contains(wrong), "{ran:?}");
    }

    let partly = shell.run(&["pause", "typo", "gar/other"]).await;
    assert_eq!(partly.stdout, "pool other paused\n");
    assert_line(&partly.stderr, &["typo", "not found"]);
    partly.fails_with("1 of 2 pools failed");
}

#[tokio::test]
async fn labels_select_pools_in_one_namespace_or_in_all() {
    let (here, there) = (TestEnv::new().await, TestEnv::new().await);
    // Other tests have pools on this control plane.
    let (shell, team) = (Shell::admin(&here), format!("team={}", here.namespace));
    for env in [&here, &there] {
        env.apply(&Pool::jit("ours")).await;
        env.apply(&Pool::jit("theirs")).await;
        env.kubectl().run(&["label", "gar/ours", &team]).await.unwrap();
    }
    let mut both = [&here, &there].map(|env| format!("{}/ours", env.namespace)).to_vec();
    both.sort();
    for command in ["status", "jobs", "plan", "doctor"] {
        assert_eq!(chosen(&shell, &[command, "-l", &team]).await, [format!("{}/ours", here.namespace)]);
        assert_eq!(chosen(&shell, &[command, "-A", "--selector", &team]).await, both);
    }
    let paused = async || {
        let mut paused = Vec::new();
        for (env, name) in [(&here, "ours"), (&here, "theirs"), (&there, "ours"), (&there, "theirs")] {
            paused.push(env.pool(name).await.object["spec"]["paused"] == json!(true));
        }
        paused
    };
    let text = shell.run(&["pause", "-A", "-l", &team]).await.success();
    assert_eq!(text, format!("pool {} paused\npool {} paused\n", both[0], both[1]));
    assert_eq!(paused().await, [true, false, true, false]);
    shell.run(&["resume", "-l", "team"]).await.success();

    for wrong in [&["pause"][..], &["pause", "-A"], &["pause", "-l", ""], &["pause", "ours", "-A"]] {
        assert_eq!(shell.run(wrong).await.code, 2, "{wrong:?}");
    }
    shell.run(&["pause", "-l", "team in"]).await.fails_with("unable to parse");
    let none = shell.run(&["pause", "-l", "team=none"]).await;
    assert_eq!((none.code, none.stderr), (0, format!("No pools with team=none in namespace {}.\n", here.namespace)));
    assert_eq!(paused().await, [false, false, true, false]);
}
