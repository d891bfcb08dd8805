//! Networks that all nodes share: Proxmox's, existing machines', and extra ones.

use ipnet::IpNet;
use keelwright_model::{Cluster, ExtraNetwork, Vip};

use super::{nets, node, spans};
use crate::cluster::{Lock, PRIMARY_NETWORK, names};
use crate::{HostRequest, NetworkRequest, Span};

pub(super) fn primary(cluster: &Cluster, cidrs: &[IpNet], lock: &Lock) -> NetworkRequest {
    let vip = cluster.api().vip.map(|vip| match vip {
        Vip::Auto => HostRequest::new(names::VIP),
        Vip::Address(pin) if pin.is_ipv4() => HostRequest::new(names::VIP).pin([pin]),
        Vip::Address(pin) => HostRequest::new(names::IPV6_VIP).pin([pin]),
    });
    let bastion = cluster
        .dedicated_bastion()
        .map(|_| HostRequest::new(names::BASTION));
    let nodes = cluster.nodes().iter().map(|own| node(cluster, own));
    let hosts: Vec<HostRequest> = vip.into_iter().chain(bastion).chain(nodes).collect();

    // A name server's address is plainly in use, unless the server is one of ours.
    let held = lock
        .addresses
        .primary()
        .into_iter()
        .flat_map(|network| network.hosts.values());
    let ours = hosts
        .iter()
        .flat_map(|host| &host.pins)
        .chain(held.flat_map(|host| &host.addresses));
    let network = cluster.network();
    let mut nameservers = network.nameservers.to_vec();
    nameservers.retain(|server| {
        !network.gateway.contains(server) && !ours.clone().any(|own| own == server)
    });

    NetworkRequest::flat(PRIMARY_NETWORK, cidrs.to_vec(), hosts)
        .gateways(network.gateway.to_vec())
        .reserve(nameservers.into_iter().map(Span::from))
}

pub(super) fn extra(cluster: &Cluster, extra: &ExtraNetwork) -> NetworkRequest {
    let members = cluster
        .nodes()
        .iter()
        .filter(|node| node.networks.contains(&extra.name));
    let hosts = members.map(|node| {
        let pins = node
            .addresses
            .iter()
            .filter(|pin| extra.cidr.iter().any(|cidr| cidr.contains(*pin)));
        HostRequest::new(names::NODE.entry(&node.name)).pin(pins.copied())
    });
    NetworkRequest::flat(&extra.name, nets(&extra.cidr), hosts)
        .gateways(extra.gateway.to_vec())
        .reserve(spans(&extra.reserved).chain(spans(&cluster.network().reserved)))
}
