//! The API server answers 429.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{Method, StatusCode, header::RETRY_AFTER};
use axum::response::IntoResponse;
use kube::config::{Config, Kubeconfig};
use parking_lot::Mutex;
use serde_json::json;
use testbed::control_plane::User;
use testbed::env::Operator;
use testbed::github::JobSpec;
use testbed::{Pool, TestEnv};
use tokio::task::JoinSet;

/// Longer than the operator's first back-off and than the pools' period, so that neither passes for it.
const WAIT: Duration = Duration::from_secs(3);

/// Stands before the real API server, and rejects chosen calls in the words of its priority and fairness. That
/// itself admits one call at a time even to a level with no seats, so it cannot be made to reject a given one.
struct Gateway {
    state: Arc<Mutex<Throttling>>,
    _server: JoinSet<std::io::Result<()>>,
}

#[derive(Default)]
struct Throttling {
    /// The method, and a part of the path.
    calls: Option<(Method, &'static str)>,
    rejected_at: Vec<Instant>,
}

impl Throttling {
    fn rejects(&mut self, request: &Request) -> bool {
        let is_chosen =
            |(method, part): &(Method, &str)| method == request.method() && request.uri().path().contains(part);
        let rejects = self.calls.as_ref().is_some_and(is_chosen);
        self.rejected_at.extend(rejects.then(Instant::now));
        rejects
    }
}

impl Gateway {
    /// With an operator behind it, and `pool` settled at `size`.
    async fn running(pool: Pool, size: usize) -> (TestEnv, Self, Operator) {
        let env = TestEnv::new().await;
        let kubeconfig = Kubeconfig::read_from(env.plane.kubeconfig(User::Operator)).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let upstream = kube::Client::try_from(config).unwrap();
        let state = Arc::<Mutex<Throttling>>::default();
        let throttling = state.clone();
        let routes = axum::Router::new().fallback(async move |request: Request| {
            if throttling.lock().rejects(&request) {
                let headers = [(RETRY_AFTER, WAIT.as_secs().to_string())];
                return (StatusCode::TOO_MANY_REQUESTS, headers, "Too many requests, please try again later.")
                    .into_response();
            }
            let (head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap();
            upstream.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new)
        });
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let gateway = Self { state, _server: JoinSet::from_iter([axum::serve(listener, routes).into_future()]) };

        let kubeconfig = env.plane.kubeconfig_text("unused", &env.namespace).replace(&env.plane.url(), &url);
        let operator =
            env.operator().env("KUBECONFIG", env.scratch.write("gateway", kubeconfig).unwrap()).start().await;
        env.apply(&pool).await;
        env.settled(pool.name(), size).await;
        (env, gateway, operator)
    }

    /// Rejects these calls, and returns when the operator has come back after the wait that it was asked for.
    async fn throttle(&self, env: &TestEnv, method: Method, path: &'static str, cause: impl Future<Output = ()>) {
        self.state.lock().calls = Some((method, path));
        cause.await;
        env.eventually("a call is rejected, and again", async || self.state.lock().rejected_at.len() >= 2).await;
        let rejected_at = &self.state.lock().rejected_at;
        assert!(rejected_at[1] - rejected_at[0] >= WAIT, "Retry-After is ignored");
    }

    fn admit_all(&self) {
        self.state.lock().calls = None;
    }
}

#[tokio::test]
async fn a_throttled_read_of_the_credential_leaves_a_scale_set_its_capacity() {
    let (env, gateway, _operator) = Gateway::running(Pool::scale_set("pool"), 0).await;
    gateway.throttle(&env, Method::GET, "/secrets/", async {}).await;

    env.run_jobs(2, "pool").await;
    let pool = env.says("pool", "KubernetesThrottled", "read Secret").await;
    assert!(pool.is("Ready") && !pool.is("Degraded"), "{}", pool.status());
    gateway.admit_all();
    env.wait_for("pool", "it is over", |pool| !pool.is("KubernetesThrottled")).await;
}

#[tokio::test]
async fn a_throttled_creation_waits_and_costs_no_registration_and_no_pod() {
    for path in ["/pods", "/secrets"] {
        let (env, gateway, _operator) = Gateway::running(Pool::scale_set("pool"), 0).await;
        gateway.throttle(&env, Method::POST, path, async { _ = env.github.queue_job(JobSpec::on(&["pool"])) }).await;
        gateway.admit_all();

        let pool = env.wait_for("pool", "the job runs", |pool| pool.count("busy") == 1).await;
        assert!(pool.is("Ready") && !pool.is("Degraded"), "{}", pool.status());
        assert_eq!((env.kubelet.pod_counts("pool").created, env.github.runners().len()), (1, 1), "{path}");
    }
}

#[tokio::test]
async fn throttling_that_lasts_is_named_on_a_pool_that_stays_ready() {
    let (env, gateway, _operator) = Gateway::running(Pool::token("pool"), 1).await;
    gateway.throttle(&env, Method::DELETE, "/pods/", env.edit("pool", json!({"maxRunners": 0}))).await;
    let pool = env.says("pool", "KubernetesThrottled", "delete pod").await;
    assert!(pool.is("Ready") && pool.is("ReconcileSuccess") && !pool.is("Degraded"), "{}", pool.status());

    gateway.admit_all();
    env.wait_for("pool", "it is over", |pool| pool.has_settled_at(0) && !pool.is("KubernetesThrottled")).await;
}

#[tokio::test]
async fn a_throttled_write_of_the_status_waits() {
    let (env, gateway, _operator) = Gateway::running(Pool::token("pool"), 1).await;
    gateway.throttle(&env, Method::PATCH, "/status", env.edit("pool", json!({"minRunners": 2}))).await;
    gateway.admit_all();
    env.is_well("pool", 2).await;
}
