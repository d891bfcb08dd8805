//! Which links and resolvers a node has on each provider.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{Cluster, Links, Node};
use keelwright_netplan::{Interface, Lock};
use serde_json::Value;

use super::document::Document;
use super::link::{Link, Port, Settings};

pub(super) struct Networking {
    pub links: Vec<Link>,
    pub nameservers: Vec<IpAddr>,
}

impl Networking {
    pub(super) fn of(cluster: &Cluster, lock: &Lock, node: &Node) -> Self {
        let mut nameservers = cluster.network().nameservers.to_vec();
        if nameservers.is_empty() && !node.public_ip {
            nameservers.extend(node.platform.nat_resolvers);
        }
        let links = match node.platform.links {
            Links::PublicAndPrivate => public_and_private(lock, node),
            Links::Single => single(lock, node),
            Links::Static => by_mac(cluster, lock, node),
            Links::AsFound => existing(cluster, lock, node),
        };
        Self { links, nameservers }
    }

    /// The items of `machine.network.interfaces`.
    pub(super) fn interfaces(&self) -> Vec<Value> {
        self.links.iter().map(Link::interface).collect()
    }

    /// The documents that stand for them from Talos 1.12.
    pub(super) fn link_documents(&self) -> Vec<Document> {
        self.links
            .iter()
            .enumerate()
            .flat_map(|(index, link)| link.documents(index))
            .collect()
    }
}

/// Hetzner's metadata describes the public link only.
fn public_and_private(lock: &Lock, node: &Node) -> Vec<Link> {
    let dhcp = || Settings {
        dhcp: true,
        ..Settings::default()
    };
    if node.public_ip {
        return vec![Link::named("eth0", dhcp()), Link::named("eth1", dhcp())];
    }
    vec![Link::named(
        "eth0",
        Settings {
            default_gateways: lock.addresses.gateways().to_vec(),
            ..dhcp()
        },
    )]
}

/// Azure drops what a machine sends to itself through an internal load balancer, so a control
/// plane answers for the frontend itself.
fn single(lock: &Lock, node: &Node) -> Vec<Link> {
    let addresses: Vec<IpNet> = own_frontend(lock, node)
        .iter()
        .copied()
        .map(IpNet::from)
        .collect();
    if addresses.is_empty() {
        return Vec::new();
    }
    vec![
        Link::named(
            "eth0",
            Settings {
                dhcp: true,
                ..Settings::default()
            },
        ),
        Link::named(
            "lo",
            Settings {
                addresses,
                ..Settings::default()
            },
        ),
    ]
}

fn own_frontend<'a>(lock: &'a Lock, node: &Node) -> &'a [IpAddr] {
    let region = lock
        .location(&node.name)
        .filter(|_| node.is_control_plane());
    region.map_or(&[], |region| lock.addresses.api_frontend(region))
}

/// The hypervisor tags VLANs, so the guest sees plain links.
fn by_mac(cluster: &Cluster, lock: &Lock, node: &Node) -> Vec<Link> {
    let link = |interface: Interface| {
        let port = Port::Mac(lock.mac(&node.name, &interface.network));
        Link {
            port,
            settings: planned(cluster, lock, node, interface).1,
            vlans: Vec::new(),
        }
    };
    lock.addresses
        .interfaces(&node.name)
        .into_iter()
        .map(link)
        .collect()
}

/// A running machine has its address already. It is made static only if the file says enough:
/// which link it is on, and the gateway.
fn existing(cluster: &Cluster, lock: &Lock, node: &Node) -> Vec<Link> {
    let named = node.interface.clone().map(Port::Named);
    let port = node
        .mac
        .clone()
        .map(Port::Mac)
        .or(named)
        .unwrap_or(Port::Only);
    let is_static = !matches!(port, Port::Only) && !cluster.network().gateway.is_empty();
    let mut link = Link {
        port,
        settings: Settings::default(),
        vlans: Vec::new(),
    };
    let mut is_needed = is_static;
    for (index, interface) in lock
        .addresses
        .interfaces(&node.name)
        .into_iter()
        .enumerate()
    {
        let (vlan, mut settings) = planned(cluster, lock, node, interface);
        if index == 0 && !is_static {
            settings = Settings {
                dhcp: true,
                mtu: settings.mtu,
                vip: settings.vip,
                ..Settings::default()
            };
        }
        is_needed |=
            vlan.is_some() || (index == 0 && (settings.vip.is_some() || settings.mtu.is_some()));
        match vlan {
            Some(vlan) => link.vlans.push((vlan, settings)),
            None if index == 0 => link.settings = settings,
            None => {}
        }
    }
    // A VLAN's packets must fit through its parent.
    let largest = link
        .vlans
        .iter()
        .filter_map(|(_, settings)| settings.mtu)
        .filter(|mtu| *mtu > 1500)
        .max();
    link.settings.mtu = link.settings.mtu.max(largest);
    if is_needed { vec![link] } else { Vec::new() }
}

/// The VLAN and the static settings of one planned interface.
fn planned(
    cluster: &Cluster,
    lock: &Lock,
    node: &Node,
    interface: Interface,
) -> (Option<u16>, Settings) {
    let network = cluster.network();
    let settings = Settings {
        addresses: interface.addresses,
        ..Settings::default()
    };
    if let Some(extra) = network
        .extra
        .iter()
        .find(|extra| extra.name == interface.network)
    {
        return (
            extra.vlan,
            Settings {
                mtu: extra.mtu,
                ..settings
            },
        );
    }
    let vip = lock.addresses.vip().filter(|_| node.is_control_plane());
    (
        network.vlan,
        Settings {
            default_gateways: interface.gateways,
            mtu: network.mtu,
            vip,
            ..settings
        },
    )
}

/// The filter by which the kubelet and etcd pick the node's planned address among its others.
pub(super) fn address_filter(lock: &Lock, node: &Node) -> Vec<String> {
    if node.is_template {
        return Vec::from_iter(
            lock.addresses
                .autoscaled_subnet(&node.pool)
                .iter()
                .map(IpNet::to_string),
        );
    }
    let primary = lock.addresses.interfaces(&node.name).into_iter().take(1);
    let subnets = primary
        .flat_map(|interface| interface.addresses)
        .map(|address| address.trunc().to_string());
    let borrowed = own_frontend(lock, node)
        .iter()
        .map(|&address| format!("!{}", IpNet::from(address)));
    subnets.chain(borrowed).collect()
}
