//! Report: what a reconcile found and did, as the pool's status and as notes for logs and Events.

pub mod events;
pub mod jobs;
mod problems;
mod room;
mod status;

pub use problems::{ORDINARY_LISTING, distinct, problems, slow_listing, unknown_fields, wrong_labels};
pub use room::scale_set_taken;
pub use status::{blocked_status, status};
