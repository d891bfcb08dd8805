//! Commands to the process that serves a sandbox, from itself or from another.

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::TcpStream;

use crate::fixtures::Fixtures;
use crate::hub::Hub;
use crate::server::Address;
use crate::wire::{Request, Response};
use crate::{Error, Faults, Resource, Service};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Command {
    Furnish(Box<Fixtures>),
    Resources,
    Remove(Resource),
    Violations,
    AutoscalerFailure,
    UserData,
    SetFaults(Faults),
    Call {
        service: Service,
        method: String,
        target: String,
        body: Value,
    },
}

/// Runs a command that came in on the proxy's port.
pub(crate) async fn answer(hub: &Hub, request: &Request) -> Response {
    if request.path.strip_prefix("/control/") != Some(&hub.key) {
        return Response::text(405, "the sandbox's proxy answers only CONNECT");
    }
    let command = match serde_json::from_slice(&request.body) {
        Ok(command) => command,
        Err(error) => return Response::text(400, error),
    };
    match hub.run(command).await {
        Ok(result) => Response::json(200, &result),
        Err(error) => Response::text(500, error),
    }
}

/// Has the process at `address` run a command.
pub(crate) fn send<'a>(
    address: &'a Address,
    command: &'a Command,
) -> BoxFuture<'a, Result<Value, Error>> {
    Box::pin(async move {
        let exchange = async {
            let stream = TokioIo::new(TcpStream::connect(address.proxy).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            let body = Full::new(Bytes::from(serde_json::to_vec(command)?));
            let request = http::Request::post(format!("/control/{}", address.key)).body(body)?;
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            if !head.status.is_success() {
                return Err(String::from_utf8_lossy(&body).into());
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(serde_json::from_slice(&body)?)
        };
        exchange
            .await
            .map_err(|error| Error::Owner(error.to_string()))
    })
}
