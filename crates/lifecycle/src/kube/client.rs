//! Requests to one control plane's Kubernetes API.
//!
//! A dozen calls over a stream that the dialer supplies do not need a generated client, which
//! would also make every program that depends on this crate choose a Kubernetes version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::select_ok;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use keelwright_model::API_PORT;
use keelwright_pki::Certificate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use tokio_rustls::client::TlsStream;

use super::{List, NODES, NodeObject, node_path, object_path};
use crate::reach::Stream;
use crate::reach::{Context, Credentials, Machine, locked};
use crate::{Error, Result};

const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// Room for the Node objects of the largest cluster that a file can describe.
const LARGEST_REPLY: usize = 512 << 20;
/// Of all steps, to one API server. It serves hundreds, but the nodes that join need those.
const REQUESTS_AT_ONCE: usize = 32;

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

type Connection = SendRequest<Full<Bytes>>;

pub(crate) struct Kube<'a> {
    cx: &'a Context,
    server: Machine,
    credentials: Arc<Credentials>,
    idle: Mutex<Vec<Connection>>,
    places: Arc<Semaphore>,
}

/// By control plane.
#[derive(Default)]
struct RequestLimits(std::sync::Mutex<BTreeMap<String, Arc<Semaphore>>>);

struct Reply {
    status: StatusCode,
    body: Bytes,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

impl Context {
    /// The Kubernetes API of one control plane.
    pub(crate) fn kube(&self, server: &Machine) -> Result<Kube<'_>> {
        let places = Arc::clone(
            locked(&self.shared::<RequestLimits>().0)
                .entry(server.name.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_AT_ONCE))),
        );
        Ok(Kube {
            cx: self,
            places,
            server: server.clone(),
            credentials: self.credentials()?,
            idle: Mutex::default(),
        })
    }
}

