//! Hetzner: one network, with a subnet for each pool, the bastion and the cloud controller.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelwright_model::{Cluster, Pool, Role};

use super::segments::Segments;
use super::{nets, node};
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
    let pools = cluster
        .pools()
        .iter()
        .enumerate()
        .filter_map(|(position, pool)| {
            let subnet = pool_subnet(cluster, pool, &segments)?;
            Some(if Some(position) == first {
                subnet.prefer(0)
            } else {
                subnet
            })
        });
    let cloud_controller = BlockRequest::subnet(names::CLOUD_CONTROLLER, []).prefer(u128::MAX);
    let bastion = cluster.access().bastion.as_ref().map(|_| {
        BlockRequest::subnet(names::BASTION, [HostRequest::new(names::BASTION)])
            .prefer(BASTION_INDEX)
    });
    let outer = cluster
        .pools()
        .iter()
        .flat_map(|pool| outer_subnets(cluster, pool, &segments));
    let subnets = pools.chain([cloud_controller]).chain(bastion).chain(outer);
    let subnets = subnets.map(|subnet| subnet.ipv4_prefix(prefix).elastic());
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

/// A pool's subnet in the first segment. An autoscaled pool has one only for its load balancer.
fn pool_subnet(cluster: &Cluster, pool: &Pool, segments: &Segments<'_>) -> Option<BlockRequest> {
    let name = names::POOL.entry(&pool.name);
    let load_balancer =
        HostRequest::new(names::LOAD_BALANCER.entry(&pool.name)).prefer(LOAD_BALANCER_OFFSET);
    if pool.autoscale.is_some() {
        return pool
            .load_balancer
            .is_some()
            .then(|| BlockRequest::subnet(name, [load_balancer]));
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
    let hosts = nodes.map(|own| node(cluster, own)).chain(load_balancer);
    // A vSwitch's gateway is its subnet's first host.
    let first_host = if pool.vswitch.is_some() { 2 } else { 0 };
    Some(
        BlockRequest::subnet(name, hosts)
            .pin(nets(&pool.subnet))
            .hosts_from(first_host),
    )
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
