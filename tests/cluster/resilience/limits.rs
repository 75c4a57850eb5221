//! One tenant cannot take the operator down: it has 128 MiB and 1,024 files, and a neighbour is served throughout.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use testbed::env::{self, Launch, Operator, Parts};
use testbed::github::{Effect, Fault, LoggedRequest, ORGANIZATION, Reply, Route, Runner};
use testbed::kubelet::Play;
use testbed::{Pool, TestEnv, wait};

use super::{install_app, token_of, unhurried, with_own_token};

const MEMORY: u64 = 128 << 20;
const FILES: u64 = 1024;

fn capped(env: &TestEnv) -> Launch {
    env.operator().capped(MEMORY, FILES)
}

#[track_caller]
fn stayed_within_memory(operator: &Operator) {
    let peak = operator.peak_memory();
    println!("peak memory: {} MiB", peak >> 20);
    assert!(peak < MEMORY, "the peak was {} MiB", peak >> 20);
}

/// Server-side apply would take far longer over large or many pools.
async fn create(env: &TestEnv, pools: impl IntoIterator<Item = Pool>) {
    let create = async |pool: Pool| {
        env.pools().create(&PostParams::default(), &serde_json::from_value(pool.0).unwrap()).await.unwrap();
    };
    stream::iter(pools).for_each_concurrent(8, create).await;
}

fn padded(pool: Pool, bytes: usize) -> Pool {
    unhurried(pool).container(json!({"env": [{"name": "PADDING", "value": "x".repeat(bytes)}]}))
}

#[tokio::test]
async fn a_label_with_180_000_commas_is_refused_at_once_and_can_be_edited() {
    let env = TestEnv::new().await;
    let labelled = |name, label: String| Pool::jit(name).with(json!({"labels": [label]}));
    let distinct = |count: u32| (0..count).map(|number| format!("{number:x},")).collect();
    let pools = [labelled("huge", distinct(180_000)), labelled("many", distinct(5000)), Pool::jit("neighbour")];
    create(&env, pools).await;
    let operator = capped(&env).start().await;

    let huge = env.says("huge", "InvalidSpec", "spec.labels: ").await;
    assert!(huge.message("InvalidSpec").contains("over the limit of 262144"));
    env.says("many", "InvalidSpec", "spec.labels: it has 5000 labels, over the limit of 256").await;
    assert!(operator.cpu_time().unwrap() < Duration::from_secs(5));
    env.is_well("neighbour", 1).await;

    env.edit("huge", json!({"labels": ["huge"]})).await;
    env.is_well("huge", 1).await;
    stayed_within_memory(&operator);
}

#[tokio::test]
async fn pools_of_a_megabyte_are_refused_and_not_held() {
    let env = TestEnv::private(&env::crd()).await;
    let crowded = Pool::jit("crowded").pod_spec(json!({"containers": vec![json!({"name": "c"}); 90_000]}));
    // In one page, kube would hold these three times over.
    let heavy = (0..40).map(|number| padded(Pool::jit(&format!("heavy-{number}")), 1_100_000));
    create(&env, heavy.chain([crowded, Pool::jit("neighbour")])).await;
    let operator = capped(&env).start().await;

    let crowded = env.says("crowded", "InvalidSpec", "spec.podTemplateSpec: ").await;
    assert!(crowded.message("InvalidSpec").contains("over the limit of 262144"));
    env.says("heavy-39", "InvalidSpec", "spec.podTemplateSpec: ").await;
    env.is_well("neighbour", 1).await;
    stayed_within_memory(&operator);
}

#[tokio::test]
async fn a_burst_of_the_largest_pods_is_made_and_listed() {
    const PODS: u64 = 72;
    let env = TestEnv::private(&env::crd()).await;
    env.kubelet.play(Play::SlowStart(Duration::from_hours(1)));
    let pool = |name| padded(Pool::token(name), 260_000).with(json!({"minRunners": PODS, "maxRunners": PODS}));
    create(&env, [pool("one"), pool("other")]).await;
    let has_all = async |name| {
        let pool = env.pools().get(name).await.unwrap().data;
        pool["status"]["starting"] == PODS && pool["status"]["target"] == PODS
    };
    let mut operator = capped(&env).start().await;
    env.eventually("all pods are made", async || has_all("one").await && has_all("other").await).await;
    stayed_within_memory(&operator);

    operator.terminate().await;
    let operator = capped(&env).start().await;
    env.eventually("the pods are listed", async || operator.probe("/readyz").await == Some(200)).await;
    stayed_within_memory(&operator);
}

