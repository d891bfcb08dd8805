//! The privileges that the planned changes take, held against the token's.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{Node, Problem};

use super::api::Api;
use super::mark::Mark;
use super::site::Fields;
use super::{Proxmox, layout, pool};
use crate::common::ownership::hold_name;
use crate::{Blueprint, Resource, ResourceChange, Result, kind};

const FOR_VMS: [&str; 10] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.PowerMgmt",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];
const FOR_TEMPLATES: [&str; 1] = ["VM.Clone"];
const FOR_DISKS: [&str; 2] = ["Datastore.AllocateSpace", "Datastore.Audit"];
const FOR_FILES: [&str; 3] = [
    "Datastore.Allocate",
    "Datastore.AllocateTemplate",
    "Datastore.Audit",
];
const FOR_POOLS: [&str; 2] = ["Pool.Allocate", "Pool.Audit"];

/// By path, each privilege with whether the paths below inherit it.
pub(super) struct Privileges(BTreeMap<String, Fields>);

impl Privileges {
    pub(super) async fn read(api: &Api) -> Result<Self> {
        api.get("access/permissions", &[]).await.map(Self)
    }

    /// The reply lists only some paths; any other inherits from the nearest one above it.
    fn allows(&self, path: &str, privilege: &str) -> bool {
        let mut above = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let nearest =
            above.find_map(|it| self.0.get_key_value(if it.is_empty() { "/" } else { it }));
        nearest.is_some_and(|(at, held)| {
            held.flag(privilege) || at == path && held.keys().any(|it| it == privilege)
        })
    }

    pub(super) fn manages_ha(&self) -> bool {
        self.allows("/", "Sys.Audit") && self.allows("/", "Sys.Console")
    }

    /// Whether a storage's list has the disks that this VM owns.
    pub(super) fn sees_disks(&self, storage: &str, vmid: u32) -> bool {
        self.allows(&format!("/storage/{storage}"), "Datastore.Allocate")
            || self.allows(&format!("/vms/{vmid}"), "VM.Config.Disk")
    }

    pub(super) fn check(
        &self,
        provider: &Proxmox,
        blueprint: &Blueprint,
        nodes: &[&Node],
        changes: &[ResourceChange],
        cloud_init_templates: &BTreeSet<u32>,
    ) -> Vec<Problem> {
        let (settings, owner) = (&provider.settings, blueprint.owner());
        let pool = settings.pool.as_ref().map(|pool| format!("/pool/{pool}"));
        let vm_path = |machine: &str| {
            format!(
                "/vms/{}",
                Mark::new(&owner, machine).ids().next().unwrap_or_default()
            )
        };
        let mut missing = BTreeMap::<String, BTreeSet<&str>>::new();
        // The reply covers a pool's members, but not yet the VMs that are about to join it.
        let mut need = |path: String, privileges: &[&'static str]| {
            let is_member = path.starts_with("/vms") && privileges != FOR_TEMPLATES;
            let by_pool = |privilege| {
                is_member
                    && pool
                        .as_ref()
                        .is_some_and(|pool| self.allows(pool, privilege))
            };
            for &privilege in privileges
                .iter()
                .filter(|it| !self.allows(&path, it) && !by_pool(it))
            {
                let shown = if path.starts_with("/vms") {
                    "/vms"
                } else {
                    &path
                };
                missing
                    .entry(shown.to_owned())
                    .or_default()
                    .insert(privilege);
            }
        };
        need(format!("/pool/{}", hold_name(&owner)), &FOR_POOLS);
        for change in changes
            .iter()
            .filter(|change| change.kind == pool::Pool::KIND)
        {
            need(format!("/pool/{}", change.name), &FOR_POOLS);
        }
        for machine in changes.iter().filter_map(|change| change.machine.as_ref()) {
            need(vm_path(machine), &FOR_VMS);
            need(format!("/storage/{}", settings.image_storage()), &FOR_FILES);
        }
        let downloads = changes.iter().any(|change| change.kind == kind::IMAGE);
        let may_download_anywhere = self.allows("/", "Sys.Audit") && self.allows("/", "Sys.Modify");
        for node in nodes {
            let of_volumes = node
                .volumes
                .iter()
                .filter_map(|volume| volume.storage.as_deref());
            for storage in of_volumes.chain([layout::storage(settings, node)]) {
                need(format!("/storage/{storage}"), &FOR_DISKS);
            }
            for mapping in &node.machine.pci {
                need(format!("/mapping/pci/{mapping}"), &["Mapping.Use"]);
            }
            if node
                .machine
                .template
                .is_some_and(|vmid| cloud_init_templates.contains(&vmid))
            {
                need(vm_path(&node.name), &["VM.Config.Cloudinit"]);
            }
            match node.machine.template {
                Some(vmid) => need(format!("/vms/{vmid}"), &FOR_TEMPLATES),
                None if downloads && !may_download_anywhere => {
                    need(
                        format!("/nodes/{}", blueprint.lock.location_of(node)),
                        &["Sys.AccessNetwork"],
                    );
                }
                None => {}
            }
            // A bridge may be a VNet of any zone, so a grant anywhere under /sdn is taken to cover it.
            if !self
                .0
                .keys()
                .any(|path| path.starts_with("/sdn") && self.allows(path, "SDN.Use"))
            {
                for card in layout::cards(blueprint, node) {
                    need(
                        format!("/sdn/zones/localnetwork/{}", card.bridge),
                        &["SDN.Use"],
                    );
                }
            }
        }
        missing
            .into_iter()
            .map(|(path, privileges)| lacking(&path, &privileges))
            .collect()
    }
}

fn lacking(path: &str, privileges: &BTreeSet<&str>) -> Problem {
    let privileges = privileges.iter().copied().collect::<Vec<_>>().join(", ");
    let cause = format!("the API token lacks {privileges} on {path}");
    Problem::error(
        "provider.proxmox",
        cause,
        "grant a role that has them to the token, and to its user",
    )
}
