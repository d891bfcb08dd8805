//! The first hop of every connection: plain TCP, or a tunnel through an HTTP proxy.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A byte stream to a port of a machine, however it got there.
pub(crate) type Stream = Box<dyn Duplex>;

pub(super) async fn connect(
    proxy: Option<SocketAddr>,
    host: &str,
    port: u16,
) -> io::Result<Stream> {
    let attempt = async {
        let socket = match proxy {
            Some(proxy) => TcpStream::connect(proxy).await?,
            None => TcpStream::connect((host, port)).await?,
        };
        socket.set_nodelay(true)?;
        match proxy {
            Some(_) => tunnel(socket, &authority(host, port)).await,
            None => Ok(Box::new(socket) as Stream),
        }
    };
    tokio::time::timeout(CONNECT_LIMIT, attempt).await?
}

async fn tunnel(socket: TcpStream, authority: &str) -> io::Result<Stream> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    let request = http::Request::connect(authority)
        .header(http::header::HOST, authority)
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    let response = sender
        .send_request(request)
        .await
        .map_err(io::Error::other)?;
    if !response.status().is_success() {
        let refusal = format!("no connection to {authority} ({})", response.status());
        return Err(io::Error::new(io::ErrorKind::ConnectionRefused, refusal));
    }
    let upgraded = hyper::upgrade::on(response)
        .await
        .map_err(io::Error::other)?;
    Ok(Box::new(TokioIo::new(upgraded)))
}

fn authority(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(address) => SocketAddr::from((address, port)).to_string(),
        Err(_) => format!("{host}:{port}"),
    }
}