#[tokio::test]
async fn the_listings_of_one_namespace_share_a_limit_of_memory() {
    let env = TestEnv::new().await;
    let neighbour = TestEnv::new().await;
    let runners = (0..100).map(|id| json!({"id": id, "name": format!("{id}{}", "x".repeat(35_000))}));
    let page = Reply::json(200, json!({"total_count": 100, "runners": Vec::from_iter(runners)}));
    env.github.inject(Fault::answer(page).on(Route::ListRunners));
    let pool =
        |number| unhurried(Pool::jit(&format!("pool-{number}"))).with(json!({"repository": format!("r{number}")}));
    create(&env, (0..40).map(|number| pool(number).with(json!({"minRunners": 0, "maxRunners": 0})))).await;
    let operator = serving_both(&env, &neighbour).await;

    let words = "limit of 40 MiB for all lists of the namespace's credentials";
    env.eventually("most pools name the limit", async || pools_saying(&env, words).await >= 28).await;
    neighbour.run_jobs(1, "neighbour").await;
    stayed_within_memory(&operator);
}

/// The neighbour has a pool on its own GitHub.
async fn serving_both(env: &TestEnv, neighbour: &TestEnv) -> Operator {
    neighbour.apply(&Pool::scale_set("neighbour").with(json!({"githubUrl": neighbour.github.url()}))).await;
    capped(env).env("WATCH_NAMESPACE", format!("{},{}", env.namespace, neighbour.namespace)).start().await
}

async fn pools_saying(env: &TestEnv, words: &str) -> usize {
    let pools = env.pools().list(&Default::default()).await.unwrap();
    pools.iter().filter(|pool| pool.data["status"].to_string().contains(words)).count()
}

#[tokio::test]
async fn calls_that_keep_failing_spend_little_quota_and_a_cure_is_noticed_at_once() {
    let env = TestEnv::new().await;
    // A fifth of the usual quota allows a burst of 10 failures, and then one in 144 s.
    env.github.configure(|github| github.limits.core = Some(1000));
    install_app(&env).await;
    let misspelt = |pool: Pool| {
        let repository = format!("no-{}", pool.name());
        pool.with(json!({"repository": repository}))
    };
    let names = ["edited", "rotated", "refreshed"];
    create(&env, names.map(|name| misspelt(Pool::jit(name))).into_iter().chain([Pool::jit("healthy")])).await;
    for number in 0..12 {
        let name = |kind| format!("{kind}-{number}");
        let pools = [
            misspelt(Pool::scale_set(&name("set"))),
            Pool::scale_set(&name("group")).with(json!({"runnerGroup": name("group")})),
            Pool::jit(&name("app")).with_app("app").with(json!({"organization": name("owner")})),
        ];
        create(&env, pools).await;
    }
    let operator = capped(&env).start().await;

    let count = |route, is_counted: fn(&LoggedRequest) -> bool| {
        env.github.requests_to(route).into_iter().filter(is_counted).count()
    };
    let is_refused = |request: &LoggedRequest| request.status == Some(404);
    env.eventually("the healthy pool is listed 15 times", async || {
        count(Route::ListRunners, |it| it.status == Some(304)) >= 15
    })
    .await;
    // Each call is tried once, and then within the burst. An App's look-ups state no quota, so theirs is 50, for
    // listings and again for registrations.
    let spent = [
        (count(Route::ListRunners, is_refused), 3 + 10),
        (count(Route::RegistrationToken, is_refused), 12 + 10),
        (count(Route::ListGroups, |_| true), 12 + 10),
        (count(Route::FindInstallation, is_refused), 2 * (12 + 50)),
    ];
    println!("spent, and allowed: {spent:?}");
    assert!(spent.iter().all(|(spent, allowed)| (3..=allowed + 5).contains(spent)), "{spent:?}");
    for name in names {
        env.says(name, "ScopeNotFound", "gar-operator refresh").await;
    }

    // Each of these would wait over seven minutes for its turn.
    env.edit("edited", json!({"repository": "widgets"})).await;
    env.is_well("edited", 1).await;
    env.github.add_scope(format!("{ORGANIZATION}/no-rotated"));
    env.edit("rotated", with_own_token(&env, misspelt(Pool::jit("rotated"))).await.0["spec"].take()).await;
    env.is_well("rotated", 1).await;
    env.github.add_scope(format!("{ORGANIZATION}/no-refreshed"));
    let refresh = json!({"metadata": {"annotations": {"garo.tietoevry.com/refresh": "now"}}});
    env.pools().patch("refreshed", &PatchParams::default(), &Patch::Merge(refresh)).await.unwrap();
    env.is_well("refreshed", 1).await;
    stayed_within_memory(&operator);
}

