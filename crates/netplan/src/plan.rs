//! The result of allocation, and the record that keeps the next one stable.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::Not;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::file::unique_keys;
use crate::span::{Family, number};
use crate::{Gateway, Rules, Span};

/// Who holds which addresses. Every list has IPv4 before IPv6.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Plan {
    #[serde(deserialize_with = "unique_keys")]
    pub(crate) networks: BTreeMap<String, Network>,
}

/// A top-level range with everything that was allocated in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Network {
    /// Its range in each family.
    pub cidrs: Vec<IpNet>,
    /// Whether it is no longer asked for.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub retired: bool,
    /// What it takes for itself.
    #[serde(default, skip_serializing_if = "Rules::is_plain")]
    pub rules: Rules,
    /// Its gateways, but for those that its rules put into each subnet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<IpAddr>,
    /// The parts of it that something else uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<Span>,
    /// Its blocks and subnets at every depth, by name.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "unique_keys"
    )]
    pub blocks: BTreeMap<String, Block>,
    /// Its hosts, by name.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "unique_keys"
    )]
    pub hosts: BTreeMap<String, Host>,
}

/// A part of a network.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Block {
    /// What it may hold.
    pub kind: BlockKind,
    /// The block that it lies in, if not the network itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// Its range in each family.
    pub cidrs: Vec<IpNet>,
    /// Whether it is no longer asked for.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub retired: bool,
}

/// What a [`Block`] may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum BlockKind {
    /// Further blocks.
    Container,
    /// Hosts.
    Subnet,
    /// Hosts, beside those of others: reserved ranges may lie in it.
    SharedSubnet,
}

/// Something with one address in each family.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Host {
    /// The subnet that it lies in, if not the network itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// Its address in each family.
    pub addresses: Vec<IpAddr>,
    /// Whether it is no longer asked for.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub retired: bool,
}

/// Names one thing in a request or a plan.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Entry {
    /// A network.
    Network(String),
    /// A block or subnet.
    Block {
        /// The network that it belongs to.
        network: String,
        /// Its name.
        name: String,
    },
    /// A host.
    Host {
        /// The network that it belongs to.
        network: String,
        /// Its name.
        name: String,
    },
    /// The gateway of the named network.
    Gateway(String),
    /// A reserved range.
    Reserved,
}

