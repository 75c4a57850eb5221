//! Prometheus metrics. Every label is a pool's name or comes from a fixed set.
//!
//! A pool has some 30 series. A registry takes 15 kB for them, so they are kept as plain [`Figures`]
//! and become series only during a scrape.

mod families;
mod figures;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge, Opts, TextEncoder, core::Collector};

use self::{families::FAMILIES, figures::Figures};
use crate::{crd::PoolStatus, execute::Outcome, github::Quota, observe::Happening, pool::PoolKey};

pub struct Metrics {
    pub leader: IntGauge,
    pub github_requests: IntCounterVec,
    pools: Mutex<BTreeMap<PoolKey, Box<Figures>>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let requests = Opts::new("gar_github_requests_total", "Requests to GitHub.");
        Ok(Self {
            leader: IntGauge::new("gar_leader", "Whether this replica acts on pools.")?,
            github_requests: IntCounterVec::new(requests, &["operation", "outcome"])?,
            pools: Mutex::default(),
        })
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let of_process = self.leader.collect().into_iter().chain(self.github_requests.collect());
        let of_pools = FAMILIES.iter().map(|family| family.collect(&self.pools.lock()));
        let mut text = String::new();
        for family in of_process.chain(of_pools).filter(|family| !family.get_metric().is_empty()) {
            TextEncoder::new().encode_utf8(&[family], &mut text)?;
        }
        Ok(text)
    }

    pub fn set_status(&self, pool: &PoolKey, status: &PoolStatus) {
        self.update(pool, |figures| figures.set_status(status));
    }

    pub fn set_github(
        &self,
        pool: &PoolKey,
        quota: Option<Quota>,
        listed_at: Option<Timestamp>,
        polled_at: Option<Timestamp>,
    ) {
        self.update(pool, |figures| {
            (figures.quota, figures.listed_at, figures.polled_at) = (quota, listed_at, polled_at);
        });
    }

    pub fn count_pass(&self, pool: &PoolKey, happenings: &[Happening], outcomes: &[Outcome], took: Duration) {
        self.update(pool, |figures| figures.count_pass(happenings, outcomes, took));
    }

    pub fn forget(&self, pool: &PoolKey) {
        self.pools.lock().remove(pool);
    }

    fn update(&self, pool: &PoolKey, change: impl FnOnce(&mut Figures)) {
        change(self.pools.lock().entry(pool.clone()).or_default());
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_metrics_with_their_labels() {
        // The pattern has no `..`, so a new metric cannot be left out.
        let Metrics { leader, github_requests, pools: _ } = Metrics::new().unwrap();
        let of_process = [leader.desc()[0], github_requests.desc()[0]]
            .map(|metric| format!("{} {}", metric.fq_name, metric.variable_labels.join(", ")));
        let of_pools = FAMILIES.iter().map(|family| format!("{} {}", family.name, family.label_names().join(", ")));
        let mut real: Vec<_> = of_pools.chain(of_process).collect();
        let manual = std::fs::read_to_string("docs/metrics.md").unwrap().replace('`', "");
        let rows = manual.lines().filter(|line| line.starts_with("| gar_"));
        let cells = rows.map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
        let mut listed: Vec<_> = cells.map(|cells| format!("{} {}", cells[1], cells[3])).collect();
        real.sort();
        listed.sort();
        assert_eq!(listed, real);
    }

    #[test]
    fn buckets_are_cumulative_counters_start_at_zero_and_the_unknown_has_no_series() {
        let (metrics, pool) = (Metrics::new().unwrap(), PoolKey { namespace: "n".into(), name: "p".into() });
        let starts = [1, 4, 4000].map(|seconds| Happening::CameOnline { took: SignedDuration::from_secs(seconds) });
        metrics.count_pass(&pool, &starts, &[], Duration::ZERO);
        let text = metrics.render().unwrap().replace(r#"namespace="n",pool="p""#, "_");
        for line in [
            r#"gar_runner_startup_seconds_bucket{_,le="1"} 1"#,
            r#"gar_runner_startup_seconds_bucket{_,le="1800"} 2"#,
            r#"gar_runner_startup_seconds_bucket{_,le="+Inf"} 3"#,
            "gar_runner_startup_seconds_sum{_} 4005",
            r#"gar_removals_total{_,reason="surplus"} 0"#,
        ] {
            assert!(text.lines().any(|rendered| rendered == line), "{line} is not in\n{text}");
        }
        assert!(!text.contains(r#"reason="orphan""#), "{text}");
        assert!(!text.contains("gar_listing_age_seconds") && !text.contains("gar_job_duration_seconds"), "{text}");
    }
}
