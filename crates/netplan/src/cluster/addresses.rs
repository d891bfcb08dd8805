//! An address plan, asked in a cluster's terms.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::names::{self, PRIMARY_NETWORK};
use crate::plan::first_host;
use crate::{Network, Plan};

/// A cluster's addresses.
///
/// Lists have IPv4 first, and are empty for what the plan does not hold. Retired entries are
/// still found, since their machines may still be running.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AddressPlan(pub(super) Plan);

/// A machine's place on one network.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// [`PRIMARY_NETWORK`], or the name of an extra network.
    pub network: String,
    /// Its addresses with the prefix length of their subnet, such as `10.0.1.7/24`.
    pub addresses: Vec<IpNet>,
    /// The gateway in each family that has one.
    pub gateways: Vec<IpAddr>,
}

/// A subnet of the primary network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subnet<'a> {
    /// Its first range.
    pub cidr: IpNet,
    /// The pool that it is for, if any.
    pub pool: Option<&'a str>,
    /// See [`AddressPlan::segment`].
    pub segment: usize,
}

impl AddressPlan {
    /// The same plan in general terms.
    pub fn as_plan(&self) -> &Plan {
        &self.0
    }

    /// The ranges of the primary network.
    pub fn cidrs(&self) -> &[IpNet] {
        self.network(PRIMARY_NETWORK)
    }

    /// The ranges of a network.
    pub fn network(&self, name: &str) -> &[IpNet] {
        self.0
            .networks
            .get(name)
            .map_or(&[], |network| &network.cidrs)
    }

    /// The gateways of the whole primary network. Azure has none: each subnet has its own.
    pub fn gateways(&self) -> &[IpAddr] {
        self.primary().map_or(&[], |network| &network.gateways)
    }

    /// A node's addresses on the primary network.
    pub fn node(&self, name: &str) -> &[IpAddr] {
        self.host(&names::NODE.entry(name))
    }

    /// A node's place on the primary network, then on each extra network that it is to be on.
    pub fn interfaces(&self, node: &str) -> Vec<Interface> {
        let entry = names::NODE.entry(node);
        let mut interfaces: Vec<Interface> = (self.0.networks.iter())
            .filter_map(|(name, network)| {
                let held = network.hosts.get(&entry)?;
                if held.retired && name != PRIMARY_NETWORK {
                    return None;
                }
                interface(name, network, &entry)
            })
            .collect();
        interfaces.sort_by_key(|interface| interface.network != PRIMARY_NETWORK);
        interfaces
    }

    /// The ranges of a pool's subnet. On a flat network, those of the network.
    pub fn subnet(&self, pool: &str) -> &[IpNet] {
        match self.primary() {
            Some(network) if network.blocks.is_empty() => &network.cidrs,
            _ => match self.block(&names::POOL.entry(pool)) {
                [] => self.block(names::SHARED),
                own => own,
            },
        }
    }

    /// The ranges in which an autoscaled pool's machines get their addresses. Nothing is planned in them.
    pub fn autoscaled_subnet(&self, pool: &str) -> &[IpNet] {
        self.block(&names::AUTOSCALE.entry(pool))
    }

