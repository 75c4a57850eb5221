//! A Kubernetes operator for self-hosted GitHub Actions runners.
//!
//! Each pass over a pool has four steps:
//!
//! 1. [`observe`] joins pods to runners by name, and gives each one state.
//! 2. [`plan`] is a pure function from that snapshot to actions.
//! 3. [`execute`] carries them out, and decides nothing.
//! 4. `report` writes status, Events and metrics.
//!
//! `operator` runs the passes. [`crd`] is the resource as users write it, and [`pool`] the same
//! once it is valid. [`pod`] makes and reads pods, [`github`] is the client, and [`problem`] has
//! every reason that a pool can give.
//!
//! The product is the binary. This library exists for its tests, and is no stable interface.

mod access;
mod backoff;
pub mod cli;
mod cluster;
mod convert;
pub mod crd;
pub mod execute;
#[cfg(test)]
mod fixtures;
pub mod github;
mod lean_metadata;
pub mod observe;
mod operator;
pub mod plan;
pub mod pod;
pub mod pool;
pub mod problem;
mod report;
