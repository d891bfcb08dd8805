//! Calls to the Proxmox VE API, its tasks, and what its errors mean.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::multipart::{Form, Part};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::http::{Http, Method, Reply, RequestBuilder, Url, secret_header};
use crate::{Error, ErrorClass, Pace, Result};

pub(super) const TOKEN_VARIABLE: &str = "PROXMOX_VE_API_TOKEN";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// A task is noticed at most this fraction of its duration late.
const AGE_PER_INTERVAL: u32 = 10;
const TASK_DEADLINE: Duration = Duration::from_secs(60 * 60);
/// The code of a refusal for want of a privilege.
pub(super) const FORBIDDEN: &str = "HTTP 403";

/// A request's parameters. Booleans are `0` and `1`.
pub(super) type Parameters = BTreeMap<String, String>;

pub(super) fn parameters<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Parameters {
    pairs
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_string()))
        .collect()
}

/// Text as one segment of a path.
pub(super) fn segment(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(super) struct Api {
    http: Http,
    base: Url,
    authorization: HeaderValue,
}

#[derive(Deserialize)]
struct TaskStatus {
    status: String,
    exitstatus: Option<String>,
}

#[derive(Deserialize)]
struct Task {
    upid: String,
    id: Option<Value>,
}

impl Api {
    pub(super) fn new(http: Http, endpoint: &str, token: &str) -> Result<Self> {
        let origin = endpoint
            .trim_end_matches('/')
            .trim_end_matches("/api2/json");
        let base = Url::parse(&format!("{origin}/api2/json")).map_err(|error| {
            Error::permanent(format!("provider.proxmox.endpoint is not a URL: {error}"))
        })?;
        let authorization = secret_header(&format!("PVEAPIToken={token}"), TOKEN_VARIABLE)?;
        Ok(Self {
            http,
            base,
            authorization,
        })
    }

    pub(super) fn requests(&self) -> u64 {
        self.http.requests()
    }

    pub(super) fn pace(&self) -> Pace {
        self.http.pace()
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<T> {
        self.http
            .call(
                || self.request(Method::GET, path).query(query),
                |reply| data(&reply),
            )
            .await
    }

    pub(super) async fn post(&self, path: &str, body: &Parameters) -> Result<()> {
        self.write(|| self.request(Method::POST, path).form(body))
            .await
    }

    pub(super) async fn put(&self, path: &str, body: &Parameters) -> Result<()> {
        self.write(|| self.request(Method::PUT, path).form(body))
            .await
    }

    pub(super) async fn delete(&self, path: &str, query: &[(&str, &str)]) -> Result<()> {
        self.write(|| self.request(Method::DELETE, path).query(query))
            .await
    }

    /// The server reads the fields in this order, and takes no chunked body.
    pub(super) async fn upload_iso(&self, path: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let form = || {
            Form::new()
                .text("content", "iso")
                .text("checksum-algorithm", "sha256")
                .text("checksum", hex::encode(Sha256::digest(bytes)))
                .part(
                    "filename",
                    Part::bytes(bytes.to_vec()).file_name(name.to_owned()),
                )
        };
        self.write(|| self.request(Method::POST, path).multipart(form()))
            .await
    }

    /// Waits until no task on `host` works on a VM that `is_ours` accepts, however they end.
    /// Says whether there was one.
    pub(super) async fn await_tasks(
        &self,
        host: &str,
        is_ours: impl Fn(u32) -> bool,
    ) -> Result<bool> {
        let path = format!("nodes/{}/tasks", segment(host));
        let tasks: Vec<Task> = self
            .get(&path, &[("source", "active"), ("limit", "1000")])
            .await?;
        let mut waited = false;
        for task in tasks {
            let vmid = task
                .id
                .as_ref()
                .and_then(super::site::number)
                .and_then(|id| u32::try_from(id).ok());
            // A console or a backup is a task too, and may stay open for hours.
            let changes_vm = task
                .upid
                .split(':')
                .nth(5)
                .is_some_and(|kind| kind.starts_with("qm") || kind == "resize");
            if changes_vm && vmid.is_some_and(&is_ours) {
                self.exit_status(&task.upid).await?;
                waited = true;
            }
        }
        Ok(waited)
    }

    /// A 200 that holds a task's id says only that the task has started.
    async fn write(&self, request: impl Fn() -> RequestBuilder) -> Result<()> {
        let started: Value = self.http.call(request, |reply| data(&reply)).await?;
        let Some(upid) = started.as_str().filter(|text| text.starts_with("UPID:")) else {
            return Ok(());
        };
        match self.exit_status(upid).await? {
            status if status == "OK" || status.starts_with("WARNINGS") => Ok(()),
            failure => Err(classify(&failure, ErrorClass::Uncertain).with_code(upid)),
        }
    }

    async fn exit_status(&self, upid: &str) -> Result<String> {
        // It runs on the host that its id names, which for an upload is not the one asked.
        let host = upid.split(':').nth(1).unwrap_or_default();
        let path = format!("nodes/{}/tasks/{}/status", segment(host), segment(upid));
        let (pace, started) = (self.pace(), Instant::now());
        while started.elapsed() < pace.deadline(TASK_DEADLINE) {
            let interval =
                (started.elapsed() / AGE_PER_INTERVAL).max(pace.pause(SHORTEST_INTERVAL));
            tokio::time::sleep(interval.min(pace.pause(LONGEST_INTERVAL))).await;
            let task: TaskStatus = self.get(&path, &[]).await?;
            if task.status == "stopped" {
                return Ok(task.exitstatus.unwrap_or_default());
            }
        }
        Err(pace.timed_out(&format!("the task {upid}"), TASK_DEADLINE))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path()));
        self.http
            .request(method, url)
            .header(AUTHORIZATION, self.authorization.clone())
    }
}

