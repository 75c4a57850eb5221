//! The paths of version 0.1.0 that have since been renamed or moved. Nothing in this crate uses them.
//!
//! A path has to be declared in the module that had it, so each of those modules invokes this macro.

macro_rules! deprecated_paths {
    (github) => {
        #[deprecated = "use `RunnerScope`"]
        pub use self::RunnerScope as Registry;

        #[deprecated = "use `github::poller`"]
        pub mod roster {
            pub use super::poller::{Reading, RunnerPollers as Rosters, Subscription, Wake};
        }
    };

    (scale_set) => {
        #[deprecated = "use `ScaleSetListener`, `ListenerState` and `ListenerStatus`"]
        pub use self::{ListenerState as FeedState, ListenerStatus as FeedView, ScaleSetListener as Feed};
    };

    (pool) => {
        #[deprecated = "use `MAX_POOL_SIZE` and `Siblings`"]
        pub use self::{MAX_POOL_SIZE as LARGEST_POOL, Siblings as Stems};

        impl Pool {
            #[deprecated = "use `runner_scope`"]
            pub fn registry(&self) -> RunnerScope {
                self.runner_scope()
            }
        }
    };

    (observe) => {
        #[deprecated = "use `RunnerPod` and `ScopeView`"]
        pub use self::{RunnerPod as Member, ScopeView as RegistryView};
        #[deprecated = "use the types of `state`"]
        pub use crate::state::{
            PodFailure as Trouble, PoolEvent as Happening, PoolState as Memory, Retry, RetryKey as Subject, Starts,
            StrayKind, TemplateCheck, TokenKnowledge,
        };

        impl PoolState {
            #[deprecated = "use `runner_scopes`"]
            pub fn registries(&self) -> std::collections::BTreeSet<&crate::github::RunnerScope> {
                self.runner_scopes()
            }
        }

        #[deprecated = "the reconcile core runs the steps"]
        pub fn observe(pool: &Pool, inputs: &Inputs, state: &mut PoolState, now: Timestamp) -> Snapshot {
            snapshot(pool, inputs, DemandSource::of(pool, inputs.feed.as_ref(), 0), state, Clock::new(now))
        }
    };

    (plan) => {
        #[deprecated = "use `Cleanup` and `MIN_CLEANUP_TIME`"]
        pub use self::{Cleanup as Afterlife, MIN_CLEANUP_TIME as SHORTEST_AFTERLIFE};
        #[deprecated = "use `state::Cause`"]
        pub use crate::state::Cause;

        /// It asks for pods by their count, in [`Action::Create`].
        #[deprecated = "the reconcile core runs the steps"]
        pub fn plan(pool: &Pool, snapshot: &Snapshot, now: Timestamp) -> Plan {
            let mut plan = Plan::new(pool, snapshot, now, &mut fastrand::Rng::with_seed(0));
            for action in &mut plan.actions {
                if let Action::CreatePods { pods, ramp } = action {
                    *action = Action::Create { count: pods.len(), ramp: *ramp };
                }
            }
            plan
        }
    };

    (execute) => {
        #[deprecated = "use the types of `fault` and `state`"]
        pub use crate::{
            fault::{Fault, FaultKind},
            state::{Effect, Outcome},
        };
    };
}
