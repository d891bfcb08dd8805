//! Virtual machines. A PUT makes one; since it would need the boot data again, a PATCH changes one.

use std::collections::BTreeMap;

use async_trait::async_trait;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    AvailabilitySet, Container, Cx, Disk, Hardening, Identity, Interface, Link, Managed, Spec,
    sorted_by_key, zone_of,
};
use crate::azure::arm::{Api, Condition, Id, State};
use crate::azure::document::{Ours, entry_name, list, number, text};
use crate::azure::mark::{self, tag};
use crate::azure::os_image::OsImage;
use crate::azure::resize::Hardware;
use crate::azure::{ignition, leftover, power};
use crate::common::after_rollback;
use crate::http::Method;
use crate::{Effect, Error, InventoryEntry, Result, kind};

pub(super) const BOOT: &str = "keelwright-boot";
pub(super) const IMAGE: &str = "keelwright-image";
const DATA_DISKS: &str = "/properties/storageProfile/dataDisks";
const MOST_CUSTOM_DATA: usize = 65_535;
/// One image serves 20 new machines at a time. Workers must not take the places of the machines that they may wait for.
const WORKERS_AT_ONCE: usize = 14;
const OTHERS_AT_ONCE: usize = 6;
/// Azure insists on an administrator. The user data decides who can really log in.
const ADMINISTRATOR: &str = "keelwright";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Machine {
    #[serde(rename = "type")]
    pub(in crate::azure) size: String,
    /// Known only while the size changes.
    #[serde(flatten)]
    pub(in crate::azure) hardware: Option<Hardware>,
    /// Of a machine that exists, what the size in the cluster file would give it.
    #[serde(skip)]
    pub(in crate::azure) next_hardware: Option<Hardware>,
    pub(in crate::azure) zone: Option<String>,
    /// The system disk's size in GiB.
    pub(in crate::azure) disk: u64,
    pub(in crate::azure) disk_type: String,
    #[serde(flatten)]
    pub(in crate::azure) hardening: Hardening,
    /// The cluster file's image setting, short enough for a tag.
    pub(in crate::azure) image: String,
    pub(in crate::azure) boot_settings: String,
    pub(in crate::azure) interface: Option<Link<Interface>>,
    pub(in crate::azure) availability_set: Option<Link<AvailabilitySet>>,
    pub(in crate::azure) identity: Option<Link<Identity>>,
    /// By name.
    pub(in crate::azure) volumes: Vec<Link<Disk>>,
    /// The system disk inherits no tags, and gets them in a second call.
    pub(in crate::azure) system_disk_tagged: bool,
    pub(in crate::azure) running: bool,
    #[serde(skip)]
    pub(in crate::azure) launch: Option<Launch>,
}

/// What matters only when a machine is made.
#[derive(Clone)]
pub(in crate::azure) struct Launch {
    pub(in crate::azure) image: OsImage,
    /// Whether the image runs Azure's guest agent.
    pub(in crate::azure) agent: bool,
    pub(in crate::azure) is_worker: bool,
    /// Where to put boot data that is too large and too secret for the machine's own record.
    pub(in crate::azure) boot_container: Option<Link<Container>>,
}

impl Launch {
    /// The part of a profile that a machine and a scale set have alike.
    pub(super) fn profile(&self, custom_data: &[u8], cx: &Cx<'_>) -> Result<Value> {
        if custom_data.len() > MOST_CUSTOM_DATA {
            let error = Error::permanent(format!(
                "its user data has {} bytes, and Azure takes {MOST_CUSTOM_DATA}",
                custom_data.len()
            ));
            return Err(error.with_fix("shorten os.commands or os.packages"));
        }
        let key = json!({"path": format!("/home/{ADMINISTRATOR}/.ssh/authorized_keys"), "keyData": cx.blueprint().needs.ssh_public_key});
        Ok(json!({
            "storageProfile": {"imageReference": self.image.reference(&cx.blueprint().lock)},
            "osProfile": {
                "adminUsername": ADMINISTRATOR,
                "customData": (!custom_data.is_empty()).then(|| BASE64_STANDARD.encode(custom_data)),
                "allowExtensionOperations": self.agent,
                "linuxConfiguration": {"disablePasswordAuthentication": true, "provisionVMAgent": self.agent, "ssh": {"publicKeys": [key]}},
            },
        }))
    }
}

