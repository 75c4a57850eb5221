//! What can stand between the operator and a server: a proxy, or a link that fails.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::*;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, JoinSet};

/// A server on the loopback interface. Dropping it closes its connections.
struct Server {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    async fn start<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(handle(client));
            }
        });
        Ok(Self { address, task })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(mut client: impl AsyncRead + AsyncWrite + Unpin, to: SocketAddr) -> Result<()> {
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(to).await?).await?;
    Ok(())
}

/// An HTTP proxy that wants a password and tunnels to one server, which it calls by an address
/// that refuses direct connections.
pub struct Proxy {
    server: Server,
    alias: SocketAddr,
    /// Bound and never listening, so that nothing else can answer at the alias.
    _reserved: TcpSocket,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub const PASSWORD: &str = "pr0xy-passw0rd";

    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        let reserved = TcpSocket::new_v4()?;
        reserved.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let alias = reserved.local_addr()?;
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let server = Server::start(move |client| tunnel(client, alias, upstream, seen.clone()));
        Ok(Self { server: server.await?, alias, _reserved: reserved, requests })
    }

    /// With the user and password in it.
    pub fn url(&self) -> String {
        format!("http://user:{}@{}", Self::PASSWORD, self.server.address)
    }

    /// The address by which the proxy knows its server.
    pub fn alias(&self) -> SocketAddr {
        self.alias
    }

    /// The first line of every request so far, granted or not.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn tunnel(
    client: TcpStream,
    alias: SocketAddr,
    upstream: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
) -> Result<()> {
    let mut lines = BufReader::new(client).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    requests.lock().push(request.clone());

    let login = BASE64_STANDARD.encode(format!("user:{}", Proxy::PASSWORD));
    let mut authorized = false;
    while let Some(header) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        authorized |= header.eq_ignore_ascii_case(&format!("proxy-authorization: basic {login}"));
    }

    let mut client = lines.into_inner();
    let refusal = if !authorized {
        "407 Proxy Authentication Required"
    } else if request != format!("CONNECT {alias} HTTP/1.1") {
        "403 Forbidden"
    } else {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return forward(client, upstream).await;
    };
    let answer = format!("HTTP/1.1 {refusal}\r\ncontent-length: 0\r\n\r\n");
    Ok(client.write_all(answer.as_bytes()).await?)
}

/// A path to a server that can be cut without either end being told.
pub struct Link {
    server: Server,
    up: watch::Sender<bool>,
    stall: Arc<Notify>,
}

impl Link {
    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        let (up, state) = watch::channel(true);
        let stall = Arc::new(Notify::new());
        let stalled = stall.clone();
        let server = Server::start(move |mut client| {
            let (mut state, stalled) = (state.clone(), stalled.clone());
            async move {
                tokio::select! {
                    biased;
                    _ = async { state.wait_for(|up| !up).await.map(drop) } => {}
                    () = stalled.notified() => std::future::pending().await,
                    ended = forward(&mut client, upstream) => return ended,
                }
                // The client hears nothing while the link is down, and a close when it is back.
                state.wait_for(|up| *up).await?;
                Ok(())
            }
        });
        Ok(Self { server: server.await?, up, stall })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn cut(&self) {
        self.up.send_replace(false);
    }

    /// The connections that are open go silent for good. New ones work.
    pub fn stall_open_connections(&self) {
        self.stall.notify_waiters();
    }

    pub fn restore(&self) {
        self.up.send_replace(true);
    }
}
