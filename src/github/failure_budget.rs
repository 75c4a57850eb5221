//! How often calls that keep failing are repeated, since GitHub counts a 404 against the quota like any other call.
//! This module does no I/O and reads no clock.

use std::{collections::HashMap, sync::Arc};

use jiff::SignedDuration;

use super::{Failure, Operation, budget::Budget};
use crate::clock::Instant;

/// What the failures of one lane may spend of the hourly quota.
const LANE_BUDGET: Budget = Budget::new(0.025, 0.01, MAX_WAIT);
/// This hourly quota is assumed where GitHub states none.
const USUAL_QUOTA: u32 = 5000;
/// After a failure that may pass by itself, this many attempts are made without waiting.
const FREE_REPEATS: u32 = 2;
/// One fix often mends many calls, so when one call works again all are retried. The next such round waits until the
/// calls that still failed are paid for, but no longer than this.
const MAX_CURE_INTERVAL: SignedDuration = SignedDuration::from_mins(30);
const MAX_WAIT: SignedDuration = SignedDuration::from_hours(6);

/// Each credential has one. Calls that work never wait for it.
#[derive(Debug, Default)]
pub struct FailureBudget {
    lanes: HashMap<(Operation, Outlook), Lane>,
    quota: Option<u32>,
}

/// Calls with different outlooks have separate budgets, so that misspelt scopes slow no other scope's recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Outlook {
    /// The call has worked before, or GitHub is unwell.
    MayPass,
    NeverWorked,
}

#[derive(Debug)]
struct Lane {
    /// Each failing call holds a copy, so the count falls when its pool is mended or deleted.
    failing_calls: Arc<()>,
    budget: Budget,
    cured_at: Option<Instant>,
    /// How many calls were retried after `cured_at`, and still failed.
    uncured: u32,
    /// When a call that had to wait was last let through.
    probed_at: Option<Instant>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { failing_calls: Arc::default(), budget: LANE_BUDGET, cured_at: None, uncured: 0, probed_at: None }
    }
}

/// One call that is made again and again, such as the listing of one scope.
#[derive(Debug)]
pub struct RepeatedCall {
    operation: Operation,
    has_worked: bool,
    failing: Option<Failing>,
}

#[derive(Debug)]
struct Failing {
    failure: Failure,
    at: Instant,
    outlook: Outlook,
    in_a_row: u32,
    /// How many requests must be paid for before the next attempt.
    owed: u32,
    _counted_in_lane: Arc<()>,
}

impl RepeatedCall {
    pub fn new(operation: Operation) -> Self {
        Self { operation, has_worked: false, failing: None }
    }

    /// Lets the next attempt go at once.
    pub fn retry_now(&mut self) {
        if let Some(failing) = &mut self.failing {
            failing.owed = 0;
        }
    }
}

impl FailureBudget {
    /// The hourly limit, as GitHub states it.
    pub fn set_quota(&mut self, limit: u32) {
        self.quota = Some(limit);
    }

    /// While a call has to wait, its last failure is its answer. The calls of a lane take equal turns.
    pub fn admit(&mut self, call: &RepeatedCall, now: Instant) -> Result<(), Failure> {
        let Some(failing) = call.failing.as_ref().filter(|failing| failing.owed > 0) else { return Ok(()) };
        let turn = LANE_BUDGET.cost(failing.owed, self.quota());
        let Some(lane) = self.lanes.get_mut(&(call.operation, failing.outlook)) else { return Ok(()) };
        let failing_calls = i32::try_from(Arc::strong_count(&lane.failing_calls) - 1).unwrap_or(i32::MAX);
        let is_due =
            now >= failing.at + turn.saturating_mul(failing_calls).min(MAX_WAIT) || lane.cured_at > Some(failing.at);
        // Calls that failed together would all wait together, and none would find out that the outage is over.
        let is_probe = failing.outlook == Outlook::MayPass
            && lane.probed_at.is_none_or(|last| now >= last + turn && (failing.at < last || now >= last + turn * 2))
            && now >= failing.at + turn;
        if !is_due && !is_probe {
            return Err(failing.failure.clone());
        }
        lane.probed_at = Some(now);
        Ok(())
    }

