//! A Proxmox VE cluster.

mod cloud_init;
mod config;
mod error;
mod files;
mod guests;
mod high_availability;
mod iso;
mod options;
mod params;
mod routes;
mod site;
mod storage;
mod tasks;
mod vms;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Resource;
use crate::clock::Time;
use crate::cloud::{Cloud, Context, Machines};
use crate::machines::World;
use crate::table::{Revision, Table};
use crate::wire::{Request, Response};
use error::{Failure, Result};
use params::Params;
pub(crate) use site::Site;
use storage::Volume;
use vms::Vm;

const TOKEN_ID: &str = "keelwright@pve!sandbox";
pub(crate) const TOKEN: &str = "keelwright@pve!sandbox=5a4d0b0c-0000-4000-8000-000000000000";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Datacenter {
    uids_used: u64,
    endpoints: BTreeSet<(String, u16)>,
    nodes: BTreeSet<String>,
    bridges: BTreeSet<String>,
    /// Of the bridges that do not have the usual one.
    mtus: BTreeMap<String, u16>,
    /// The VMs that backup jobs name.
    backed_up: BTreeSet<u32>,
    mappings: BTreeSet<String>,
    pools: BTreeMap<String, Pool>,
    storages: BTreeMap<String, storage::Storage>,
    /// When each storage of each node is free to allocate again.
    storage_locks: BTreeMap<String, Time>,
    #[serde(skip_serializing)]
    volumes: Table<Volume, usize>,
    #[serde(skip_serializing)]
    vms: Table<Vm, u32>,
    #[serde(skip_serializing)]
    tasks: Table<tasks::Task, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tag {
    /// A task that has yet to end, or a VM that HA has yet to start or stop, by when it will.
    Due(Time),
    Upid(String),
    /// A volume, or a VM that refers to it.
    Volid(String),
    /// A volume of this VM.
    Owner(u32),
    Template,
    /// A VM that has been started, by each of its networks.
    Network(String),
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Pool {
    comment: Option<String>,
    fixture: bool,
}

struct Call<'a, 'c> {
    request: &'a Request,
    params: &'a Params,
    context: &'a mut Context<'c>,
}

impl Call<'_, '_> {
    fn needs(&self, path: &str, privilege: &str) -> Result<()> {
        match self.context.faults.grants(privilege) {
            true => Ok(()),
            false => Err(Failure::new(
                403,
                format!("Permission check failed ({path}, {privilege})"),
            )),
        }
    }

    fn not_implemented(&self) -> Failure {
        Failure::new(
            501,
            format!(
                "Method '{} {}' not implemented",
                self.request.method, self.request.path
            ),
        )
    }
}

impl Datacenter {
    pub(crate) fn changes(&self, since: Revision) -> impl Serialize {
        (
            ("volumes", self.volumes.changes(since)),
            ("vms", self.vms.changes(since)),
            ("tasks", self.tasks.changes(since)),
        )
    }

    pub(crate) fn is_at(&self, host: &str, port: u16) -> bool {
        self.endpoints.contains(&(host.to_owned(), port))
    }

    /// The node that a client reaches at `host`: the one of that name, or else the first.
    fn entry_node(&self, host: &str) -> String {
        let name = host.split(['.', ':']).next().unwrap_or_default();
        self.nodes
            .get(name)
            .or(self.nodes.first())
            .cloned()
            .unwrap_or_default()
    }

    /// Unlike a VM's id or a volume's name, these are never used again.
    fn next_uid(&mut self) -> u64 {
        self.uids_used += 1;
        self.uids_used
    }

    fn answer(&mut self, request: &Request, context: &mut Context<'_>) -> Result<Value> {
        let token = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("PVEAPIToken="));
        if !context.is_owner && token != Some(TOKEN) {
            return Err(Failure::new(401, "invalid token value!"));
        }
        if self.nodes.is_empty() {
            self.furnish(Site::default());
        }
        self.route(&mut Call {
            request,
            params: &Params::of(request)?,
            context,
        })
    }

    /// A VM without a NIC only owns disks, and is listed only when it has none to stand for it.
    fn listed_vm(&self, vmid: u32, vm: &Vm) -> Option<Resource> {
        let kind = match vm.numbered("net").next() {
            _ if vm.fixture => return None,
            _ if vm.is_template() && vm.boot_slot().is_some() => "image",
            Some(_) => "machine",
            None if self.volumes.count(&Tag::Owner(vmid)) > 0 => return None,
            None => "emptyVm",
        };
        Some(Resource::new(kind, vm.name(vmid)))
    }

    /// A machine's boot and firmware disks are part of it, and are not listed.
    fn listed_volume(&self, volume: &Volume) -> Option<Resource> {
        let is_part_of = |vm: &Vm| {
            let slots = vm
                .boot_slot()
                .into_iter()
                .chain(["efidisk0", "tpmstate0"].map(str::to_owned));
            let mut drives = slots.filter_map(|slot| vm.option(&slot));
            (vm.is_template() || vm.numbered("net").next().is_some())
                && drives.any(|drive| config::volid(drive) == volume.volid)
        };
        let kind = match volume.content.as_str() {
            "images"
                if volume
                    .owner
                    .and_then(|owner| self.vms.get(&owner))
                    .is_some_and(is_part_of) =>
            {
                return None;
            }
            "images" => "volume",
            "iso" if volume.packed.is_some() => "iso",
            _ => "image",
        };
        Some(Resource::new(kind, volume.name()))
    }
}

impl Cloud for Datacenter {
    fn handle(&mut self, request: &Request, context: &mut Context<'_>) -> Response {
        self.answer(request, context)
            .map_or_else(Failure::response, |data| {
                Response::json(200, &json!({"data": data}))
            })
    }

    fn advance(&mut self, now: Time) -> bool {
        self.finish_tasks(now) | self.follow_ha_requests(now)
    }

    /// Proxmox has no rate limit; its trouble is locks, and the proxy between its nodes.
    fn error(&self, status: u16, code: Option<&str>) -> Response {
        let failure = match (status, code) {
            (_, Some(message)) => Failure::new(status, message),
            (429, None) => {
                Failure::died("cfs-lock 'file-user_cfg' error: got lock request timeout")
            }
            (502, None) => Failure::new(595, "Connection refused"),
            (503, None) => Failure::new(503, "Service unavailable"),
            _ => Failure::new(596, "Connection timed out"),
        };
        failure.response()
    }

    fn resources(&self) -> Vec<Resource> {
        let vms = self
            .vms
            .iter()
            .filter_map(|(vmid, vm)| self.listed_vm(*vmid, vm));
        let pools = self
            .pools
            .iter()
            .filter(|(_, pool)| !pool.fixture)
            .map(|(id, _)| Resource::new("pool", id));
        vms.chain(
            self.volumes
                .values()
                .filter_map(|volume| self.listed_volume(volume)),
        )
        .chain(pools)
        .collect()
    }

    fn remove(&mut self, resource: &Resource) -> bool {
        let is_it = |listed: Option<Resource>| listed.as_ref() == Some(resource);
        let vm = self
            .vms
            .iter()
            .find(|(vmid, vm)| is_it(self.listed_vm(**vmid, vm)));
        if let Some(vmid) = vm.map(|(vmid, _)| *vmid) {
            return self.destroy(vmid, false).is_ok();
        }
        let volume = self
            .volumes
            .iter()
            .find(|(_, volume)| is_it(self.listed_volume(volume)));
        if let Some(place) = volume.map(|(place, _)| *place) {
            self.volumes.remove(&place);
            return true;
        }
        resource.kind == "pool" && self.pools.remove(&resource.name).is_some()
    }

    fn describe(&self, world: &mut World) {
        self.add_to(world);
    }

    fn machines(&self, since: Revision) -> Machines {
        self.changed_machines(since)
    }
}
