//! VMs: creating, cloning, destroying, and the calls on one that exists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::{allocations, check_not_root_only, is_cdrom, volid};
use super::error::{Failure, Result, ensure};
use super::iso::Seed;
use super::options::{NIC_MODELS, OPTIONS, is_dns_name, is_drive};
use super::params::Type::{Flag, Format, OneOf, Text};
use super::params::{NUMBER, Params, Properties, VMID, is_numbered};
use super::tasks::{Job, Work};
use super::{Call, Datacenter, Tag, cloud_init};
use crate::clock::Time;

pub(super) type Config = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Vm {
    pub(super) uid: u64,
    pub(super) node: String,
    pub(super) created: Time,
    pub(super) config: Config,
    /// Changes that wait for the next start; `None` deletes the key.
    pub(super) pending: BTreeMap<String, Option<String>>,
    pub(super) pool: Option<String>,
    pub(super) running: bool,
    pub(super) reboots: u32,
    pub(super) is_under_ha: bool,
    pub(super) ha_settings: Config,
    /// Whether HA is to start or to stop it, and when.
    pub(super) ha_request: Option<(bool, Time)>,
    /// What the guest found on its NoCloud disk; `None` until it has been started.
    pub(super) seed: Option<Seed>,
    pub(super) fixture: bool,
}

impl Vm {
    pub(super) fn option(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub(super) fn is_template(&self) -> bool {
        self.option("template") == Some("1")
    }

    pub(super) fn name(&self, vmid: u32) -> String {
        self.option("name")
            .map_or_else(|| format!("VM {vmid}"), str::to_owned)
    }

    pub(super) fn numbered(&self, family: &str) -> impl Iterator<Item = (&String, &String)> {
        self.config
            .iter()
            .filter(move |(key, _)| is_numbered(key, family))
    }

    pub(super) fn disks(&self) -> impl Iterator<Item = (&String, &String)> {
        self.config
            .iter()
            .filter(|(key, drive)| is_drive(key) && !is_cdrom(drive))
    }

    pub(super) fn check_unlocked(&self) -> Result<()> {
        self.option("lock").map_or(Ok(()), |lock| {
            Err(Failure::died(format!("VM is locked ({lock})")))
        })
    }

    pub(super) fn summary(&self, vmid: u32) -> Value {
        let number = |key, default: u64| {
            self.option(key)
                .and_then(|text| text.parse().ok())
                .unwrap_or(default)
        };
        let status = if self.running { "running" } else { "stopped" };
        let mut summary = json!({
            "vmid": vmid, "name": self.name(vmid), "status": status, "template": u8::from(self.is_template()),
            "maxcpu": number("cores", 1), "cpus": number("cores", 1), "maxmem": number("memory", 512).saturating_mul(1 << 20),
        });
        for key in ["tags", "lock"] {
            if let Some(value) = self.option(key) {
                summary[key] = value.into();
            }
        }
        summary
    }
}

impl Datacenter {
    pub(super) fn vm(&self, vmid: u32) -> Result<&Vm> {
        self.vms.get(&vmid).ok_or_else(|| missing(vmid))
    }

    pub(super) fn vm_mut(&mut self, vmid: u32) -> Result<&mut Vm> {
        self.vms.get_mut(&vmid).ok_or_else(|| missing(vmid))
    }

    /// Takes `vmid` with a configuration that holds nothing but a lock.
    fn claim(&mut self, call: &Call<'_, '_>, vmid: u32, node: &str, lock: &str) -> Result<()> {
        if let Some(holder) = self.vms.get(&vmid) {
            return Err(Failure::died(format!(
                "unable to create VM {vmid} - VM {vmid} already exists on node '{}'",
                holder.node
            )));
        }
        let machines = self.vms.len() - self.vms.count(&Tag::Template);
        ensure(
            call.context.faults.allows_machines(machines + 1),
            format!("unable to create VM {vmid} - no space left on device"),
        )?;
        let config = Config::from([("lock".to_owned(), lock.to_owned())]);
        let vm = Vm {
            uid: self.next_uid(),
            node: node.to_owned(),
            created: call.context.now,
            config,
            ..Vm::default()
        };
        self.vms.insert(vmid, vm);
        Ok(())
    }

    pub(super) fn create_vm(&mut self, call: &mut Call<'_, '_>, node: &str) -> Result<Value> {
        let params = call.params;
        params.verify(&[
            OPTIONS,
            &[
                ("vmid", VMID),
                ("pool storage", Text),
                ("start unique", Flag),
                ("bwlimit", NUMBER),
            ],
        ])?;
        let vmid = params.required("vmid")?;
        call.needs(&format!("/vms/{vmid}"), "VM.Allocate")?;
        check_not_root_only(params)?;
        params
            .get("pool")
            .into_iter()
            .try_for_each(|pool| self.check_pool(pool))?;
        let allocates_on = allocations(params);
        allocates_on
            .iter()
            .try_for_each(|storage| self.storage(storage).map(drop))?;
        self.claim(call, vmid, node, "create")?;
        Ok(self.start(
            call,
            node,
            Job {
                allocates_on,
                ..Job::new("qmcreate", vmid, Work::Create(vmid, params.clone()))
            },
        ))
    }

