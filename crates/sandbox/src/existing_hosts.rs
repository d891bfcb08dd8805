//! Machines that run outside any cloud's API, and the keys that open them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use keelwright_model::{Architecture, Cluster, Network as NetworkSpec, Node, Patch};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::cloud::Machines;
use crate::fixtures::{ExistingBastion, installed_image};
use crate::machines::{Disk, Drive, Image, Interface, Machine, Network, World};
use crate::table::{Revision, Row, Table};

const BOOT_DISK_SIZE: u64 = 128 << 30;
/// The primary network of the machines.
pub(crate) const NETWORK: &str = "premises-primary";

const BASTION: &str = "bastion";
/// The bastion's own network, which has a route into all others.
const BASTION_NETWORK: &str = "premises-bastion";
const BASTION_PRIVATE: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 2);
const BASTION_PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) port: u16,
}

/// A machine of the `existing` provider.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Host {
    machine: Machine,
    /// `None` for Talos.
    login: Option<Login>,
}

impl Host {
    /// A machine with Ubuntu, which no cluster file has described.
    pub(crate) fn plain(name: &str, address: IpAddr, login: Login) -> Self {
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(name).into();
        let interface = Interface {
            network: NETWORK.to_owned(),
            mac: format!("52:54:{a:02x}:{b:02x}:{c:02x}:{d:02x}"),
            addresses: vec![address],
        };
        let machine = Machine {
            name: name.to_owned(),
            running: true,
            image: Image::Stock("ubuntu-24.04".to_owned()),
            interfaces: vec![interface],
            boot_disk_size: BOOT_DISK_SIZE,
            ..Machine::default()
        };
        Self {
            machine,
            login: Some(login),
        }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.machine.interfaces.first()?.addresses.first().copied()
    }

    pub(crate) fn of(cluster: &Cluster, node: &Node) -> Self {
        let network_of = |address: &IpAddr| {
            let extra = cluster
                .network()
                .extra
                .iter()
                .find(|extra| extra.cidr.iter().any(|range| range.contains(address)));
            extra.map_or(NetworkSpec::PRIMARY, |extra| &extra.name)
        };
        let interface = |network: &str| {
            let [a, b, c, d, ..]: [u8; 32] =
                Sha256::digest(format!("{}/{network}", node.name)).into();
            let is_primary = network == NetworkSpec::PRIMARY;
            let pinned = node
                .addresses
                .iter()
                .filter(|address| network_of(address) == network);
            let reach_at = node
                .reach_at
                .iter()
                .filter(|address| is_primary && !node.addresses.contains(address));
            Interface {
                network: format!("premises-{network}"),
                mac: node
                    .mac
                    .clone()
                    .filter(|_| is_primary)
                    .unwrap_or(format!("52:54:{a:02x}:{b:02x}:{c:02x}:{d:02x}")),
                addresses: pinned.chain(reach_at).copied().collect(),
            }
        };
        let disks = node.volumes.iter().map(|volume| Disk {
            id: format!("premises-{}-{}", node.name, volume.name),
            paths: Vec::from_iter(volume.device.clone()),
            size: volume.size.bytes(),
            format: None,
        });
        let machine = Machine {
            name: node.name.clone(),
            running: true,
            guest_agent: true,
            arm: node.machine.architecture() == Architecture::Arm64,
            image: installed_image(cluster, node.platform),
            interfaces: [NetworkSpec::PRIMARY]
                .into_iter()
                .chain(node.networks.iter().map(String::as_str))
                .map(interface)
                .collect(),
            boot_disk_size: BOOT_DISK_SIZE,
            drive: Some(drive(node)),
            disks: disks.collect(),
            ..Machine::default()
        };
        let (user, port) = cluster.ssh_login_on(node.platform);
        let login = Login {
            user: user.to_owned(),
            port,
        };
        Self {
            machine,
            login: cluster.distribution_kind().uses_ssh().then_some(login),
        }
    }
}

