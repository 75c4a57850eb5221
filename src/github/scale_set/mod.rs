//! Runner scale sets: GitHub's job queue, read by a long poll that needs no public endpoint.

mod feed;
mod service;
mod session;
mod statistics;
mod wire;

pub use feed::{Feed, FeedState, FeedView, SetSpec, set_key};
pub(super) use service::Service;
pub use wire::{Demand, Job, JobEvent, JobResult};
