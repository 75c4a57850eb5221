//! Pages, ETags, and listings that mislead.

use std::time::Duration;

use testbed::github::{GitHub, Grant, ORGANIZATION, REPOSITORY, Runner, TOKEN};

use crate::client::*;

async fn with_runners(names: &str) -> GitHub {
    let github = GitHub::start().await.unwrap();
    for name in names.chars() {
        github.add_runner(Runner::new(ORGANIZATION, &name.to_string()));
    }
    github
}

/// Follows `Link` through pages of two, and joins the names.
async fn listed(github: &GitHub) -> String {
    let mut names = String::new();
    let mut next = Some(format!("{}{RUNNERS}?per_page=2", github.api_url()));
    while let Some(url) = next {
        let page = send(request("GET", &url, TOKEN)).await;
        names.extend(page.body["runners"].as_array().unwrap().iter().map(|r| r["name"].as_str().unwrap()));
        let mut links = page.header("link").split(", ");
        next = links.find_map(|link| Some(link.strip_suffix(r#">; rel="next""#)?[1..].to_owned()));
    }
    names
}

#[tokio::test]
async fn links_lead_through_all_of_one_scopes_runners() {
    let github = with_runners("edcba").await;
    github.add_runner(Runner::new(REPOSITORY, "z"));
    assert_eq!(listed(&github).await, "abcde");
    assert!(github.requests().last().unwrap().uri.starts_with("/api/v3/organizations/"));
    assert_eq!(call(&github, "GET", &format!("{RUNNERS}?name=c")).await.body["total_count"], 1);
    assert_eq!(call(&github, "GET", &format!("{RUNNERS}?name=z")).await.body["total_count"], 0);
}

#[tokio::test]
async fn a_page_holds_30_by_default_and_100_at_most() {
    let github = GitHub::start().await.unwrap();
    for index in 0..150 {
        github.add_runner(Runner::new(ORGANIZATION, &index.to_string()));
    }
    for (query, length) in [("", 30), ("?per_page=500", 100), ("?per_page=100&page=3", 0)] {
        let page = call(&github, "GET", &format!("{RUNNERS}{query}")).await.body;
        assert_eq!(page["runners"].as_array().unwrap().len(), length);
        assert_eq!(page["total_count"], 150);
    }
}

#[tokio::test]
async fn listings_can_skip_repeat_lag_and_be_empty() {
    let github = with_runners("abcde").await;
    github.configure(|settings| settings.quirks.page_shift = 1);
    assert_eq!(listed(&github).await, "abde");
    github.configure(|settings| settings.quirks.page_shift = -1);
    assert_eq!(listed(&github).await, "abbcde");
    github.configure(|settings| settings.quirks = Default::default());

    github.alter_runner("c", |runner| runner.unlisted = true);
    assert_eq!(listed(&github).await, "abde");
    let id = github.runner("c").unwrap().id;
    call(&github, "GET", &format!("{RUNNERS}/{id}")).await.assert(200, r#""name":"c""#);

    github.configure(|settings| settings.quirks.empty_listings = true);
    assert_eq!(listed(&github).await, "");
    github.configure(|settings| {
        settings.quirks.empty_listings = false;
        settings.quirks.listing_delay = Duration::from_hours(1);
    });
    assert_eq!(listed(&github).await, "");
}

#[tokio::test]
async fn an_etag_is_free_until_the_list_or_the_token_changes() {
    let github = with_runners("a").await;
    github.add_token("another", Grant::default());
    let first = call(&github, "GET", RUNNERS).await;
    let url = github.api_url() + RUNNERS;
    let again = async |token| send(request("GET", &url, token).header("if-none-match", first.header("etag"))).await;

    let unchanged = again(TOKEN).await;
    assert_eq!((unchanged.status, unchanged.header("x-ratelimit-used")), (304, "1"));
    assert_eq!(again("another").await.status, 200);
    github.alter_runner("a", |runner| runner.online = true);
    assert_eq!(again(TOKEN).await.status, 200);
}
