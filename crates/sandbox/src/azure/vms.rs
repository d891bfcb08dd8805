//! Virtual machines.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::catalogue::{self, Size};
use super::compute::{DISK_SIZE, check_known};
use super::error::{ArmError, Result, ensure, require};
use super::id::{Id, last_segment};
use super::kinds::{self, ResponseMode};
use super::operations::Effect;
use super::store::Entry;
use super::write::{Write, guid};
use super::{Call, Tenant};
use crate::json::Document;
use crate::machines::Image;
use crate::wire::Response;

pub(super) const INTERFACES: &str = "properties/networkProfile/networkInterfaces";
pub(super) const DATA_DISKS: &str = "properties/storageProfile/dataDisks";
pub(super) const OS_DISK: &str = "properties/storageProfile/osDisk";
pub(super) const PUBLIC_KEYS: &str = "properties/osProfile/linuxConfiguration/ssh/publicKeys";
const IMAGE: &str = "properties/storageProfile/imageReference";
const DISK_CONTROLLER: &str = "properties/storageProfile/diskControllerType";
const SECURITY_TYPE: &str = "properties/securityProfile/securityType";
const LARGEST_CUSTOM_DATA: usize = 65_535;
/// The size of the marketplace's Linux images, in GiB.
const IMAGE_SIZE: u64 = 30;

/// How many VMs can be made at once from a managed image, or from one replica in a gallery.
const DEPLOYMENTS_PER_IMAGE: usize = 20;
const PROPERTIES: &str = "additionalCapabilities availabilitySet billingProfile diagnosticsProfile evictionPolicy hardwareProfile \
    licenseType networkProfile osProfile priority proximityPlacementGroup securityProfile storageProfile userData vmId";
const FORBIDDEN_USERS: [&str; 8] = [
    "admin",
    "administrator",
    "backup",
    "guest",
    "root",
    "server",
    "test",
    "user",
];

pub(super) fn prepare(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    check_known(&write.entry.body, PROPERTIES)?;
    write.keep(&[
        "zones",
        "properties/availabilitySet",
        IMAGE,
        "properties/osProfile/adminUsername",
        "properties/osProfile/computerName",
        PUBLIC_KEYS,
    ])?;
    let size = Size::of(&write.entry.body)
        .ok_or_else(|| ArmError::bad("InvalidParameter", "The VM size is not valid."))?;
    tenant.check_placement(write, size)?;
    require(
        size.has_trusted_launch() || !write.entry.body.is(SECURITY_TYPE, "TrustedLaunch"),
        "BadRequest",
        "The VM size is not supported for the security type TrustedLaunch.",
    )?;
    // This type removes every identity, whatever a merge has left of them.
    if write.entry.body.is("identity/type", "None") {
        write.entry.body.set("identity", json!({"type": "None"}));
    }
    // A null takes one identity away.
    if let Some(Value::Object(identities)) = write
        .entry
        .body
        .pointer_mut("/identity/userAssignedIdentities")
    {
        identities.retain(|_, it| !it.is_null());
    }
    if write.entry.body.is("identity/type", "SystemAssigned") {
        write.entry.body.unset("identity/userAssignedIdentities");
    }
    tenant.check_attachments(write, size)?;
    take_secrets(write)?;
    // After a failed resize the VM runs as before, and its record shows the size that was asked for.
    let is_placed = write.old.is("properties/provisioningState", "Succeeded")
        && Size::of(&write.old).is_some_and(|old| std::ptr::eq(old, size));
    let has_room = is_placed || write.call.context.faults.has_room_for(&size.name);
    if !has_room {
        let message = "Allocation failed. There is no capacity for the requested VM size.";
        write.failure = Some(ArmError::new(409, "AllocationFailed", message));
    }
    if write.old.is_null() {
        write.entry.image = tenant.resolve_image(&write.entry.body, size)?;
        if tenant.is_image_overloaded(&write.entry.body) {
            write.failure = Some(ArmError::new(
                409,
                "OSProvisioningTimedOut",
                "OS provisioning did not finish in the allotted time.",
            ));
        }
        tenant.make_system_disk(write)?;
        write
            .entry
            .body
            .set_default(DISK_CONTROLLER, size.disk_controller());
    } else {
        write.entry.body.set(OS_DISK, write.old.at(OS_DISK).clone());
        let is_resized = Size::of(&write.old).is_some_and(|old| !std::ptr::eq(old, size));
        ensure(
            Size::of(&write.old).is_some_and(|old| old.arm == size.arm),
            "OperationNotAllowed",
            "A VM cannot change its architecture.",
        )?;
        require(
            !write.old.has(DISK_CONTROLLER)
                || write.old.is(DISK_CONTROLLER, size.disk_controller()),
            "InvalidParameter",
            "The VM size cannot boot with the VM's disk controller type.",
        )?;
        let restarts = is_resized && has_room && write.entry.guest.running;
        write.entry.guest.reboots += u32::from(restarts);
    }
    write
        .entry
        .body
        .set("properties/vmId", guid(4, write.entry.uid));
    write.entry.body.set_default(DATA_DISKS, json!([]));
    if !write.entry.provisioned {
        match tenant.follow_pointer(&write.entry.guest.custom_data, write.call.context.now) {
            Ok(file) => write.entry.guest.linked_file = file,
            Err(failure) => write.failure = Some(failure),
        }
    }
    Ok(())
}

