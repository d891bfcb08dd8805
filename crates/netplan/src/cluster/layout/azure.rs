//! Azure: a block for each region, and in it a subnet for each pool that has nodes there.

use ipnet::IpNet;
use keelwright_model::{Cluster, DistributionKind, Pool, Provider, Role};

use super::{nets, node, spans};
use crate::cluster::{Lock, PRIMARY_NETWORK, names};
use crate::span::{Family, Span};
use crate::{BlockRequest, HostRequest, NetworkRequest, Rules};

const USUAL_SUBNET: u8 = 24;
const USUAL_IPV6_REGION: u8 = 56;
/// Even a small region is cut into 16 subnets.
const SUBNET_BITS: u8 = 4;

// Azure assigns dynamic addresses from the bottom of a subnet, so ours begin a little higher.
const BOOTSTRAP_OFFSET: u128 = 8;
const BASTION_OFFSET: u128 = 9;
const API_OFFSET: u128 = 10;
const FIRST_NODE_OFFSET: u128 = 11;

struct Subnet<'a> {
    name: String,
    region: &'a str,
    /// `None` for a subnet that only holds a frontend or a machine that is no node.
    pool: Option<&'a Pool>,
    pins: Vec<IpNet>,
    hosts: Vec<HostRequest>,
}

struct Layout<'a> {
    cluster: &'a Cluster,
    lock: &'a Lock,
    subnets: Vec<Subnet<'a>>,
}

pub(super) fn network(cluster: &Cluster, cidrs: &[IpNet], lock: &Lock) -> NetworkRequest {
    let mut layout = Layout {
        cluster,
        lock,
        subnets: Vec::new(),
    };
    let (autoscaled, counted): (Vec<_>, Vec<_>) = cluster
        .pools()
        .iter()
        .partition(|it| it.autoscale.is_some());
    counted.into_iter().for_each(|pool| layout.add_pool(pool));
    let regions = cluster.locations();
    for region in &regions {
        if layout
            .subnets
            .iter()
            .any(|subnet| subnet.region == *region && subnet.is_control_plane())
        {
            layout.add_guest(names::API.entry(region), region, API_OFFSET);
        }
    }
    if cluster.dedicated_bastion().is_some() {
        layout.add_guest(
            names::BASTION.to_owned(),
            cluster.bastion_location(),
            BASTION_OFFSET,
        );
    }
    let is_openshift = cluster.distribution_kind() == DistributionKind::OpenShift;
    if is_openshift && let Some(first) = cluster.control_planes().next() {
        let region = lock.location_of(first);
        layout.add_guest(names::BOOTSTRAP.to_owned(), region, BOOTSTRAP_OFFSET);
    }

    // Room for as many regions again, and for four at least.
    let region_bits = 32 - Family::V4.prefix_holding(2 * regions.len().max(2) as u128);
    let share = |family: Family| {
        family
            .cidr_in(cidrs)
            .map_or(0, |cidr| cidr.prefix_len() + region_bits)
    };
    let (ipv4, ipv6) = (
        share(Family::V4).min(32),
        share(Family::V6).clamp(USUAL_IPV6_REGION, 64),
    );
    let mut blocks = Vec::new();
    for region in regions {
        let subnets = layout
            .subnets
            .extract_if(.., |subnet| subnet.region == region);
        let subnets = subnets.map(|subnet| {
            let is_shared = subnet.is_borrowed() || subnet.has_come_to_hold_reserved(cluster, lock);
            subnet.request((ipv4 + SUBNET_BITS).max(USUAL_SUBNET), is_shared)
        });
        let autoscaled = autoscaled
            .iter()
            .filter(|pool| pool.locations.iter().any(|it| it == region));
        let subnets = subnets.chain(autoscaled.map(|pool| {
            super::autoscaled_subnet(pool, (ipv4 + SUBNET_BITS).max(USUAL_SUBNET), Rules::AZURE)
        }));
        if is_borrowed(cluster, region) {
            blocks.extend(subnets);
            continue;
        }
        let block = BlockRequest::container(names::REGION.entry(region), subnets);
        blocks.push(if is_openshift && cluster.locations().len() == 1 {
            // The installer's machine network is the whole virtual network.
            block.pin(cidrs.to_vec())
        } else {
            block.ipv4_prefix(ipv4).ipv6_prefix(ipv6).elastic()
        });
    }
    NetworkRequest::divided(PRIMARY_NETWORK, cidrs.to_vec(), blocks).rules(Rules::AZURE)
}

/// Whether the region's virtual network exists already, so that its range is not ours to plan.
fn is_borrowed(cluster: &Cluster, region: &str) -> bool {
    let Provider::Azure(azure) = cluster.provider() else {
        return false;
    };
    azure
        .existing_networks
        .iter()
        .any(|network| network.location.as_ref().unwrap_or(&azure.location) == region)
}

