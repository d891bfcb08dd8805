//! Virtual machine scale sets in Uniform mode, and their instances.

use serde_json::{Value, json};

use super::catalogue::{self, Size};
use super::compute::check_known;
use super::error::{ArmError, Result, ensure, require};
use super::id::{Id, is_within, top_level};
use super::interfaces::{CONFIGURATIONS, PRIVATE_ADDRESS};
use super::store::{Entry, references};
use super::write::Write;
use super::{Tenant, kinds, vms};
use crate::json::{Document, merge};

const CAPACITY: &str = "sku/capacity";
const PROFILE: &str = "properties/virtualMachineProfile";
const IMAGE: &str = "properties/virtualMachineProfile/storageProfile/imageReference";
const CUSTOM_DATA: &str = "properties/virtualMachineProfile/osProfile/customData";
const DISK_SIZE: &str = "properties/virtualMachineProfile/storageProfile/osDisk/diskSizeGB";
const NETWORK: &str = "properties/networkProfileConfiguration";
const PROPERTIES: &str = "automaticRepairsPolicy orchestrationMode overprovision platformFaultDomainCount scaleInPolicy \
    singlePlacementGroup upgradePolicy virtualMachineProfile zoneBalance";
/// What only a new scale set can be told, in its profile.
const FIXED: [&str; 8] = [
    "evictionPolicy",
    "osProfile/adminUsername",
    "osProfile/computerNamePrefix",
    "priority",
    "securityProfile/securityType",
    "storageProfile/imageReference/publisher",
    "storageProfile/osDisk/managedDisk/diskEncryptionSet/id",
    "storageProfile/osDisk/managedDisk/storageAccountType",
];

/// A PUT on either kind leaves what it does not name, which is how the autoscaler and the cloud
/// controller each write a part of their own.
fn keep_unnamed(write: &mut Write<'_, '_>) {
    let mut body = write.old.clone();
    for path in ["tags", IMAGE]
        .into_iter()
        .filter(|path| write.entry.body.has(path))
    {
        body.unset(path);
    }
    merge(&mut body, write.entry.body.take());
    write.entry.body = body;
}

pub(super) fn prepare(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    keep_unnamed(write);
    write
        .entry
        .body
        .set_default("properties/overprovision", true);
    write
        .entry
        .body
        .set_default("properties/singlePlacementGroup", true);
    let (body, old) = (&write.entry.body, &write.old);
    check_known(body, PROPERTIES)?;
    catalogue::check_zones(body)?;
    require(
        !body.is("properties/orchestrationMode", "Flexible")
            && body.is("properties/upgradePolicy/mode", "Manual")
            && body.at("properties/overprovision") == false,
        "InvalidParameter",
        "The sandbox has only Uniform scale sets that are upgraded by hand and not overprovisioned.",
    )?;
    let most = if body.at("properties/singlePlacementGroup") == true {
        100
    } else {
        1000
    };
    let capacity = body.number(CAPACITY).filter(|it| *it <= most);
    let capacity = capacity.ok_or_else(|| {
        ArmError::bad(
            "InvalidParameter",
            format!("The capacity must be from 0 to {most}."),
        )
    })?;
    let size = Size::of(&instance(write.id, body, 0))
        .ok_or_else(|| ArmError::bad("InvalidParameter", "The VM size is not valid."))?;
    require(
        size.can_be_spot() || !body.at(PROFILE).is("priority", "Spot"),
        "OperationNotAllowed",
        "The VM size cannot be a Spot VM.",
    )?;
    if !old.is_null() {
        let changed = FIXED
            .into_iter()
            .find(|path| !body.at(PROFILE).is(path, old.at(PROFILE).text(path)));
        let (zones, before) = (body.items("zones"), old.items("zones"));
        let keeps_zones =
            before.iter().all(|it| zones.contains(it)) && zones.is_empty() == before.is_empty();
        let changed = changed
            .or((!keeps_zones).then_some("zones"))
            .or((body.number(DISK_SIZE) < old.number(DISK_SIZE)).then_some("diskSizeGB"));
        ensure(
            changed.is_none(),
            "PropertyChangeNotAllowed",
            format!(
                "Changing property '{}' is not allowed.",
                changed.unwrap_or_default()
            ),
        )?;
    }

    // The profile must pass as that of a VM.
    let mut model = Write {
        call: write.call,
        id: write.id,
        entry: Entry {
            body: instance(write.id, body, 0),
            ..Entry::default()
        },
        old: Value::Null,
        failure: None,
    };
    vms::take_secrets(&mut model)?;
    if old.at(IMAGE) != body.at(IMAGE) {
        write.entry.image = tenant.resolve_image(&model.entry.body, size)?;
    }
    if write.entry.body.unset(CUSTOM_DATA).is_some() {
        write.entry.guest.custom_data = model.entry.guest.custom_data;
    }
    tenant.scale(write, size, capacity)
}

/// Only its network can be changed here.
pub(super) fn prepare_instance(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    if write.old.is_null() {
        return Err(ArmError::not_found("NotFound", &write.id.text));
    }
    check_known(&write.entry.body, "networkProfileConfiguration")?;
    write.entry.body.unset("name");
    keep_unnamed(write);
    Ok(())
}