/// Checks the OS profile, and takes out of it what replies never show.
pub(super) fn take_secrets(write: &mut Write<'_, '_>) -> Result<()> {
    let body = &mut write.entry.body;
    let password = body.unset("properties/osProfile/adminPassword");
    let custom_data = body
        .unset("properties/osProfile/customData")
        .map(|text| STANDARD.decode(text.as_str().unwrap_or("?")));
    let custom_data = custom_data
        .transpose()
        .map_err(|_| ArmError::bad("InvalidParameter", "customData must be in Base64."))?;
    require(
        custom_data
            .iter()
            .all(|bytes| bytes.len() <= LARGEST_CUSTOM_DATA),
        "InvalidParameter",
        "customData is longer than 87380 characters.",
    )?;
    let custom_data = custom_data.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if !write.old.is_null() {
        let is_same = custom_data.is_none_or(|text| text == write.entry.guest.custom_data);
        return ensure(
            is_same,
            "PropertyChangeNotAllowed",
            "Changing property 'osProfile.customData' is not allowed.",
        );
    }
    write.entry.guest.custom_data = custom_data.unwrap_or_default();

    let user = body.text("properties/osProfile/adminUsername");
    require(
        !user.is_empty() && !FORBIDDEN_USERS.contains(&user),
        "InvalidParameter",
        "The admin user name is not allowed.",
    )?;
    require(
        (1..=64).contains(&body.text("properties/osProfile/computerName").len()),
        "InvalidParameter",
        "computerName must have 1 to 64 characters.",
    )?;
    let is_key = |key: &Value| {
        key.text("path") == format!("/home/{user}/.ssh/authorized_keys")
            && ["ssh-rsa ", "ssh-ed25519 "]
                .iter()
                .any(|kind| key.text("keyData").starts_with(kind))
    };
    require(
        body.items(PUBLIC_KEYS).iter().all(is_key),
        "InvalidParameter",
        "An SSH public key or its path is invalid.",
    )?;
    match password.as_ref().and_then(Value::as_str) {
        Some(password) => require(
            is_complex(password),
            "InvalidParameter",
            "The password needs 6 to 72 characters from three classes.",
        ),
        None => require(
            !body.items(PUBLIC_KEYS).is_empty(),
            "InvalidParameter",
            "Either an SSH key or a password is required.",
        ),
    }
}

fn is_complex(password: &str) -> bool {
    let classes: [fn(char) -> bool; 4] = [
        char::is_lowercase,
        char::is_uppercase,
        char::is_numeric,
        |c| !c.is_alphanumeric(),
    ];
    (6..=72).contains(&password.len())
        && classes
            .into_iter()
            .filter(|class| password.contains(*class))
            .count()
            >= 3
}

/// The keys of the disks and interfaces that are deleted with this VM.
pub(super) fn deleted_with_vm(vm: &Value) -> Vec<String> {
    let disks = vm
        .items(DATA_DISKS)
        .iter()
        .chain([vm.at(OS_DISK)])
        .filter(|disk| disk.is("deleteOption", "Delete"));
    let interfaces = vm
        .items(INTERFACES)
        .iter()
        .filter(|interface| interface.is("properties/deleteOption", "Delete"));
    disks
        .map(|disk| disk.at("managedDisk"))
        .chain(interfaces)
        .map(|reference| reference.text("id").to_lowercase())
        .collect()
}