fn data<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        data: T,
    }
    #[derive(Default, Deserialize)]
    struct Refusal {
        message: Option<String>,
        errors: Option<BTreeMap<String, String>>,
    }
    if reply.status.is_success() {
        return reply.json::<Envelope<T>>().map(|envelope| envelope.data);
    }
    let refusal: Refusal = reply.json().unwrap_or_default();
    let text = refusal
        .message
        .or(reply.reason.clone())
        .unwrap_or_else(|| reply.status.to_string());
    let details = refusal.errors.into_iter().flatten();
    let text = details.fold(text.trim().to_owned(), |text, (key, why)| {
        format!("{text} {key}: {}", why.trim())
    });
    let error = match reply.status.as_u16() {
        401 => Error::permanent(text).with_fix(format!("check {TOKEN_VARIABLE}")),
        403 => Error::permanent(text).with_fix("grant that privilege to the token and to its user"),
        _ => classify(&text, reply.class()),
    };
    Err(error.with_code(format!("HTTP {}", reply.status.as_u16())))
}

/// Nearly every error is a 500, so its text decides; `otherwise` is for unknown texts.
fn classify(text: &str, otherwise: ErrorClass) -> Error {
    use ErrorClass::{AlreadyExists, Busy, Capacity, NotFound, Permanent};
    const MEANINGS: [(&[&str], ErrorClass, &str); 8] = [
        (
            &[
                "can't lock file",
                "lock request timeout",
                "got no worker upid",
            ],
            Busy,
            "try again later",
        ),
        (
            &["is locked ("],
            Busy,
            "wait for that to end, or have root run `qm unlock`",
        ),
        (
            &["already exists", "refusing to override"],
            AlreadyExists,
            "run the command again",
        ),
        (
            &["does not exist", "no such volume", "No such file"],
            NotFound,
            "run the command again to plan afresh",
        ),
        (
            &[
                "No space left",
                "out of space",
                "insufficient free space",
                "Cannot allocate memory",
            ],
            Capacity,
            "make room on that host",
        ),
        (
            &["protection mode enabled"],
            Permanent,
            "lift the VM's protection",
        ),
        (
            &["no quorum"],
            Permanent,
            "restore the Proxmox cluster's quorum",
        ),
        (
            &[
                "only root can",
                "Permission check failed",
                "404 Not Found",
                "exit code 8",
            ],
            Permanent,
            "put that right, then run the command again",
        ),
    ];
    let meaning = MEANINGS
        .iter()
        .find(|(texts, ..)| texts.iter().any(|known| text.contains(known)));
    let (class, fix) = meaning.map_or(
        (
            otherwise,
            "see the host's task log, then run the command again",
        ),
        |it| (it.1, it.2),
    );
    Error::new(class, text).with_fix(fix)
}
