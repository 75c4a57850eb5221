//! Calls to the Kubernetes API: each with a deadline, an error that names it, and no write but the leader's.

mod shared_reads;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Namespace, Secret},
};
use kube::{Api, Client, Config, Resource, ResourceExt, api::ListParams, core::Status};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::shared_reads::SharedReads;
use crate::{
    execute::{Fault, FaultKind},
    pod::WatchedPod,
    problem::{Problem, Reason, excerpt, with_causes},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// Each call in flight has a connection of its own, and hundreds of pools can wake together.
const MOST_IN_FLIGHT: usize = 32;
/// A page is held whole, as text and decoded, so its size sets the peak of memory.
pub const PODS_PER_PAGE: u32 = 200;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// This process, in Leases, Events and scale-set sessions.
    pub identity: String,
    pub mandate: Mandate,
    turns: Arc<Semaphore>,
    shared: Arc<Shared>,
}

type SecretRead = Result<Option<Arc<Secret>>, Error>;

/// What hundreds of pools ask for together, above all at start-up.
#[derive(Default)]
struct Shared {
    namespace_uids: SharedReads<String, Result<String, Error>>,
    secrets: SharedReads<(String, String), SecretRead>,
}

/// For how long this process may write.
#[derive(Clone, Default)]
pub struct Mandate(Arc<Mutex<Term>>);

#[derive(Clone, Copy, Default)]
pub enum Term {
    #[default]
    Unlimited,
    /// On the monotonic clock, so a process that was frozen finds its term over when it thaws.
    Until(Instant),
    None,
}

impl Mandate {
    pub fn set(&self, term: Term) {
        *self.0.lock() = term;
    }

    pub fn is_held(&self) -> bool {
        match *self.0.lock() {
            Term::Unlimited => true,
            Term::Until(end) => Instant::now() < end,
            Term::None => false,
        }
    }
}

impl Cluster {
    pub fn connect(mut config: Config) -> kube::Result<Self> {
        // kube would send a create up to fifteen times. Here each caller backs off by itself.
        config.default_retry = false;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "gar-operator".into());
        let identity = format!("{}_{:08x}", excerpt(&host, 100), fastrand::u32(..));
        let turns = Arc::new(Semaphore::new(MOST_IN_FLIGHT));
        Ok(Self { client: config.try_into()?, identity, mandate: Mandate::default(), turns, shared: Arc::default() })
    }

    /// The same cluster, for calls that must not wait behind the others.
    pub fn with_own_queue(&self) -> Self {
        Self { turns: Arc::new(Semaphore::new(MOST_IN_FLIGHT)), ..self.clone() }
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Awaits `call`, which does `action` to the object called `name`. It is boxed at once, because each
    /// `async fn` that it passed through would hold a copy of its kilobytes.
    pub fn read<T>(
        &self,
        action: &'static str,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let call = Box::pin(call);
        async move {
            let _turn = self.turns.acquire().await;
            within_deadline(action, name, call).await
        }
    }

    pub fn write<T>(
        &self,
        action: &'static str,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let call = Box::pin(call);
        async move {
            let _turn = self.turns.acquire().await;
            match self.mandate.is_held() {
                true => within_deadline(action, name, call).await,
                false => Err(Error { action, name: name.into(), cause: Cause::NotLeader }),
            }
        }
    }

    pub async fn namespace_uid(&self, name: &str) -> Result<String, Error> {
        let read = async || {
            let namespaces = Api::<Namespace>::all(self.client.clone());
            Ok(self.read("read namespace", name, namespaces.get_metadata(name)).await?.uid().unwrap_or_default())
        };
        self.shared.namespace_uids.get(name.into(), read).await
    }

    pub async fn for_each_pod(
        &self,
        namespace: &str,
        selector: &str,
        mut visit: impl FnMut(WatchedPod),
    ) -> Result<(), Error> {
        let (api, mut params) = (self.api(namespace), ListParams::default().labels(selector).limit(PODS_PER_PAGE));
        loop {
            let page = self.read("list the pods of namespace", namespace, api.list(&params)).await?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// For a Secret that many pools may name.
    pub async fn shared_secret(&self, namespace: &str, name: &str) -> SecretRead {
        let read = async || Ok(self.read("read Secret", name, self.api(namespace).get_opt(name)).await?.map(Arc::new));
        self.shared.secrets.get((namespace.into(), name.into()), read).await
    }
}

async fn within_deadline<T>(
    action: &'static str,
    name: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let cause = match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => Cause::Answer(status),
        Ok(Err(error)) => Cause::NoAnswer(with_causes(&error)),
        Err(_) => Cause::NoAnswer(format!("no answer within {} s", DEADLINE.as_secs())),
    };
    Err(Error { action, name: name.into(), cause })
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {name}: {cause}")]
pub struct Error {
    action: &'static str,
    name: String,
    cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
enum Cause {
    #[error("{}", .0.message)]
    Answer(Box<Status>),
    #[error("{0}")]
    NoAnswer(String),
    #[error("this replica is no longer the leader")]
    NotLeader,
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Answer(status) => Some(status),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404)
    }

    /// Whether the object, its namespace or this replica's term ended or changed under the call.
    pub fn is_overtaken(&self) -> bool {
        let is_stale = |status: &Status| {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            matches!(status.code, 404 | 409)
                || causes
                    .into_iter()
                    .any(|cause| cause.reason == "NamespaceTerminating" || cause.field == "metadata.uid")
        };
        matches!(self.cause, Cause::NotLeader) || self.status().is_some_and(is_stale)
    }

    pub fn kind(&self) -> FaultKind {
        match self.status().map(|status| status.code) {
            _ if self.is_overtaken() => FaultKind::Overtaken,
            // An admission webhook that cannot be reached gives a 500, but the call went no further.
            Some(500) if self.to_string().contains("failed calling webhook") => FaultKind::Refused,
            None | Some(408 | 500..) => FaultKind::Unsure,
            Some(_) => FaultKind::Refused,
        }
    }

    pub fn problem(&self) -> Problem {
        let cure = match self.status().map(|status| status.code) {
            Some(401 | 403) => "Check the operator's RBAC, and this namespace's quotas and admission policies.",
            _ => "The operator keeps trying. If this lasts, check the API server.",
        };
        Reason::KubernetesRefused.because(format!("{self}. {cure}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { kind: error.kind(), problem: error.problem() }
    }
}
