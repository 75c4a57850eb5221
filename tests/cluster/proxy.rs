//! Reaching GitHub through a proxy, and trusting a private certificate authority.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use testbed::env::Launch;
use testbed::network::Proxy;
use testbed::pki::ServerIdentity;
use testbed::{Pool, TestEnv};

/// The simulator behind HTTPS, with a certificate from a private authority.
struct PrivateGitHub {
    address: SocketAddr,
    authority: PathBuf,
}

impl PrivateGitHub {
    async fn start(env: &TestEnv) -> Result<Self> {
        let identity = ServerIdentity::generate(["127.0.0.1"])?;
        let address = env.github.serve_tls(&identity).await?.trim_start_matches("https://").parse()?;
        Ok(Self { address, authority: env.scratch.write("ca.crt", identity.authority)? })
    }
}

fn operator_for(env: &TestEnv, github: SocketAddr) -> Launch {
    env.operator().env("GITHUB_V3_API_URL", format!("https://{github}/api/v3"))
}

#[tokio::test]
async fn a_private_authority_is_named_on_the_pool_until_it_is_trusted() -> Result<()> {
    let env = TestEnv::new().await;
    let github = PrivateGitHub::start(&env).await?;
    env.apply(&Pool::token("pool")).await;
    let mut wary = operator_for(&env, github.address).start().await;
    let refused = env.reports("pool", "GitHubUnavailable").await;
    assert!(refused.message("GitHubUnavailable").contains("certificate"));
    assert_eq!(env.github.requests().len(), 0);
    wary.terminate().await;

    for (variable, pool) in [("GAR_CA_FILE", "extra"), ("SSL_CERT_FILE", "system")] {
        let _operator = operator_for(&env, github.address).env(variable, &github.authority).start().await;
        env.apply(&Pool::token(pool)).await;
        env.settled(pool, 1).await;
    }
    Ok(())
}

#[tokio::test]
async fn extra_roots_add_to_the_systems() -> Result<()> {
    let env = TestEnv::new().await;
    let github = PrivateGitHub::start(&env).await?;
    let unrelated = env.scratch.write("other.crt", ServerIdentity::generate(["other"])?.authority)?;
    let launch = operator_for(&env, github.address).env("SSL_CERT_FILE", &github.authority);
    let _operator = launch.env("GAR_CA_FILE", unrelated).start().await;
    env.apply(&Pool::token("pool")).await;
    env.settled("pool", 1).await;
    Ok(())
}

#[tokio::test]
async fn github_goes_through_the_proxy_and_kubernetes_does_not() -> Result<()> {
    for variable in ["HTTPS_PROXY", "https_proxy"] {
        let env = TestEnv::new().await;
        let github = PrivateGitHub::start(&env).await?;
        let proxy = Proxy::start(github.address).await?;
        let launch = operator_for(&env, proxy.alias()).env("GAR_CA_FILE", &github.authority);
        let operator = launch.env(variable, proxy.url()).env("RUST_LOG", "debug").start().await;
        for (pool, size) in [(Pool::token("token"), 1), (Pool::scale_set("set"), 0)] {
            env.apply(&pool).await;
            env.settled(pool.name(), size).await;
        }

        let mut requests = proxy.requests();
        requests.dedup();
        assert_eq!(requests, [format!("CONNECT {} HTTP/1.1", proxy.alias())]);
        assert!(!operator.log().contains(Proxy::PASSWORD));
    }
    Ok(())
}

#[tokio::test]
async fn no_proxy_takes_a_cidr() -> Result<()> {
    for variable in ["NO_PROXY", "no_proxy"] {
        let env = TestEnv::new().await;
        let github = PrivateGitHub::start(&env).await?;
        let proxy = Proxy::start(github.address).await?;
        let launch = operator_for(&env, github.address).env("GAR_CA_FILE", &github.authority);
        let _operator = launch.env("HTTPS_PROXY", proxy.url()).env(variable, ".example.com, 127.0.0.0/8").start().await;
        env.apply(&Pool::token("pool")).await;
        env.settled("pool", 1).await;
        assert_eq!(proxy.requests(), [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_proxy_password_is_named_on_the_pool_but_not_shown() -> Result<()> {
    let env = TestEnv::new().await;
    let proxy = Proxy::start(PrivateGitHub::start(&env).await?.address).await?;
    let url = proxy.url().replace(Proxy::PASSWORD, "mistyped");
    let operator = operator_for(&env, proxy.alias()).env("HTTPS_PROXY", url).start().await;
    env.apply(&Pool::token("pool")).await;
    let pool = env.reports("pool", "GitHubUnavailable").await;
    assert!(pool.message("GitHubUnavailable").contains("proxy auth"));
    assert!(!format!("{} {}", pool.object, operator.log()).contains("mistyped"));
    Ok(())
}