pub(super) fn instance_view(vm: &Entry) -> Value {
    let power = if vm.guest.running {
        "running"
    } else {
        "deallocated"
    };
    json!({"statuses": [{"code": format!("ProvisioningState/{}", vm.state().to_lowercase())}, {"code": format!("PowerState/{power}")}]})
}

/// A VM in a list that asks for statuses, which leaves out its tags and profiles.
pub(super) fn status(vm: &Entry) -> Value {
    let mut status = json!({"properties": {"instanceView": instance_view(vm)}});
    for key in ["id", "name", "type", "location"] {
        status.set(key, vm.body.at(key).clone());
    }
    status
}

impl Tenant {
    fn check_placement(&self, write: &Write<'_, '_>, size: &'static Size) -> Result<()> {
        let body = &write.entry.body;
        catalogue::check_zones(body)?;
        let set = self.follow(body, "properties/availabilitySet");
        require(
            body.items("zones").len() + usize::from(!set.is_null()) <= 1,
            "InvalidParameter",
            "A VM has one zone or an availability set.",
        )?;
        ensure(
            set.is_null() || set.is("sku/name", "Aligned"),
            "OperationNotAllowed",
            "Managed disks need an Aligned availability set.",
        )?;
        let faults = &*write.call.context.faults;
        let keeps_size = Size::of(&write.old).is_some_and(|old| std::ptr::eq(old, size));
        ensure(
            keeps_size || !faults.is_sold_out(&size.name),
            "SkuNotAvailable",
            "The requested VM size is not available in this location.",
        )?;
        let count = self
            .entries
            .count(&super::store::Tag::Is(kinds::VM.to_owned()))
            + 1;
        let is_allowed = (keeps_size || self.has_quota_for(body, size, faults))
            && (!write.old.is_null() || faults.allows_machines(count));
        ensure(
            is_allowed,
            "OperationNotAllowed",
            "Operation could not be completed as it results in exceeding approved Cores quota.",
        )
    }

    fn check_attachments(&self, write: &Write<'_, '_>, size: &Size) -> Result<()> {
        let body = &write.entry.body;
        let (interfaces, disks) = (body.items(INTERFACES), body.items(DATA_DISKS));
        require(
            !interfaces.is_empty(),
            "InvalidParameter",
            "A VM needs a network interface.",
        )?;
        for interface in interfaces.iter().map(|interface| interface.text("id")) {
            require(
                self.other_user(interface, write.id).is_none(),
                "NicInUse",
                format!("{interface} is used by another VM."),
            )?;
        }
        for (identity, _) in body
            .at("identity/userAssignedIdentities")
            .as_object()
            .into_iter()
            .flatten()
        {
            require(
                self.entry(identity).is_some(),
                "FailedIdentityOperation",
                format!("{identity} was not found."),
            )?;
        }
        ensure(
            disks.len() as u64 <= size.most_data_disks(),
            "OperationNotAllowed",
            "The size does not take so many data disks.",
        )?;
        let mut types = vec![body.at(OS_DISK).text("managedDisk/storageAccountType")];
        for attachment in disks {
            let disk = self.follow(attachment, "managedDisk");
            require(
                attachment.is("createOption", "Attach") && !disk.is_null(),
                "InvalidParameter",
                "The sandbox only attaches existing data disks.",
            )?;
            let has_own_lun = disks
                .iter()
                .filter(|other| other.number("lun") == attachment.number("lun"))
                .count()
                == 1;
            require(
                has_own_lun && attachment.has("lun"),
                "InvalidParameter",
                "Each data disk needs a LUN of its own.",
            )?;
            ensure(
                self.other_user(disk.text("id"), write.id).is_none(),
                "OperationNotAllowed",
                "The disk is attached to another VM.",
            )?;
            let is_near = disk.items("zones") == body.items("zones")
                || disk.text("sku/name").ends_with("_ZRS");
            require(is_near, "BadRequest", "The disk is not in the VM's zone.")?;
            types.push(disk.text("sku/name"));
        }
        require(
            size.premium || !types.iter().any(|name| name.starts_with("Premium")),
            "InvalidParameter",
            "The size does not support premium disks.",
        )
    }

