//! A pool whose steps can read its namespace's Secrets has no pods while a GitHub credential is among them.

use std::fmt::{self, Display};

use crate::problem::{Problem, Reason};

/// Whose credential is in a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialHolder {
    Operator,
    Pool(String),
}

impl Display for CredentialHolder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => write!(out, "the operator"),
            Self::Pool(name) => write!(out, "pool {name}"),
        }
    }
}

impl CredentialHolder {
    pub(super) fn problem(&self) -> Problem {
        Reason::CredentialExposed.because(format!(
            "This namespace holds the GitHub credential of {self}, and a job without `container:` could read it with \
             the container hooks' token. So the pool has no runners. Set containerJobs.requireJobContainer to true, and \
             leave ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER out of the template. Or move the pool to a namespace with no \
             credential, and let it use the operator's."
        ))
    }
}
