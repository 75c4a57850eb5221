//! Credentials that are mangled, rotated, revoked, or judged by another clock.

use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::github::{App, Fault, Grant, Reply, Route};
use testbed::{Pool, TestEnv};

use super::{APP_ID, APP_KEY, install_app, token_of, unhurried, with_own_token, with_token_secret};
use crate::garo_objects::token_expiry;

fn as_people_write(clean: &str) -> [(&'static str, String); 6] {
    let line = format!("{}\n", clean.trim_end());
    [
        ("newline", line.clone()),
        ("crlf", line.replace('\n', "\r\n")),
        ("bom", format!("\u{feff}{clean}")),
        ("quoted", format!("\"{clean}\"")),
        ("escaped", line.replace('\n', "\\n")),
        ("base64", BASE64_STANDARD.encode(line)),
    ]
}

#[tokio::test]
async fn secrets_as_people_make_them_work_like_clean_ones() {
    let env = TestEnv::new().await;
    let app = install_app(&env).await;
    let token = token_of("shared");
    env.github.add_token(&token, Grant::default());

    let mut pools = Vec::new();
    for (how, token) in as_people_write(&token) {
        pools.push(with_token_secret(&env, Pool::jit(&format!("token-{how}")), &token).await);
    }
    for (format, id, pem) in
        [("pkcs1", app.id.to_string(), app.pkcs1_pem()), ("pkcs8", app.client_id(), app.pkcs8_pem())]
    {
        for ((how, id), (_, pem)) in as_people_write(&id).into_iter().zip(as_people_write(&pem)) {
            let name = format!("{format}-{how}");
            env.put_secret(&name, &[(APP_ID, &id), (APP_KEY, &pem)]).await;
            pools.push(Pool::jit(&name).with_app(&name));
        }
    }
    for pool in &pools {
        env.apply(&unhurried(pool.clone())).await;
    }

    let _operator = env.operator().start().await;
    for pool in &pools {
        env.is_well(pool.name(), 1).await;
    }
    assert!(env.github.requests().iter().all(|request| request.status != Some(401)));
}

#[tokio::test]
async fn a_secret_that_cannot_be_mended_is_named_and_its_correction_is_noticed() {
    let env = TestEnv::new().await;
    let app = install_app(&env).await;
    let (id, pem, token) = (app.id.to_string(), app.pkcs1_pem(), token_of("good"));
    env.github.add_token(&token, Grant::default());
    let cut_pem: String = pem.split_inclusive('\n').take(10).collect();
    let cases: [(_, &[(&str, &str)], _); 7] = [
        ("token-key", &[("TOKEN", &token)], "Secret token-key has no key token; its keys are: TOKEN"),
        ("token-empty", &[("token", "\n")], "Secret token-empty, key token: the value is empty"),
        ("token-header", &[("token", "Bearer ghp_x")], "Secret token-header, key token: the value has spaces"),
        ("app-keyless", &[(APP_ID, &id)], "Secret app-keyless has no key GITHUB_APP_PRIVATE_KEY"),
        ("app-cut", &[(APP_ID, &id), (APP_KEY, &cut_pem)], "Secret app-cut: GITHUB_APP_PRIVATE_KEY is not"),
        ("app-path", &[(APP_ID, &id), (APP_KEY, "./key.pem")], "Secret app-path: GITHUB_APP_PRIVATE_KEY is not"),
        ("app-swapped", &[(APP_ID, &pem), (APP_KEY, &id)], "Secret app-swapped: GITHUB_APP_INTEGRATION_ID is"),
    ];
    for (name, data, _) in cases {
        env.put_secret(name, data).await;
        let pool = if name.starts_with("app") {
            Pool::jit(name).with_app(name)
        } else {
            Pool::jit(name).with(json!({"tokenRef": {"name": name, "key": "token"}}))
        };
        env.apply(&unhurried(pool)).await;
    }
    // A directory is what a wrong `subPath` mounts in place of a file.
    let unreadable = env.scratch.path().join("GITHUB_TOKEN");
    std::fs::create_dir(&unreadable).unwrap();
    env.apply(&unhurried(Pool::jit("operators").with_operators_credential())).await;

    let _operator = env.operator().env("GAR_CREDENTIAL_DIR", env.scratch.path()).start().await;
    env.says("operators", "CredentialMalformed", "cannot read its credential").await;
    for (name, _, words) in cases {
        assert!(!env.says(name, "CredentialMalformed", words).await.is("Ready"));
    }
    assert!(env.github.requests().is_empty());

    std::fs::remove_dir(&unreadable).unwrap();
    std::fs::write(&unreadable, &token).unwrap();
    for (name, ..) in cases {
        env.put_secret(name, &[("token", &token), (APP_ID, &id), (APP_KEY, &pem)]).await;
    }
    for name in cases.map(|(name, ..)| name).into_iter().chain(["operators"]) {
        env.is_well(name, 1).await;
    }
}

#[tokio::test]
async fn revoked_credentials_are_named_and_their_successors_taken_up_while_jobs_run() {
    let env = TestEnv::new().await;
    // The revoked credential cannot close its session, and waiting that out is not good enough.
    env.github.configure(|github| github.scale_sets.dead_session_timeout = std::time::Duration::from_hours(1));
    let app = install_app(&env).await;
    env.github.add_token(&token_of("operator"), Grant::default());
    env.scratch.write("GITHUB_TOKEN", token_of("operator")).unwrap();
    let pools = [
        with_own_token(&env, Pool::token("token").with(json!({"labels": ["token"]}))).await,
        Pool::jit("jit").with_app("app"),
        Pool::scale_set("set").with_operators_credential(),
    ];
    let _operator = env.operator().env("GAR_CREDENTIAL_DIR", env.scratch.path()).start().await;
    for pool in &pools {
        env.apply(pool).await;
    }
    let names = pools.each_ref().map(Pool::name);
    for name in names {
        env.run_jobs(1, name).await;
    }

    let new_app = App::generate(app.id);
    env.github.add_app(&new_app);
    env.github.revoke_token(&token_of("token"));
    env.github.revoke_token(&token_of("operator"));
    env.github.expire_access_tokens();
    for name in names {
        env.says(name, "CredentialRejected", "put a valid one in the Secret").await;
    }

    let successor = token_of("successor");
    env.github.add_token(&successor, Grant::default());
    env.put_secret("token", &[("token", &successor)]).await;
    env.scratch.write("GITHUB_TOKEN", &successor).unwrap();
    env.put_app_secret("app", &new_app).await;
    for name in names {
        env.run_jobs(2, name).await;
        env.wait_for(name, "not Degraded", |pool| !pool.is("Degraded")).await;
    }
    assert!(env.github.jobs().iter().all(|job| job.is_on_a_runner()));

    let rejections = || env.github.requests().iter().filter(|request| request.status == Some(401)).count();
    let so_far = rejections();
    env.readings(3 * pools.len()).await;
    assert_eq!(rejections(), so_far, "a copy of an old credential is still in use");
}

#[tokio::test]
async fn a_rejection_has_the_secret_read_again_however_long_the_period() {
    let env = TestEnv::new().await;
    let _operator = env.operator().start().await;
    env.apply(&with_own_token(&env, Pool::jit("pool").with(json!({"reconciliationPeriod": "1h"}))).await).await;
    env.settled("pool", 1).await;

    env.github.add_token(&token_of("successor"), Grant::default());
    env.put_secret("pool", &[("token", &token_of("successor"))]).await;
    env.github.revoke_token(&token_of("pool"));
    env.run_jobs(1, "pool").await;
    env.github.finish_jobs();
    env.run_jobs(1, "pool").await;

    let rejections = env.github.requests().iter().filter(|request| request.status == Some(401)).count();
    assert!(rejections <= 4, "the old token was tried {rejections} times");
}

#[tokio::test]
async fn a_skewed_clock_is_corrected_from_githubs_date() {
    let env = TestEnv::new().await;
    install_app(&env).await;
    let _operator = env.operator().start().await;
    let rejected_jwts = || {
        let look_ups = env.github.requests_to(Route::FindInstallation);
        look_ups.iter().filter(|request| request.status == Some(401)).count()
    };

    for (name, seconds, most_rejections) in [("near", -45, 0), ("ahead", 17 * 60, 1), ("behind", -17 * 60, 2)] {
        env.github.configure(|github| github.clock_offset = SignedDuration::from_secs(seconds));
        env.github.expire_access_tokens();
        env.apply(&Pool::token(name).with_app("app")).await;
        env.is_well(name, 1).await;
        assert!(rejected_jwts() <= most_rejections, "{name}");

        let secret = env.secrets().get(&format!("{name}-regtoken")).await.unwrap();
        let expiry = token_expiry(&secret);
        let minutes_left = (expiry - Timestamp::now().as_second()) / 60;
        assert!((55..=60).contains(&minutes_left), "{name}: the token has {minutes_left} minutes by our clock");
    }
}

#[tokio::test]
async fn skew_that_cannot_be_corrected_is_named() {
    let env = TestEnv::new().await;
    install_app(&env).await;
    env.github.configure(|github| github.clock_offset = SignedDuration::from_secs(1050));
    let refusal = Reply::error(401, "'Expiration time' claim ('exp') is too far in the future");
    env.github.inject(Fault::answer(refusal).on(Route::FindInstallation));
    let _operator = env.operator().start().await;
    env.apply(&Pool::jit("pool").with_app("app")).await;

    // The last digits depend on when in a second GitHub stamped its answer.
    env.says("pool", "ClockSkew", "its clock is 10").await;
    env.github.heal();
    env.is_well("pool", 1).await;
}