    pub fn record_success(&mut self, call: &mut RepeatedCall, now: Instant) {
        let is_lasting = |failing: &Failing| failing.outlook == Outlook::NeverWorked || failing.in_a_row > FREE_REPEATS;
        if let Some(failing) = call.failing.take().filter(is_lasting) {
            let turn = LANE_BUDGET.cost(1, self.quota());
            let lane = self.lanes.entry((call.operation, failing.outlook)).or_default();
            let interval = turn
                .saturating_mul(i32::try_from(lane.uncured).unwrap_or(i32::MAX))
                .clamp(turn, MAX_CURE_INTERVAL.max(turn));
            if lane.cured_at.is_none_or(|last| now >= last + interval) {
                lane.cured_at = Some(now);
                lane.uncured = 0;
            }
        }
        call.has_worked = true;
    }

    /// Takes in an attempt that made `spent` requests which GitHub counts. One that made none is not held back.
    pub fn record_failure(
        &mut self,
        call: &mut RepeatedCall,
        failure: &Failure,
        spent: u32,
        (began, now): (Instant, Instant),
    ) {
        // Attempts in flight together fail together, and count as one.
        let is_counted = call.failing.as_ref().is_some_and(|failing| failing.at > began);
        if spent == 0 || is_counted || matches!(failure, Failure::RateLimited { .. }) {
            return;
        }
        let quota = self.quota();
        let may_pass = call.has_worked || matches!(failure, Failure::Unavailable(_));
        let outlook = if may_pass { Outlook::MayPass } else { Outlook::NeverWorked };
        let lane = self.lanes.entry((call.operation, outlook)).or_default();
        lane.budget.charge(spent, quota, now);
        // Calls that take turns already keep to the rate, so their debt need not last long after they have gone.
        lane.budget.limit_debt(now);
        lane.uncured += u32::from(call.failing.as_ref().is_some_and(|failing| Some(failing.at) < lane.cured_at));
        let in_a_row = call.failing.as_ref().map_or(1, |failing| failing.in_a_row.saturating_add(1));
        let is_free = lane.budget.available_at() <= now || (outlook == Outlook::MayPass && in_a_row <= FREE_REPEATS);
        let owed = if is_free { 0 } else { spent };
        call.failing = Some(Failing {
            failure: failure.clone(),
            at: now,
            outlook,
            in_a_row,
            owed,
            _counted_in_lane: lane.failing_calls.clone(),
        });
    }

