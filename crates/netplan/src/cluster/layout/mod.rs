//! Turns a cluster into a request: one layout for each kind of provider.

mod azure;
mod flat;
mod hetzner;
pub(super) mod segments;

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{AddressRange, Cidr, Cluster, Layout, Node};

use super::ranges::Ranges;
use super::{Lock, names};
use crate::plan::first_host;
use crate::{HostRequest, NetworkRequest, Plan, Request, Span};

const CLUSTER_DNS_OFFSET: u128 = 10;

/// What the next plan starts from.
pub(super) fn kept<'a>(cluster: &Cluster, previous: &'a Lock) -> Cow<'a, Plan> {
    match cluster.platform().layout {
        Layout::SubnetPerPool => hetzner::without_unused_addresses(cluster, previous),
        Layout::Flat | Layout::NetworkPerRegion => Cow::Borrowed(&previous.addresses.0),
    }
}

pub(super) fn request(cluster: &Cluster, ranges: &Ranges, lock: &Lock) -> Request {
    let primary = match cluster.platform().layout {
        Layout::SubnetPerPool => hetzner::network(cluster, &ranges.nodes, lock),
        Layout::NetworkPerRegion => azure::network(cluster, &ranges.nodes, lock),
        Layout::Flat => flat::primary(cluster, &ranges.nodes, lock),
    };
    let primary = primary.reserve(spans(&cluster.network().reserved));
    let extra = cluster
        .network()
        .extra
        .iter()
        .map(|extra| flat::extra(cluster, extra));
    let pods = NetworkRequest::flat(names::PODS, ranges.pods.clone(), []);
    Request::new(
        [primary, pods, services(cluster, &ranges.services)]
            .into_iter()
            .chain(extra),
    )
}

fn services(cluster: &Cluster, cidrs: &[IpNet]) -> NetworkRequest {
    let api = HostRequest::new(names::API_SERVICE).pin(cidrs.iter().copied().map(first_host));
    let dns = HostRequest::new(names::CLUSTER_DNS).prefer(CLUSTER_DNS_OFFSET);
    NetworkRequest::flat(
        names::SERVICES,
        cidrs.to_vec(),
        [api, dns.pin(cluster.network().cluster_dns.to_vec())],
    )
}

/// The subnet of an autoscaled pool: of the `usual` size, or larger if its nodes need that.
fn autoscaled_subnet(
    pool: &keelwright_model::Pool,
    usual: u8,
    rules: crate::Rules,
) -> crate::BlockRequest {
    let needed = crate::span::Family::V4.prefix_holding(addresses_needed(pool, rules));
    crate::BlockRequest::subnet(names::AUTOSCALE.entry(&pool.name), [])
        .pin(nets(&pool.subnet))
        .ipv4_prefix(usual.min(needed))
}

/// One more is for a gateway that may lie in it.
fn addresses_needed(pool: &keelwright_model::Pool, rules: crate::Rules) -> u128 {
    pool.most_nodes() as u128 + rules.first_offset() + u128::from(rules.lost_at_end) + 1
}

/// A subnet stays as it was first placed, so `max` may outgrow it.
pub(super) fn outgrown(
    cluster: &Cluster,
    plan: &super::AddressPlan,
) -> Vec<keelwright_model::Problem> {
    let problem = |pool: &keelwright_model::Pool| {
        let subnet = *plan.autoscaled_subnet(&pool.name).first()?;
        let needed = addresses_needed(pool, plan.primary()?.rules);
        (crate::span::Family::V4.prefix_holding(needed) < subnet.prefix_len()).then(|| keelwright_model::Problem::error(
            pool.path.key("autoscale").key("max"),
            format!("the pool's subnet {subnet} cannot hold {} nodes", pool.most_nodes()),
            "put the further nodes in a new pool, or give a pool that is not built yet a larger `subnet`"))
    };
    cluster
        .pools()
        .iter()
        .filter(|pool| pool.autoscale.is_some())
        .filter_map(problem)
        .collect()
}

/// A node on the primary network.
fn node(cluster: &Cluster, node: &Node) -> HostRequest {
    HostRequest::new(names::NODE.entry(&node.name)).pin(primary_pins(cluster, node))
}

/// A node's pins but those that an extra network holds.
fn primary_pins(cluster: &Cluster, node: &Node) -> Vec<IpAddr> {
    let extra = cluster.network().extra.iter().flat_map(|extra| &extra.cidr);
    node.addresses
        .iter()
        .copied()
        .filter(|pin| !extra.clone().any(|cidr| cidr.contains(pin)))
        .collect()
}

pub(super) fn nets(cidrs: &[Cidr]) -> Vec<IpNet> {
    cidrs.iter().map(|cidr| cidr.net()).collect()
}

pub(super) fn spans(ranges: &[AddressRange]) -> impl Iterator<Item = Span> {
    ranges
        .iter()
        .filter_map(|range| Span::new(range.first(), range.last()).ok())
}