impl Machine {
    pub(in crate::azure) fn system_disk(machine: &Id) -> Id {
        machine
            .group()
            .resource(Disk::API, &format!("{}_OSDisk", machine.name()))
    }

    /// What the names of a machine's data disks start with. No node's name holds an underscore.
    pub(in crate::azure) fn volume_prefix(machine: &str) -> String {
        format!("{machine}_")
    }

    fn data_disks(&self) -> Value {
        let disks = self.volumes.iter().map(|disk| {
            json!({"name": disk.id.name(), "createOption": "Attach", "deleteOption": "Detach", "caching": "None", "managedDisk": disk.to_json()})
        });
        json!({"dataDisks": disks.collect::<Vec<_>>()})
    }

    /// What gives `found` our identity or takes it away, and leaves it those that others gave it.
    fn identity_patch(&self, found: &Value) -> Option<Value> {
        let (own, others): (Vec<_>, Vec<_>) =
            identities(found).partition(|it| is_clusters(it, found));
        let (id, value) = match (&self.identity, own.first()) {
            (Some(new), None) => (&new.id, json!({})),
            (None, Some(old)) => (old, Value::Null),
            _ => return None,
        };
        let has_its_own = text(found, "/identity/type").contains("SystemAssigned");
        if value.is_null() && others.is_empty() {
            return Some(json!({"type": if has_its_own { "SystemAssigned" } else { "None" }}));
        }
        let mut assigned: Value = others
            .iter()
            .map(|it| (it.to_string(), json!({})))
            .collect();
        assigned[id.to_string()] = value;
        let kind = if has_its_own {
            "SystemAssigned, UserAssigned"
        } else {
            "UserAssigned"
        };
        Some(json!({"type": kind, "userAssignedIdentities": assigned}))
    }

    fn identity_document(&self) -> Option<Value> {
        let identity = self.identity.as_ref()?;
        Some(
            json!({"type": "UserAssigned", "userAssignedIdentities": {identity.id.to_string(): {}}}),
        )
    }
}

fn identities(machine: &Value) -> impl Iterator<Item = Id> {
    let all = machine["identity"]["userAssignedIdentities"].as_object();
    all.into_iter().flat_map(|all| all.keys()).map(Id::new)
}

/// The cluster's identity is named after the cluster, or after OpenShift's installation.
fn is_clusters(identity: &Id, machine: &Value) -> bool {
    let is_prefix = |prefix: &str| {
        mark::owner_of(machine).is_some_and(|it| it.name == prefix)
            || tag(machine, &leftover::openshift_tag(prefix)).is_some()
    };
    identity.group() == Id::of(machine).group()
        && identity
            .label()
            .strip_suffix("-identity")
            .is_some_and(is_prefix)
}

#[async_trait]
impl Spec for Machine {
    const KIND: &'static str = kind::MACHINE;
    const API: Api = Api::compute("virtualMachines");

    fn read(document: &Value) -> Self {
        let id = Id::of(document);
        let prefix = Self::volume_prefix(id.name());
        let volumes = Ours(&prefix)
            .among(document, DATA_DISKS)
            .filter_map(|disk| Link::<Disk>::at(disk, "/managedDisk"));
        let interfaces = list(document, "/properties/networkProfile/networkInterfaces")
            .iter()
            .map(Id::of);
        let interface = interfaces.min_by_key(|it| it.label() != format!("{}-nic", id.label()));
        Self {
            size: text(document, "/properties/hardwareProfile/vmSize").to_owned(),
            hardware: None,
            next_hardware: None,
            zone: zone_of(document),
            disk: number(document, "/properties/storageProfile/osDisk/diskSizeGB"),
            disk_type: text(
                document,
                "/properties/storageProfile/osDisk/managedDisk/storageAccountType",
            )
            .to_owned(),
            hardening: Hardening::read(
                document,
                "/properties/storageProfile/osDisk/managedDisk/diskEncryptionSet/id",
            ),
            image: tag(document, IMAGE).unwrap_or_default().to_owned(),
            boot_settings: tag(document, BOOT).unwrap_or_default().to_owned(),
            interface: interface.map(Link::new),
            availability_set: Link::at(document, "/properties/availabilitySet"),
            identity: identities(document)
                .find(|it| is_clusters(it, document))
                .map(Link::new),
            volumes: sorted_by_key(volumes, |disk| disk.id.label()),
            // The document says neither, so a write looks for itself.
            system_disk_tagged: false,
            running: false,
            launch: None,
        }
    }

