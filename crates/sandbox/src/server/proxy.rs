//! The CONNECT proxy. Every tunnel ends at a stand-in or at the back end; nothing is dialled.

use std::io;
use std::sync::Arc;

use http::Method;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Server, api};
use crate::control;
use crate::wire::Response;

pub(super) async fn serve(server: Arc<Server>, stream: TcpStream) -> io::Result<()> {
    let answer = service_fn(move |request| answer(server.clone(), request));
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), answer);
    connection.with_upgrades().await.map_err(io::Error::other)
}

async fn answer(
    server: Arc<Server>,
    request: http::Request<Incoming>,
) -> io::Result<http::Response<api::Body>> {
    if request.method() != Method::CONNECT {
        return Ok(api::write(
            control::answer(&server.hub, &api::read(request).await?).await,
        ));
    }
    Ok(match tunnel(server, request).await {
        Ok(()) => http::Response::new(api::Body::new(Box::pin(futures::stream::empty()))),
        Err(error) => api::write(Response::text(502, error)),
    })
}

async fn tunnel(server: Arc<Server>, request: http::Request<Incoming>) -> io::Result<()> {
    let target = request.uri().host().zip(request.uri().port_u16());
    let (host, port) = target.ok_or_else(|| io::Error::other("CONNECT needs HOST:PORT"))?;
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let client = async {
        hyper::upgrade::on(request)
            .await
            .map(TokioIo::new)
            .map_err(io::Error::other)
    };
    if let Some(service) = server.hub.service_at(&host, port).await {
        let tls = server.authority.acceptor(&host).map_err(io::Error::other)?;
        let hub = server.hub.clone();
        server
            .spawn(async move { api::serve(hub, service, tls.accept(client.await?).await?).await });
    } else {
        let mut machine = server.hub.connect(&host, port).await?;
        server.spawn(async move {
            tokio::io::copy_bidirectional(&mut client.await?, &mut machine)
                .await
                .map(drop)
        });
    }
    Ok(())
}
