//! Answers that are not what GitHub documents.

use serde_json::{Value, json};
use testbed::github::{Effect, Fault, GitHub, Reply, Route};
use testbed::{Pool, TestEnv};

use super::{token_of, unhurried, with_own_token};

const UNAVAILABLE: &str = "GitHubUnavailable";

fn html(status: u16) -> Fault {
    Fault::answer(Reply::raw(status, "text/html", "<!DOCTYPE html><title>Sign in to continue</title>"))
}

fn page(total: usize, runners: impl IntoIterator<Item = Value>) -> Reply {
    Reply::json(200, json!({"total_count": total, "runners": Vec::from_iter(runners)}))
}

fn strangers(count: u64, name: &str) -> impl Iterator<Item = Value> {
    (1..=count).map(move |id| json!({"id": 900_000 + id, "name": format!("{name}-{id}"), "status": "online"}))
}

fn linked_to(reply: Reply, github: &GitHub) -> Fault {
    let next = format!("{}/orgs/acme/actions/runners?page=1", github.api_url());
    Fault::answer(reply.header("link", format!(r#"<{next}>; rel="next""#)))
}

#[tokio::test]
async fn a_listing_that_cannot_be_trusted_is_named_and_destroys_nothing() {
    let env = TestEnv::new().await;
    let elsewhere = GitHub::start().await.unwrap();
    let redirect = Reply::empty(301).header("location", format!("{}/orgs/acme/actions/runners", elsewhere.api_url()));
    let answer = Fault::answer;
    let cases = [
        ("login-page", html(200), UNAVAILABLE, "HTML, as from a proxy"),
        ("block-page", html(403), UNAVAILABLE, "HTML page, as from a proxy"),
        ("ingress", answer(Reply::raw(404, "text/plain", "default backend")), UNAVAILABLE, "404 with a body"),
        ("cut-connection", Fault::new(Effect::Truncate), UNAVAILABLE, "cannot list runners"),
        ("cut-json", answer(Reply::raw(200, "application/json", r#"{"runners": ["#)), UNAVAILABLE, "cut short"),
        ("other-json", answer(Reply::json(200, json!({"ok": true}))), UNAVAILABLE, "another shape"),
        ("hollow", answer(page(7, [])), UNAVAILABLE, "has 0 of 7 runners"),
        ("link-loop", linked_to(page(1, strangers(1, "a")), &env.github), UNAVAILABLE, "still links to another"),
        ("link-away", linked_to(page(1, strangers(1, "a")), &elsewhere), UNAVAILABLE, "still links to another"),
        ("redirect", answer(redirect), "ScopeNotFound", "redirect, which is never followed"),
    ];
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("neighbour")).await;
    for (name, ..) in &cases {
        let pool = Pool::jit(name).with(json!({"reconciliationPeriod": "2s"}));
        env.apply(&with_own_token(&env, pool).await).await;
    }
    let mut pods = Vec::new();
    for (name, fault, ..) in &cases {
        pods.push(env.settled(name, 1).await.pod_names());
        env.github.inject(fault.clone().matching(&token_of(name)));
    }

    for (name, _, reason, words) in &cases {
        env.says(name, reason, words).await;
    }
    env.run_jobs(2, "neighbour").await;

    env.github.heal();
    for ((name, ..), pods) in cases.iter().zip(pods) {
        assert_eq!(env.is_well(name, 1).await.pod_names(), pods);
    }
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn unknown_fields_and_values_are_read_in_the_way_that_destroys_nothing() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&Pool::token("pool")).await;
    let runner = env.settled("pool", 1).await.runners.remove(0);

    let novel = |id: u64, name: &str| {
        let labels = json!([{"name": "self-hosted", "type": "inferred"}, {"id": 4}]);
        json!({"id": id, "name": name, "status": "hibernating", "os": null, "labels": labels, "mood": {"a": [1]}})
    };
    // The second shows in the status, and so that this answer was read.
    let listing = page(2, [novel(runner.id, &runner.name), novel(900_000, "pool-pod-x7k2p")]);
    env.github.inject(Fault::answer(listing).on(Route::ListRunners));

    let pool = env.wait_for("pool", "one unclaimed runner", |pool| pool.count("unclaimed") == 1).await;
    assert!(pool.has_settled_at(1) && pool.has_pod(&runner.name) && !pool.is("Degraded"));
}

#[tokio::test]
async fn only_github_can_say_that_a_runner_is_deregistered() {
    let env = TestEnv::new().await;
    let cases = [("cheerful", html(200)), ("ingress", Fault::answer(Reply::raw(404, "text/plain", "no route")))];
    let _operator = env.operator().start().await;
    for (name, fault) in &cases {
        env.github.inject(fault.clone().on(Route::DeleteRunner).matching(&token_of(name)));
        // Without the guard, nothing but GitHub's answer stands between a job and its end.
        env.apply(&with_own_token(&env, Pool::jit(name).with(json!({"drainTimeout": "0s"}))).await).await;
    }
    for (name, _) in &cases {
        env.settled(name, 1).await;
        env.edit(name, json!({"maxRunners": 0})).await;
    }

    for (name, _) in &cases {
        assert_eq!(env.says(name, UNAVAILABLE, "not GitHub's").await.pod_names().len(), 1);
    }
    env.github.heal();
    env.eventually("both runners are removed", async || env.github.runners().is_empty()).await;
}

#[tokio::test]
async fn answers_past_the_limits_are_refused_early_and_in_bounded_memory() {
    let env = TestEnv::new().await;
    let heavy_page = page(30_000, strangers(100, &"x".repeat(35_000)));
    let groups: Vec<_> = (1..=100).map(|id| json!({"id": id, "name": "group"})).collect();
    let groups = Reply::json(200, json!({"total_count": 1_000_000, "runner_groups": groups}));
    let listing = |reply| Fault::answer(reply).on(Route::ListRunners);
    let cases = [
        ("endless", Fault::new(Effect::Endless), "over 4 MiB", 1),
        ("crowded", listing(page(30_001, strangers(100, "a"))), "limit of 30000 runners", 1),
        ("heavy", listing(heavy_page), "limit of 32 MiB", 10),
        ("grouped", Fault::answer(groups).on(Route::ListGroups), "limit of 3000 runner groups", 30),
    ];
    let operator = env.operator().start().await;
    env.apply(&Pool::jit("neighbour")).await;
    env.settled("neighbour", 1).await;
    let before = operator.peak_memory();

    for (name, fault, ..) in &cases {
        env.github.inject(fault.clone().matching(&token_of(name)));
        let pool = unhurried(Pool::jit(name)).with(json!({"runnerGroup": "ci"}));
        env.apply(&with_own_token(&env, pool).await).await;
    }
    for (name, _, words, last_page) in cases {
        env.says(name, UNAVAILABLE, words).await;
        let requests = env.github.requests().into_iter().filter(|request| request.credential == token_of(name));
        let pages = requests.filter_map(|request| request.uri.rsplit_once("&page=")?.1.parse::<u32>().ok());
        assert_eq!(pages.max(), Some(last_page), "{name}");
    }
    env.run_jobs(1, "neighbour").await;
    let growth = (operator.peak_memory() - before) >> 20;
    assert!(growth < 128, "memory grew by {growth} MiB");
}

#[tokio::test]
async fn a_scale_set_outlasts_a_proxy_that_mangles_every_answer() {
    let env = TestEnv::new().await;
    env.github.configure(|github| github.scale_sets.hold = std::time::Duration::from_secs(1));
    let _operator = env.operator().start().await;
    env.apply(&Pool::scale_set("pool")).await;
    let job = env.run_jobs(1, "pool").await[0];

    for (fault, words) in [
        (html(200), "HTML"),
        (Fault::answer(Reply::json(200, json!({"value": []}))), "another shape"),
        (Fault::new(Effect::Endless), "over 32 MiB"),
    ] {
        env.github.heal();
        env.github.inject(fault);
        env.says("pool", UNAVAILABLE, words).await;
    }
    env.github.heal();
    env.run_jobs(1, "pool").await;
    assert!(env.github.job(job).is_on_a_runner());
}
