//! The hosts to which connections stay open. reqwest limits idle connections for each host, but not the hosts, and
//! any pool can name one.

use std::collections::HashMap;

use http::Uri;
use jiff::SignedDuration;

use crate::clock::Instant;

/// After this, reqwest closes an idle connection.
pub(super) const IDLE_TIME: SignedDuration = SignedDuration::from_secs(90);
/// A connection may stay open this long: the longest call, plus the two idle times that reqwest can take to notice.
const UNTIL_CLOSED: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct KeepAlive {
    max_hosts: usize,
    last_call: HashMap<String, Instant>,
}

impl KeepAlive {
    pub fn new(max_hosts: usize) -> Self {
        Self { max_hosts, last_call: HashMap::new() }
    }

    /// Whether the connection of a call that begins now may stay open after it.
    pub fn admits(&mut self, uri: &Uri, now: Instant) -> bool {
        let host =
            format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |it| it.as_str()));
        self.last_call.retain(|_, at| now < *at + UNTIL_CLOSED);
        let is_admitted = self.last_call.len() < self.max_hosts || self.last_call.contains_key(&host);
        if is_admitted {
            self.last_call.insert(host, now);
        }
        is_admitted
    }
}

#[test]
fn a_host_keeps_its_place_until_it_is_no_longer_called() {
    let mut hosts = KeepAlive::new(1);
    let calls = [("http://a/1", 0), ("http://a:81/", 1), ("http://a/2", 200), ("http://b/", 400), ("http://b/", 500)];
    let kept = calls
        .map(|(url, second)| hosts.admits(&Uri::from_static(url), Instant::EPOCH + SignedDuration::from_secs(second)));
    assert_eq!(kept, [true, false, true, false, true]);
}
