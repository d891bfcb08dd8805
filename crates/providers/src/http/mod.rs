//! The HTTP client that all providers share.
//!
//! It follows no redirect, so a credential goes only where its provider sent it; it bounds the
//! time and size of every reply; and it traces method, host and path, never a query or a header.

mod pin;

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Client, ClientBuilder, Proxy, Request};
pub use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{Connection, Error, ErrorClass, Pace, Result};

const LARGEST_REPLY: usize = 32 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Proxmox drops idle connections after five seconds; reusing one then would lose a write.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a service may keep saying "not now".
const BUSY_PATIENCE: Duration = Duration::from_secs(15 * 60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10 * 60);
const MOST_FAILURES: u32 = 8;

/// Whose certificates a client accepts, unless the connection's transport overrides it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Trust {
    /// The system's roots.
    #[default]
    System,
    /// Only these PEM certificates.
    Roots(Vec<u8>),
    /// Only the server certificate with this SHA-256 digest.
    Fingerprint([u8; 32]),
}

/// A counting, retrying HTTP client. Clones share their connections and their count.
#[derive(Debug, Clone)]
pub struct Http {
    client: Client,
    pace: Pace,
    requests: Arc<AtomicU64>,
}

/// A whole reply, of any status.
#[derive(Clone)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub status: StatusCode,
    /// The status line's text, where it is not the usual one for the code.
    pub reason: Option<String>,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
}

impl Http {
    /// A client that travels as `connection` says.
    ///
    /// # Errors
    /// If the certificates to trust cannot be read.
    pub fn new(connection: &Connection, trust: Trust) -> Result<Self> {
        let transport = &connection.transport;
        let trust = transport
            .trusted_roots
            .clone()
            .map_or(trust, |pem| Trust::Roots(pem.into()));
        let mut builder = trusting(Client::builder(), trust)?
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
            let error = match self.execute(request).await.and_then(&read) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            attempts += 1;
            failures += u32::from(error.class() != ErrorClass::Busy);
            let again = match error.class() {
                ErrorClass::Busy if started.elapsed() < self.pace.deadline(BUSY_PATIENCE) => true,
                // The engine would otherwise begin the same wait again.
                ErrorClass::Busy => return Err(error.with_class(ErrorClass::Permanent)),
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

    async fn execute(&self, request: Request) -> Result<Reply> {
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let call = format!("{} {host}{}", request.method(), request.url().path());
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

impl Reply {
    /// A header's value, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The pause asked for in `Retry-After`, within reason.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.header(RETRY_AFTER.as_str())?.trim().parse().ok()?;
        Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
    }

    /// The body as JSON.
    ///
    /// # Errors
    /// An uncertain one, since the body may have been cut short.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Error::uncertain(format!("the reply cannot be read: {error}")))
    }

    /// The class that the status alone suggests, for replies with no error code of their own.
    pub fn class(&self) -> ErrorClass {
        match self.status.as_u16() {
            404 => ErrorClass::NotFound,
            429 => ErrorClass::Busy,
            408 | 500 | 502..=599 => ErrorClass::Uncertain,
            _ => ErrorClass::Permanent,
        }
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

fn trusting(builder: ClientBuilder, trust: Trust) -> Result<ClientBuilder> {
    match trust {
        Trust::System => Ok(builder),
        Trust::Fingerprint(digest) => Ok(builder.tls_backend_preconfigured(pin::config(digest)?)),
        Trust::Roots(pem) => match Certificate::from_pem_bundle(&pem) {
            Ok(roots) if !roots.is_empty() => Ok(builder.tls_certs_only(roots)),
            _ => Err(Error::permanent("the CA file holds no PEM certificate")),
        },
    }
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
