//! The GitHub simulator, tested over HTTP with no help from the operator's client.

mod client;
mod credentials;
mod faults;
mod listings;
mod openapi;
mod runners;
mod runs;
mod scale_sets;
