//! One blob, reached with a short-lived signature from ARM, so that we never hold the account's key.

use std::time::Duration;

use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::Azure;
use super::arm::Id;
use super::cloud::parse_url;
use super::document::text;
use super::spec::{Spec as _, StorageAccount};
use crate::http::{Http, Method, Reply, Url};
use crate::{Error, ErrorClass, Result};

const SERVICE_VERSION: &str = "2023-11-03";
const WRITE_LIFE: Duration = Duration::from_secs(3 * 60 * 60);

pub(super) struct Blob<'a> {
    azure: &'a Azure,
    account: Id,
    /// `container/name`.
    path: String,
    address: Url,
    writable: Url,
}

impl<'a> Blob<'a> {
    pub(super) async fn open(azure: &'a Azure, container: &Id, name: &str) -> Result<Self> {
        let (account, path) = (
            container.parent().parent(),
            format!("{}/{name}", container.name()),
        );
        let address = parse_url(&format!(
            "https://{}.blob.{}/{path}",
            account.name(),
            azure.cloud.storage
        ))?;
        let mut blob = Self {
            azure,
            account,
            path,
            writable: address.clone(),
            address,
        };
        blob.writable = blob.link("rcw", WRITE_LIFE).await?;
        Ok(blob)
    }

    /// Its address, which opens nothing by itself.
    pub(super) fn address(&self) -> &Url {
        &self.address
    }

    pub(super) fn http(&self) -> &'a Http {
        self.azure.arm.http()
    }

    /// Whether `source` lies in this cloud's blob storage, which Azure can copy from by itself.
    pub(super) fn can_copy(&self, source: &Url) -> bool {
        source
            .host_str()
            .is_some_and(|host| host.ends_with(&format!(".blob.{}", self.azure.cloud.storage)))
    }

    /// A link that lets anyone who has it act on this one blob, over HTTPS, for a while.
    pub(super) async fn link(&self, permissions: &str, life: Duration) -> Result<Url> {
        let expiry = (OffsetDateTime::now_utc() + life)
            .replace_nanosecond(0)
            .ok()
            .and_then(|expiry| expiry.format(&Rfc3339).ok());
        let request = json!({
            "canonicalizedResource": format!("/blob/{}/{}", self.account.name(), self.path),
            "signedResource": "b",
            "signedPermission": permissions,
            "signedProtocol": "https",
            "signedExpiry": expiry,
        });
        let signed = self
            .azure
            .arm
            .post(
                &self.account.join("listServiceSas"),
                StorageAccount::API,
                Some(&request),
            )
            .await?;
        let mut link = self.address.clone();
        link.set_query(Some(text(&signed, "/serviceSasToken")));
        Ok(link)
    }

    /// Creates the blob, or with a `component` changes that part of it.
    pub(super) async fn put(
        &self,
        component: Option<&str>,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply> {
        let mut url = self.writable.clone();
        url.query_pairs_mut()
            .extend_pairs(component.map(|component| ("comp", component)));
        let build = || {
            let request = self
                .http()
                .request(Method::PUT, url.clone())
                .header("x-ms-version", SERVICE_VERSION);
            let request = headers.iter().fold(request, |request, (name, value)| {
                request.header(*name, *value)
            });
            request
                .header("content-length", body.len())
                .body(body.to_vec())
        };
        self.http()
            .call_idempotent(build, |reply| self.judge(reply))
            .await
    }

    /// The reply's headers describe the blob.
    pub(super) async fn head(&self) -> Result<Reply> {
        let build = || {
            self.http()
                .request(Method::HEAD, self.writable.clone())
                .header("x-ms-version", SERVICE_VERSION)
        };
        self.http().call(build, |reply| self.judge(reply)).await
    }

    /// The body of an error may quote the signature, so only its code is passed on.
    fn judge(&self, reply: Reply) -> Result<Reply> {
        if reply.status.is_success() {
            return Ok(reply);
        }
        let code = reply.header("x-ms-error-code").unwrap_or("no code");
        let class = if code == "ServerBusy" {
            ErrorClass::Busy
        } else {
            reply.class()
        };
        Err(
            Error::new(class, format!("{} answered {}", self.address, reply.status))
                .with_code(code)
.with_fix("check that the storage account admits this machine, then run the command again"),
        )
    }
}