/// The document of the instance with this id, as the model would make it now.
fn instance(id: &Id, set: &Value, number: u64) -> Value {
    let mut body = json!({
        "id": format!("{}/virtualMachines/{number}", id.as_replied()), "name": format!("{}_{number}", id.name()),
        "instanceId": number.to_string(), "type": kinds::INSTANCE, "etag": "\"0\"",
        "location": set.at("location"), "sku": {"name": set.at("sku/name")}, "properties": set.at(PROFILE),
    });
    let zones = set
        .items("zones")
        .iter()
        .cycle()
        .skip(usize::try_from(number).unwrap_or_default());
    body.set("zones", Value::from_iter(zones.take(1).cloned()));
    body.set(
        "properties/hardwareProfile/vmSize",
        set.at("sku/name").clone(),
    );
    let network = body.unset("properties/networkProfile");
    body.set(NETWORK, network);
    // Six digits in base 36.
    let digits = (0..6)
        .rev()
        .filter_map(|place| char::from_digit((number / 36_u64.pow(place) % 36) as u32, 36));
    let prefix = body
        .unset("properties/osProfile/computerNamePrefix")
        .unwrap_or_default();
    let name = format!(
        "{}{}",
        prefix.as_str().unwrap_or_default(),
        String::from_iter(digits).to_uppercase()
    );
    body.set("properties/osProfile/computerName", name);
    body
}

fn configured_interface(instance: &Value) -> Option<&Value> {
    instance
        .at(NETWORK)
        .items("networkInterfaceConfigurations")
        .first()
}

/// An instance's interface, in the shape of one that is a resource of its own.
pub(super) fn interface(instance: &Entry) -> Option<Value> {
    let mut nic = configured_interface(&instance.body)?.clone();
    let [.., a, b, c] = instance.uid.to_be_bytes();
    nic.set(
        "properties/macAddress",
        format!("00-0D-3A-{a:02X}-{b:02X}-{c:02X}"),
    );
    for (configuration, address) in nic
        .items_mut(CONFIGURATIONS)
        .iter_mut()
        .zip(&instance.addresses)
    {
        configuration.set(PRIVATE_ADDRESS, address.to_string());
    }
    Some(nic)
}

/// The sandbox lists an instance under its host name.
pub(super) fn listed_name(entry: &Entry) -> String {
    match entry.is(kinds::INSTANCE) {
        true => entry
            .body
            .text("properties/osProfile/computerName")
            .to_lowercase(),
        false => entry.body.text("name").to_owned(),
    }
}

impl Tenant {
    /// Makes or deletes instances until there are so many, the newest going first.
    fn scale(
        &mut self,
        write: &mut Write<'_, '_>,
        size: &'static Size,
        capacity: u64,
    ) -> Result<()> {
        let (set, wanted) = (
            write.id.key(),
            usize::try_from(capacity).unwrap_or_default(),
        );
        let own = self
            .entries
            .iter()
            .filter(|(key, it)| it.is(kinds::INSTANCE) && is_within(key, &set));
        let mut own = Vec::from_iter(own.map(|(key, it)| (it.uid, key.clone())));
        own.sort();
        let present = own.len();
        while own.len() < wanted {
            match self.add_instance(write, size) {
                Ok(key) => own.push((0, key)),
                Err(error) => {
                    own.iter()
                        .skip(present)
                        .for_each(|(_, key)| drop(self.entries.remove(key)));
                    return Err(error);
                }
            }
        }
        own.iter()
            .skip(wanted)
            .for_each(|(_, key)| drop(self.entries.remove(key)));
        Ok(())
    }

    fn add_instance(&mut self, write: &mut Write<'_, '_>, size: &'static Size) -> Result<String> {
        let (set, context) = (&mut write.entry, &write.call.context);
        let body = instance(write.id, &set.body, set.instances_made);
        let id = Id::parse(body.text("id"))
            .ok_or_else(|| ArmError::not_found("NotFound", "The scale set"))?;
        ensure(
            self.has_quota_for(&body, size, context.faults),
            "OperationNotAllowed",
            "Operation could not be completed as it results in exceeding approved Cores quota.",
        )?;
        let mut addresses = Vec::new();
        for configuration in configured_interface(&body)
            .iter()
            .flat_map(|it| it.items(CONFIGURATIONS))
        {
            addresses.push(self.choose_address(&id, configuration, &addresses)?);
        }
        require(
            !addresses.is_empty(),
            "InvalidParameter",
            "A scale set needs an IP configuration.",
        )?;
        let mut entry = Entry {
            uid: self.next_uid(),
            created: context.now,
            references: references(id.kind, &body),
            body,
            image: set.image.clone(),
            addresses,
            ..Entry::default()
        };
        entry.guest.custom_data.clone_from(&set.guest.custom_data);
        entry.set_state("Creating");
        set.instances_made += 1;
        self.entries.insert(id.key(), entry);
        Ok(id.key())
    }

    pub(super) fn start_instances(&mut self, set: &str) {
        let own = self
            .entries
            .under(format!("{set}/"))
            .filter(|(_, it)| it.state() == "Creating");
        for key in Vec::from_iter(own.map(|(key, _)| key.clone())) {
            if let Some(instance) = self.entries.get_mut(&key) {
                instance.set_state("Succeeded");
                (instance.provisioned, instance.guest.running) = (true, true);
            }
        }
    }

    /// An instance that is deleted or evicted takes its place in the capacity along.
    pub(super) fn shrink_by(&mut self, key: &str) {
        if self.entry(key).is_some_and(|it| it.is(kinds::INSTANCE))
            && let Some(set) = self.entries.get_mut(&top_level(key))
        {
            let capacity = set.body.number(CAPACITY).unwrap_or_default();
            set.body.set(CAPACITY, capacity.saturating_sub(1));
        }
    }
}
