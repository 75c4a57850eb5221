//! The charts, the examples and the manual's steps, run with the tools that users have.

mod argo;
mod examples;
mod installing;
mod manifests;
mod migration;
mod monitoring;
mod rendering;
mod tools;
mod versions;
