//! Images imported from a VHD, and the storage that they and the bootstrap file pass through.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cx, Link, Managed, Spec};
use crate::azure::arm::{Api, Id};
use crate::azure::blob::Blob;
use crate::azure::document::text;
use crate::azure::mark::Marked;
use crate::azure::vhd;
use crate::{Result, Retention, kind};

const MINIMUM_TLS: &str = "TLS1_2";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct StorageAccount {
    minimum_tls: String,
    public_blobs: bool,
}

impl Default for StorageAccount {
    fn default() -> Self {
        Self {
            minimum_tls: MINIMUM_TLS.to_owned(),
            public_blobs: false,
        }
    }
}

impl Spec for StorageAccount {
    const KIND: &'static str = "storageAccount";
    const API: Api = Api::storage("storageAccounts");

    fn read(document: &Value) -> Self {
        Self {
            minimum_tls: text(document, "/properties/minimumTlsVersion").to_owned(),
            public_blobs: document["properties"]["allowBlobPublicAccess"] == true,
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({
            "kind": "StorageV2",
            "sku": {"name": "Standard_LRS"},
            "properties": {
                "minimumTlsVersion": self.minimum_tls,
                "supportsHttpsTrafficOnly": true,
                "allowBlobPublicAccess": self.public_blobs,
                // The short-lived links that ARM signs for us rest on the account's key.
                "allowSharedKeyAccess": true,
            },
        })
    }

    fn patch(&self) -> Option<Value> {
        Some(json!({"properties": self.document(&Id::default(), &Value::Null)["properties"]}))
    }
}

/// The storage account that OpenShift made for its image registry. It holds users' data.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct RegistryStore {}

impl Spec for RegistryStore {
    const KIND: &'static str = kind::VOLUME;
    const API: Api = StorageAccount::API;
    const RETENTION: Retention = Retention::Data;

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }
}

/// A private container. It holds one blob, which goes with it.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Container {
    pub(in crate::azure) account: Link<StorageAccount>,
}

impl Container {
    pub(in crate::azure) const IGNITION: &str = "ignition";

    pub(in crate::azure) fn all(account: &Id) -> Id {
        account.join("blobServices/default/containers")
    }
}

impl Spec for Container {
    const KIND: &'static str = "container";
    const API: Api = Api::storage("containers");
    const MARKED: Marked = Marked::Parent;

    fn read(document: &Value) -> Self {
        Self {
            account: Link::new(Id::of(document).parent().parent()),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({"properties": {"publicAccess": "None"}})
    }

    fn label(id: &Id) -> String {
        id.label().replacen("/default/", "/", 1)
    }
}

/// A managed image. It serves one region, and its name changes with its source.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct DiskImage {
    #[serde(skip)]
    pub(in crate::azure) import: Option<(String, Link<Container>)>,
}

#[async_trait]
impl Spec for DiskImage {
    const KIND: &'static str = kind::IMAGE;
    const API: Api = Api::compute("images");

    fn read(_document: &Value) -> Self {
        Self { import: None }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({"properties": {"hyperVGeneration": "V2", "storageProfile": {"osDisk": {"osType": "Linux", "osState": "Generalized"}}}})
    }

    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let mut body = wanted.body(found, cx);
        if let Some((source, container)) = &wanted.spec.import {
            let blob = Blob::open(cx.provider(), &container.id, "image.vhd").await?;
            if found.is_null() {
                vhd::import(&cx.provider().publishers, source, &blob).await?;
            }
            body["properties"]["storageProfile"]["osDisk"]["blobUri"] =
                blob.address().as_str().into();
        }
        wanted.put(&body, found, cx).await
    }
}
