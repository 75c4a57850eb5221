//! Calls to the Kubernetes API: each with a deadline, an error that names it, and no write but the leader's.

mod error;
mod quota_conflict;
mod retry_after;
mod shared_reads;
mod watcher;

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, header::USER_AGENT};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Namespace, Secret},
};
use kube::{Api, Client, Config, Resource, ResourceExt, client::ClientBuilder};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tower::{layer::layer_fn, util::MapResponseLayer};

use self::error::Cause;
pub use self::{
    error::Error,
    shared_reads::SharedReads,
    watcher::{Listed, MIN_WORKING_WATCH, Selector, WatchProgress, Watched},
};
use crate::text::excerpt;

/// The API server records what is before the slash as the field manager of every write, so no call can leave it out.
const AGENT: &str = concat!("gar-operator/", env!("CARGO_PKG_VERSION"));
const DEADLINE: Duration = Duration::from_secs(15);
/// Each call in flight has a connection of its own, and hundreds of pools can wake together.
const MAX_READS_IN_FLIGHT: usize = 16;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// The name of this process in Leases, Events and scale-set sessions.
    pub identity: String,
    pub leadership: Leadership,
    read_permits: Arc<Semaphore>,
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
pub struct Leadership(Arc<Mutex<Term>>);

#[derive(Clone, Copy, Default)]
pub enum Term {
    #[default]
    Unlimited,
    /// On the monotonic clock, so a process that was frozen finds its term over when it thaws.
    Until(Instant),
    None,
}

impl Leadership {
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
        // The proxy variables are for GitHub, and kube reads them too.
        config.proxy_url = None;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "gar-operator".into());
        let identity = format!("{}_{:08x}", excerpt(&host, 100), fastrand::u32(..));
        let read_permits = Arc::new(Semaphore::new(MAX_READS_IN_FLIGHT));
        let keep_retry_after = MapResponseLayer::new(retry_after::copy_into_status);
        let leadership = Leadership::default();
        let repeat_quota_conflicts = layer_fn(|stack| quota_conflict::with_repeats(stack, leadership.clone()));
        let client =
            ClientBuilder::try_from(config)?.with_layer(&repeat_quota_conflicts).with_layer(&keep_retry_after).build();
        Ok(Self { client, identity, leadership, read_permits, shared: Arc::default() })
    }

    /// Sends every call to `server`, over no network.
    #[cfg(test)]
    pub(crate) fn answered_by(server: axum::Router) -> Self {
        let client = Client::new(server, "default");
        let read_permits = Arc::new(Semaphore::new(MAX_READS_IN_FLIGHT));
        Self {
            client,
            identity: "test".into(),
            leadership: Leadership::default(),
            read_permits,
            shared: Arc::default(),
        }
    }

    /// The same cluster, for calls that must not wait behind the others.
    pub fn with_own_queue(&self) -> Self {
        Self { read_permits: Arc::new(Semaphore::new(MAX_READS_IN_FLIGHT)), ..self.clone() }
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
            let _permit = self.read_permits.acquire().await;
            within_deadline(action, name, call).await
        }
    }

    /// Like [`Self::read`], but only while this process leads. An admission webhook can hold a write for long, so
    /// writes share no queue here: the caller bounds them.
    pub fn write<T>(
        &self,
        action: &'static str,
        name: &str,
        call: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let call = Box::pin(call);
        async move {
            if !self.leadership.is_held() {
                return Err(Error::new(action, name, Cause::NotLeader));
            }
            within_deadline(action, name, call).await
        }
    }

    pub async fn namespace_uid(&self, name: &str) -> Result<String, Error> {
        let read = async || {
            let namespaces = Api::<Namespace>::all(self.client.clone());
            Ok(self.read("read namespace", name, namespaces.get_metadata(name)).await?.uid().unwrap_or_default())
        };
        self.shared.namespace_uids.get(name.into(), read).await
    }

    /// Reads a Secret that many pools may name. Callers that ask at the same time share one read.
    pub async fn shared_secret(&self, namespace: &str, name: &str) -> SecretRead {
        let read = async || Ok(self.read("read Secret", name, self.api(namespace).get_opt(name)).await?.map(Arc::new));
        self.shared.secrets.get((namespace.into(), name.into()), read).await
    }
}

async fn within_deadline<T>(
    action: &'static str,
    name: &str,
    call: Pin<Box<impl Future<Output = kube::Result<T>>>>,
) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(result) => result.map_err(|error| Error::new(action, name, error)),
        Err(_) => Err(Error::new(action, name, Cause::NoAnswer(no_answer_within(DEADLINE)))),
    }
}

fn no_answer_within(deadline: Duration) -> String {
    format!("no answer within {} s", deadline.as_secs())
}
