//! The Talos API on the wire: gRPC over mutual TLS, and the passing on of calls to other nodes.

use std::convert::Infallible;
use std::io;
use std::pin::pin;

use bytes::{Buf, BufMut, Bytes};
use futures::stream::{self, Iter};
use http::HeaderMap;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::DuplexStream;
use tonic::Status;

use super::calls::{Call, Reply, answer};
use super::messages::{Metadata, Replies, Routed};
use super::services::configured;
use super::{PORT, hostname, serving};
use crate::machines::network::Origin;
use crate::machines::simulated::Connection;
use crate::machines::state::State;
use crate::machines::tls::client_groups;

const LARGEST_REQUEST: usize = 64 << 20;

type Body = StreamBody<Iter<std::vec::IntoIter<Result<Frame<Bytes>, Infallible>>>>;

pub(in crate::machines) async fn serve(
    connection: Connection,
    stream: DuplexStream,
) -> io::Result<()> {
    let tls = connection.step(|state, id| serving(state.guests.get(id)?))?;
    let stream = connection
        .acceptor(tls.ok_or(io::ErrorKind::ConnectionRefused)?, "h2")?
        .accept(stream)
        .await?;
    let (roles, handler) = (
        client_groups(stream.get_ref().1).unwrap_or_default(),
        connection.clone(),
    );
    let service = service_fn(move |request| handle(handler.clone(), roles.clone(), request));
    let mut served = pin!(
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        ended = served.as_mut() => return ended.map_err(io::Error::other),
        () = connection.broken() => served.as_mut().graceful_shutdown(),
    }
    served.await.map_err(io::Error::other)
}

async fn handle(
    connection: Connection,
    roles: Vec<String>,
    request: http::Request<Incoming>,
) -> io::Result<http::Response<Body>> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_REQUEST)
        .collect()
        .await
        .map_err(io::Error::other)?
        .to_bytes();
    let outcome = unframe(body).and_then(|messages| {
        let call = Call {
            method: head.uri.path(),
            messages,
            roles,
        };
        let routed = connection.step(|state, id| route(state, id, &head.headers, &call));
        routed.map_err(|error| Status::unavailable(error.to_string()))?
    });
    let (messages, status) = match outcome {
        Ok(messages) => (messages, Status::ok("")),
        Err(status) => (Vec::new(), status),
    };
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers).map_err(io::Error::other)?;
    let frames = messages
        .iter()
        .map(|message| Frame::data(frame(message)))
        .chain([Frame::trailers(trailers)]);
    let body = StreamBody::new(stream::iter(frames.map(Ok).collect::<Vec<_>>()));
    http::Response::builder()
        .header(http::header::CONTENT_TYPE, "application/grpc")
        .body(body)
        .map_err(io::Error::other)
}

fn unframe(mut body: Bytes) -> Result<Vec<Bytes>, Status> {
    let mut messages = Vec::new();
    while body.has_remaining() {
        let uncompressed = body.try_get_u8() == Ok(0);
        let length = body
            .try_get_u32()
            .ok()
            .and_then(|length| usize::try_from(length).ok());
        let length = length.filter(|length| uncompressed && *length <= body.len());
        messages.push(body.split_to(
            length.ok_or_else(|| Status::internal("a compressed or truncated message"))?,
        ));
    }
    Ok(messages)
}

fn frame(message: &[u8]) -> Bytes {
    let mut framed = vec![0];
    framed.put_u32(u32::try_from(message.len()).unwrap_or(u32::MAX));
    framed.put_slice(message);
    framed.into()
}

/// Runs a call here, on the one `node`, or on each of the `nodes`, and returns its messages.
fn route(
    state: &mut State,
    id: &str,
    headers: &HeaderMap,
    call: &Call<'_>,
) -> Result<Vec<Vec<u8>>, Status> {
    let named = |header| {
        let values = headers
            .get_all(header)
            .iter()
            .filter_map(|value| value.to_str().ok());
        values
            .flat_map(|value| value.split(','))
            .collect::<Vec<_>>()
    };
    let mut run_on =
        |node: &str| target(state, id, node).and_then(|target| answer(state, &target, call));
    let messages = match (&named("node")[..], &named("nodes")[..]) {
        ([node, ..], _) => run_on(node)?,
        ([], []) => run_on("localhost")?,
        ([], [node]) => from_node(node, run_on(node)?),
        ([], nodes) => nodes
            .iter()
            .flat_map(|node| {
                run_on(node).map_or_else(
                    |status| failure_of(node, &status),
                    |reply| from_node(node, reply),
                )
            })
            .collect(),
    };
    Ok(if call.has_one_reply() {
        vec![Replies { messages }.encode_to_vec()]
    } else {
        messages
    })
}

fn routed(node: &str, error: &str) -> Vec<u8> {
    Routed {
        metadata: Some(Metadata {
            hostname: node.to_owned(),
            error: error.to_owned(),
        }),
    }
    .encode_to_vec()
}

fn from_node(node: &str, reply: Reply) -> Reply {
    reply
        .into_iter()
        .map(|message| [routed(node, ""), message].concat())
        .collect()
}

fn failure_of(node: &str, status: &Status) -> Reply {
    vec![routed(node, status.message())]
}

/// The id of the machine that a node's address stands for. Only a control plane passes calls on.
fn target(state: &State, id: &str, node: &str) -> Result<String, Status> {
    let Some((own, config)) = configured(state, id) else {
        return Ok(id.to_owned());
    };
    let node = node.strip_suffix(&format!(":{PORT}")).unwrap_or(node);
    if node == hostname(own) {
        return Ok(id.to_owned());
    }
    let (guest, _) = state
        .route(Origin::Machine(id), node, PORT)
        .map_err(|error| Status::unavailable(error.to_string()))?;
    match configured(state, &guest.spec.id) {
        _ if guest.spec.id == id => Ok(id.to_owned()),
        _ if config.control_plane.is_none() => {
            Err(Status::permission_denied("no request forwarding"))
        }
        Some((_, other)) if other.os_authority.certificate == config.os_authority.certificate => {
            Ok(guest.spec.id.clone())
        }
        _ => Err(Status::unavailable(
            "x509: certificate signed by unknown authority",
        )),
    }
}
