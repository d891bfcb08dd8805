//! Hetzner: one network, with a subnet for each pool, the bastion and the cloud controller.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelwright_model::{Cluster, Pool, Role};

use super::segments::Segments;
use super::{nets, node};
use crate::Span;
use crate::cluster::{Lock, PRIMARY_NETWORK, names};
use crate::{BlockRequest, HostRequest, NetworkRequest, Plan, Rules};
use std::collections::{BTreeMap, BTreeSet};

const USUAL_PREFIX: u8 = 24;
/// A small network is still cut into 16 subnets.
const SUBNET_BITS: u8 = 4;
const LOAD_BALANCER_OFFSET: u128 = 100;
/// A smaller pinned subnet has no address to spare for a load balancer that may never come.
const SMALLEST_WITH_SPARE: u8 = 28;
const BASTION_INDEX: u128 = 100;
const ROUTER_PREFIX: u8 = 29;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(172, 31, 1, 1));

pub(super) fn network(cluster: &Cluster, cidrs: &[IpNet], lock: &Lock) -> NetworkRequest {
    let prefix = cidrs
        .first()
        .map_or(0, |cidr| cidr.prefix_len() + SUBNET_BITS)
        .clamp(USUAL_PREFIX, 30);
    let first = cluster
        .pools()
        .iter()
        .position(|pool| pool.role == Role::ControlPlane);
    let segments = super::segments::assign(cluster, lock);

    let adoption = lock.adoption.as_ref();
    let shared = adoption.and_then(|it| it.shared_subnet);
    let (mut subnets, mut sharing) = (Vec::new(), Vec::new());
    for (position, pool) in cluster.pools().iter().enumerate() {
        let balancer = adoption.and_then(|it| it.load_balancers.get(&pool.name));
        let hosts = pool_hosts(cluster, pool, &segments, balancer.copied());
        match hosts {
            Some(hosts) if shared.is_some() && pool.subnet.is_empty() => sharing.extend(hosts),
            Some(hosts) if Some(position) == first => {
                subnets.push(pool_subnet(pool, hosts).prefer(0))
            }
            Some(hosts) => subnets.push(pool_subnet(pool, hosts)),
            None => {}
        }
    }
    let bastion = cluster
        .access()
        .bastion
        .as_ref()
        .map(|_| HostRequest::new(names::BASTION).pin(adoption.and_then(|it| it.bastion)));
    if let Some(cidr) = shared {
        // Hetzner gives the lowest free address to whatever others attach.
        let upper_half = Span::from(cidr).size() / 2;
        let hosts = sharing.into_iter().chain(bastion);
        subnets.push(
            BlockRequest::shared_subnet(names::SHARED, hosts)
                .pin([cidr])
                .hosts_from(upper_half),
        );
    } else {
        subnets.push(BlockRequest::subnet(names::CLOUD_CONTROLLER, []).prefer(u128::MAX));
        subnets.extend(
            bastion.map(|it| BlockRequest::subnet(names::BASTION, [it]).prefer(BASTION_INDEX)),
        );
    }
    let outer = cluster
        .pools()
        .iter()
        .flat_map(|pool| outer_subnets(cluster, pool, &segments));
    let subnets = subnets
        .into_iter()
        .chain(outer)
        .map(|subnet| subnet.ipv4_prefix(prefix).elastic());
    let autoscaled = cluster
        .pools()
        .iter()
        .filter(|pool| pool.autoscale.is_some());
    let autoscaled = autoscaled.map(|pool| super::autoscaled_subnet(pool, prefix, Rules::HETZNER));
    let outer = BTreeSet::from_iter(segments.values().copied());
    let routed = (!outer.is_empty()).then_some(1).into_iter().chain(outer);
    let routers = routed.map(|segment| {
        let name = names::ROUTER.entry(&segment.to_string());
        BlockRequest::subnet(&name, [HostRequest::new(&name)]).ipv4_prefix(ROUTER_PREFIX)
    });
    let subnets = subnets.chain(autoscaled).chain(routers);
    NetworkRequest::divided(PRIMARY_NETWORK, cidrs.to_vec(), subnets)
        .rules(Rules::HETZNER)
        .reserve([PUBLIC_GATEWAY.into()])
}

/// What a pool has in the first segment. An autoscaled pool needs a subnet there only for its load balancer.
fn pool_hosts(
    cluster: &Cluster,
    pool: &Pool,
    segments: &Segments<'_>,
    balancer_pin: Option<IpAddr>,
) -> Option<Vec<HostRequest>> {
    let load_balancer = HostRequest::new(names::LOAD_BALANCER.entry(&pool.name))
        .pin(balancer_pin)
        .prefer(LOAD_BALANCER_OFFSET);
    if pool.autoscale.is_some() {
        return pool.load_balancer.is_some().then(|| vec![load_balancer]);
    }
    let has_spare = pool.vswitch.is_none()
        && pool
            .subnet
            .iter()
            .all(|pin| pin.prefix_len() <= SMALLEST_WITH_SPARE);
    let load_balancer = (has_spare || pool.load_balancer.is_some()).then_some(load_balancer);
    let nodes = cluster
        .nodes_of(pool)
        .iter()
        .filter(|it| !segments.contains_key(&*it.name));
    Some(
        nodes
            .map(|own| node(cluster, own))
            .chain(load_balancer)
            .collect(),
    )
}

fn pool_subnet(pool: &Pool, hosts: Vec<HostRequest>) -> BlockRequest {
    let subnet = BlockRequest::subnet(names::POOL.entry(&pool.name), hosts);
    if pool.autoscale.is_some() {
        return subnet;
    }
    // A vSwitch's gateway is its subnet's first host.
    let first_host = if pool.vswitch.is_some() { 2 } else { 0 };
    subnet.pin(nets(&pool.subnet)).hosts_from(first_host)
}

fn outer_subnets(cluster: &Cluster, pool: &Pool, segments: &Segments<'_>) -> Vec<BlockRequest> {
    let mut hosts: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for own in cluster.nodes_of(pool) {
        if let Some(segment) = segments.get(&*own.name) {
            hosts.entry(*segment).or_default().push(node(cluster, own));
        }
    }
    hosts
        .into_iter()
        .map(|(segment, hosts)| {
            BlockRequest::subnet(names::segment_subnet(&pool.name, segment), hosts)
        })
        .collect()
}

/// An address that is only held in case must not keep an empty pool from following a new pin.
pub(super) fn without_unused_addresses<'a>(cluster: &Cluster, lock: &'a Lock) -> Cow<'a, Plan> {
    let mut plan = Cow::Borrowed(&lock.addresses.0);
    for pool in cluster.pools() {
        let is_repinned =
            !pool.subnet.is_empty() && nets(&pool.subnet) != lock.addresses.subnet(&pool.name);
        let is_unused =
            pool.load_balancer.is_none() && !lock.observed.load_balancers.contains_key(&pool.name);
        if is_repinned
            && is_unused
            && let Some(network) = plan.to_mut().networks.get_mut(PRIMARY_NETWORK)
        {
            network
                .hosts
                .remove(&names::LOAD_BALANCER.entry(&pool.name));
        }
    }
    plan
}
