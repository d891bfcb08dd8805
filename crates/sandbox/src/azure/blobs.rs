//! The blob service. Of a page blob it keeps only what shows whether it is a disk image.

use std::collections::BTreeMap;

use http::HeaderName;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::error::ArmError;
use super::storage::{is_metadata_key, is_signed};
use super::store::Entry;
use super::{Call, Tenant};
use crate::clock::Time;
use crate::factory::vhd;
use crate::json::Document;
use crate::wire::{Request, Response};

const PAGE: u64 = 512;
const LARGEST_PAGE_WRITE: usize = 4 << 20;
const METADATA: &str = "x-ms-meta-";

/// A status and an error code.
type Refusal = (u16, &'static str);
const BAD_HEADER: Refusal = (400, "InvalidHeaderValue");
const BAD_RANGE: Refusal = (416, "InvalidPageRange");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Blob {
    size: u64,
    metadata: BTreeMap<String, String>,
    /// A block blob's content; `None` for a page blob.
    text: Option<String>,
    /// The URL that the first page names.
    source: Option<String>,
    /// Where a VHD's footer was last written.
    footer: Option<u64>,
    /// When a copy from another account ends.
    copied: Option<Time>,
}

fn error(status: u16, code: &str) -> Response {
    let body = format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>{code}</Code><Message>{code}</Message></Error>"
    );
    Response::bytes(status, "application/xml", body).with("x-ms-error-code", code)
}

fn metadata(request: &Request) -> Result<BTreeMap<String, String>, Refusal> {
    let pairs = request.headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix(METADATA)?, value.to_str().ok()?))
    });
    pairs
        .map(|(key, value)| {
            is_metadata_key(key)
                .then(|| (key.to_owned(), value.to_owned()))
                .ok_or((400, "InvalidMetadata"))
        })
        .collect()
}

fn page_blob_size(request: &Request) -> Result<u64, Refusal> {
    let size = request
        .header("x-ms-blob-content-length")
        .and_then(|size| size.parse().ok());
    size.filter(|size| size % PAGE == 0).ok_or(BAD_HEADER)
}

impl Blob {
    fn new(call: &Call<'_, '_>) -> Result<Self, Refusal> {
        let request = call.request;
        let blob = Self {
            metadata: metadata(request)?,
            ..Self::default()
        };
        match (
            request.header("x-ms-copy-source"),
            request.header("x-ms-blob-type"),
        ) {
            (Some(source), _) => Ok(Self {
                size: vhd::SIZE,
                source: source.split('?').next().map(str::to_owned),
                footer: Some(vhd::SIZE - PAGE),
                copied: Some(call.context.due()),
                ..blob
            }),
            (None, Some("PageBlob")) if request.body.is_empty() => Ok(Self {
                size: page_blob_size(request)?,
                ..blob
            }),
            (None, Some("BlockBlob")) => Ok(Self {
                size: request.body.len() as u64,
                text: Some(String::from_utf8_lossy(&request.body).into_owned()),
                ..blob
            }),
            _ => Err(BAD_HEADER),
        }
    }

    /// Where the image came from, if this is a whole fixed VHD.
    pub(super) fn disk_image(&self, now: Time) -> Option<&str> {
        let disk_size = self.size.checked_sub(PAGE)?;
        let is_whole = self.footer == Some(disk_size)
            && disk_size % (1 << 20) == 0
            && self.copied.is_none_or(|end| end <= now);
        self.source.as_deref().filter(|_| is_whole)
    }

    pub(super) fn is_paged(&self) -> bool {
        self.text.is_none()
    }

    fn write_pages(&mut self, request: &Request) -> Result<(), Refusal> {
        let range = request
            .header("x-ms-range")
            .or(request.header("range"))
            .and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let (first, last): (u64, u64) = range
            .and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()))
            .ok_or(BAD_HEADER)?;
        if !self.is_paged() || request.header("x-ms-page-write") != Some("update") {
            return Err(BAD_HEADER);
        }
        if request.body.len() > LARGEST_PAGE_WRITE {
            return Err((413, "RequestBodyTooLarge"));
        }
        let length = request.body.len() as u64;
        if first % PAGE != 0
            || !length.is_multiple_of(PAGE)
            || last >= self.size
            || (last + 1).checked_sub(first) != Some(length)
        {
            return Err(BAD_RANGE);
        }
        if first == 0 {
            self.source = vhd::source(&request.body);
        }
        let mut pages = request
            .body
            .chunks(PAGE as usize)
            .zip((first..).step_by(PAGE as usize));
        self.footer = pages
            .find(|(page, _)| page.starts_with(vhd::COOKIE))
            .map(|(_, offset)| offset)
            .or(self.footer);
        Ok(())
    }

    fn describe(&self, now: Time) -> Response {
        let mut response = Response::bytes(
            200,
            "application/octet-stream",
            self.text.clone().unwrap_or_default(),
        )
        .with(
            "x-ms-blob-type",
            if self.is_paged() {
                "PageBlob"
            } else {
                "BlockBlob"
            },
        )
        .with("content-length", self.size);
        let metadata = self.metadata.iter().filter_map(|(key, value)| {
            Some((
                HeaderName::try_from(format!("{METADATA}{key}")).ok()?,
                value.parse().ok()?,
            ))
        });
        response
            .headers
            .extend::<Vec<(HeaderName, _)>>(metadata.collect());
        match self.copied {
            Some(end) => response.with(
                "x-ms-copy-status",
                if end <= now { "success" } else { "pending" },
            ),
            None => response,
        }
    }
}

