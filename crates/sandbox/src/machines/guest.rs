//! One machine: its power, its operating system and the parts of Kubernetes that run on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cluster::Membership;
use super::kube::Kubelet;
use super::linux::Linux;
use super::openshift::{self, CoreOs};
use super::talos::{self, Talos};
use super::tls::Serving;
use super::{Disk, Machine};
use crate::table::Row;

pub(super) const API_PORT: u16 = 6443;
pub(super) const KERNEL: &str = "6.12.0-simulated";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Guest {
    pub(super) spec: Machine,
    pub(super) power: Power,
    /// New at every boot.
    pub(super) boot_id: String,
    pub(super) system: System,
    /// The system on the boot disk, while the rescue system runs in its place.
    pub(super) parked: Option<System>,
    pub(super) written_image: Option<String>,
    pub(super) health: Health,
    /// Its loss will be an accident.
    pub(super) doomed: bool,
    /// The addresses that the guest gave itself, by MAC address in lower case.
    pub(super) static_addresses: BTreeMap<String, Vec<IpAddr>>,
    /// What DHCP gives its first link on a flat network.
    pub(super) lease: Option<IpAddr>,
    /// Addresses that it put on its loopback link.
    pub(super) loopback: BTreeSet<IpAddr>,
    pub(super) running: Running,
    pub(super) enrolment: Option<NodeRegistration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Power {
    #[default]
    Off,
    /// Until this time, in milliseconds since 1970.
    Booting(u64),
    Up,
}

/// How well a simulated machine works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Health {
    /// Nothing is wrong with it.
    #[default]
    Sound,
    /// Its kubelet, etcd and API server are down, but SSH or the Talos API answers.
    Sick,
    /// The cloud shows it as running, but it answers nothing.
    Frozen,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) enum System {
    #[default]
    Blank,
    Linux(Box<Linux>),
    Talos(Box<Talos>),
    CoreOs(Box<CoreOs>),
}

/// What stops with the machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Running {
    pub(super) etcd: Option<Membership>,
    pub(super) api: Option<ApiServer>,
    pub(super) kubelet: Option<Kubelet>,
    /// The control plane's static pods.
    #[serde(default)]
    pub(super) pods: Vec<serde_json::Value>,
    /// When the kubelet gets round to replacing them.
    #[serde(default)]
    pub(super) pods_due: Option<u64>,
    /// Addresses that it announces if it is elected.
    pub(super) vips: Vec<IpAddr>,
    /// What the kubelet has loaded: the authorities that it trusts, and its own certificate, if that is simulated.
    #[serde(default)]
    pub(super) credentials: Option<(String, Option<String>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ApiServer {
    pub(super) cluster: String,
    pub(super) version: String,
    pub(super) tls: Serving,
    /// New at every start.
    pub(super) instance: String,
}

/// The Node that a machine has been, which lasts until the machine is wiped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NodeRegistration {
    pub(super) cluster: String,
    pub(super) node: String,
    pub(super) version: String,
    /// The Node object was deleted while it still had work.
    pub(super) deleted_undrained: bool,
}

/// What answers on a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Ssh,
    Kubernetes,
    Talos,
    MachineConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    Address(IpAddr),
    /// It runs the kubelet of this Node.
    Kubelet(String),
    /// It has, or is meant to have, a part in a control plane.
    Server,
    /// It may act on a change elsewhere. Others act only on their own changes, and on time.
    Watchful,
}

impl Row for Guest {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let running = &self.running;
        let is_server = running.etcd.is_some()
            || running.api.is_some()
            || self.etcd_data().is_some()
            || self.talos().is_some_and(Talos::is_control_plane);
        let is_watchful = match &self.system {
            System::Blank => false,
            System::Linux(linux) => linux.awaits_others(),
            System::Talos(talos) => talos.awaits_others(running.kubelet.is_some()),
            System::CoreOs(_) => true,
        };
        let kubelet = running.kubelet.iter();
        (self.addresses().into_iter().map(Tag::Address))
            .chain(kubelet.map(|it| Tag::Kubelet(it.name.clone())))
            .chain(is_server.then_some(Tag::Server))
            .chain((is_watchful && self.is_up()).then_some(Tag::Watchful))
            .collect()
    }
}

