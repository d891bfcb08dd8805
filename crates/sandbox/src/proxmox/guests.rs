//! Starting and stopping VMs, and what their guests then see.

use std::collections::BTreeSet;

use super::config::{is_cdrom, volid};
use super::error::{Result, ensure};
use super::options::NIC_MODELS;
use super::params::Properties;
use super::storage::Volume;
use super::vms::Vm;
use super::{Datacenter, Tag, cloud_init};
use crate::cloud::Machines;
use crate::machines::{Disk, Image, Interface, Machine, Network, World};
use crate::table::{Revision, Row};

pub(super) const HOST_CPUS: u64 = 128;
pub(super) const HOST_MEMORY: u64 = 1 << 40;
pub(super) const USUAL_MTU: u16 = 1500;
/// Talos 1.12.0 looks for no file system on a smaller disc.
const SMALLEST_DISC: u64 = 64 << 10;

fn is_talos(image: &Image) -> bool {
    matches!(image, Image::Url(url) if url.contains("/image/") && url.contains("/nocloud-"))
}

impl Row for Vm {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let nics = self.numbered("net").filter(|_| self.seed.is_some());
        (self.disks().map(|(_, drive)| Tag::Volid(volid(drive))))
            .chain(nics.map(|(_, nic)| Tag::Network(interface(nic).network)))
            .chain(self.ha_request.map(|(_, due)| Tag::Due(due)))
            .chain(self.is_template().then_some(Tag::Template))
            .collect()
    }
}

impl Vm {
    /// The slot of the first disk in the boot order.
    pub(super) fn boot_slot(&self) -> Option<String> {
        let is_disk = |slot: &&str| self.disks().any(|(key, _)| key == slot);
        let order = self
            .option("boot")
            .and_then(|boot| Properties::parse(boot, "legacy").take("order"));
        order
            .as_deref()
            .unwrap_or("ide0;scsi0;virtio0;sata0")
            .split(';')
            .find(is_disk)
            .map(str::to_owned)
    }

    fn is_q35(&self) -> bool {
        self.option("machine")
            .is_some_and(|machine| machine.contains("q35"))
    }

    /// The default processor lacks instructions that Talos needs.
    fn can_run(&self, image: &Image) -> bool {
        let cpu = Properties::parse(self.option("cpu").unwrap_or("kvm64"), "cputype");
        !is_talos(image) || !matches!(cpu.get("cputype"), Some("kvm64" | "qemu64"))
    }
}

impl Datacenter {
    pub(super) fn boot(&mut self, vmid: u32) -> Result<()> {
        let mut vm = self.vm(vmid)?.clone();
        vm.check_unlocked()?;
        ensure(!vm.is_template(), "you can't start a vm if it's a template")?;
        ensure(!vm.running, format!("VM {vmid} already running"))?;
        vm.config = vm.with_pending();
        vm.pending.clear();
        self.check_hardware(&vm)?;
        let is_talos = self.boot_disk(&vm).is_some_and(|it| is_talos(&it.image));
        // On q35 an IDE drive may turn up too late, or lack its driver. Here it always does.
        let is_seen = |key: &str| !(vm.is_q35() && key.starts_with("ide"));
        let discs = vm
            .config
            .iter()
            .filter(|(key, drive)| is_cdrom(drive) && is_seen(key));
        let own = discs.clone().any(|(_, drive)| cloud_init::is_drive(drive));
        let seed = discs
            .filter_map(|(_, drive)| self.volume(&vm.node, &volid(drive)).ok())
            .filter(|volume| volume.size >= SMALLEST_DISC || !is_talos)
            .find_map(|volume| volume.seed.clone());
        let seed = seed.or_else(|| own.then(|| cloud_init::seed(&vm, vmid)));
        vm.seed = Some(seed.or(vm.seed).unwrap_or_default());
        vm.running = true;
        self.vms.insert(vmid, vm);
        Ok(())
    }

    /// These are checked only when a VM starts.
    fn check_hardware(&self, vm: &Vm) -> Result<()> {
        let number = |key| {
            vm.option(key)
                .and_then(|text| text.parse::<u64>().ok())
                .unwrap_or(1)
        };
        ensure(
            number("cores").saturating_mul(number("sockets")) <= HOST_CPUS,
            format!("MAX {HOST_CPUS} vcpus allowed per VM on this node"),
        )?;
        ensure(
            number("memory") <= HOST_MEMORY >> 20,
            "start failed: QEMU exited with code 1",
        )?;
        for (key, nic) in vm.numbered("net") {
            let mut nic = Properties::parse(nic, "model");
            let bridge = nic.take("bridge").unwrap_or_default();
            let most = self.mtus.get(&bridge).copied().unwrap_or(USUAL_MTU);
            let mtu: u16 = nic
                .get("mtu")
                .and_then(|it| it.parse().ok())
                .unwrap_or(most);
            ensure(
                mtu <= most,
                format!("netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}'"),
            )?;
            ensure(
                self.bridges.contains(&bridge),
                format!("bridge '{bridge}' does not exist"),
            )?;
        }
        for (_, device) in vm.numbered("hostpci") {
            let device = Properties::parse(device, "host");
            let mapping = device.get("mapping").unwrap_or_default();
            ensure(
                self.mappings.contains(mapping),
                format!("PCI device mapping not found for '{mapping}'"),
            )?;
            ensure(
                vm.is_q35() || device.get("pcie") != Some("1"),
                "q35 machine model is not enabled",
            )?;
        }
        let discs = vm.config.values().filter(|drive| is_cdrom(drive));
        let volids = vm
            .disks()
            .map(|(_, drive)| drive)
            .chain(discs)
            .map(|drive| volid(drive));
        volids
            .filter(|volid| volid != "none")
            .try_for_each(|volid| self.volume(&vm.node, &volid).map(drop))
    }

