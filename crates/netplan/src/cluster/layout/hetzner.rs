//! Hetzner: one network, with a subnet for each pool, the bastion and the cloud controller.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelwright_model::{Cluster, Pool, Role};

use super::{nets, node};
use crate::cluster::{Lock, PRIMARY_NETWORK, names};
use crate::{BlockRequest, HostRequest, NetworkRequest, Plan, Rules};

const USUAL_PREFIX: u8 = 24;
/// A small network is still cut into 16 subnets.
const SUBNET_BITS: u8 = 4;
const LOAD_BALANCER_OFFSET: u128 = 100;
/// A smaller pinned subnet has no address to spare for a load balancer that may never come.
const SMALLEST_WITH_SPARE: u8 = 28;
const BASTION_INDEX: u128 = 100;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(172, 31, 1, 1));

pub(super) fn network(cluster: &Cluster, cidrs: &[IpNet]) -> NetworkRequest {
    let prefix = cidrs
        .first()
        .map_or(0, |cidr| cidr.prefix_len() + SUBNET_BITS)
        .clamp(USUAL_PREFIX, 30);
    let first = cluster
        .pools()
        .iter()
        .position(|pool| pool.role == Role::ControlPlane);
    let pools = cluster.pools().iter().enumerate().map(|(position, pool)| {
        let subnet = pool_subnet(cluster, pool);
        if Some(position) == first {
            subnet.prefer(0)
        } else {
            subnet
        }
    });
    let cloud_controller = BlockRequest::subnet(names::CLOUD_CONTROLLER, []).prefer(u128::MAX);
    let bastion = cluster.access().bastion.as_ref().map(|_| {
        BlockRequest::subnet(names::BASTION, [HostRequest::new(names::BASTION)])
            .prefer(BASTION_INDEX)
    });
    let subnets = pools.chain([cloud_controller]).chain(bastion);
    let subnets = subnets.map(|subnet| subnet.ipv4_prefix(prefix).elastic());
    NetworkRequest::divided(PRIMARY_NETWORK, cidrs.to_vec(), subnets)
        .rules(Rules::HETZNER)
        .reserve([PUBLIC_GATEWAY.into()])
}

fn pool_subnet(cluster: &Cluster, pool: &Pool) -> BlockRequest {
    let has_spare = pool
        .subnet
        .iter()
        .all(|pin| pin.prefix_len() <= SMALLEST_WITH_SPARE);
    let load_balancer = (has_spare || pool.load_balancer.is_some()).then(|| {
        HostRequest::new(names::LOAD_BALANCER.entry(&pool.name)).prefer(LOAD_BALANCER_OFFSET)
    });
    let nodes = cluster.nodes_of(pool).iter().map(|own| node(cluster, own));
    BlockRequest::subnet(names::POOL.entry(&pool.name), nodes.chain(load_balancer))
        .pin(nets(&pool.subnet))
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
