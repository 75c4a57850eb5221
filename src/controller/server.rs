//! `/metrics`, `/healthz` and `/readyz`.

use std::{str::FromStr, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::{net::TcpListener, task::JoinSet};

use super::{Error, watches::Watches};
use crate::metrics::Metrics;

/// Where to listen, written as Go does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `0`
    Off,
    /// `:8080`
    Everywhere(u16),
    /// `localhost:8080` or `[::1]:8080`
    Host(String, u16),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.rsplit_once(':').map(|(host, port)| (host.trim_matches(['[', ']']), port.parse())) {
            Some(("", Ok(port))) => Ok(Self::Everywhere(port)),
            Some((host, Ok(port))) => Ok(Self::Host(host.into(), port)),
            None if text == "0" => Ok(Self::Off),
            _ => Err("expected :PORT, HOST:PORT, or 0 for none"),
        }
    }
}

impl Address {
    async fn bind(&self) -> Result<Option<TcpListener>, Error> {
        let (address, bound) = match self {
            Self::Off => return Ok(None),
            Self::Host(host, port) => (format!("{host}:{port}"), TcpListener::bind((host.as_str(), *port)).await),
            // The first takes IPv4 too, but not every node has IPv6.
            Self::Everywhere(port) => match TcpListener::bind(("::", *port)).await {
                Ok(listener) => return Ok(Some(listener)),
                Err(_) => (format!(":{port}"), TcpListener::bind(("0.0.0.0", *port)).await),
            },
        };
        bound.map(Some).map_err(|source| Error::Listen { address, source })
    }
}

/// Serves until the returned set is dropped.
pub(super) async fn start(
    metrics_address: &Address,
    probe_address: &Address,
    metrics: &Arc<Metrics>,
    watches: &Arc<Watches>,
) -> Result<JoinSet<std::io::Result<()>>, Error> {
    let metrics = metrics.clone();
    let watches = watches.clone();
    let exposition = async move || match metrics.render() {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    // Neither probe depends on GitHub or on leading: a restart would cure neither.
    let readiness = async move || {
        if watches.is_synced() {
            (StatusCode::OK, "ok")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "pools and pods are not listed yet; the log says why")
        }
    };
    let mut servers = JoinSet::new();
    for (what, address, routes) in [
        ("metrics", metrics_address, Router::new().route("/metrics", get(exposition))),
        ("probes", probe_address, Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness))),
    ] {
        if let Some(listener) = address.bind().await? {
            tracing::info!(address = listener.local_addr().ok().map(tracing::field::display), "serving {what}");
            servers.spawn(axum::serve(listener, routes).into_future());
        }
    }
    Ok(servers)
}

#[test]
fn addresses_are_read_as_go_does() {
    assert_eq!(":8080".parse(), Ok(Address::Everywhere(8080)));
    assert_eq!("[::1]:80".parse(), Ok(Address::Host("::1".into(), 80)));
    assert_eq!("0".parse(), Ok(Address::Off));
    assert!("8080".parse::<Address>().is_err() && "host:".parse::<Address>().is_err());
}