    pub(super) fn halt(&mut self, vmid: u32) -> Result<()> {
        let vm = self.vm_mut(vmid)?;
        vm.check_unlocked()?;
        vm.config = vm.with_pending();
        vm.pending.clear();
        vm.running = false;
        Ok(())
    }

    pub(super) fn reboot(&mut self, vmid: u32) -> Result<()> {
        ensure(self.vm(vmid)?.running, format!("VM {vmid} not running"))?;
        self.halt(vmid)?;
        self.vm_mut(vmid)?.reboots += 1;
        self.boot(vmid)
    }

    pub(super) fn add_to(&self, world: &mut World) {
        for tag in self.vms.tags_from(&Tag::Network(String::new())) {
            if let Tag::Network(id) = tag {
                world.networks.push(Network {
                    id,
                    flat: true,
                    operator_inside: true,
                    ..Network::default()
                });
            }
        }
    }

    pub(super) fn changed_machines(&self, since: Revision) -> Machines {
        let volumes = self.volumes.changed_tags(since);
        let mut vmids = BTreeSet::from_iter(volumes.iter().flat_map(|it| self.vms.keys_tagged(it)));
        vmids.extend(self.vms.changed(since));
        let machine = |vmid| self.machine(vmid, self.vms.get(&vmid)?);
        Vec::from_iter(
            vmids
                .into_iter()
                .map(|vmid| (vmid.to_string(), machine(vmid))),
        )
    }

    fn boot_disk(&self, vm: &Vm) -> Option<&Volume> {
        self.volume(&vm.node, &volid(vm.option(&vm.boot_slot()?)?))
            .ok()
    }

    fn machine(&self, vmid: u32, vm: &Vm) -> Option<Machine> {
        let seed = vm.seed.clone()?;
        let boot_slot = vm.boot_slot();
        let boot_disk = self.boot_disk(vm);
        let data_disks = vm.disks().filter(|(slot, _)| {
            Some(*slot) != boot_slot.as_ref() && *slot != "efidisk0" && *slot != "tpmstate0"
        });
        // With nothing on its disk, a VM goes on to the disc that the boot order names.
        let order = vm.option("boot").unwrap_or_default();
        let discs = (vm.config.iter()).filter(|(slot, it)| is_cdrom(it) && order.contains(*slot));
        let installers = discs.filter_map(|(_, drive)| self.volume(&vm.node, &volid(drive)).ok());
        Some(Machine {
            id: format!("proxmox-{}", vm.uid),
            name: seed.host_name.unwrap_or_else(|| vm.name(vmid)),
            provider_id: format!("proxmox://sandbox/{vmid}"),
            running: vm.running,
            reboots: vm.reboots,
            guest_agent: vm.option("agent").is_some_and(|agent| {
                Properties::parse(agent, "enabled").get("enabled") == Some("1")
            }),
            image: (boot_disk.into_iter().chain(installers))
                .map(|volume| volume.image.clone())
                .find(|image| *image != Image::Blank)
                .filter(|image| vm.can_run(image))
                .unwrap_or_default(),
            user_data: seed.user_data,
            network_config: seed.network_config,
            interfaces: vm.numbered("net").map(|(_, nic)| interface(nic)).collect(),
            boot_disk_size: boot_disk.map_or(0, |volume| volume.size),
            disks: data_disks
                .filter_map(|(slot, drive)| self.disk(&vm.node, slot, drive))
                .collect(),
            ..Machine::default()
        })
    }

    fn disk(&self, node: &str, slot: &str, drive: &str) -> Option<Disk> {
        let volume = self.volume(node, &volid(drive)).ok()?;
        let name = match (
            Properties::parse(drive, "file").get("serial"),
            slot.starts_with("scsi"),
        ) {
            (Some(serial), true) => Some(format!("scsi-0QEMU_QEMU_HARDDISK_{serial}")),
            (None, true) => Some(format!("scsi-0QEMU_QEMU_HARDDISK_drive-{slot}")),
            (serial, false) => serial.map(|serial| format!("virtio-{serial}")),
        };
        let paths = name
            .into_iter()
            .map(|name| format!("/dev/disk/by-id/{name}"))
            .collect();
        Some(Disk {
            id: format!("proxmox-{}", volume.uid),
            paths,
            size: volume.size,
            format: None,
        })
    }
}

/// Each VLAN of each bridge is a network of its own, across all hosts.
pub(super) fn interface(nic: &str) -> Interface {
    let nic = Properties::parse(nic, "model");
    Interface {
        network: format!(
            "proxmox-{}.{}",
            nic.get("bridge").unwrap_or_default(),
            nic.get("tag").unwrap_or("0")
        ),
        mac: NIC_MODELS
            .iter()
            .find_map(|model| nic.get(model))
            .unwrap_or_default()
            .to_lowercase(),
        addresses: Vec::new(),
    }
}
