//! Files on the image storage: downloaded disk images, and each machine's cloud-init ISO.

use std::io::Cursor;

use async_trait::async_trait;
use hadris_iso::joliet::JolietLevel;
use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use serde::Serialize;
use serde_json::json;

use super::api::parameters;
use super::site::Storage;
use super::{Cx, Proxmox};
use crate::common::images::split_pin;
use crate::{BootData, Error, Found, Owner, Resource, Result, Retention, kind};

/// How the names of our files start.
pub(super) const PREFIX: &str = "keelwright-";
/// Twice what Talos 1.12.0 needs before it looks for a file system.
const SMALLEST_ISO: usize = 128 << 10;

/// A disk image that the host downloads, once for each place that needs it.
#[derive(Clone, Serialize)]
pub(super) struct Download {
    #[serde(skip)]
    pub(super) storage: Storage,
    #[serde(skip)]
    pub(super) url: String,
    pub(super) file: String,
}

impl Download {
    pub(super) fn name(&self) -> String {
        format!("{}/{}", self.storage.place(), self.file)
    }

    pub(super) fn volume(&self) -> String {
        format!("{}:import/{}", self.storage.name, self.file)
    }
}

#[async_trait]
impl Resource for Download {
    type Provider = Proxmox;
    /// The volume's id.
    type Output = String;
    const KIND: &'static str = kind::IMAGE;
    const RETENTION: Retention = Retention::Cache;

    async fn create(&self, cx: &Cx<'_>) -> Result<String> {
        let publishers = &cx.provider().publishers;
        let checksum = match publishers.checksum(&self.url).await? {
            Some(checksum) => checksum,
            // The host would follow a redirect to plain HTTP, so it must get the bytes that we get.
            None => publishers.open(&self.url, None).await?.verify().await?,
        };
        let body = parameters([
            ("content", &"import"),
            ("url", &split_pin(&self.url).0),
            ("checksum-algorithm", &checksum.algorithm()),
            ("checksum", &checksum.hex()),
            ("filename", &self.file),
        ]);
        cx.provider()
            .api
            .post(&format!("{}/download-url", self.storage.path()), &body)
            .await?;
        Ok(self.volume())
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<String> {
        Ok(found.output.clone())
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        found
            .spec
            .storage
            .remove(&cx.provider().api, &found.output)
            .await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        let Some(spec) = cx.spec::<Self>() else {
            return Ok(None);
        };
        let exists = spec
            .storage
            .contents(&cx.provider().api)
            .await?
            .contains_key(&spec.volume());
        Ok(exists.then(|| Found {
            output: spec.volume(),
            spec,
        }))
    }
}

/// A machine's cloud-init ISO. Its machine uploads and removes it; it is a resource of its own
/// only so that one left by an interrupted run is cleaned up.
#[derive(Clone, Serialize)]
pub(super) struct Seed {
    #[serde(skip)]
    storage: Storage,
    file: String,
}

impl Seed {
    pub(super) fn new(storage: Storage, owner: &Owner, machine: &str) -> Self {
        Self {
            storage,
            file: format!("{PREFIX}{}-{machine}.iso", owner.id),
        }
    }

    /// The machine that the volume with this id is the seed of.
    pub(super) fn machine_of<'a>(volume: &'a str, owner: &Owner) -> Option<&'a str> {
        let file = volume.split_once(":iso/")?.1;
        file.strip_prefix(PREFIX)?
            .strip_prefix(&owner.id)?
            .strip_prefix('-')?
            .strip_suffix(".iso")
    }

    pub(super) fn name(&self) -> String {
        format!("{}/{}", self.storage.place(), self.file)
    }

    pub(super) fn volume(&self) -> String {
        format!("{}:iso/{}", self.storage.name, self.file)
    }

    pub(super) async fn exists(&self, cx: &Cx<'_>) -> Result<bool> {
        Ok(self
            .storage
            .contents(&cx.provider().api)
            .await?
            .contains_key(&self.volume()))
    }

    /// Whether it was there when the inventory was taken.
    pub(super) fn was_listed(&self, cx: &Cx<'_>) -> Result<bool> {
        let listing = cx.provider().listing.get()?;
        Ok(listing.size_of(&self.storage, &self.volume()).is_some())
    }

    pub(super) async fn upload(&self, machine: &str, cx: &Cx<'_>) -> Result<()> {
        let iso = build(&cx.owner(), machine, cx.boot_data(machine).await?)?;
        cx.provider()
            .api
            .upload_iso(&format!("{}/upload", self.storage.path()), &self.file, &iso)
            .await
    }

    pub(super) async fn remove(&self, cx: &Cx<'_>) -> Result<()> {
        self.storage
            .remove(&cx.provider().api, &self.volume())
            .await
    }
}

#[async_trait]
impl Resource for Seed {
    type Provider = Proxmox;
    type Output = ();
    const KIND: &'static str = "seed";

    async fn create(&self, _cx: &Cx<'_>) -> Result<()> {
        Err(Error::permanent("a seed is made only by its machine"))
    }

    async fn update(&self, _found: &Found<Self>, _cx: &Cx<'_>) -> Result<()> {
        Ok(())
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        found.spec.remove(cx).await
    }

    async fn find(_cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        // Its name is all there is to know, and a delete that is repeated says "not found".
        Ok(None)
    }
}

/// A NoCloud volume. Plain ISO 9660 names cannot spell `user-data`; Rock Ridge and Joliet can.
fn build(owner: &Owner, machine: &str, boot: BootData) -> Result<Vec<u8>> {
    let meta_data = json!({
        "instance-id": format!("{}-{machine}", owner.id),
        "local-hostname": machine,
        "hostname": machine,
    });
    let mut entries = vec![
        InputEntry::file("meta-data", meta_data.to_string().into_bytes()),
        InputEntry::file("user-data", boot.user_data),
    ];
    entries.extend(
        boot.network_config
            .map(|config| InputEntry::file("network-config", config)),
    );
    let options = IsoFormatOptions {
        volume_name: "cidata".to_owned(),
        sector_size: 2048,
        path_separator: PathSeparator::ForwardSlash,
        features: CreationFeatures {
            joliet: Some(JolietLevel::Level3),
            ..CreationFeatures::rock_ridge()
        },
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        strict_charset: false,
    };
    let mut iso = Cursor::new(Vec::new());
    IsoImageWriter::create(
        &mut iso,
        InputTree::new(PathSeparator::ForwardSlash, entries),
        options,
    )
    .map_err(|error| Error::permanent(format!("cannot build its cloud-init ISO: {error}")))?;
    let mut iso = iso.into_inner();
    iso.resize(iso.len().max(SMALLEST_ISO), 0);
    Ok(iso)
}
