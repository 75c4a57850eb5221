//! A pool's Kubernetes objects: the pods and Secrets that it makes, and what it reads from a live pod.

mod docker;
mod facts;
mod guard;
mod life;
mod manifest;
pub mod marks;
pub mod secrets;
mod template;
mod wire;

pub use facts::{Owner, PodFacts, Stamp};
pub use life::{Exit, Life, Obstacle};
pub use manifest::{adoption_patch, manifest, matched_patch};
pub use template::check_template;
pub use wire::WatchedPod;

/// The runner container is the one of this name, else the first.
const RUNNER_CONTAINER: &str = "runner";
