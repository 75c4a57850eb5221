//! Primary and secondary rate limits.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Route;
use super::wire::{Outcome, Reply, Request};
use super::world::World;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Bucket {
    Core,
    Registrations,
    Points(Route),
    BadCredentials,
}

impl Bucket {
    pub fn primary(route: Route) -> Self {
        if route == Route::JitConfig { Self::Registrations } else { Self::Core }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Registrations { "actions_runner_registration" } else { "core" }
    }
}

/// Use within a fixed window that opens with its first request.
#[derive(Clone, Copy)]
struct Window {
    used: u32,
    ends: Timestamp,
}

#[derive(Default)]
pub(super) struct Usage {
    windows: HashMap<(String, Bucket), Window>,
    pub in_flight: usize,
}

impl Usage {
    pub fn reset(&mut self) {
        self.windows.clear();
    }
}

/// A primary bucket as GitHub reports it.
pub(super) struct Quota {
    pub limit: u32,
    pub used: u32,
    pub remaining: u32,
    pub reset: i64,
}

impl World {
    /// Refuses a request that is over any limit. Otherwise counts its points.
    pub fn admit(&mut self, account: &str, request: &Request) -> Outcome<()> {
        let limits = self.settings.limits.clone();
        let route = request.call.route;
        let bad = self.window("", Bucket::BadCredentials).used;
        if limits.bad_credentials.is_some_and(|limit| bad >= limit) {
            return Err(Reply::error(403, "Maximum number of login attempts exceeded."));
        }
        if self.quota(account, Bucket::primary(route)).is_some_and(|quota| quota.remaining == 0) {
            return Err(Reply::error(limits.refusal_status, "API rate limit exceeded."));
        }

        let cost = if request.method == "GET" { 1 } else { 5 };
        let points = *self.window(account, Bucket::Points(route));
        let wait = if limits.points.is_some_and(|limit| points.used + cost > limit) {
            self.now().duration_until(points.ends).as_secs() + 1
        } else if limits.concurrency.is_some_and(|limit| self.usage.in_flight > limit) {
            1
        } else {
            self.charge(account, Bucket::Points(route), cost);
            return Ok(());
        };
        let reply = Reply::error(limits.refusal_status, "You have exceeded a secondary rate limit.");
        Err(reply.header("retry-after", wait))
    }

    pub fn charge(&mut self, account: &str, bucket: Bucket, cost: u32) {
        self.window(account, bucket).used += cost;
    }

    /// `None` when the bucket has no limit.
    pub fn quota(&mut self, account: &str, bucket: Bucket) -> Option<Quota> {
        let limits = &self.settings.limits;
        let limit = if bucket == Bucket::Core { limits.core } else { limits.registrations }?;
        let Window { used, ends } = *self.window(account, bucket);
        let remaining = limit.saturating_sub(used);
        Some(Quota { limit, used, remaining, reset: ends.as_second() + 1 })
    }

    pub fn with_quota_headers(&mut self, reply: Reply, account: &str, bucket: Bucket) -> Reply {
        let Some(quota) = self.quota(account, bucket) else { return reply };
        reply
            .header("x-ratelimit-limit", quota.limit)
            .header("x-ratelimit-remaining", quota.remaining)
            .header("x-ratelimit-used", quota.used)
            .header("x-ratelimit-reset", quota.reset)
            .header("x-ratelimit-resource", bucket.name())
    }

    fn window(&mut self, account: &str, bucket: Bucket) -> &mut Window {
        let length: Duration = match bucket {
            Bucket::Core | Bucket::Registrations => self.settings.limits.window,
            Bucket::Points(_) | Bucket::BadCredentials => Duration::from_mins(1),
        };
        let now = self.now();
        let fresh = Window { used: 0, ends: now + length };
        let window = self.usage.windows.entry((account.to_owned(), bucket)).or_insert(fresh);
        if window.ends <= now {
            *window = fresh;
        }
        window
    }
}
