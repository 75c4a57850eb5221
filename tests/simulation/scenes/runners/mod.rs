//! A pod's life: its start, its stalls and its removal.

mod altered_pods;
mod failing_pods;
mod kept_pods;
mod outages;
mod removal;
mod stalls;
mod starts;

use super::*;
