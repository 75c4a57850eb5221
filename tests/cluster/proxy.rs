//! Reaching GitHub through a proxy, and trusting a private certificate authority.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use testbed::bed::Launch;
use testbed::network::Proxy;
use testbed::pki::ServerIdentity;
use testbed::{Bed, Pool};

/// The simulator behind HTTPS, with a certificate from a private authority.
struct PrivateGitHub {
    address: SocketAddr,
    authority: PathBuf,
}

impl PrivateGitHub {
    async fn start(bed: &Bed) -> Result<Self> {
        let identity = ServerIdentity::generate(["127.0.0.1"])?;
        let address = bed.github.serve_tls(&identity).await?.trim_start_matches("https://").parse()?;
        Ok(Self { address, authority: bed.scratch.write("ca.crt", identity.authority)? })
    }
}

fn operator_for(bed: &Bed, github: SocketAddr) -> Launch {
    bed.operator().env("GITHUB_V3_API_URL", format!("https://{github}/api/v3"))
}

#[tokio::test]
async fn a_private_authority_is_named_on_the_pool_until_it_is_trusted() -> Result<()> {
    let bed = Bed::new().await;
    let github = PrivateGitHub::start(&bed).await?;
    bed.apply(&Pool::token("pool")).await;
    let mut wary = operator_for(&bed, github.address).start().await;
    let refused = bed.reports("pool", "GitHubUnavailable").await;
    assert!(refused.message("GitHubUnavailable").contains("certificate"));
    assert_eq!(bed.github.requests().len(), 0);
    wary.terminate().await;

    for (variable, pool) in [("GAR_CA_FILE", "extra"), ("SSL_CERT_FILE", "system")] {
        let _operator = operator_for(&bed, github.address).env(variable, &github.authority).start().await;
        bed.apply(&Pool::token(pool)).await;
        bed.settled(pool, 1).await;
    }
    Ok(())
}

#[tokio::test]
async fn extra_roots_add_to_the_systems() -> Result<()> {
    let bed = Bed::new().await;
    let github = PrivateGitHub::start(&bed).await?;
    let unrelated = bed.scratch.write("other.crt", ServerIdentity::generate(["other"])?.authority)?;
    let launch = operator_for(&bed, github.address).env("SSL_CERT_FILE", &github.authority);
    let _operator = launch.env("GAR_CA_FILE", unrelated).start().await;
    bed.apply(&Pool::token("pool")).await;
    bed.settled("pool", 1).await;
    Ok(())
}

#[tokio::test]
async fn github_goes_through_the_proxy_and_kubernetes_does_not() -> Result<()> {
    for variable in ["HTTPS_PROXY", "https_proxy"] {
        let bed = Bed::new().await;
        let github = PrivateGitHub::start(&bed).await?;
        let proxy = Proxy::start(github.address).await?;
        let launch = operator_for(&bed, proxy.alias()).env("GAR_CA_FILE", &github.authority);
        let operator = launch.env(variable, proxy.url()).env("RUST_LOG", "debug").start().await;
        for (pool, size) in [(Pool::token("token"), 1), (Pool::scale_set("set"), 0)] {
            bed.apply(&pool).await;
            bed.settled(pool.name(), size).await;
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
        let bed = Bed::new().await;
        let github = PrivateGitHub::start(&bed).await?;
        let proxy = Proxy::start(github.address).await?;
        let launch = operator_for(&bed, github.address).env("GAR_CA_FILE", &github.authority);
        let _operator = launch.env("HTTPS_PROXY", proxy.url()).env(variable, ".example.com, 127.0.0.0/8").start().await;
        bed.apply(&Pool::token("pool")).await;
        bed.settled("pool", 1).await;
        assert_eq!(proxy.requests(), [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_proxy_password_is_named_on_the_pool_but_not_shown() -> Result<()> {
    let bed = Bed::new().await;
    let proxy = Proxy::start(PrivateGitHub::start(&bed).await?.address).await?;
    let url = proxy.url().replace(Proxy::PASSWORD, "mistyped");
    let operator = operator_for(&bed, proxy.alias()).env("HTTPS_PROXY", url).start().await;
    bed.apply(&Pool::token("pool")).await;
    let pool = bed.reports("pool", "GitHubUnavailable").await;
    assert!(pool.message("GitHubUnavailable").contains("proxy auth"));
    assert!(!format!("{} {}", pool.object, operator.log()).contains("mistyped"));
    Ok(())
}
