//! Injected faults.

use std::time::Duration;

use testbed::github::{Effect, Fault, GitHub, ORGANIZATION, Reply, Route, Runner, TOKEN};
use testbed::pki::ServerIdentity;
use testbed::wait::eventually;

use crate::client::*;

#[tokio::test]
async fn a_fault_strikes_only_the_requests_that_it_names() {
    let github = GitHub::start().await.unwrap();
    let html = Reply::raw(502, "text/html", "<h1>Bad gateway</h1>");
    github.inject(Fault::answer(html).on(Route::ListRunners).matching("/orgs/").times(2));

    call(&github, "GET", "/repos/acme/widgets/actions/runners").await.assert(200, "");
    call(&github, "GET", "/orgs/acme/actions/runner-groups").await.assert(200, "");
    for (status, text) in [(502, "<h1>"), (502, "<h1>"), (200, "{")] {
        call(&github, "GET", RUNNERS).await.assert(status, text);
    }
    assert_eq!(github.requests_to(Route::ListRunners).len(), 4);
}

#[tokio::test]
async fn a_lost_reply_has_its_effect_and_a_hang_has_none() {
    let github = GitHub::start().await.unwrap();
    let id = github.add_runner(Runner::new(ORGANIZATION, "a"));
    let delete = || request("DELETE", &format!("{}{RUNNERS}/{id}", github.api_url()), TOKEN);
    github.inject(Fault::new(Effect::Hang).times(1));
    github.inject(Fault::new(Effect::LoseReply));

    let hung = tokio::spawn(delete().send());
    eventually("the request arrives", async || github.requests().len() == 1).await;
    assert!(github.runner("a").is_some());
    assert!(delete().send().await.is_err());
    assert!(github.runner("a").is_none());
    assert!(!hung.is_finished());

    github.heal();
    send(delete()).await.assert(404, "Not Found");
}

#[tokio::test]
async fn a_body_can_be_cut_short_endless_or_late() {
    let github = GitHub::start().await.unwrap();
    let delay = Duration::from_millis(300);
    for effect in [Effect::Truncate, Effect::Endless, Effect::Delay(delay), Effect::DelayReply(delay)] {
        github.inject(Fault::new(effect).times(1));
    }
    let list = async || request("GET", &(github.api_url() + RUNNERS), TOKEN).send().await.unwrap();

    assert!(list().await.bytes().await.is_err());
    let (mut endless, mut read) = (list().await, 0);
    while read < 8 << 20 {
        read += endless.chunk().await.unwrap().unwrap().len();
    }
    for _ in 0..2 {
        let began = std::time::Instant::now();
        assert!(list().await.status().is_success() && began.elapsed() >= delay);
    }
}

#[tokio::test]
async fn https_needs_the_private_authority() {
    let github = GitHub::start().await.unwrap();
    let identity = ServerIdentity::generate(["127.0.0.1"]).unwrap();
    let url = github.serve_tls(&identity).await.unwrap() + RUNNERS;
    assert!(request("GET", &url, TOKEN).send().await.is_err());

    let authority = reqwest::Certificate::from_pem(identity.authority.as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().user_agent("test").tls_certs_only([authority]);
    send(client.build().unwrap().get(url).bearer_auth(TOKEN)).await.assert(200, "total_count");
}
