//! The HTTP client that all providers share.
//!
//! It follows no redirect, so a credential goes only where its provider sent it; it bounds the
//! time and size of every reply; and it traces method, host and path, never a query or a header.

mod reply;
mod trust;

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use reqwest::header::HeaderValue;
use reqwest::{Client, ClientBuilder, Proxy, Request};
pub use reqwest::{Method, RequestBuilder, StatusCode, Url};
use tokio::time::Instant;

pub use self::reply::Reply;
pub use self::trust::Trust;
use self::trust::trusting;
use crate::{Connection, Error, ErrorClass, Pace, Result};

const LARGEST_REPLY: usize = 32 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Proxmox drops idle connections after five seconds; reusing one then would lose a write.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a service may keep saying "not now".
const BUSY_PATIENCE: Duration = Duration::from_secs(15 * 60);
const MOST_FAILURES: u32 = 8;

/// A counting, retrying HTTP client. Clones share their connections and their count.
#[derive(Debug, Clone)]
pub struct Http {
    client: Client,
    pace: Pace,
    requests: Arc<AtomicU64>,
}

impl Http {
    /// A client that travels as `connection` says.
    ///
    /// # Errors
    /// If the certificates to trust cannot be read.
    pub fn new(connection: &Connection, trust: Trust) -> Result<Self> {
        Self::build(Client::builder(), connection, trust)
    }

    /// A client for a service on this machine's own link, which the system's proxy must not hear.
    #[cfg(feature = "azure")]
    pub(crate) fn link_local(connection: &Connection) -> Result<Self> {
        Self::build(Client::builder().no_proxy(), connection, Trust::System)
    }

