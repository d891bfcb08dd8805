//! Pools, their nodes and their machines.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{K3sNode, KubeadmNode, LoadBalancer, PoolOs, Port, TalosNode, section};
use crate::value::keyword;
use crate::{Cidr, OneOrMany, Shorthand, Size, Taint};

keyword! {
    /// What a node does.
    pub enum Role {
        /// It runs the API and etcd.
        ControlPlane = "controlPlane",
        /// It runs workloads.
        #[default]
        Worker = "worker",
    }
}

section! {
    /// A group of like nodes.
    #[schemars(extend("required" = ["name"]))]
    pub struct PoolSpec {
        /// Its name.
        pub name: String,
        /// Default: `worker`.
        pub role: Role,
        /// How many nodes, named `CLUSTER-POOL-01` and so on. Instead of `nodes`.
        pub count: Option<u32>,
        /// Lets the cluster autoscaler choose how many, on Hetzner and Azure. Instead of `count`.
        pub autoscale: Option<Autoscale>,
        /// `existing` for workers that already run, beside those of Hetzner or Proxmox.
        pub provider: Option<PoolProvider>,
        /// The id of the Hetzner vSwitch that such workers are on. `subnet` gives its range.
        pub vswitch: Option<u32>,
        /// A Hetzner location, Azure region or Proxmox host. A list is spread in turn.
        pub location: OneOrMany<String>,
        /// The nodes' size.
        pub machine: Machine,
        /// Pins the pool's subnet, on a cloud.
        pub subnet: OneOrMany<Cidr>,
        /// On Azure, the name of a subnet of the region's existing network. `subnet` gives its range.
        pub existing_subnet: Option<String>,
        /// Extra networks to join.
        pub networks: OneOrMany<String>,
        /// Whether nodes have a public address. Default: on Hetzner, and on Azure for the way in.
        pub public_ip: Option<bool>,
        /// Kubernetes labels.
        pub labels: BTreeMap<String, String>,
        /// Kubernetes taints, each `key=value:Effect`.
        pub taints: OneOrMany<Taint>,
        /// Words that group nodes. On Talos, `storage` and `gpu` bring what such nodes need.
        pub tags: OneOrMany<String>,
        /// Data disks of each node, which outlive its machine.
        pub volumes: Vec<Volume>,
        /// Ports that are open to the outside, on a cloud.
        pub ports: Vec<Shorthand<Port>>,
        /// A load balancer in front of the pool, on a cloud.
        pub load_balancer: Option<LoadBalancer>,
        /// How many workers a rolling change takes down at once, or what percentage. Default: 1.
        pub max_unavailable: Option<crate::Share>,
        /// Whether control planes take workloads. Default: only if there is no worker.
        pub schedulable: Option<bool>,
        /// What its nodes get beside the cluster's `os`.
        pub os: PoolOs,
        /// k3s settings.
        pub k3s: K3sNode,
        /// Talos settings.
        pub talos: TalosNode,
        /// kubeadm settings.
        pub kubeadm: KubeadmNode,
        /// The nodes, by name. Instead of `count`.
        pub nodes: Vec<NodeSpec>,
    }
}

section! {
    /// The bounds of a pool whose nodes the cluster autoscaler makes and deletes.
    #[schemars(extend("required" = ["max"]))]
    pub struct Autoscale {
        /// The fewest nodes. Default: 0.
        pub min: u32,
        /// The most nodes.
        pub max: u32,
    }
}

keyword! {
    /// Where a pool's machines come from, if not from the cluster's provider.
    #[non_exhaustive]
    pub enum PoolProvider {
        /// They are already running.
        #[default]
        Existing = "existing",
    }
}

section! {
    /// A node that is listed by name. Its lists and maps add to its pool's; the rest replaces.
    #[schemars(extend("required" = ["name"]))]
    pub struct NodeSpec {
        /// Its name, which is also its host name.
        pub name: String,
        /// Pinned addresses, each matched to the network that holds it.
        pub addresses: OneOrMany<IpAddr>,
        /// The address at which an existing machine is reached, if not the first of `addresses`.
        pub reach_at: Option<IpAddr>,
        /// The name of an existing machine's interface on the primary network.
        pub interface: Option<String>,
        /// The MAC address of that interface.
        pub mac: Option<String>,
        /// A Hetzner location, Azure region or Proxmox host.
        pub location: Option<String>,
        /// Its size.
        pub machine: Machine,
        /// Extra networks to join.
        pub networks: OneOrMany<String>,
        /// Whether it has a public address.
        pub public_ip: Option<bool>,
        /// Kubernetes labels.
        pub labels: BTreeMap<String, String>,
        /// Kubernetes taints, each `key=value:Effect`.
        pub taints: OneOrMany<Taint>,
        /// Words that group nodes.
        pub tags: OneOrMany<String>,
        /// Data disks.
        pub volumes: Vec<Volume>,
        /// k3s settings.
        pub k3s: K3sNode,
        /// Talos settings.
        pub talos: TalosNode,
        /// kubeadm settings.
        pub kubeadm: KubeadmNode,
    }
}

