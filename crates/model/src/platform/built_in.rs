//! The records of the built-in providers.

use std::net::{IpAddr, Ipv4Addr};

use super::{Balancers, BootDisk, DiskMatch, Drivers, Layout, Links, Platform, PlatformKey as Key};
use crate::DistributionKind::{K3s, Kubeadm, OpenShift, Talos};
use crate::ProviderKind;

impl ProviderKind {
    /// Its record.
    pub fn platform(self) -> &'static Platform {
        match self {
            Self::Hetzner => &HETZNER,
            Self::Proxmox => &PROXMOX,
            Self::Azure => &AZURE,
            Self::Existing => &EXISTING,
            Self::Outside(platform) => platform,
        }
    }
}

static HETZNER: Platform = Platform {
    name: "hetzner",
    title: "Hetzner",
    owns_machines: true,
    distributions: &[K3s, Talos, Kubeadm],
    keys: &[
        Key::Image,
        Key::Volumes,
        Key::BalancerType,
        Key::ProxyProtocol,
        Key::Autoscale,
        Key::PoolProvider,
        Key::Vswitch,
    ],
    machine_type: Some("cx23"),
    layout: Layout::SubnetPerPool,
    links: Links::PublicAndPrivate,
    mtu: Some(1450),
    needs_nat: true,
    nat_resolvers: &[
        IpAddr::V4(Ipv4Addr::new(185, 12, 64, 1)),
        IpAddr::V4(Ipv4Addr::new(185, 12, 64, 2)),
    ],
    finds_bastion_by_name: true,
    balancers: Some(Balancers {
        api_in_each_region: false,
        hairpin: true,
        filter_sources: false,
        forward_udp: false,
    }),
    balancers_serve_one_region: false,
    boot_disk: BootDisk {
        alone: "/dev/sda",
        among_volumes: Some(DiskMatch::Selector("model", "QEMU HARDDISK")),
    },
    talos_platform: "hcloud",
    talos_image: Some("raw.xz"),
    drivers: Some(Drivers::Hetzner),
};

static PROXMOX: Platform = Platform {
    name: "proxmox",
    title: "Proxmox",
    owns_machines: true,
    distributions: &[K3s, Talos, Kubeadm],
    keys: &[
        Key::Cores,
        Key::Memory,
        Key::CpuType,
        Key::Storage,
        Key::Template,
        Key::Pci,
        Key::Disk,
        Key::Image,
        Key::Volumes,
        Key::ExtraNetworks,
        Key::PoolProvider,
    ],
    machine_type: None,
    layout: Layout::Flat,
    links: Links::Static,
    mtu: None,
    needs_nat: false,
    nat_resolvers: &[],
    finds_bastion_by_name: false,
    balancers: None,
    balancers_serve_one_region: false,
    boot_disk: BootDisk {
        alone: "/dev/sda",
        among_volumes: Some(DiskMatch::Device(
            "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-scsi0",
        )),
    },
    talos_platform: "nocloud",
    talos_image: Some("qcow2"),
    drivers: Some(Drivers::Proxmox),
};

static AZURE: Platform = Platform {
    name: "azure",
    title: "Azure",
    owns_machines: true,
    distributions: &[K3s, Talos, Kubeadm, OpenShift],
    keys: &[
        Key::Disk,
        Key::Image,
        Key::DiskType,
        Key::DiskEncryptionSet,
        Key::TrustedLaunch,
        Key::Zones,
        Key::Volumes,
        Key::ExistingSubnet,
        Key::PrivateZone,
        Key::PublicZone,
        Key::Autoscale,
        Key::Spot,
    ],
    machine_type: Some("Standard_D2s_v5"),
    layout: Layout::NetworkPerRegion,
    links: Links::Single,
    mtu: Some(1500),
    needs_nat: false,
    nat_resolvers: &[],
    finds_bastion_by_name: false,
    balancers: Some(Balancers {
        api_in_each_region: true,
        hairpin: false,
        filter_sources: true,
        forward_udp: true,
    }),
    balancers_serve_one_region: true,
    boot_disk: BootDisk {
        alone: "/dev/sda",
        // Hyper-V's SCSI controller for the boot disk has a fixed id.
        among_volumes: Some(DiskMatch::Selector(
            "busPath",
            "*f8b3781a-1e82-4818-a1c3-63d806ec15bb/*:0:0:0",
        )),
    },
    talos_platform: "azure",
    talos_image: Some("vhd.gz"),
    drivers: Some(Drivers::Azure),
};

static EXISTING: Platform = Platform {
    name: "existing",
    title: "existing machines",
    owns_machines: false,
    distributions: &[K3s, Talos, Kubeadm],
    keys: &[Key::Volumes, Key::ExtraNetworks],
    machine_type: None,
    layout: Layout::Flat,
    links: Links::AsFound,
    mtu: None,
    needs_nat: false,
    nat_resolvers: &[],
    finds_bastion_by_name: false,
    balancers: None,
    balancers_serve_one_region: false,
    boot_disk: BootDisk {
        alone: "/dev/sda",
        among_volumes: None,
    },
    talos_platform: "metal",
    talos_image: None,
    drivers: None,
};