    fn build(builder: ClientBuilder, connection: &Connection, trust: Trust) -> Result<Self> {
        let transport = &connection.transport;
        let trust = transport
            .trusted_roots
            .clone()
            .map_or(trust, |pem| Trust::Roots(pem.into()));
        let mut builder = trusting(builder, trust)?
            .user_agent(concat!("keelwright/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .timeout(connection.pace.deadline(REQUEST_TIMEOUT));
        if let Some(proxy) = transport.proxy {
            builder = builder.proxy(Proxy::all(format!("http://{proxy}")).map_err(unusable)?);
        }
        let client = builder.build().map_err(unusable)?;
        Ok(Self {
            client,
            pace: connection.pace,
            requests: Arc::default(),
        })
    }

    /// Starts a request, to be passed to [`send`](Self::send) or [`call`](Self::call).
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// How many requests have been sent.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// The scale of pauses and deadlines.
    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// Sends a request once.
    ///
    /// # Errors
    /// Only if no whole reply came: any status is `Ok`.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        self.execute(request.build().map_err(unusable)?).await
    }

    /// Sends what `build` makes and has `read` judge the reply, repeating while that is safe:
    /// any request that was refused as busy or never left, and reads whose outcome is uncertain.
    /// A reply's `Retry-After` is obeyed.
    ///
    /// # Errors
    /// The last failure. An uncertain write is the engine's to repeat, after it has looked.
    pub async fn call<T>(
        &self,
        build: impl Fn() -> RequestBuilder,
        read: impl Fn(Reply) -> Result<T>,
    ) -> Result<T> {
        self.persist(build, read, Method::is_safe).await
    }

    /// As [`call`](Self::call), for a request that does no harm when it takes effect twice.
    ///
    /// # Errors
    /// The last failure.
    pub async fn call_idempotent<T>(
        &self,
        build: impl Fn() -> RequestBuilder,
        read: impl Fn(Reply) -> Result<T>,
    ) -> Result<T> {
        self.persist(build, read, |_| true).await
    }

    async fn persist<T>(
        &self,
        build: impl Fn() -> RequestBuilder,
        read: impl Fn(Reply) -> Result<T>,
        is_repeatable: fn(&Method) -> bool,
    ) -> Result<T> {
        let started = Instant::now();
        let (mut attempts, mut failures) = (0, 0);
        loop {
            let request = build().build().map_err(unusable)?;
            let repeatable = is_repeatable(request.method());
            let error = match self.attempt(request, &read).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            attempts += 1;
            failures += u32::from(error.class() != ErrorClass::Busy);
            let again = match error.class() {
                ErrorClass::Busy if started.elapsed() < self.pace.deadline(BUSY_PATIENCE) => true,
                // The engine would otherwise begin the same wait again.
                ErrorClass::Busy => return Err(error.given_up().with_class(ErrorClass::Permanent)),
                ErrorClass::Unreachable => failures < MOST_FAILURES,
                ErrorClass::Uncertain => repeatable && failures < MOST_FAILURES,
                _ => false,
            };
            if !again {
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            self.pace.back_off(attempts, error.retry_after()).await;
        }
    }

    async fn attempt<T>(&self, request: Request, read: impl Fn(Reply) -> Result<T>) -> Result<T> {
        // The engine names the resource that a write was for, but knows nothing of a list.
        let subject = request.method().is_safe().then(|| describe(&request));
        let reply = self.execute(request).await?;
        let (status, asked) = (reply.status, reply.retry_after());
        read(reply).map_err(|mut error| {
            if let Some(pause) = error.retry_after().max(asked) {
                error = error.with_retry_after(pause);
            }
            if status.is_redirection() {
                error = error.with_fix("check the endpoint: no credential follows a redirect");
            }
            match &subject {
                Some(subject) => error.about(subject),
                None => error,
            }
        })
    }

    fn execute(&self, request: Request) -> BoxFuture<'_, Result<Reply>> {
        Box::pin(async move {
            let call = describe(&request);
            self.requests.fetch_add(1, Ordering::Relaxed);
            let started = Instant::now();
            let reply = self.exchange(request, &call).await;
            let milliseconds = started.elapsed().as_millis();
            match &reply {
                Ok(reply) => {
                    let id = reply
                        .header("x-correlation-id")
                        .or(reply.header("x-ms-request-id"));
                    tracing::debug!(status = reply.status.as_u16(), milliseconds, id, "{call}");
                }
                Err(error) => tracing::debug!(milliseconds, "{error}"),
            }
            reply
        })
    }

    async fn exchange(&self, request: Request, call: &str) -> Result<Reply> {
        let failed = |error| transport_error(call, error);
        let mut response = self.client.execute(request).await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                let limit = LARGEST_REPLY >> 20;
                return Err(Error::permanent(format!(
                    "{call}: the reply exceeds {limit} MiB"
                )));
            }
            body.extend_from_slice(&chunk);
        }
        let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
        Ok(Reply {
            status: response.status(),
            reason: reason.map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned()),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }
}

/// A header value that `Debug` output hides; `variable` names where the secret came from.
///
/// # Errors
/// If the value holds characters that a header cannot carry.
pub fn secret_header(value: &str, variable: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::from_str(value).map_err(|_| {
        Error::permanent(format!(
            "{variable} holds a line break or another control character"
        ))
    })?;
    header.set_sensitive(true);
    Ok(header)
}

/// Leaves out the query, which may hold a signature.
fn describe(request: &Request) -> String {
    let url = request.url();
    format!(
        "{} {}{}",
        request.method(),
        url.host_str().unwrap_or_default(),
        url.path()
    )
}

fn unusable(error: reqwest::Error) -> Error {
    Error::permanent(format!(
        "cannot make a request: {}",
        root_cause(&error.without_url())
    ))
}

fn transport_error(call: &str, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = root_cause(&error);
    let message = format!("{call}: {cause}");
    // The TLS error lies under nested I/O errors, which hide it from `source`.
    if cause.contains("invalid peer certificate") {
        Error::permanent(message).with_fix("check the endpoint and the CA or fingerprint to trust")
    } else if error.is_connect() {
        Error::new(ErrorClass::Unreachable, message).with_fix("check the endpoint and the network")
    } else {
        Error::uncertain(message)
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
