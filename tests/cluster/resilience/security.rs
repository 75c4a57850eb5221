//! Where credentials go, and where they do not.

use base64::prelude::*;
use k8s_openapi::api::events::v1::Event;
use kube::api::{Api, Patch};
use serde_json::{Value, json};
use testbed::control_plane::User;
use testbed::github::{Fault, GitHub, Grant, ORGANIZATION, REPOSITORY, Reply, Route, Runner};
use testbed::{Pool, TestEnv};

use super::{APP_ID, install_app, token_of, unhurried, with_own_token, with_token_secret};

/// A part of `secret` as text, as in a Secret's JSON, and as `Debug` prints bytes.
fn traces_of(secret: &[u8]) -> [String; 3] {
    // A whole number of base64 groups from the middle, past any prefix that secrets share.
    let start = secret.len().saturating_sub(18) / 6 * 3;
    let part = &secret[start..secret.len().min(start + 18)];
    let bytes = format!("{part:?}");
    [String::from_utf8_lossy(part).into(), BASE64_STANDARD.encode(part), bytes.trim_matches(['[', ']']).into()]
}

#[tokio::test]
async fn no_credential_shows_in_a_log_event_status_metric_or_pod() {
    let env = TestEnv::new().await;
    install_app(&env).await;
    let operators = token_of("operator");
    env.github.add_token(&operators, Grant::default());
    let working = [
        with_own_token(&env, Pool::token("token").with(json!({"labels": ["token"]}))).await,
        Pool::jit("jit").with_app("app"),
        Pool::scale_set("set").with_operators_credential(),
    ];
    let echo = |name| format!("cannot serve Authorization: Bearer {}", token_of(name));
    for (name, reply) in [
        ("echo-text", Reply::raw(502, "text/plain", echo("echo-text"))),
        ("echo-json", Reply::error(403, echo("echo-json"))),
        ("echo-shape", Reply::json(200, json!({"total_count": echo("echo-shape")}))),
    ] {
        env.github.inject(Fault::answer(reply).matching(&token_of(name)));
    }
    let failing = [
        (with_token_secret(&env, Pool::jit("unknown"), &token_of("unknown")).await, "CredentialRejected"),
        (
            with_token_secret(&env, Pool::jit("spaced"), &format!("{} x", token_of("spaced"))).await,
            "CredentialMalformed",
        ),
        (with_own_token(&env, Pool::jit("echo-text")).await, "GitHubUnavailable"),
        (with_own_token(&env, Pool::jit("echo-json")).await, "PermissionDenied"),
        (with_own_token(&env, Pool::jit("echo-shape")).await, "GitHubUnavailable"),
    ];
    let operator = env.operator().env("RUST_LOG", "trace").env("GITHUB_TOKEN", &operators).start().await;
    for pool in working.iter().chain(failing.iter().map(|(pool, _)| pool)) {
        env.apply(&unhurried(pool.clone())).await;
    }
    for pool in &working {
        env.run_jobs(1, pool.name()).await;
    }
    for (pool, reason) in &failing {
        env.reports(pool.name(), reason).await;
        env.event(pool.name(), reason).await;
    }

    // Those in Secrets, and all that GitHub was shown: JWTs, and installation, admin and queue tokens.
    let all = Default::default();
    let stored = env.secrets().list(&all).await.unwrap().into_iter().flat_map(|secret| secret.data.unwrap_or_default());
    let mut secrets: Vec<_> = stored.filter(|(key, _)| key != APP_ID).map(|(_, value)| value.0).collect();
    secrets.extend(env.github.requests().into_iter().map(|request| request.credential.into_bytes()));
    secrets.push(env.plane.token(User::Operator).into_bytes());
    secrets.sort();
    secrets.dedup();
    assert!(secrets.len() >= 16, "only {} secrets to look for", secrets.len());

    let events = Api::<Event>::namespaced(env.client.clone(), &env.namespace);
    for (place, text, sign_of_life) in [
        ("the log", operator.log(), "TRACE"),
        ("the metrics", operator.metrics().await, "gar_github_requests_total"),
        ("an Event", json!(events.list(&all).await.unwrap()).to_string(), "[redacted]"),
        ("a pool", json!(env.pools().list(&all).await.unwrap()).to_string(), "[redacted]"),
        ("a pod", json!(env.pods().list(&all).await.unwrap()).to_string(), "JITCONFIG"),
    ] {
        assert!(text.contains(sign_of_life), "{place} has no {sign_of_life}");
        for trace in secrets.iter().flat_map(|secret| traces_of(secret)) {
            assert!(
                !text.contains(&trace),
                "{place} has {trace}: {:?}",
                text.lines().find(|line| line.contains(&trace))
            );
        }
    }
}

