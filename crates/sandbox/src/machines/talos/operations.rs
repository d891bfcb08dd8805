//! The methods of the Talos API that change a machine.

use serde_json::Value;
use tonic::Status;

use super::calls::{local_etcd, machine};
use super::config::Config;
use super::messages::{
    Acknowledgement, Applied, ApplyRequest, BootstrapRequest, Data, RemoveMemberRequest,
    ResetRequest, ServiceRequest, UpgradeRequest,
};
use super::services::{self, configured};
use super::{Drive, Talos, drives, set_addresses};
use crate::machines::ViolationKind;
use crate::machines::cluster::{EtcdError, Snapshot};
use crate::machines::state::State;
use crate::machines::text::JsonExt;
use crate::machines::text::{decode_base64, encode_base64, image_tag, minor};

const REBOOT: i32 = 0;
pub(super) const AUTO: i32 = 1;
const NO_REBOOT: i32 = 2;
const STAGED: i32 = 3;
const TRY: i32 = 4;
/// From this minor release on, no configuration makes a machine reboot.
const NEVER_REBOOTS: u32 = 14;
/// An installer takes over from a release at most this many minor versions older.
const WIDEST_UPGRADE: u32 = 2;

fn edit(state: &mut State, id: &str, change: impl FnOnce(&mut Talos)) {
    if let Some(talos) = state.guests.get_mut(id).and_then(|guest| guest.talos_mut()) {
        change(talos);
    }
}

fn parse(talos: &Talos, request: &ApplyRequest) -> Result<Config, Status> {
    Config::parse(&String::from_utf8_lossy(&request.data), &talos.version)
        .map_err(Status::invalid_argument)
}

fn applied(mode: i32, request: &ApplyRequest) -> Applied {
    let how = match mode {
        REBOOT => "with a reboot",
        STAGED => "at the next reboot",
        _ => "without a reboot",
    };
    let verb = if request.dry_run {
        "Dry run: the configuration would be applied"
    } else {
        "Applied configuration"
    };
    Applied {
        mode,
        mode_details: format!("{verb} {how}"),
    }
}

/// The first configuration, in maintenance mode.
pub(super) fn configure(
    state: &mut State,
    id: &str,
    request: &ApplyRequest,
) -> Result<Applied, Status> {
    if matches!(request.mode, NO_REBOOT | STAGED) {
        return Err(Status::unimplemented(
            "this apply mode is not supported in maintenance mode",
        ));
    }
    let (guest, talos) = machine(state, id)?;
    let (config, mut own) = (parse(talos, request)?, drives::own(guest));
    let device = (talos.platform == "metal").then(|| drives::target(state, guest, &config.install));
    let device = device.transpose().map_err(Status::invalid_argument)?;
    if request.dry_run {
        return Ok(applied(REBOOT, request));
    }
    // The installer does not run where Talos is on a disk already, as on a cloud or after a reset.
    if let Some(device) = device.filter(|_| !own.iter().any(Drive::has_talos)) {
        match own.iter_mut().find(|drive| drive.path == device) {
            Some(drive) => {
                if drive.install() {
                    state.report(ViolationKind::DataLoss, id, None);
                }
            }
            None if guest.disk(&device).is_some() => wipe_data_disk(state, id, &device),
            None => return Err(Status::unknown(format!("lstat {device}: no such file"))),
        }
        edit(state, id, |talos| talos.drives = Some(own));
        edit(state, id, |talos| {
            install(talos, &config.installer, &config.install)
        });
        state.reboot(id);
    }
    let pulled_at = Some(state.now + state.delay);
    edit(state, id, |talos| {
        (talos.config, talos.apid, talos.pulled_at) = (Some(config), None, pulled_at)
    });
    state.guests.get_mut(id).into_iter().for_each(set_addresses);
    Ok(applied(REBOOT, request))
}

