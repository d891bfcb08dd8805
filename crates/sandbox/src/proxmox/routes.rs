//! From a method and a path to the code that answers, and the calls about the cluster as a whole.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::error::{Failure, Result, ensure};
use super::guests::{HOST_CPUS, HOST_MEMORY};
use super::params::Type::{Flag, Format, OneOf, Text};
use super::params::{Params, VMID};
use super::vms::Vm;
use super::{Call, Datacenter, Pool};

/// How often the statistics behind `/cluster/resources` are refreshed.
const STATISTICS_LAG: Duration = Duration::from_secs(10);

const PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit Mapping.Audit Mapping.Use \
    Pool.Allocate Pool.Audit SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit Sys.Console Sys.Modify VM.Allocate VM.Audit VM.Clone VM.Config.CDROM \
    VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options \
    VM.GuestAgent.Audit VM.PowerMgmt";

impl Datacenter {
    pub(super) fn route(&mut self, call: &mut Call<'_, '_>) -> Result<Value> {
        let segments = call.request.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        let ["api2", "json", path @ ..] = &segments[..] else {
            return Err(call.not_implemented());
        };
        match (call.request.method.as_str(), path) {
            ("GET", ["version"] | ["nodes", _, "version"]) => {
                Ok(json!({"release": "9.2", "version": "9.2.1", "repoid": "0000000000000000"}))
            }
            ("GET", ["access", "permissions"]) => permissions(call),
            ("GET", ["cluster", "nextid"]) => self.next_vmid(call.params),
            ("GET", ["cluster", "resources"]) => self.cluster_resources(call),
            ("GET", ["cluster", "tasks"]) => Ok(self.all_tasks()),
            ("POST", ["cluster", "ha", "resources"]) => self.add_ha_resource(call),
            ("GET" | "DELETE", ["cluster", "ha", "resources", sid]) => {
                self.route_ha_resource(call, sid)
            }
            ("POST", ["cluster", "backup"]) => {
                call.needs("/", "Sys.Modify")?;
                self.backed_up.insert(call.params.required("vmid")?);
                Ok(Value::Null)
            }
            ("GET", ["cluster", "backup"]) => Ok(self
                .backed_up
                .iter()
                .map(|vmid| json!({"id": format!("backup-{vmid}"), "vmid": vmid.to_string()}))
                .collect()),
            ("GET", ["cluster", "options"]) => Ok(json!({})),
            ("GET", ["cluster", "status"]) => {
                let cluster = json!({"id": "cluster", "type": "cluster", "name": "sandbox", "quorate": 1, "nodes": self.nodes.len()});
                let nodes = self.nodes.iter().map(|node| json!({"id": format!("node/{node}"), "type": "node", "name": node, "online": u8::from(!call.context.faults.is_offline(node))}));
                Ok([cluster].into_iter().chain(nodes).collect())
            }
            ("GET", ["cluster", "mapping", "pci"]) => {
                call.params.verify(&[&[("check-node", Text)]])?;
                let map: Vec<_> = self
                    .nodes
                    .iter()
                    .map(|node| format!("id=10de:2684,node={node},path=0000:01:00"))
                    .collect();
                Ok(self
                    .mappings
                    .iter()
                    .map(|id| json!({"id": id, "description": "", "map": map, "checks": []}))
                    .collect())
            }
            ("GET", ["storage"]) => self.list_storages(call.params),
            ("GET", ["nodes"]) => Ok(self.nodes.iter().map(|node| node_row(call, node)).collect()),
            (_, ["pools"]) => self.route_pools(call),
            (_, ["nodes", node, ..]) if call.context.faults.is_offline(node) => {
                Err(Failure::new(595, "No route to host"))
            }
            (_, ["nodes", node, rest @ ..]) => self
                .check_node(node)
                .and_then(|()| self.route_node(call, node, rest)),
            _ => Err(call.not_implemented()),
        }
    }

