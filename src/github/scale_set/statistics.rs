//! Which of a scale set's statistics to believe.

use std::time::{Duration, Instant};

use super::Demand;

/// For how long a session's statistics must stay lower before they are believed.
const MIN_TIME_LOWER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Statistics {
    demand: Demand,
    /// Since when every reading has been lower than `demand`, and the highest of those readings.
    lower: Option<(Instant, Demand)>,
}

impl Statistics {
    pub fn demand(&self) -> Demand {
        self.demand
    }

    /// A new message's statistics are believed at once.
    pub fn read_message(&mut self, demand: Demand) {
        *self = Self { demand, lower: None };
    }

    /// A session's statistics make up for lost messages. They may lag, so one reading can only raise demand.
    pub fn read_session(&mut self, reading: Demand, now: Instant) {
        self.demand = raised(self.demand, reading);
        if self.demand == reading {
            self.lower = None;
            return;
        }
        let (since, highest) = self.lower.get_or_insert((now, reading));
        *highest = raised(*highest, reading);
        if now.duration_since(*since) >= MIN_TIME_LOWER {
            self.demand = *highest;
            self.lower = None;
        }
    }
}

/// Offers keep no pod alive, so their newest count is taken even if it is lower.
fn raised(old: Demand, new: Demand) -> Demand {
    Demand { assigned: old.assigned.max(new.assigned), running: old.running.max(new.running), available: new.available }
}

#[test]
fn a_session_raises_demand_at_once_and_lowers_it_after_a_minute() {
    let start = Instant::now();
    let mut statistics = Statistics::default();
    // Each step has its time in seconds, what the session says, and what is believed.
    let steps = [(0, 3, 3), (10, 0, 3), (50, 3, 3), (80, 0, 3), (139, 1, 3), (140, 0, 1), (150, 0, 1), (210, 0, 0)];
    for (second, assigned, believed) in steps {
        statistics.read_session(Demand { assigned, ..Demand::default() }, start + Duration::from_secs(second));
        assert_eq!(statistics.demand().assigned, believed, "at {second} s");
    }
}