pub(super) fn reconfigure(
    state: &mut State,
    id: &str,
    request: &ApplyRequest,
) -> Result<Applied, Status> {
    let (_, talos) = machine(state, id)?;
    let new = parse(talos, request)?;
    let old = talos
        .config
        .clone()
        .ok_or_else(|| Status::unavailable("the machine has no configuration"))?;
    let on_trial = talos.on_trial;
    let never_reboots = minor(&talos.version) >= Some(NEVER_REBOOTS);
    // Any other mode stops the timer, before the request is looked at further.
    if request.mode != TRY && on_trial {
        edit(state, id, |talos| talos.on_trial = false);
    }
    if request.mode == TRY && !request.dry_run {
        return Err(Status::unimplemented(
            "the sandbox takes the try mode only in a dry run",
        ));
    }
    let mode = match (
        request.mode,
        never_reboots || old.boot_settings == new.boot_settings,
    ) {
        (REBOOT, _) if never_reboots => {
            return Err(Status::unimplemented("the REBOOT mode is not supported"));
        }
        (REBOOT | STAGED, _) => request.mode,
        (AUTO, false) => REBOOT,
        (_, false) => {
            return Err(Status::invalid_argument(
                "this config change can't be applied in immediate mode",
            ));
        }
        (_, true) => NO_REBOOT,
    };
    match mode {
        _ if request.dry_run => {}
        STAGED => edit(state, id, |talos| talos.staged = Some(new)),
        _ => {
            let restarts_kubelet = (&old.kubelet, &old.node_subnets, &old.network.hostname)
                != (&new.kubelet, &new.node_subnets, &new.network.hostname)
                || old.trust() != new.trust();
            if old.os_trust() != new.os_trust() {
                edit(state, id, |talos| talos.apid = None);
            }
            edit(state, id, |talos| talos.config = Some(new));
            state.guests.get_mut(id).into_iter().for_each(set_addresses);
            services::relabel(state, id, &old.labels);
            services::create_manifests(state, id);
            if mode == REBOOT {
                state.reboot(id);
            } else if restarts_kubelet {
                state.edit_running(id, |running| running.kubelet = None);
            }
        }
    }
    Ok(applied(mode, request))
}

fn wipe_data_disk(state: &mut State, id: &str, device: &str) {
    let Some(disk) = state
        .guests
        .get(id)
        .and_then(|guest| guest.disk(device))
        .map(|disk| disk.id.clone())
    else {
        return;
    };
    if state
        .volumes
        .get_mut(&disk)
        .is_some_and(|volume| std::mem::take(volume).format.is_some())
    {
        state.report(ViolationKind::DataLoss, id, None);
    }
}

/// Takes the version and the schematic from `HOST/PLATFORM-installer/SCHEMATIC:VERSION`.
fn install(talos: &mut Talos, installer: &str, settings: &Value) {
    talos.kernel_arguments = settings["extraKernelArgs"].strings();
    if let Some((name, version)) = installer
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'))
    {
        (talos.schematic, talos.version) = (name.to_owned(), version.to_owned());
    }
}

/// Looks only at its own data directory, so it founds a second cluster as readily as a first.
pub(super) fn bootstrap(
    state: &mut State,
    id: &str,
    request: &BootstrapRequest,
) -> Result<(), Status> {
    let (guest, talos) = machine(state, id)?;
    let roles = talos
        .config
        .as_ref()
        .and_then(|config| Some((config, config.control_plane.as_ref()?)));
    let (config, control_plane) = roles.ok_or_else(|| {
        Status::failed_precondition("bootstrap can only be performed on a control plane node")
    })?;
    let member =
        services::new_member(guest, control_plane).filter(|_| services::can_run(state, guest));
    let member = member.ok_or_else(|| Status::failed_precondition("time is not in sync yet"))?;
    if talos.etcd_data.is_some() {
        return Err(Status::already_exists("etcd data directory is not empty"));
    }
    let membership = if request.recover_etcd {
        let uploaded = talos
            .recovery
            .as_deref()
            .and_then(decode_base64)
            .ok_or_else(|| Status::unknown("no snapshot was uploaded"))?;
        let snapshot = Snapshot::parse(&uploaded).map_err(Status::unknown)?;
        if !services::shares_secrets(&snapshot.cluster, control_plane) {
            return Err(Status::unknown(
                "the snapshot was taken under other secrets",
            ));
        }
        state.restore(id, snapshot, member)
    } else {
        let cluster = services::new_cluster(config, control_plane);
        state.found(id, cluster, member)
    };
    edit(state, id, |talos| {
        (talos.etcd_data, talos.recovery) = (Some(membership), None)
    });
    Ok(())
}

pub(super) fn upload_snapshot(state: &mut State, id: &str, chunks: &[Data]) -> Result<(), Status> {
    if configured(state, id).is_none_or(|(_, config)| config.control_plane.is_none()) {
        return Err(Status::unimplemented(
            "etcd recover is only available on control plane nodes",
        ));
    }
    let bytes: Vec<u8> = chunks
        .iter()
        .flat_map(|chunk| &chunk.bytes)
        .copied()
        .collect();
    edit(state, id, |talos| {
        talos.recovery = Some(encode_base64(bytes))
    });
    Ok(())
}

