//! What differs between providers, as one record each.

mod built_in;

use std::net::IpAddr;

use crate::DistributionKind;
use crate::value::keyword;

/// All that checking, address planning and rendering need to know of a provider.
///
/// It has no defaults: a wrong guess here could erase a disk.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    /// Its key in the cluster file's `provider` block.
    pub name: &'static str,
    /// Its name in a sentence.
    pub title: &'static str,
    /// Whether it makes and deletes machines. If not, they are running already.
    pub owns_machines: bool,
    /// The distributions that run on it.
    pub distributions: &'static [DistributionKind],
    /// Those of the cluster file's provider-specific keys that it takes.
    pub keys: &'static [PlatformKey],
    /// An example of `machine.type`, if every machine must have one. If not, none may.
    pub machine_type: Option<&'static str>,
    /// The rules by which addresses are planned.
    pub layout: Layout,
    /// The network links that its machines see.
    pub links: Links,
    /// The MTU of its networks, if it decides that.
    pub mtu: Option<u16>,
    /// Whether only a dedicated bastion can give a machine with no public address egress.
    pub needs_nat: bool,
    /// The name servers for a machine behind that bastion, which is told of none.
    pub nat_resolvers: &'static [IpAddr],
    /// Whether an existing bastion is one of its machines, found by name instead of by address.
    pub finds_bastion_by_name: bool,
    /// Its load balancers, if it has any.
    pub balancers: Option<Balancers>,
    /// Whether a Service's load balancer can send only to nodes in the home region.
    pub balancers_serve_one_region: bool,
    /// The disk that Talos is installed to, and so erases, unless the cluster file names one.
    pub boot_disk: BootDisk,
    /// Talos's name for it, such as `nocloud`.
    pub talos_platform: &'static str,
    /// The ending of the Talos disk image that it boots, such as `qcow2`, if it takes one.
    pub talos_image: Option<&'static str>,
    /// Its cloud controller and CSI driver.
    pub drivers: Option<Drivers>,
}

impl Platform {
    /// Whether it makes networks of its own behind a firewall. The others put nodes on flat
    /// networks that the operator is expected to reach.
    pub fn is_cloud(&self) -> bool {
        self.layout != Layout::Flat
    }
}

/// How a provider's network is divided, and which addresses it keeps for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layout {
    /// All nodes share the network that the cluster file describes.
    Flat,
    /// One network with a subnet for each pool, by Hetzner's rules.
    SubnetPerPool,
    /// A network for each region with a subnet for each pool, by Azure's rules.
    NetworkPerRegion,
}

/// The network links of a machine, and how they get their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Links {
    /// One for each network, with the planned hardware address. Addresses are static, and reach
    /// the machine as cloud-init's `network-config`.
    Static,
    /// A public one if the machine has a public address, then a private one, both by DHCP.
    PublicAndPrivate,
    /// A private one, by DHCP.
    Single,
    /// Whatever the machine's owner has set up.
    AsFound,
}

/// What a provider's load balancers can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Balancers {
    /// Whether the API gets its own in each region that has control planes, without being asked.
    pub api_in_each_region: bool,
    /// Whether a machine can call one that it stands behind.
    pub hairpin: bool,
    /// Whether `access.allow` covers them.
    pub filter_sources: bool,
    /// Whether they forward UDP.
    pub forward_udp: bool,
}

/// How a machine's boot disk is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BootDisk {
    /// Its device when it is the only disk.
    pub alone: &'static str,
    /// What tells it from data volumes. If nothing does, the cluster file must name it.
    pub among_volumes: Option<DiskMatch>,
}

/// What picks out one disk, whatever the order in which disks answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DiskMatch {
    /// A stable path.
    Device(&'static str),
    /// A key of Talos's `diskSelector`, and its value.
    Selector(&'static str, &'static str),
}

/// The cloud controllers and CSI drivers that Keelwright can install.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Drivers {
    /// Hetzner Cloud's.
    Hetzner,
    /// Proxmox VE's.
    Proxmox,
    /// Azure's.
    Azure,
}

keyword! {
    /// A key of the cluster file that only some providers take.
    #[non_exhaustive]
    pub enum PlatformKey {
        /// `machine.cores`.
        #[default]
        Cores = "cores",
        /// `machine.memory`.
        Memory = "memory",
        /// `machine.cpuType`.
        CpuType = "cpuType",
        /// `storage`, of a machine or a volume.
        Storage = "storage",
        /// `machine.template`.
        Template = "template",
        /// `machine.pci`.
        Pci = "pci",
        /// `machine.disk`.
        Disk = "disk",
        /// `image`, of a machine or in `os`.
        Image = "image",
        /// `diskType`, of a machine or a volume.
        DiskType = "diskType",
        /// `machine.zones`.
        Zones = "zones",
        /// A pool's or node's `volumes`.
        Volumes = "volumes",
        /// `network.extra`.
        ExtraNetworks = "extra",
        /// A pool's `existingSubnet`.
        ExistingSubnet = "existingSubnet",
        /// `dns.privateZone`.
        PrivateZone = "privateZone",
        /// `dns.publicZone`.
        PublicZone = "publicZone",
        /// `loadBalancer.type`.
        BalancerType = "type",
        /// `proxyProtocol`, of a load balancer or one of its ports.
        ProxyProtocol = "proxyProtocol",
        /// `machine.diskEncryptionSet`.
        DiskEncryptionSet = "diskEncryptionSet",
        /// `machine.trustedLaunch`.
        TrustedLaunch = "trustedLaunch",
        /// A pool's `autoscale`.
        Autoscale = "autoscale",
        /// `machine.spot`.
        Spot = "spot",
        /// A pool's `provider`.
        PoolProvider = "provider",
        /// A pool's `vswitch`.
        Vswitch = "vswitch",
    }
}
