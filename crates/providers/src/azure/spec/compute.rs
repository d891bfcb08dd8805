//! Availability sets and managed disks.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cx, Hardening, Managed, Spec, zone_of};
use crate::azure::arm::{Api, Id};
use crate::azure::document::{number, text};
use crate::{Effect, Result, Retention, kind};

const UPDATE_DOMAINS: u64 = 5;

#[derive(Clone, Serialize)]
pub(in crate::azure) struct AvailabilitySet {}

#[async_trait]
impl Spec for AvailabilitySet {
    const KIND: &'static str = "availabilitySet";
    const API: Api = Api::compute("availabilitySets");

    fn read(_document: &Value) -> Self {
        Self {}
    }

    /// The numbers of domains are fixed at creation.
    fn document(&self, _id: &Id, found: &Value) -> Value {
        let properties = &found["properties"];
        json!({
            "sku": {"name": "Aligned"},
            "properties": {
                "platformFaultDomainCount": properties["platformFaultDomainCount"],
                "platformUpdateDomainCount": properties["platformUpdateDomainCount"].as_u64().unwrap_or(UPDATE_DOMAINS),
            },
        })
    }

    fn patch(&self) -> Option<Value> {
        Some(json!({}))
    }

    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let mut body = wanted.body(found, cx);
        if found.is_null() {
            let catalogue = cx.provider().catalogue(wanted.region()).await?;
            body["properties"]["platformFaultDomainCount"] = catalogue.fault_domains().into();
        }
        wanted.put(&body, found, cx).await
    }
}

/// A data disk.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Disk {
    #[serde(rename = "size")]
    pub(in crate::azure) gibibytes: u64,
    #[serde(rename = "type")]
    pub(in crate::azure) sku: String,
    pub(in crate::azure) zone: Option<String>,
    #[serde(flatten)]
    pub(in crate::azure) hardening: Hardening,
}

#[async_trait]
impl Spec for Disk {
    const KIND: &'static str = kind::VOLUME;
    const API: Api = Api::new("Microsoft.Compute", "disks", "2025-01-02");
    const RETENTION: Retention = Retention::Data;

    fn read(document: &Value) -> Self {
        Self {
            gibibytes: number(document, "/properties/diskSizeGB"),
            sku: text(document, "/sku/name").to_owned(),
            zone: zone_of(document),
            hardening: Hardening::read(document, "/properties/encryption/diskEncryptionSetId"),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        let (hardening, asked) = self.hardening.tag();
        json!({
            "tags": {hardening: asked},
            "sku": {"name": self.sku},
            "zones": self.zone.as_ref().map(|zone| [zone]),
            "properties": {"creationData": {"createOption": "Empty"}, "diskSizeGB": self.gibibytes},
        })
    }

    fn patch(&self) -> Option<Value> {
        Some(json!({"properties": {"diskSizeGB": self.gibibytes}}))
    }

    fn effect(&self, field: &str, found: &Self) -> Option<Effect> {
        match field {
            "size" if self.gibibytes < found.gibibytes => Some(Effect::Refuse(
                "a disk cannot shrink; add a smaller one under another name",
            )),
            "type" => Some(Effect::Refuse(
                "add a volume of the new type under another name, and copy the data",
            )),
            "zone" => Some(Effect::Replace),
            _ if self.hardening.is_of_others(field, &found.hardening) => Some(Effect::Ignore),
            "diskEncryptionSet" => Some(Effect::Refuse(
                "Azure changes a disk's key only while no machine runs with it; deallocate the machine and run `az disk update`, or make a new pool and copy the data",
            )),
            _ => None,
        }
    }

    /// A disk must repeat whether its encryption set encrypts once or twice.
    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let mut body = wanted.body(found, cx);
        if let Some(id) = &wanted.spec.hardening.disk_encryption_set {
            let set = cx
                .provider()
                .arm
                .get(id, Hardening::SETS)
                .await?
                .unwrap_or_default();
            let kind = set["properties"]["encryptionType"]
                .as_str()
                .unwrap_or("EncryptionAtRestWithCustomerKey");
            body["properties"]["encryption"] = json!({"diskEncryptionSetId": id, "type": kind});
        }
        wanted.put(&body, found, cx).await
    }
}

/// A system disk that has outlived its machine. It is only ever found, never wanted.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct StrayDisk {}

impl Spec for StrayDisk {
    const KIND: &'static str = "systemDisk";
    const API: Api = Disk::API;

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }
}
