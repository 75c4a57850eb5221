//! The test bed of gar-operator: a real [`control_plane`], a simulated [`github`] and a stand-in
//! [`kubelet`]. A [`TestEnv`] puts them together for one test, which may add an admission [`webhook`].

pub mod control_plane;
pub mod env;
pub mod github;
pub mod kubelet;
pub mod kueue;
pub mod network;
pub mod network_namespace;
pub mod pki;
pub mod process;
pub mod repository;
mod tls;
pub mod volume;
pub mod wait;
pub mod webhook;

pub use env::{Operator, Pool, PoolView, TestEnv};

/// A client for plain HTTP that ignores the user's proxy.
pub fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.user_agent("testbed").build().expect("an HTTP client")
}

/// Lower-case letters and digits, fit for names and tokens.
pub(crate) fn random_text(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}
