//! The running operator: watches, leadership, and the controller that runs a pass for each pool.

mod census;
mod feeds;
mod finalizers;
mod follow;
mod leader;
mod links;
mod neighbourhoods;
mod new_pod;
mod pass;
mod pods;
mod pools;
mod server;
mod watch;
mod world;

use std::{collections::HashMap, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::runtime::{Controller, controller::Action};
use parking_lot::Mutex;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub use leader::LeaseName;
pub use new_pod::NewPod;
pub use server::Address;

use self::{
    census::{Accession, Census},
    leader::Election,
    neighbourhoods::Neighbourhoods,
    pass::PoolState,
    watch::Watches,
};
use crate::{
    access::Access,
    cluster::Cluster,
    github::{Accounts, HttpError, Transport, roster::Rosters},
    pool::{Defaults, PoolKey},
    report::Metrics,
};

/// Passes in flight, and then sessions, each hold a handover up for this long at most.
const WIND_DOWN: Duration = Duration::from_millis(500);

/// A session that is left open shuts the next leader out for over a minute, so the exit waits longer.
const SESSIONS_DEADLINE: Duration = Duration::from_secs(5);

pub struct Settings {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub metrics_address: Address,
    pub probe_address: Address,
    pub lease: Option<LeaseName>,
    pub defaults: Defaults,
    pub access: Access,
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find a Kubernetes cluster; set KUBECONFIG, or run in a pod")]
    Config(#[from] kube::config::InferConfigError),
    #[error("cannot set up the Kubernetes client")]
    Client(#[from] kube::Error),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("cannot set up metrics")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot listen on {address}")]
    Listen { address: String, source: std::io::Error },
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
}

/// What all passes share.
struct Operator {
    cluster: Cluster,
    defaults: Defaults,
    access: Access,
    watches: Arc<Watches>,
    census: Census,
    accounts: Accounts,
    rosters: Rosters,
    neighbourhoods: Neighbourhoods,
    metrics: Arc<Metrics>,
    /// Kept by name, so that a pool that is deleted and made anew carries on where it was.
    states: Mutex<HashMap<PoolKey, Arc<tokio::sync::Mutex<PoolState>>>>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(settings: Settings) -> Result<(), Error> {
    let shutdown = shutdown_on_signal().map_err(Error::Signals)?;
    let cluster = Cluster::connect(kube::Config::infer().await?)?;
    let metrics = Arc::new(Metrics::new()?);
    let transport = Transport::new(settings.ca_file.as_deref(), metrics.github_requests.clone())?;
    let watches = Watches::new(&settings.namespaces);
    let _serving = server::start(&settings.metrics_address, &settings.probe_address, &metrics, &watches).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespaces = ?settings.namespaces, github = %settings.defaults.endpoint, "starting");

    let mut election = settings.lease.map(|lease| Election::new(cluster.with_own_queue(), lease));
    if let Some(election) = &mut election {
        shutdown.run_until_cancelled(election.try_at_start_up()).await;
    }
    let _watching = watches.start(&cluster.with_own_queue());
    let operator = Arc::new(Operator {
        cluster,
        defaults: settings.defaults,
        access: settings.access,
        census: Census::new(watches.clone()),
        watches,
        accounts: Accounts::new(transport),
        rosters: Rosters::default(),
        neighbourhoods: Neighbourhoods::default(),
        metrics,
        states: Mutex::default(),
    });
    let mut closing = JoinSet::new();
    match &mut election {
        None => lead(&operator, Accession::AtStartUp, shutdown, &mut closing).await,
        Some(election) => {
            while !shutdown.is_cancelled()
                && let Some(accession) = shutdown.run_until_cancelled(election.win()).await
            {
                let term = shutdown.child_token();
                let hold = async {
                    term.run_until_cancelled(election.hold()).await;
                    term.cancel();
                };
                tokio::join!(lead(&operator, accession, term.clone(), &mut closing), hold);
            }
            election.resign().await;
        }
    }
    if tokio::time::timeout(SESSIONS_DEADLINE, closing.join_all()).await.is_err() {
        tracing::warn!("a scale set's session is still open; the next leader waits until GitHub times it out");
    }
    tracing::info!("stopped");
    Ok(())
}

/// Acts on pools until `term` ends, then forgets them: another leader may change anything.
async fn lead(operator: &Arc<Operator>, accession: Accession, term: CancellationToken, closing: &mut JoinSet<()>) {
    operator.metrics.leader.set(1);
    operator.census.begin_term(accession);

    let pools = &operator.watches.pools;
    let controller = Controller::for_stream(stream::pending(), pools.store())
        .reconcile_on(pools.start_waking())
        .graceful_shutdown_on(term.clone().cancelled_owned())
        .run(pass::reconcile, |_, never: &Infallible, _| -> Action { match *never {} }, operator.clone())
        // The only error left is a wake-up for a pool that has gone.
        .for_each(|_| async {});
    let overdue = async {
        term.cancelled().await;
        tokio::time::sleep(WIND_DOWN).await;
    };
    tokio::select! {
        () = controller => {}
        () = overdue => {}
        () = finalizers::lift_forever(operator) => {}
    }

    pools.stop_waking();
    operator.metrics.leader.set(0);
    let states = std::mem::take(&mut *operator.states.lock());
    for (pool, state) in states {
        operator.metrics.forget(&pool);
        closing.spawn(async move { state.lock().await.close().await });
    }
    tokio::time::timeout(WIND_DOWN, async { while closing.join_next().await.is_some() {} }).await.ok();
}

fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let cancel_on_exit = shutdown.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel_on_exit);
    });
    Ok(shutdown)
}