    fn document(&self, id: &Id, _found: &Value) -> Value {
        let interfaces = self.interface.iter().map(|interface| json!({"id": interface.id, "properties": {"primary": true, "deleteOption": "Detach"}}));
        let (hardening, asked) = self.hardening.tag();
        let set = self.hardening.disk_encryption_set.as_ref();
        json!({
            "tags": {BOOT: self.boot_settings, IMAGE: self.image, hardening: asked},
            "zones": self.zone.as_ref().map(|zone| [zone]),
            "identity": self.identity_document(),
            "properties": {
                "hardwareProfile": {"vmSize": self.size},
                "availabilitySet": self.availability_set.as_ref().map(Link::to_json),
                "networkProfile": {"networkInterfaces": interfaces.collect::<Vec<_>>()},
                "securityProfile": self.hardening.security_profile(),
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
                "storageProfile": {
                    "dataDisks": self.data_disks()["dataDisks"],
                    "osDisk": {
                        "name": Self::system_disk(id).name(),
                        "createOption": "FromImage",
                        "deleteOption": "Delete",
                        "caching": "ReadOnly",
                        "diskSizeGB": self.disk,
                        "managedDisk": {"storageAccountType": self.disk_type, "diskEncryptionSet": set.map(|id| json!({"id": id}))},
                    },
                },
            },
        })
    }

    fn effect(&self, field: &str, found: &Self) -> Option<Effect> {
        let stays = |disk: &Link<Disk>| {
            (self.volumes.iter()).any(|wanted| wanted.id.label() == disk.id.label())
        };
        Some(match field {
            // A volume is not pulled from under the pods that use it.
            "volumes" if !found.volumes.iter().all(stays) => Effect::Restart,
            "type" if self.size.eq_ignore_ascii_case(&found.size) => Effect::Ignore,
            "type" => Effect::Restart,
            "architecture" | "diskController" if found.hardware.is_none() => Effect::Ignore,
            "architecture" | "diskController" => Effect::Replace,
            // Azure does not describe the system disk of a machine that is deallocated or half made.
            "disk" if found.disk == 0 => Effect::Ignore,
            "diskType" | "diskEncryptionSet" if found.disk_type.is_empty() => Effect::Ignore,
            _ if self.hardening.is_of_others(field, &found.hardening) => Effect::Ignore,
            "trustedLaunch" | "diskEncryptionSet" => Effect::Replace,
            "zone" | "disk" | "diskType" | "image" | "bootSettings" | "interface"
            | "availabilitySet" => Effect::Replace,
            _ => return None,
        })
    }

    fn also_uses<'a>(document: &Value, entry: InventoryEntry<'a>) -> InventoryEntry<'a> {
        let disks = list(document, DATA_DISKS)
            .iter()
            .filter_map(|disk| Link::<Disk>::at(disk, "/managedDisk"));
        disks.fold(entry, |entry, disk| entry.deleted_before(&disk.reference()))
    }

    fn observe(&self, document: &Value, observed: &mut Observed) {
        let id = Id::of(document);
        let (name, group) = (id.label(), id.group());
        let prefix = Self::volume_prefix(&name);
        let volumes = Ours(&prefix)
            .among(document, DATA_DISKS)
            .filter_map(|disk| {
                let volume = entry_name(disk).get(prefix.len()..)?.to_lowercase();
                Some((
                    volume,
                    format!("/dev/disk/azure/scsi1/lun{}", number::<u8>(disk, "/lun")),
                ))
            });
        let volumes: BTreeMap<_, _> = volumes.collect();
        // The cloud controller spells the group in lower case.
        let canonical = group
            .parent()
            .child("resourceGroups", &group.label())
            .resource(Self::API, &name);
        let machine = observed.machines.entry(name).or_default();
        machine.id = document["properties"]["vmId"].as_str().map(str::to_owned);
        machine.provider_id = Some(format!("azure://{canonical}"));
        machine.volumes = volumes;
    }

    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let machine = match &wanted.spec.launch {
            Some(launch) if found.is_null() => wanted.launch(launch, cx).await?,
            _ => match wanted.patch(found, cx).await {
                Ok(machine) => machine,
                Err(error) => return Err(wanted.after_failure(error, found, cx).await),
            },
        };
        let (arm, disk) = (&cx.provider().arm, Self::system_disk(&wanted.id));
        if let Some(found) = arm.settled(&disk, Disk::API).await? {
            let tags = Ours::SHARED.merge(&wanted.marked(&found, cx), &Value::Null);
            arm.write(Method::PATCH, &disk, Disk::API, &tags, Condition::None)
                .await?;
        }
        if !found.is_null() {
            power::ensure_running(arm, &wanted.id).await?;
        }
        Ok(machine)
    }
}