fn etcd_failure(error: EtcdError) -> Status {
    match error {
        EtcdError::NotFound => Status::not_found(error.to_string()),
        _ => Status::unknown(format!("failed to remove member: {error}")),
    }
}

pub(super) fn remove_member(
    state: &mut State,
    id: &str,
    request: &RemoveMemberRequest,
) -> Result<(), Status> {
    let cluster = local_etcd(state, id)?;
    state
        .remove_member(&cluster, request.member_id)
        .map_err(etcd_failure)
}

pub(super) fn leave_etcd(state: &mut State, id: &str) -> Result<(), Status> {
    let member_id = machine(state, id)?
        .1
        .etcd_data
        .as_ref()
        .map_or(0, |membership| membership.member);
    remove_member(state, id, &RemoveMemberRequest { member_id })?;
    edit(state, id, |talos| {
        (talos.etcd_data, talos.has_left) = (None, true)
    });
    Ok(())
}

pub(super) fn reset(state: &mut State, id: &str, request: &ResetRequest) -> Result<(), Status> {
    let wipes = |label: &str| {
        request.partitions.is_empty()
            || request
                .partitions
                .iter()
                .any(|partition| partition.label == label && partition.wipe)
    };
    if request.graceful {
        if machine(state, id)?.1.etcd_data.is_some() {
            leave_etcd(state, id)?;
        }
        // The machine drains itself.
        state
            .guests
            .get_mut(id)
            .into_iter()
            .for_each(|guest| guest.enrolment = None);
    }
    if wipes("EPHEMERAL") {
        state.leave_kubernetes(id);
        edit(state, id, |talos| {
            (talos.etcd_data, talos.recovery) = (None, None)
        });
    }
    if wipes("STATE") {
        edit(state, id, |talos| {
            (talos.config, talos.staged) = (None, None)
        });
    }
    for device in &request.user_disks {
        wipe_data_disk(state, id, device);
    }
    if request.reboot {
        state.reboot(id)
    } else {
        state.power_off(id)
    }
    Ok(())
}

pub(super) fn restart_service(
    state: &mut State,
    id: &str,
    request: &ServiceRequest,
) -> Result<(), Status> {
    if request.id != "kubelet" {
        return Err(Status::unknown(format!(
            "service {:?} doesn't support restart operation via API",
            request.id
        )));
    }
    state.edit_running(id, |running| running.kubelet = None);
    Ok(())
}

pub(super) fn upgrade(
    state: &mut State,
    id: &str,
    request: &UpgradeRequest,
) -> Result<Acknowledgement, Status> {
    let (_, talos) = machine(state, id)?;
    let refuse = |why: &str| {
        Status::unknown(format!(
            "error validating installer image {:?}: {why}",
            request.image
        ))
    };
    let (from, to) = minor(&talos.version)
        .zip(minor(image_tag(&request.image)))
        .ok_or_else(|| refuse("not found"))?;
    if !state.has_egress(id) {
        return Err(refuse("the registry cannot be reached"));
    }
    if to > from + WIDEST_UPGRADE {
        return Err(refuse(&format!(
            "host version {} is too old to upgrade to it",
            talos.version
        )));
    }
    // From 1.13 on `preserve` turns the check off too.
    let is_unchecked = request.force || (request.preserve && from >= 13);
    if !is_unchecked
        && talos
            .config
            .as_ref()
            .is_some_and(|config| config.control_plane.is_some())
    {
        check_etcd_for_upgrade(state, &local_etcd(state, id)?)?;
    }
    let settings = talos
        .config
        .as_ref()
        .map(|it| it.install.clone())
        .unwrap_or_default();
    edit(state, id, |talos| install(talos, &request.image, &settings));
    state.reboot(id);
    Ok(Acknowledgement {
        text: "Upgrade request received".into(),
    })
}

fn check_etcd_for_upgrade(state: &State, cluster: &str) -> Result<(), Status> {
    let why = match state
        .clusters
        .get(cluster)
        .map_or(0, |cluster| cluster.members.len())
    {
        2 => "etcd member count(2) is insufficient to maintain quorum if upgrade commences",
        size if state.live_members(cluster).len() < size => {
            "an etcd member is not healthy; all members must be healthy to perform an upgrade"
        }
        _ => return Ok(()),
    };
    Err(Status::unknown(format!(
        "error validating etcd for upgrade: {why}"
    )))
}
