//! Reads the Ignition files that `openshift-install` writes.
//!
//! They hold the cluster's keys, so no error quotes their content.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use x509_parser::pem::Pem;

const API_PREFIX: &str = "https://api-int.";

#[derive(Deserialize)]
pub(super) struct Config {
    ignition: Header,
    #[serde(default)]
    storage: Storage,
}

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    config: Includes,
}

#[derive(Default, Deserialize)]
struct Includes {
    #[serde(default)]
    merge: Vec<Resource>,
}

#[derive(Default, Deserialize)]
struct Storage {
    #[serde(default)]
    files: Vec<File>,
}

#[derive(Deserialize)]
struct File {
    path: String,
    #[serde(default)]
    contents: Resource,
}

#[derive(Default, Deserialize)]
struct Resource {
    source: Option<String>,
}

impl File {
    /// The installer embeds every file as a base64 data URL.
    fn bytes(&self) -> Option<Vec<u8>> {
        let (_, encoded) = self.contents.source.as_ref()?.split_once(";base64,")?;
        BASE64_STANDARD.decode(encoded).ok()
    }
}

impl Config {
    /// The embedded file at `path`.
    pub(super) fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.storage
            .files
            .iter()
            .find(|file| file.path == path)?
            .bytes()
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.storage.files.iter().map(|file| file.path.as_str())
    }

    /// The cluster's domain, from the address at which a node asks for its configuration.
    pub(super) fn cluster_domain(&self) -> Option<&str> {
        self.ignition.config.merge.iter().find_map(|include| {
            let (domain, _port) = include
                .source
                .as_ref()?
                .strip_prefix(API_PREFIX)?
                .split_once(':')?;
            Some(domain)
        })
    }

    /// When the first of the installer's certificates expires, in seconds since the Unix epoch.
    /// Trust bundles that the user added lie elsewhere and may well hold expired roots.
    pub(super) fn earliest_expiry(&self) -> Option<i64> {
        let is_certificate = |file: &&File| {
            file.path.starts_with("/opt/openshift/tls/") && file.path.ends_with(".crt")
        };
        let bundles = self
            .storage
            .files
            .iter()
            .filter(is_certificate)
            .filter_map(File::bytes);
        bundles.filter_map(|bundle| earliest_in(&bundle)).min()
    }
}

fn earliest_in(bundle: &[u8]) -> Option<i64> {
    let blocks = Pem::iter_from_buffer(bundle).map_while(Result::ok);
    blocks
        .filter_map(|block| Some(block.parse_x509().ok()?.validity().not_after.timestamp()))
        .min()
}
