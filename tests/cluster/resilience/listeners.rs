//! What a listener does with its session and its set, seen without a cluster.

use std::{sync::Arc, time::Duration};

use gar_operator::{
    github::{
        Accounts, Api, Client, Credential, Endpoint, Scope, Transport,
        scale_set::{ListenerState, ScaleSetListener, SetSpec},
    },
    problem::Reason,
};
use prometheus::{IntCounterVec, Opts};
use testbed::{
    github::{Effect, Fault, GitHub, ORGANIZATION, Reply, Route, TOKEN},
    wait::eventually,
};

fn client(github: &GitHub) -> Arc<Client> {
    let requests = IntCounterVec::new(Opts::new("requests", "help"), &["operation", "outcome"]).unwrap();
    let accounts = Accounts::new(Transport::new(None, requests).unwrap());
    let endpoint = Endpoint::from_api_url(&github.api_url()).unwrap();
    let scope = Scope::Organization(ORGANIZATION.into());
    let account = accounts.get(&endpoint, &Credential::token(TOKEN.as_bytes()).unwrap(), &scope);
    Arc::new(Client::new(account, scope, Api::ScaleSet))
}

fn spec() -> SetSpec {
    SetSpec { name: "set".into(), group: None, labels: vec!["other".into()] }
}

fn serving(github: &GitHub) -> ScaleSetListener {
    ScaleSetListener::start(async { None }, client(github), spec(), "me".into(), 1, Arc::new(|| {}))
}

fn for_deletion(github: &GitHub, spec: SetSpec) -> ScaleSetListener {
    ScaleSetListener::for_deletion(client(github), spec, "me".into(), Arc::new(|| {}))
}

async fn is_live(listener: &ScaleSetListener) {
    eventually("it is live", async || matches!(listener.view().state, ListenerState::Live(_))).await;
}

fn owner(github: &GitHub) -> Option<String> {
    github.scale_set("set")?.session_owner
}

#[tokio::test]
async fn a_dropped_listener_closes_its_session_even_if_that_is_still_opening() {
    for delay in [Duration::ZERO, Duration::from_secs(2)] {
        let github = GitHub::start().await.unwrap();
        github.inject(Fault::new(Effect::DelayReply(delay)).on(Route::CreateSession));
        let listener = serving(&github);
        eventually("GitHub has a session", async || owner(&github).is_some()).await;
        drop(listener);
        eventually("it is closed", async || owner(&github).is_none()).await;
        assert!(github.scale_set("set").is_some());
    }
}

#[tokio::test]
async fn a_listener_for_deletion_takes_a_missing_set_or_group_for_deleted() {
    let github = GitHub::start().await.unwrap();
    for group in [None, Some("gone".into())] {
        let listener = for_deletion(&github, SetSpec { group, ..spec() });
        is_live(&listener).await;
        assert!(listener.is_set_absent());
        listener.delete_set().await.unwrap();
    }
    assert!(github.requests_to(Route::CreateSet).is_empty() && github.requests_to(Route::DeleteSet).is_empty());
}

#[tokio::test]
async fn a_listener_for_deletion_alters_nothing_and_deletes_the_set() {
    let github = GitHub::start().await.unwrap();
    github.add_scale_set(ORGANIZATION, "set");
    let listener = for_deletion(&github, spec());
    is_live(&listener).await;
    assert_eq!(github.scale_set("set").unwrap().labels, ["set"]);
    listener.delete_set().await.unwrap();
    assert!(github.scale_sets().is_empty());
}

#[tokio::test]
async fn a_set_is_not_deleted_without_its_session() {
    let github = GitHub::start().await.unwrap();
    let listener = serving(&github);
    eventually("it polls", async || github.scale_set("set").is_some_and(|set| set.is_polled)).await;

    // It still shows as live while it finds out what has become of its session.
    github.inject(Fault::new(Effect::Delay(Duration::from_secs(2))).on(Route::DeleteSession));
    github.hold_session("set", "elsewhere");
    eventually("it lets go", async || !github.requests_to(Route::DeleteSession).is_empty()).await;
    listener.delete_set().await.ok();

    let second = for_deletion(&github, spec());
    eventually("it stands by", async || matches!(second.view().state, ListenerState::StandingBy)).await;
    second.delete_set().await.unwrap();
    assert_eq!(owner(&github).as_deref(), Some("elsewhere"));
}

#[tokio::test]
async fn no_404_or_redirect_of_the_service_is_blamed_on_the_scope() {
    use Route::*;

    let replies = [Reply::empty(404), Reply::exception(404, "RunnerAdminException", "No."), Reply::empty(302)];
    let routes = [AdminToken, ListSets, CreateSet, CreateSession, GetSet, Poll];
    let cases = routes.into_iter().flat_map(|route| replies.clone().map(|reply| (route, reply)));
    let check = async |(route, reply)| {
        let github = GitHub::start().await.unwrap();
        github.inject(Fault::answer(reply).on(route).on(ListAgents));
        let listener = serving(&github);
        eventually("it is down", async || matches!(listener.view().state, ListenerState::Down(_))).await;
        let ListenerState::Down(of_listener) = listener.view().state else { panic!("{route:?} works again") };
        let of_listing = listener.client.list().await.err().unwrap();
        for error in [of_listener, of_listing] {
            assert!(error.is_transient() && error.problem().reason == Reason::GitHubUnavailable, "{route:?}: {error}");
        }
    };
    futures::future::join_all(cases.map(check)).await;
}
