//! Lists runners when the operator's roster would, and through pages that can shift.

use std::sync::Arc;

use gar_operator::github::{Api, Failure, Listing, Operation, Registry, Runner, roster::Reading};

use crate::{
    calls::{github_error, no_answer},
    faults::Fault,
    model::{Millis, Model, SECOND, SiteId},
};

pub struct Roster {
    pub reading: Reading,
    pub max_age: Millis,
    /// `None` while a listing is under way.
    last_attempt: Option<Millis>,
    not_before: Millis,
}

impl Roster {
    pub fn new() -> Self {
        Self { reading: Reading::default(), max_age: SECOND, last_attempt: Some(Millis::MIN), not_before: 0 }
    }

    pub fn due(&self) -> Millis {
        let wait = match self.reading.failures {
            0 => self.max_age,
            failures => (SECOND << (failures - 1).min(20)).min(self.max_age),
        };
        self.last_attempt.map_or(Millis::MAX, |last| (last + wait).max(self.not_before))
    }
}

impl Model {
    pub fn begin_listing(&mut self, site: SiteId, registry: Registry) {
        let taken_at = self.operator_clock(site);
        let process = &mut self.sites[site].process;
        let id = process.id;
        process.rosters.get_mut(&registry).unwrap().last_attempt = None;
        self.sites[site].pace.listings += 1;
        self.after(self.latency(), move |model| {
            let listing = model.list_runners(site, &registry).map(|runners| match registry.api {
                Api::Rest => Listing::new(taken_at, runners),
                Api::ScaleSet => Listing::new(taken_at, runners).without_busy_flags(),
            });
            model.after(model.latency(), move |model| {
                if model.sites[site].process.id == id {
                    model.end_listing(site, &registry, listing);
                }
            });
        });
    }

    fn list_runners(&mut self, site: SiteId, registry: &Registry) -> Result<Vec<Arc<Runner>>, Failure> {
        if let Some(failure) = self.github_failure(site, registry) {
            return Err(failure);
        }
        if self.lasts(Fault::FailingListings) {
            return Err(no_answer());
        }
        let pages_shift = self.lasts(Fault::ShiftingPages);
        let mut listed = Vec::new();
        for runner in self.runners.values_mut().filter(|it| it.is_listed_in(registry, self.listings_overlap)) {
            let times = if pages_shift { [0, 1, 1, 2][self.random.usize(..4)] } else { 1 };
            let in_a_row = if times == 0 { runner.skips.0 + 1 } else { 0 };
            runner.skips = (in_a_row, in_a_row.max(runner.skips.1));
            listed.extend(std::iter::repeat_n(runner.show(self.now, registry.api), times));
        }
        // Two listings without it are the operator's proof that a runner did its job and went.
        if self.runners.values().any(|runner| runner.skips.0 >= 2) {
            self.forgive_failed_starts(site);
        }
        Ok(listed)
    }

    fn end_listing(&mut self, site: SiteId, registry: &Registry, listing: Result<Listing, Failure>) {
        self.note(format_args!("site {site} lists {}", Summary(registry, &listing)));
        let not_before = self.weather.end_of(Fault::RateLimit);
        let rosters = &mut self.sites[site].process.rosters;
        let Some(roster) = rosters.get_mut(registry).filter(|roster| roster.last_attempt.is_none()) else { return };
        roster.last_attempt = Some(self.now);
        match listing {
            Ok(listing) => roster.reading = Reading { listing: Some(listing.into()), ..Reading::default() },
            Err(failure) => {
                roster.reading.failures += 1;
                roster.not_before = if matches!(failure, Failure::RateLimited { .. }) { not_before } else { 0 };
                roster.reading.error = Some(github_error(Operation::ListRunners, failure));
            }
        }
        self.wake(site);
    }
}

struct Summary<'a>(&'a Registry, &'a Result<Listing, Failure>);

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} by {:?}:", self.0.scope_url.rsplit('/').next().unwrap_or_default(), self.0.api)?;
        match self.1 {
            Err(failure) => write!(out, " {failure}"),
            Ok(listing) => listing.runners().try_for_each(|runner| {
                let state = ["offline", "idle", "offline+busy", "busy"];
                let suffix = runner.name.rsplit('-').next().unwrap_or_default();
                write!(out, " {suffix}={}", state[usize::from(runner.online) + 2 * usize::from(runner.busy)])
            }),
        }
    }
}
