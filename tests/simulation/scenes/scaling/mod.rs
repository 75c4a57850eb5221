//! The target, and the rollout.

mod rollouts;
mod size;

use super::*;
