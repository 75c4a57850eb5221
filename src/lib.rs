//! A Kubernetes operator for self-hosted GitHub Actions runners.
//!
//! `controller` runs a kube-rs `Controller`, which hands each pool to `reconcile`. That is the core: it holds every
//! decision, does no I/O of its own, and takes four steps.
//!
//! 1. [`observe`] joins pods to runners by name, and gives each one state.
//! 2. [`plan`] is a pure function from that snapshot to actions.
//! 3. [`execute`] carries them out, and decides nothing.
//! 4. `report` works out the status.
//!
//! [`state`] is what one reconcile hands on to the next. [`crd`] is the resource as users write it, and [`pool`] the
//! same once it is valid. [`pod`] makes and reads pods, [`github`] is the client, and [`problem`] has every reason
//! that a pool can give.
//!
//! The product is the binary. This library exists for its tests.

#[macro_use]
mod compat;

mod access;
mod backoff;
mod bounded;
pub mod cli;
mod clock;
mod cluster;
mod controller;
mod convert;
pub mod crd;
pub mod execute;
pub mod fault;
#[cfg(test)]
mod fixtures;
pub mod github;
mod jobs;
mod metrics;
pub mod observe;
pub mod plan;
pub mod pod;
pub mod pool;
pub mod problem;
mod reconcile;
mod report;
pub mod state;
mod text;

/// What the simulation needs in order to run the reconcile core. It can change in any release.
#[doc(hidden)]
pub mod testing {
    pub use crate::{
        execute::perform,
        github::{
            failure_budget::{FailureBudget, RepeatedCall},
            poller::schedule::ListingSchedule,
        },
        pool::index::PoolIndex,
        reconcile::{
            CacheStatus, ConnectError, Connected, CredentialHolder, Ending, Environment, Listeners, Next, Reconciled,
            Reconciler, ServedScaleSet,
        },
    };
}
