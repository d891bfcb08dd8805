//! The ownership mark, and the VM ids and the tag that follow from it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::site::Listed;
use crate::Owner;

/// Seven digits, clear of the ids that people and `/cluster/nextid` choose.
const FIRST_ID: u32 = 1_000_000;
const ID_COUNT: u32 = 9_000_000;
pub(super) const IDS_TO_TRY: u32 = 20;
pub(super) const TAG_PREFIX: &str = "keelwright-";

/// A VM's description. It is written by the very call that creates the VM, which tags are not.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mark {
    pub(super) keelwright_cluster: String,
    pub(super) id: String,
    pub(super) machine: String,
    /// Set on a data disk's holder: its name among its machine's volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) volume: Option<String>,
    /// The data disk's SCSI slot in its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) slot: Option<u8>,
    /// The host, storage and size that were asked for. An administrator may move or grow it.
    pub(super) location: String,
    pub(super) storage: String,
    pub(super) disk_mib: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) image: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) boot: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) addresses: Vec<IpAddr>,
    /// The id that another tool gave it, which its successors keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vmid: Option<u32>,
    /// Set while it is as that tool made it: the drive that it boots from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) adopted_drive: Option<String>,
    /// Until a machine has been given this, all that it has is taken to be ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) managed: Option<Managed>,
}

/// What a machine was last given, which tells what has left the file from what others have added.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Managed {
    /// By MAC address.
    pub(super) cards: Vec<String>,
    pub(super) pci: Vec<String>,
    pub(super) tags: BTreeSet<String>,
    /// The addresses and gateways in a seed that is read at every boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) links: Option<String>,
}

impl Mark {
    pub(super) fn new(owner: &Owner, machine: &str) -> Self {
        Self {
            keelwright_cluster: owner.name.clone(),
            id: owner.id.clone(),
            machine: machine.to_owned(),
            ..Self::default()
        }
    }

    /// A machine's, with the id that it was adopted with, if it was.
    pub(super) fn of_machine(blueprint: &crate::Blueprint, machine: &str) -> Self {
        let vmid = blueprint.lock.adopted_id(crate::kind::MACHINE, machine);
        Self {
            vmid: vmid.and_then(|it| it.try_into().ok()),
            ..Self::new(&blueprint.owner(), machine)
        }
    }

    pub(super) fn boot_drive(&self) -> &str {
        self.adopted_drive
            .as_deref()
            .unwrap_or(super::machine::BOOT_DRIVE)
    }

    /// It is the first line, so that people may write their own notes below it.
    pub(super) fn parse(description: &str) -> Self {
        serde_json::from_str(description.lines().next().unwrap_or_default()).unwrap_or_default()
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(super) fn is_of(&self, owner: &Owner) -> bool {
        self.id == owner.id && self.keelwright_cluster == owner.name
    }

    pub(super) fn owner(&self) -> Option<Owner> {
        (!self.id.is_empty()).then(|| Owner {
            name: self.keelwright_cluster.clone(),
            id: self.id.clone(),
        })
    }

    /// The name of the machine or the volume.
    pub(super) fn name(&self) -> String {
        self.volume.as_ref().map_or_else(
            || self.machine.clone(),
            |volume| format!("{}-{volume}", self.machine),
        )
    }

    /// Ids follow from the mark, since the API reserves none: asking twice then makes one VM.
    pub(super) fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        let subject = format!(
            "{}/{}/{}",
            self.id,
            self.machine,
            self.volume.as_deref().unwrap_or_default()
        );
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(subject).into();
        let start = u32::from_be_bytes([a, b, c, d]) % ID_COUNT;
        self.vmid
            .into_iter()
            .chain((0..IDS_TO_TRY).map(move |step| FIRST_ID + (start + step) % ID_COUNT))
    }

    pub(super) fn names_same_as(&self, other: &Self) -> bool {
        (&self.id, &self.machine, &self.volume) == (&other.id, &other.machine, &other.volume)
    }
}

/// The tag that lets a list show which VMs are worth a closer look.
pub(super) fn tag(owner: &Owner) -> String {
    format!("{TAG_PREFIX}{}", owner.id)
}

/// Whether it is an id such as we give.
pub(super) fn is_in_range(vmid: u32) -> bool {
    (FIRST_ID..FIRST_ID + ID_COUNT).contains(&vmid)
}

/// Whether it has an id such as we give, and no tag that says whose it is.
pub(super) fn could_be_marked(vm: &Listed) -> bool {
    is_in_range(vm.vmid) && !vm.tags.contains(TAG_PREFIX)
}