impl Kube<'_> {
    /// The control plane that is spoken to.
    pub(crate) fn server(&self) -> &Machine {
        &self.server
    }

    /// The certificate that this API server shows.
    pub(crate) async fn certificate(&self) -> Result<Certificate> {
        let secured = tokio::time::timeout(REQUEST_LIMIT, self.secured()).await;
        let secured = secured.map_err(|error| self.lost(error))??;
        let shown = secured
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let shown = shown.ok_or_else(|| self.lost("it showed no certificate"))?;
        Ok(Certificate::from_der(shown)?)
    }

    /// The cluster's Node objects, by name.
    pub(crate) async fn nodes(&self) -> Result<BTreeMap<String, NodeObject>> {
        let nodes: Vec<NodeObject> = self.list(NODES, &[]).await?;
        Ok(nodes
            .into_iter()
            .map(|node| (node.metadata.name.clone(), node))
            .collect())
    }

    pub(crate) async fn node(&self, name: &str) -> Result<Option<NodeObject>> {
        self.get(&node_path(name)).await
    }

    /// When a node's kubelet last said that it lives. Its Ready condition outlasts it by a minute.
    pub(crate) async fn heartbeat(&self, node: &str) -> Result<Value> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
        let lease: Value = self.get(&path).await?.unwrap_or_default();
        Ok(lease["spec"]["renewTime"].clone())
    }

    /// Succeeds if this API server and its etcd are ready to serve.
    pub(crate) async fn ready(&self) -> Result<()> {
        self.call(Method::GET, "/readyz", JSON, Vec::new())
            .await
            .map(drop)
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.call(Method::GET, path, JSON, Vec::new()).await {
            Ok(body) => self.parse(path, &body).map(Some),
            Err(Error::Kubernetes { status: 404, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn text(&self, path: &str) -> Result<String> {
        let body = self.call(Method::GET, path, JSON, Vec::new()).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// The items of a collection. `query` is for selectors.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let path = if query.is_empty() {
            path.to_owned()
        } else {
            format!("{path}?{query}")
        };
        let body = self.call(Method::GET, &path, JSON, Vec::new()).await?;
        Ok(self
            .parse::<List<T>>(&path, &body)?
            .items
            .unwrap_or_default())
    }

    pub(crate) async fn post(&self, path: &str, object: &impl Serialize) -> Result<()> {
        self.call(Method::POST, path, JSON, encode(object)?)
            .await
            .map(drop)
    }

    pub(crate) async fn put(&self, path: &str, object: &impl Serialize) -> Result<()> {
        self.call(Method::PUT, path, JSON, encode(object)?)
            .await
            .map(drop)
    }

    pub(crate) async fn merge(&self, path: &str, patch: &impl Serialize) -> Result<()> {
        self.call(Method::PATCH, path, MERGE_PATCH, encode(patch)?)
            .await
            .map(drop)
    }

    /// Server-side apply, taking over the fields that the object sets.
    pub(crate) async fn apply(&self, object: &Value) -> Result<()> {
        let path = format!(
            "{}?fieldManager=keelwright&force=true",
            object_path(object)?
        );
        self.call(Method::PATCH, &path, APPLY_PATCH, encode(object)?)
            .await
            .map(drop)
    }

    /// Server-side apply of a manifest, which returns the object as it is, or would be, afterwards.
    /// Its manager is its own, or a chart's bare Namespace would take a manifest's labels off.
    pub(crate) async fn apply_manifest(
        &self,
        path: &str,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{path}?fieldManager=keelwright-manifests&force=true{dry_run}");
        let body = self
            .call(Method::PATCH, &path, APPLY_PATCH, encode(object)?)
            .await?;
        self.parse(&path, &body)
    }

    pub(super) fn redacted(&self, text: &str) -> String {
        self.cx.project.redacted(text)
    }

    /// Deletes an object and what it owns. One that is already gone is no error.
    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        let path = format!("{path}?propagationPolicy=Background");
        match self.call(Method::DELETE, &path, JSON, Vec::new()).await {
            Ok(_) | Err(Error::Kubernetes { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Bytes> {
        let request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header(header::HOST, self.credentials.server_name())
            .header(header::ACCEPT, "application/json, */*")
            .header(
                header::USER_AGENT,
                concat!("keelwright/", env!("CARGO_PKG_VERSION")),
            )
            .header(header::CONTENT_TYPE, content_type)
            .body(Full::from(body))
            .map_err(|error| Error::unexpected(format!("the Kubernetes path {path}"), error))?;
        let _place = self.places.acquire().await;
        let reply = tokio::time::timeout(REQUEST_LIMIT, self.exchange(request))
            .await
            .map_err(|e| self.lost(e))??;
        tracing::debug!(server = self.server.name, %method, path, status = reply.status.as_u16(), "kubernetes");
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        let message = match serde_json::from_slice::<Failure>(&reply.body) {
            Ok(failure) => failure.message,
            Err(_) => String::from_utf8_lossy(&reply.body)
                .lines()
                .filter(|line| !line.starts_with("[+]"))
                .take(5)
                .collect::<Vec<_>>()
                .join("; "),
        };
        Err(Error::Kubernetes {
            request: format!("{method} {path}"),
            status: reply.status.as_u16(),
            message: self.cx.project.redacted(&message),
        })
    }

    async fn exchange(&self, request: http::Request<Full<Bytes>>) -> Result<Reply> {
        let mut connection = self.connection().await?;
        let response = connection
            .send_request(request)
            .await
            .map_err(|error| self.lost(error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LARGEST_REPLY)
            .collect()
            .await
            .map_err(|error| self.lost(error))?;
        self.idle.lock().await.push(connection);
        Ok(Reply {
            status,
            body: body.to_bytes(),
        })
    }

    async fn connection(&self) -> Result<Connection> {
        loop {
            let Some(mut idle) = self.idle.lock().await.pop() else {
                break;
            };
            if idle.ready().await.is_ok() {
                return Ok(idle);
            }
        }
        let (connection, driver) = http1::handshake(TokioIo::new(self.secured().await?))
            .await
            .map_err(|error| self.lost(error))?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// At whichever of the server's addresses shows a certificate of this cluster.
    async fn secured(&self) -> Result<TlsStream<Stream>> {
        let open = |address| {
            async move {
                let stream = self.cx.dial_at(&self.server, address, API_PORT).await?;
                let secured = self.credentials.secure(stream).await;
                secured.map_err(|error| self.lost(error))
            }
            .boxed()
        };
        let (first, later) = self.cx.candidate_addresses(&self.server);
        let attempts = [first].into_iter().chain(later).map(open);
        Ok(select_ok(attempts).await?.0)
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, body: &[u8]) -> Result<T> {
        // serde's own message may quote the reply, and the reply may be a Secret.
        serde_json::from_slice(body).map_err(|error| {
            Error::unexpected(
                format!("the reply of {} to {path}", self.server.name),
                format!("{:?} error at column {}", error.classify(), error.column()),
            )
        })
    }

    fn lost(&self, cause: impl ToString) -> Error {
        Error::unreachable(
            &format!("the Kubernetes API of {}", self.server.name),
            cause,
        )
    }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(object).map_err(|error| Error::unexpected("a Kubernetes object", error))
}