    fn is_image_overloaded(&self, vm: &Value) -> bool {
        let image = vm.at(IMAGE).text("id");
        let readers = self
            .all(kinds::VM)
            .filter(|other| other.state() == "Creating" && other.body.at(IMAGE).is("id", image));
        !image.is_empty() && readers.count() >= DEPLOYMENTS_PER_IMAGE
    }

    pub(super) fn resolve_image(&self, vm: &Value, size: &Size) -> Result<Image> {
        let reference = vm.at(IMAGE);
        let urn = ["publisher", "offer", "sku", "version"].map(|key| reference.text(key));
        let names = [
            reference.text("id"),
            reference.text("communityGalleryImageId"),
            reference.text("sharedGalleryImageId"),
            &urn.join(":"),
        ]
        .map(str::to_lowercase);
        require(
            !vm.is(SECURITY_TYPE, "TrustedLaunch")
                || super::routes::image(&names.concat()).has("properties/features"),
            "BadRequest",
            "The image does not support the security type TrustedLaunch.",
        )?;
        let own = self.entry(reference.text("id")).map(|image| &image.image);
        if let Some(image) = own.or(names.iter().find_map(|name| self.images.get(name))) {
            return Ok(image.clone());
        }
        if urn.contains(&"") {
            return Err(ArmError::not_found("PlatformImageNotFound", "The image"));
        }
        let [_, offer, sku, _] = urn;
        require(
            sku.contains("arm64") == size.arm,
            "BadRequest",
            "The image and the size have different architectures.",
        )?;
        Ok(Image::Stock(offer.to_owned()))
    }

    /// The disk gets none of the VM's tags, and stays behind unless told otherwise.
    fn make_system_disk(&mut self, write: &mut Write<'_, '_>) -> Result<()> {
        let vm = write.entry.body.clone();
        let disk = write.entry.body.slot(OS_DISK);
        require(
            disk.is("createOption", "FromImage") && !disk.has("vhd"),
            "InvalidParameter",
            "The OS disk must be a managed disk from an image.",
        )?;
        disk.set_default("name", format!("{}_OsDisk_1", write.id.name()));
        disk.set_default("deleteOption", "Detach");
        disk.set_default("diskSizeGB", IMAGE_SIZE);
        disk.set_default("managedDisk/storageAccountType", "StandardSSD_LRS");
        disk.set("osType", "Linux");
        let least = if vm.at(IMAGE).has("offer") {
            IMAGE_SIZE
        } else {
            1
        };
        ensure(
            disk.number("diskSizeGB") >= Some(least),
            "OperationNotAllowed",
            "The OS disk is smaller than its image.",
        )?;

        let group = write.id.text.rsplitn(5, '/').last().unwrap_or_default();
        let id = Id::parse(&format!(
            "{group}/providers/{}/{}",
            kinds::DISK,
            last_segment(disk.text("name"))
        ));
        let id = id.filter(|id| self.entry(&id.text).is_none());
        let id = id.ok_or_else(|| {
            ArmError::new(
                409,
                "OperationNotAllowed",
                format!("Disk {} already exists.", disk.text("name")),
            )
        })?;
        let mut document = json!({
            "location": vm.at("location"), "sku": {"name": disk.at("managedDisk/storageAccountType")},
            "properties": {"osType": "Linux", "creationData": {"createOption": "FromImage"}},
        });
        document.set(DISK_SIZE, disk.at("diskSizeGB").clone());
        if vm.has("zones") {
            document.set("zones", vm.at("zones").clone());
        }
        disk.set("managedDisk/id", id.as_replied());
        self.save(write.call, &id, document).map(drop)
    }

    pub(super) fn vm_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        action: &str,
    ) -> Result<Response> {
        let vm = self.get(id)?;
        ensure(
            vm.provisioned && vm.state() != "Deleting",
            "OperationNotAllowed",
            format!("The VM is in state {}.", vm.state()),
        )?;
        let effect = match action {
            "start" => Effect::Power(true),
            "deallocate" | "poweroff" => Effect::Power(false),
            "restart" => Effect::Restart,
            _ => return Err(ArmError::not_found("NotFound", action)),
        };
        Ok(self.begin(call, id, ResponseMode::Accepted, effect, None))
    }
}