    pub(super) fn finish_create(&mut self, vmid: u32, params: &Params, now: Time) -> Result<()> {
        self.configure(vmid, params)?;
        let vm = self.vm_mut(vmid)?;
        vm.config.remove("lock");
        vm.config.entry("smbios1".to_owned()).or_insert(format!(
            "uuid={}",
            uuid::Uuid::from_u64_pair(now.unix(), vm.uid)
        ));
        vm.pool = params.optional("pool");
        if params.flag("start") {
            // A start that fails does not fail the creation.
            drop(self.boot(vmid));
        }
        Ok(())
    }

    fn clone_vm(&mut self, call: &mut Call<'_, '_>, node: &str, source: u32) -> Result<Value> {
        let mut params = call.params.clone();
        params.verify(&[&[
            ("newid", VMID),
            ("name", Format(is_dns_name)),
            ("description pool snapname storage target", Text),
            ("format", OneOf("raw qcow2 vmdk")),
            ("full", Flag),
            ("bwlimit", NUMBER),
        ]])?;
        call.needs(&format!("/vms/{source}"), "VM.Clone")?;
        let (vmid, vm) = (params.required("newid")?, self.vm(source)?);
        let is_full = params
            .get("full")
            .map_or(!vm.is_template(), |full| full == "1");
        ensure(
            is_full || params.get("storage").is_none(),
            "parameter 'storage' not allowed for linked clones",
        )?;
        params
            .get("pool")
            .into_iter()
            .try_for_each(|pool| self.check_pool(pool))?;
        let target = params.get("target").unwrap_or(node).to_owned();
        self.check_node(&target)?;
        let disks = vm.disks().map(|(_, drive)| {
            self.volume(node, &volid(drive))
                .map(|volume| volume.storage().to_owned())
        });
        let mut storages = disks
            .chain(params.optional("storage").map(Ok))
            .collect::<Result<Vec<_>>>()?;
        for storage in &storages {
            ensure(
                self.storage(storage)?.shared || target == node,
                format!("can't clone VM to node '{target}' (storage '{storage}' is local)"),
            )?;
        }
        params.0.insert("source".to_owned(), source.to_string());
        // The id is claimed inside the task, so a clash shows only there.
        let job = match self.claim(call, vmid, &target, "clone") {
            Ok(()) => Job {
                allocates_on: Vec::from_iter(storages.pop()),
                ..Job::new("qmclone", source, Work::Clone(vmid, params))
            },
            Err(failure) => Job {
                failure: Some(failure.message),
                ..Job::new("qmclone", source, Work::Nothing)
            },
        };
        Ok(self.start(call, node, job))
    }

