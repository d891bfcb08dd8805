//! One HTTP connection to one of the services.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Service;
use crate::hub::{Hub, Outcome};
use crate::wire::{Request, Response};

const LARGEST_BODY: usize = 64 << 20;

pub(super) type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

pub(super) async fn serve(
    hub: Arc<Hub>,
    service: Service,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let answer = service_fn(|request| answer(hub.clone(), service, request));
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), answer)
        .await
        .map_err(io::Error::other)
}

/// An error makes hyper drop the connection without a reply.
async fn answer(
    hub: Arc<Hub>,
    service: Service,
    request: http::Request<Incoming>,
) -> io::Result<http::Response<Body>> {
    let request = read(request).await?;
    // A task of its own, so that a client that hangs up cannot stop a change halfway.
    match tokio::spawn(async move { hub.serve(service, &request).await }).await? {
        Outcome::Reply(response) => Ok(write(response)),
        Outcome::Truncated(response) if !response.body.is_empty() => Ok(truncated(response)),
        Outcome::Truncated(_) | Outcome::Reset => Err(io::ErrorKind::ConnectionReset.into()),
        Outcome::Stall(duration) => {
            tokio::time::sleep(duration).await;
            Err(io::ErrorKind::TimedOut.into())
        }
    }
}

pub(super) async fn read(request: http::Request<Incoming>) -> io::Result<Request> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_BODY)
        .collect()
        .await
        .map_err(io::Error::other)?;
    Ok(Request::new(http::Request::from_parts(
        head,
        body.to_bytes(),
    )))
}

pub(super) fn write(mut response: Response) -> http::Response<Body> {
    if !response.headers.contains_key("content-length") && response.status != 204 {
        response
            .headers
            .insert("content-length", response.body.len().into());
    }
    let body = stream::iter([Ok(Frame::data(response.body))]);
    let mut reply = http::Response::new(StreamBody::new(body.boxed()));
    *reply.status_mut() =
        StatusCode::from_u16(response.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    *reply.headers_mut() = response.headers;
    if let Some(reason) = response
        .reason
        .and_then(|reason| ReasonPhrase::try_from(reason).ok())
    {
        reply.extensions_mut().insert(reason);
    }
    reply
}

fn truncated(response: Response) -> http::Response<Body> {
    let half = response.body.slice(..response.body.len() / 2);
    let reset = stream::once(async {
        // Lets hyper send the first half before it sees the error.
        tokio::task::yield_now().await;
        Err(io::ErrorKind::ConnectionReset.into())
    });
    write(response)
        .map(|_| StreamBody::new(stream::iter([Ok(Frame::data(half))]).chain(reset).boxed()))
}
