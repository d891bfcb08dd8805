//! What to allocate.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::span::Family;
use crate::{BlockKind, Rules, Span};

/// Networks that may not overlap, and what each is to hold. [`Request::plan`] allocates it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    pub(crate) networks: Vec<NetworkRequest>,
}

/// A network in one or both families. Its blocks and hosts get a place in each of them.
///
/// Names are unique among all blocks of a network, and among all its hosts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct NetworkRequest {
    pub(crate) name: String,
    pub(crate) cidrs: Vec<IpNet>,
    pub(crate) rules: Rules,
    pub(crate) gateways: Vec<IpAddr>,
    pub(crate) reserved: Vec<Span>,
    pub(crate) contents: Contents,
}

/// A subnet, or a container of further blocks.
///
/// With no size it is just large enough for its contents, but an IPv6 subnet is a /64. Sizes and
/// preferences count only when a block is first placed; after that it stays as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct BlockRequest {
    pub(crate) name: String,
    pub(crate) kind: BlockKind,
    pub(crate) ipv4_prefix: Option<u8>,
    pub(crate) ipv6_prefix: Option<u8>,
    pub(crate) elastic: bool,
    pub(crate) pins: Vec<IpNet>,
    pub(crate) preferred: Option<u128>,
    pub(crate) first_host: u128,
    pub(crate) contents: Contents,
}

/// Something that needs an address.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct HostRequest {
    pub(crate) name: String,
    pub(crate) pins: Vec<IpAddr>,
    pub(crate) preferred: Option<u128>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Contents {
    Blocks(Vec<BlockRequest>),
    Hosts(Vec<HostRequest>),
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
