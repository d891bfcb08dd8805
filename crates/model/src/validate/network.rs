//! The `network` and `dns` blocks.

use std::net::IpAddr;

use super::findings::Findings;
use super::text;
use crate::{
    Cidr, Cluster, ClusterSpec, Dns, ExtraNetwork, KeyPath, Network, PlatformKey, WarningCode,
};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let (path, network) = (KeyPath::from("network"), &spec.network);
    for (key, ranges) in [
        ("cidr", &network.cidr),
        ("pods", &network.pods),
        ("services", &network.services),
    ] {
        one_range_per_family(ranges, path.key(key), found);
    }
    one_address_per_family(&network.cluster_dns, path.key("clusterDns"), found);
    found.optional_text(
        path.key("clusterDomain"),
        &network.cluster_domain,
        &text::DOMAIN,
    );
    let flat_keys = [
        ("gateway", !network.gateway.is_empty()),
        ("vlan", network.vlan.is_some()),
    ];
    found.only_on(|it| !it.is_cloud(), &path, &flat_keys);
    found.platform_keys(
        &path,
        &[(PlatformKey::ExtraNetworks, !network.extra.is_empty())],
    );
    link(&primary_link(network), &path, found);
    if found.is_on(|it| it.owns_machines && !it.is_cloud()) {
        found.require(path.key("cidr"), &network.cidr, "192.168.10.0/24");
        if network.gateway.is_empty() && !network.cidr.is_empty() {
            let cause =
                "without a gateway, nodes cannot download anything from outside their network";
            found.warning(
                WarningCode::NoGateway,
                path.key("gateway"),
                cause,
                "set `network.gateway` to the router's address",
            );
        }
    }
    extra_networks(&network.extra, &path.key("extra"), found);
    dns(&spec.dns, found);
}

/// Linux turns IPv6 off on a link whose MTU is too small for it, the pods' overlay included.
pub(super) fn check_mtus(cluster: &Cluster, found: &mut Findings) {
    const IPV6: u16 = 1280;
    const OVERLAY: u16 = 50;
    let network = cluster.network();
    let has_ipv6 = |ranges: &[Cidr]| ranges.iter().any(|range| !range.is_ipv4());
    // A range that is left out takes the families of the next.
    let deciding = [&network.pods, &network.services, &network.cidr];
    let pods = deciding.into_iter().find(|it| !it.is_empty());
    let primary = match pods {
        _ if !super::idle::uses_mtu(cluster) => None,
        Some(pods) if has_ipv6(pods) => Some(IPV6 + OVERLAY),
        _ => has_ipv6(&network.cidr).then_some(IPV6),
    };
    let extra = network.extra.iter().enumerate().map(|(index, it)| {
        let path = KeyPath::from("network.extra").index(index);
        (path, it.mtu, has_ipv6(&it.cidr).then_some(IPV6))
    });
    for (path, mtu, least) in extra.chain([("network".into(), network.mtu, primary)]) {
        if let Some((mtu, least)) = mtu.zip(least).filter(|(mtu, least)| mtu < least) {
            let cause = format!("an MTU of {mtu} is too small for IPv6 on this network");
            found.error(path.key("mtu"), cause, format!("use at least {least}"));
        }
    }
}

pub(super) fn one_range_per_family(ranges: &[Cidr], path: KeyPath, found: &mut Findings) {
    let addresses: Vec<IpAddr> = ranges.iter().map(|range| range.addr()).collect();
    one_address_per_family(&addresses, path, found);
}

fn one_address_per_family(addresses: &[IpAddr], path: KeyPath, found: &mut Findings) {
    let ipv4 = addresses.iter().filter(|address| address.is_ipv4()).count();
    for (family, count) in [("IPv4", ipv4), ("IPv6", addresses.len() - ipv4)] {
        if count > 1 {
            let cause = format!("there are {count} {family} values here");
            found.error(&path, cause, "keep at most one IPv4 and one IPv6 value");
        }
    }
}

fn primary_link(network: &Network) -> ExtraNetwork {
    ExtraNetwork {
        gateway: network.gateway.clone(),
        bridge: network.bridge.clone(),
        vlan: network.vlan,
        mtu: network.mtu,
        ..ExtraNetwork::default()
    }
}

/// The keys that the primary network and extra ones have in common.
fn link(link: &ExtraNetwork, path: &KeyPath, found: &mut Findings) {
    one_address_per_family(&link.gateway, path.key("gateway"), found);
    found.only_on(
        |it| !it.is_cloud(),
        path,
        &[("bridge", link.bridge.is_some())],
    );
    found.optional_text(path.key("bridge"), &link.bridge, &text::WORD);
    found.within(path.key("vlan"), link.vlan, 1..=4094);
    found.within(path.key("mtu"), link.mtu, 576..=65520);
}

fn extra_networks(networks: &[ExtraNetwork], list: &KeyPath, found: &mut Findings) {
    found.unique_names(list, networks.iter().map(|network| &network.name));
    for (index, network) in networks.iter().enumerate() {
        let path = list.index(index);
        found.required_text(path.key("name"), &network.name, &text::NAME, "storage");
        if network.name == Network::PRIMARY {
            found.error(
                path.key("name"),
                "`primary` is the name of the nodes' first network",
                "choose another",
            );
        }
        found.require(path.key("cidr"), &network.cidr, "10.20.0.0/24");
        one_range_per_family(&network.cidr, path.key("cidr"), found);
        link(network, &path, found);
    }
}

fn dns(dns: &Dns, found: &mut Findings) {
    let path = KeyPath::from("dns");
    let keys = [
        (PlatformKey::PrivateZone, dns.private_zone.is_some()),
        (PlatformKey::PublicZone, dns.public_zone.is_some()),
    ];
    found.platform_keys(&path, &keys);
    if let Some(zone) = &dns.private_zone {
        let path = path.key("privateZone");
        found.required_text(path.key("name"), &zone.name, &text::DOMAIN, "shop.internal");
        found.optional_text(
            path.key("resourceGroup"),
            &zone.resource_group,
            &text::RESOURCE_GROUP,
        );
    }
    if let Some(zone) = &dns.public_zone {
        let path = path.key("publicZone");
        found.required_text(path.key("name"), &zone.name, &text::DOMAIN, "example.com");
        found.required_text(
            path.key("resourceGroup"),
            &zone.resource_group,
            &text::RESOURCE_GROUP,
            "dns",
        );
    }
}
