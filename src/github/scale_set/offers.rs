//! The jobs that an Enterprise Server offers. It assigns whatever is acquired, whatever the capacity.

use std::collections::BTreeSet;

use super::Demand;

/// Offers beyond this number are dropped, and found again later by asking for the open offers.
const MAX_OFFERS: usize = 10_000;

#[derive(Default)]
pub(super) struct Offers {
    /// The offers that are not yet acquired. Their ids grow, so the oldest is first.
    open: BTreeSet<i64>,
    /// How many offers were acquired since the statistics were last read.
    acquired: usize,
}

impl Offers {
    pub fn add(&mut self, offers: impl IntoIterator<Item = i64>) {
        let free = MAX_OFFERS.saturating_sub(self.open.len());
        self.open.extend(offers.into_iter().take(free));
    }

    /// New statistics count what has been acquired, and no longer what was withdrawn or taken by another set.
    pub fn follow_statistics(&mut self, demand: Demand) {
        self.acquired = 0;
        if demand.available == 0 {
            self.open.clear();
        }
    }

    /// Whether GitHub counts offers that the set has capacity for, and that no message has just brought.
    pub fn should_ask(&self, demand: Demand, capacity: usize, brought: usize) -> bool {
        self.spare_capacity(demand, capacity).min((demand.available as usize).saturating_sub(self.acquired)) > brought
    }

    /// GitHub's own list is newer than what is remembered, if it has one.
    pub fn replace_unless_empty(&mut self, open: Vec<i64>) {
        if !open.is_empty() {
            self.open.clear();
            self.add(open);
        }
    }

    /// Removes and returns the offers to acquire now.
    pub fn take(&mut self, demand: Demand, capacity: usize) -> Vec<i64> {
        let taken: Vec<_> = (0..self.spare_capacity(demand, capacity)).map_while(|_| self.open.pop_first()).collect();
        self.acquired += taken.len();
        taken
    }

    fn spare_capacity(&self, demand: Demand, capacity: usize) -> usize {
        capacity.saturating_sub(demand.assigned as usize + self.acquired)
    }
}

#[test]
fn offers_above_the_capacity_wait_and_none_is_counted_twice() {
    let mut offers = Offers::default();
    let mut demand = Demand { assigned: 1, running: 1, available: 4 };
    offers.add([4, 3, 2, 1]);
    assert_eq!([offers.take(demand, 3), offers.take(demand, 3), offers.take(demand, 4)], [vec![1, 2], vec![], vec![3]]);
    demand = Demand { assigned: 3, running: 3, available: 1 };
    offers.follow_statistics(demand);
    offers.replace_unless_empty(Vec::new());
    assert_eq!(offers.take(demand, 4), [4]);
}