#[tokio::test]
async fn no_spec_and_no_answer_sends_the_operators_credential_elsewhere() {
    let env = TestEnv::new().await;
    let (elsewhere, operators, tenants) = (GitHub::start().await.unwrap(), token_of("operator"), token_of("tenant"));
    env.github.add_token(&operators, Grant::default());
    elsewhere.add_token(&tenants, Grant::default());
    env.put_secret("tenant", &[("token", &tenants)]).await;
    let _operator = env.operator().env("GITHUB_TOKEN", &operators).start().await;
    let borrowing = |name| Pool::jit(name).with_operators_credential();
    let away = |token: Value| json!({"githubUrl": elsewhere.url(), "tokenRef": token});

    for token in [Value::Null, json!({"name": "", "key": "token"})] {
        let refusal = env.try_apply(&borrowing("direct").with(away(token))).await.unwrap_err();
        assert!(refusal.contains("githubUrl needs tokenRef or appRef"), "{refusal}");
    }
    env.apply(&borrowing("optional").with(away(json!({"name": "absent", "key": "token", "optional": true})))).await;
    env.says("optional", "SecretMissing", "absent").await;

    let target = format!("{}/orgs/acme/actions/runners", elsewhere.api_url());
    let empty = Reply::json(200, json!({"total_count": 0, "runners": []}));
    for (name, reply, reason) in [
        ("redirected", Reply::empty(307).header("location", &target), "ScopeNotFound"),
        ("linked", empty.header("link", format!(r#"<{target}>; rel="next""#)), "GitHubUnavailable"),
    ] {
        env.github.inject(Fault::answer(reply).matching(&format!("/acme/{name}/")));
        env.apply(&borrowing(name).with(json!({"repository": name}))).await;
        env.reports(name, reason).await;
    }
    assert!(elsewhere.requests().is_empty());

    // While a pool moves, it has runners at both GitHubs, and a credential for each.
    env.apply(&borrowing("moving")).await;
    env.run_jobs(1, "moving").await;
    env.edit("moving", away(json!({"name": "tenant", "key": "token"}))).await;
    env.eventually("it registers elsewhere", async || !elsewhere.requests_to(Route::JitConfig).is_empty()).await;
    env.edit("moving", json!({"githubUrl": null, "tokenRef": null})).await;
    env.run_jobs(2, "moving").await;
    assert!(elsewhere.requests().iter().all(|request| request.credential == tenants));
    assert!(env.github.requests().iter().all(|request| request.credential != tenants));
}

#[tokio::test]
async fn a_pods_annotations_reach_no_further_than_its_pool() {
    let env = TestEnv::new().await;
    let (elsewhere, operators) = (GitHub::start().await.unwrap(), token_of("operator"));
    env.github.add_token(&operators, Grant::default());
    env.github.add_scope("other");
    let foreign = env.github.add_runner(Runner::new(ORGANIZATION, "foreign").idle());
    let start = || env.operator().env("GITHUB_TOKEN", &operators).env("GAR_ALLOWED_OWNERS", "*=acme").start();
    let api = env.github.api_url();
    let forgeries = [
        ("scope", format!("{}/orgs/acme", elsewhere.api_url())),
        ("scope", format!("{api}/orgs/other")),
        ("scope", format!("{api}/repos/{REPOSITORY}/../../../orgs/other")),
        ("runner-id", foreign.to_string()),
    ];
    let mut operator = start().await;
    let spec = json!({"minRunners": 4, "startupTimeout": "5s", "drainTimeout": "0s"});
    env.apply(&Pool::jit("pool").with_operators_credential().with(spec)).await;
    let pods = env.settled("pool", 4).await.pod_names();

    // A new operator knows of these pods only what they say of themselves.
    operator.terminate().await;
    for (pod, (key, value)) in pods.iter().zip(forgeries) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {format!("garo.tietoevry.com/{key}"): value}}}));
        env.pods().patch(pod, &Default::default(), &patch).await.unwrap();
    }
    env.github.lose_registration(&pods[3]);
    let _operator = start().await;
    env.wait_for("pool", "the forged pods replaced", |pool| pods.iter().all(|pod| !pool.has_pod(pod))).await;

    assert!(elsewhere.requests().is_empty());
    assert!(env.github.requests().iter().all(|request| request.uri.starts_with("/api/v3/orgs/acme/")));
    assert!(env.github.runner("foreign").is_some());
}

#[tokio::test]
async fn no_spec_value_becomes_part_of_the_guards_script() {
    let env = TestEnv::new().await;
    let text = r#"'"; echo $(id) `id` #"#;
    let containers = |text: &str| {
        let hooked = |name, hook| json!({"name": name, "image": "image", "lifecycle": {"preStop": hook}});
        let request = json!({"port": 80, "path": text, "httpHeaders": [{"name": "x", "value": text}]});
        [hooked("runner", json!({"exec": {"command": ["echo", text]}})), hooked("proxy", json!({"httpGet": request}))]
    };
    let _operator = env.operator().start().await;
    for (name, text) in [("plain", "word"), ("odd", text)] {
        env.apply(&Pool::jit(name).with(json!({"labels": [text]})).pod_spec(json!({"containers": containers(text)})))
            .await;
    }
    let hooks = async |name| {
        let spec = env.is_well(name, 1).await.pods.remove(0).spec.unwrap();
        let commands = spec.containers.into_iter().map(|container| container.lifecycle?.pre_stop?.exec?.command);
        commands.map(Option::unwrap).collect::<Vec<_>>()
    };

    for (plain, odd) in hooks("plain").await.into_iter().zip(hooks("odd").await) {
        assert!(plain.len() == odd.len() && odd.last().unwrap().ends_with(text), "{odd:?}");
        let scripts = (1..plain.len()).filter(|&index| plain[index - 1] == "-c");
        assert_eq!(plain[1], "-c");
        scripts.for_each(|index| assert_eq!(odd[index], plain[index]));
    }
}
