//! The Kubernetes API on the wire: HTTP/1.1 over mutual TLS.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::DuplexStream;

use super::api::{Reply, Request, answer};
use crate::machines::simulated::Connection;
use crate::machines::tls::client_groups;

/// The limit of a real API server.
const LARGEST_BODY: usize = 3 << 20;

pub(in crate::machines) async fn serve(
    connection: Connection,
    stream: DuplexStream,
) -> io::Result<()> {
    let server = connection.step(|state, id| state.guests.get(id)?.api().cloned())?;
    let server = server.ok_or(io::ErrorKind::ConnectionRefused)?;
    let stream = connection
        .acceptor(server.tls.clone(), "http/1.1")?
        .accept(stream)
        .await?;
    let groups = client_groups(stream.get_ref().1);
    let service = service_fn(|request| async {
        let request = read(request, groups.clone()).await?;
        write(connection.step(|state, _| answer(state, &server, &request))?)
    });
    let mut served = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        ended = served.as_mut() => return ended.map_err(io::Error::other),
        () = connection.broken() => served.as_mut().graceful_shutdown(),
    }
    served.await.map_err(io::Error::other)
}

async fn read(
    request: http::Request<Incoming>,
    groups: Option<Vec<String>>,
) -> io::Result<Request> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_BODY)
        .collect()
        .await
        .map_err(io::Error::other)?;
    let content_type = head
        .headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    Ok(Request {
        method: head.method.to_string(),
        target: head
            .uri
            .path_and_query()
            .map(ToString::to_string)
            .unwrap_or_default(),
        content_type: content_type.unwrap_or_default().to_owned(),
        body: body.to_bytes().into(),
        groups,
    })
}

fn write(reply: Reply) -> io::Result<http::Response<Full<Bytes>>> {
    let (content_type, body) = match reply.body {
        Value::String(text) => ("text/plain; charset=utf-8", text),
        object => ("application/json", object.to_string()),
    };
    let response = http::Response::builder()
        .status(reply.status)
        .header(CONTENT_TYPE, content_type);
    response.body(Full::from(body)).map_err(io::Error::other)
}