/// Where a URL points to.
struct Place<'a> {
    account: &'a Entry,
    container: &'a str,
    name: &'a str,
}

impl Place<'_> {
    fn container_key(&self) -> String {
        format!(
            "{}/blobservices/default/containers/{}",
            self.account.body.text("id").to_lowercase(),
            self.container
        )
    }

    fn key(&self) -> String {
        format!("{}/{}", self.container_key(), self.name)
    }
}

impl Tenant {
    fn place<'a>(&'a self, host: &str, path: &'a str) -> Option<Place<'a>> {
        let (container, name) = path.strip_prefix('/')?.split_once('/')?;
        Some(Place {
            account: self.account(host.split_once(".blob.")?.0)?,
            container,
            name,
        })
    }

    /// The account's document and the blob.
    pub(super) fn blob_at(&self, url: &str) -> Option<(&Value, &Blob)> {
        let url = Url::parse(url).ok()?;
        let key = self.place(url.host_str()?, url.path())?.key();
        Some((
            self.find(&super::id::top_level(&key)),
            self.blobs.get(&key)?,
        ))
    }

    /// The blob that an Ignition file names as its replacement, if it names one, as a guest could read it.
    pub(super) fn follow_pointer(
        &self,
        custom_data: &str,
        now: Time,
    ) -> Result<Option<String>, ArmError> {
        let ignition: Value = serde_json::from_str(custom_data).unwrap_or_default();
        let url = Url::parse(ignition.text("ignition/config/replace/source")).ok();
        let Some((url, host)) = url
            .as_ref()
            .and_then(|url| Some((url, url.host_str().filter(|host| host.contains(".blob."))?)))
        else {
            return Ok(None);
        };
        let is_open = |place: &Place<'_>| {
            is_signed(
                place.account,
                url.query().unwrap_or_default(),
                place.container,
                place.name,
                "r",
                now,
            )
        };
        let text = self
            .place(host, url.path())
            .filter(is_open)
            .and_then(|place| self.blobs.get(&place.key())?.text.clone());
        text.map(Some).ok_or_else(|| {
            ArmError::new(
                409,
                "OSProvisioningTimedOut",
                "OS provisioning did not finish in the allotted time.",
            )
        })
    }

    pub(super) fn serve_blob(&mut self, call: &Call<'_, '_>) -> Response {
        self.route_blob(call)
            .unwrap_or_else(|(status, code)| error(status, code))
    }

    fn route_blob(&mut self, call: &Call<'_, '_>) -> Result<Response, Refusal> {
        let (request, now) = (call.request, call.context.now);
        let place = self
            .place(request.host(), &request.path)
            .ok_or((404, "ResourceNotFound"))?;
        let (method, operation) = (request.method.as_str(), request.parameter("comp"));
        let wanted = match (method, operation) {
            ("PUT", None) => "cw",
            ("PUT", _) => "w",
            ("DELETE", _) => "d",
            _ => "r",
        };
        if !is_signed(
            place.account,
            &request.raw_query,
            place.container,
            place.name,
            wanted,
            now,
        ) {
            return Err((403, "AuthenticationFailed"));
        }
        self.entry(&place.container_key())
            .ok_or((404, "ContainerNotFound"))?;
        let key = place.key();
        if method == "PUT" && request.header("content-length").is_none() {
            return Err((411, "MissingContentLengthHeader"));
        }
        if (method, operation) == ("PUT", None) {
            let blob = Blob::new(call)?;
            let response = if blob.copied.is_some() {
                Response::empty(202).with("x-ms-copy-status", "pending")
            } else {
                Response::empty(201)
            };
            self.blobs.insert(key, blob);
            return Ok(response);
        }
        let blob = self.blobs.get_mut(&key).ok_or((404, "BlobNotFound"))?;
        match (method, operation) {
            ("HEAD", _) => return Ok(blob.describe(now)),
            ("GET", None) if !blob.is_paged() => return Ok(blob.describe(now)),
            ("PUT", Some("page")) => {
                return blob.write_pages(request).map(|()| Response::empty(201));
            }
            ("PUT", Some("properties")) if blob.is_paged() => blob.size = page_blob_size(request)?,
            ("PUT", Some("metadata")) => blob.metadata = metadata(request)?,
            ("DELETE", None) => drop(self.blobs.remove(&key)),
            _ => return Err((400, "UnsupportedQueryParameter")),
        }
        Ok(Response::empty(if method == "DELETE" { 202 } else { 200 }))
    }
}
