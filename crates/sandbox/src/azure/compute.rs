//! Disks, images and availability sets.

use serde_json::Value;

use super::error::{ArmError, Result, ensure, require};
use super::write::Write;
use super::{Tenant, catalogue};
use crate::json::Document;
use crate::machines::Image;

pub(super) const DISK_SIZE: &str = "properties/diskSizeGB";
const ENCRYPTION_SET: &str = "properties/encryption/diskEncryptionSetId";

/// Unlike the network provider, Compute refuses properties that it does not know.
pub(super) fn check_known(body: &Value, known: &str) -> Result<()> {
    let is_known = |key: &str| {
        key == "provisioningState"
            || known
                .split_whitespace()
                .any(|name| name.eq_ignore_ascii_case(key))
    };
    match body
        .at("properties")
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| !is_known(key))
    {
        Some((key, _)) => Err(ArmError::bad(
            "BadRequest",
            format!("Could not find member '{key}' on object of type 'Properties'."),
        )),
        None => Ok(()),
    }
}

pub(super) fn prepare_disk(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    write.keep(&[
        "zones",
        "properties/creationData/createOption",
        "properties/osType",
    ])?;
    let body = &mut write.entry.body;
    check_known(
        body,
        "creationData diskSizeGB diskState diskIOPSReadWrite diskMBpsReadWrite encryption hyperVGeneration maxShares networkAccessPolicy osType publicNetworkAccess tier",
    )?;
    catalogue::check_zones(body)?;
    require(
        body.has("properties/creationData/createOption"),
        "InvalidParameter",
        "creationData is required.",
    )?;
    let size = body.number(DISK_SIZE);
    require(
        size.is_some_and(|size| (1..=32767).contains(&size)),
        "InvalidParameter",
        "diskSizeGB must be from 1 to 32767.",
    )?;
    require(
        size >= write.old.number(DISK_SIZE),
        "BadRequest",
        "A disk's size cannot be reduced.",
    )?;
    body.set_default("sku/name", "Standard_LRS");

    let is_live = tenant.users(&write.id.text).any(|(vm, _)| vm.guest.running);
    let grows_system_disk = body.has("properties/osType") && size != write.old.number(DISK_SIZE);
    let set = body.text(ENCRYPTION_SET);
    if !set.is_empty() {
        let found = tenant.find(set);
        require(
            found.is("location", body.text("location")),
            "NotFound",
            format!("{set} was not found in the disk's region."),
        )?;
        let is_alike = body.is(
            "properties/encryption/type",
            found.text("properties/encryptionType"),
        );
        require(
            is_alike,
            "InvalidParameter",
            "The encryption type is not that of the encryption set.",
        )?;
    }
    let needs_rest = grows_system_disk
        || !write.old.text(ENCRYPTION_SET).eq_ignore_ascii_case(set)
        || !write.old.is("sku/name", body.text("sku/name"));
    ensure(
        !(is_live && needs_rest),
        "OperationNotAllowed",
        "The disk's VM must be deallocated for this change.",
    )
}

pub(super) fn prepare_image(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    write.keep(&[
        "properties/storageProfile/osDisk/blobUri",
        "properties/hyperVGeneration",
    ])?;
    let body = &write.entry.body;
    check_known(body, "hyperVGeneration storageProfile")?;
    let is_described = [
        "hyperVGeneration",
        "storageProfile/osDisk/osType",
        "storageProfile/osDisk/osState",
    ]
    .iter()
    .all(|path| body.at("properties").has(path));
    require(
        is_described,
        "InvalidParameter",
        "hyperVGeneration, osType and osState are required.",
    )?;
    if write.entry.provisioned {
        return Ok(());
    }
    let url = body.text("properties/storageProfile/osDisk/blobUri");
    let (account, blob) = tenant.blob_at(url).ok_or_else(|| {
        ArmError::bad(
            "InvalidParameter",
            format!("The source blob {url} was not found."),
        )
    })?;
    require(
        account.is("location", body.text("location")),
        "InvalidParameter",
        "The source blob is in another region.",
    )?;
    match blob.disk_image(write.call.context.now) {
        Some(source) => write.entry.image = Image::Url(source.to_owned()),
        None => {
            write.failure = Some(ArmError::bad(
                "InvalidVhd",
                "The blob is not a fixed-size VHD of whole MiB in a page blob.",
            ))
        }
    }
    Ok(())
}

pub(super) fn prepare_availability_set(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let [faults, updates] = [
        "properties/platformFaultDomainCount",
        "properties/platformUpdateDomainCount",
    ];
    write.keep(&[faults, updates])?;
    let body = &mut write.entry.body;
    check_known(
        body,
        "platformFaultDomainCount platformUpdateDomainCount proximityPlacementGroup",
    )?;
    let most = catalogue::fault_domains(body.text("location"));
    body.set_default("sku/name", "Classic");
    body.set_default(faults, most);
    body.set_default(updates, 5);
    let is_within = |path, most| {
        body.number(path)
            .is_some_and(|count| (1..=most).contains(&count))
    };
    require(
        is_within(faults, most) && is_within(updates, 20),
        "InvalidParameter",
        format!("At most {most} fault domains and 20 update domains are allowed."),
    )
}
