//! The cloud-init drive that Proxmox fills by itself, from the VM's options.

use serde_json::json;

use super::config::volid;
use super::guests::interface;
use super::iso::Seed;
use super::params::Properties;
use super::vms::Vm;

pub(super) const SIZE: u64 = 4 << 20;

pub(super) fn is_drive(drive: &str) -> bool {
    volid(drive).trim_end_matches(".raw").ends_with("cloudinit")
}

pub(super) fn seed(vm: &Vm, vmid: u32) -> Seed {
    let links = vm.numbered("net").filter_map(|(key, nic)| {
        let number = key.strip_prefix("net")?;
        let settings = Properties::parse(vm.option(&format!("ipconfig{number}"))?, "ip");
        Some(json!({
            "type": "physical", "name": format!("eth{number}"), "mac_address": interface(nic).mac,
            "subnets": [{"type": "static", "address": settings.get("ip"), "gateway": settings.get("gw")}],
        }))
    });
    Seed {
        host_name: Some(vm.name(vmid)),
        user_data: format!("#cloud-config\n{}\n", json!({"hostname": vm.name(vmid)})),
        network_config: Some(json!({"version": 1, "config": Vec::from_iter(links)}).to_string()),
    }
}
