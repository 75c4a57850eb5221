//! Specs as people type them.

use serde_json::json;
use testbed::github::{ENTERPRISE, ORGANIZATION, REPOSITORY, Route, Scope};
use testbed::{Pool, TestEnv};

use super::unhurried;

#[tokio::test]
async fn specs_as_people_type_them_give_the_same_runners() {
    let env = TestEnv::new().await;
    let group = env.github.add_group(ORGANIZATION, "Big Machines");
    let cases = [
        ("upper-case", json!({"organization": "ACME"}), ORGANIZATION),
        ("padded", json!({"organization": " acme/ ", "repository": ""}), ORGANIZATION),
        ("full-name", json!({"repository": "Acme/Widgets"}), REPOSITORY),
        ("slash", json!({"repository": "widgets/"}), REPOSITORY),
        ("clone-name", json!({"repository": "acme/widgets.git"}), REPOSITORY),
        ("enterprise", json!({"organization": "", "enterprise": "Acme-Corp/"}), ENTERPRISE),
        ("web-url", json!({"githubUrl": format!("{}/", env.github.url())}), ORGANIZATION),
        ("api-url", json!({"githubUrl": format!("{}/", env.github.api_url())}), ORGANIZATION),
        ("group", json!({"runnerGroup": "big machines "}), ORGANIZATION),
    ];
    let labels = json!({"labels": [" gpu", "GPU", "two words, arm", "", "self-hosted"]});
    for (name, spec, _) in &cases {
        env.apply(&unhurried(Pool::jit(name)).with(spec.clone()).with(labels.clone())).await;
    }
    env.apply(&unhurried(Pool::token("token")).with(labels)).await;
    let _operator = env.operator().start().await;

    for (name, _, scope) in cases {
        let runner = env.is_well(name, 1).await.runners.remove(0);
        assert_eq!(runner.scope, Scope::from(scope), "{name}");
        assert_eq!(runner.labels, ["self-hosted", "gpu", "two words", "arm"], "{name}");
        assert_eq!(runner.group == group, name == "group", "{name}");
    }
    let runner = env.is_well("token", 1).await.runners.remove(0);
    assert_eq!(runner.labels, ["self-hosted", "Linux", "X64", "gpu", "two words", "arm"]);
}

#[tokio::test]
async fn the_longest_legal_names_work() {
    let env = TestEnv::new().await;
    let (owner, repository, secret) = ("o".repeat(39), "r".repeat(100), "s".repeat(253));
    env.github.add_scope(format!("{owner}/{repository}"));
    env.put_secret(&secret, &[(&secret, testbed::github::TOKEN)]).await;
    let spec = json!({
        "organization": owner, "repository": repository, "tokenRef": {"name": secret, "key": secret},
        "minRunners": 1, "labels": ["l".repeat(255)],
    });
    let pools = [Pool::jit(&"j".repeat(253)), Pool::scale_set(&["set"; 63].join("."))];
    let _operator = env.operator().start().await;
    for pool in &pools {
        env.apply(&unhurried(pool.clone()).with(spec.clone())).await;
    }
    for pool in &pools {
        env.is_well(pool.name(), 1).await;
    }
}

#[tokio::test]
async fn a_value_that_could_leave_its_place_or_mean_two_things_is_refused_by_name() {
    let env = TestEnv::new().await;
    let cases = [
        ("organization", json!({"organization": "https://github.com/acme"})),
        ("organization", json!({"organization": "acme/widgets"})),
        ("organization", json!({"organization": "acme/../../app"})),
        ("organization", json!({"organization": "acme\r\nHost: other"})),
        ("organization", json!({"organization": "o".repeat(50_000)})),
        ("repository", json!({"repository": "https://github.com/acme/widgets"})),
        ("repository", json!({"repository": "other/widgets"})),
        ("repository", json!({"repository": "widgets?per_page=1#"})),
        ("repository", json!({"repository": ".."})),
        ("repository", json!({"repository": "%2e%2e"})),
        ("enterprise", json!({"organization": null, "enterprise": "../orgs/acme"})),
        ("githubUrl", json!({"githubUrl": format!("{}/acme", env.github.url())})),
        ("githubUrl", json!({"githubUrl": format!("{}/?", env.github.url())})),
        ("githubUrl", json!({"githubUrl": env.github.url().replace("http://", "")})),
        ("tokenRef.name", json!({"tokenRef": {"name": "../../kube-system/secrets/x"}})),
        ("appRef.name", json!({"tokenRef": null, "appRef": {"name": "app?watch=1"}})),
    ];
    let _operator = env.operator().start().await;
    for (index, (_, spec)) in cases.iter().enumerate() {
        env.apply(&Pool::jit(&format!("pool-{index}")).with(spec.clone())).await;
    }
    for (index, (field, _)) in cases.iter().enumerate() {
        let pool = env.says(&format!("pool-{index}"), "InvalidSpec", &format!("spec.{field}: ")).await;
        assert!(pool.message("InvalidSpec").contains("Correct the field"), "pool-{index} does not say what to do");
    }
    assert!(env.github.requests().is_empty());

    env.apply(&Pool::jit("neighbour")).await;
    env.is_well("neighbour", 1).await;
}

#[tokio::test]
async fn free_text_reaches_github_as_it_was_written() {
    let env = TestEnv::new().await;
    let text = "a&runnerGroupId=9#/../b %41+c?";
    let group = env.github.add_group(ORGANIZATION, text);
    let spec = json!({"runnerGroup": text, "scaleSetName": text, "labels": [text], "minRunners": 1});
    let mut operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool").with(spec)).await;
    env.is_well("pool", 1).await;

    // The next operator has to find the set by that name.
    operator.terminate().await;
    let _operator = env.operator().start().await;
    env.run_jobs(2, text).await;
    let [set] = &env.github.scale_sets()[..] else { panic!("{:?}", env.github.scale_sets()) };
    assert_eq!((set.name.as_str(), set.group), (text, group));
    assert!(env.github.requests_to(Route::Unknown).is_empty());
}
