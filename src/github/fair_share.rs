//! An account's fair share of the operator's connections and memory, so that no namespace and no GitHub can take them
//! all. These are permits that are held and given back. Unlike a `Budget`, they have no rate.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::{Endpoint, Failure, Operation, open_files::Connections};

/// A tenant's memory for answers that are being read and lists that are held. The largest listing fits.
const TENANT_BYTES: usize = 40 << 20;
/// If GitHub hangs, all calls that wait for a connection give up after this long.
const MAX_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    /// A namespace with credentials of its own. `None` is the operator's credential.
    Tenant(Option<String>),
    GitHub(Endpoint),
    Operator,
}

struct Semaphores {
    holder: Holder,
    calls: Semaphore,
    /// Long polls are counted apart from other calls, since each is open for as long as its pool exists.
    long_polls: Semaphore,
    /// Memory is limited only by tenant, since a limit on all would let a few tenants starve the rest.
    bytes: Arc<Semaphore>,
}

pub(super) struct Shares {
    connections: Connections,
    by_holder: Mutex<HashMap<Holder, Weak<Semaphores>>>,
}

impl Shares {
    pub fn new(connections: Connections) -> Self {
        Self { connections, by_holder: Mutex::default() }
    }

    pub fn of(&self, namespace: Option<&str>, github: &Endpoint) -> Share {
        let holders = [Holder::Tenant(namespace.map(String::from)), Holder::GitHub(github.clone()), Holder::Operator];
        Share(holders.map(|holder| self.semaphores(holder)))
    }

    fn semaphores(&self, holder: Holder) -> Arc<Semaphores> {
        let mut by_holder = self.by_holder.lock();
        if let Some(semaphores) = by_holder.get(&holder).and_then(Weak::upgrade) {
            return semaphores;
        }
        let quarters = match holder {
            Holder::Tenant(_) => 2,
            Holder::GitHub(_) => 3,
            Holder::Operator => 4,
        };
        let semaphores = Arc::new(Semaphores {
            holder: holder.clone(),
            calls: Semaphore::new(self.connections.calls * quarters / 4),
            long_polls: Semaphore::new(self.connections.long_polls * quarters / 4),
            bytes: Arc::new(Semaphore::new(TENANT_BYTES)),
        });
        by_holder.retain(|_, semaphores| semaphores.strong_count() > 0);
        by_holder.insert(holder, Arc::downgrade(&semaphores));
        semaphores
    }
}

/// The narrowest limit is first, so that a call which waits for it holds no permit of the wider ones.
pub(super) struct Share([Arc<Semaphores>; 3]);

/// Bytes of a tenant's share, which it gets back when this is dropped.
#[derive(Debug)]
pub(super) struct Memory {
    _bytes: OwnedSemaphorePermit,
}

impl Share {
    /// Waits for a free connection. Hold the result for one request, and no longer.
    pub async fn connection(&self, operation: Operation) -> Result<Vec<SemaphorePermit<'_>>, Failure> {
        let deadline = tokio::time::Instant::now() + MAX_WAIT;
        let mut permits = Vec::new();
        for semaphores in &self.0 {
            let (limit, cure) = match operation {
                Operation::PollJobs => (&semaphores.long_polls, ", and more need a higher limit of open files"),
                _ => (&semaphores.calls, ""),
            };
            let Ok(permit) = tokio::time::timeout_at(deadline, limit.acquire()).await else {
                let whose = semaphores.holder.in_words();
                let seconds = MAX_WAIT.as_secs();
                let why = format!("for {seconds} s, all connections {whose} have been waiting for answers{cure}");
                return Err(Failure::Unavailable(why));
            };
            permits.extend(permit.ok());
        }
        Ok(permits)
    }

    /// This fails rather than waits, since answers that each hold some memory could wait for one another.
    pub fn memory(&self, bytes: usize) -> Result<Memory, Failure> {
        let [tenant, ..] = &self.0;
        let permit = tenant.bytes.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
        permit.map(|_bytes| Memory { _bytes }).map_err(|_| {
            Failure::TooLarge(format!("{} MiB for all lists {}", TENANT_BYTES >> 20, tenant.holder.in_words()))
        })
    }
}

impl Holder {
    fn in_words(&self) -> &'static str {
        match self {
            Self::Tenant(Some(_)) => "of the namespace's credentials",
            Self::Tenant(None) => "of the operator's credential",
            Self::GitHub(_) => "to this GitHub",
            Self::Operator => "of the operator",
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn share(shares: &Shares, namespace: &str, github: &str) -> Share {
        shares.of(Some(namespace), &Endpoint::from_web_url(&format!("https://{github}.test")).unwrap())
    }

    fn fill(share: &Share, operation: Operation) -> Vec<Vec<SemaphorePermit<'_>>> {
        std::iter::from_fn(|| tokio::task::unconstrained(share.connection(operation)).now_or_never()?.ok()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_namespace_nor_a_github_takes_all_connections() {
        let shares = Shares::new(Connections::within(1024));
        let all = [("a", "hangs"), ("a", "other"), ("b", "hangs"), ("c", "hangs"), ("d", "well")];
        let all = all.map(|(namespace, github)| share(&shares, namespace, github));
        let calls = all.each_ref().map(|share| fill(share, Operation::ListRunners));
        assert_eq!(calls.each_ref().map(Vec::len), [100, 0, 50, 0, 50]);
        assert_eq!(fill(&all[0], Operation::PollJobs).len(), 200);

        let why = all[3].connection(Operation::ListRunners).await.unwrap_err().to_string();
        assert_eq!(why, "for 15 s, all connections to this GitHub have been waiting for answers");
    }

    #[test]
    fn memory_is_shared_within_a_namespace_only() {
        let shares = Shares::new(Connections::within(1024));
        let [first, sibling, neighbour] = [("a", "x"), ("a", "y"), ("b", "x")].map(|(at, on)| share(&shares, at, on));
        let held = first.memory(TENANT_BYTES).unwrap();
        assert!(matches!(sibling.memory(1), Err(Failure::TooLarge(_))) && neighbour.memory(1).is_ok());
        drop(held);
        assert!(sibling.memory(1).is_ok());
    }
}