/// A blank disk that is what the cluster file takes the machine to have for Talos.
fn drive(node: &Node) -> Drive {
    let is_volume = |path: &str| (node.volumes.iter()).any(|it| it.device.as_deref() == Some(path));
    let mut drive = Drive::new(if is_volume("/dev/sda") {
        "/dev/xvda"
    } else {
        "/dev/sda"
    });
    let (disk, selector) = (&node.talos.install_disk, &node.talos.install_disk_selector);
    drive.fit(&json!({"disk": disk, "diskSelector": selector}));
    for declared in &node.patches {
        if let Patch::Inline(patch) = &declared.patch {
            drive.fit(&patch["machine"]["install"]);
        }
    }
    drive
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExistingHosts {
    seed: u64,
    installed: u32,
    #[serde(default, skip_serializing)]
    machines: Table<Machine>,
    names: BTreeMap<String, Vec<IpAddr>>,
    /// Each `known_hosts` pattern with its key.
    host_keys: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tag {
    /// Those of its first interface.
    Addresses(Vec<IpAddr>),
    Network(String),
}

impl Row for Machine {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let networks = self
            .interfaces
            .iter()
            .map(|it| Tag::Network(it.network.clone()));
        networks.chain([addresses(self)]).collect()
    }
}

fn addresses(machine: &Machine) -> Tag {
    let first = machine.interfaces.first();
    Tag::Addresses(first.map(|it| it.addresses.clone()).unwrap_or_default())
}

impl Default for ExistingHosts {
    fn default() -> Self {
        Self {
            seed: fastrand::u64(..),
            installed: 0,
            machines: Table::default(),
            names: BTreeMap::new(),
            host_keys: BTreeMap::new(),
        }
    }
}

impl ExistingHosts {
    /// The keys open only simulated machines, so the seed need not be strong.
    fn key(&self, purpose: &str) -> PrivateKey {
        Ed25519Keypair::from_seed(&Sha256::digest(format!("{}/{purpose}", self.seed)).into()).into()
    }

    pub(crate) fn identity(&self) -> io::Result<String> {
        self.key("operator")
            .to_openssh(LineEnding::LF)
            .map(|text| text.to_string())
            .map_err(io::Error::other)
    }

    pub(crate) fn known_hosts(&self) -> String {
        self.host_keys
            .iter()
            .map(|(pattern, key)| format!("{pattern} {key}\n"))
            .collect()
    }

    fn host_key(&self, machine: &str) -> PrivateKey {
        self.key(&format!("host/{machine}"))
    }

    /// User data that leaves a machine as its operator would have set it up.
    pub(crate) fn user_data(&self, machine: &str, login: &Login) -> io::Result<String> {
        let (host_key, operator) = (self.host_key(machine), self.key("operator"));
        let config = json!({
            "hostname": machine,
            "disable_root": false,
            "users": [{
                "name": login.user, "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash",
                "ssh_authorized_keys": [operator.public_key().to_string()],
            }],
            "ssh_keys": {
                "ed25519_private": *host_key.to_openssh(LineEnding::LF).map_err(io::Error::other)?,
                "ed25519_public": host_key.public_key().to_string(),
            },
            "write_files": [{"path": "/etc/ssh/sshd_config.d/10-port.conf", "content": format!("Port {}\n", login.port)}],
        });
        Ok(format!("#cloud-config\n{config}\n"))
    }

    fn trust(&mut self, machine: &str, host: &str, port: u16) {
        let pattern = if port == 22 {
            host.to_owned()
        } else {
            format!("[{host}]:{port}")
        };
        self.host_keys
            .insert(pattern, self.host_key(machine).public_key().to_string());
    }

    /// A machine that is already there keeps its system, and takes on the disks.
    fn install(&mut self, mut machine: Machine) {
        if let Some(known) = self.machines.get(&machine.name) {
            let differs = (&known.drive, &known.disks) != (&machine.drive, &machine.disks);
            if differs && let Some(known) = self.machines.get_mut(&machine.name) {
                (known.drive, known.disks) = (machine.drive, machine.disks);
            }
            return;
        }
        self.installed += 1;
        machine.id = format!("premises-{}", self.installed);
        self.machines.insert(machine.name.clone(), machine);
    }

    pub(crate) fn add_host(&mut self, Host { mut machine, login }: Host) -> io::Result<()> {
        // A new name in the cluster file makes no new machine.
        if let Some(known) = self.machines.tagged(&addresses(&machine)).next() {
            machine.name.clone_from(&known.name);
        }
        if let Some(login) = login {
            machine.user_data = self.user_data(&machine.name, &login)?;
            for address in machine
                .interfaces
                .iter()
                .flat_map(|interface| &interface.addresses)
            {
                self.trust(&machine.name, &address.to_string(), login.port);
            }
        }
        self.install(machine);
        Ok(())
    }

    /// Makes a bastion known under its host name, and runs it unless a cloud does, at `address`.
    pub(crate) fn add_bastion(
        &mut self,
        bastion: &ExistingBastion,
        address: Option<IpAddr>,
    ) -> io::Result<()> {
        let name = bastion.server.as_ref().map_or(BASTION, |(name, _)| name);
        let given = bastion.host.as_ref().and_then(|host| host.parse().ok());
        let public = address.or(given).unwrap_or(BASTION_PUBLIC.into());
        self.trust(name, &public.to_string(), bastion.login.port);
        if let (Some(host), None) = (&bastion.host, given) {
            self.trust(name, host, bastion.login.port);
            self.names.insert(host.to_lowercase(), vec![public]);
        }
        if address.is_none() {
            let interface = Interface {
                network: BASTION_NETWORK.to_owned(),
                mac: "52:54:00:00:00:02".to_owned(),
                addresses: vec![BASTION_PRIVATE.into()],
            };
            self.install(Machine {
                name: name.to_owned(),
                running: true,
                image: Image::Stock("ubuntu-24.04".to_owned()),
                user_data: self.user_data(name, &bastion.login)?,
                interfaces: vec![interface],
                public_addresses: vec![public],
                boot_disk_size: BOOT_DISK_SIZE,
                ..Machine::default()
            });
        }
        Ok(())
    }

    /// The next furnishing puts a blank machine in its place.
    pub(crate) fn remove(&mut self, name: &str) -> bool {
        self.machines.remove(name).is_some()
    }

    pub(crate) fn changes(&self, since: Revision) -> impl Serialize {
        [("machines", self.machines.changes(since))]
    }

    pub(crate) fn machines(&self, since: Revision) -> Machines {
        let changes = self.machines.changes(since).into_iter();
        Vec::from_iter(changes.map(|(name, it)| (name, it.map(Cow::into_owned))))
    }

    /// Comes after the clouds, so that the bastion has a route into their networks.
    pub(crate) fn describe(&self, world: &mut World) {
        let tags = self.machines.tags_from(&Tag::Network(String::new()));
        let ids = BTreeSet::from_iter(tags.into_iter().filter_map(|tag| match tag {
            Tag::Network(id) => Some(id),
            Tag::Addresses(_) => None,
        }));
        // The site's own switches join them to its hypervisors' bridges, and a vSwitch to a cloud.
        let mut neighbours = BTreeSet::new();
        for network in world.networks.iter_mut().filter(|_| ids.contains(NETWORK)) {
            if network.flat || network.peers.contains(NETWORK) {
                network.peers.insert(NETWORK.to_owned());
                neighbours.insert(network.id.clone());
            }
        }

        let flat = ids.iter().filter(|id| *id != BASTION_NETWORK);
        world.networks.extend(flat.map(|id| Network {
            id: id.clone(),
            flat: true,
            operator_inside: true,
            peers: neighbours.clone(),
            ..Network::default()
        }));
        if ids.contains(BASTION_NETWORK) {
            let peers = world
                .networks
                .iter()
                .map(|network| network.id.clone())
                .collect();
            world.networks.push(Network {
                id: BASTION_NETWORK.to_owned(),
                peers,
                ..Network::default()
            });
        }

        world.names.extend(self.names.clone());
    }
}