impl Guest {
    pub(super) fn is_up(&self) -> bool {
        self.power == Power::Up && self.health != Health::Frozen
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.power == Power::Up && self.health == Health::Sound
    }

    pub(super) fn linux(&self) -> Option<&Linux> {
        match &self.system {
            System::Linux(linux) => Some(linux),
            _ => None,
        }
    }

    pub(super) fn linux_mut(&mut self) -> Option<&mut Linux> {
        match &mut self.system {
            System::Linux(linux) => Some(linux),
            _ => None,
        }
    }

    pub(super) fn talos(&self) -> Option<&Talos> {
        match &self.system {
            System::Talos(talos) => Some(talos),
            _ => None,
        }
    }

    pub(super) fn talos_mut(&mut self) -> Option<&mut Talos> {
        match &mut self.system {
            System::Talos(talos) => Some(talos),
            _ => None,
        }
    }

    /// The attached data disk at a device path.
    pub(super) fn disk(&self, device: &str) -> Option<&Disk> {
        let mut disks = self.spec.disks.iter().zip('b'..='z');
        let found = disks.find(|(disk, letter)| {
            disk.paths.iter().any(|path| path == device) || device == format!("/dev/sd{letter}")
        });
        found.map(|(disk, _)| disk)
    }

    pub(super) fn architecture(&self) -> &'static str {
        if self.spec.arm { "arm64" } else { "amd64" }
    }

    /// Its private addresses, each with the id of its network.
    pub(super) fn private_addresses(&self) -> impl Iterator<Item = (&str, IpAddr)> {
        self.spec.interfaces.iter().flat_map(|interface| {
            let own = || self.static_addresses.get(&interface.mac.to_lowercase());
            let addresses = match interface.addresses.as_slice() {
                [] => own().map_or(&[][..], Vec::as_slice),
                // A link that has been given its address for good lets any leased one go.
                [first, ..]
                    if self.talos().is_some() && own().is_some_and(|it| it.contains(first)) =>
                {
                    own().map_or(&[][..], Vec::as_slice)
                }
                assigned => assigned,
            };
            addresses
                .iter()
                .map(|address| (interface.network.as_str(), *address))
        })
    }

    /// Every address, the private ones first.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        let private = self.private_addresses().map(|(_, address)| address);
        private
            .chain(self.spec.public_addresses.iter().copied())
            .collect()
    }

    /// The etcd member whose data is on its disk.
    pub(super) fn etcd_data(&self) -> Option<Membership> {
        match self.parked.as_ref().unwrap_or(&self.system) {
            System::Blank => None,
            System::Linux(linux) => linux.etcd_data(),
            System::Talos(talos) => talos.etcd_data.clone(),
            System::CoreOs(system) => system.etcd_data.clone(),
        }
    }

    pub(super) fn api(&self) -> Option<&ApiServer> {
        self.running.api.as_ref().filter(|_| self.is_healthy())
    }

    pub(super) fn listener(&self, port: u16) -> Option<Service> {
        match &self.system {
            _ if !self.is_up() => None,
            _ if port == API_PORT => self.api().map(|_| Service::Kubernetes),
            System::Linux(linux) if linux.sshd.ports.contains(&port) => Some(Service::Ssh),
            System::CoreOs(_) if port == openshift::CONFIG_PORT => {
                self.api().map(|_| Service::MachineConfig)
            }
            System::Talos(node) if port == talos::PORT && node.apid.is_some() => {
                Some(Service::Talos)
            }
            _ => None,
        }
    }

    /// Changes when connections to the service break.
    pub(super) fn instance(&self, service: Service) -> Option<&str> {
        match service {
            Service::Kubernetes => self.api().map(|api| api.instance.as_str()),
            _ if !self.is_up() => None,
            Service::Talos => self
                .talos()?
                .apid
                .as_ref()
                .map(|apid| apid.instance.as_str()),
            Service::Ssh | Service::MachineConfig => Some(&self.boot_id),
        }
    }
}
