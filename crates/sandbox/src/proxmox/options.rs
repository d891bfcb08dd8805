//! The options that a VM's configuration may have.

use percent_encoding::percent_decode_str;
use russh::keys::PublicKey;

use super::params::Type::{Flag, Format, Integer, OneOf, Properties, Text};
use super::params::{NUMBER, Schema, is_numbered, words};

pub(super) const NIC_MODELS: [&str; 5] = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"];

const DRIVE: &str = "file aio backup cache detect_zeroes discard format import-from iothread iops mbps media queues replicate ro \
                     serial shared size snapshot ssd volume wwn";
const NIC: &str = "model virtio e1000 e1000e rtl8139 vmxnet3 bridge firewall link_down macaddr mtu queues rate tag trunks";

pub(super) const ROOT_ONLY: [&str; 7] = [
    "affinity",
    "arch",
    "args",
    "hookscript",
    "hugepages",
    "lock",
    "skiplock",
];

pub(super) const OPTIONS: &Schema = &[
    (
        "acpi autostart ciupgrade freeze kvm localtime numa onboot protection reboot skiplock tablet template",
        Flag,
    ),
    ("balloon cpuunits shares vcpus", NUMBER),
    ("cores sockets", Integer(1, 8192)),
    (
        "affinity arch args bootdisk cicustom cipassword citype ciuser cpulimit hookscript hotplug hugepages",
        Text,
    ),
    (
        "keyboard lock nameserver rng0 searchdomain serial# startup unused# vga vmgenid watchdog",
        Text,
    ),
    ("bios", OneOf("seabios ovmf")),
    ("ostype", OneOf("other l24 l26 solaris win10 win11")),
    (
        "scsihw",
        OneOf("lsi lsi53c810 megasas pvscsi virtio-scsi-pci virtio-scsi-single"),
    ),
    (
        "agent",
        Properties("enabled freeze-fs-on-backup fstrim_cloned_disks type"),
    ),
    ("boot", Properties("legacy order")),
    ("cpu", Properties("cputype flags hidden phys-bits")),
    (
        "efidisk0",
        Properties("file efitype format import-from pre-enrolled-keys size"),
    ),
    (
        "hostpci#",
        Properties("host mapping mdev pcie rombar romfile x-vga"),
    ),
    ("ide# sata# scsi# virtio#", Properties(DRIVE)),
    ("ipconfig#", Properties("ip ip6 gw gw6")),
    ("machine", Properties("type viommu")),
    (
        "memory",
        Format(|text| {
            text.trim_start_matches("current=")
                .parse::<u64>()
                .is_ok_and(|mib| mib >= 16)
        }),
    ),
    ("net#", Properties(NIC)),
    (
        "smbios1",
        Properties("uuid base64 family manufacturer product serial sku version"),
    ),
    ("tpmstate0", Properties("file size version")),
    ("description", Format(|text| text.len() <= 8192)),
    ("name", Format(is_dns_name)),
    ("sshkeys", Format(is_key_list)),
    ("tags", Format(|text| words(text).all(is_tag))),
];

pub(super) fn is_drive(key: &str) -> bool {
    ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate"]
        .iter()
        .any(|bus| is_numbered(key, bus))
}

/// Whether a running VM has to restart before a change of `key` takes effect.
pub(super) fn needs_restart(key: &str) -> bool {
    [
        "agent", "bios", "boot", "cores", "cpu", "machine", "memory", "numa", "ostype", "scsihw",
        "smbios1", "sockets", "vga",
    ]
    .contains(&key)
        || ["efidisk", "hostpci", "ide", "sata", "serial"]
            .iter()
            .any(|family| is_numbered(key, family))
}

pub(super) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    text.split('.').all(is_label)
}

fn is_tag(tag: &str) -> bool {
    !tag.starts_with(['-', '+', '.'])
        && tag
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-+.".contains(c))
}

/// The keys are percent-encoded once more than the form asks for.
fn is_key_list(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.!~*'()%".contains(c))
        && percent_decode_str(text)
            .decode_utf8_lossy()
            .lines()
            .all(|key| PublicKey::from_openssh(key).is_ok())
}
