//! What `convert` prints is accepted, and runs jobs.

mod pods;

use serde_json::{Value, json};
use testbed::{
    TestEnv,
    github::{JobState, TOKEN},
};

use super::{Ran, Shell, assert_line};

#[tokio::test]
async fn each_kind_of_arc_input_becomes_a_pool_that_runs_jobs() {
    let env = TestEnv::new().await;
    env.put_secret("arc", &[("github_token", TOKEN)]).await;
    env.kubectl().run(&["create", "serviceaccount", "ci"]).await.unwrap();
    let [deployment, set, values] = [
        ("deployment", include_str!("arc/runner-deployment.yaml")),
        ("set", include_str!("arc/runner-set.yaml")),
        ("values", include_str!("arc/values.yaml")),
    ]
    .map(|(name, text)| {
        env.scratch.write(name, text.replace("https://github.example.com", &env.github.url())).unwrap()
    });
    let mut command = Shell::bare().command(&["convert", "--name", "packers", "-"]);
    command.args([deployment, set]).stdin(std::fs::File::open(values).unwrap());
    let converted = Ran::of(command).await;
    println!("{}{}", converted.stderr, converted.stdout);

    let left: Vec<_> = converted.stderr.lines().filter_map(|line| line.split("not carried over: ").nth(1)).collect();
    let expected = [
        "controllerServiceAccount.namespace",
        "spec.template.spec.ephemeralContainers[0].image",
        "spec.template.spec.ephemeralContainers[0].name",
        "spec.scheduledOverrides[1]; schedules recur daily or weekly",
        "spec.metrics[0].scaleDownFactor",
        "metadata.labels.app.kubernetes.io/managed-by",
        "spec.listenerTemplate.spec.priorityClassName",
    ];
    assert_eq!(left, expected);
    assert_line(&converted.stderr, &["ServiceAccount ci: not converted"]);
    env.kubectl().apply(&converted.success()).await.unwrap();

    let _operator = env.operator().start().await;
    let builders = env.settled("builders", 3).await;
    assert_eq!(builders.status()["activeSchedule"], "override-1");
    let spec = &builders.object["spec"];
    assert_eq!((&spec["minIdle"], &spec["scaleDownDelay"]), (&json!("33%"), &json!("300s")));
    let pod = json!(builders.pods[0]);
    assert_eq!(pod["metadata"]["annotations"]["example.com/cost-centre"], "0042");
    assert_eq!(named(&pod["spec"]["volumes"], "scripts")["configMap"]["defaultMode"], 0o755);
    assert_eq!(named(&pod["spec"]["volumes"], "var-run")["emptyDir"]["medium"], "Memory");
    assert!(named(&pod["spec"]["initContainers"], "docker")["args"].to_string().contains("--mtu=1400"));
    for (variable, value) in [("RUNNER_ORG", "acme"), ("RUNNER_LABELS", "builders"), ("CI_CACHE", "yes")] {
        assert_eq!(named(&pod["spec"]["containers"][0]["env"], variable)["value"], value);
    }
    env.settled("testers", 1).await;
    env.settled("packers", 0).await;

    for (pool, label, daemon) in
        [("builders", "builders", "docker"), ("testers", "testers", "dind"), ("packers", "large", "dind")]
    {
        env.run_jobs(1, label).await;
        let view = env.pool(pool).await;
        let pod = json!(view.pods[0].spec);
        assert_eq!(pod["serviceAccountName"], "ci");
        assert_eq!(pod["tolerations"][0]["key"], "ci");
        assert_eq!(named(&pod["initContainers"], "warm")["image"], "busybox");
        assert_eq!(named(&pod["initContainers"], daemon)["securityContext"]["privileged"], true);
        assert!(named(&pod["volumes"], "cache")["emptyDir"].is_object());
        assert!(!view.is("Degraded") && view.runners.iter().all(|runner| runner.ephemeral), "{:#}", view.status());
    }
    // ARC's minRunners are spare ones.
    env.settled("testers", 2).await;
    env.github.finish_jobs();
    env.eventually("all jobs succeed", async || env.github.count_jobs(JobState::Succeeded) == 3).await;
}

#[tokio::test]
async fn input_with_nothing_to_convert_is_an_error() {
    Shell::bare().run(&["convert"]).await.fails_with("the input has no RunnerDeployment");
    Shell::bare().run(&["convert", "absent.yaml"]).await.fails_with("cannot read absent.yaml");
}

#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array()
        .into_iter()
        .flatten()
        .find(|item| item["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {list}"))
}
