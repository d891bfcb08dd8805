//! What a cloud tells its back end: machines, networks, load balancers and names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Everything that runs in the simulated clouds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct World {
    /// Every machine that exists, running or not.
    pub machines: Vec<Machine>,
    /// Private networks. One that is not listed is routed, unpeered and closed to the operator.
    pub networks: Vec<Network>,
    /// Load balancers, one for each set of addresses.
    pub load_balancers: Vec<LoadBalancer>,
    /// DNS names, in lower case and without a final dot.
    pub names: BTreeMap<String, Vec<IpAddr>>,
}

/// A virtual machine as its cloud sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Machine {
    /// Unique among all clouds, and never used again for another machine.
    pub id: String,
    /// The host name that the cloud's metadata offers.
    pub name: String,
    /// What a cloud controller writes to the Node, such as `hcloud://42`.
    pub provider_id: String,
    /// Whether it is powered on.
    pub running: bool,
    /// Raised by the cloud to reboot a running machine.
    pub reboots: u32,
    /// Whether its processor is arm64 and not amd64.
    pub arm: bool,
    /// Whether the hypervisor offers the port that QEMU's guest agent waits for.
    pub guest_agent: bool,
    /// What was on the boot disk at creation.
    pub image: Image,
    /// Set while it boots the rescue system: the OpenSSH public keys that may log in as root.
    pub rescue: Option<Vec<String>>,
    /// User data as the guest gets it; empty for none.
    pub user_data: String,
    /// What the cloud's own storage serves for a link in the user data, if that link is valid.
    pub linked_file: Option<String>,
    /// The `network-config` file of a NoCloud disk.
    pub network_config: Option<String>,
    /// OpenSSH public keys that the cloud's metadata offers to the image's default user.
    pub authorized_keys: Vec<String>,
    /// Interfaces on private networks, the primary one first.
    pub interfaces: Vec<Interface>,
    /// Addresses on the internet.
    pub public_addresses: Vec<IpAddr>,
    /// What may come in from the internet. `None` lets everything in.
    pub firewall: Option<Vec<FirewallRule>>,
    /// How it reaches the internet.
    #[serde(rename = "way_out")]
    pub egress: Egress,
    /// The size of the boot disk in bytes.
    pub boot_disk_size: u64,
    /// The disk that Talos finds in it, if that is not a plain `/dev/sda`.
    pub drive: Option<super::Drive>,
    /// Attached data disks. The guest sees them as `/dev/sdb`, `/dev/sdc` and so on.
    pub disks: Vec<Disk>,
}

/// The contents of a boot disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Image {
    /// Nothing that boots.
    #[default]
    Blank,
    /// A Linux image with cloud-init, by its name in the cloud's catalogue.
    Stock(String),
    /// A disk image or ISO, by the URL that it came from.
    ///
    /// `…/image/SCHEMATIC/vX.Y.Z/…` is Talos. Any other image is Red Hat CoreOS if the user data
    /// is an Ignition configuration, and otherwise Linux with cloud-init.
    Url(String),
}

/// A machine's link to a private network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Interface {
    /// The id of the network.
    pub network: String,
    /// The MAC address, with colons.
    pub mac: String,
    /// What the cloud assigned. Empty on a flat network, where the guest sets its own.
    pub addresses: Vec<IpAddr>,
}

/// An opening for TCP from the internet.
///
/// The operator is taken to be at one of the sources, whichever they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FirewallRule {
    /// The ports that are open.
    pub ports: RangeInclusive<u16>,
    /// Whom they are open to.
    pub sources: Vec<IpNet>,
}

impl FirewallRule {
    /// Opens `ports` to `sources`.
    pub fn new(ports: RangeInclusive<u16>, sources: Vec<IpNet>) -> Self {
        Self { ports, sources }
    }
}

/// How a machine reaches the internet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Egress {
    /// It cannot.
    None,
    /// By its public address, or through something that the cloud or the site runs.
    #[default]
    Direct,
    /// Through the machine at this private address, if both guests are set up for it.
    Through(IpAddr),
}

/// A data disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Disk {
    /// Unique among all clouds. The contents follow the id from machine to machine.
    pub id: String,
    /// The stable paths that the guest sees, such as `/dev/disk/by-id/scsi-0HC_Volume_7`.
    pub paths: Vec<String>,
    /// The size in bytes.
    pub size: u64,
    /// The file system that the cloud made on it, if any.
    pub format: Option<String>,
}

/// A private network. Its members reach each other on every port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Network {
    /// What interfaces and load balancers call it.
    pub id: String,
    /// Whether it is switched, so that guests choose their addresses and can announce a VIP.
    pub flat: bool,
    /// Whether the operator has a route into it.
    pub operator_inside: bool,
    /// The networks that it has a route to.
    pub peers: BTreeSet<String>,
}

/// A TCP load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LoadBalancer {
    /// Addresses on the internet.
    pub public_addresses: Vec<IpAddr>,
    /// The network that its private addresses are in.
    pub network: Option<String>,
    /// Addresses in that network.
    pub private_addresses: Vec<IpAddr>,
    /// What it forwards.
    pub listeners: Vec<Listener>,
    /// Whether it keeps the client's address, as Azure's does. The target's firewall then
    /// applies to the public side, and a target cannot reach itself through the private side.
    pub passthrough: bool,
}

/// One port of a load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Listener {
    /// The port that clients dial.
    pub port: u16,
    /// The port on the targets.
    pub target_port: u16,
    /// The ids of the target machines. Those that do not listen are passed over.
    pub targets: Vec<String>,
    /// How it tells which targets are fit to serve.
    pub health_check: Option<HealthCheck>,
}

/// A load balancer's probe of each target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HealthCheck {
    /// The port on the targets.
    pub port: u16,
    /// What is asked for over HTTP, with no credentials. Without a path, connecting is enough.
    pub path: Option<String>,
    /// Whether that is HTTPS. No certificate is verified.
    pub tls: bool,
    /// The time from one probe to the next.
    pub interval: Duration,
    /// How long an answer may take.
    pub timeout: Duration,
    /// How many probes in a row take a target out, or bring it back.
    pub retries: u32,
}