    pub(super) fn finish_clone(&mut self, vmid: u32, params: &Params, now: Time) -> Result<()> {
        let source = self.vm(params.required("source")?)?.clone();
        let mut config = source.config.clone();
        config
            .retain(|key, _| key != "template" && key != "smbios1" && !is_numbered(key, "unused"));
        for (key, drive) in source.disks() {
            let volume = self.volume(&source.node, &volid(drive))?;
            let mut drive = Properties::parse(drive, "file");
            drive.take("file");
            drive
                .0
                .push(("import-from".to_owned(), volume.volid.clone()));
            config.insert(
                key.clone(),
                drive.after(format!(
                    "{}:0",
                    params.get("storage").unwrap_or(volume.storage())
                )),
            );
        }
        for (key, nic) in source.numbered("net") {
            let mut nic = Properties::parse(nic, "model");
            let model = NIC_MODELS
                .into_iter()
                .find(|model| nic.take(model).is_some());
            config.insert(key.clone(), nic.after(model.unwrap_or("virtio").to_owned()));
        }
        let copied = ["name", "description", "pool"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), params.optional(key)?)));
        config.extend(copied);
        self.finish_create(vmid, &Params(config), now)
    }

    /// Deletes the VM with the disks that it owns and refers to, or with all that it owns.
    pub(super) fn destroy(&mut self, vmid: u32, with_strays: bool) -> Result<()> {
        let vm = self.vms.remove(&vmid).ok_or_else(|| missing(vmid))?;
        let referenced: Vec<_> = vm
            .disks()
            .chain(vm.numbered("unused"))
            .chain(vm.config.iter().filter(|(_, it)| cloud_init::is_drive(it)))
            .map(|(_, drive)| volid(drive))
            .collect();
        self.volumes.remove_tagged(&Tag::Owner(vmid), |volume| {
            volume.is_on(&vm.node) && (with_strays || referenced.contains(&volume.volid))
        });
        Ok(())
    }

    pub(super) fn route_vm(
        &mut self,
        call: &mut Call<'_, '_>,
        node: &str,
        vmid: u32,
        rest: &[&str],
    ) -> Result<Value> {
        let (params, path) = (call.params, format!("/vms/{vmid}"));
        let vm = self.vms.get(&vmid).filter(|vm| vm.node == node);
        let vm = vm.ok_or_else(|| {
            Failure::died(format!(
                "Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist"
            ))
        })?;
        let job = match (call.request.method.as_str(), rest) {
            ("GET", ["config"]) => {
                return params
                    .verify(&[&[("current", Flag)]])
                    .map(|()| vm.config_view(params.flag("current")));
            }
            ("GET", ["pending"]) => return Ok(vm.pending_view()),
            ("GET", ["status", "current"]) => {
                let mut status = vm.summary(vmid);
                status["ha"] = json!({"managed": u8::from(vm.is_under_ha)});
                return Ok(status);
            }
            (_, ["agent", ..]) => return Err(Failure::died("QEMU guest agent is not running")),
            ("POST", ["clone"]) => return self.clone_vm(call, node, vmid),
            (method @ ("PUT" | "POST"), ["config"]) => {
                params.verify(&[
                    OPTIONS,
                    &[
                        ("delete digest revert", Text),
                        ("force", Flag),
                        ("background_delay", NUMBER),
                    ],
                ])?;
                call.needs(&path, "VM.Config.Options")?;
                check_not_root_only(params)?;
                vm.check_changeable(params)?;
                if method == "PUT" {
                    return self
                        .atomically(|datacenter| datacenter.configure(vmid, params))
                        .map(|()| Value::Null);
                }
                Job {
                    allocates_on: allocations(params),
                    ..Job::new("qmconfig", vmid, Work::Configure(vmid, params.clone()))
                }
            }
            ("PUT", ["resize"]) => {
                params.verify(&[&[("digest disk size", Text)]])?;
                call.needs(&path, "VM.Config.Disk")?;
                vm.check_changeable(params)?;
                Job::new("resize", vmid, Work::Resize(vmid, params.clone()))
            }
            ("POST", ["template"]) => {
                vm.check_unlocked()?;
                ensure(
                    !vm.running,
                    "you can't convert a VM to template if VM is running",
                )?;
                Job::new("qmtemplate", vmid, Work::Template(vmid))
            }
            ("POST", ["status", command]) => {
                let job = power_job(call, vmid, command)?;
                match job.work {
                    Work::Start(_) | Work::Stop(_) if vm.is_under_ha => {
                        self.request_of_ha(call, vmid, *command == "start")?
                    }
                    _ => job,
                }
            }
            ("DELETE", []) => {
                params.verify(&[&[("destroy-unreferenced-disks purge", Flag)]])?;
                call.needs(&path, "VM.Allocate")?;
                vm.check_unlocked()?;
                ensure(
                    vm.option("protection") != Some("1"),
                    format!("can't remove VM {vmid} - protection mode enabled"),
                )?;
                ensure(
                    !vm.running,
                    format!("VM {vmid} is running - destroy failed"),
                )?;
                ensure(
                    !vm.is_under_ha || params.flag("purge"),
                    format!(
                        "unable to remove VM {vmid} - used in HA resources and purge parameter not set."
                    ),
                )?;
                // Looking for strays lists every storage.
                let offline = self.storages.keys().find(|it| {
                    params.flag("destroy-unreferenced-disks")
                        && call.context.faults.is_storage_offline(it)
                });
                Job {
                    failure: offline.map(|it| format!("storage '{it}' is not online")),
                    ..Job::new("qmdestroy", vmid, Work::Destroy(vmid, params.clone()))
                }
            }
            _ => return Err(call.not_implemented()),
        };
        Ok(self.start(call, node, job))
    }
}

fn power_job(call: &Call<'_, '_>, vmid: u32, command: &str) -> Result<Job<'static>> {
    let (kind, flags, work) = match command {
        "start" => ("qmstart", "", Work::Start(vmid)),
        "stop" => ("qmstop", "overrule-shutdown", Work::Stop(vmid)),
        "shutdown" => ("qmshutdown", "forceStop", Work::Stop(vmid)),
        "reboot" => ("qmreboot", "", Work::Reboot(vmid)),
        _ => return Err(call.not_implemented()),
    };
    call.params
        .verify(&[&[("timeout", NUMBER), (flags, Flag)]])?;
    call.needs(&format!("/vms/{vmid}"), "VM.PowerMgmt")?;
    Ok(Job::new(kind, vmid, work))
}

fn missing(vmid: u32) -> Failure {
    Failure::died(format!(
        "Configuration file 'qemu-server/{vmid}.conf' does not exist"
    ))
}
