//! Calls to the Proxmox VE API.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::multipart::{Form, Part};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::failure::data;
use crate::common::endpoint::Endpoint;
use crate::http::{Http, Method, RequestBuilder, Url, secret_header};
use crate::{Error, Pace, Result};

pub(super) const TOKEN_VARIABLE: &str = "PROXMOX_VE_API_TOKEN";
const ROOT: &str = "/api2/json";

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
    endpoint: Endpoint,
}

impl Api {
    pub(super) fn new(http: Http, endpoint: &str, token: &str) -> Result<Self> {
        let mut base = Url::parse(endpoint).map_err(|error| {
            Error::permanent(format!("provider.proxmox.endpoint is not a URL: {error}"))
        })?;
        let prefix = base.path().trim_end_matches('/').trim_end_matches(ROOT);
        base.set_path(&format!("{prefix}{ROOT}"));
        let authorization = secret_header(&format!("PVEAPIToken={token}"), TOKEN_VARIABLE)?;
        Ok(Self {
            endpoint: Endpoint::new(http, base, authorization),
        })
    }

    pub(super) fn requests(&self) -> u64 {
        self.endpoint.http.requests()
    }

    pub(super) fn pace(&self) -> Pace {
        self.endpoint.http.pace()
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<T> {
        self.endpoint
            .http
            .call(
                || self.endpoint.request(Method::GET, path).query(query),
                |reply| data(&reply),
            )
            .await
    }

    pub(super) async fn post(&self, path: &str, body: &Parameters) -> Result<()> {
        self.write(|| self.endpoint.request(Method::POST, path).form(body))
            .await
    }

    pub(super) async fn put(&self, path: &str, body: &Parameters) -> Result<()> {
        self.write(|| self.endpoint.request(Method::PUT, path).form(body))
            .await
    }

    pub(super) async fn delete(&self, path: &str, query: &[(&str, &str)]) -> Result<()> {
        self.write(|| self.endpoint.request(Method::DELETE, path).query(query))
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
        self.write(|| self.endpoint.request(Method::POST, path).multipart(form()))
            .await
    }

    /// A 200 that holds a task's id says only that the task has started.
    async fn write(&self, request: impl Fn() -> RequestBuilder) -> Result<()> {
        let started: Value = self
            .endpoint
            .http
            .call(request, |reply| data(&reply))
            .await?;
        match started.as_str().filter(|text| text.starts_with("UPID:")) {
            Some(upid) => self.finish(upid).await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;

    use super::*;
    use crate::Connection;
    use crate::http::Trust;

    fn url(endpoint: &str, path: &str) -> Url {
        let http = Http::new(&Connection::default(), Trust::Fingerprint([0; 32])).unwrap();
        let api = Api::new(http, endpoint, "token").unwrap();
        api.endpoint
            .request(Method::GET, path)
            .build()
            .unwrap()
            .url()
            .clone()
    }

    /// Hosts, volumes and tasks are named by the server too, which the cluster file cannot vet.
    #[test]
    fn any_text_stays_one_segment_of_a_path() {
        let (mut random, letters) = (fastrand::Rng::with_seed(1), "a./\\?#%2F@:;&=+ \n\0é");
        let letters: Vec<char> = letters.chars().collect();
        for _ in 0..300 {
            let text: String = (0..random.usize(3..12))
                .map(|_| letters[random.usize(..letters.len())])
                .collect();
            let url = url(
                "https://pve.example:8006",
                &format!("nodes/{}/qemu", segment(&text)),
            );
            let segments = url.path_segments().unwrap();
            let segments: Vec<_> = segments
                .map(|it| percent_decode_str(it).decode_utf8().unwrap())
                .collect();
            assert_eq!(segments, ["api2", "json", "nodes", &text, "qemu"]);
            assert_eq!((url.authority(), url.query()), ("pve.example:8006", None));
        }
    }

    #[test]
    fn the_endpoint_may_be_given_with_the_apis_path() {
        for path in ["", "/", "/api2/json", "/api2/json/", "/?console=kvm"] {
            let url = url(&format!("https://pve.example:8006{path}"), "version");
            assert_eq!(url.path(), "/api2/json/version");
        }
    }
}