impl Entry {
    /// The block or subnet of this name in a network.
    pub fn block(network: &str, name: &str) -> Self {
        Self::Block {
            network: network.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The host of this name in a network.
    pub fn host(network: &str, name: &str) -> Self {
        Self::Host {
            network: network.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The named block, or else the network itself.
    pub(crate) fn parent(network: &str, within: Option<&str>) -> Self {
        within.map_or_else(
            || Self::Network(network.to_owned()),
            |name| Self::block(network, name),
        )
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(name) => write!(f, "network `{name}`"),
            Self::Block { name, .. } => write!(f, "subnet `{name}`"),
            Self::Host { name, .. } => write!(f, "`{name}`"),
            Self::Gateway(network) => write!(f, "the gateway of network `{network}`"),
            Self::Reserved => f.write_str("a reserved range"),
        }
    }
}

impl Plan {
    /// Every network by name, retired ones too.
    pub fn networks(&self) -> &BTreeMap<String, Network> {
        &self.networks
    }

    /// The ranges of a block or subnet; none if there is no such block.
    pub fn cidrs(&self, network: &str, block: &str) -> &[IpNet] {
        let block = self
            .networks
            .get(network)
            .and_then(|network| network.blocks.get(block));
        block.map_or(&[], |block| &block.cidrs)
    }

    /// The addresses of a host; none if there is no such host.
    pub fn addresses(&self, network: &str, host: &str) -> &[IpAddr] {
        let host = self
            .networks
            .get(network)
            .and_then(|network| network.hosts.get(host));
        host.map_or(&[], |host| &host.addresses)
    }

    /// Who has an address: a host, or else a gateway, a reserved range, or the innermost block or
    /// network around it. Retired entries count, since they still hold theirs.
    pub fn holder(&self, address: IpAddr) -> Option<Entry> {
        let around = |cidrs: &[IpNet]| cidrs.iter().copied().find(|it| it.contains(&address));
        let (name, network) = self
            .networks
            .iter()
            .find(|(_, it)| around(&it.cidrs).is_some())?;
        if let Some((host, _)) = network
            .hosts
            .iter()
            .find(|(_, it)| it.addresses.contains(&address))
        {
            return Some(Entry::host(name, host));
        }
        // A block may be as large as its container, so sizes do not tell which is inside.
        let blocks = Vec::from_iter(
            network
                .blocks
                .iter()
                .filter(|(_, it)| around(&it.cidrs).is_some()),
        );
        let innermost = blocks.iter().find(|(outer, _)| {
            blocks
                .iter()
                .all(|(_, it)| it.within.as_ref() != Some(outer))
        });
        let within = innermost.map(|(block, _)| block.as_str());
        Some(
            if network.gateways.contains(&address)
                || network.own_gateways(within).any(|it| it == address)
            {
                Entry::Gateway(name.clone())
            } else if network.reserved.iter().any(|span| span.contains(address)) {
                Entry::Reserved
            } else {
                Entry::parent(name, within)
            },
        )
    }

    /// What is no longer asked for and still holds its addresses.
    pub fn retired(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (name, network) in &self.networks {
            entries.extend(network.retired.then(|| Entry::Network(name.clone())));
            let blocks = network.blocks.iter().filter(|(_, block)| block.retired);
            entries.extend(blocks.map(|(block, _)| Entry::block(name, block)));
            let hosts = network.hosts.iter().filter(|(_, host)| host.retired);
            entries.extend(hosts.map(|(host, _)| Entry::host(name, host)));
        }
        entries
    }

    /// Frees the retired entries that `chosen` accepts, and returns them.
    ///
    /// A block or network stays for as long as anything is left in it.
    pub fn release(&mut self, mut chosen: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let mut released = Vec::new();
        let mut release = |entry: Entry| {
            let accepted = chosen(&entry);
            released.extend(accepted.then_some(entry));
            accepted
        };
        self.networks.retain(|name, network| {
            network
                .hosts
                .retain(|host, held| !(held.retired && release(Entry::host(name, host))));
            network.release_empty_blocks(|block| release(Entry::block(name, block)));
            let empty = network.hosts.is_empty() && network.blocks.is_empty();
            !(network.retired && empty && release(Entry::Network(name.clone())))
        });
        released
    }
}

impl Network {
    /// The ranges of the subnet that a host lies in; none for a host of another network.
    pub fn subnet_of(&self, host: &Host) -> &[IpNet] {
        let block = host.within.as_ref().and_then(|name| self.blocks.get(name));
        let subnet = block.map_or(&self.cidrs, |block| &block.cidrs);
        let is_inside = host.addresses.iter().all(|address| holds(subnet, address));
        if is_inside { subnet } else { &[] }
    }

    /// The gateways that a host uses. One that was stated in another subnet is out of its reach.
    pub fn gateways_of(&self, host: &Host) -> Vec<IpAddr> {
        let subnet = self.subnet_of(host);
        match self.rules.gateway {
            _ if subnet.is_empty() => Vec::new(),
            Gateway::FirstOfSubnet => subnet.iter().copied().map(first_host).collect(),
            Gateway::FirstOfNetwork => self.gateways.clone(),
            Gateway::Stated => {
                // One outside the network, such as a link-local one, belongs to no subnet.
                let serves = |it: &IpAddr| holds(subnet, it) || !holds(&self.cidrs, it);
                self.gateways.iter().copied().filter(serves).collect()
            }
        }
    }

    /// The gateways that the rules put at the start of the named block, or else of the network.
    pub(crate) fn own_gateways(&self, block: Option<&str>) -> impl Iterator<Item = IpAddr> {
        let block = block.and_then(|name| self.blocks.get(name));
        let cidrs: &[IpNet] = match (self.rules.gateway, block) {
            (Gateway::FirstOfNetwork, None) => &self.cidrs,
            (Gateway::FirstOfSubnet, None) if self.blocks.is_empty() => &self.cidrs,
            (Gateway::FirstOfSubnet, Some(it)) if it.kind != BlockKind::Container => &it.cidrs,
            _ => &[],
        };
        cidrs.iter().copied().map(first_host)
    }

    /// The blocks that hold a host or another block.
    pub(crate) fn occupied_blocks(&self) -> BTreeSet<&String> {
        let parents = self.hosts.values().map(|host| &host.within);
        let parents = parents.chain(self.blocks.values().map(|block| &block.within));
        parents.flatten().collect()
    }

    /// Works from the innermost blocks outwards.
    fn release_empty_blocks(&mut self, mut release: impl FnMut(&str) -> bool) {
        loop {
            let occupied = self.occupied_blocks();
            let freed: Vec<String> = (self.blocks.iter())
                .filter(|(name, block)| block.retired && !occupied.contains(name) && release(name))
                .map(|(name, _)| name.clone())
                .collect();
            if freed.is_empty() {
                return;
            }
            for name in &freed {
                self.blocks.remove(name);
            }
        }
    }
}

pub(crate) fn first_host(cidr: IpNet) -> IpAddr {
    Family::of(cidr.addr()).address(number(cidr.network()).saturating_add(1))
}

fn holds(cidrs: &[IpNet], address: &IpAddr) -> bool {
    cidrs.iter().any(|cidr| cidr.contains(address))
}
