//! The Talos Image Factory, and other hosts that disk images are downloaded from.

mod schematic;
pub(crate) mod vhd;

use std::collections::BTreeSet;
use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::clock::Time;
use crate::cloud::{Cloud, Context};
use crate::machines::World;
use crate::wire::{Request, Response};
use crate::{Resource, Service};

/// The id of the schematic without customisation, which the factory always knows.
pub(crate) const PLAIN_SCHEMATIC: &str =
    "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

const PLATFORMS: [&str; 4] = ["azure", "hcloud", "metal", "nocloud"];
const FORMATS: [&str; 4] = ["iso", "qcow2", "raw", "vhd"];
const COMPRESSIONS: [&str; 3] = [".gz", ".xz", ".zst"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Factory {
    pub(crate) schematics: BTreeSet<String>,
    /// Other hosts that run the factory.
    pub(crate) mirrors: BTreeSet<Url>,
    /// Images on other hosts.
    pub(crate) downloads: BTreeSet<Url>,
}

impl Factory {
    pub(crate) fn is_at(&self, host: &str, port: u16) -> bool {
        let is_there =
            |url: &Url| url.host_str() == Some(host) && url.port_or_known_default() == Some(port);
        (host, port) == (Service::Factory.usual_host(), 443)
            || self.mirrors.iter().chain(&self.downloads).any(is_there)
    }

    /// Whether a simulated host could download `url`. Hosts other than the factory have everything.
    pub(crate) fn is_downloadable(&self, url: &str) -> bool {
        let Ok(url) = Url::parse(url) else {
            return false;
        };
        url.host_str() != Some(Service::Factory.usual_host()) || self.has_image(url.path())
    }

    fn has_image(&self, path: &str) -> bool {
        let ["", "image", schematic, version, file] = path.split('/').collect::<Vec<_>>()[..]
        else {
            return false;
        };
        let file = COMPRESSIONS
            .iter()
            .find_map(|suffix| file.strip_suffix(suffix))
            .unwrap_or(file);
        let Some((variant, format)) = file.split_once('.') else {
            return false;
        };
        let Some((platform, architecture)) =
            variant.trim_end_matches("-secureboot").split_once('-')
        else {
            return false;
        };
        (schematic == PLAIN_SCHEMATIC || self.schematics.contains(schematic))
            && version.trim_start_matches('v').starts_with("1.")
            && PLATFORMS.contains(&platform)
            && ["amd64", "arm64"].contains(&architecture)
            && FORMATS.contains(&format)
    }

    fn download(&self, request: &Request) -> Response {
        let url = format!("https://{}{}", request.host(), request.path);
        if !self.has_image(&request.path)
            && self
                .downloads
                .iter()
                .all(|known| known.path() != request.path)
        {
            return Response::text(404, "not found");
        }
        let mut image = vhd::of(&url);
        if url.ends_with(".gz") {
            let mut packed = Vec::new();
            if let Err(error) =
                GzEncoder::new(&*image, Compression::fast()).read_to_end(&mut packed)
            {
                return Response::text(500, error);
            }
            image = packed;
        }
        Response::bytes(200, "application/octet-stream", image)
    }
}

impl Cloud for Factory {
    fn handle(&mut self, request: &Request, _: &mut Context<'_>) -> Response {
        match (request.method.as_str(), request.path.as_str()) {
            ("POST", "/schematics") => match schematic::id(&request.body) {
                Ok(id) => {
                    self.schematics.insert(id.clone());
                    Response::json(201, &json!({"id": id}))
                }
                Err(reason) => Response::text(400, reason),
            },
            ("GET" | "HEAD", path) if path.ends_with(".sha256") => {
                Response::text(402, "checksums are a paid feature")
            }
            ("GET" | "HEAD", _) => self.download(request),
            _ => Response::text(405, "method not allowed"),
        }
    }

    fn advance(&mut self, _: Time) -> bool {
        false
    }

    fn error(&self, status: u16, code: Option<&str>) -> Response {
        Response::text(status, code.unwrap_or("the factory is unavailable"))
    }

    fn resources(&self) -> Vec<Resource> {
        Vec::new()
    }

    fn remove(&mut self, _: &Resource) -> bool {
        false
    }

    fn describe(&self, _: &mut World) {}
}