    fn quota(&self) -> u32 {
        self.quota.unwrap_or(USUAL_QUOTA)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Instant {
        Instant::EPOCH + SignedDuration::from_secs(second)
    }

    fn listings(count: usize) -> Vec<RepeatedCall> {
        (0..count).map(|_| RepeatedCall::new(Operation::ListRunners)).collect()
    }

    /// Each call is wanted every second, and fails after `cost` requests. Returns the attempts of each.
    fn fail(
        budget: &mut FailureBudget,
        calls: &mut [RepeatedCall],
        cost: u32,
        seconds: std::ops::Range<i64>,
    ) -> Vec<u32> {
        let mut attempts = vec![0; calls.len()];
        for now in seconds.map(at) {
            for (call, attempts) in calls.iter_mut().zip(&mut attempts) {
                if budget.admit(call, now).is_ok() {
                    budget.record_failure(call, &Failure::NotFound, cost, (now, now));
                    *attempts += 1;
                }
            }
        }
        attempts
    }

    #[test]
    fn failing_calls_spend_a_small_share_however_many_and_costly_they_are_and_each_gets_turns() {
        for (count, cost) in [(1, 1), (3, 1), (3, 30), (300, 1)] {
            let mut budget = FailureBudget::default();
            let mut calls = listings(count);
            let attempts = fail(&mut budget, &mut calls, cost, 0..9000);
            let repeats = (attempts.iter().sum::<u32>() - count as u32) * cost;
            assert!((250..=450).contains(&repeats), "{count} calls spent {repeats} in 2.5 hours");
            assert!(attempts.iter().all(|attempts| *attempts > 1));
        }
    }

    #[test]
    fn a_failure_that_cost_nothing_holds_nothing_back() {
        assert_eq!(fail(&mut FailureBudget::default(), &mut listings(1), 0, 0..500), [500]);
    }

    #[test]
    fn a_call_that_has_worked_does_not_wait_for_those_that_never_have() {
        let mut budget = FailureBudget::default();
        let mut misspelt = listings(300);
        let mut healthy = listings(1);
        budget.record_success(&mut healthy[0], at(0));
        fail(&mut budget, &mut misspelt, 1, 0..10);
        assert_eq!(fail(&mut budget, &mut healthy, 1, 10..40), [30]);
    }

    #[test]
    fn nor_does_a_new_call_that_meets_a_server_error() {
        let mut budget = FailureBudget::default();
        let mut misspelt = listings(300);
        let mut new = listings(1);
        fail(&mut budget, &mut misspelt, 1, 0..10);
        budget.record_failure(&mut new[0], &Failure::Unavailable("502".into()), 1, (at(10), at(10)));
        assert_eq!(budget.admit(&new[0], at(11)), Ok(()));
    }

    #[test]
    fn a_large_listing_that_breaks_off_is_repeated_at_once_but_not_for_ever() {
        let mut budget = FailureBudget::default();
        let mut large = listings(1);
        budget.record_success(&mut large[0], at(0));
        assert_eq!(fail(&mut budget, &mut large, 100, 0..3), [3]);
        assert_eq!(fail(&mut budget, &mut large, 100, 3..600), [0]);
    }

    #[test]
    fn calls_that_an_outage_failed_together_all_go_on_soon_after_it_and_after_the_next() {
        let mut budget = FailureBudget::default();
        let mut calls = listings(100);
        calls.iter_mut().for_each(|call| budget.record_success(call, at(0)));
        for start in [0, 600] {
            let attempts: u32 = fail(&mut budget, &mut calls, 1, start..start + 300).iter().sum();
            assert!(attempts < 320, "{attempts} attempts");
            for now in (start + 300..start + 360).map(at) {
                for call in &mut calls {
                    if budget.admit(call, now).is_ok() {
                        budget.record_success(call, now);
                    }
                }
            }
            assert!(calls.iter().all(|call| call.failing.is_none()));
        }
    }

    #[test]
    fn a_wait_ends_on_request_when_the_others_go_or_when_one_of_them_is_cured() {
        let held = || {
            let mut budget = FailureBudget::default();
            let mut calls = listings(300);
            fail(&mut budget, &mut calls, 1, 0..10);
            assert_eq!(budget.admit(&calls[0], at(100)), Err(Failure::NotFound));
            (budget, calls)
        };
        let (mut budget, mut calls) = held();
        calls[0].retry_now();
        assert!(budget.admit(&calls[0], at(100)).is_ok() && budget.admit(&calls[1], at(100)).is_err());

        let (mut budget, mut calls) = held();
        calls.truncate(1);
        assert!(budget.admit(&calls[0], at(100)).is_ok());

        let (mut budget, mut calls) = held();
        budget.record_success(&mut calls[0], at(100));
        assert_eq!(fail(&mut budget, &mut calls[2..], 1, 101..200), [1; 298]);
        budget.record_success(&mut calls[1], at(200));
        assert_eq!(fail(&mut budget, &mut calls[2..], 1, 201..300), [0; 298]);
    }
}
