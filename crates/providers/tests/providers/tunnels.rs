//! A proxy on loopback that answers every tunnel itself, whatever host it is asked for.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::serve::Listener;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

struct Tunnels {
    listener: TcpListener,
    acceptor: TlsAcceptor,
}

type Tunnel = TlsStream<BufReader<TcpStream>>;

impl Tunnels {
    async fn open(&self) -> io::Result<(Tunnel, SocketAddr)> {
        let (stream, peer) = self.listener.accept().await?;
        stream.set_nodelay(true)?;
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        // The proxy ends here, and with it the test that was waiting for an answer.
        assert!(head.starts_with("CONNECT "), "sent in the clear: {head}");
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        Ok((self.acceptor.accept(stream).await?, peer))
    }
}

impl Listener for Tunnels {
    type Io = Tunnel;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Tunnel, SocketAddr) {
        loop {
            if let Ok(tunnel) = self.open().await {
                return tunnel;
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Serves `routes` under a self-signed certificate for `hosts`.
pub(crate) async fn serve(hosts: &[&str], routes: Router) -> (SocketAddr, rcgen::Certificate) {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let made = rcgen::generate_simple_self_signed(hosts).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into());
    let tunnels = Tunnels {
        listener: TcpListener::bind("127.0.0.1:0").await.unwrap(),
        acceptor: TlsAcceptor::from(Arc::new(config.unwrap())),
    };
    let address = tunnels.local_addr().unwrap();
    tokio::spawn(axum::serve(tunnels, routes).into_future());
    (address, made.cert)
}