    /// The blocks of the primary network that are not retired.
    pub fn subnets(&self) -> impl Iterator<Item = Subnet<'_>> {
        let blocks = self.primary().into_iter().flat_map(|it| &it.blocks);
        blocks
            .filter(|(_, block)| !block.retired)
            .filter_map(|(name, block)| {
                Some(Subnet {
                    cidr: *block.cidrs.first()?,
                    pool: names::pool_of_subnet(name),
                    segment: names::segment_of_subnet(name),
                })
            })
    }

    /// The segment that a node is in, from 1. A cluster that one Hetzner network cannot hold has
    /// several, which share one range and are joined by routers. Any other has one.
    pub fn segment(&self, node: &str) -> usize {
        self.subnet_holding(&names::NODE.entry(node))
            .map_or(1, names::segment_of_subnet)
    }

    /// The pool whose subnet holds a node, retired or not.
    pub fn pool_of(&self, node: &str) -> Option<&str> {
        names::pool_of_subnet(self.subnet_holding(&names::NODE.entry(node))?)
    }

    /// The address of each segment's router. There are none for a single segment.
    pub fn routers(&self) -> std::collections::BTreeMap<usize, IpAddr> {
        let router = |it: Subnet<'_>| {
            Some((
                it.segment,
                *self
                    .live_host(&names::ROUTER.entry(&it.segment.to_string()))
                    .first()?,
            ))
        };
        self.subnets().filter_map(router).collect()
    }

    /// The ranges of a pool's subnet in one of its Azure regions.
    pub fn subnet_in(&self, pool: &str, region: &str) -> &[IpNet] {
        match self.block(&names::regional_subnet(pool, region)) {
            [] => self.subnet(pool),
            cidrs => cidrs,
        }
    }

    /// The ranges of an Azure region's virtual network, unless that is borrowed.
    pub fn region(&self, region: &str) -> &[IpNet] {
        self.block(&names::REGION.entry(region))
    }

    /// The address held for a pool's load balancer on Hetzner, whether or not it has one.
    pub fn load_balancer(&self, pool: &str) -> &[IpAddr] {
        self.host(&names::LOAD_BALANCER.entry(pool))
    }

    /// The frontend of the API's internal load balancer in an Azure region.
    pub fn api_frontend(&self, region: &str) -> &[IpAddr] {
        self.host(&names::API.entry(region))
    }

    /// The pool whose subnet holds [`AddressPlan::api_frontend`].
    pub fn api_frontend_pool(&self, region: &str) -> Option<&str> {
        names::pool_of_subnet(self.subnet_holding(&names::API.entry(region))?)
    }

    /// The API's virtual address, if the cluster is to have one.
    pub fn vip(&self) -> Option<IpAddr> {
        self.live_host(names::VIP)
            .first()
            .or(self.live_host(names::IPV6_VIP).last())
            .copied()
    }

    /// The addresses of a bastion that is a machine of its own.
    pub fn bastion(&self) -> &[IpAddr] {
        self.host(names::BASTION)
    }

    /// That bastion's place on the primary network.
    pub fn bastion_interface(&self) -> Option<Interface> {
        interface(PRIMARY_NETWORK, self.primary()?, names::BASTION)
    }

    /// The ranges of that bastion's own subnet, if it has one.
    pub fn bastion_subnet(&self) -> &[IpNet] {
        self.block(names::BASTION)
    }

    /// The pool whose subnet holds that bastion on Azure, unless its region has no pool.
    pub fn bastion_pool(&self) -> Option<&str> {
        names::pool_of_subnet(self.subnet_holding(names::BASTION)?)
    }

    /// The addresses of OpenShift's bootstrap machine, in the first control-plane pool's subnet.
    pub fn bootstrap(&self) -> &[IpAddr] {
        self.host(names::BOOTSTRAP)
    }

    /// The Hetzner subnet in which the cloud controller's load balancers pick their addresses.
    pub fn cloud_controller_subnet(&self) -> Option<IpNet> {
        self.block(names::CLOUD_CONTROLLER).first().copied()
    }

    /// The pod ranges.
    pub fn pods(&self) -> &[IpNet] {
        self.network(names::PODS)
    }

    /// The service ranges.
    pub fn services(&self) -> &[IpNet] {
        self.network(names::SERVICES)
    }

    /// The address of the `kubernetes` service in each service range.
    pub fn api_service(&self) -> Vec<IpAddr> {
        self.services().iter().copied().map(first_host).collect()
    }

    /// The address of the cluster's DNS service in each service range.
    pub fn cluster_dns(&self) -> &[IpAddr] {
        self.0.addresses(names::SERVICES, names::CLUSTER_DNS)
    }

    pub(super) fn primary(&self) -> Option<&Network> {
        self.0.networks.get(PRIMARY_NETWORK)
    }

    pub(super) fn subnet_holding(&self, host: &str) -> Option<&str> {
        self.primary()?.hosts.get(host)?.within.as_deref()
    }

    pub(super) fn live_host(&self, entry: &str) -> &[IpAddr] {
        let host = self.primary().and_then(|network| network.hosts.get(entry));
        host.filter(|host| !host.retired)
            .map_or(&[], |host| &host.addresses)
    }

    fn host(&self, entry: &str) -> &[IpAddr] {
        self.0.addresses(PRIMARY_NETWORK, entry)
    }

    fn block(&self, entry: &str) -> &[IpNet] {
        self.0.cidrs(PRIMARY_NETWORK, entry)
    }
}

fn interface(name: &str, network: &Network, entry: &str) -> Option<Interface> {
    let host = network.hosts.get(entry)?;
    let with_prefix = |address: &IpAddr| {
        let subnet = network
            .subnet_of(host)
            .iter()
            .find(|cidr| cidr.contains(address))?;
        IpNet::new(*address, subnet.prefix_len()).ok()
    };
    Some(Interface {
        network: name.to_owned(),
        addresses: host.addresses.iter().filter_map(with_prefix).collect(),
        gateways: network.gateways_of(host),
    })
}