impl<'a> Layout<'a> {
    fn add_pool(&mut self, pool: &'a Pool) {
        let (cluster, lock) = (self.cluster, self.lock);
        let first = self.subnets.len();
        for region in &pool.locations {
            self.subnet_of(pool, region, first);
        }
        for own in cluster.nodes_of(pool) {
            if let Some(subnet) = self.subnet_of(pool, lock.location_of(own), first) {
                subnet.hosts.push(node(cluster, own));
            }
        }
    }

    /// The pool's subnet in a region, added if it has none. Its subnets begin at `first`.
    fn subnet_of(
        &mut self,
        pool: &'a Pool,
        region: &'a str,
        first: usize,
    ) -> Option<&mut Subnet<'a>> {
        if !self
            .subnets
            .iter()
            .skip(first)
            .any(|subnet| subnet.region == region)
        {
            let is_first = self.subnets.len() == first;
            let name = self.subnet_name(pool, region, is_first);
            let is_pinned =
                pool.locations.len() == 1 && is_first || name == names::POOL.entry(&pool.name);
            let pins = if is_pinned {
                nets(&pool.subnet)
            } else {
                Vec::new()
            };
            self.subnets.push(Subnet {
                name,
                region,
                pool: Some(pool),
                pins,
                hosts: Vec::new(),
            });
        }
        self.subnets
            .iter_mut()
            .skip(first)
            .find(|subnet| subnet.region == region)
    }

    /// The pool's own name goes to the subnet that has it already, or else to its first.
    fn subnet_name(&self, pool: &Pool, region: &str, is_first: bool) -> String {
        let (plain, regional) = (
            names::POOL.entry(&pool.name),
            names::regional_subnet(&pool.name, region),
        );
        let held = |name| self.lock.addresses.primary()?.blocks.get(name);
        let takes_plain = match held(&plain) {
            _ if held(&regional).is_some() => false,
            Some(block) => block
                .within
                .as_ref()
                .map_or(is_first, |parent| *parent == names::REGION.entry(region)),
            None => is_first,
        };
        if takes_plain { plain } else { regional }
    }

    /// Adds a host that belongs to no pool. It joins the region's first control-plane subnet, and
    /// later keeps that subnet alive even if the pool goes.
    fn add_guest(&mut self, name: String, region: &'a str, offset: u128) {
        let held = self
            .lock
            .addresses
            .primary()
            .and_then(|network| network.hosts.get(&name)?.within.clone());
        let local = || self.subnets.iter().filter(|subnet| subnet.region == region);
        let usual = local()
            .find(|subnet| subnet.is_control_plane())
            .or_else(|| local().next());
        let home = held
            .or_else(|| Some(usual?.name.clone()))
            .unwrap_or_else(|| name.clone());
        let host = HostRequest::new(name).prefer(offset);
        match self.subnets.iter_mut().find(|subnet| subnet.name == home) {
            Some(subnet) => subnet.hosts.push(host),
            None => self.subnets.push(Subnet {
                name: home,
                region,
                pool: None,
                pins: Vec::new(),
                hosts: vec![host],
            }),
        }
    }
}

impl Subnet<'_> {
    fn is_control_plane(&self) -> bool {
        self.pool
            .is_some_and(|pool| pool.role == Role::ControlPlane)
    }

    fn is_borrowed(&self) -> bool {
        self.pool.is_none_or(|pool| pool.existing_subnet.is_some())
    }

    /// Azure gives the frontends of internal Services any free address, which new nodes must then be kept from.
    fn has_come_to_hold_reserved(&self, cluster: &Cluster, lock: &Lock) -> bool {
        let held = lock
            .addresses
            .primary()
            .and_then(|it| it.blocks.get(&self.name));
        let mut ranges = held
            .into_iter()
            .flat_map(|it| &it.cidrs)
            .map(|it| Span::from(*it));
        ranges.any(|range| spans(&cluster.network().reserved).any(|it| range.contains(it)))
    }

    fn request(self, usual_prefix: u8, is_shared: bool) -> BlockRequest {
        let room_to_double =
            Family::V4.prefix_holding(2 * self.hosts.len() as u128 + FIRST_NODE_OFFSET);
        let subnet = if is_shared {
            BlockRequest::shared_subnet(self.name, self.hosts)
        } else {
            BlockRequest::subnet(self.name, self.hosts)
        };
        subnet
            .pin(self.pins)
            .ipv4_prefix(usual_prefix.min(room_to_double))
            .elastic()
            .hosts_from(FIRST_NODE_OFFSET)
    }
}