impl Managed<Machine> {
    async fn launch(&self, launch: &Launch, cx: &Cx<'_>) -> Result<Value> {
        let places = if launch.is_worker {
            WORKERS_AT_ONCE
        } else {
            OTHERS_AT_ONCE
        };
        let _turn = match &launch.image {
            OsImage::Marketplace(_) => None,
            image => Some(
                cx.permit_among(
                    places,
                    &format!("{places} of {}", image.reference(&cx.blueprint().lock)),
                )
                .await,
            ),
        };
        self.clear_stray_disk(cx).await?;
        // The user data mounts the volumes, so it is told where they are going to be.
        let (body, mut observed) = (self.body(&Value::Null, cx), cx.observed_by(self.id.name()));
        self.spec.observe(
            &Ours::SHARED.merge(&json!({"id": self.id}), &body),
            &mut observed,
        );
        let mut custom_data = cx
            .guests()
            .boot_data(self.id.name(), &observed)
            .await?
            .user_data;
        if let Some(container) = &launch.boot_container {
            custom_data = ignition::publish(cx.provider(), &container.id, custom_data).await?;
        }
        let mut first_boot = json!({"properties": launch.profile(&custom_data, cx)?});
        first_boot["properties"]["osProfile"]["computerName"] = self.id.name().into();
        self.put(&Ours::SHARED.merge(&first_boot, &body), &Value::Null, cx)
            .await
    }

    /// A system disk left by an earlier machine of this name would keep the new one from its own.
    async fn clear_stray_disk(&self, cx: &Cx<'_>) -> Result<()> {
        let (arm, disk) = (&cx.provider().arm, Machine::system_disk(&self.id));
        match arm.settled(&disk, Disk::API).await? {
            None => Ok(()),
            Some(found) if Disk::MARKED.is_ours(&found, &cx.owner()) => {
                arm.delete(&disk, Disk::API).await
            }
            Some(found) => Err(Error::permanent(format!(
                "its disk's name is held by {}",
                mark::holder(&found)
            ))
            .with_fix("remove that disk")),
        }
    }

    /// After a failed resize, a machine's record shows the size that it did not get. Left so, the
    /// next plan would not know that trying again restarts it.
    async fn after_failure(&self, error: Error, before: &Value, cx: &Cx<'_>) -> Error {
        let (arm, size) = (&cx.provider().arm, Machine::read(before).size);
        if size.eq_ignore_ascii_case(&self.spec.size) {
            return error;
        }
        let roll_back = async {
            let now = arm.settled(&self.id, Machine::API).await?;
            if now.is_some_and(|now| State::of(&now) == State::Failed) {
                let body = json!({"properties": {"hardwareProfile": {"vmSize": size}}});
                arm.write(
                    Method::PATCH,
                    &self.id,
                    Machine::API,
                    &body,
                    Condition::None,
                )
                .await?;
            }
            power::ensure_running(arm, &self.id).await
        };
        after_rollback(error, roll_back.await)
    }

    async fn patch(&self, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let (spec, prefix) = (&self.spec, Machine::volume_prefix(self.id.name()));
        let attached = json!({"dataDisks": list(found, DATA_DISKS)});
        let mut body = json!({
            "tags": self.body(found, cx)["tags"],
            "properties": {"hardwareProfile": {"vmSize": spec.size}, "storageProfile": Ours(&prefix).merge(&spec.data_disks(), &attached)},
        });
        if let Some(identity) = spec.identity_patch(found) {
            body["identity"] = identity;
        }
        cx.provider()
            .arm
            .write(
                Method::PATCH,
                &self.id,
                Machine::API,
                &body,
                Condition::Unchanged(found),
            )
            .await
    }
}
