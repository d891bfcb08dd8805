//! The module's address arithmetic. It cuts the network into equal subnets, gives agents' pools the
//! first ones and control planes' the last, and numbers a pool's nodes from a fixed offset.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use keelwright_model::{Cidr, ClusterSpec, NodeSpec, PoolSpec};

use super::pools::{Kind, Source, Sources};
use crate::hetzner;
use crate::settings::Setting;

const USUAL_OFFSET: u32 = 101;
/// Pinned nodes must lie in the first Hetzner network, which keeps some of its 100 seats free.
const MOST_PINNED: usize = 90;

pub(super) fn convert(root: &Setting<'_>, sources: &Sources<'_>, spec: &mut ClusterSpec) {
    let range = root.get("network_ipv4_cidr");
    range.becomes("network.cidr".into());
    let Some(network) = range.one_or_implied::<Ipv4Net>("network.cidr", "10.0.0.0/8") else {
        return;
    };
    spec.network
        .cidr
        .0
        .extend(range.parse_as::<Cidr>(&network.to_string()));
    cluster_ranges(root, network, spec);

    let amount = root.any("subnet_count", &["subnet_amount"]);
    let count: u32 = amount.parse().unwrap_or(256);
    let prefix = u32::from(network.prefix_len()) + count.trailing_zeros();
    if !count.is_power_of_two() || prefix > 29 {
        let cause = "the network cannot be cut into this many subnets";
        return amount.fail(cause, "use a smaller power of two, or a wider network");
    }
    if let Some(other) = other_layout(root) {
        return other.give_up("this layout is not reproduced, so Keelwright chooses the addresses");
    }
    let host_bits = 32 - prefix;
    let offset = match network.prefix_len() {
        ..=16 => USUAL_OFFSET,
        _ => host_bits * host_bits * 2 / 5,
    };
    let scaled = spec.pools.iter().flat_map(|pool| &pool.autoscale);
    let servers =
        hetzner::fixed_nodes(&spec.pools) + scaled.map(|it| it.max as usize).sum::<usize>();
    if servers > MOST_PINNED {
        root.warn(format!("with over {MOST_PINNED} servers, pools keep their subnets but Keelwright chooses the nodes' addresses"));
    }
    for (source, pool) in sources.0.iter().zip(&mut spec.pools) {
        let index = u32::try_from(source.index).ok().filter(|it| *it < count);
        let index = match source.kind {
            Kind::ControlPlane => index.map(|index| count - 1 - index),
            Kind::Agent => index,
            Kind::Autoscaled => None,
        };
        let pin = source.setting.get("subnet_ip_range");
        let subnet = pin.parse().or_else(|| {
            let first = network.network().to_bits() + index?.checked_shl(host_bits).unwrap_or(0);
            Ipv4Net::new(Ipv4Addr::from_bits(first), u8::try_from(prefix).ok()?).ok()
        });
        let Some(subnet) = subnet else { continue };
        pool.subnet
            .0
            .extend(pin.parse_as::<Cidr>(&subnet.to_string()));
        if servers <= MOST_PINNED {
            let first = subnet.network().to_bits().saturating_add(offset);
            pin_nodes(source, pool, |number| {
                Ipv4Addr::from_bits(first.saturating_add(number)).into()
            });
        }
    }
}

fn other_layout<'a>(root: &Setting<'a>) -> Option<Setting<'a>> {
    let (mode, version) = (root.get("network_subnet_mode"), root.get("version"));
    if mode.text().is_some_and(|mode| mode != "per_nodepool") {
        return Some(mode);
    }
    // That release alone cut the network another way.
    (version.peek() == "2.18.0").then_some(version)
}

/// Only a listed node can have a pin.
fn pin_nodes(source: &Source<'_>, pool: &mut PoolSpec, address: impl Fn(u32) -> IpAddr) {
    let mut numbers = Vec::from_iter(source.nodes().into_iter().map(|(number, _)| number));
    if let Some(count) = pool.count.take_if(|count| *count > 0) {
        numbers = (0..count).collect();
        pool.nodes.resize(numbers.len(), NodeSpec::default());
    }
    for (node, number) in pool.nodes.iter_mut().zip(numbers) {
        node.addresses.0.push(address(number));
    }
}

/// The module puts pods and services inside the nodes' network, where Keelwright has neither.
fn cluster_ranges(root: &Setting<'_>, network: Ipv4Net, spec: &mut ClusterSpec) {
    let range = |name: &str, key: &str, usual: &str| {
        let setting = root.get(name);
        let range: Cidr = setting.parse_as(&setting.text().unwrap_or(usual.into()))?;
        let network = ipnet::IpNet::from(network);
        if !network.contains(&*range) && !range.contains(&network) {
            return Some(range);
        }
        setting.give_up(format!(
            "{range} overlaps the nodes' network, so Keelwright chooses a free `{key}`"
        ));
        None
    };
    let ranges = &mut spec.network;
    ranges
        .pods
        .0
        .extend(range("cluster_ipv4_cidr", "network.pods", "10.42.0.0/16"));
    ranges.services.0.extend(range(
        "service_ipv4_cidr",
        "network.services",
        "10.43.0.0/16",
    ));
    let dns = root.get("cluster_dns_ipv4");
    dns.leave("the services' range is another");
    if !ranges.services.is_empty() {
        ranges.cluster_dns = dns.parse_all().into();
    }
}
