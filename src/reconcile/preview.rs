//! The core's decisions for a command that only looks.

use jiff::Timestamp;

use crate::{
    observe::{self, Clock, DemandSource, Inputs, Queue, Snapshot},
    plan::Plan,
    pod::secrets::TokenSecret,
    pool::Pool,
    state::{Effect, Outcome, PoolState, RetryKey},
};

/// What an operator that had just started would see and plan.
pub(crate) fn first_look(pool: &Pool, inputs: &Inputs, now: Timestamp) -> (Snapshot, Plan) {
    let demand = DemandSource::of(pool, inputs.feed.as_ref(), 0);
    decide(pool, inputs, demand, &mut PoolState::default(), now)
}

/// A run of reconciles whose actions nobody carries out.
#[derive(Default)]
pub(crate) struct DryRun(PoolState);

impl DryRun {
    pub fn reconcile(
        &mut self,
        pool: &Pool,
        inputs: &Inputs,
        queue: Queue,
        token: TokenSecret,
        now: Timestamp,
    ) -> (Snapshot, Plan) {
        // An operator learns these in its first reconciles, by calls that change nothing.
        let effects = vec![Effect::Inherited(Vec::new()), Effect::TokenRead(token), Effect::ClaimsListed(Vec::new())];
        self.0.record(pool, &[Outcome { subject: RetryKey::Token, effects, fault: None }], now);
        self.0.trust_template(pool);
        decide(pool, inputs, DemandSource::Reported(queue), &mut self.0, now)
    }
}

/// The observe and plan steps.
fn decide(
    pool: &Pool,
    inputs: &Inputs,
    demand: DemandSource,
    state: &mut PoolState,
    now: Timestamp,
) -> (Snapshot, Plan) {
    let snapshot = observe::snapshot(pool, inputs, demand, state, Clock::new(now));
    let plan = Plan::new(pool, &snapshot, now, &mut fastrand::Rng::new());
    (snapshot, plan)
}