keyword! {
    /// A processor architecture.
    #[non_exhaustive]
    pub enum Architecture {
        /// x86-64.
        #[default]
        Amd64 = "amd64",
        /// 64-bit ARM.
        Arm64 = "arm64",
    }
}

section! {
    /// The size and make of a machine.
    pub struct Machine {
        /// The Hetzner server type or Azure size. Required there.
        pub r#type: Option<String>,
        /// Processor cores, on Proxmox. Default: 2.
        pub cores: Option<u32>,
        /// Memory, on Proxmox. Default: 4GiB.
        pub memory: Option<Size>,
        /// The boot disk, on Proxmox (default: 32GiB) and Azure.
        pub disk: Option<Size>,
        /// The boot disk's Azure type, such as `Premium_LRS`.
        pub disk_type: Option<String>,
        /// The id of the Azure disk encryption set whose key encrypts the boot disk and the volumes.
        pub disk_encryption_set: Option<String>,
        /// Whether it has Azure's Trusted Launch: Secure Boot and a virtual TPM. Default: false.
        pub trusted_launch: Option<bool>,
        /// Whether it is an Azure Spot VM, which may be taken away. Only in an autoscaled pool.
        pub spot: Option<bool>,
        /// Azure availability zones, spread in turn.
        #[schemars(with = "OneOrMany<u8>")]
        pub zones: OneOrMany<String>,
        /// Default: `arm64` for the clouds' ARM types, else `amd64`.
        pub architecture: Option<Architecture>,
        /// Replaces `os.image`, or on Talos the image from the Image Factory.
        pub image: Option<String>,
        /// The Proxmox processor type, such as `host`.
        pub cpu_type: Option<String>,
        /// Replaces the Proxmox provider's `storage`.
        pub storage: Option<String>,
        /// Replaces the Proxmox provider's `template`.
        pub template: Option<u32>,
        /// Proxmox PCI resource mappings to pass through.
        pub pci: OneOrMany<String>,
    }
}

impl Machine {
    /// The Hetzner server type or Azure size; empty on other providers.
    pub fn type_name(&self) -> &str {
        self.r#type.as_deref().unwrap_or_default()
    }

    /// Processor cores, on Proxmox.
    pub fn cores(&self) -> u32 {
        self.cores.unwrap_or(2)
    }

    /// Memory, on Proxmox.
    pub fn memory(&self) -> Size {
        self.memory.unwrap_or(Size::from_gib(4))
    }

    /// The architecture as set, or as the type's name tells.
    pub fn architecture(&self) -> Architecture {
        self.architecture.unwrap_or(self.implied_architecture())
    }

    pub(crate) fn implied_architecture(&self) -> Architecture {
        // An Azure size such as `Standard_D4ps_v5` lists its features in lower case; `p` is ARM.
        let azure_size = self.type_name().split('_').nth(1).unwrap_or_default();
        let azure_features = azure_size.trim_start_matches(|c: char| !c.is_ascii_digit());
        let is_arm = self.type_name().starts_with("cax") || azure_features.contains('p');
        match is_arm {
            true => Architecture::Arm64,
            false => Architecture::Amd64,
        }
    }
}

keyword! {
    /// A file system for a data disk.
    #[non_exhaustive]
    pub enum Filesystem {
        /// ext4.
        #[default]
        Ext4 = "ext4",
        /// XFS.
        Xfs = "xfs",
    }
}

section! {
    /// A data disk, which outlives its machine.
    #[schemars(extend("required" = ["name", "size"]))]
    pub struct Volume {
        /// Its name among its node's volumes.
        pub name: String,
        /// Its size.
        pub size: Size,
        /// The file system to make once and mount. Default: the disk is left raw.
        pub format: Option<Filesystem>,
        /// Where a formatted disk is mounted. Default: `/mnt/NAME`. Not for Talos.
        pub mount: Option<String>,
        /// Its Azure type, such as `Premium_LRS`.
        pub disk_type: Option<String>,
        /// Its Proxmox storage. Default: its machine's.
        pub storage: Option<String>,
        /// Its device on an existing machine, such as `/dev/disk/by-id/…`.
        pub device: Option<String>,
    }
}

impl Volume {
    /// Where it is mounted if it has a `format`.
    pub fn mount_point(&self) -> String {
        let default = || format!("/mnt/{}", self.name);
        self.mount.clone().unwrap_or_else(default)
    }
}