#[tokio::test]
async fn orphans_that_cannot_be_deleted_spend_little_quota_and_hold_up_no_other_deletion() {
    let env = TestEnv::new().await;
    // This quota allows a burst of one failure.
    env.github.configure(|github| github.limits.core = Some(100));
    env.github.add_runner(Runner::new(ORGANIZATION, "pool-pod-stuck").undeletable());
    env.apply(&Pool::jit("pool").with(json!({"orphanGracePeriod": "1s"}))).await;
    let _operator = capped(&env).start().await;

    env.reports("pool", "OrphanUndeletable").await;
    env.readings(18).await;
    let deletions = env.github.requests_to(Route::DeleteRunner).len();
    assert!(deletions <= 3, "{deletions} deletions");
    env.github.add_runner(Runner::new(ORGANIZATION, "pool-pod-other"));
    env.eventually("the other is pruned", async || env.github.runner("pool-pod-other").is_none()).await;
}

#[tokio::test]
async fn the_removal_of_a_pod_does_not_wait_for_the_budget_of_failing_calls() {
    let env = TestEnv::new().await;
    env.github.configure(|github| github.limits.core = Some(100));
    // Without the guard, the pod stays until its runner is deregistered.
    env.apply(&Pool::jit("pool").with(json!({"drainTimeout": "0s"}))).await;
    let _operator = capped(&env).start().await;
    env.settled("pool", 1).await;

    env.github.inject(Fault::status(500).on(Route::DeleteRunner).times(3));
    env.edit("pool", json!({"maxRunners": 0})).await;
    env.settled("pool", 0).await;
    assert_eq!(env.github.requests_to(Route::DeleteRunner).len(), 4);
}

#[tokio::test]
async fn a_service_that_rejects_every_token_causes_few_sign_ins() {
    let env = TestEnv::new().await;
    // This quota allows a burst of one failure.
    env.github.configure(|github| github.limits.core = Some(100));
    env.github.inject(Fault::status(401).on(Route::ListAgents));
    env.apply(&Pool::scale_set("pool")).await;
    let _operator = capped(&env).start().await;

    env.readings(10).await;
    let sign_ins = env.github.requests_to(Route::RegistrationToken).len();
    assert!(sign_ins <= 3, "{sign_ins} sign-ins");
}

#[tokio::test]
async fn pools_whose_github_hangs_leave_files_and_connections_for_a_neighbour() {
    const POOLS: usize = 1100;
    let env = TestEnv::private(&env::crd()).await;
    let neighbour = TestEnv::from(Parts { plane: Some(env.plane.clone()), ..Parts::default() }).await;
    env.github.inject(Fault::new(Effect::Hang));
    // The kernel accepts their connections, and no one reads them.
    let silent: Vec<_> = (0..50).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let keys: Vec<_> = (0..POOLS / 10).map(|number| (number.to_string(), token_of(&number.to_string()))).collect();
    env.put_secret("tokens", &Vec::from_iter(keys.iter().map(|(key, token)| (&**key, &**token)))).await;
    let pool = |number: usize| {
        let url = number.is_multiple_of(2).then(|| format!("http://{}", silent[number / 2 % 50].local_addr().unwrap()));
        let token = json!({"name": "tokens", "key": (number / 10).to_string()});
        let spec = json!({"repository": format!("r{number}"), "githubUrl": url, "tokenRef": token});
        unhurried(Pool::jit(&format!("pool-{number}"))).with(spec)
    };
    create(&env, (0..POOLS).map(pool)).await;
    let operator = serving_both(&env, &neighbour).await;

    let mut most_files = 0;
    let mut is_up = async || {
        most_files = most_files.max(operator.open_files());
        assert_eq!(operator.probe("/healthz").await, Some(200));
    };
    let complaints = || operator.log().matches("GitHubUnavailable").count();
    for complained in [1, POOLS] {
        // A debug build takes over a minute of CPU time for so many pools, and other tests share the cores.
        wait::within(4 * wait::PATIENCE, &format!("{complained} pools say why"), async || {
            is_up().await;
            complaints() >= complained
        })
        .await;
        // The others' calls are queued by now, and each holds its connection for 15 s.
        let began = Instant::now();
        neighbour.run_jobs(1, "neighbour").await;
        println!("the neighbour's job waited {:?}", began.elapsed());
        assert!(began.elapsed() < Duration::from_secs(14));
    }
    assert_eq!(pools_saying(&env, "GitHubUnavailable").await, POOLS);
    println!("most files: {most_files}");
    assert!(most_files < 512, "{most_files} files were open");
    env.says("pool-0", "GitHubUnavailable", "15 s").await;
    assert!(!neighbour.pool("neighbour").await.is("Degraded"));
    stayed_within_memory(&operator);
}
