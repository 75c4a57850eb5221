//! `plan -f`.

use serde_json::json;
use testbed::{Pool, TestEnv, github::GitHub};

use super::{Ran, Shell, assert_line};

fn file(env: &TestEnv, text: impl ToString) -> String {
    env.scratch.write("pools.yaml", text.to_string()).unwrap().display().to_string()
}

#[tokio::test]
async fn it_previews_an_edit_and_a_new_pool_and_applies_neither() {
    let pool = Pool::jit("pool").with(json!({"minRunners": 2}));
    let (env, _operator, before) = TestEnv::running(pool.clone(), 2).await;
    let shell = Shell::admin(&env);
    env.apply(&Pool::jit("bystander").with(json!({"maxRunners": 0}))).await;
    let plan = async |text: String| shell.run(&["plan", "-f", &file(&env, text)]).await.success();

    let exported = env.kubectl().run(&["get", "gar", "pool", "-o=yaml"]).await.unwrap();
    assert_line(&plan(exported).await, &["Nothing to do."]);
    let mut restarted = pool.clone();
    restarted.0["metadata"]["annotations"] = json!({"garo.tietoevry.com/restart": "1"});
    for rollout in [pool.clone().image("runner:2"), restarted] {
        assert_line(&plan(rollout.0.to_string()).await, &["/pool", "size 2", "2 to replace"]);
    }
    // A field that the file has dropped goes back to its default.
    let text = plan(pool.clone().with(json!({"minRunners": null})).0.to_string()).await;
    assert_line(&text, &["size 2, target 1"]);

    let pools =
        [pool.with(json!({"minRunners": 5})), Pool::jit("new")].map(|it| serde_saphyr::to_string(&it.0).unwrap());
    let saved = format!("\u{feff}# Ours\n---\nkind: Secret\n---\n{}---\n", pools.join("---\n")).replace('\n', "\r\n");
    let mut command = shell.command(&["plan", "-f", "-"]);
    command.stdin(std::fs::File::open(file(&env, saved)).unwrap());
    let text = Ran::of(command).await.success();
    println!("{text}");
    let (new, edited) = text.split_once("/pool ").unwrap();
    assert_line(new, &["/new", "size 0, target 1"]);
    assert_line(new, &["now", "create", "1 pod"]);
    assert_line(edited, &["now", "create", "3 pods"]);
    assert!(!text.contains("bystander") && !text.contains("Planned without"), "{text}");

    let after = env.pool("pool").await;
    assert_eq!((&after.object["spec"], after.pod_names()), (&before.object["spec"], before.pod_names()));
    assert!(env.pool("new").await.object.is_null());
}

#[tokio::test]
async fn it_refuses_a_file_that_could_not_be_applied() {
    let env = TestEnv::new().await;
    let shell = Shell::admin(&env);
    env.apply(&Pool::jit("stored")).await;
    let plan = async |text: String| shell.run(&["plan", "-n", &env.namespace, "-f", &file(&env, text)]).await;
    for name in ["stored", "new"] {
        let with = |fields| Pool::jit(name).with(fields).0.to_string();
        let misspelt = plan(with(json!({"minRuners": 2}))).await;
        assert!(!misspelt.stderr.contains("actions-runner"), "it quotes the whole pool: {misspelt:?}");
        misspelt.fails_with("minRuners");
        plan(with(json!({"minRunners": 9}))).await.fails_with("maxRunners must be at least minRunners");
    }
    let with_metadata = |metadata| {
        let mut pool = Pool::jit("pool").0;
        pool["metadata"] = metadata;
        pool.to_string()
    };
    for (text, why) in [
        (String::new(), "has no GithubActionRunner"),
        ("a: [".into(), "pools.yaml"),
        (format!("{0}\n---\n{0}", Pool::jit("pool").0), "twice"),
        (with_metadata(json!("pool")), "no metadata.name"),
        (with_metadata(json!({"name": "a/status"})), "no valid name"),
        (with_metadata(json!({"name": "pool", "namespace": "other"})), "is of namespace other"),
    ] {
        plan(text).await.fails_with(why);
    }
    shell.run(&["plan", "-f", "absent.yaml"]).await.fails_with("cannot read absent.yaml");
}

#[tokio::test]
async fn a_full_quota_is_a_refusal_and_no_lack_of_rights() {
    let env = TestEnv::new().await;
    let quota = ["create", "quota", "pools", "--hard=count/githubactionrunners.garo.tietoevry.com=0"];
    env.kubectl().run(&quota).await.unwrap();
    let (shell, path) = (Shell::admin(&env), file(&env, Pool::jit("pool").0));
    let plan = async || shell.run(&["plan", "-f", &path]).await;
    env.eventually("the quota is in force", async || plan().await.code != 0).await;
    plan().await.fails_with("quota: pools");
}

#[tokio::test]
async fn a_user_who_may_only_read_gets_a_plan_and_no_secret_goes_to_a_github_that_only_the_file_names() {
    let env = TestEnv::new().await;
    let reader = Shell::tenant(&env, &["get", "list"], &["*"]).await.env("GITHUB_V3_API_URL", env.github.api_url());
    env.apply(&Pool::jit("pool")).await;
    let path = file(&env, Pool::jit("pool").with(json!({"minRunners": 3})).0);
    let text = reader.run(&["plan", "-f", &path]).await.success();
    assert_line(&text, &["size 0, target 3"]);
    assert_line(&text, &["Planned without", "the API server's check", "forbidden"]);

    let other = GitHub::start().await.unwrap();
    let path = file(&env, Pool::jit("pool").with(json!({"githubUrl": other.url()})).0);
    assert_line(&reader.run(&["plan", "-f", &path]).await.success(), &["only the file names", "--github-api-url"]);
    assert!(other.requests().is_empty());
    reader.run(&["plan", "-f", &path, "--github-api-url", &other.api_url()]).await.success();
    assert!(!other.requests().is_empty());
}
