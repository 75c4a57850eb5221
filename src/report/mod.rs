//! Report: what a pass found and did, as status, Events, logs and metrics.

mod events;
mod metrics;
mod problems;
mod reporter;
mod status;

pub use metrics::Metrics;
pub(crate) use problems::wrong_labels;
pub use problems::{distinct, problems, unknown_fields};
pub use reporter::Reporter;
pub use status::{blocked_status, status};
