//! What to allocate.

use std::net::IpAddr;
use std::ops::Not;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::span::Family;
use crate::{BlockKind, Rules, Span};

/// Networks that may not overlap, and what each is to hold. [`Request::plan`] checks and allocates it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Request {
    /// The networks.
    pub networks: Vec<NetworkRequest>,
}

/// A network in one or both families. Its blocks and hosts get a place in each of them.
///
/// Names are unique among all blocks of a network, and among all its hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct NetworkRequest {
    /// Its name.
    pub name: String,
    /// Its range in each family.
    pub cidrs: Vec<IpNet>,
    /// What it takes for itself.
    #[serde(default, skip_serializing_if = "Rules::is_plain")]
    pub rules: Rules,
    /// Its stated gateways.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<IpAddr>,
    /// The ranges that something else uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<Span>,
    /// What it is to hold.
    pub contents: Contents,
}

/// A subnet, or a container of further blocks.
///
/// With no size it is just large enough for its contents, but an IPv6 subnet is a /64. Sizes and
/// preferences count only when a block is first placed; after that only [`Plan::widen`](crate::Plan::widen)
/// changes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct BlockRequest {
    /// Its name.
    pub name: String,
    /// What it may hold.
    pub kind: BlockKind,
    /// Its size in IPv4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv4_prefix: Option<u8>,
    /// Its size in IPv6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6_prefix: Option<u8>,
    /// Whether its size is only a wish.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub elastic: bool,
    /// Where it must be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<IpNet>,
    /// Which place of its size it takes if that is free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred: Option<u128>,
    /// The offset from which its hosts are numbered.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub first_host: u128,
    /// Blocks if it is a container, and else hosts.
    pub contents: Contents,
}

/// Something that needs an address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct HostRequest {
    /// Its name.
    pub name: String,
    /// The addresses that it must have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<IpAddr>,
    /// The offset in its subnet that it takes if that is free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preferred: Option<u128>,
}

/// What a network or a block is to hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Contents {
    /// Subnets and containers.
    Blocks(Vec<BlockRequest>),
    /// Hosts.
    Hosts(Vec<HostRequest>),
}

fn is_zero(offset: &u128) -> bool {
    *offset == 0
}

impl Contents {
    pub(crate) fn count_hosts(&self) -> usize {
        let (mut count, mut pending) = (0, vec![self]);
        while let Some(contents) = pending.pop() {
            match contents {
                Self::Hosts(hosts) => count += hosts.len(),
                Self::Blocks(blocks) => pending.extend(blocks.iter().map(|block| &block.contents)),
            }
        }
        count
    }
}

impl Request {
    /// A request for these networks.
    pub fn new(networks: impl IntoIterator<Item = NetworkRequest>) -> Self {
        Self {
            networks: networks.into_iter().collect(),
        }
    }
}

impl NetworkRequest {
    /// A network that is divided into blocks, which take the first free place in this order.
    pub fn divided(
        name: impl Into<String>,
        cidrs: impl IntoIterator<Item = IpNet>,
        blocks: impl IntoIterator<Item = BlockRequest>,
    ) -> Self {
        Self::new(
            name.into(),
            cidrs.into_iter().collect(),
            Contents::Blocks(blocks.into_iter().collect()),
        )
    }

    /// A network that is one subnet, whose hosts take the first free address in this order.
    pub fn flat(
        name: impl Into<String>,
        cidrs: impl IntoIterator<Item = IpNet>,
        hosts: impl IntoIterator<Item = HostRequest>,
    ) -> Self {
        Self::new(
            name.into(),
            cidrs.into_iter().collect(),
            Contents::Hosts(hosts.into_iter().collect()),
        )
    }

    fn new(name: String, cidrs: Vec<IpNet>, contents: Contents) -> Self {
        Self {
            name,
            cidrs,
            rules: Rules::PLAIN,
            gateways: Vec::new(),
            reserved: Vec::new(),
            contents,
        }
    }

    /// Follows these rules instead of [`Rules::PLAIN`].
    pub fn rules(mut self, rules: Rules) -> Self {
        self.rules = rules;
        self
    }

    /// Names the gateways, which no host is given. They may lie in a reserved range.
    pub fn gateways(mut self, gateways: impl IntoIterator<Item = IpAddr>) -> Self {
        self.gateways.extend(gateways);
        self
    }

    /// Keeps hosts and subnets out of ranges that something else uses.
    pub fn reserve(mut self, spans: impl IntoIterator<Item = Span>) -> Self {
        self.reserved.extend(spans);
        self
    }
}

impl BlockRequest {
    /// A subnet for these hosts.
    pub fn subnet(name: impl Into<String>, hosts: impl IntoIterator<Item = HostRequest>) -> Self {
        Self::new(
            name.into(),
            BlockKind::Subnet,
            Contents::Hosts(hosts.into_iter().collect()),
        )
    }

    /// A subnet that others use too. When it is pinned, reserved ranges may lie in it.
    pub fn shared_subnet(
        name: impl Into<String>,
        hosts: impl IntoIterator<Item = HostRequest>,
    ) -> Self {
        Self {
            kind: BlockKind::SharedSubnet,
            ..Self::subnet(name, hosts)
        }
    }

    /// A container of these blocks. When it is pinned, reserved ranges may lie in it.
    pub fn container(name: impl Into<String>, blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::new(
            name.into(),
            BlockKind::Container,
            Contents::Blocks(blocks.into_iter().collect()),
        )
    }

    fn new(name: String, kind: BlockKind, contents: Contents) -> Self {
        Self {
            name,
            kind,
            ipv4_prefix: None,
            ipv6_prefix: None,
            elastic: false,
            pins: Vec::new(),
            preferred: None,
            first_host: 0,
            contents,
        }
    }

    pub(crate) fn prefix(&self, family: Family) -> Option<u8> {
        match family {
            Family::V4 => self.ipv4_prefix,
            Family::V6 => self.ipv6_prefix,
        }
    }

    /// Sets its size in IPv4.
    pub fn ipv4_prefix(mut self, length: u8) -> Self {
        self.ipv4_prefix = Some(length);
        self
    }

    /// Sets its size in IPv6.
    pub fn ipv6_prefix(mut self, length: u8) -> Self {
        self.ipv6_prefix = Some(length);
        self
    }

    /// Makes its size a wish: it is larger if its contents need that, and smaller if space is short.
    pub fn elastic(mut self) -> Self {
        self.elastic = true;
        self
    }

    /// Puts it exactly here. A block with no pin is placed around the pins of its contents.
    pub fn pin(mut self, cidrs: impl IntoIterator<Item = IpNet>) -> Self {
        self.pins.extend(cidrs);
        self
    }

    /// Takes the `index`-th place of its size, from 0, if that is free. Past the end means the last.
    pub fn prefer(mut self, index: u128) -> Self {
        self.preferred = Some(index);
        self
    }

    /// Numbers a subnet's hosts from this offset, and uses lower addresses only when it has to.
    pub fn hosts_from(mut self, offset: u128) -> Self {
        self.first_host = offset;
        self
    }
}

impl HostRequest {
    /// A host that takes any free address.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            pins: Vec::new(),
            preferred: None,
        }
    }

    /// Gives it exactly these addresses. In a family that has no pin it takes any.
    pub fn pin(mut self, addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        self.pins.extend(addresses);
        self
    }

    /// Takes the address at this offset in its subnet if that is free. Past the end means the last.
    pub fn prefer(mut self, offset: u128) -> Self {
        self.preferred = Some(offset);
        self
    }
}