    fn route_node(&mut self, call: &mut Call<'_, '_>, node: &str, rest: &[&str]) -> Result<Value> {
        match (call.request.method.as_str(), rest) {
            ("GET", ["network"]) => {
                call.params.verify(&[&[("type", Text)]])?;
                let row = |bridge: &String| {
                    let mut row = json!({"iface": bridge, "type": "bridge", "active": 1, "bridge_vlan_aware": 1});
                    if let Some(mtu) = self.mtus.get(bridge) {
                        row["mtu"] = mtu.to_string().into();
                    }
                    row
                };
                Ok(self.bridges.iter().map(row).collect())
            }
            ("GET", ["tasks"]) => self.list_tasks(node, call.params),
            ("GET", ["tasks", upid, "status"]) => self.task_status(node, upid),
            ("GET", ["tasks", upid, "log"]) => self.task_log(node, upid),
            ("GET", ["storage"]) => self.list_storages(call.params),
            (_, ["storage", storage, rest @ ..]) => self.route_storage(call, node, storage, rest),
            ("GET", ["qemu"]) => Ok(self
                .vms
                .iter()
                .filter(|(_, vm)| vm.node == node)
                .map(|(vmid, vm)| vm.summary(*vmid))
                .collect()),
            ("POST", ["qemu"]) => self.create_vm(call, node),
            (_, ["qemu", vmid, rest @ ..]) => self.route_vm(
                call,
                node,
                vmid.parse()
                    .map_err(|error| Failure::parameter("vmid", error))?,
                rest,
            ),
            _ => Err(call.not_implemented()),
        }
    }

    pub(super) fn check_node(&self, node: &str) -> Result<()> {
        ensure(
            self.nodes.contains(node),
            format!("hostname lookup '{node}' failed - failed to get address info for: {node}"),
        )
    }

    pub(super) fn check_pool(&self, pool: &str) -> Result<()> {
        ensure(
            self.pools.contains_key(pool),
            format!("pool '{pool}' does not exist"),
        )
    }

    /// It reserves nothing.
    fn next_vmid(&self, params: &Params) -> Result<Value> {
        params.verify(&[&[("vmid", VMID)]])?;
        let is_free = |vmid: &u32| !self.vms.contains_key(vmid);
        match params.optional("vmid") {
            Some(vmid) if !is_free(&vmid) => Err(Failure::parameter(
                "vmid",
                format!("VM {vmid} already exists"),
            )),
            wanted => Ok(wanted
                .or((100..u32::MAX).find(is_free))
                .map(|vmid| vmid.to_string())
                .into()),
        }
    }

    fn cluster_resources(&self, call: &Call<'_, '_>) -> Result<Value> {
        call.params
            .verify(&[&[("type", OneOf("vm storage node sdn"))]])?;
        let is_asked = |kind| call.params.get("type").is_none_or(|wanted| wanted == kind);
        let nodes = self
            .nodes
            .iter()
            .filter(|_| is_asked("node"))
            .map(|node| node_row(call, node));
        let storages = self.nodes.iter().filter(|_| is_asked("storage")).flat_map(|node| {
            self.storages.iter().map(move |(name, storage)| {
                let view = storage.view(name);
                let status = if call.context.faults.is_offline(node) || call.context.faults.is_storage_offline(name) { "unknown" } else { "available" };
                json!({
                    "id": format!("storage/{node}/{name}"), "type": "storage", "node": node, "storage": name, "status": status,
                    "content": view["content"], "shared": view["shared"], "plugintype": view["type"], "maxdisk": view["total"], "disk": self.used(node, name),
                })
            })
        });
        let vms = self
            .vms
            .iter()
            .filter(|_| is_asked("vm"))
            .map(|(vmid, vm)| vm_row(call, *vmid, vm));
        Ok(nodes.chain(storages).chain(vms).collect())
    }

    fn route_pools(&mut self, call: &Call<'_, '_>) -> Result<Value> {
        let params = call.params;
        params.verify(&[&[
            ("poolid", Format(is_pool_id)),
            ("comment storage type vms", Text),
            ("allow-move delete", Flag),
        ]])?;
        if call.request.is_read() {
            params
                .get("poolid")
                .into_iter()
                .try_for_each(|pool| self.check_pool(pool))?;
            let pools = self
                .pools
                .iter()
                .filter(|(id, _)| params.get("poolid").is_none_or(|wanted| wanted == *id));
            return Ok(pools
                .map(|(id, pool)| self.pool_view(call, id, pool))
                .collect());
        }
        let id: String = params.required("poolid")?;
        call.needs(&format!("/pool/{id}"), "Pool.Allocate")?;
        match call.request.method.as_str() {
            "POST" => {
                ensure(
                    !self.pools.contains_key(&id),
                    format!("create pool failed: pool '{id}' already exists"),
                )?;
                self.pools.insert(
                    id,
                    Pool {
                        comment: params.optional("comment"),
                        fixture: false,
                    },
                );
            }
            "DELETE" => {
                self.check_pool(&id)?;
                ensure(
                    self.vms.values().all(|vm| vm.pool.as_ref() != Some(&id)),
                    format!("delete pool failed: pool '{id}' is not empty"),
                )?;
                self.pools.remove(&id);
            }
            _ => self.atomically(|datacenter| datacenter.update_pool(id, params))?,
        }
        Ok(Value::Null)
    }

