//! GitHub's limit on the requests that one credential has open, whatever their scopes.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Failure, Operation};

/// GitHub refuses the 101st request. The margin is for a command that is run with the same credential.
const MAX_REQUESTS: usize = 98;
/// Calls about single runners come in bursts, and must leave room for listings and the calls of listeners.
const MAX_RUNNER_REQUESTS: usize = 90;
/// However long deletions hang, they leave room to register runners.
const MAX_REMOVAL_REQUESTS: usize = 48;
/// If GitHub hangs, all calls that wait for a permit give up after this long.
const MAX_WAIT: Duration = Duration::from_secs(15);

pub(super) struct InFlight {
    all: Semaphore,
    about_runners: Semaphore,
    for_removals: Semaphore,
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            all: Semaphore::new(MAX_REQUESTS),
            about_runners: Semaphore::new(MAX_RUNNER_REQUESTS),
            for_removals: Semaphore::new(MAX_REMOVAL_REQUESTS),
        }
    }
}

impl InFlight {
    /// Waits until GitHub would take one more request. Hold the result for one request, and no longer.
    pub async fn admit(&self, operation: Operation) -> Result<Vec<SemaphorePermit<'_>>, Failure> {
        let limits: &[_] = match operation {
            // A long poll is always open, and goes to the queue's host with the session's own token.
            Operation::PollJobs => &[],
            Operation::LookUpRunner | Operation::DeleteRunner => &[&self.for_removals, &self.about_runners, &self.all],
            Operation::RegisterRunner => &[&self.about_runners, &self.all],
            _ => &[&self.all],
        };
        let permits = async {
            let mut permits = Vec::new();
            for limit in limits {
                permits.extend(limit.acquire().await.ok());
            }
            permits
        };
        tokio::time::timeout(MAX_WAIT, permits).await.map_err(|_| {
            Failure::Unavailable(format!("the credential's earlier requests left no room for {} s", MAX_WAIT.as_secs()))
        })
    }
}

#[tokio::test]
async fn polls_take_no_permit_and_bursts_leave_some_for_registrations_and_listings() {
    use futures::FutureExt;

    let in_flight = InFlight::default();
    let open = |operation| -> Vec<_> {
        (0..200).filter_map(|_| tokio::task::unconstrained(in_flight.admit(operation)).now_or_never()).collect()
    };
    use Operation::*;
    let held = [PollJobs, LookUpRunner, DeleteRunner, RegisterRunner, ListRunners].map(open);
    assert_eq!(held.each_ref().map(Vec::len), [200, 48, 0, 42, 8]);
}
