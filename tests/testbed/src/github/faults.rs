//! Requests that go wrong on purpose.

use std::time::Duration;

use super::wire::Request;
use super::{Reply, Route};

/// What happens to a request.
#[derive(Clone, Debug)]
pub enum Effect {
    /// It waits, and is then served.
    Delay(Duration),
    /// It is served at once, and its answer waits.
    DelayReply(Duration),
    /// It is never served or answered, and the connection stays open.
    Hang,
    /// It is not served, and gets this.
    Answer(Reply),
    /// It is served, and the connection closes in place of the answer.
    LoseReply,
    /// It is served, and the connection closes half-way through the body.
    Truncate,
    /// It is not served, and gets a 200 whose body never ends.
    Endless,
}

/// An [`Effect`] and the requests it applies to: all of them, until narrowed.
///
/// ```
/// # use testbed::github::{Fault, Route};
/// Fault::status(502).on(Route::ListRunners).matching("page=2").times(3);
/// ```
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    routes: Vec<Route>,
    text: String,
    times: usize,
}

impl Fault {
    pub fn new(effect: Effect) -> Self {
        Self { effect, routes: Vec::new(), text: String::new(), times: usize::MAX }
    }

    pub fn answer(reply: Reply) -> Self {
        Self::new(Effect::Answer(reply))
    }

    pub fn status(status: u16) -> Self {
        Self::answer(Reply::error(status, "Server Error"))
    }

    /// Only this route, and any other named so.
    pub fn on(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Only requests whose path, query or credential holds `text`.
    pub fn matching(mut self, text: &str) -> Self {
        self.text = text.to_owned();
        self
    }

    pub fn times(mut self, times: usize) -> Self {
        self.times = times;
        self
    }

    /// Counts the request if it matches, and says what befalls it.
    pub(super) fn strike(&mut self, request: &Request, uri: &str) -> Option<Effect> {
        let credential = request.header("authorization").unwrap_or_default();
        let matches = (self.routes.is_empty() || self.routes.contains(&request.call.route))
            && (uri.contains(&self.text) || credential.contains(&self.text));
        if !matches || self.times == 0 {
            return None;
        }
        self.times -= 1;
        Some(self.effect.clone())
    }
}