    fn update_pool(&mut self, id: String, params: &Params) -> Result<()> {
        self.check_pool(&id)?;
        for vmid in params.list("vms") {
            let vm = self.vm_mut(
                vmid.parse()
                    .map_err(|error| Failure::parameter("vms", error))?,
            )?;
            ensure(
                vm.pool.is_none() || params.flag("delete") || params.flag("allow-move"),
                format!("VM {vmid} is already a pool member"),
            )?;
            vm.pool = (!params.flag("delete")).then(|| id.clone());
        }
        if let Some(comment) = params.optional("comment") {
            self.pools.entry(id).or_default().comment = Some(comment);
        }
        Ok(())
    }

    fn pool_view(&self, call: &Call<'_, '_>, id: &str, pool: &Pool) -> Value {
        let mut view = json!({"poolid": id});
        if let Some(comment) = &pool.comment {
            view["comment"] = comment.as_str().into();
        }
        if call.params.get("poolid").is_some() {
            let members = self
                .vms
                .iter()
                .filter(|(_, vm)| vm.pool.as_deref() == Some(id));
            view["members"] = members.map(|(vmid, vm)| vm_row(call, *vmid, vm)).collect();
        }
        view
    }
}

fn is_pool_id(id: &str) -> bool {
    let is_level = |level: &str| {
        !level.is_empty()
            && level
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    id.starts_with(|first: char| first.is_ascii_alphabetic())
        && id.split('/').count() <= 3
        && id.split('/').all(is_level)
}

/// A host's size is part of its statistics, which take a privilege to see.
fn node_row(call: &Call<'_, '_>, node: &str) -> Value {
    let mut row =
        json!({"id": format!("node/{node}"), "type": "node", "node": node, "status": "online"});
    if call.context.faults.is_offline(node) {
        row["status"] = "offline".into();
    } else if call.context.faults.grants("Sys.Audit") {
        crate::json::merge(
            &mut row,
            json!({"maxcpu": HOST_CPUS, "maxmem": HOST_MEMORY, "mem": 0}),
        );
    }
    row
}

/// A VM has no name or state until the statistics have seen it, nor while its host sends none.
fn vm_row(call: &Call<'_, '_>, vmid: u32, vm: &Vm) -> Value {
    let mut row = vm.summary(vmid);
    crate::json::merge(
        &mut row,
        json!({"id": format!("qemu/{vmid}"), "type": "qemu", "node": vm.node}),
    );
    if let Some(pool) = &vm.pool {
        row["pool"] = pool.as_str().into();
    }
    if vm.is_under_ha {
        row["hastate"] = if vm.running { "started" } else { "stopped" }.into();
    }
    let is_new = call.context.now.since(vm.created) < call.context.real(STATISTICS_LAG);
    if (is_new || call.context.faults.is_offline(&vm.node))
        && let Value::Object(fields) = &mut row
    {
        fields.retain(|key, _| {
            ["id", "type", "node", "vmid", "pool", "tags", "lock"].contains(&key.as_str())
        });
        fields.insert("status".to_owned(), "unknown".into());
    }
    row
}

fn permissions(call: &Call<'_, '_>) -> Result<Value> {
    call.params.verify(&[&[("path userid", Text)]])?;
    let granted = PRIVILEGES
        .split_whitespace()
        .filter(|privilege| call.context.faults.grants(privilege));
    let granted: Value = granted.map(|privilege| (privilege, 1)).collect();
    let paths = call.params.get("path").map_or(
        vec![
            "/", "/access", "/mapping", "/nodes", "/pool", "/sdn", "/storage", "/vms",
        ],
        |path| vec![path],
    );
    Ok(paths
        .into_iter()
        .map(|path| (path.to_owned(), granted.clone()))
        .collect::<Map<_, _>>()
        .into())
}
